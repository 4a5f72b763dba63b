from enum import Enum

from torch_npu.profiler.profiler import ProfilerAction, profile, tensorboard_trace_handler  # noqa: F401

ProfilerActivity = Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = Enum("ProfilerLevel", "Level0 Level1 Level2")
AiCMetrics = Enum(
    "AiCMetrics", {"ArithmeticUtilization": 0, "PipeUtilization": 1, "Memory": 2, "AiCoreNone": 0xFF}
)


class _ExperimentalConfig:
    def __init__(self, profiler_level=ProfilerLevel.Level0, aic_metrics=AiCMetrics.AiCoreNone):
        self.level, self.metric = profiler_level, aic_metrics
