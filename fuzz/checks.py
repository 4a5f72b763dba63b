"""What must hold of any output, whatever the input was."""

import contextlib
import io
import math
import re
from collections.abc import Callable

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from stepwatch.records.analysis import Analysis

_NOT_A_NUMBER = re.compile(r"(?<![\w-])-?(nan|inf)\b")


def check_numbers(value: object, where: str = "") -> None:
    """msgspec writes NaN as null, so the JSON alone would hide it."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            check_numbers(each, f"{where}.{key}")
    assert not isinstance(value, float) or math.isfinite(value), f"{where} is {value}"


def check_ledger(ledger: dict[str, float]) -> None:
    assert all(0 <= share <= 1 + 1e-6 for share in ledger.values()), ledger
    assert not ledger or math.isclose(sum(ledger.values()), 1, abs_tol=1e-6), ledger


def check_analysis(analysis: Analysis) -> None:
    check_numbers(analysis)
    check_ledger(analysis.ledger)
    times = (analysis.step_seconds, analysis.kernel_seconds, analysis.busy_seconds, analysis.idle_seconds)
    assert all((seconds or 0) >= 0 for seconds in (*times, *analysis.step_durations)), times
    msgspec.json.decode(msgspec.json.encode(analysis), type=Analysis)  # as the store must


def check_message(error: Exception) -> None:
    """A reader's own error is one line, and fit for a terminal."""
    assert str(error).isprintable(), ascii(str(error))
    assert 0 < len(str(error)) < 1000, str(error)[:1000]


def check_page(page: str, source: bytes) -> None:
    page.encode()
    assert "<fuzz" not in page, "markup was not escaped"
    _check_words(re.sub(r"(?s)<(script|style)>.*?</\1>", "", page), source)


def check_printed(show: Callable[[], None], source: bytes) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        show()
    output.getvalue().encode()
    assert "\x1b" not in output.getvalue(), "an escape sequence reached the terminal"
    _check_words(output.getvalue(), source)


def _check_words(text: str, source: bytes) -> None:
    found = _NOT_A_NUMBER.search(text) if "nan" in text or "inf" in text else None
    assert not found or found[1].encode() in source.lower(), text[max(0, found.start() - 80) : found.end()]


def check_exposition(text: bytes) -> None:
    families = text_string_to_metric_families(text.decode())
    samples = [(family.type, sample) for family in families for sample in family.samples]
    series = {(sample.name, *sorted(sample.labels.items())) for _, sample in samples}
    assert len(series) == len(samples), "a series is there twice"
    for kind, sample in samples:
        assert math.isfinite(sample.value), sample
        assert kind == "gauge" or sample.value >= 0, sample
