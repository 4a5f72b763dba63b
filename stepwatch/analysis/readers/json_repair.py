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
# torch writes some texts as they are: an event's name, and the place from which Python made a call.
_RAW_TEXTS = (
    re.compile(rb'("cat": *"\w*",\s*"name": *")((?:(?!"cat":).)*?)(?=",\s*"pid":)'),
    re.compile(rb'("CallFrom": *")((?:(?!"CallFrom":).)*?)(?=:\d+"\s*[,}])'),
)
# In any other text, a quote that has no JSON punctuation on either side.
_STRAY_QUOTE = re.compile(rb'(?<=[^ {\[,:\\]) *"(?! *[,:}\]])')


def decode_leniently(data: bytes | bytearray, decoder: "msgspec.json.Decoder[T]") -> T:
    """The bolder repair is tried only if the safe one is not enough."""
    for repair in (_mend_characters, _mend_quotes):
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeDecodeError):
            data = repair(data)
    return decoder.decode(data)


def is_cut_off(error: msgspec.DecodeError) -> bool:
    return not isinstance(error, msgspec.ValidationError) and "truncated" in str(error)


def ends_early(error: msgspec.DecodeError) -> bool:
    return not isinstance(error, msgspec.ValidationError) and "trailing characters" in str(error)


def _mend_characters(data: bytes | bytearray) -> bytes:
    text = data.decode("utf-8", "replace").encode().translate(_CONTROLS_TO_SPACES)
    text = _ESCAPE_OR_BACKSLASH.sub(lambda match: match[0] if match[1] else b"\\\\", text)
    return _NOT_A_NUMBER.sub(b'":null', text)


def _mend_quotes(data: bytes | bytearray) -> bytes:
    for pattern in _RAW_TEXTS:
        data = pattern.sub(lambda match: match[1] + _with_quotes_escaped(match[2]), data)
    return _STRAY_QUOTE.sub(lambda match: match[0][:-1] + b'\\"', data)


def _with_quotes_escaped(name: bytes) -> bytes:
    return re.sub(rb'(\\.)|"', lambda match: match[1] or b'\\"', name)
