"""Why a workload gets no windows, by the code that the metrics show, and what to do about it."""

_LIFT = "`stepwatch profile` opens a window at your word, and a good one turns them on again."

REASONS = {
    "timers_only": "The daemon runs with timers_only. Turn that off to get kernels and lines.",
    "no_agent": "The process is sampled from outside. Start it with `stepwatch run` for steps and windows.",
    "no_torch": "The process has no torch, so only its steps and sections are timed.",
    "torch_too_old": "Upgrade to torch 2.7 or later.",
    "torch_unsupported": "This torch lacks something that keeps windows safe. `stepwatch doctor --python` "
    "with the job's Python names it. Upgrade Stepwatch.",
    "cuda_too_old": "Use a torch built for CUDA 12.0 or later, or 12.6 or later with CUDA graphs.",
    "unsupported_device": "Windows need an NVIDIA GPU, an Ascend NPU or the CPU; a handover needs the GPU.",
    "side_thread": "Only the main thread can close a window on time. Import torch and train there.",
    "green_threads": "Under gevent or eventlet nothing could close a window on time. Train without them.",
    "signal_in_use": "The job handles SIGURG, with which a window is closed on time. Use another signal.",
    "native_graphs": "A library of the job may launch CUDA graphs from native code, which can crash it at a "
    "window's end. If none does so on another thread, use `stepwatch profile`.",
    "cupti_untested": "The job's CUPTI is newer than any that this Stepwatch was tried with. Upgrade "
    "Stepwatch, or use `stepwatch profile`.",
    "teardown_disabled": "TEARDOWN_CUPTI=0 forbids detaching the profiler. Unset it to get windows.",
    "other_tool": "Nsight, dynolog, Proton or cupti-python may be using CUPTI, which takes one tool.",
    "handover": "With STEPWATCH_HANDOVER, only `stepwatch profile` opens a window, for nsys or ncu.",
    "user_profiler": "The job's own profiler is on. Windows resume when it stops.",
    "detach_failed": "CUPTI could not be detached safely after a window. Restart the job with timers_only.",
    "memory_growth": "Windows made the job's memory grow. Try a later torch.",
    "device_memory": "The job leaves too little of the GPU's memory free, or windows have had their share.",
    "budget": "Its steps are so short that the timers use up overhead_budget. Raise it, or use `profile`.",
    "stays_slow": "A window left this workload's kernel launches and its steps slower. Restart the job to "
    f"get its speed back. {_LIFT}",
    "died_in_window": f"A process of this name crashed or was killed in a window. {_LIFT}",
    "repeated_failures": f"Three windows in a row failed, and the daemon's log says why. {_LIFT}",
    "ascend_settings": "A STEPWATCH_ASCEND_* variable of the job is wrong. Its standard error says which.",
    "no_msprof": "Put CANN's msprof on the job's PATH: source the toolkit's set_env.sh.",
    "no_msprofiler": "Make CANN's libmsprofiler.so loadable in the job: source the toolkit's set_env.sh.",
    "other_npu_tool": "Unset PROFILING_MODE, PROFILER_SAMPLECONFIG, PROF_CONFIG_PATH, MSMONITOR_USE_DAEMON "
    "and KINETO_USE_DAEMON, which give the NPU to another profiler.",
}


def explain(code: str) -> str:
    return REASONS.get(code, "The job's agent is newer than this Stepwatch. Upgrade to see the reason.")
