"""A /proc of the test's own, for layouts that no runtime here can make."""

import os
import time


class FakeProc:
    def __init__(self, folder, *, host_pids=True, host_cgroups=True):
        self.path = folder / "proc"
        (self.path / "self" / "ns").mkdir(parents=True)
        (self.path / "self/ns/pid").symlink_to(f"pid:[{4026531836 if host_pids else 4026532900}]")
        (self.path / "self/ns/cgroup").symlink_to(f"cgroup:[{4026531835 if host_cgroups else 4026532901}]")

    def add(self, pid, cgroup, uid=0, age=0, inner_pid=None):
        """`cgroup` is a path of version 2, or the file's whole text."""
        folder = self.path / str(pid)
        folder.mkdir()
        (folder / "cgroup").write_text(cgroup if "\n" in cgroup else f"0::{cgroup}\n")
        pids = f"{pid}\t{inner_pid}" if inner_pid else pid
        (folder / "status").write_text(f"Name:\tpython\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\nNSpid:\t{pids}\n")
        uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
        ticks = int((uptime - age) * os.sysconf("SC_CLK_TCK"))
        (folder / "stat").write_text(f"{pid} (a (odd) name) S {'0 ' * 18}{ticks} 0 0\n")
