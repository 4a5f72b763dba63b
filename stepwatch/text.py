"""Text from jobs and files, made fit to show."""

_LONGEST_MESSAGE = 800


def printable(text: str, stand_in: str = " ") -> str:
    """Replaces what a terminal, a log or a label would act on: control characters, line ends, reversals."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else stand_in for character in text)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if abs(seconds) >= size:
            return f"{count(seconds / size)} {unit}"
    return f"{count(seconds * 1e6)} µs" if seconds else "0"


def size(size_bytes: float) -> str:
    for unit, scale in (("GiB", 1024**3), ("MiB", 1024**2), ("KiB", 1024)):
        if size_bytes >= scale:
            return f"{count(size_bytes / scale)} {unit}"
    return f"{size_bytes:.0f} B"


def rate(number: float, unit: str) -> str:
    for prefix, scale in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= scale:
            return f"{count(number / scale)} {prefix}{unit}"
    return f"{count(number)} {unit}"


def count(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def counted(number: float, noun: str, plural: str | None = None) -> str:
    text = count(number)
    return f"{text} {noun if text == '1' else plural or noun + 's'}"


def clipped(name: str, width: int) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"


def one_line(message: str) -> str:
    """An error that quotes its input. Its two ends say where and why, so a long one loses its middle."""
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]}…{message[-_LONGEST_MESSAGE // 2 :]}"
    return printable(message, "?")
