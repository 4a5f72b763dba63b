"""Reads Nsight Compute's own report through NVIDIA's `ncu-report`, which needs no GPU."""

from typing import Any

from stepwatch.analysis.errors import TraceError
from stepwatch.analysis.readers.ncu.kernels import analyze_launches
from stepwatch.analysis.readers.ncu.launch import DEVICE_NAME, Launch, is_wanted
from stepwatch.analysis.readers.numbers import unit_scale
from stepwatch.analysis.readers.source import Source
from stepwatch.records.analysis import Analysis


def read(source: Source) -> Analysis:
    try:
        import ncu_report
    except ImportError:
        raise TraceError(
            "reading an Nsight Compute report needs `pip install ncu-report`; or export it with "
            "`ncu --import FILE --csv --page raw`"
        ) from None
    with source.as_plain_file(".ncu-rep") as path:
        try:
            report = ncu_report.load_report(str(path))
            ranges = [report.range_by_idx(index) for index in range(report.num_ranges())]
            launches = [
                _launch(each.action_by_idx(index)) for each in ranges for index in range(each.num_actions())
            ]
        except Exception as error:  # the library documents none of its errors
            raise TraceError(
                f"ncu-report cannot read it: it is damaged, or of a later release ({error})"
            ) from None
    return analyze_launches("ncu_report", launches)


def _launch(action: Any) -> Launch:
    launch = Launch(action.name(action.NameBase_DEMANGLED))
    for name in action.metric_names():
        if name == DEVICE_NAME:
            launch.device_name = action[name].value()
        elif is_wanted(name) and isinstance(value := action[name].value(), int | float) and value >= 0:
            launch.metrics[name] = value * unit_scale(action[name].unit() or "")
    return launch
