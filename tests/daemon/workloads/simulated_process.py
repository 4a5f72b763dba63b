"""A process that trains and stalls by turns, its card and its daemon, on a clock that the test turns."""

from stepwatch.daemon.host.tenants import Peer, Tenant
from stepwatch.daemon.messages import Hello, Report, Wall
from stepwatch.daemon.settings import load
from stepwatch.daemon.workloads.registry import Workloads
from stepwatch.records.devices import Device
from stepwatch.records.job import Frame, JobFacts, Timers

SETTINGS = load({}, {})
STEPS_A_SECOND = 10


class SimulatedProcess:
    """Each cycle has whole seconds of training, and then of a stall at one of `lines`."""

    def __init__(self, dice, training, stalling, lines=(7,)):
        self.now = self._reported = self._trained = 0
        self.skew = dice.uniform(0, 1e6)  # of the agent's clock
        self.misses_stalls = False  # no stack sample falls in one
        self._dice, self._training, self._cycle, self._lines = dice, training, training + stalling, lines
        self.restart_daemon()

    def restart_daemon(self):
        self._workloads = Workloads(pids_match_drivers=False)
        peer = Peer(Tenant(0), None)
        self.workload = self._workloads.admit(
            Hello(1, "train"), peer, lambda message: None, self.now, SETTINGS
        )

    def _trains(self, second):
        return second % self._cycle < self._training

    def tick(self, seconds=1, *, reports=False, is_lost=False):
        """The time from one reading of the card to the next."""
        self.now += seconds
        if reports and (report := self._report()) and not is_lost:
            self.workload.reported(report, self.now, SETTINGS)
        busy = sum(map(self._trains, range(self.now - seconds, self.now))) / seconds
        card = Device("GPU-1", "gpu", "nvidia", "H100", 0, utilization=busy)
        self._workloads.advance([card], self.now, SETTINGS)
        self.workload.steer(self.now, SETTINGS)
        return self.workload.snapshot(self.now)

    def _report(self):
        seconds, skew = range(self._reported, self.now), self.skew
        steady = tuple((skew + at, skew + at + 1, False) for at in seconds if self._trains(at))
        lines = [1 if self._trains(at) else self._dice.choice(self._lines) for at in seconds]
        wall = Wall(
            clock=skew + self.now,
            started=skew,
            since=skew + self._reported,
            settled=skew + self.now,
            is_first=not self._reported,
            steady=steady,
            frames=tuple(Frame("/code/train.py", line, "main", "user") for line in lines),
            stacks=tuple(("", (number,)) for number in range(len(lines))),
            samples=tuple(
                (skew + at + 0.9, 1.0, number, "waiting", False)
                for number, at in enumerate(seconds)
                if self._trains(at) or not self.misses_stalls
            ),
        )
        self._reported, self._trained = self.now, self._trained + len(steady)
        steps = STEPS_A_SECOND * self._trained
        timers = Timers(steps, steps, 0, self._trained)
        facts = JobFacts(device="cuda")
        return Report(steps, timed=timers, steady=timers, facts=facts, device_uuid="1", wall=wall)
