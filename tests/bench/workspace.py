"""A project's first import and second sandbox against `cp -a`, and the cost of a pull."""

import os
import random
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

from figures import Times, judge, show, timed
from state import RUN_LENGTH, UNCHANGING, run, settle, time_run
from subjects import Client, Paddock, program

FILES = 20_000
FILES_PER_FOLDER = 20
MEAN_LINES = 120
ROUNDS = 5
PAUSE_SECONDS = 0.02


def make_files(folder: Path, count: int = FILES) -> None:
    """Source-like text of about 5 kB a file."""
    chance = random.Random(1)
    lines = [f"    const value{n} = compute({chance.getrandbits(40)});\n" for n in range(5000)]
    for number in range(count):
        group = number // FILES_PER_FOLDER
        path = folder / f"package{group // 25}" / f"module{group}" / f"file{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(chance.choices(lines, k=int(chance.expovariate(1 / MEAN_LINES)))))


def make_project(folder: Path) -> None:
    make_files(folder)
    git = [program("git"), "-c", "user.name=Bench", "-c", "user.email=bench@example.org"]
    git += ["-c", "gc.auto=0", "-c", "core.compression=1", "-c", "pack.window=0"]
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "All"], ["gc", "-q"]):
        subprocess.run(git + command, cwd=folder, check=True)


def copy(source: Path, target: Path, times: Times) -> None:
    settle()
    with timed(times):
        subprocess.run([program("cp"), "-a", source, target], check=True)


def create(client: Client, times: Times) -> str:
    settle()
    with timed(times):
        sandbox: str = client.call("sandbox_create")["sandbox"]
    count = run(client, sandbox, ["sh", "-c", "find package* -type f | wc -l"])["stdout"]
    if int(count) != FILES:
        raise SystemExit(f"{sandbox} has {count} files")
    return sandbox


def connect(paddock: Paddock, project: Path) -> Client:
    return Client(paddock.home, "--workspace", str(project), "--toolchain", "none")


def bench_import(paddock: Paddock, project: Path) -> None:
    """Each round has a project that is new to Paddock. Its time includes the bridge's start."""
    print(f"\nA git project of {FILES:,} files")
    beside: Times = []
    pooled: Times = []
    first: Times = []
    second: Times = []
    for number in range(ROUNDS):
        own = project.with_name(f"copy{number}")
        copy(project, own, beside)
        copy(project, paddock.pool() / own.name, pooled)
        subprocess.run([program("git"), "status", "-s"], cwd=own, check=True)
        settle()
        with timed(first):
            client = connect(paddock, own)
            sandboxes = [client.call("sandbox_create")["sandbox"]]
        with closing(client):
            sandboxes.append(create(client, second))
            for sandbox in sandboxes:
                client.call("sandbox_delete", sandbox=sandbox)
    for number in range(ROUNDS):
        shutil.rmtree(project.with_name(f"copy{number}"))

    copy_ms = show("cp -a, into the pool", pooled)
    beside_ms = show("cp -a, on the host's disk", beside)
    first_ms, second_ms = show("The first sandbox", first), show("A second one", second)
    judge("The first, against cp -a into the pool", first_ms / copy_ms, 1.5, "x")
    judge("A second, against the same", 100 * second_ms / copy_ms, 2, "%")
    print(f"  The first, against cp -a on the host's disk: {first_ms / beside_ms:.2f}x")
    print(f"  A second, against the same: {100 * second_ms / beside_ms:.2f}%")


def bench_calls(paddock: Paddock, project: Path) -> None:
    print(f"\nA command in that project, one every {PAUSE_SECONDS * 1000:.0f} ms")
    with closing(connect(paddock, project)) as client:
        sandbox = create(client, [])
        checked: Times = []
        plain: Times = []
        for _ in range(ROUNDS):
            for caller, times in ((client, checked), (paddock, plain)):
                times += time_run(caller, sandbox, UNCHANGING, 1 + RUN_LENGTH, PAUSE_SECONDS)[1:]
        added_ms = show("With the check for edits", checked) - show("Without", plain)
        judge("The check adds", added_ms, 2, " ms")

        edited: Times = []
        for number in range(RUN_LENGTH):
            (project / "package0/module0/file0.js").write_text(f"{number}\n")
            time.sleep(5 * PAUSE_SECONDS)
            with timed(edited):
                done = run(client, sandbox, ["cat", "package0/module0/file0.js"])
            if done["stdout"] != f"{number}\n":
                raise SystemExit(f"The edit was not pulled: {done}")
        show("After an edit", edited)


def bench_workspace(folder: Path) -> None:
    project = folder / "project"
    make_project(project)
    os.sync()
    with closing(Paddock(folder / "home", {"storage": "btrfs"})) as paddock:
        bench_import(paddock, project)
        bench_calls(paddock, project)
