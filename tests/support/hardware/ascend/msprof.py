"""`msprof --export=on --output=FOLDER`, over the raw data of the CANN double."""

import json
import os
import signal
import sys
from pathlib import Path

HEADER = (
    "Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),"
    "aic_mac_ratio,aic_mte2_ratio"
)


def microseconds(nanoseconds):
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


def export(profile):
    rows, events = (
        [HEADER],
        [{"ph": "M", "name": "process_name", "pid": 9, "args": {"name": "Ascend Hardware"}}],
    )
    for number, line in enumerate((profile / "tasks").read_text().splitlines()):
        name, thread, began, ended = line.split()
        start, duration = microseconds(int(began) + 5000), (int(ended) - int(began) - 5000) / 1000
        rows.append(f"0,4294967295,{number},2,{name}_{number},{name},AI_CORE,{start}\t,{duration},0.9,0.4")
        flow = {"name": f"HostToDevice{number}", "cat": "HostToDevice", "id": str(number)}
        events += [
            {**flow, "ph": "s", "pid": 8, "tid": int(thread), "ts": microseconds(int(began))},
            {**flow, "ph": "f", "pid": 9, "tid": 2, "ts": start},
            {"ph": "X", "name": name, "pid": 9, "tid": 2, "ts": start, "dur": duration},
        ]
    output = profile / "mindstudio_profiler_output"
    output.mkdir()
    (output / "op_summary_20250101000000.csv").write_text("\n".join(rows))
    (output / "msprof_20250101000000.json").write_text(json.dumps(events))


double = Path(os.environ["ASCEND_DOUBLE"])
with (double / "parsers").open("a") as log:
    print(json.dumps([os.getpid(), os.nice(0), os.environ.get("STEPWATCH_DISABLE")]), file=log)
if (double / "hang.msprof").exists():
    signal.pause()
if (double / "fail.msprof").exists():
    print("[ERROR] The data is incomplete.\n[INFO] Export all data done.")
elif sys.argv[1] == "--export=on":
    for each in Path(sys.argv[2].removeprefix("--output=")).glob("PROF_*"):
        export(each)
