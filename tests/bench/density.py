"""Many idle sandboxes: their memory, their CPU time, and what they do to a command's."""

import os
import statistics
import time
from contextlib import closing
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


def host_cpu_seconds() -> float:
    """The time for which the host's CPUs have not been idle, from an arbitrary start."""
    idle, iowait = map(int, Path("/proc/stat").read_text().split()[4:6])
    return time.monotonic() * (os.cpu_count() or 1) - (idle + iowait) / os.sysconf("SC_CLK_TCK")


def own_cpu_seconds(pids: list[int]) -> float:
    threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def measure_rest(paddock: Paddock) -> tuple[float, float, int]:
    """Paddock's load and the host's, in percent of a core; and the host's memory in kB."""
    launcher = paddock.status()["launcher_pid"]
    time.sleep(SETTLE_SECONDS)
    pids = family(launcher)
    own_before, host_before = own_cpu_seconds(pids), host_cpu_seconds()
    time.sleep(IDLE_SECONDS)
    host, memory_kb = host_cpu_seconds() - host_before, memory_in_use_kb()
    own = own_cpu_seconds(pids) - own_before
    return 100 * own / IDLE_SECONDS, 100 * host / IDLE_SECONDS, memory_kb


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
        _, empty_load, empty_kb = measure_rest(paddock)

        print(f"\n{SANDBOXES:,} idle sandboxes that have each run a command")
        creations: Times = []
        tenth = SANDBOXES // 10
        for number in range(1, SANDBOXES + 1):
            with timed(creations):
                add_sandbox(paddock)
            if number == tenth:
                time.sleep(KEEPER_SECONDS)
                tenth_kb = memory_in_use_kb()
        own_load, load, full_kb = measure_rest(paddock)
        among_many = compare_commands(paddock)

        each_mb = (full_kb - empty_kb) * 1024 / 1e6 / SANDBOXES
        judge("Memory for each, kernel included", each_mb, 1, " MB")
        judge("CPU of Paddock's processes", own_load, 1, "% of a core")
        judge(f"The host's, beyond its {empty_load:.1f}%", load - empty_load, 1, "% of a core")
        judge("exec, against its time with one", among_many / alone, 1.2, "x")
        first, last = (statistics.mean(part) for part in (creations[:tenth], creations[-tenth:]))
        print(f"  Making one took {first:.1f} ms in the first tenth, and {last:.1f} ms in the last")
        judge_growth("Time to make them", sum(creations[:tenth]), sum(creations))
        judge_growth("Their memory", tenth_kb - empty_kb, full_kb - empty_kb)
