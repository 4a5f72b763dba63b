"""Reads the three CSV layouts of Nsight Compute: the details page, the raw page, and the GUI's export."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.ncu.kernels import analyze_launches
from stepwatch.analysis.readers.ncu.labels import metric_of
from stepwatch.analysis.readers.ncu.launch import DEVICE_NAME, Launch, is_wanted
from stepwatch.analysis.readers.numbers import Numerals, time_scale, unit_scale
from stepwatch.analysis.readers.source import Source
from stepwatch.analysis.readers.tables import LONGEST_TITLE, Table, decoded, key, read_table
from stepwatch.records.analysis import Analysis

_NAME_AND_UNIT = re.compile(r"(.*?)\s*(?:\[(.*)\])?")
_LAUNCH_ID = re.compile(r"\d[\d.,]*")  # other rows are a program's own output
_KERNEL_ROWS = ("demangled name", "function name", "kernel name")


class _Value(NamedTuple):
    launch: Launch
    metric: str
    unit: str
    text: str
    line: int


def read(source: Source) -> Analysis:
    text = decoded(source.read())
    launches: list[Launch] = []
    if table := read_table(text, "kernel.name", lambda keys: "kernel name" in keys and "id" in keys):
        layout = _raw_page if table.column("Metric Name") is None else _details_page
    elif table := read_table(text, r"^\W*ID\b", lambda keys: next(filter(None, keys), "") == "id"):
        layout = _gui_export
    else:
        raise TraceError(_why_no_table(text))
    values = [value._replace(text=_without_instances(value.text)) for value in layout(table, launches)]
    numerals = Numerals(
        value.text for value in values if not value.metric.startswith(("device__", "nvlink__"))
    )
    for launch, metric, unit, cell, line in values:
        if metric == DEVICE_NAME:
            launch.device_name = cell or None
        elif is_wanted(metric):
            whole = metric.endswith(".sum") and unit in ("ns", "nsecond", "byte", "inst", "cycle")
            if metric.startswith("gpu__time") and cell and time_scale(unit) is None:
                raise TraceError(f"line {line}: the duration's unit is {unit!r}, which is no unit of time")
            if (number := numerals.read(cell, line, whole=whole)) is not None and number >= 0:
                launch.metrics.setdefault(metric, number * unit_scale(unit))
    return analyze_launches("ncu_csv", launches)


def _without_instances(cell: str) -> str:
    """A value may be followed by how many it sums, in braces, or by a list of them."""
    opening = {"}": "{", ")": "("}.get(cell[-1:])
    return cell.partition(opening)[0].rstrip() if opening else cell


def _why_no_table(text: str) -> str:
    if complaint := re.search(r"^==(ERROR|WARNING)== (.{1,200})", text, re.MULTILINE):
        return f"Nsight Compute measured no kernel: {complaint[2].strip()}"
    return "this output of Nsight Compute has no CSV table; add --csv --page raw to the ncu command"


def _details_page(table: Table, launches: list[Launch]) -> Iterator[_Value]:
    number, kernel = table.required("ID"), table.required("Kernel Name")
    label, unit, value = (table.required(f"Metric {name}") for name in ("Name", "Unit", "Value"))
    item = table.column("Body Item Label")
    by_number: dict[str, Launch] = {}
    for row in table.rows:
        if table.is_header(row):
            by_number = {}
        elif _LAUNCH_ID.fullmatch(row(number)) and row(label):
            if row(number) not in by_number:
                launches.append(by_number.setdefault(row(number), Launch(row(kernel))))
            metric = metric_of(row(label)[:LONGEST_TITLE], row(item)[:LONGEST_TITLE], row(unit))
            yield _Value(by_number[row(number)], metric, row(unit), row(value), row.line)


def _raw_page(table: Table, launches: list[Launch]) -> Iterator[_Value]:
    number, kernel = table.required("ID"), table.required("Kernel Name")
    header, units = table.header, None
    for row in table.rows:
        if table.is_header(row):
            header, units = [title[:LONGEST_TITLE] for title in row.cells], None
        elif not row(number) and not row(kernel):
            units = units or row
        elif _LAUNCH_ID.fullmatch(row(number)):
            launches.append(launch := Launch(row(kernel)))
            for column, metric in enumerate(header[: len(row.cells)]):
                if "__" in metric:
                    yield _Value(
                        launch, metric.lower(), units(column) if units else "", row(column), row.line
                    )


def _gui_export(table: Table, launches: list[Launch]) -> Iterator[_Value]:
    first = table.required("ID")
    rows = {key(row(first)): row for row in table.rows}
    names = next((rows[title] for title in _KERNEL_ROWS if title in rows), None)
    if names is None:
        raise TraceError("the table has neither a column 'Kernel Name' nor a row 'Function Name'")
    by_column = {
        column: Launch(names(column), rows["device name"](column) if "device name" in rows else None)
        for column in range(first + 1, len(table.header))
        if table.header[column]
    }
    launches += by_column.values()
    for row in table.rows:
        if "__" in row(first) and (title := _NAME_AND_UNIT.fullmatch(row(first)[:LONGEST_TITLE])):
            for column, cell in enumerate(row.cells):
                if column in by_column:
                    yield _Value(by_column[column], title[1], title[2] or "", cell, row.line)
