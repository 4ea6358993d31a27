"""What holds qemu, and what a guest that crashes, hangs or sends garbage costs: only itself."""

import ctypes
import os
import random
import signal
import socket
import struct
from contextlib import suppress
from pathlib import Path

import pytest
from harness import Sandbox, ToolError, eventually
from harness.host import IS_ROOT, descendants, is_alive, proc_status, proc_text, require
from harness.vms import QEMU, kernel_release

PIDFD_GETFD = 438
# Of enum qemu_fd, in runtime/vm/monitor/qemu.h.
RAM_FD, LINK_FD, FILES_FD = 3, 6, 7

# Run in a mount namespace of its own.
FAKE_YAMA = """
    copy=$(mktemp -d) && mkdir $copy/random $copy/yama || exit
    for name in random/boot_id pid_max threads-max; do cp /proc/sys/kernel/$name $copy/$name; done
    echo 2 > $copy/yama/ptrace_scope
    mount -t tmpfs none /proc/sys/kernel && cp -r $copy/* /proc/sys/kernel && rm -r $copy || exit
    exec "$@"
"""


def find_qemu(instance, vm):
    """The one whose sandbox has this one's name."""
    for pid in descendants(instance.pid("launcher")):
        if proc_text(pid, "cmdline").startswith(f"{QEMU}\0"):
            if proc_text(pid, "root/vault/files/etc/hostname") == f"{vm.id}\n":
                return pid
    raise AssertionError(f"{vm.id} has no qemu")


def send_as_guest(qemu, fd, data):
    """Writes to qemu's end of a serial port, as the guest's kernel could make it do."""
    pidfd = os.pidfd_open(qemu)
    copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, pidfd, fd, 0)
    os.close(pidfd)
    assert copy >= 0
    with socket.socket(fileno=copy) as port, suppress(ConnectionError):
        assert port.send(data) == len(data)


@pytest.fixture
def victim(vm):
    vm.prove_contained()
    vm.run("echo kept > file")
    return vm


@pytest.fixture
def neighbour(client):
    """A VM from the same booted state, which must not notice anything."""
    other = Sandbox.create(client, isolation="vm")
    process = other.spawn("read line; echo got $line")
    yield other
    other.call("process_write", process=process, input="it\n")
    assert other.finish(process, cursor=0)["stdout"] == "got it\n"


def expect_restart(vm):
    eventually(lambda: vm.info()["state"] == "stopped", "it to be stopped")
    done = vm.exec("cat file")
    assert (done["stdout"], done["restarted"]) == ("kept\n", True)


@pytest.mark.core
def test_qemu_has_no_privilege_and_sees_nothing_of_the_host(instance, vm, sandbox):
    qemu = find_qemu(instance, vm)
    status = proc_status(qemu)
    assert int(status["Uid"][1]) != 0
    assert {int(status[name][0], 16) for name in ("CapEff", "CapPrm", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    for kind in ("user", "mnt", "pid", "net", "ipc"):
        assert os.readlink(f"/proc/{qemu}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")

    root = Path(f"/proc/{qemu}/root")
    shown = {"blank", "dev", "kernel", "lib", "lib64", "proc", "programs", "usr", "vault"}
    assert {path.name for path in root.iterdir()} <= shown
    assert (root / "vault").stat().st_mode & 0o777 == 0
    for name in (".", "usr", "kernel", "programs/paddock-init"):
        assert os.statvfs(root / name).f_flag & os.ST_RDONLY, name

    image = f"/proc/{qemu}/fd/{RAM_FD}"
    assert os.statvfs(image).f_flag & os.ST_RDONLY
    assert not os.lstat(image).st_mode & 0o200


def test_qemu_is_held_to_the_sandboxs_cgroups(instance, vm):
    vm.require_cgroup("memory")
    assert f"/{vm.id}\n" in proc_text(find_qemu(instance, vm), "cgroup")


def test_a_kernel_panic_stops_only_that_vm(victim, neighbour):
    crash = f'test "$(uname -r)" = {kernel_release()} && echo c > /proc/sysrq-trigger'
    assert kernel_release() != os.uname().release
    assert victim.fail("exec", command=crash).code == "unavailable"
    expect_restart(victim)


@pytest.mark.parametrize("name", ["qemu", "paddock-files"])
def test_the_death_of_a_part_stops_only_that_vm(instance, victim, neighbour, name):
    qemu = find_qemu(instance, victim)
    parts = descendants(int(proc_status(qemu)["PPid"][0]))
    (part,) = (pid for pid in parts if proc_text(pid, "comm").startswith(name))
    os.kill(part, signal.SIGKILL)
    expect_restart(victim)


GARBAGE = {
    "noise": (LINK_FD, random.Random(1).randbytes(50_000)),
    "an unknown frame": (LINK_FD, struct.pack(">IIB", 0, 0, 200)),
    "a frame without end": (LINK_FD, struct.pack(">IIB", 2**31, 0, 10)),
    "a channel of the host's": (LINK_FD, struct.pack(">IIB", 0, 99, 8)),
    "noise for the files": (FILES_FD, random.Random(2).randbytes(50_000)),
}


@pytest.mark.parametrize("kind", GARBAGE)
def test_garbage_stops_only_that_vm(instance, victim, neighbour, kind):
    send_as_guest(find_qemu(instance, victim), *GARBAGE[kind])
    expect_restart(victim)


def test_a_guest_that_hangs_holds_up_nobody_and_can_be_stopped(instance, client, victim, neighbour):
    qemu = find_qemu(instance, victim)
    os.kill(qemu, signal.SIGSTOP)
    eventually(lambda: proc_status(qemu)["State"][0] == "T")
    waiting = victim.begin("exec", command="true")

    assert neighbour.run("echo fine") == "fine\n"
    assert Sandbox.create(client, isolation="vm").run("echo fine") == "fine\n"
    assert victim.control("stop") == "stopped"
    assert not is_alive(qemu)
    with suppress(ToolError):  # or it has started the VM again
        waiting.value()
    assert victim.run("cat file") == "kept\n"


def test_a_host_that_forbids_tracing_says_so(new_instance):
    require(IS_ROOT, "root", expected=True)
    instance = new_instance()
    instance.entrance += ["unshare", "--mount", "sh", "-c", FAKE_YAMA, "sh"]
    error = instance.connect().fail("sandbox_create", isolation="vm")
    assert error.code == "unsupported" and "ptrace_scope is 2" in error.text


@pytest.mark.modes("system-folders")
@pytest.mark.parametrize("is_paused", [False, True])
def test_a_guest_that_lies_cant_go_on_filling_the_disk(instance, client, is_paused):
    """The files grow while init runs nothing, as they would under a kernel that was taken over."""
    vm = Sandbox.create(client, isolation="vm", disk_mb=16)
    assert vm.prove_contained(disk_mb=16)["disk"] != "quota"
    vm.run("touch fill")
    if is_paused:
        vm.control("pause")

    def grow_until_stopped():
        file.write(bytes(100_000) if file.tell() else bytes(17 << 20))
        return client.call("sandbox_list")["sandboxes"][0]["state"] == "stopped"

    with open(instance.home / f"storage/sandboxes/{vm.id}/root/workspace/fill", "ab", 0) as file:
        eventually(grow_until_stopped, "it to be stopped")


def test_a_kernel_that_cant_boot_is_named_with_what_it_said(new_instance):
    instance = new_instance()
    (module,) = instance.home.glob("vm-kernel/modules/*fuse.ko")
    module.write_bytes(b"no module")
    error = instance.connect().fail("sandbox_create", isolation="vm")
    assert f"{kernel_release()} didn't boot" in error.text
    assert f"load the module {module.name}" in error.text
    assert not any(instance.home.glob("memories/*"))


def test_a_new_paddock_boots_anew(new_instance):
    instance = new_instance()
    client = instance.connect()
    Sandbox.create(client, isolation="vm")
    (booted,) = instance.home.glob("memories/booted-*")
    kernel = instance.home / "vm-kernel" / "vmlinuz"
    for program in (instance.bin / "paddock-guest", instance.bin / "paddock-vm", kernel):
        content = program.read_bytes()
        program.unlink()
        program.write_bytes(content + b"another build")
        program.chmod(0o755)
        with open(booted) as old:
            assert Sandbox.create(client, isolation="vm").run("echo ok") == "ok\n"
            assert booted.stat().st_ino != os.fstat(old.fileno()).st_ino, program.name
