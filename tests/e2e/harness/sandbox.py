"""One sandbox, as seen through a client."""

import os
from pathlib import Path

from .client import Client
from .host import DELEGATED_CGROUP, HANG_SECONDS, require
from .vms import kernel_release

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
FUSE_MAGIC = "65735546"


class Sandbox:
    """call(), result(), fail() and begin() are the Client's, with `sandbox` filled in."""

    def __init__(self, client: Client, id: str):
        self.client = client
        self.id = id

    @classmethod
    def create(cls, client, **arguments):
        return cls(client, client.call("sandbox_create", **arguments)["sandbox"])

    def call(self, tool, /, **arguments):
        return self.client.call(tool, sandbox=self.id, **arguments)

    def result(self, tool, /, **arguments):
        return self.client.result(tool, sandbox=self.id, **arguments)

    def fail(self, tool, /, **arguments):
        return self.client.fail(tool, sandbox=self.id, **arguments)

    def begin(self, tool, /, **arguments):
        return self.client.begin(tool, sandbox=self.id, **arguments)

    def exec(self, command, **arguments):
        """The result of `exec`, which waits for the command's end unless told otherwise."""
        if not arguments.get("background"):
            arguments.setdefault("wait_seconds", HANG_SECONDS * 0.9)
        return self.call("exec", command=command, **arguments)

    def run(self, command, **arguments):
        """The stdout of a command that must succeed."""
        done = self.exec(command, **arguments)
        assert (done["status"], done.get("exit_code")) == ("exited", 0), done
        return done["stdout"]

    def spawn(self, command, **arguments):
        """Starts a command in the background, and returns its process id."""
        return self.exec(command, background=True, **arguments)["process"]

    def expect(self, process, text, **arguments):
        """Reads a process's output until `text` appears, which it must."""
        read = self.finish(process, wait_for=text, **arguments)
        assert read["matched"], read
        return read

    def finish(self, process, **arguments):
        """Reads a process's output, once it has ended."""
        wait_seconds = HANG_SECONDS * 0.9
        return self.call("process_read", process=process, wait_seconds=wait_seconds, **arguments)

    def info(self):
        return self.call("sandbox_info")

    def control(self, action):
        return self.call("sandbox_control", action=action)["state"]

    def grow(self, **limits):
        """The result of raising its memory or CPUs, for which a VM is first stopped."""
        if self.info()["isolation"] == "vm":
            self.control("stop")
        return self.call("sandbox_update", **limits)

    def require_cgroup(self, limit):
        """Skips unless a cgroup enforces `limit`. A user who was delegated none has none."""
        protections = self.info()["protections"]
        undelegated = protections["ids"] != "own" and not DELEGATED_CGROUP
        require(protections[limit] == "cgroup", f"a {limit} cgroup", expected=undelegated)

    def prove_contained(self, **limits):
        """What a destructive test does first. Returns the protections that are in force."""
        info = self.info()
        assert limits.items() <= info["limits"].items()
        assert {"cpu", "memory", "pids", "disk"} <= info["protections"].keys()
        assert self.run("cat /proc/sys/kernel/hostname") == f"{self.id}\n"
        if info["isolation"] == "vm":  # another kernel, whose namespaces have numbers like ours
            assert self.run("uname -r") == f"{kernel_release()}\n"
            assert self.run(f"cat {BOOT_ID}") != BOOT_ID.read_text()
            assert self.run("stat -f -c %t / /usr").split() == [FUSE_MAGIC] * 2
        else:
            for kind in ("user", "mnt", "pid", "net"):
                inside = self.run(f"readlink /proc/self/ns/{kind}").strip()
                assert inside != os.readlink(f"/proc/self/ns/{kind}")
            assert self.run("stat -f -c %T / /usr") == "overlayfs\noverlayfs\n"
        return info["protections"]
