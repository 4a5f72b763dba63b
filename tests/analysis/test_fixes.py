"""A fix is named only on this job's evidence, in its trainer's words, with a gain where one can be told."""

import pytest

from stepwatch.analysis import trainers, wording
from stepwatch.analysis.causes.cause import Evidence
from stepwatch.analysis.diagnose.verdict import finding_of, reach_verdict
from stepwatch.analysis.wall.stacks import stack_from
from stepwatch.records.job import Frame, HostLoad, JobFacts, Site, Timers
from stepwatch.records.wall import Place

LOOP = Frame("/job/train.py", 41, "main", "user")
FETCH = Frame("/lib/site-packages/torch/utils/data/_utils/fetch.py", 52, "fetch", "torch")
DECODE = Frame("/job/data.py", 7, "decode", "user")
THROTTLED = HostLoad(delay_ratio=0.6, used_cores=0.4, allowed_cores=64, quota_cores=0.4, throttled_ratio=0.9)
CROWDED = HostLoad(delay_ratio=0.6, used_cores=0.4, allowed_cores=64, delayed_seconds=5)


def findings(lost, seen=None, device="cuda", **facts):
    evidence = Evidence(JobFacts(device, **facts), Timers(10, 10, 0, 1.0), seen=seen or {})
    return reach_verdict({"useful": 1 - sum(lost.values()), **lost}, evidence, []).findings


def slow_loader(*, waiting, **facts):
    seen = {Place("training", "input", stack_from((DECODE, FETCH, LOOP)), waiting): 0.75}
    (finding,) = findings({"input": 0.75}, seen, **facts)
    return finding


@pytest.mark.parametrize(
    ("waiting", "workers", "idle_cores", "fix", "setting", "speedup"),
    [
        (False, 0, 14, "more_workers", "num_workers=4 (now 0)", 4),
        (False, 2, 14, "more_workers", "num_workers=8 (now 2)", 4),
        (False, 2, 2, "more_workers", "num_workers=4 (now 2)", 2),
        (True, 2, 0.1, "slow_storage", "num_workers=8 (now 2)", 4),
        (False, 2, 0.1, "cheaper_samples", "ahead of time", None),
        (False, 2, None, None, "now 2", None),
    ],
)
def test_a_slow_loader(waiting, workers, idle_cores, fix, setting, speedup):
    finding = slow_loader(waiting=waiting, loader_workers=workers, idle_cores=idle_cores)
    assert (finding.fix, finding.predicted_speedup) == (fix, pytest.approx(speedup))
    assert setting in finding.advice
    assert ("decode() of data.py" in finding.evidence) == bool(fix)


@pytest.mark.parametrize(
    ("cause", "file", "words"),
    [
        ("compile", "jax/_src/compiler.py", "JAX_EXPLAIN_CACHE_MISSES"),
        ("compile", "torch/_dynamo/convert_frame.py", "TORCH_LOGS"),
        ("checkpoint", "orbax/checkpoint/checkpoint_manager.py", "AsyncCheckpointer"),
        ("checkpoint", "torch/serialization.py", "async_save"),
        ("launch", "jax/_src/dispatch.py", "jax.jit"),
        ("launch", "torch/nn/functional.py", "torch.compile"),
    ],
)
def test_the_advice_is_for_the_framework_that_loses_the_time(cause, file, words):
    def inside(file):
        return stack_from((Frame(f"/envs/jax/site-packages/{file}", 1, "save", "torch"), LOOP))

    seen = {Place("training", cause, inside(file)): 0.3, Place("other", "gc", inside("jax/_src/api.py")): 0.4}
    finding = finding_of(cause, {"useful": 0.3, cause: 0.3, "gc": 0.4}, Evidence(JobFacts("cuda"), seen=seen))
    assert words in finding.advice


@pytest.mark.parametrize(
    ("file", "workers", "words"),
    [
        ("grain/_src/python/dataset/dataset.py", None, "mp_prefetch()"),
        ("tensorflow/python/data/ops/iterator_ops.py", None, "tf.data.AUTOTUNE"),
        ("keras/src/trainers/data_adapters/py_dataset_adapter.py", None, "PyDataset's workers"),
        ("torch/utils/data/dataloader.py", None, "(num_workers=N)"),
        ("grain/_src/python/dataset/dataset.py", 0, "(num_workers=N, now 0)"),  # inside torch's loader
    ],
)
def test_the_advice_for_a_loader_names_its_own_setting(file, workers, words):
    stack = stack_from((Frame(f"/lib/site-packages/{file}", 1, "__next__", "library"), LOOP))
    seen = {Place("training", stack.cause, stack): 0.5}
    (finding,) = findings({"input": 0.5}, seen, loader_workers=workers)
    assert words in finding.advice


def test_the_most_that_a_fix_could_gain_is_no_less_than_its_prediction():
    (finding,) = findings({"compile": 0.5, "gc": 0.1}, recompiles=28)
    assert (finding.predicted_speedup, finding.max_speedup) == pytest.approx((2.5, 2.5))


def test_the_most_that_a_pause_could_gain_covers_the_slow_launches_after_it():
    """Milliseconds of a ResNet-50's step on an H100, which took 51.2 once it stopped collecting."""
    step = {"gc": 248.9, "useful": 48.0, "launch": 3.6, "sync": 2.0, "host_code": 1.6, "input": 0.6}
    whole = sum(step.values())
    (finding,) = findings({part: each / whole for part, each in step.items()})
    assert whole / 51.2 < finding.max_speedup < 1.05 * whole / 51.2


def test_a_pause_is_not_credited_with_the_gaps_of_a_launch_bound_loop():
    _, finding = findings({"launch": 0.6, "gc": 0.2})
    assert (finding.cause, finding.max_speedup) == ("gc", pytest.approx(1 / 0.8, rel=0.02))


@pytest.mark.parametrize(("left", "speedup"), [(0.01, 100), (2e-9, None)])
def test_a_job_that_loses_all_its_time_is_promised_no_figure(left, speedup):
    finding = finding_of("compile", {"useful": left, "compile": 1 - left}, Evidence(JobFacts("cuda")))
    assert finding.max_speedup == pytest.approx(speedup)


def library(file, function):
    return Frame(f"/lib/python3.12/{file}", 1, function, "stdlib")


@pytest.mark.parametrize(
    ("phase", "inside", "lost", "words", "speedup"),
    [
        ("training", [library("ssl.py", "read")], 0.2, "to a background thread", 1.25),
        ("other", [], 0.75, "to 4 background threads", 4),
        ("other", [], 0.99, "to 16 background threads", 16 / 0.99),
        ("training", [library("threading.py", "wait"), library("queue.py", "get")], 0.5, "earlier", None),
        ("evaluation", [library("multiprocessing/connection.py", "_recv")], 0.5, "earlier", None),
        ("startup", [], 0.9, "ahead of the job", None),
    ],
)
def test_a_wait_goes_to_as_many_threads_as_keep_up_unless_that_cannot_help(
    phase, inside, lost, words, speedup
):
    seen = {Place(phase, "host_code", stack_from((*inside, LOOP)), waiting=True): lost}
    evidence = Evidence(JobFacts("cuda"), waits=True, seen=seen)
    finding = finding_of("host_code", {"useful": 1 - lost, "host_code": lost}, evidence)
    assert (finding.fix, finding.predicted_speedup) == ("blocking_call", pytest.approx(speedup))
    assert words in finding.advice


@pytest.mark.parametrize(("cores", "fix"), [(0.05, "slow_storage"), (3.9, "more_workers")])
def test_with_no_stacks_from_the_workers_their_cpu_time_tells(cores, fix):
    host = HostLoad(children=4, children_cores=cores, allowed_cores=32)
    assert findings({"input": 0.6}, host=host, idle_cores=20)[0].fix == fix
    assert findings({"input": 0.2}, host=host, idle_cores=20)[0].fix is None


@pytest.mark.parametrize(
    ("file", "function", "words"),
    [
        ("transformers/trainer.py", "train", "dataloader_num_workers=4"),
        ("lightning/pytorch/trainer/trainer.py", "fit", "train_dataloader()"),
        ("pytorch_lightning/trainer/trainer.py", "fit", "train_dataloader()"),
        ("ultralytics/engine/trainer.py", "train", "workers=4 in model.train()"),
    ],
)
def test_advice_is_in_the_words_of_the_outermost_trainer(file, function, words):
    engine = Frame("/lib/site-packages/deepspeed/runtime/engine.py", 1, "forward", "library")
    stack = stack_from((engine, Frame(f"/lib/site-packages/{file}", 1, function, "library"), LOOP))
    assert words in slow_loader(waiting=True, loader_workers=0, trainer=stack.trainer).advice
    assert stack_from((engine, LOOP)).trainer == "deepspeed"


def test_every_trainers_option_is_one_that_torch_has_too():
    for name, trainer in trainers.TRAINERS.items():
        for option in trainer.options:
            assert trainers.option(name, option, 4) != trainers.option(None, option, 4)


@pytest.mark.parametrize(
    ("facts", "fix"),
    [
        ({"host": THROTTLED}, "cpu_limit"),
        ({"host": CROWDED}, "cpu_limit"),
        (
            {"host": HostLoad(delay_ratio=0.7, runnable_threads=40, used_cores=4, allowed_cores=64)},
            "too_many_threads",
        ),
        ({"blocking_variable": "CUDA_LAUNCH_BLOCKING"}, "launch_blocking"),
        ({"host": HostLoad(delay_ratio=0.05)}, None),
    ],
)
def test_a_fault_of_the_host_is_a_fix_only_where_it_costs_time(facts, fix):
    assert findings({"launch": 0.6}, **facts)[0].fix == fix
    assert findings({"launch": 0.03}, **facts) == ()


def test_threads_that_share_their_cores_in_long_turns_lose_nothing():
    def with_turns_of(seconds):
        host = HostLoad(
            delay_ratio=0.8, runnable_threads=16, used_cores=2, allowed_cores=2, slice_seconds=seconds
        )
        found = findings({}, device="cpu", host=host)
        assert all(each.where is None for each in found)
        return [(each.fix, each.predicted_speedup) for each in found]

    assert with_turns_of(22e-6) == [("too_many_threads", pytest.approx(2))]
    assert with_turns_of(150e-6) == [("too_many_threads", None)], "threads that spin may lose far more"
    assert with_turns_of(900e-6) == []


def test_a_wait_for_a_crowded_pool_is_no_blocking_call():
    host = HostLoad(
        delay_ratio=0.5, runnable_threads=6, used_cores=1.5, allowed_cores=2, slice_seconds=150e-6
    )
    backward = Frame("/lib/site-packages/torch/autograd/graph.py", 9, "_engine_run_backward", "torch")
    seen = {Place("training", "host_code", stack_from((backward, LOOP)), waiting=True): 0.3}
    evidence = Evidence(JobFacts("cpu", host=host), waits=True, seen=seen)
    assert finding_of("host_code", {"useful": 0.6, "host_code": 0.4}, evidence).fix == "too_many_threads"


def test_a_passing_crowd_is_no_finding_on_the_cpu():
    lasting = HostLoad(delay_ratio=0.6, used_cores=0.4, allowed_cores=64, delayed_seconds=60)
    assert findings({}, device="cpu", host=CROWDED) == ()
    assert findings({}, device="cpu", host=lasting)[0].predicted_speedup == pytest.approx(2.5)


@pytest.mark.parametrize(("collecting", "speedup"), [(0.1, 1 / 0.3), (0.2, 1 / 0.4)])
def test_the_compilers_garbage_is_saved_with_it_unless_collections_are_a_finding(collecting, speedup):
    finding = findings({"compile": 0.6, "gc": collecting}, recompiles=9)[0]
    assert (finding.fix, finding.predicted_speedup) == ("recompiles", pytest.approx(speedup))


def test_anomaly_detection_on_a_gpu_is_blamed_on_its_switch_and_gets_no_number():
    (finding,) = findings({"sync": 0.5}, anomaly_site=Site("/job/train.py", 3, "<module>"))
    assert (finding.fix, finding.where) == ("anomaly_detection", "train.py:3")
    assert wording.gain(finding) == "The gain cannot be predicted."


@pytest.mark.parametrize(
    ("function", "cause"), [("get_batch", "input"), ("train_batch", None), ("__next__", "input")]
)
def test_a_function_that_makes_batches_is_input(function, cause):
    assert stack_from((Frame("/job/train.py", 9, function, "user"), LOOP)).cause == cause
