"""Whether the right fix is named, and gains what it says: `python -m benchmarks.fixes [FAULT[:MODEL] ...]`.

Each job runs alone beside a daemon at the defaults. Then its twin runs, with the advice followed. The real
gain is that of the steps in the later part of each run. A healthy job must get no finding.
"""

import argparse
import contextlib
import re
import sys
import time

from tests.live.fix_jobs import guilty_lines
from tests.support.cgroups import cpu_quota
from tests.support.processes import QUICK, STEPWATCH, new_node
from tests.support.tools import ROOT
from tests.support.torchrun import two_ranks

HOST_FAULTS = (
    *("slow_storage", "slow_storage_in_workers", "more_workers", "cheaper_samples", "persistent_workers"),
    *("prefetch", "blocking_call", "gil_contention", "anomaly_detection", "too_many_threads", "cpu_limit"),
    "recompiles",
)
RANK_FAULTS = ("slow_rank", "uneven_work", "pipeline_imbalance")
HEALTHY = (
    "healthy",
    *(f"healthy_with_{what}" for what in ("its_own_batches", "validation", "a_quiet_thread")),
)
# Each fault with its models. These need a GPU, and run only when they are named or with --gpu.
DEVICE_FAULTS = {
    "align_dimensions": ("odd_vocabulary", "odd_hidden_width"),
    "channels_last": ("resnet_in_nchw", "vgg_in_nchw"),
    "fused_attention": ("long_eager_attention", "short_eager_attention"),
    "fused_optimizer": ("unfused_optimizer",),
    "mixed_precision": ("fp32_transformer",),
    "larger_batch": ("small_batch_in_a_graph", "small_batch_of_speech"),
    "cudnn_autotune": ("changing_shapes",),
    "launch_blocking": ("healthy_transformer", "healthy_resnet"),
    "healthy_device": ("healthy_transformer", "healthy_resnet"),
}
FAULTS = dict.fromkeys(HOST_FAULTS + RANK_FAULTS, ("mlp", "convnet"))
FAULTS |= dict.fromkeys(HEALTHY, ("mlp", "convnet", "transformer"))
QUOTA_CORES = 0.3
VERDICT_SECONDS = 4  # in which the daemon takes a window in


def source_of(fault):
    if fault in DEVICE_FAULTS:
        return ROOT / "benchmarks" / "jobs" / "device_faults.py"
    return ROOT / "tests" / "live" / ("rank_jobs.py" if fault in RANK_FAULTS else "fix_jobs.py")


def run(fault, model, seconds, *mended):
    """Its status, and its seconds a step."""
    with contextlib.ExitStack() as cleanup:
        prefix = cleanup.enter_context(cpu_quota(QUOTA_CORES)) if fault == "cpu_limit" and not mended else []
        node = cleanup.enter_context(new_node())
        daemon = node.serve(**dict.fromkeys(QUICK))
        launcher = two_ranks() if fault in RANK_FAULTS else ()
        command = [*prefix, *STEPWATCH, "run", "--", sys.executable, *launcher, source_of(fault)]
        blocking = {"CUDA_LAUNCH_BLOCKING": 1} if fault == "launch_blocking" and not mended else {}
        job = node.start([*command, fault, model, *mended], {"GLOO_SOCKET_IFNAME": "lo", **blocking})
        job.wait_for_output(r"step \d")
        time.sleep(seconds - VERDICT_SECONDS)
        if fault in (*DEVICE_FAULTS, *RANK_FAULTS):  # slow steps put the first window off
            job.wait_for(lambda: all(each["windows"] for each in daemon.status()["workloads"]), "windows")
        time.sleep(VERDICT_SECONDS)
        ends = [float(end) for end in re.findall(r"step (\S+)\n", job.output)]
        late = [end for end in ends if end > ends[0] + seconds / 2]
        return daemon.workload(rank=0), (late[-1] - late[0]) / (len(late) - 1)


def try_out(fault, model, seconds):
    status, before = run(fault, model, seconds)
    finding = (status["findings"] or [{"cause": status["cause"], "advice": ""}])[0]
    workers = re.search(r"(?<=num_workers=)\d+|\d+(?= background)", finding["advice"])
    twin, after = run(fault, model, seconds, "mended", workers[0] if workers else 1)
    fix, predicted = finding.get("fix"), finding.get("predicted_speedup")
    is_right, lines = bool(fix) and fault.startswith(fix), guilty_lines(fault, source_of(fault))
    print(
        f"{fault:25}{model:23}{finding['cause']:11}{finding.get('lost_ratio', 0):4.0%} ",
        "fix right," if is_right else f"FIX {fix},",
        "line right;" if finding.get("where") in lines else f"LINE {finding.get('where')};",
        f"predicted {f'{predicted:.2f}' if predicted else 'none'}, real {before / after:.2f};",
        f"twin {[each['fix'] or each['cause'] for each in twin['findings']]}",
        flush=True,
    )
    return finding


def try_healthy(name, model, seconds):
    status, _ = run(name, model, seconds)
    found = [each["fix"] or each["cause"] for each in status["findings"]]
    print(f"{name:30}{model:23}{status['cause']:11}{found}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="FAULT[:MODEL]", help=", ".join(FAULTS | DEVICE_FAULTS))
    parser.add_argument("--gpu", action="store_true", help="run the faults of a busy device")
    parser.add_argument("--seconds", type=float, default=16)
    parser.add_argument("--words", action="store_true", help="print the evidence and the advice too")
    options = parser.parse_args()
    for name in options.jobs or (DEVICE_FAULTS if options.gpu else FAULTS):
        fault, _, model = name.partition(":")
        for each in [model] if model else (FAULTS | DEVICE_FAULTS)[fault]:
            if fault.startswith("healthy"):
                try_healthy(fault, each, options.seconds)
                continue
            finding = try_out(fault, each, options.seconds)
            if options.words:
                print(f"    {finding.get('evidence')}\n    {finding['advice']}", flush=True)
