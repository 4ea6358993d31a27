"""The same work in a sandbox and on the host, with the same CPUs and the same programs."""

import base64
import json
import os
import shutil
import subprocess
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from figures import Times, judge, show, timed
from previews import CONFIG, free_port, start_nginx
from state import run, settle
from subjects import Paddock, program
from workspace import FILES, make_files

REPOSITORY = Path(__file__).resolve().parents[2]
MIRROR = "mirror.test"
CPUS = min(4, os.cpu_count() or 1)


@dataclass
class Work:
    title: str
    inputs: Path
    script: str  # starts in a copy of `inputs`
    turns: int
    target: float


def prepare_compiling(inputs: Path) -> Work:
    inputs.mkdir()
    git = [program("git"), "-c", "safe.directory=*", "-C", str(REPOSITORY)]
    source = subprocess.check_output([*git, "archive", "HEAD"])
    subprocess.run([program("tar"), "-x"], input=source, cwd=inputs, check=True)
    options = "-DPADDOCK_TESTS=OFF -DPADDOCK_CONSOLE_TERMINAL=OFF"
    script = f"cmake -S . -B build -G Ninja {options} && ninja -C build -j {CPUS}"
    return Work("Compiling Paddock", inputs, script, 2, 1.1)


def prepare_untarring(inputs: Path) -> Work:
    make_files(inputs / "files")
    subprocess.run(
        [program("tar"), "-cf", "f.tar", "--remove-files", "files"], cwd=inputs, check=True
    )
    return Work(f"Untarring {FILES:,} files of about 5 kB", inputs, "tar -xf f.tar", 6, 2)


def fill_mirror(mirror: Path, project: Path) -> None:
    """
    npm fetches the project's packages into a cache, which names them by their hashes. The lock file
    gets their addresses, so that npm asks the mirror for nothing else.
    """
    cache, copy = mirror.with_name("cache"), mirror.with_name("project")
    shutil.copytree(project, copy)
    subprocess.run([program("npm"), "ci", "--silent", "--cache", cache], cwd=copy, check=True)
    lock = json.loads((project / "package-lock.json").read_text())
    for place, package in lock["packages"].items():
        if not place or not (copy / place).exists():
            continue
        algorithm, digest = package["integrity"].split("-")
        hexadecimal = base64.b64decode(digest).hex()
        parts = algorithm, hexadecimal[:2], hexadecimal[2:4], hexadecimal[4:]
        name = package.get("name", place.rpartition("node_modules/")[2])
        tarball = mirror / name / "-" / f"{Path(name).name}-{package['version']}.tgz"
        tarball.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cache.joinpath("_cacache/content-v2", *parts), tarball)
        package["resolved"] = f"http://{MIRROR}/{tarball.relative_to(mirror)}"
    (project / "package-lock.json").write_text(json.dumps(lock))


def prepare_installing(inputs: Path, mirror: Path) -> Work:
    inputs.mkdir()
    for name in ("package.json", "package-lock.json", ".npmrc"):
        shutil.copy(REPOSITORY / "tests/sdk" / name, inputs)
    fill_mirror(mirror, inputs)
    count = sum(1 for _ in mirror.rglob("*.tgz"))
    script = "npm ci --cache=cache --registry=$MIRROR --replace-registry-host=always"
    script += " --no-update-notifier --loglevel=error"
    return Work(f"npm ci of {count} packages, from a mirror on loopback", inputs, script, 6, 1.5)


def compare(paddock: Paddock, work: Work, port: int) -> None:
    def inside(times: Times) -> None:
        env = {"MIRROR": f"http://{MIRROR}:{port}/"}
        sandbox = paddock.call("sandbox_create", cpus=CPUS, memory_mb=4096, env=env)["sandbox"]
        paddock.command("cp", "--quiet", f"{work.inputs}/.", f"{sandbox}:/workspace")
        run(paddock, sandbox, ["true"])  # waits for the copy's checkpoint
        settle()
        with timed(times):
            run(paddock, sandbox, ["sh", "-c", work.script])
        paddock.call("sandbox_delete", sandbox=sandbox)

    def on_the_host(times: Times) -> None:
        # Each copy is kept: ext4 makes files slowly where others were just deleted.
        folder = work.inputs.with_name(f"{work.inputs.name}{len(times)}")
        shutil.copytree(work.inputs, folder, symlinks=True)
        env = {"PATH": os.defpath, "HOME": str(folder), "MIRROR": f"http://127.0.0.1:{port}/"}
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:CPUS]))
        argv = [program("taskset"), "-c", cpus, "sh", "-c", work.script]
        settle()
        with timed(times):
            subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.DEVNULL, check=True)

    print(f"\n{work.title}, on {CPUS} CPUs")
    ours: Times = []
    theirs: Times = []
    subjects = [(inside, ours), (on_the_host, theirs)]
    for _ in range(work.turns):
        for subject, times in subjects:
            subject(times)
        subjects.reverse()
    judge("Against the host", show("Paddock", ours) / show("the host", theirs), work.target, "x")


def bench_inside(folder: Path) -> None:
    port = free_port()
    policy = {"network": {"allow": [f"{MIRROR}:{port}"], "hosts": {MIRROR: "127.0.0.1"}}}
    with ExitStack() as stack:
        paddock = stack.enter_context(closing(Paddock(folder / "home", {"no_proxy": "*"}, policy)))
        action = f"root {folder}/mirror;"
        site = CONFIG.format(name="mirror", upstream="", port=port, action=action)
        start_nginx(stack, folder / "mirror.conf", site, port)
        compare(paddock, prepare_untarring(folder / "untar"), port)
        compare(paddock, prepare_installing(folder / "install", folder / "mirror"), port)
        compare(paddock, prepare_compiling(folder / "compile"), port)
