"""
Snapshots, forks and rollbacks against `cp -a`, and what undo adds to a command.

A step's checkpoint is taken after its reply, so its cost shows in the sandbox's next call. That is
why each sandbox here gets its commands in a run: taking turns would hide one's wait in another's.
"""

import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from figures import Times, judge, show, timed
from subjects import Client, Json, Paddock, program

TREE_BYTES = 10**9
FILES = 20_000
BUSY_SANDBOXES = 16
BUSY_SECONDS = 6
RUN_LENGTH = 20
SETTLE_SECONDS = 0.3
# Room for the tree in the page cache, and for its history.
ROOMY = {"memory_mb": 2048, "disk_mb": 8192}

UNCHANGING = ["/usr/bin/true"]
CHANGING = ["/usr/bin/touch", "changed"]
WRITE_TREE = """
import os, sys
count, size = map(int, sys.argv[1:])
data = os.urandom(size)
for number in range(count):
    if number % 100 == 0:
        os.makedirs(f"tree/{number // 100}")
    with open(f"tree/{number // 100}/{number}", "wb", buffering=0) as file:
        file.write(data)
"""


def run(client: Client, sandbox: str, argv: list[str]) -> Json:
    result = client.call("exec", sandbox=sandbox, argv=argv, wait_seconds=600)
    if result.get("exit_code") != 0:
        raise SystemExit(f"{argv[0]} failed: {result}")
    return result


def create(client: Client, undo: bool = True) -> str:
    sandbox: str = client.call("sandbox_create", undo=undo, **ROOMY)["sandbox"]
    return sandbox


def settle() -> None:
    time.sleep(SETTLE_SECONDS)
    os.sync()


def create_with_tree(paddock: Paddock, files: int) -> str:
    sandbox = create(paddock)
    writing: Times = []
    waiting: Times = []
    with timed(writing):
        run(paddock, sandbox, ["python3", "-c", WRITE_TREE, str(files), str(TREE_BYTES // files)])
    with timed(waiting):
        run(paddock, sandbox, UNCHANGING)
    print(f"  Writing them took {writing[0] / 1000:.1f} s; the next command, {waiting[0]:.0f} ms")
    settle()
    return sandbox


def expect_mark(paddock: Paddock, sandbox: str, mark: str) -> None:
    if run(paddock, sandbox, ["sh", "-c", "test -s tree/0/0 && cat mark"])["stdout"] != mark:
        raise SystemExit(f"{sandbox} does not have the files that it should")


def time_operations(paddock: Paddock, sandbox: str, rounds: int) -> dict[str, float]:
    """Each round works on a tree that is new, and checks what the fork and the rollback gave."""
    times: dict[str, Times] = {"snapshot_create": [], "sandbox_fork": [], "sandbox_rollback": []}
    for mark in map(str, range(rounds)):
        step = paddock.call("file_write", sandbox=sandbox, path="mark", content=mark)["step"]
        run(paddock, sandbox, UNCHANGING)
        settle()
        with timed(times["snapshot_create"]):
            snapshot = paddock.call("snapshot_create", sandbox=sandbox, name="bench")["snapshot"]

        settle()
        with timed(times["sandbox_fork"]):
            (fork,) = paddock.call("sandbox_fork", sandbox=sandbox)["sandboxes"]
        expect_mark(paddock, fork, mark)

        run(paddock, sandbox, ["rm", "mark", "tree/0/0"])
        run(paddock, sandbox, UNCHANGING)
        settle()
        with timed(times["sandbox_rollback"]):
            paddock.call("sandbox_rollback", sandbox=sandbox, step=step)
        expect_mark(paddock, sandbox, mark)

        paddock.call("sandbox_delete", sandbox=fork)
        paddock.call("catalog_delete", kind="snapshot", name=snapshot)
    return {name: show(name, measured) for name, measured in times.items()}


def time_copy(paddock: Paddock, sandbox: str) -> float:
    """On the pool itself, with no overlay in the way. There `cp` shares data instead of copying."""
    top = paddock.pool()
    source = top / "sandboxes" / sandbox / "root" / "workspace" / "tree"
    times: Times = []
    for _ in range(3):
        with timed(times):
            subprocess.run([program("cp"), "-a", source, top / "copy"], check=True)
        subprocess.run([program("rm"), "-r", top / "copy"], check=True)
        settle()
    return show("cp -a", times)


def time_run(client: Client, sandbox: str, argv: list[str], count: int, pause: float) -> Times:
    times: Times = []
    for _ in range(count):
        with timed(times):
            run(client, sandbox, argv)
        if pause:
            time.sleep(pause)
    return times


def time_undo(paddock: Paddock, undone: str, argv: list[str], runs: int, pause: float) -> float:
    """What a command takes in `undone`, more than in a sandbox without undo."""
    plain = create(paddock, undo=False)
    times: dict[str, Times] = {undone: [], plain: []}
    for _ in range(runs):
        for sandbox, measured in times.items():
            measured += time_run(paddock, sandbox, argv, 1 + RUN_LENGTH, pause)[1:]
    paddock.call("sandbox_delete", sandbox=plain)
    return show("With undo", times[undone]) - show("Without", times[plain])


def keep_busy(home: Path, index: int, pause: float, ready: threading.Barrier) -> Times:
    with closing(Client(home)) as client:
        sandbox = create(client)
        ready.wait()
        deadline = time.monotonic() + BUSY_SECONDS
        time.sleep(pause * index / BUSY_SANDBOXES)
        times: Times = []
        while time.monotonic() < deadline:
            times += time_run(client, sandbox, CHANGING, 1, pause)
        ready.wait()
        client.call("sandbox_delete", sandbox=sandbox)
    return times


def time_creation(paddock: Paddock, seconds: float) -> Times:
    times: Times = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with timed(times):
            sandbox = paddock.call("sandbox_create")["sandbox"]
            run(paddock, sandbox, UNCHANGING)
        paddock.call("sandbox_delete", sandbox=sandbox)
        time.sleep(0.1)
    return times


def bench_busy(paddock: Paddock, pause: float) -> None:
    ready = threading.Barrier(BUSY_SANDBOXES + 1, timeout=60)
    with ThreadPoolExecutor(BUSY_SANDBOXES) as pool:
        workers = [
            pool.submit(keep_busy, paddock.home, index, pause, ready)
            for index in range(BUSY_SANDBOXES)
        ]
        ready.wait()
        creations = time_creation(paddock, BUSY_SECONDS)
        ready.wait()
    steps = [took for worker in workers for took in worker.result()]
    show(f"A step, of {len(steps) / BUSY_SECONDS:.0f} a second", steps)
    show("Create and first command", creations)


def bench_btrfs(paddock: Paddock) -> None:
    print(f"\nbtrfs: 1 GB in {FILES:,} files")
    sandbox = create_with_tree(paddock, FILES)
    copy = time_copy(paddock, sandbox)
    medians = time_operations(paddock, sandbox, 9)
    for name, median in medians.items():
        judge(f"{name}, against cp -a", 100 * median / copy, 1, "%")

    for title, runs, pause in (("back to back", 40, 0.0), ("one every 20 ms", 8, 0.02)):
        print(f"\nbtrfs: a command that changes nothing, {title}")
        judge("Undo adds", time_undo(paddock, sandbox, UNCHANGING, runs, pause), 0.5, " ms")
    print("\nbtrfs: commands that change a file, back to back")
    print(f"  Undo adds: {time_undo(paddock, sandbox, CHANGING, 8, 0):.2f} ms")
    paddock.call("sandbox_delete", sandbox=sandbox)

    print("\nbtrfs: no busy sandboxes")
    settle()
    show("Create and first command", time_creation(paddock, BUSY_SECONDS / 2))
    for title, pause in (("once a second", 1.0), ("back to back", 0.0)):
        print(f"\nbtrfs: {BUSY_SANDBOXES} sandboxes that each change a file {title}")
        bench_busy(paddock, pause)

    print(f"\nbtrfs: 1 GB in {10 * FILES:,} files")
    sandbox = create_with_tree(paddock, 10 * FILES)
    for name, median in time_operations(paddock, sandbox, 9).items():
        print(f"  {name}, against {FILES:,} files: {median / medians[name]:.2f}x")
    paddock.call("sandbox_delete", sandbox=sandbox)


def bench_folders(paddock: Paddock) -> None:
    sandbox = create(paddock)
    for title, argv in (("nothing", UNCHANGING), ("a file", CHANGING)):
        print(f"\nFolders: a new sandbox, and commands that change {title}, back to back")
        print(f"  Undo adds: {time_undo(paddock, sandbox, argv, 5, 0):.2f} ms")
    paddock.call("sandbox_delete", sandbox=sandbox)

    print(f"\nFolders: 1 GB in {FILES:,} files")
    sandbox = create_with_tree(paddock, FILES)
    for title, argv in (("Changing nothing", UNCHANGING), ("Changing a file", CHANGING)):
        show(title, time_run(paddock, sandbox, argv, 6, 0)[1:])
    time_operations(paddock, sandbox, 2)
    paddock.call("sandbox_delete", sandbox=sandbox)


def bench_state(folder: Path) -> None:
    with closing(Paddock(folder / "btrfs", {"storage": "btrfs"})) as paddock:
        bench_btrfs(paddock)
    with closing(Paddock(folder / "folders", {"storage": "folders"})) as paddock:
        bench_folders(paddock)
