"""Changes that leave a document well formed: values of JSON, and the words, cells and lines of text."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from random import Random

WHOLE = (0, 1, -1, 2, 3, 100, 1000, 10**9, 2**31, 2**53, 2**62, 2**63, -(2**63), 2**64, 10**30, 10**400)
REAL = (0.0, -0.0, 0.5, -0.5, 1e-3, 1e-9, 1e-30, 1e-300, 5e-324, 1e10, 1e17, -1e17, 1e99, 1e308, -1e308)
NUMERALS = (
    *map(str, (*WHOLE, *REAL)),
    *("nan", "inf", "-inf", "1e999", "1,5", "1.234,5", "1 000", "٣", "²", "0x10", "1_0", "N/A", ""),
    *("9" * 99, "9" * 308, "9" * 5000, f"0.{'0' * 320}1"),
)
TEXTS = (
    *("", " ", "\n", "\r", "\0", "\t", '"', "'", "\\", "%", "{{", "{0}", "../..", "é", "\u202e", "\u2028"),
    *("\ud800", "\udcff", "\x1b[2J", "<fuzz>", '"><fuzz>', "</script><fuzz>", "[/bold]", "x" * 300),
)
# Long runs show a pattern that backtracks, and deep nests a parser that recurses.
RUNS = (8, 100, 5000, 100_000)  # characters
_TOKEN = re.compile(r"-?\d+(?:\.\d+)?|\w+|.", re.DOTALL)


def to_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def mutate_text(data: bytes, random: Random) -> bytes:
    text = data.decode(errors="replace")
    for _ in range(random.choice((1, 1, 2, 4))):
        text = _changed_text(text, random)
    return text.encode(errors="replace")


def mutate_json(data: bytes, random: Random) -> bytes:
    try:
        root = [json.loads(data)]
        for _ in range(random.choice((1, 1, 2, 4))):
            _change_tree(root, random)
        return to_json(root[0])
    except (ValueError, RecursionError, LookupError):
        return mutate_text(data, random)


def _change_tree(root: list, random: Random) -> None:
    # By kind of place, or the thousand times of a trace would drown the one field of its record.
    kinds = defaultdict(list)
    for kind, parent, key in _places(root, ()):
        kinds[kind].append((parent, key))
    alike = random.choice(list(kinds.values()))
    parent, key = random.choice(alike)
    action = random.random()
    if action < 0.12 and parent is not root:
        for each, name in reversed(random.choice(([(parent, key)], alike))):
            del each[name]
    elif action < 0.2 and isinstance(parent, list):
        parent.insert(random.randrange(len(parent) + 1), deepcopy(parent[key]))
    elif action < 0.2:
        parent[_changed_text(key, random)] = parent[key]
    elif action < 0.35:
        other, name = random.choice(alike)
        parent[key] = deepcopy(other[name])
    else:
        value = _changed_value(parent[key], random)
        everywhere = random.random() < 0.3 and len(repr(value)) < 500
        for each, name in alike if everywhere else [(parent, key)]:
            each[name] = deepcopy(value)


def _places(node: list | dict, path: tuple) -> Iterator[tuple]:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        # A list of mixed types is a record, whose positions differ in meaning.
        kind = (*path, key if isinstance(node, dict) else type(value))
        yield kind, node, key
        if isinstance(value, list | dict):
            yield from _places(value, kind)


def _changed_value(value: object, random: Random) -> object:
    if value is None or random.random() < 0.08:
        return random.choice(random.choice((WHOLE, REAL, TEXTS, NUMERALS, (None, True, [], {}, [[]]))))
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return random.choice(
            (random.choice(WHOLE), 0, value + random.choice(WHOLE[:8]), -value, value * 1000)
        )
    if isinstance(value, float):
        scaled = value * random.choice((-1, 0.001, 0.5, 2, 1000))
        return random.choice((*[random.choice(REAL)] * 12, *[scaled] * 6, math.inf, math.nan))
    if isinstance(value, str):
        return _changed_text(value, random)
    if isinstance(value, list):
        cut = random.randrange(len(value) + 1)
        return random.choice(
            ([], value[:1], value[:cut], value[cut:], value[::-1], [*value, *value[-1:] * 25])
        )
    return {key: each for key, each in value.items() if random.random() < 0.7}


def _changed_text(text: str, random: Random) -> str:
    lines = text.split("\n")
    at, other = random.randrange(len(lines)), random.choice(lines)
    action = random.random() if len(lines) > 1 else 1
    if action < 0.1:
        del lines[at : at + random.choice((1, 1, 3, len(lines)))]
    elif action < 0.2:
        lines.insert(at, other)
    elif action < 0.35:
        lines[at:] = _changed_column(lines[at:], random)
    else:
        lines[at] = _changed_line(lines[at], other, random)
    return "\n".join(lines)


def _changed_column(lines: list[str], random: Random) -> list[str]:
    column, value = (
        random.randrange(lines[0].count(",") + 1),
        random.choice(([], [random.choice(NUMERALS)[:400]])),
    )
    rows = (line.split(",") for line in lines)
    return [",".join([*cells[:column], *value, *cells[column + 1 :]]) for cells in rows]


def _changed_line(line: str, other: str, random: Random) -> str:
    tokens = _TOKEN.findall(line) or [""]
    numbers = [index for index, token in enumerate(tokens) if token[-1:].isdigit()]
    at, action = random.randrange(len(tokens)), random.random()
    if action < 0.5 and numbers:
        tokens[random.choice(numbers)] = random.choice(NUMERALS)
    elif action < 0.65:
        tokens[at] = random.choice(_TOKEN.findall(other) or [""])
    elif action < 0.72:
        piece = "".join(tokens[at : at + random.choice((1, 2, 3))])
        tokens[at] = piece * max(1, random.choices(RUNS, (8, 8, 2, 2))[0] // (len(piece) or 1))
    elif action < 0.8:
        del tokens[at : at + random.choice((1, 3, len(tokens)))]
    else:
        tokens[at] = random.choice(("", tokens[at])) + random.choice(TEXTS)
    return "".join(tokens)
