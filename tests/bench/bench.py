"""
Times Paddock beside its peers, in one run and in turn, and prints each target as met or missed.
docs/performance.md describes the method. Run it with `./dev bench`.
"""

import argparse
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from clients import bench_clients
from egress import BULK_BYTES, Egress
from front import bench_front
from images import bench_images
from previews import compare_with_nginx
from state import bench_state
from subjects import Paddock, bubblewrap_command, confine_peers, crun_command
from subjects import memory_in_use_kb, spawn
from transfer import bench_transfer
from vms import bench_vms
from warm import bench_forecast, bench_warm
from workspace import bench_workspace

COMMAND = ["/usr/bin/echo", "ok"]
OUTPUT = "ok\n"
PACE_SECONDS = 0.1
WARM_UP_ROUNDS = 5
DEFAULT_SPARES = 8
NETWORK_TURNS = 7
PARTS = [
    "network",
    "previews",
    "clients",
    "front",
    "transfer",
    "state",
    "workspace",
    "images",
    "warm",
    "forecast",
    "vms",
    "create",
    "exec",
    "memory",
]

# Returns the command's output, and what to do once the clock has stopped.
Trial = Callable[[], tuple[str, Callable[[], object]]]


def time_in_turn(trials: dict[str, Trial], rounds: int, pause: float) -> dict[str, float]:
    """Prints each one's times, and returns their medians in milliseconds."""
    times: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name, trial in trials.items():
            start = time.perf_counter()
            output, clean_up = trial()
            times[name].append((time.perf_counter() - start) * 1000)
            if output != OUTPUT:
                raise SystemExit(f"{name} printed {output!r}")
            clean_up()
            if pause:
                time.sleep(max(0.0, start + pause - time.perf_counter()))

    medians = {}
    for name, measured in times.items():
        counted = measured[WARM_UP_ROUNDS:]
        medians[name] = statistics.median(counted)
        p99 = statistics.quantiles(counted, n=100, method="inclusive")[-1]
        print(f"  {name:<28} median {medians[name]:6.2f} ms   p99 {p99:6.2f} ms")
    return medians


def judge(what: str, value: float, target: float, unit: str, at_least: bool = False) -> None:
    is_met = value >= target if at_least else value <= target
    bound = f"at {'least' if at_least else 'most'} {target}{unit}"
    print(f"  {what}: {value:.2f}{unit} (target: {bound}): {'met' if is_met else 'MISSED'}")


def spawning(make_argv: Callable[[], list[str]]) -> Trial:
    return lambda: (spawn(make_argv()), lambda: None)


def creating(paddock: Paddock, expect_warm: bool) -> Trial:
    def trial() -> tuple[str, Callable[[], object]]:
        created = paddock.call("sandbox_create")
        output = paddock.run(created["sandbox"], COMMAND)
        if created["warm"] != expect_warm:
            print(f"  (a sandbox came with warm={created['warm']})")
        return output, lambda: paddock.call("sandbox_delete", sandbox=created["sandbox"])

    return trial


def bench_create(warm: Paddock, cold: Paddock, scratch: Path, rounds: int) -> None:
    print(f"\nCreate and first command, one every {PACE_SECONDS * 1000:.0f} ms")
    bubblewrap = bubblewrap_command(COMMAND)
    crun = crun_command(scratch / "bundle", COMMAND)
    trials = {
        "Paddock": creating(warm, True),
        "bubblewrap": spawning(lambda: bubblewrap),
        "Paddock, no spares": creating(cold, False),
        "crun": spawning(lambda: [*crun, f"paddock-bench-{time.monotonic_ns()}"]),
    }
    medians = time_in_turn(trials, rounds, PACE_SECONDS)
    judge("Against bubblewrap", medians["Paddock"] / medians["bubblewrap"], 0.8, "x")
    judge("No spares, against crun", medians["Paddock, no spares"] / medians["crun"], 1.25, "x")


def bench_exec(paddock: Paddock, rounds: int) -> None:
    sandbox = paddock.call("sandbox_create")["sandbox"]
    trials: dict[str, Trial] = {
        "Paddock": lambda: (paddock.run(sandbox, COMMAND), lambda: None),
        "the host": spawning(lambda: COMMAND),
    }
    for title, count, pause in (("back to back", 10, 0.0), ("one every 20 ms", 2, 0.02)):
        print(f"\nA further command, {title}")
        medians = time_in_turn(trials, count * rounds, pause)
        judge("More than on the host", medians["Paddock"] - medians["the host"], 0.5, " ms")
    paddock.call("sandbox_delete", sandbox=sandbox)


def time_exchanges(egress: Egress, kind: str, count: int) -> tuple[float, float]:
    """Seconds for one from the sandbox, and directly: the median of their turns' medians."""
    turns = [
        (egress.sandboxed(kind, count), egress.direct(kind, count)) for _ in range(NETWORK_TURNS)
    ]
    return statistics.median(t[0] for t in turns), statistics.median(t[1] for t in turns)


def bench_network(egress: Egress, rounds: int) -> None:
    def show(sandboxed: float, direct: float, unit: str) -> None:
        for name, value in ((f"Paddock ({egress.protections()})", sandboxed), ("direct", direct)):
            print(f"  {name:<28} median {value:6.2f} {unit}")

    print(f"\nDownload {BULK_BYTES >> 20} MiB from loopback")
    sandboxed, direct = time_exchanges(egress, "bulk", 1)
    show(BULK_BYTES / sandboxed / 1e9, BULK_BYTES / direct / 1e9, "GB/s")
    judge("Against direct", direct / sandboxed, 0.45, "x", at_least=True)

    print("\nConnect, and echo one byte")
    sandboxed, direct = time_exchanges(egress, "connect", 5 * rounds)
    show(sandboxed * 1e6, direct * 1e6, "µs")
    judge("Against direct", sandboxed / direct, 2.5, "x")

    print("\nAn HTTPS request that gets a secret, on a connection that is kept alive")
    sandboxed, direct = time_exchanges(egress, "https", 10 * rounds)
    show(sandboxed * 1e6, direct * 1e6, "µs")
    judge("More than direct", (sandboxed - direct) * 1000, 1, " ms")

    def refusal() -> tuple[str, Callable[[], object]]:
        is_refused = egress.is_refused(f"n{time.monotonic_ns()}.unlisted.test")
        return OUTPUT if is_refused else "no refusal", lambda: None

    print("\ncurl fails on an unlisted host, from the call to its result")
    judge("In all", time_in_turn({"Paddock": refusal}, rounds, PACE_SECONDS)["Paddock"], 100, " ms")


def bench_memory(paddock: Paddock, count: int) -> None:
    print(f"\nMemory of {count} idle sandboxes that have each run a command, kernel included")
    time.sleep(3)
    before = memory_in_use_kb()
    for _ in range(count):
        paddock.run(paddock.call("sandbox_create")["sandbox"], COMMAND)
    time.sleep(3)
    judge("Each", (memory_in_use_kb() - before) * 1024 / 1e6 / count, 1, " MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--sandboxes", type=int, default=500, help="for the memory figure")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--accelerator", choices=["emulation", "kvm"], default="emulation")
    options = parser.parse_args()

    with ExitStack() as stack:
        # Not in /tmp, which may be in memory.
        folder = tempfile.TemporaryDirectory(prefix="paddock-bench-", dir="/var/tmp")
        scratch = Path(stack.enter_context(folder))
        roomy = {"quota": {"running": options.sandboxes, "stored": options.sandboxes}}
        warm = stack.enter_context(closing(Paddock(scratch / "warm", {})))
        cold = stack.enter_context(closing(Paddock(scratch / "cold", {"spares": 0}, roomy)))
        warm.await_spares(DEFAULT_SPARES)
        status = warm.status()
        print(f"Linux {platform.release()}, {os.cpu_count()} CPUs;", end=" ")
        print(f"storage: {status['storage']}; cgroups: {status['cgroups']}")
        os.sync()
        if options.only in (None, "network"):
            with ExitStack() as servers:
                bench_network(Egress(scratch / "network", servers), options.rounds)
        if options.only in (None, "previews"):
            judge("Against nginx", compare_with_nginx(scratch), 0.7, "x", at_least=True)
        if options.only in (None, "clients"):
            bench_clients(scratch / "clients", judge)
        if options.only in (None, "front"):
            bench_front(scratch / "front", judge)
        if options.only in (None, "transfer"):
            bench_transfer(scratch / "transfer", judge)
        if options.only in (None, "state"):
            bench_state(scratch / "state", judge)
        if options.only in (None, "workspace"):
            bench_workspace(scratch / "workspace", judge)
        if options.only in (None, "images"):
            bench_images(scratch / "images", judge)
        if options.only in (None, "warm"):
            bench_warm(scratch / "template", judge)
        if options.only in (None, "forecast"):
            bench_forecast(judge)
        if options.only in (None, "vms"):
            bench_vms(scratch / "vms", options.accelerator, judge)

        confine_peers()  # only now: a daemon that started after this would see other cgroups

        if options.only in (None, "create"):
            bench_create(warm, cold, scratch, options.rounds)
        if options.only in (None, "exec"):
            bench_exec(warm, options.rounds)
        if options.only in (None, "memory"):
            bench_memory(cold, options.sandboxes)


if __name__ == "__main__":
    main()
