"""Which isolation a sandbox gets, what a VM can't have, and a guest that hangs or dies."""

import os
import shutil
import signal

import pytest
from harness import Sandbox, archives, eventually, templates
from harness.host import is_alive
from harness.vms import kernel_release
from memories import folder, new_vm, qemus

ONLY_VMS = {"isolation": ["vm"]}


def connect_under(instance, policy):
    return instance.connect("--policy", instance.write("mine.json", policy))


def isolation(sandbox):
    """What it is said to have, once the kernel that it runs on has borne that out."""
    name = sandbox.info()["isolation"]
    release = kernel_release() if name == "vm" else os.uname().release
    assert sandbox.run("uname -r") == f"{release}\n"
    return name


def vm_check(instance):
    return next(check for check in instance.status()["checks"] if check["name"] == "vm")


def set_standard_policy(instance, policy):
    instance.write(instance.home / "policies" / "standard.json", policy)
    assert instance.run("policy", "reload").returncode == 0


@pytest.mark.core
def test_a_vm_shows_its_isolation_and_what_protects_it(instance, client, vm, sandbox):
    assert (isolation(vm), isolation(sandbox)) == ("vm", "namespace")
    listed = client.call("sandbox_list")["sandboxes"]
    assert [entry["isolation"] for entry in listed] == ["vm", "namespace"]
    assert vm.call("trace_read")["events"][0]["isolation"] == "vm"

    info = vm.info()
    expected = {"accelerator": "emulation", "cpu": "cgroup", "memory": "cgroup", "pids": "cgroup"}
    assert expected.items() <= info["protections"].items()
    assert any("security boundary" in warning for warning in info["warnings"])
    assert not any("rlimit" in warning for warning in info["warnings"])
    assert vm.run("ulimit -d") == "unlimited\n"
    assert "accelerator" not in sandbox.info()["protections"]
    check = vm_check(instance)
    assert check["status"] == "warning" and "emulation" in check["detail"]


def test_a_policy_without_namespaces_makes_vms_the_default(instance):
    client = connect_under(instance, {**ONLY_VMS, "docker": True})
    assert client.call("exec", command="uname -r")["stdout"] == f"{kernel_release()}\n"
    assert client.call("catalog")["policy"]["isolation"] == ["vm"]
    error = client.fail("sandbox_create", isolation="namespace")
    assert error.code == "denied" and '"vm"' in error.text
    assert client.fail("sandbox_create", docker=True).code == "unsupported"
    assert client.fail("image_build", name="app", dockerfile="FROM scratch").code == "unsupported"


def test_a_policys_default_gives_way_to_the_call(instance):
    client = connect_under(instance, {"defaults": {"isolation": "vm"}})
    assert isolation(Sandbox.create(client)) == "vm"
    assert isolation(Sandbox.create(client, isolation="namespace")) == "namespace"
    client = connect_under(instance, {"isolation": ["namespace"]})
    assert client.fail("sandbox_create", isolation="vm").code == "denied"


def test_a_policy_that_withdraws_namespaces_stops_them_and_keeps_their_files(new_instance):
    instance = new_instance()
    old = Sandbox.create(instance.connect())
    old.run("echo kept > file")
    set_standard_policy(instance, ONLY_VMS)
    eventually(lambda: archives.state(old) == "stopped", "its stop")
    for error in (old.fail("exec", command="true"), old.fail("sandbox_fork")):
        assert error.code == "denied" and "snapshot_create" in error.text

    old.call("snapshot_create", name="old")
    new = Sandbox.create(old.client, snapshot="old")
    assert (isolation(new), new.run("cat file")) == ("vm", "kept\n")


@pytest.mark.parametrize("lack, fix", [("kernel", "paddock setup --vm"), ("kvm", "/dev/kvm")])
def test_a_host_that_cannot_give_a_vm_refuses_with_the_fix(new_instance, lack, fix):
    instance = new_instance()
    if lack == "kvm":
        instance.ask_for_kvm()
    else:
        shutil.rmtree(instance.home / "vm-kernel")
    instance.write(instance.home / "policies" / "standard.json", ONLY_VMS)
    client = instance.connect()
    for error in (client.fail("sandbox_create"), client.fail("exec", command="true")):
        assert error.code == "unsupported" and fix in error.text
    assert client.call("sandbox_list")["sandboxes"] == []


def test_doctor_takes_vms_for_optional_until_the_policy_wants_them(new_instance):
    instance = new_instance()
    shutil.rmtree(instance.home / "vm-kernel")
    assert vm_check(instance)["status"] == "ok" and "setup --vm" in vm_check(instance)["fix"]
    set_standard_policy(instance, ONLY_VMS)
    assert vm_check(instance)["status"] == "error"


def test_copies_keep_their_isolation_unless_they_are_given_the_other(instance, client, vm):
    vm.run("echo kept > file")
    vm.call("snapshot_create", name="made")
    assert instance.run("snapshot", "export", "made").returncode == 0
    assert instance.run("snapshot", "import", "made.tar.zst", "--name", "brought").returncode == 0
    assert [entry["isolation"] for entry in client.call("catalog")["snapshots"]] == ["vm", "vm"]
    archives.archive(vm)

    copies = [
        Sandbox(client, archives.restore(instance, vm.id)),
        Sandbox(client, vm.call("sandbox_fork")["sandboxes"][0]),
        Sandbox.create(client, snapshot="brought"),
        Sandbox.create(client, snapshot="made", isolation="namespace"),
    ]
    assert [isolation(copy) for copy in copies] == ["vm", "vm", "vm", "namespace"]
    assert {copy.run("cat file") for copy in copies} == {"kept\n"}


def test_only_the_caller_takes_a_vms_files_out_of_a_vm(new_instance):
    instance = new_instance()
    vm = new_vm(instance)
    vm.call("snapshot_create", name="made")
    set_standard_policy(instance, {"isolation": ["namespace"]})
    assert vm.client.fail("sandbox_create", snapshot="made").code == "denied"
    copy = Sandbox.create(vm.client, snapshot="made", isolation="namespace")
    assert isolation(copy) == "namespace"


def test_a_running_vm_shrinks_and_grows_only_up_to_its_shape(vm):
    assert vm.call("sandbox_update", memory_mb=64)["limits"]["memory_mb"] == 64
    assert vm.info()["protections"]["memory"] == "cgroup" and isolation(vm) == "vm"
    hog = "python3 -S -c 'b\"x\" * (100 << 20)'"
    assert vm.exec(hog)["status"] == "out_of_memory"
    vm.call("sandbox_update", memory_mb=1024)
    vm.run(hog)
    for more in ({"memory_mb": 1025}, {"cpus": 2}):
        error = vm.fail("sandbox_update", **more)
        assert error.code == "conflict" and "Stop it with" in error.text
    vm.control("stop")
    vm.call("sandbox_update", cpus=2)
    assert vm.run("nproc") == "2\n"


def test_one_boot_serves_all_of_a_shape_and_a_damaged_state_is_booted_again(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    for request in [client.begin("sandbox_create", isolation="vm") for _ in range(2)]:
        request.value()
    (state,) = folder(instance).iterdir()
    inode = state.stat().st_ino
    for number in range(8):
        (state.parent / f"booted-{number}").touch()
    (state.parent / "draft-left").touch()
    instance.kill("daemon")
    new_vm(instance).run("true")
    assert state.stat().st_ino == inode
    eventually(lambda: len(list(state.parent.iterdir())) == 6, "all but the latest states to go")

    state.unlink()
    state.write_bytes(b"nonsense" * 1000)
    new_vm(instance).run("true")
    assert state.stat().st_size > 1 << 30


def test_the_pool_keeps_each_isolation_and_shape_apart(new_instance):
    instance = new_instance({"spares": 1})
    client = instance.connect()
    eventually(lambda: instance.status()["spares"] == 1, "a spare")
    assert not client.call("sandbox_create", isolation="vm")["warm"]

    eventually(lambda: client.call("sandbox_prewarm", isolation="vm")["ready"], "a warm VM")
    assert not client.call("sandbox_create", isolation="vm", memory_mb=1100)["warm"]
    made = client.call("sandbox_create", isolation="vm", pids=500)
    assert made["warm"] and isolation(Sandbox(client, made["sandbox"])) == "vm"
    assert isolation(Sandbox.create(client)) == "namespace"


def test_a_template_is_built_and_kept_warm_under_either_isolation(new_instance):
    instance = new_instance(policies={"vms": ONLY_VMS})
    definition = {"setup": ["uname -r > /built"], "services": {"web": templates.WEB}}
    templates.add(instance, "shop", "--policy", "vms", pool={"max": 1}, **definition)
    client = instance.connect()
    for name, given in [("vm", {"isolation": "vm"}), ("namespace", {})]:
        eventually(lambda: client.call("sandbox_prewarm", template="shop", **given)["ready"], name)
        made = client.call("sandbox_create", template="shop", **given)
        sandbox = Sandbox(client, made["sandbox"])
        assert made["warm"] and isolation(sandbox) == name
        assert sandbox.run("cat /built") == f"{kernel_release()}\n"
        assert templates.services(sandbox)["web"]["state"] == "ready"


def test_a_checkpoint_has_what_a_process_stored_to_a_mapped_file(vm):
    script = "import mmap; f = open('file', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:3] = b'new'; "
    vm.run("echo old > file")
    vm.expect(vm.spawn(f"python3 -S -c \"{script} print('stored'); input()\""), "stored")
    vm.call("snapshot_create", name="mapped")
    copy = Sandbox.create(vm.client, snapshot="mapped", isolation="namespace")
    assert copy.run("cat file") == "new\n"


def test_a_vm_that_dies_or_hangs_costs_only_its_own_sandbox(new_instance):
    instance = new_instance({"spares": 0})
    vm = new_vm(instance)
    other = Sandbox.create(vm.client)
    vm.run("echo kept > file")
    (qemu,) = qemus(instance)
    os.kill(qemu, signal.SIGKILL)
    eventually(lambda: archives.state(vm) == "stopped", "its end to be noticed")
    assert vm.exec("cat file")["restarted"]

    (qemu,) = qemus(instance)
    os.kill(qemu, signal.SIGSTOP)
    stuck = [vm.begin("sandbox_fork", memory=True), vm.begin("exec", command="true")]
    assert other.run("echo fine") == "fine\n"
    vm.call("sandbox_delete")
    assert all(request.result()["isError"] for request in stuck)
    eventually(lambda: not is_alive(qemu), "qemu to end")
