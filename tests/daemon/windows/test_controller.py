from stepwatch import protocol
from stepwatch.daemon.messages import Hello, decode
from stepwatch.daemon.settings import load
from stepwatch.daemon.store.suspensions import Suspect, Suspensions
from stepwatch.daemon.windows.controller import WindowController
from tests.support.agents import report


def test_no_window_opens_by_itself_while_two_wait_for_their_analysis():
    sent, suspect = [], Suspect("alice", 1000, "train")
    windows = WindowController("train", Hello(1, "train"), None, sent.append, 0, Suspensions(), suspect)
    for waiting in (1, 2, 1):
        windows.waiting = waiting
        windows.steer(decode(protocol.encode(report(100))), 0.1, 10, load({}, {}))
    assert [message["type"] for message in sent] == ["open_window", "cancel_window", "open_window"]
