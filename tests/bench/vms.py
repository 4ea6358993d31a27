"""VMs: a start from the booted state against a boot, and what a fork with memory costs."""

import time
from contextlib import closing
from pathlib import Path

from figures import Times, judge, show, timed
from state import run, settle
from subjects import BUILD, Paddock, memory_in_use_kb

BOOTS = 5
STARTS_PER_BOOT = 4
FORKS = 8
IDLE_SECONDS = 3
COMMAND = ["/usr/bin/true"]
SERVER = "python3 -u -m http.server 8000"
HOLD = "import os; data = bytearray(os.urandom(10**6)) * 100"
FILE_WORK = {
    "Write 100 MB": "dd if=/dev/zero of=big bs=1M count=100",
    "Make 1,000 files": "mkdir many && cd many && seq 1000 | xargs touch",
}


def create(paddock: Paddock, **arguments: object) -> str:
    sandbox: str = paddock.call("sandbox_create", isolation="vm", **arguments)["sandbox"]
    return sandbox


def bench_start(paddock: Paddock) -> None:
    """Each size of memory has a booted state of its own, so the first VM of a size boots."""
    created: dict[bool, Times] = {True: [], False: []}
    answered: dict[bool, Times] = {True: [], False: []}
    for memory_mb in range(1024, 1024 + 2 * BOOTS, 2):
        for boots in [True] + [False] * STARTS_PER_BOOT:
            settle()
            with timed(answered[boots]):
                with timed(created[boots]):
                    sandbox = create(paddock, memory_mb=memory_mb)
                run(paddock, sandbox, COMMAND)
            paddock.call("sandbox_delete", sandbox=sandbox)
    for title, times in (("its result", created), ("the end of a first command", answered)):
        print(f"\nA VM, from sandbox_create to {title}")
        ratio = show("Booted", times[True]) / show("From the saved state", times[False])
        judge("Sooner by", ratio, 10, "x", at_least=True)


def bench_work(paddock: Paddock) -> None:
    sandboxes = {"VM": create(paddock), "namespace": paddock.call("sandbox_create")["sandbox"]}
    for title, command in {"A further command": "", **FILE_WORK}.items():
        print(f"\n{title}")
        for name, sandbox in sandboxes.items():
            times: Times = []
            for _ in range(5 if command else 50):
                with timed(times):
                    run(paddock, sandbox, ["sh", "-c", command] if command else COMMAND)
                if command:
                    run(paddock, sandbox, ["rm", "-rf", "big", "many"])
                    run(paddock, sandbox, COMMAND)
            show(name, times)
    for sandbox in sandboxes.values():
        paddock.call("sandbox_delete", sandbox=sandbox)


def idle_memory_mb() -> float:
    time.sleep(IDLE_SECONDS)
    return memory_in_use_kb() * 1024 / 1e6


def bench_fork(paddock: Paddock) -> None:
    print("\nForks with memory, of a VM with a web server and a context that holds 100 MB")
    parent = create(paddock)
    server = paddock.call("exec", sandbox=parent, command=SERVER, background=True)["process"]
    paddock.call("process_read", sandbox=parent, process=server, wait_for="Serving")
    paddock.call("code_run", sandbox=parent, code=HOLD)

    for count in (1, 4):
        times: Times = []
        for _ in range(3):
            settle()
            with timed(times):
                made = paddock.call("sandbox_fork", sandbox=parent, memory=True, count=count)
            for fork in made["sandboxes"]:
                paddock.call("sandbox_delete", sandbox=fork)
        show(f"Into {count}", times)

    before = idle_memory_mb()
    forks = paddock.call("sandbox_fork", sandbox=parent, memory=True, count=FORKS)["sandboxes"]
    judge(f"Each of {FORKS}, idle as it comes", (idle_memory_mb() - before) / FORKS, 50, " MB")
    for fork in forks:
        run(paddock, fork, COMMAND)
        if paddock.call("code_run", sandbox=fork, code="len(data)")["result"] != str(10**8):
            raise SystemExit(f"{fork} has lost its context")
    judge("Idle after a command and a cell", (idle_memory_mb() - before) / FORKS, 50, " MB")

    paddock.call("snapshot_create", sandbox=parent, name="bench", memory=True)
    (image,) = (path for path in paddock.home.glob("memories/*") if "booted" not in path.name)
    print(f"  Their one image, in the page cache: {image.stat().st_blocks * 512 / 1e6:.0f} MB")


def bench_vms(home: Path, accelerator: str = "emulation") -> None:
    home.mkdir()
    (home / "vm-kernel").symlink_to(BUILD / "vm-kernel")
    config = {"spares": 0, "vm": {"accelerator": accelerator}}
    with closing(Paddock(home, config)) as paddock:
        print(f"\nVMs under {accelerator}")
        bench_start(paddock)
        bench_work(paddock)
        bench_fork(paddock)
