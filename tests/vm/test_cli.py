"""The command line's flags for VMs."""

import json
import re

import pytest
from harness import Sandbox
from harness.archives import archive, listed, restore
from harness.command import succeed
from harness.vms import kernel_release


@pytest.fixture
def paddock(instance):
    return lambda *args, **options: succeed(instance, *args, **options)


def answers(client, sandbox):
    """Whether the `cat` that it began with still runs, and echoes."""
    sandbox = Sandbox(client, sandbox.strip())
    sandbox.control("start")
    running = [each for each in sandbox.info()["processes"] if each["status"] == "running"]
    for each in running:
        sandbox.call("process_write", process=each["process"], input=f"{sandbox.id}\n")
        sandbox.expect(each["process"], sandbox.id)
    return bool(running)


@pytest.mark.core
def test_run_and_create_take_an_isolation_that_ls_shows(paddock):
    assert paddock("run", "--isolation", "vm", "uname", "-r") == f"{kernel_release()}\n"
    paddock("create", "--name", "own", "--isolation", "vm")
    paddock("create", "--name", "plain")
    rows = [line.split() for line in paddock("ls").splitlines()]
    assert [(row[0], row[3]) for row in rows] == [
        ("NAME", "ISOLATION"),
        ("own", "vm"),
        ("plain", "namespace"),
    ]


def test_forks_snapshots_and_pauses_keep_memory_when_asked(paddock, client, vm):
    vm.spawn("cat")
    assert answers(client, paddock("fork", "--memory", vm.id))
    assert not answers(client, paddock("fork", vm.id))

    paddock("snapshot", "create", vm.id, "cold")
    assert "MEMORY" not in paddock("snapshot", "list")
    paddock("snapshot", "create", "--memory", vm.id, "live")
    assert re.search(r"live:1 .*B +[\d.]+ MB ", paddock("snapshot", "list"))
    assert answers(client, paddock("create", "--snapshot", "live"))
    assert not answers(client, paddock("create", "--snapshot", "live", "--files-only"))

    paddock("pause", "--to-disk", vm.id)
    assert "paused (on disk)" in paddock("ls")
    paddock("unpause", vm.id)
    assert "on disk" not in paddock("ls") and answers(client, vm.id)


def test_an_archive_is_restored_under_either_isolation(instance, client, sandbox):
    sandbox.run("echo kept > file")
    archive(sandbox)
    (entry,) = listed(instance)
    restored = restore(instance, entry["id"], "--isolation=vm", "--name=own")
    shown = Sandbox(client, restored).run("cat file; uname -r")
    assert shown.split() == ["kept", kernel_release()]


def test_a_vms_trace_is_replayed_in_a_vm(paddock, vm):
    vm.run("uname -r > release")
    paddock("trace", "replay", vm.id)


def test_doctor_says_that_vms_are_emulated(paddock):
    checks = {each["name"]: each for each in json.loads(paddock("doctor", "--json"))["checks"]}
    assert "emulat" in checks["vm"]["detail"].lower()
