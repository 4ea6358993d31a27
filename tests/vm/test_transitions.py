"""What must still hold while a sandbox boots, lies on the disk, or has its policy changed."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest
from harness import Project, Sandbox, eventually, require
from harness.archives import state
from harness.instance import ALICE, GROUP
from memories import Adder, folder

ONLY_VMS = {"isolation": ["vm"]}
TO_DISK = {"action": "pause", "to_disk": True}
A_MOMENT = 0.001  # in minutes


def cpu_limits(instance):
    """In CPUs, of each sandbox's cgroup on the host."""
    roots = filter(None, (instance.home / "cgroups").read_text().split("\n")[1:])
    names = ("sandboxes/*/cpu.max", "sandboxes/*/cpu.cfs_quota_us")
    files = [file for root in roots for name in names for file in Path(root).glob(name)]
    return [int(file.read_text().split()[0]) / 100_000 for file in files]


def test_a_boot_has_whole_cpus_and_its_owner_only_the_limit(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    require(instance.status()["cgroups"] != "none", "cgroups")
    memories = folder(instance)
    request = client.begin("sandbox_create", isolation="vm", cpus=0.25)
    eventually(lambda: any(memories.glob("draft-*")), "the boot")
    assert cpu_limits(instance) == [1]
    Sandbox(client, request.value()["sandbox"]).run("true")
    assert cpu_limits(instance) == [0.25]


def test_a_policy_that_changes_across_a_restart_stops_what_it_forbids(new_instance, sleeper):
    instance = new_instance({"spares": 0}, {"vms": ONLY_VMS})
    sandbox = Sandbox.create(instance.connect())
    sandbox.spawn(str(sleeper))
    sleeper.wait_running()
    sandbox.client.drop()
    instance.kill("launcher")
    instance.write(instance.home / "config.json", {"policies": {"default": "vms"}})
    sandbox.client = instance.connect()
    eventually(lambda: state(sandbox) == "stopped", "its stop")
    assert not sleeper.pids()


@pytest.mark.modes("system")
@pytest.mark.parametrize(
    "tool, arguments", [("sandbox_rollback", {"step": 0}), ("sandbox_fork", {})]
)
def test_a_namespace_ends_when_its_owner_leaves_the_group_that_had_them(
    new_instance, tool, arguments
):
    policies = {"default": "vms", "groups": {str(GROUP + 1): "standard"}}
    instance = new_instance({"socket_group": str(GROUP), "policies": policies}, {"vms": ONLY_VMS})
    instance.status()  # only root can start it
    sandbox = Sandbox.create(instance.connect(uid=ALICE["uid"], groups=[GROUP, GROUP + 1]))
    sandbox.run("echo kept > file")
    sandbox.client = instance.connect(**ALICE)
    assert sandbox.fail(tool, **arguments).code == "denied"
    eventually(lambda: state(sandbox) == "stopped", "its stop")


def test_a_lower_limit_cannot_kill_what_is_on_the_disk(vm):
    adder = Adder(vm)
    vm.call("sandbox_control", **TO_DISK)
    error = vm.fail("sandbox_update", memory_mb=64)
    assert error.code == "conflict" and "Resume or stop it first" in error.text
    vm.call("sandbox_update", pids=99)
    assert adder.add(1) == 1
    assert vm.call("sandbox_update", memory_mb=64)["limits"]["memory_mb"] == 64


def test_a_rollback_says_that_it_dropped_the_memory(vm):
    vm.call("sandbox_control", **TO_DISK)
    assert "memory is gone" in vm.result("sandbox_rollback", step=0)["content"][0]["text"]
    assert "memory is gone" not in vm.result("sandbox_rollback", step=0)["content"][0]["text"]


def test_a_workspace_that_was_kept_past_its_time_keeps_its_memory_on_the_disk(instance):
    with closing(Project(instance)) as project:
        project.commit({"a": "1"})
        began = time.monotonic()
        vm = Sandbox.create(project.connect(), isolation="vm")
        vm.run("echo work > b")

        def expire_soon():
            minutes = (time.monotonic() - began + 1) / 60
            return not vm.result("sandbox_update", ttl_minutes=minutes).get("isError")

        eventually(expire_soon, "a time that has not passed yet")
        eventually(lambda: vm.call("trace_read", kind="workspace")["events"], "it to be kept")
        adder = Adder(vm)
        vm.call("sandbox_control", **TO_DISK)
        later = Sandbox.create(instance.connect(), auto_delete_minutes=20 * A_MOMENT)
        later.control("stop")
        eventually(lambda: state(later) is None, "a later timer to fire")
        assert vm.info()["on_disk"] and adder.add(1) == 1


@pytest.mark.modes("system")
def test_root_sets_up_no_kernel_in_a_folder_of_anothers(new_instance):
    instance = new_instance()
    home = instance.work / "theirs"
    (home / "vm-kernel").mkdir(parents=True)
    for owner, mode in [(ALICE["uid"], 0o755), (0, 0o777)]:
        os.chown(home, owner, -1)
        home.chmod(mode)
        done = instance.run("setup", "--vm", "--undo", env={"PADDOCK_HOME": str(home)})
        assert done.returncode != 0 and "no one else may write" in done.stderr
        assert (home / "vm-kernel").exists()
