"""Many idle sandboxes: their memory, their CPU time, and what they do to a command's."""

import os
import statistics
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from figures import Times, Trial, judge, judge_growth, show_in_turn, timed
from peers import echo_with
from subjects import Paddock, memory_in_use_kb
from transfer import family

SANDBOXES = 2000
# A sandbox's keeper goes half a minute after its last command. After a minute it is found idle.
KEEPER_SECONDS = 40
SETTLE_SECONDS = 70
IDLE_SECONDS = 60
KERNEL_THREADS_PARENT = 2


def host_cpu_seconds() -> float:
    """The time for which the host's CPUs have not been idle, from an arbitrary start."""
    idle, iowait = map(int, Path("/proc/stat").read_text().split()[4:6])
    return time.monotonic() * (os.cpu_count() or 1) - (idle + iowait) / os.sysconf("SC_CLK_TCK")


def thread_cpu_seconds() -> dict[tuple[int, str], float]:
    """By process and thread."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/task/*/schedstat"):
        with suppress(OSError):
            found[int(path.parts[2]), path.parts[4]] = int(path.read_text().split()[0]) / 1e9
    return found


@dataclass
class Rest:
    """Loads are in percent of a core."""

    own_load: float
    other_programs_load: float
    host_load: float
    memory_kb: int

    @property
    def kernel_load(self) -> float:
        return self.host_load - self.own_load - self.other_programs_load


def measure_rest(paddock: Paddock) -> Rest:
    launcher = paddock.status()["launcher_pid"]
    time.sleep(SETTLE_SECONDS)
    own, kernel = set(family(launcher)), set(family(KERNEL_THREADS_PARENT))
    before, host_before = thread_cpu_seconds(), host_cpu_seconds()
    time.sleep(IDLE_SECONDS)
    host, memory_kb = host_cpu_seconds() - host_before, memory_in_use_kb()

    ours = others = 0.0
    for (pid, thread), seconds in thread_cpu_seconds().items():
        used = seconds - before.get((pid, thread), 0)
        if pid in own:
            ours += used
        elif pid not in kernel and pid != os.getpid():
            others += used
    percent = 100 / IDLE_SECONDS
    return Rest(ours * percent, others * percent, host * percent, memory_kb)


def add_sandbox(paddock: Paddock) -> str:
    sandbox: str = paddock.call("sandbox_create")["sandbox"]
    paddock.echo(sandbox)
    return sandbox


def compare_commands(paddock: Paddock) -> float:
    """A command's time against the host's own, which takes out the drift between two calls."""
    sandbox = add_sandbox(paddock)
    trials: dict[str, Trial] = {"exec": partial(paddock.echo, sandbox)}
    trials["the host"] = partial(echo_with, [])
    sandboxed, direct = show_in_turn(trials, 2000, 0)
    paddock.call("sandbox_delete", sandbox=sandbox)
    return sandboxed / direct


def bench_density(home: Path) -> None:
    roomy = {"quota": {"running": SANDBOXES + 1, "stored": SANDBOXES + 1}}
    with closing(Paddock(home, {"spares": 0}, roomy)) as paddock:
        print("\nOne sandbox")
        alone = compare_commands(paddock)
        empty = measure_rest(paddock)

        print(f"\n{SANDBOXES:,} idle sandboxes that have each run a command")
        creations: Times = []
        tenth = SANDBOXES // 10
        for number in range(1, SANDBOXES + 1):
            with timed(creations):
                add_sandbox(paddock)
            if number == tenth:
                time.sleep(KEEPER_SECONDS)
                tenth_kb = memory_in_use_kb()
        full = measure_rest(paddock)
        among_many = compare_commands(paddock)

        each_mb = (full.memory_kb - empty.memory_kb) * 1024 / 1e6 / SANDBOXES
        judge("Memory for each, kernel included", each_mb, 1, " MB")
        judge("CPU of Paddock's processes", full.own_load, 1, "% of a core")
        for whose, idle, load in (
            ("other programs", empty.other_programs_load, full.other_programs_load),
            ("the kernel, and a hypervisor's share", empty.kernel_load, full.kernel_load),
        ):
            print(f"  Of {whose}: {load:.1f}% of a core, and {idle:.1f}% with no sandbox")
        judge("exec, against its time with one", among_many / alone, 1.2, "x")
        first, last = (statistics.mean(part) for part in (creations[:tenth], creations[-tenth:]))
        print(f"  Making one took {first:.1f} ms in the first tenth, and {last:.1f} ms in the last")
        judge_growth("Time to make them", sum(creations[:tenth]), sum(creations))
        judge_growth("Their memory", tenth_kb - empty.memory_kb, full.memory_kb - empty.memory_kb)
