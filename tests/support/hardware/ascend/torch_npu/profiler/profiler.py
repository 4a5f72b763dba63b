import subprocess
from enum import Enum
from pathlib import Path

from torch_npu.profiler.profiler_interface import ProfPathCreator, _ProfInterface

ProfilerAction = Enum("ProfilerAction", "NONE RECORD RECORD_AND_SAVE")


def tensorboard_trace_handler(dir_name=None, worker_name=None, analyse_flag=True):
    ProfPathCreator()._dir_path = dir_name
    return lambda profile: analyse(dir_name) if analyse_flag else None


class profile:
    """Like the real one, it prints its errors and raises none."""

    def __init__(self, *, on_trace_ready, schedule=None, experimental_config=None, **what_to_record):
        self.prof_if = _ProfInterface()
        self._on_trace_ready = on_trace_ready
        self._schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self._metric = experimental_config.metric.value if experimental_config else 0xFF
        self._step, self._recording, self.stopped = 0, False, False

    def start(self):
        try:
            if self._schedule(0) is not ProfilerAction.NONE:
                self.prof_if.init_trace()
                self.prof_if.start_trace(self._metric)
                self._recording = True
        except Exception as error:
            print(f"[ERROR] {error}")

    def step(self):
        if self._schedule(self._step) is ProfilerAction.RECORD_AND_SAVE:
            self._save()
        self._step += 1

    def stop(self):
        if self._recording:
            print("[WARNING] Stopped in the middle of a cycle.")
        self._save()
        self.stopped = True

    def _save(self):
        if self._recording:
            self._recording = False
            self.prof_if.finalize_trace()
            self._on_trace_ready(self)


def analyse(profiler_path, max_process_number=8):
    for folder in Path(profiler_path).glob("*_ascend_pt"):
        subprocess.run(["msprof", "--export=on", f"--output={folder}"])
        output = folder / "ASCEND_PROFILER_OUTPUT"
        output.mkdir()
        (output / "analyse.done").touch()  # even after a failure
        for path in folder.glob("PROF_*/mindstudio_profiler_output/*"):
            path.rename(output / ("kernel_details.csv" if path.suffix == ".csv" else "trace_view.json"))
