"""What the tests of saved memory share."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import Sandbox, eventually
from harness.host import descendants, proc_text

# Adds each line of its input to a sum that only its memory has, and to a file that stays open.
ADDER = """
    exec 3>> added; sum=0; echo ready
    while read -r n; do sum=$((sum + n)); echo $n >&3; echo "sum=$sum."; done
"""


class Adder:
    """A background process in a VM."""

    def __init__(self, sandbox, process=None):
        self.sandbox = sandbox
        self.process = process or sandbox.spawn(ADDER)
        if not process:
            sandbox.expect(self.process, "ready")

    @classmethod
    def find(cls, sandbox):
        """The one that a copy has got from its source."""
        (process,) = [entry["process"] for entry in running(sandbox) if "sum" in entry["command"]]
        return cls(sandbox, process)

    def add(self, number):
        self.sandbox.call("process_write", process=self.process, input=f"{number}\n")
        return int(self.sandbox.expect(self.process, ".")["stdout"].split("=")[-1].strip(".\n"))


def running(sandbox):
    return [entry for entry in sandbox.info()["processes"] if entry["status"] == "running"]


def new_vm(instance, *flags, **arguments):
    return Sandbox.create(instance.connect(*flags), isolation="vm", **arguments)


def fork(sandbox, count=1):
    made = sandbox.call("sandbox_fork", count=count, memory=True)["sandboxes"]
    return [Sandbox(sandbox.client, id) for id in made]


def folder(instance):
    """As the launcher sees it."""
    return Path(f"/proc/{instance.pid('launcher')}/root{instance.home}/memories")


def images(instance):
    """The files of saved memory, without the booted states."""
    paths = folder(instance).glob("*-*")
    return sorted(path for path in paths if not path.name.startswith("booted-"))


def await_images(instance, count):
    eventually(lambda: len(images(instance)) == count, f"{count} memory images")


def qemus(instance):
    """Those of the VMs that its present launcher has started."""
    pids = descendants(instance.pid("launcher"))
    return [pid for pid in pids if proc_text(pid, "comm").startswith("qemu")]


def rename_kernel(instance, release):
    """Has the same kernel pass for another. Returns the name that it had."""
    path = instance.home / "vm-kernel" / "release"
    version, old = path.read_text().split()
    path.write_text(f"{version}\n{release}\n")
    return old


@contextmanager
def full_disk(instance):
    """Meanwhile new images find only 4 MB. Those that VMs have mapped stay on the real disk."""
    launcher = instance.pid("launcher")
    assert os.readlink(f"/proc/{launcher}/ns/mnt") != os.readlink("/proc/self/ns/mnt")
    enter = ["nsenter", f"--target={launcher}", "--mount"]
    place = instance.home / "memories"
    subprocess.run([*enter, "mount", "-t", "tmpfs", "-o", "size=4m", "none", place], check=True)
    try:
        yield
    finally:
        subprocess.run([*enter, "umount", "--lazy", place], check=True)


def kill_daemon_when(instance, begin, has_happened):
    """Begins a call, and kills the daemon once that holds or the call is done. Returns the call."""
    daemon = instance.pid("daemon")
    request = begin()
    eventually(lambda: request.done() or has_happened(), "the moment to kill the daemon")
    os.kill(daemon, signal.SIGKILL)
    return request
