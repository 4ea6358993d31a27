"""
VMs on KVM, with the default config. The emulated CPU has AMD's virtualisation, so the guest's
kernel gives a real /dev/kvm, and the host's is never used.
"""

import json
import shlex

import pytest
from guest import CHECKOUT, CHECKOUT_FILES, Guest, require_image
from harness.vms import KERNEL, kernel_release, require_vms

CONFIG = json.dumps({"listen": "127.0.0.1:0", "spares": 0})
HOMES = {"root": "/var/lib/paddock-test", "bob": "/home/bob/paddock"}
COUNTER = "n=0; while read word; do n=$((n + 1)); echo $word $n; done"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    require_vms()
    files = {**CHECKOUT_FILES, "paddock/build/vm-kernel": KERNEL}
    guest = Guest(require_image(), tmp_path_factory.mktemp("guest"), files)
    guest.run("modprobe kvm_amd; udevadm settle; usermod --append --groups kvm bob")
    yield guest
    guest.close()


class Caller:
    def __init__(self, guest, user):
        self.guest, self.user, self.home = guest, user, HOMES[user]
        self.shell(
            f"""
            mkdir -p {self.home}
            echo {shlex.quote(CONFIG)} > {self.home}/config.json
            ln -sfn {CHECKOUT}/build/vm-kernel {self.home}/vm-kernel
            """
        )

    def shell(self, script):
        return self.guest.run(script, self.user, login=True)

    def paddock(self, *args):
        return self.shell(
            shlex.join(["env", f"PADDOCK_HOME={self.home}", self.guest.paddock, *args])
        )

    def call(self, tool, **arguments):
        return json.loads(self.paddock("call", tool, json.dumps(arguments)))

    def run(self, sandbox, command):
        return self.paddock("exec", sandbox, "--", "sh", "-c", command)

    def count(self, sandbox, word):
        """All that the sandbox's counter has said, once it has had this word."""
        processes = self.call("sandbox_info", sandbox=sandbox)["processes"]
        (process,) = (each["process"] for each in processes if each["command"] == COUNTER)
        self.call("process_write", sandbox=sandbox, process=process, input=f"{word}\n")
        read = self.call("process_read", sandbox=sandbox, process=process, cursor=0, wait_for=word)
        return read["stdout"].split()


@pytest.mark.parametrize("user", ["bob", "root"])
def test_a_vm_runs_and_forks_with_its_memory(guest, user):
    caller = Caller(guest, user)
    caller.call("sandbox_create", name="vm", isolation="vm", memory_mb=256)
    assert caller.run("vm", "uname -r") == f"{kernel_release()}\n"
    assert caller.call("sandbox_info", sandbox="vm")["protections"]["accelerator"] == "kvm"
    clocks = caller.run("vm", "cat /sys/devices/system/clocksource/*/available_clocksource")
    assert "kvm-clock" in clocks

    caller.call("exec", sandbox="vm", command=COUNTER, background=True)
    assert caller.count("vm", "both") == ["both", "1"]
    (fork,) = caller.call("sandbox_fork", sandbox="vm", memory=True)["sandboxes"]
    assert caller.count(fork, "child") == ["both", "1", "child", "2"]
    assert caller.count("vm", "parent") == ["both", "1", "parent", "2"]
    assert caller.run(fork, "hostname") == f"{fork}\n"
    for sandbox in (fork, "vm"):
        caller.call("sandbox_delete", sandbox=sandbox)
    caller.paddock("shutdown")


def test_a_pause_to_disk_survives_a_power_cut(guest):
    caller = Caller(guest, "root")
    guest.run("sync")  # the config, which is the test's
    caller.call("sandbox_create", name="vm", isolation="vm", memory_mb=256)
    caller.call("exec", sandbox="vm", command=COUNTER, background=True)
    assert caller.count("vm", "sooner") == ["sooner", "1"]
    caller.run("vm", "echo written > file")
    caller.call("sandbox_control", sandbox="vm", action="pause", to_disk=True)
    guest.cut_power()
    guest.run("modprobe kvm_amd; udevadm settle")

    assert caller.call("sandbox_info", sandbox="vm")["state"] == "paused"
    assert caller.run("vm", "cat file") == "written\n"
    assert caller.count("vm", "later") == ["sooner", "1", "later", "2"]
    before = int(guest.run("date +%s"))
    assert before - 1 <= int(caller.run("vm", "date +%s")) <= int(guest.run("date +%s")) + 1
