"""The profiler's calls, their order and their settings, over a libmsprofiler.so written in C++."""

import glob
import os

import psutil
import pytest

from stepwatch.agent.frameworks import Framework
from stepwatch.agent.job import Job
from stepwatch.agent.tracers.ascend import capture, options
from stepwatch.agent.tracers.ascend.cann import CannTracer
from tests.support.hardware.ascend_double import AscendDouble
from tests.support.processes import calling
from tests.support.waiting import wait_for

ROUND = ["Init", "CreateConfig", "Start", "Stop", "DestroyConfig", "Finalize"]


def open_two_windows():
    """A first window that meets the planted fault, and a second once that has gone."""
    capture.PARSE_SECONDS = int(os.environ.get("PARSE_SECONDS", 300))
    tracer = CannTracer(Job(Framework()))
    for export in (True, False):
        try:
            tracer.start(operators=False, shapes=False, memory=False)
            if trace := tracer.stop(export=export):
                trace()
            print("ok")
        except RuntimeError as error:
            print(error)
        assert not tracer.in_use() and not glob.glob(os.environ["TMPDIR"] + "/*")
        for fault in glob.glob(os.environ["ASCEND_DOUBLE"] + "/fail.*"):
            os.remove(fault)


@pytest.fixture
def double(node):
    double = AscendDouble(node.folder)
    yield double
    assert double.lines("misuse") == []


def two_windows(node, double, **variables):
    return node.start(calling(open_two_windows), double.job_env(**variables)).finish().splitlines()


@pytest.mark.parametrize(("api", "prefix"), [("acl", "aclprof"), ("ge", "aclgrphProf")])
@pytest.mark.parametrize(
    ("failing", "calls"),
    [
        ("Init", ["Init"]),
        ("CreateConfig", ["Init", "CreateConfig", "Finalize"]),
        ("Start", ["Init", "CreateConfig", "Start", "DestroyConfig", "Finalize"]),
        *((name, ROUND) for name in ("Stop", "DestroyConfig", "Finalize")),
    ],
)
def test_whichever_call_fails_the_rest_are_undone(node, double, api, prefix, failing, calls):
    double.fail(failing)
    first, second = two_windows(node, double, STEPWATCH_ASCEND_API=api)
    assert (first.split()[0], second) == (prefix + failing, "ok")
    assert [line.split()[:2] for line in double.lines("calls")] == [[api, name] for name in calls + ROUND]


@pytest.mark.parametrize(
    ("variables", "config"),
    [
        ({}, "acl CreateConfig metric=1 mask=47 devices=0"),
        ({"METRIC": "none", "DATA": "task_memory"}, "acl CreateConfig metric=255 mask=4098 devices=0"),
        (
            {"API": "GE", "METRIC": "memory_ub", "DATA": "hccl, training_trace", "DEVICES": "3, 1"},
            "ge CreateConfig metric=5 mask=102 devices=3,1",
        ),
    ],
)
def test_the_settings_reach_the_library(node, double, variables, config):
    named = {f"STEPWATCH_ASCEND_{name}": value for name, value in variables.items()}
    assert two_windows(node, double, **named) == ["ok", "ok"]
    assert double.lines("calls")[1] == config


def test_a_parser_that_fails_quietly_is_judged_by_its_files(node, double):
    double.fail("msprof")
    assert two_windows(node, double)[0].endswith("no kernel table: [ERROR] The data is incomplete.")


def test_a_parser_that_never_ends_is_killed(node, double):
    (double.folder / "hang.msprof").touch()
    assert two_windows(node, double, PARSE_SECONDS=1) == ["Ascend's parser took more than 1 s", "ok"]
    wait_for(lambda: not any(psutil.pid_exists(pid) for pid, _, _ in double.parsers()))


@pytest.mark.parametrize(
    ("api", "variables", "complaint"),
    [
        ("ge", {"DEVICES": "0,1,01"}, "DEVICES has device 1 twice"),
        ("acl", {"DEVICES": ",".join(map(str, range(65)))}, "DEVICES has 65 ids, but CANN takes at most 64"),
        ("acl", {"DEVICES": "0-3"}, "DEVICES has '0-3'"),
        ("ge", {"DATA": "acl_api"}, "DATA has 'acl_api', but the choices are task_time"),
        ("ge", {"METRIC": "memory_access"}, "METRIC has 'memory_access'"),
        ("acl", {"API": "mindspore"}, "API has 'mindspore'"),
        ("torch", {"LEVEL": "3"}, "LEVEL has '3'"),
        ("torch", {"LEVEL": "0", "METRIC": "pipe"}, "needs STEPWATCH_ASCEND_LEVEL 1 or 2"),
    ],
)
def test_bad_settings_are_refused_by_name(api, variables, complaint):
    with pytest.raises(ValueError, match=complaint):
        options.parse(api, {f"STEPWATCH_ASCEND_{name}": value for name, value in variables.items()})
