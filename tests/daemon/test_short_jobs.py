from benchmarks.short_jobs import Site, job_runner
from stepwatch.daemon.service import WORKER_THREADS


def test_short_jobs_leave_nothing_behind(node):
    with job_runner() as run:
        site = Site(node, keep_ended="300ms")
        before = site.at_rest()
        for number in range(41, 56):  # two are killed, and one stays for a window
            run(site, number)
    after = site.at_rest()
    assert site.daemon.output.count("has connected") == 15
    assert site.traces("job-50")
    assert (after.series, after.descriptors, after.processes) == (before.series, before.descriptors, 2)
    assert after.threads <= before.threads + WORKER_THREADS
