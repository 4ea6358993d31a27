"""
Runs node.sh as the first process of user, mount, pid, network, UTS, IPC and cgroup namespaces of
its own. Its root is not the host's, so nothing in there can write the host's sysctls, as the
kubelet and kube-proxy try to.

When standard input closes, for whatever reason, this ends all of it, and removes FOLDER and the
cgroups that it made. Its first line of output is the pid of a process in that network namespace.

Usage: isolate.py FOLDER BUILD, as root. BUILD appears at FOLDER/build. On cgroup v2, it must be
alone in a delegated cgroup.
"""

import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUSER = 0x20000, 0x2000000, 0x10000000
IS_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
# Above the ids of the host's users, and those of its Paddock's sandboxes.
FIRST_ID, ID_COUNT = 0x7F000000, 0x10000
REMOVAL_SECONDS = 60

libc = ctypes.CDLL(None, use_errno=True)


def unshare(flags):
    if libc.unshare(flags) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def own_cgroups():
    """This process's folder in each hierarchy."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        hierarchy = controllers.removeprefix("name=") or ("" if IS_V2 else "unified")
        yield Path("/sys/fs/cgroup", hierarchy, path.lstrip("/"))


def divide(cgroup):
    """On v2, only a cgroup without processes hands its controllers down."""
    (cgroup / "holder").mkdir()
    (cgroup / "holder/cgroup.procs").write_text("0")
    controllers = (cgroup / "cgroup.controllers").read_text().split()
    (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def make_cgroup(cgroup):
    if IS_V2:
        divide(cgroup.parent)
    cgroup.mkdir()
    if not IS_V2 and (cgroup / "cpuset.cpus").exists():
        for name in ("cpuset.cpus", "cpuset.mems"):
            (cgroup / name).write_text((cgroup.parent / name).read_text())
    for path in (cgroup, *cgroup.iterdir()):
        os.chown(path, FIRST_ID, FIRST_ID)


def remove_cgroups(cgroups):
    deadline = time.monotonic() + REMOVAL_SECONDS
    while left := [Path(path) for top in cgroups for path, _, _ in os.walk(top, topdown=False)]:
        assert time.monotonic() < deadline, f"processes are left in {left}"
        for cgroup in left:
            with suppress(OSError):
                if (cgroup / "freezer.state").exists():  # what is frozen can't die
                    (cgroup / "freezer.state").write_text("THAWED")
                cgroup.rmdir()
        time.sleep(0.02)


def become_node(folder, build, cgroups, parent):
    script = Path(__file__).with_name("node.sh").read_text()
    for cgroup in cgroups:
        (cgroup / "cgroup.procs").write_text("0")
    # The checkout may be in a folder that is closed to other users.
    unshare(CLONE_NEWNS)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--bind", "--read-only", build, folder / "build"], check=True)

    unshare(CLONE_NEWUSER | CLONE_NEWCGROUP)
    parent.send(b".")
    assert parent.recv(1)
    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    os.chdir(folder)
    if IS_V2:
        divide(cgroups[0])
    argv = ["setpriv", "--pdeathsig", "KILL", "unshare", "--kill-child", "--mount-proc"]
    argv += ["--mount", "--pid", "--net", "--uts", "--ipc", "bash", "-c", script]
    os.execvpe(argv[0], argv, {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder)})


def run_node(folder, build, cgroups):
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        try:
            become_node(folder, build, cgroups, theirs)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(1)
    try:
        theirs.close()
        assert ours.recv(1)
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{child}/{name}").write_text(f"0 {FIRST_ID} {ID_COUNT}")
        print(child, flush=True)
        os.close(sys.stdout.fileno())
        ours.send(b".")
        ends = select.poll()
        ends.register(sys.stdin, select.POLLHUP)
        ends.register(os.pidfd_open(child), select.POLLIN)
        ends.poll()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def main():
    folder, build = map(Path, sys.argv[1:])
    cgroups = [own / folder.name for own in own_cgroups() if own.exists()]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        (folder / "build").mkdir()
        os.chown(folder, FIRST_ID, FIRST_ID)
        for cgroup in cgroups:
            make_cgroup(cgroup)
        run_node(folder, build, cgroups)
    finally:
        remove_cgroups(cgroups)
        subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)


if __name__ == "__main__":
    main()
