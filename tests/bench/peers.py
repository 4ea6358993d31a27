"""The other ways to run a command, each with its default settings and the host's /usr."""

import ctypes
import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from subjects import BUILD, ECHO, ECHOED, program

CGROUPS = Path("/sys/fs/cgroup")
CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWNET = 0x20000, 0x2000000, 0x40000000
MERGED = ("bin", "sbin", "lib", "lib64")
ENV = {"LANG": "C.UTF-8", "PATH": f"{os.defpath}:/usr/sbin"}


def echo_with(prefix: list[str], suffix: list[str] = ECHO) -> None:
    """Runs a program as cheaply as Python can, and checks its output."""
    argv = prefix + suffix
    reader, writer = os.pipe()
    pid = os.posix_spawn(argv[0], argv, ENV, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)])
    os.close(writer)
    output = b""
    while piece := os.read(reader, 65536):
        output += piece
    os.close(reader)
    os.waitpid(pid, 0)
    if output.decode() != ECHOED:
        raise SystemExit(f"{argv[0]} printed {output!r}")


class Peers:
    """Each method runs ECHO in a new container, and removes that. Make it in confinement()."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        root = folder / "rootfs"
        (root / "usr").mkdir(parents=True)
        for name in MERGED:
            (root / name).symlink_to(f"usr/{name}")

        self._bubblewrap = [program("bwrap"), "--unshare-all", "--die-with-parent"]
        self._bubblewrap += "--ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /tmp".split()
        for name in MERGED:
            self._bubblewrap += ["--symlink", f"usr/{name}", f"/{name}"]

        self._podman = [program("podman"), f"--root={folder}/podman"]
        subprocess.run([program("tar"), "-cf", folder / "root.tar", "-C", root, "."], check=True)
        load = [*self._podman, "import", "-q", str(folder / "root.tar"), "bench"]
        subprocess.run(load, env=ENV, stdout=subprocess.DEVNULL, check=True)

        self._crun = self._prepare_bundle(program("crun"))
        # Debian 12's mistakes any network namespace of a recent kernel for the host's.
        runsc = program("runsc", BUILD / "runsc/usr/bin")
        self._gvisor = self._prepare_bundle(runsc, "--network=none")

    def _prepare_bundle(self, runtime: str, *flags: str) -> list[str]:
        """With the runtime's own default spec. A container's name goes at the end."""
        bundle = self.folder / Path(runtime).name
        bundle.mkdir()
        subprocess.run([runtime, "spec"], cwd=bundle, check=True)
        spec = json.loads((bundle / "config.json").read_text())
        spec["root"]["path"] = str(self.folder / "rootfs")
        spec["process"].update(args=ECHO, terminal=False, env=["PATH=/usr/bin", "LANG=C.UTF-8"])
        usr = {"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]}
        spec["mounts"].append(usr)
        (bundle / "config.json").write_text(json.dumps(spec))
        return [runtime, *flags, "run", "--bundle", str(bundle)]

    def bubblewrap(self) -> None:
        echo_with(self._bubblewrap)

    def crun(self) -> None:
        echo_with(self._crun, [new_name()])

    def gvisor(self) -> None:
        echo_with(self._gvisor, [new_name()])

    def podman(self) -> None:
        flags = ["--rm", "--volume=/usr:/usr:ro"]
        # Its default is to raise these, which not every root may do.
        flags += ["--ulimit=nofile=1024", "--ulimit=nproc=1024"]
        echo_with([*self._podman, "run", *flags, "localhost/bench"])


def new_name() -> str:
    return f"paddock-bench-{threading.get_native_id()}-{time.monotonic_ns()}"


@contextmanager
def confinement() -> Iterator[None]:
    """
    Keeps what this process's children do from the host, for the rest of its life: their bridges and
    firewall rules, their state in fixed places, and the cgroups that they make at the root. It also
    hides the v2 tree of a hybrid host, which crun refuses. Start Paddock's daemons first.
    """
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if ctypes.CDLL(None).unshare(CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWNET) != 0:
        raise SystemExit("the benchmark must run as root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    for folder in ("/dev/shm", "/run", "/var/cache", "/var/lib"):
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)

    is_v2 = (CGROUPS / "cgroup.controllers").exists()
    for controllers, path in own.items():
        mount = CGROUPS / controllers.removeprefix("name=")
        if (controllers or is_v2) and mount.is_dir() and path != "/":
            subprocess.run(["mount", "--bind", f"{mount}{path}", mount], check=True)
    if os.path.ismount(CGROUPS / "unified"):
        subprocess.run(["umount", CGROUPS / "unified"], check=True)

    homes = [top / "libpod_parent" for top in ([CGROUPS] if is_v2 else CGROUPS.iterdir())]
    new_homes = [home for home in homes if not home.exists()]
    try:
        yield
    finally:
        time.sleep(1)  # podman's monitor outlives it
        for home in new_homes:
            for cgroup, _, _ in os.walk(home, topdown=False):
                with suppress(OSError):
                    os.rmdir(cgroup)
