"""A new sandbox and its first command, a further command, and as many sandboxes as can be made."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from figures import Times, Trial, judge, p99, show, show_in_turn, time_in_turn
from peers import Peers, confinement, echo_with
from subjects import Client, Paddock

ROUNDS = 200
PACE_SECONDS = 0.1
DEFAULT_SPARES = 8
SUSTAINED_SECONDS = 60
CONCURRENCY = 4


def creating(client: Client) -> Trial:
    def trial() -> Callable[[], object]:
        sandbox = client.call("sandbox_create")["sandbox"]
        client.echo(sandbox)
        return lambda: client.call("sandbox_delete", sandbox=sandbox)

    return trial


def after_a_rest(peer: Callable[[], None]) -> Trial:
    """For one that outlasts the pace, so that the kernel's clean-up doesn't fall on the next."""

    def trial() -> Callable[[], object]:
        peer()
        return partial(time.sleep, PACE_SECONDS)

    return trial


def time_starts(folder: Path) -> dict[str, Times]:
    with ExitStack() as stack:
        warm = stack.enter_context(closing(Paddock(folder / "warm", {})))
        cold = stack.enter_context(closing(Paddock(folder / "cold", {"spares": 0})))
        warm.await_spares(DEFAULT_SPARES)
        stack.enter_context(confinement())
        peers = Peers(folder / "peers")
        trials: dict[str, Trial] = {
            "Paddock": creating(warm),
            "bubblewrap": peers.bubblewrap,
            "Paddock, no spares": creating(cold),
            "crun": peers.crun,
            "gVisor": after_a_rest(peers.gvisor),
            "podman": after_a_rest(peers.podman),
        }
        times = time_in_turn(trials, ROUNDS, PACE_SECONDS)
    return times


def bench_create(folder: Path, plot: Path | None = None) -> None:
    print(f"\nCreate and first command, one every {PACE_SECONDS * 1000:.0f} ms")
    times = time_starts(folder)
    medians = {name: show(name, measured) for name, measured in times.items()}
    judge("Against bubblewrap", medians["Paddock"] / medians["bubblewrap"], 0.5, "x")
    judge("Its p99, against its median", p99(times["Paddock"]) / medians["Paddock"], 3, "x")
    judge("No spares, against crun", medians["Paddock, no spares"] / medians["crun"], 1.0, "x")
    for peer in ("crun", "gVisor", "podman"):
        print(f"  Against {peer}: {medians['Paddock'] / medians[peer]:.3f}x")
    if plot:
        from plot import draw_starts  # slow to load, and a large process spawns slowly

        draw_starts(times, plot)


def bench_exec(home: Path) -> None:
    with closing(Paddock(home, {})) as paddock:
        paddock.await_spares(DEFAULT_SPARES)
        trials: dict[str, Trial] = {
            "Paddock": partial(paddock.echo, paddock.call("sandbox_create")["sandbox"]),
            "the host": partial(echo_with, []),
        }
        for title, rounds, pace in (("back to back", 1000, 0.0), ("one every 20 ms", 200, 0.02)):
            print(f"\nA further command, {title}")
            sandboxed, direct = show_in_turn(trials, rounds, pace)
            judge("More than on the host", sandboxed - direct, 0.5, " ms")


def count_cycles(trials: list[Trial], seconds: float) -> int:
    """Repeats the trials side by side."""
    end = time.perf_counter() + seconds

    def repeat(trial: Trial) -> int:
        count = 0
        while time.perf_counter() < end:
            if clean_up := trial():
                clean_up()
            count += 1
        return count

    with ThreadPoolExecutor(len(trials)) as workers:
        return sum(workers.map(repeat, trials))


def await_removals(paddock: Paddock) -> None:
    """A sandbox's folder is removed after the reply."""
    sandboxes = paddock.pool() / "sandboxes"
    while sum(1 for _ in sandboxes.iterdir()) > DEFAULT_SPARES:
        time.sleep(0.05)


def bench_sustained(folder: Path) -> None:
    print(f"\nCreate, run and delete, from {CONCURRENCY} clients for {SUSTAINED_SECONDS} s")
    with ExitStack() as stack:
        paddock = stack.enter_context(closing(Paddock(folder / "home", {})))
        clients = [stack.enter_context(closing(Client(paddock.home))) for _ in range(CONCURRENCY)]
        paddock.await_spares(DEFAULT_SPARES)
        stack.enter_context(confinement())
        crun: list[Trial] = [Peers(folder / "peers").crun] * CONCURRENCY
        crun[0]()  # the first makes the mount points, which two at once can't

        half = SUSTAINED_SECONDS / 2
        before = count_cycles(crun, half) / half
        start = time.perf_counter()
        cycles = count_cycles([creating(client) for client in clients], SUSTAINED_SECONDS)
        await_removals(paddock)
        took = time.perf_counter() - start
        after = count_cycles(crun, half) / half

    print(f"  {'Paddock':<28} {cycles / took:.0f} a second, with all removed after {took:.1f} s")
    print(f"  {'crun':<28} {before:.0f} a second before that, and {after:.0f} after")
    judge("Against crun", cycles / took / statistics.mean((before, after)), 1.5, "x", at_least=True)
