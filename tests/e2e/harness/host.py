"""The machine that runs the tests: where things are, what it lacks, and what runs on it."""

import os
import secrets
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("PADDOCK_BUILD", REPO / "build")).resolve()
IS_ROOT = os.geteuid() == 0

# Only ever a guard against a hang: no test passes or fails by how fast something is.
HANG_SECONDS = float(os.environ.get("PADDOCK_TEST_HANG_SECONDS", 120))

# A cgroup v2 folder that holds no process, and below which the suite may make its own.
DELEGATED_CGROUP = os.environ.get("PADDOCK_TEST_CGROUP")

EXPECTED_SKIP = "needs, as expected here: "


def require(present, feature, *, expected=False):
    """Skips the test unless `present`. Under CI=true that fails it, unless it is `expected`."""
    if not present:
        pytest.skip((EXPECTED_SKIP if expected else "needs: ") + feature)


def eventually(probe, what="the condition"):
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + HANG_SECONDS
    pause = 0.005
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.2)
    return value


def proc_text(pid, name):
    """A file of /proc/PID, or "" if the process is gone or not ours to see."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def proc_status(pid):
    """The fields of /proc/PID/status, each as a list of words."""
    lines = (line.partition(":") for line in proc_text(pid, "status").splitlines())
    return {key: value.split() for key, _, value in lines}


def memory_holds(pid, value):
    """Whether it is anywhere that the process can write, its environment included."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in proc_text(pid, "maps").splitlines():
            span, permissions = line.split()[:2]
            start, end = (int(each, 16) for each in span.split("-"))
            if permissions == "rw-p":
                memory.seek(start)
                if value.encode() in memory.read(end - start):
                    return True
    return False


def files_holding(value, *folders):
    argv = ["grep", "-rlsF", "--devices=skip", "--exclude=*.img", "-e", value, *folders]
    return subprocess.run(argv, capture_output=True, text=True).stdout.splitlines()


def is_alive(pid):
    return proc_status(pid).get("State", ["Z"])[0] not in "ZX"


@contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: proc_status(pid)["State"][0] == "T", f"{pid} to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def all_pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def pids_running(marker):
    """The processes, in any sandbox or none, whose command line holds `marker`."""
    return [pid for pid in all_pids() if marker in proc_text(pid, "cmdline")]


class Sleeper:
    """A command that runs for hours, and that the host can tell from every other."""

    finders = [pids_running]  # an Instance whose sandboxes are VMs adds its own

    def __init__(self):
        self._seconds = f"9999.{secrets.randbelow(10**12):012}"

    def __str__(self):
        return f"sleep {self._seconds}"

    def pids(self):
        return [pid for find in self.finders for pid in find(f"sleep\0{self._seconds}")]

    def wait_running(self, count=1):
        eventually(lambda: len(self.pids()) == count, f"{count} of `{self}`")
        return self.pids()

    def find_init(self):
        """The host's pid of the init of the sandbox that it runs in."""
        (pid,) = self.wait_running()
        assert len(proc_status(pid)["NSpid"]) > len(proc_status("self")["NSpid"])
        while proc_status(pid)["NSpid"][-1] != "1":
            pid = int(proc_status(pid)["PPid"][0])
        return pid

    def wait_gone(self):
        self.wait_running(0)


def descendants(ancestor):
    """The processes below `ancestor`, zombies included."""
    children = {}
    for pid in all_pids():
        children.setdefault(int(proc_status(pid).get("PPid", [0])[0]), []).append(pid)
    found = list(children.get(ancestor, []))
    for pid in found:
        found.extend(children.get(pid, []))
    return found
