"""Mends what real profiler exports get wrong about JSON."""

import re
from typing import TypeVar

import msgspec

T = TypeVar("T")

_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)
_ESCAPE_OR_BACKSLASH = re.compile(
    rb"""\\(
        "(?!\s*,\s*"[\w ]+"\s*:)              # before the next key, it is a path that ends in a backslash
        | [\\/bfnrt]
        | u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}
        | u(?![dD][89a-fA-F])[0-9a-fA-F]{4}   # half a surrogate pair is no character
    )?""",
    re.VERBOSE,
)
# A copy that took no time has an infinite bandwidth.
_NOT_A_NUMBER = re.compile(rb'":\s*-?(?:inf|Infinity|nan|NaN)(?=\s*[,}])')


def decode_leniently(data: bytes | bytearray, decoder: "msgspec.json.Decoder[T]") -> T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError):
        return decoder.decode(repair(data))


def repair(data: bytes | bytearray) -> bytes:
    text = data.decode("utf-8", "replace").encode().translate(_CONTROLS_TO_SPACES)
    text = _ESCAPE_OR_BACKSLASH.sub(lambda match: match[0] if match[1] else b"\\\\", text)
    return _NOT_A_NUMBER.sub(b'":null', text)
