"""What fuzzing has found in reports, in /proc, in a job's environment and in Prometheus's answers."""

import math

import pytest

from stepwatch.agent.identity import rank_and_world_size
from stepwatch.agent.tracers import nsight
from stepwatch.daemon.host.idle_cores import IdleCores
from stepwatch.daemon.messages import Report
from stepwatch.daemon.owners.processes import look_up
from stepwatch.dashboards.report import waste
from stepwatch.dashboards.report.prometheus_api import PrometheusApi, QueryError
from stepwatch.records.job import Timers
from tests.daemon.workloads.test_workload import SETTINGS, Job


@pytest.mark.parametrize("seconds", [(5e-324, 1e-323), (1e10, 1e10)], ids=str)
def test_steps_that_took_no_time_give_no_speed(seconds):
    job = Job()
    for number, total in enumerate(seconds, 1):
        job.workload.reported(Report(20 * number, timed=Timers(20 * number, 20, 0, total)), number, SETTINGS)
        job.workloads.advance([], number, SETTINGS)
    assert job.workload.snapshot(3).micro_batches_per_second is None


def process_folder(proc, stat):
    (proc / "7").mkdir()
    for name, text in {"status": "Uid:\t5\t5\t5\t5\n", "cgroup": "0::/\n", "stat": stat}.items():
        (proc / "7" / name).write_text(text)


@pytest.mark.parametrize(("stat", "found"), [("7 (a) " + "1 " * 30, True), ("", False), ("7 (a) R 1", False)])
def test_a_process_with_half_a_stat_file_is_gone(tmp_path, stat, found):
    process_folder(tmp_path, stat)
    assert (look_up(7, SETTINGS, tmp_path) is not None) == found


def test_a_quota_with_an_absurd_number_is_no_quota(tmp_path):
    (tmp_path / "cpu.max").write_text("100000 100000")
    (tmp_path / "cpu.stat").write_text("usage_usec 5000000")
    assert IdleCores(tmp_path, tmp_path)._read_quota(2, ".") is not None
    (tmp_path / "cpu.stat").write_text(f"usage_usec {'9' * 400}")
    assert IdleCores(tmp_path, tmp_path)._read_quota(2, ".") is None


@pytest.mark.parametrize("number", [str(2**63), "9" * 5000], ids=len)
def test_absurd_numbers_in_a_jobs_environment_are_passed_over(monkeypatch, capsys, number):
    monkeypatch.setenv("RANK", number)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv(nsight.VARIABLE, f"{number}:2")
    assert (rank_and_world_size(), nsight.own_request()) == ((0, 1), None)
    assert "FIRST:COUNT" in capsys.readouterr().err


def test_rows_with_no_labels_or_absurd_values_give_a_finite_report(monkeypatch):
    rows = ",".join(f'{{"metric":{{}},"value":[0,"{value}"]}}' for value in ("2", "1e308", "1e308"))
    answer = f'{{"status":"success","data":{{"result":[{rows}]}}}}'.encode()
    monkeypatch.setattr(PrometheusApi, "_get", lambda *_: answer)
    total = waste.fetch(PrometheusApi("http://127.0.0.1:1", {}), ["workload"], 60, 0, "").total
    assert total.cost == 2 and all(map(math.isfinite, total.hours.values()))


def test_an_answer_that_is_nested_too_deeply_is_not_prometheuss(monkeypatch):
    monkeypatch.setattr(PrometheusApi, "_get", lambda *_: b'{"later":' + b"[" * 100_000)
    with pytest.raises(QueryError, match="does not answer as Prometheus does"):
        PrometheusApi("http://127.0.0.1:1", {}).query("up", 0)
