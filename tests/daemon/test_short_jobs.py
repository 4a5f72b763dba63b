from benchmarks.short_jobs import Site, job_runner


def test_short_jobs_leave_nothing_behind(node):
    with job_runner() as run:
        site = Site(node, keep_ended="300ms")
        before = site.at_rest(0)
        for number in range(41, 56):  # two are killed, and one stays for a window
            run(site, number)
    after = site.at_rest(0)
    assert site.daemon.output.count("has connected") == 15
    assert site.traces("job-50")
    assert after._replace(private_kib=0) == before._replace(private_kib=0)
    assert after.private_kib < 1.2 * before.private_kib
