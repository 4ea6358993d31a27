"""The guest: its kernel and clock, and its files and connections, which are on the host."""

import hashlib
import os
import time

import pytest
from harness import Sandbox, eventually
from harness.network import Held
from harness.vms import kernel_release
from harness.world import API, GREETER

MAP_AND_STORE = """
import mmap, time
file = open("mapped", "w+b"); file.truncate(6)
view = mmap.mmap(file.fileno(), 6)
view[:] = b"stored"
print("ready", flush=True); time.sleep(1000)
"""

HOLD_FILES = """
import os, sys
kept = open("kept", "w+", buffering=1); kept.write("before\\n")
gone = open("gone", "w+", buffering=1); gone.write("deleted\\n"); os.unlink("gone")
print("ready", flush=True)
word = sys.stdin.readline()
kept.write(word); gone.write(word); gone.seek(0)
print(gone.read().split(), flush=True)
"""

COUNT_INTO_A_FILE = """
import select, sys
print("ready", flush=True)
count = 0
while not select.select([sys.stdin], [], [], 0)[0]:
    with open("counted", "a") as file:
        file.write(f"{count}\\n")
    count += 1
print(open("counted").read().split() == [str(n) for n in range(count)], count > 0)
"""

DIAL_LATER = """
import socket, sys
address = socket.gethostbyname(sys.argv[1])
print("ready", flush=True); sys.stdin.readline()
print(bool(socket.create_connection((address, int(sys.argv[2]))).recv(100)))
"""


def start_python(vm, code, *args):
    process = vm.call("exec", argv=["python3", "-c", code, *args], background=True)["process"]
    vm.expect(process, "ready")
    return process


def fork_with_process(vm):
    """The copy, and its one running process."""
    (fork,) = vm.call("sandbox_fork", memory=True)["sandboxes"]
    copy = Sandbox(vm.client, fork)
    (process,) = (p["process"] for p in copy.info()["processes"] if p["status"] == "running")
    return copy, process


def answer(sandbox, process, line):
    sandbox.call("process_write", process=process, input=f"{line}\n")
    return sandbox.finish(process, cursor=0)["stdout"]


@pytest.mark.core
def test_uname_shows_the_guests_kernel(vm, sandbox):
    assert vm.run("uname -r") == f"{kernel_release()}\n"
    assert sandbox.run("uname -r") == f"{os.uname().release}\n"


def test_the_guest_has_no_network_card_and_no_disk(vm):
    assert vm.run("ls /sys/class/net") == "lo\n"
    assert vm.run("ls /sys/block") == ""
    assert vm.run("cat /sys/bus/virtio/devices/*/device") == "0x0003\n"  # the serial ports


def test_vms_from_one_booted_state_share_no_identity(client):
    probe = "hostname; cat /proc/sys/kernel/random/boot_id; head -c16 /dev/urandom | base64"
    first, second = (Sandbox.create(client, isolation="vm").run(probe).split() for _ in range(2))
    assert len({*first, *second}) == 6


def test_the_guests_clock_is_the_hosts(vm):
    before = time.time()
    seen = float(vm.run("date +%s.%N"))
    assert before - 1 < seen < time.time() + 1


@pytest.mark.core
def test_nothing_that_a_vm_does_reaches_the_booted_state(instance, vm):
    (booted,) = instance.home.glob("memories/booted-1024-1-*")

    def digest():
        with open(booted, "rb") as file:
            return hashlib.file_digest(file, "sha1").digest()

    before = digest()
    vm.run("head -c 30M /dev/urandom > /dev/shm/noise")
    assert digest() == before


def test_a_store_to_a_mapping_is_in_a_snapshot(client, vm):
    start_python(vm, MAP_AND_STORE)
    vm.call("snapshot_create", name="mapped")
    copy = Sandbox.create(client, snapshot="mapped", isolation="namespace")
    assert copy.run("cat mapped") == "stored"


def test_a_volume_is_shared_with_a_running_namespace_sandbox(client):
    volumes = [{"name": "both", "path": "/data"}]
    vm = Sandbox.create(client, isolation="vm", volumes=volumes)
    other = Sandbox.create(client, volumes=volumes)
    assert vm.run("cat /data/a 2>/dev/null; echo one > /data/b") == ""
    assert other.run("cat /data/b; echo two > /data/b; echo new > /data/a") == "one\n"
    assert vm.run("cat /data/a /data/b") == "new\ntwo\n"


@pytest.mark.core
def test_open_files_go_on_in_a_copy_even_if_deleted(vm):
    process = start_python(vm, HOLD_FILES)
    copy, copied = fork_with_process(vm)
    assert answer(copy, copied, "child").endswith("['deleted', 'child']\n")
    assert answer(vm, process, "parent").endswith("['deleted', 'parent']\n")
    assert copy.run("cat kept; ls") == "before\nchild\nkept\n"
    assert vm.run("cat kept; ls") == "before\nparent\nkept\n"


def test_a_fork_amid_writes_loses_and_doubles_none(vm):
    family = [(vm, start_python(vm, COUNT_INTO_A_FILE))]
    for _ in range(2):  # the second saves a guest that has only just been loaded
        family.append(fork_with_process(family[-1][0]))
    for member, process in family:
        assert answer(member, process, "stop").endswith("True True\n")


def test_an_address_from_before_a_fork_still_leads_to_its_name(operator):
    operator.set_policy(f"{API}:{GREETER}")
    vm = operator.create(isolation="vm")
    start_python(vm, DIAL_LATER, API, str(GREETER))
    copy, process = fork_with_process(vm)
    assert answer(copy, process, "now").endswith("True\n")


def test_a_connection_stays_the_parents_and_is_reset_in_the_copy(operator):
    operator.set_policy(f"{API}:{GREETER}")
    vm = operator.create(isolation="vm")
    held = Held(vm, API)
    (fork,) = vm.call("sandbox_fork", memory=True)["sandboxes"]
    held.assert_open()

    copy = Sandbox(vm.client, fork)
    established = "awk '$4 == \"01\"' /proc/net/tcp /proc/net/tcp6"
    assert vm.run(established) != ""
    eventually(lambda: copy.run(established) == "", "the copy's connection to end")
