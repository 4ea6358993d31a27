"""Jobs of one size and of ten times that, each in a new daemon: their time and their memory."""

import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from figures import Times, judge_growth, timed
from state import UNCHANGING, run, settle
from subjects import Paddock
from transfer import memory_bytes
from workspace import make_files

TURNS = 3
SAMPLE_SECONDS = 0.05

# Does a job of that size, with a folder to itself. It yields a name, and then does that part.
Job = Callable[[Paddock, str, Path, int], Iterator[str]]


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"{what} gave {found!r}, and not {wanted!r}")


def with_files(paddock: Paddock, sandbox: str, folder: Path, count: int) -> Iterator[str]:
    make_files(folder / "tree", count)
    yield "Copying them in"
    paddock.command("cp", "--quiet", folder / "tree", f"{sandbox}:")
    run(paddock, sandbox, UNCHANGING)
    yield "file_search"
    expect("The search", paddock.call("file_search", sandbox=sandbox, pattern="zz")["matches"], [])
    yield "A diff of all, renamed"
    step = run(paddock, sandbox, UNCHANGING)["step"]
    run(paddock, sandbox, ["mv", "tree", "moved"])
    total = paddock.call("sandbox_diff", sandbox=sandbox, since=step)["total"]
    expect("The diff", total >= count, True)
    yield "Exporting a snapshot"
    paddock.call("snapshot_create", sandbox=sandbox, name="all")
    paddock.command("snapshot", "export", "all", folder / "all.tar.zst")
    yield "Importing it"
    paddock.command("snapshot", "import", folder / "all.tar.zst")
    yield "Copying them out"
    paddock.command("cp", "--quiet", f"{sandbox}:moved", folder)
    yield ""
    expect("The copy", sum(1 for _ in (folder / "moved").rglob("*.js")), count)


def with_output(paddock: Paddock, sandbox: str, _: Path, size: int) -> Iterator[str]:
    yield "A command that prints them"
    done = run(paddock, sandbox, ["sh", "-c", f"yes 'a line of output' | head -c {size}"])
    yield "Reading them all"
    cursor = length = 0
    while cursor < size:
        at = {"process": done["process"], "cursor": cursor, "max_bytes": 1_000_000}
        page = paddock.call("process_read", sandbox=sandbox, **at)
        cursor, length = page["cursor"], length + len(page["stdout"])
    expect("Reading", length, size)


def with_steps(paddock: Paddock, sandbox: str, _: Path, count: int) -> Iterator[str]:
    yield "Taking them"
    for number in range(count):
        run(paddock, sandbox, ["sh", "-c", f"echo {number} > step"])
    yield "Reading their trace"
    at: dict[str, str] = {}
    calls, has_more = 0, True
    while has_more:
        page = paddock.call("trace_read", sandbox=sandbox, kind="call", **at)
        calls += sum(event["tool"] == "exec" for event in page["events"])
        at, has_more = {"cursor": page["cursor"]}, page["more"]
    expect("The trace", calls, count)


@contextmanager
def peak_memory(launcher: int, peaks: list[int]) -> Iterator[None]:
    samples = [memory_bytes(launcher)]
    is_done = threading.Event()

    def sample() -> None:
        while not is_done.wait(SAMPLE_SECONDS):
            samples.append(memory_bytes(launcher))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        is_done.set()
        sampler.join()
    peaks.append(max(samples))


def measure(job: Job, folder: Path, size: int) -> tuple[dict[str, float], float]:
    """The median time of each part, and the peak of memory."""
    times: dict[str, Times] = {}
    peaks: list[int] = []
    for turn in range(TURNS):
        with closing(Paddock(folder / f"home{turn}", {"spares": 0})) as paddock:
            sandbox = paddock.call("sandbox_create")["sandbox"]
            parts = job(paddock, sandbox, folder / f"files{turn}", size)
            with peak_memory(paddock.status()["launcher_pid"], peaks):
                name = next(parts)
                while name:
                    settle()
                    with timed(times.setdefault(name, [])):
                        name = next(parts, "")
            next(parts, "")
    return {name: statistics.median(each) for name, each in times.items()}, max(peaks)


def bench_growth(folder: Path) -> None:
    jobs: dict[str, tuple[Job, int]] = {
        "files": (with_files, 5_000),
        "bytes of output": (with_output, 6_000_000),
        "steps": (with_steps, 200),
    }
    for what, (job, size) in jobs.items():
        print(f"\n{size:,} {what}, and {10 * size:,}")
        small, small_bytes = measure(job, folder / f"{job.__name__}-small", size)
        large, large_bytes = measure(job, folder / f"{job.__name__}-large", 10 * size)
        for name in small:
            judge_growth(f"{name}, in {large[name]:.0f} ms", small[name], large[name])
        judge_growth(f"Memory, of {large_bytes / 1e6:.0f} MB", small_bytes, large_bytes)
