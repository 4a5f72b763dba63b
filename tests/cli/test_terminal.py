"""Commands that stay up on a terminal."""

import signal

from tests.support.http_clients import Terminal, fetch
from tests.support.processes import STEPWATCH
from tests.support.waiting import wait_for


def test_top_follows_a_restarting_daemon_and_restores_the_terminal(node):
    daemon = node.serve()
    with Terminal(node, "top", "--interval", "100ms") as terminal:
        terminal.wait_for("No workloads")
        assert not terminal.echoes()
        daemon.stop()
        terminal.wait_for("no daemon answers")
        node.serve()
        terminal.wait_for("No workloads")
        terminal.type("q")

        assert terminal.finish() == 0
        assert terminal.echoes()


def test_the_demo_stays_up_for_its_link_only_on_a_terminal(node):
    piped = node.start([*STEPWATCH, "demo"])
    with Terminal(node, "demo") as terminal:
        url, path = terminal.wait_for(r"(http://[\d.:]+)(/\?token=\w+)\s").groups()
        terminal.wait_for("Until Ctrl-C")
        cookie = fetch(url, path).getheader("Set-Cookie").partition(";")[0]
        wait_for(lambda: b"train.py:" in fetch(url, "/", {"Cookie": cookie}).body, "the line on the page")

        terminal.popen.send_signal(signal.SIGINT)
        assert terminal.finish() == 0
    assert "token=" not in piped.finish() and "with the token in" in piped.output
    assert "the demo ends here, unless you give --keep.\n" in piped.output
    assert "% of the time lost at train.py:" in piped.output.partition("demo (run ")[2]
