"""Text from jobs and files, made fit to show."""


def printable(text: str, stand_in: str = " ") -> str:
    """Replaces what a terminal, a log or a label would act on: control characters, line ends, reversals."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else stand_in for character in text)
