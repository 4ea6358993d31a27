"""A Debian machine under qemu's software emulation, with systemd, cgroup v2 and no network."""

import json
import platform
import shlex
import socket
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, REPO, require
from harness.host import IS_ROOT
from harness.instance import PROGRAMS
from image import build

# Where the guest has the checkout, with the programs in build/.
CHECKOUT = "/opt/paddock"
SHARED = ["pyproject.toml", "policies", "schemas", "tests/e2e"]
CHECKOUT_FILES = {
    **{f"paddock/{name}": REPO / name for name in SHARED},
    **{f"paddock/build/{name}": BUILD / name for name in PROGRAMS},
}
AGENT = Path(__file__).with_name("agent.py")

HANG_SECONDS = 300


@dataclass(frozen=True)
class Done:
    code: int
    stdout: str
    stderr: str


def require_image():
    require(platform.machine() == "x86_64", "an x86-64 host", expected=True)
    require(IS_ROOT, "root, to build the guest's disk", expected=True)
    return build(BUILD / "qemu")


def pack(path, files):
    def open_to_all(entry):
        entry.mode = 0o755 if entry.mode & 0o100 else 0o644
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = "root"
        return entry

    with tarfile.open(path, "w", dereference=True) as archive:
        for name, source in {**files, "paddock/tests/qemu/agent.py": AGENT}.items():
            archive.add(source, name, filter=open_to_all)


def host_khz():
    """The guest's timer runs at the host's rate, and measuring that under emulation can hang."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return int(float(next(line for line in lines if "MHz" in line).split(":")[1]) * 1000)


def qemu_command(image, console, more_for_kernel=""):
    """Boots `image`, and leaves it unchanged. `console` is the file for its first serial port."""
    command_line = f"root=/dev/nvme0n1 rw rootwait console=ttyS0 tsc_early_khz={host_khz()}"
    command_line += f" tsc=reliable no_timer_check mitigations=off quiet {more_for_kernel}"
    return [
        *["setpriv", "--pdeathsig", "KILL"],
        *["qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "3072"],
        *["-cpu", "qemu64,+svm,+npt"],  # so that the guest has a /dev/kvm of its own
        *["-nodefaults", "-display", "none", "-nic", "none"],
        *["-kernel", image.kernel, "-append", command_line],
        # The kernel has NVMe and ext4 built in, so it needs no initrd.
        *["-drive", f"file={image.disk},format=raw,if=none,id=root,snapshot=on"],
        *["-device", "nvme,drive=root,serial=root", "-device", "virtio-rng-pci"],
        *["-serial", f"file:{console}"],
    ]


class Guest:
    """
    Boots `image`, and leaves it unchanged. `folder` takes the guest's files and its console.
    `files` maps names in the guest's /opt to what is copied there, and `paddock` is the command.
    """

    def __init__(self, image, folder, files=CHECKOUT_FILES, paddock=f"{CHECKOUT}/build/paddock"):
        self.paddock = paddock
        self.console = folder / "console.log"
        pack(folder / "checkout.tar", files)
        self._socket, port = socket.socketpair()
        with port:
            argv = qemu_command(image, self.console)
            argv += ["-drive", f"file={folder}/checkout.tar,format=raw,if=virtio,readonly=on"]
            argv += ["-chardev", f"socket,id=agent,fd={port.fileno()}", "-serial", "chardev:agent"]
            self._qemu = subprocess.Popen(argv, stdin=subprocess.DEVNULL, pass_fds=[port.fileno()])
        self._replies = self._socket.makefile()
        try:
            assert self._receive(HANG_SECONDS) == "ready"
        except BaseException:
            self.close()
            raise

    def attempt(self, script, user=None, *, login=False, seconds=HANG_SECONDS):
        """Runs a bash script as root or as `user`: in a service, or in a new login session."""
        if login:
            script = shlex.join(["su", "--login", user, "--command", f"set -e\n{script}"])
        elif user:
            identity = [f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
            script = shlex.join(["exec", "setpriv", *identity, "bash", "-ec", script])
        self._socket.sendall(json.dumps(script).encode() + b"\n")
        return Done(**self._receive(seconds))

    def run(self, script, user=None, **options):
        """The stdout of a script that must succeed."""
        done = self.attempt(script, user, **options)
        assert done.code == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def cut_power(self):
        """Resets it without a word to its programs or its disk, and waits for it to boot."""
        self._socket.sendall(json.dumps("echo b > /proc/sysrq-trigger").encode() + b"\n")
        assert self._receive(HANG_SECONDS) == "ready"

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._replies.close()
        self._socket.close()

    def _receive(self, seconds):
        self._socket.settimeout(seconds)
        try:
            line = self._replies.readline()
        except TimeoutError:
            line = ""
        assert line, f"the guest is silent:\n{self.console.read_text(errors='replace')[-4000:]}"
        return json.loads(line)
