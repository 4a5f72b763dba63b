"""The named stretches of the training thread during one window."""

import time
from threading import get_ident

MAX_RANGES = 20_000


class Ranges:
    def __init__(self) -> None:
        self.stamped: list[tuple[str, str, int, int]] = []
        self.thread = get_ident()

    def begin(self, name: str) -> None:
        """Only a tool that makes its own report needs to hear of a start as it happens."""

    def add(self, kind: str, name: str, start: int) -> None:
        """The range ends now."""
        if get_ident() == self.thread and len(self.stamped) < MAX_RANGES:
            self.stamped.append((kind, name, start, time.perf_counter_ns()))

    def end_all(self) -> None:
        pass
