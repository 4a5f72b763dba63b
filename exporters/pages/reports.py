"""Reports as one file each, which needs no network. A picture is given as JSON."""

from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.exporters.pages.html import render
from stepwatch.records.analysis import Analysis, Comparison


class Subject(NamedTuple):
    title: str
    analysis: Analysis
    picture: bytes | None


def analysis_report(subject: Subject, among: Sequence[Analysis] = ()) -> str:
    """`among` lists the analyses of several files, of which the subject is the least useful."""
    return render("analysis.html", served=False, subject=subject, among=among)


def comparison_report(comparison: Comparison, before: Subject, after: Subject) -> str:
    return render("comparison.html", served=False, comparison=comparison, before=before, after=after)
