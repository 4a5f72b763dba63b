"""What `stepwatch doctor` tries on a machine with Ascend NPUs: a real window through each interface."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.errors import TraceError
from stepwatch.cli.doctor.checks import Check
from stepwatch.cli.errors import UserError
from stepwatch.cli.run import with_agent
from stepwatch.daemon.devices.ascend import driver
from stepwatch.records.devices import Device
from stepwatch.records.windows_off import explain

_TITLES = {"torch": "torch_npu windows", "acl": "ACL windows", "ge": "Graph Engine windows"}
_TRIAL = "import sys; from stepwatch.agent.tracers.ascend.trial import main; main(*sys.argv[1:])"
_TRIAL_SECONDS = 420
_ALARMS = {1: "minor", 2: "major", 3: "critical"}


def check_ascend(devices: Sequence[Device], python: str) -> Iterator[Check]:
    """Nothing on a machine with no sign of Ascend."""
    npus = [device for device in devices if device.kind == "npu"]
    if not (npus or driver.is_installed() or os.environ.get("ASCEND_HOME_PATH")):
        return
    if npus:
        yield from _check_readings(npus)
    else:
        remedy = f"Make the driver's {driver.LIBRARY} loadable, and /dev/davinci_manager usable."
        yield Check("fail", "DCMI: no NPU can be read", remedy)
    for api in _TITLES:
        yield _check_windows(api, python)


def _check_readings(npus: Sequence[Device]) -> Iterator[Check]:
    measured = sum(npu.utilization is not None for npu in npus)
    listed = sum(npu.processes is not None for npu in npus)
    found = f"DCMI: utilisation of {measured} and processes of {listed} of {len(npus)} NPUs"
    if measured == listed == len(npus):
        yield Check("ok", found)
    else:
        yield Check(
            "note", found, "A job is matched to its NPU by the process list. In a container, be privileged."
        )
    for npu in npus:
        if npu.health_level:
            codes = ", ".join(f"{code:08X}" for code in npu.error_codes or ()) or "none"
            found = f"NPU {npu.index} has a {_ALARMS[npu.health_level]} alarm; error codes: {codes}"
            yield Check(
                "note" if npu.health_level == 1 else "fail", found, "Look at `npu-smi info -t health`."
            )


def _check_windows(api: str, python: str) -> Check:
    title = _TITLES[api]
    with tempfile.TemporaryDirectory(prefix="stepwatch-") as folder:
        result = _run_trial(api, python, Path(folder))
        if "missing" in result:
            remedy = "Source CANN's set_env.sh, and name your jobs' Python with --python."
            return Check("note", f"{title}: not tried ({result['missing']})", remedy)
        if obstacle := result.get("obstacle"):
            return Check(
                "fail",
                f"{title}: off ({obstacle})",
                "Upgrade torch_npu." if obstacle == "torch_too_old" else explain(obstacle),
            )
        if "error" in result:
            # Few users run GE's graphs, and its profiler may refuse a process that has no session.
            return Check("note" if api == "ge" else "fail", f"{title}: {result['error']}")
        if api != "torch":
            return Check("ok", f"{title}: the profiler starts and stops")
        try:
            analysis = analyze_file(Path(folder, "trace.json"))
        except TraceError as error:
            return Check("fail", f"{title}: {str(error).removeprefix(folder + os.sep)}")
    pipes = "with" if analysis.pipes else "without"
    return Check("ok", f"{title}: {analysis.kernel_count} kernels recorded and analysed, {pipes} pipe ratios")


def _run_trial(api: str, python: str, folder: Path) -> dict[str, str]:
    try:
        trial = subprocess.run(
            [python, "-c", _TRIAL, api, folder],
            env=with_agent(os.environ, None) | {"STEPWATCH_DISABLE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return {"error": f"no answer within {_TRIAL_SECONDS} s"}
    except OSError as error:
        raise UserError(f"{python}: {error.strerror}") from None
    if not (folder / "result.json").exists():
        last_words = trial.stderr.decode(errors="replace").strip().splitlines()[-1:]
        return {"error": ": ".join([f"the trial ended with status {trial.returncode}", *last_words])}
    result: dict[str, str] = json.loads((folder / "result.json").read_text())
    return result
