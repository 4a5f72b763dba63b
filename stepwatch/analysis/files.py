"""A file's text as UTF-8 bytes, whatever its compression and byte order mark."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Callable
from pathlib import Path

from stepwatch.analysis.errors import TraceError

DEFAULT_MAX_BYTES = 2 * 1024**3
_CHUNK_BYTES = 1024**2
_GZIP_MAGIC = b"\x1f\x8b"

# Told the current stage, and how much of the whole job is done, from 0 to 1.
Progress = Callable[[str, float], None]


def read_text(path: Path, max_bytes: int, on_read: Callable[[float], None]) -> bytearray:
    try:
        with path.open("rb") as file:
            data = _read_limited(file, max_bytes, on_read)
    except EOFError:
        raise TraceError("the compressed file is cut off") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise TraceError(f"the compressed file is damaged ({error})") from None
    except OSError as error:
        raise TraceError((error.strerror or str(error)).lower()) from None
    data = _as_utf8(data)
    if not data or data.isspace():
        raise TraceError("the file is empty")
    return data


def _read_limited(file: io.BufferedReader, max_bytes: int, on_read: Callable[[float], None]) -> bytearray:
    size = os.fstat(file.fileno()).st_size if file.seekable() else 0
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    data = bytearray()
    while chunk := stream.read(_CHUNK_BYTES):
        data += chunk
        if len(data) > max_bytes:
            raise TraceError(f"larger than the limit of {max_bytes / 1024**2:g} MiB, after decompression")
        if size:
            on_read(min(1.0, file.tell() / size))
    return data


def _as_utf8(data: bytearray) -> bytearray:
    if data.startswith(codecs.BOM_UTF8):
        del data[: len(codecs.BOM_UTF8)]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return bytearray(data.decode("utf-16", "replace"), "utf-8")
    return data
