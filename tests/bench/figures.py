"""Taking times, and printing them beside their targets."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

WARM_UP_ROUNDS = 5

Times = list[float]  # in milliseconds
# Does what is timed, and returns what to do once the clock has stopped.
Trial = Callable[[], Callable[[], object] | None]


@contextmanager
def timed(times: Times) -> Iterator[None]:
    start = time.perf_counter()
    yield
    times.append((time.perf_counter() - start) * 1000)


def p99(times: Times) -> float:
    return statistics.quantiles(times, n=100, method="inclusive")[-1]


def show(name: str, times: Times) -> float:
    """Returns the median."""
    median = statistics.median(times)
    tail = f"p99 {p99(times):8.2f}" if len(times) >= 100 else f"worst {max(times):8.2f}"
    print(f"  {name:<28} median {median:8.2f} ms   {tail} ms, of {len(times)}")
    return median


def time_in_turn(trials: dict[str, Trial], rounds: int, pace: float) -> dict[str, Times]:
    """One trial begins every `pace` seconds, or as soon as the last has been cleaned up."""
    times: dict[str, Times] = {name: [] for name in trials}
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name, trial in trials.items():
            next_start = time.perf_counter() + pace
            with timed(times[name]):
                clean_up = trial()
            if clean_up:
                clean_up()
            if pace:
                time.sleep(max(0.0, next_start - time.perf_counter()))
    return {name: measured[WARM_UP_ROUNDS:] for name, measured in times.items()}


def show_in_turn(trials: dict[str, Trial], rounds: int, pace: float) -> list[float]:
    """Returns the medians."""
    return [show(name, times) for name, times in time_in_turn(trials, rounds, pace).items()]


def judge(what: str, value: float, target: float, unit: str, at_least: bool = False) -> None:
    is_met = value >= target if at_least else value <= target
    bound = f"at {'least' if at_least else 'most'} {target}{unit}"
    print(f"  {what}: {value:.2f}{unit} (target: {bound}): {'met' if is_met else 'MISSED'}")


def judge_growth(what: str, small: float, large: float) -> None:
    """For a job, and for one ten times its size."""
    judge(f"{what}, against a tenth of the job", large / small, 10, "x")
