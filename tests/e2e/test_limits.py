"""Limits on CPU, memory, pids and disk, and what a sandbox that wrecks itself does to others."""

import os
import shlex

import pytest
from harness import Sandbox, eventually, require

# Forks a bounded number of children that wait, and says how many it got.
FORK_UP_TO_200 = """
import os, signal
count = 0
try:
    while count < 200:
        if os.fork() == 0:
            signal.pause()
        count += 1
except BlockingIOError:
    pass
print(count, "children", flush=True)
signal.pause()
"""


def python(code):
    return f"exec python3 -c {shlex.quote(code)}"


def allocate(megabytes):
    return python(f"print(len(b'x' * ({megabytes} << 20)) >> 20)")


@pytest.fixture
def neighbour(client, sleeper):
    """Another sandbox, which must come through the test untouched."""
    neighbour = Sandbox.create(client)
    neighbour.run("echo mine > file")
    neighbour.spawn(str(sleeper))
    pids = sleeper.wait_running()
    yield neighbour
    assert sleeper.pids() == pids
    assert neighbour.run("head -c 1M /dev/zero > more && /usr/bin/cat file") == "mine\n"


def assert_deletes(sandbox):
    assert sandbox.call("sandbox_delete")["deleted"] == [sandbox.id]


def test_defaults(sandbox):
    assert sandbox.info()["limits"] == {"cpus": 1, "memory_mb": 1024, "disk_mb": 3072, "pids": 1024}


@pytest.mark.core
def test_a_limit_that_no_cgroup_enforces_comes_with_a_warning(client):
    created = client.call("sandbox_create")
    info = client.call("sandbox_info", sandbox=created["sandbox"])
    enforced = all(info["protections"][limit] == "cgroup" for limit in ("cpu", "memory", "pids"))
    for warnings in (created["warnings"], info["warnings"]):
        assert any("cgroup" in warning for warning in warnings) == (not enforced)


@pytest.mark.core
def test_one_cpu_is_what_programs_count(sandbox):
    assert sandbox.run("nproc") == "1\n"
    assert sandbox.run(python("import os; print(len(os.sched_getaffinity(0)))")) == "1\n"


def test_one_cpu_is_what_node_counts(sandbox):
    require(os.path.exists("/usr/bin/node"), "/usr/bin/node")
    assert sandbox.run("node -p 'os.availableParallelism()'") == "1\n"


def test_more_cpus_are_counted_too(sandbox):
    sandbox.grow(cpus=2)
    assert int(sandbox.run("nproc")) == min(2, len(os.sched_getaffinity(0)))


@pytest.mark.core
def test_a_fraction_of_a_cpu_is_enforced(client):
    sandbox = Sandbox.create(client, cpus=0.25)
    sandbox.require_cgroup("cpu")
    # A slow or busy machine only lowers the share.
    spin = """
import time
wall, cpu = time.monotonic(), time.process_time()
while time.monotonic() < wall + 2:
    pass
print((time.process_time() - cpu) / (time.monotonic() - wall))
"""
    assert float(sandbox.run(python(spin))) < 0.4
    assert sandbox.info()["usage"]["cpu_seconds"] > 0


@pytest.mark.core
def test_out_of_memory_is_named_and_the_next_command_works(client, neighbour):
    sandbox = Sandbox.create(client, memory_mb=128)
    sandbox.require_cgroup("memory")
    sandbox.prove_contained(memory_mb=128)

    done = sandbox.exec(allocate(256))
    assert done["status"] == "out_of_memory"
    assert "128" in done["note"] and "sandbox_update" in done["note"]
    assert sandbox.run(allocate(32)) == "32\n"
    assert sandbox.exec("kill -KILL $$")["status"] == "killed"


@pytest.mark.core
def test_memory_is_limited_with_or_without_a_cgroup_and_can_be_raised(client):
    sandbox = Sandbox.create(client, memory_mb=64)
    protections = sandbox.prove_contained(memory_mb=64)

    done = sandbox.exec(allocate(128))
    if protections["memory"] == "cgroup":
        assert done["status"] == "out_of_memory"
    else:
        assert "MemoryError" in done["stderr"]
    assert sandbox.grow(memory_mb=256)["limits"]["memory_mb"] == 256
    assert sandbox.run(allocate(128)) == "128\n"


@pytest.mark.core
def test_limits_hold_after_a_stop(client):
    sandbox = Sandbox.create(client, memory_mb=256)
    sandbox.control("stop")
    sandbox.call("sandbox_update", memory_mb=64)
    sandbox.prove_contained(memory_mb=64)
    assert sandbox.exec(allocate(128))["exit_code"] != 0


def test_shared_memory_counts_and_can_be_cleared(client, neighbour):
    sandbox = Sandbox.create(client, memory_mb=64)
    sandbox.require_cgroup("memory")
    sandbox.prove_contained(memory_mb=64)
    assert sandbox.exec("head -c 200M /dev/zero > /dev/shm/big")["exit_code"] != 0
    assert sandbox.info()["state"] == "started"
    sandbox.control("stop")
    assert sandbox.run("ls /dev/shm") == ""


@pytest.mark.core
def test_forking_stops_at_the_pid_limit(client, neighbour):
    sandbox = Sandbox.create(client, pids=32)
    sandbox.prove_contained(pids=32)

    process = sandbox.spawn(python(FORK_UP_TO_200))
    assert 16 < int(sandbox.expect(process, "children", cursor=0)["stdout"].split()[0]) < 32
    neighbour.run("true")

    full = sandbox.result("exec", command="echo answered")
    assert any(word in full["content"][0]["text"] for word in ("answered", "pids"))
    sandbox.call("process_kill", process=process, signal="KILL")
    eventually(lambda: sandbox.info()["usage"]["processes"] == 0, "the children to go")
    assert sandbox.run("echo alive | cat") == "alive\n"
    assert_deletes(sandbox)


@pytest.mark.core
def test_killing_every_process_leaves_the_sandbox_answering(sandbox, neighbour):
    sandbox.prove_contained()
    victim = sandbox.spawn("cat")
    sandbox.exec("kill -KILL 1; kill -TERM 1; kill -STOP 1; kill -KILL -1")

    assert sandbox.finish(victim)["status"] == "killed"
    done = sandbox.exec("echo alive")
    assert done["stdout"] == "alive\n" and "restarted" not in done
    assert_deletes(sandbox)


@pytest.mark.storage
def test_the_disk_can_be_filled_and_emptied(client, neighbour):
    sandbox = Sandbox.create(client, disk_mb=32)
    protections = sandbox.prove_contained(disk_mb=32)

    fill = "for n in $(seq 16); do head -c 8M /dev/urandom > fill$n || exit; done; sleep 9999"
    done = sandbox.exec(fill)
    if protections["disk"] == "quota":
        assert "quota exceeded" in done["stderr"]
    else:
        assert done["status"] == "killed" and "disk_mb" in done["note"]

    sandbox.run("rm fill*")
    eventually(lambda: sandbox.exec("head -c 8M /dev/urandom > fits")["exit_code"] == 0, "room")
    assert_deletes(sandbox)


@pytest.mark.core
@pytest.mark.storage
def test_one_file_cannot_outgrow_the_disk_limit_until_it_is_raised(client):
    sandbox = Sandbox.create(client, disk_mb=16)
    sandbox.prove_contained(disk_mb=16)
    assert sandbox.exec("head -c 24M /dev/zero > big")["exit_code"] != 0
    sandbox.call("sandbox_update", disk_mb=128)
    sandbox.run("head -c 24M /dev/zero > big")


@pytest.mark.storage
def test_a_full_sandbox_stops_starts_and_is_deleted(client):
    sandbox = Sandbox.create(client, disk_mb=16)
    sandbox.prove_contained(disk_mb=16)
    assert sandbox.exec("head -c 24M /dev/urandom > big")["exit_code"] != 0
    assert sandbox.control("stop") == "stopped"
    sandbox.run("rm big")
    assert_deletes(sandbox)


@pytest.mark.storage
def test_deleting_usr_harms_only_that_sandbox(client, neighbour):
    sandbox = Sandbox.create(client)
    sandbox.prove_contained()
    sandbox.run("echo kept > file")
    sandbox.exec("rm -rf /usr/bin /usr/sbin /usr/libexec")

    assert os.path.exists("/usr/bin/cat")
    assert "no shell" in sandbox.fail("exec", command="true").text
    assert sandbox.call("file_read", path="file")["content"] == "kept\n"
    assert_deletes(sandbox)
