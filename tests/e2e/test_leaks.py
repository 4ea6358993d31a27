"""Deleted sandboxes leave nothing behind."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Sandbox, eventually
from harness.host import descendants, proc_text
from harness.leaks import Census, descriptors
from harness.network import Held
from harness.world import API, OTHER

CYCLES = 1000


def cycle(client):
    sandbox = Sandbox.create(client)
    sandbox.run("echo x > file; sleep 9999 &")
    sandbox.call("sandbox_delete")


@pytest.mark.storage
def test_a_thousand_cycles_leave_nothing_behind(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    client.call("sandbox_list")  # its connection is among the daemon's descriptors
    instance.run("secret", "list", check=True)  # the gateway has finished starting
    census = Census(instance)
    empty = census.take()

    # The control, which also makes whatever is made only once.
    sandbox = Sandbox.create(client)
    sandbox.run("echo x > file")
    grown = census.take() - empty
    assert grown["processes"] and grown["files"] and grown["daemon_descriptors"]
    assert grown["gateway_descriptors"]
    assert grown["cgroups"] or not census.cgroups
    sandbox.call("sandbox_delete")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cycle, [client] * CYCLES))
    census.wait_within(empty)


def test_connections_and_commands_leave_no_descriptors(new_instance):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect())
    sandbox.run("true")
    census = Census(instance)
    before = census.take()
    for number in range(50):
        other = Sandbox(instance.connect(), sandbox.id)
        other.run("true", tty=number % 2 == 0)
        other.begin("exec", command="true")
        other.client.drop()
        sandbox.control("stop")
    sandbox.control("start")
    census.wait_within(before)


def test_connections_out_leave_no_descriptors_however_they_end(operator):
    operator.set_secret("TOKEN")
    operator.set_policy(f"{API}:*", OTHER, secrets=["TOKEN"])
    gateway = operator.instance.status()["gateway_pid"]
    sandbox = operator.create(secrets=["TOKEN"])
    fetch = f"curl -s -H 'Connection: close' {{http,https}}://{{{API},{OTHER},{API}:9}}/[1-5]; :"
    sandbox.run(fetch)
    held = Held(sandbox, API)
    before = descriptors(gateway)

    for _ in range(10):
        sandbox.call("process_kill", process=Held(sandbox, API).process)
    other = operator.create()
    for _ in range(10):
        Held(other, API)
    assert descriptors(gateway) > before + 10
    other.call("sandbox_delete")
    sandbox.run(fetch)
    held.assert_open()
    eventually(lambda: descriptors(gateway) <= before, "the gateway to close them")


@pytest.mark.core
@pytest.mark.storage
def test_shutdown_leaves_no_process_mount_cgroup_or_loop_device(new_instance):
    instance = new_instance()
    client = instance.connect()
    for action in ("start", "pause", "stop"):
        sandbox = Sandbox.create(client)
        sandbox.spawn("cat")
        sandbox.control(action)
    client.close()
    census = Census(instance)
    processes = descendants(census.launcher)
    assert len(processes) >= 5

    instance.shutdown()

    def loop_devices():
        files = Path("/sys/block").glob("loop*/loop/backing_file")
        return [file for file in files if instance.scratch.name in file.read_text()]

    eventually(lambda: not any(Path(f"/proc/{pid}").exists() for pid in processes), "no process")
    assert [root for root in census.cgroups if root.exists()] == []
    assert str(instance.home) not in proc_text("self", "mountinfo")
    eventually(lambda: not loop_devices(), "the loop device to be released")
