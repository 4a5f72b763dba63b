"""A file's content, whatever its compression. Text comes as UTF-8, whatever its byte order mark."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stepwatch.analysis.errors import TraceError

DEFAULT_MAX_BYTES = 2 * 1024**3
_CHUNK_BYTES = 1024**2
_HEAD_BYTES = 64 * 1024
_GZIP_MAGIC = b"\x1f\x8b"

# Told the current stage, and how much of the whole job is done, from 0 to 1.
Progress = Callable[[str, float], None]


class Source:
    """What a reader is given: a file or a folder, and the limit on what it may load."""

    def __init__(self, path: Path, max_bytes: int, report: Progress) -> None:
        self.path = path
        self.max_bytes = max_bytes
        self.report = report
        self._held: bytearray | None = None

    def head(self) -> bytes | bytearray:
        """Enough of the content to tell most formats by."""
        if not os.path.isfile(self.path):
            return self.peek()  # a pipe can be read only once
        with _errors_explained(), self.path.open("rb") as file:
            return _as_utf8(bytearray(_unpacked(file).read(_HEAD_BYTES)))

    def peek(self) -> bytearray:
        if self._held is None:
            self._held = read_text(
                self.path, self.max_bytes, lambda done: self.report("reading", 0.25 * done)
            )
        return self._held

    def read(self) -> bytearray:
        """The whole content. The source lets go of it, so that the reader can free it."""
        data, self._held = self.peek(), None
        return data

    @contextmanager
    def as_plain_file(self, suffix: str) -> Iterator[Path]:
        """For libraries that want a path. What is compressed, piped or misnamed gets a temporary one."""
        import tempfile  # slow to import, and most formats have no need of it

        with _errors_explained(), tempfile.TemporaryDirectory(prefix="stepwatch-") as folder:
            path = Path(folder, f"input{suffix}")
            if os.path.isfile(self.path) and not _is_compressed(self.path):
                _check_size(self.path.stat().st_size, self.max_bytes)
                path.symlink_to(self.path.absolute())
            else:
                path.write_bytes(self.read())
            yield path


def _is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC


def read_text(path: Path, max_bytes: int, on_read: Callable[[float], None]) -> bytearray:
    with _errors_explained(), path.open("rb") as file:
        data = _as_utf8(_read_limited(file, max_bytes, on_read))
    if not data or data.isspace():
        raise TraceError("the file is empty")
    return data


@contextmanager
def _errors_explained() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise TraceError("the compressed file is cut off") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise TraceError(f"the compressed file is damaged ({error})") from None
    except OSError as error:
        raise TraceError((error.strerror or str(error)).lower()) from None


def _unpacked(file: io.BufferedReader) -> io.BufferedIOBase:
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file


def _read_limited(file: io.BufferedReader, max_bytes: int, on_read: Callable[[float], None]) -> bytearray:
    size = os.fstat(file.fileno()).st_size if file.seekable() else 0
    stream = _unpacked(file)
    data = bytearray()
    while chunk := stream.read(_CHUNK_BYTES):
        data += chunk
        _check_size(len(data), max_bytes)
        if size:
            on_read(min(1.0, file.tell() / size))
    return data


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise TraceError(f"larger than the limit of {max_bytes / 1024**2:g} MiB, after decompression")


def _as_utf8(data: bytearray) -> bytearray:
    if data.startswith(codecs.BOM_UTF8):
        del data[: len(codecs.BOM_UTF8)]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return bytearray(data.decode("utf-16", "replace"), "utf-8")
    return data
