"""A pause to disk."""

import uuid
from functools import partial

import pytest
from harness import Sandbox, archives, eventually
from harness.code import Context
from memories import Adder, await_images, folder, fork, full_disk, images
from memories import kill_daemon_when, new_vm, qemus, rename_kernel, running

TO_DISK = {"action": "pause", "to_disk": True}
A_MOMENT = 0.001  # in minutes


def pause(sandbox):
    done = sandbox.call("sandbox_control", **TO_DISK)
    assert (done["state"], done["on_disk"]) == ("paused", True)


def is_on_disk(sandbox):
    info = sandbox.info()
    assert info["state"] == "paused" or "on_disk" not in info
    return "on_disk" in info


def reboot(instance):
    instance.shutdown()
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    boot = instance.write("boot", f"{uuid.uuid4()}\n")
    if not instance.mode.rootless:  # which needs all of /proc as it is
        instance.wrapper = ["unshare", "--mount", "sh", "-c", script, str(boot)]


@pytest.mark.core
def test_it_frees_the_host_outlasts_a_reboot_and_resumes_at_any_call(new_instance):
    instance = new_instance({"spares": 0})
    vm = new_vm(instance)
    adder = Adder(vm)
    adder.add(5)
    Context(vm, "python").value("kept = 42; 0")
    pause(vm)
    pause(vm)
    assert qemus(instance) == [] and len(images(instance)) == 1
    assert vm.client.call("sandbox_list")["sandboxes"][0]["on_disk"]
    assert vm.control("pause") == "paused" and is_on_disk(vm)

    reboot(instance)
    vm.client = instance.connect()
    assert is_on_disk(vm)
    done = vm.exec("cat added")
    assert done["stdout"] == "5\n" and "restarted" not in done
    assert not is_on_disk(vm) and not any("went down" in text for text in vm.info()["warnings"])
    assert adder.add(1) == 6 and Context(vm, "python").value("kept") == "42"
    await_images(instance, 0)

    vm.control("pause")
    pause(vm)
    assert vm.control("resume") == "started" and adder.add(1) == 7


def test_a_command_that_a_call_waits_for_goes_on_and_is_traced_once(vm):
    command = "touch begun; until [ -e go ]; do sleep 0.1; done; echo done"
    request = vm.begin("exec", command=command, wait_seconds=600)
    vm.run("until [ -e begun ]; do sleep 0.1; done")
    (entry,) = running(vm)
    pause(vm)
    assert "paused to disk" in request.result()["content"][0]["text"]
    vm.run("touch go")
    assert vm.finish(entry["process"])["stdout"] == "done\n"

    def ends():
        events = vm.call("trace_read")["events"]
        exits = [event for event in events if event["kind"] == "exit"]
        return [event["status"] for event in exits if event["process"] == entry["process"]]

    assert eventually(ends, "its end in the trace") == ["exited"]


def test_no_timer_takes_it_for_stopped(client, vm, sandbox):
    adder = Adder(vm)
    pause(vm)
    timers = {"auto_archive_minutes": A_MOMENT, "auto_delete_minutes": A_MOMENT}
    vm.call("sandbox_update", **timers)
    sandbox.call("sandbox_update", auto_delete_minutes=20 * A_MOMENT)
    sandbox.control("stop")
    eventually(lambda: archives.state(sandbox) is None, "a later timer to fire")
    assert is_on_disk(vm) and adder.add(1) == 1


@pytest.mark.parametrize("action", ["stop", "archive", "rollback"])
def test_what_ends_processes_drops_the_memory_and_keeps_the_files(instance, vm, action):
    Adder(vm).add(5)
    step = vm.exec("true")["step"]
    pause(vm)
    if action == "rollback":
        vm.call("sandbox_rollback", step=step)
    else:
        assert "memory is gone" in vm.result("sandbox_control", action=action)["content"][0]["text"]
    await_images(instance, 0)
    done = vm.exec("cat added")
    assert (done["stdout"], done["restarted"], running(vm)) == ("5\n", True, [])


def test_forks_and_snapshots_take_its_memory_without_waking_it(instance, client, vm):
    Adder(vm).add(5)
    pause(vm)
    (copy,) = fork(vm)
    vm.call("snapshot_create", name="live", memory=True)
    assert vm.call("sandbox_diff")["changes"]
    assert is_on_disk(vm) and len(images(instance)) == 1
    vm.call("sandbox_delete")
    later = Sandbox.create(client, snapshot="live")
    assert (Adder.find(copy).add(1), Adder.find(later).add(2)) == (6, 7)
    client.call("catalog_delete", kind="snapshot", name="live")
    await_images(instance, 0)


def test_it_does_not_count_as_running_and_cannot_grow(instance):
    vm = new_vm(instance, "--policy", instance.write("mine.json", {"quota": {"running": 1}}))
    adder = Adder(vm)
    pause(vm)
    assert vm.fail("sandbox_update", memory_mb=2048).code == "conflict"
    other = Sandbox.create(vm.client)
    assert vm.fail("exec", command="true").code == "limit" and is_on_disk(vm)
    other.control("stop")
    assert adder.add(1) == 1


def test_only_a_vm_that_runs_can_be_paused_to_disk(vm, sandbox):
    error = sandbox.fail("sandbox_control", **TO_DISK)
    assert error.code == "unsupported" and 'isolation "vm"' in error.text
    assert vm.fail("sandbox_control", action="stop", to_disk=True).code == "invalid_argument"
    assert (vm.info()["state"], sandbox.info()["state"]) == ("started", "started")
    vm.control("stop")
    assert vm.fail("sandbox_control", **TO_DISK).code == "conflict"


def test_memory_that_is_refused_is_kept_until_a_stop(new_instance):
    instance = new_instance()
    vm = new_vm(instance)
    adder = Adder(vm)
    adder.add(5)
    pause(vm)
    old = rename_kernel(instance, "9.9.9-other")
    error = vm.fail("exec", command="true")
    assert error.code == "conflict"
    assert all(word in error.text for word in (old, "9.9.9-other", "stop it"))
    instance.kill("daemon")
    assert is_on_disk(vm)
    rename_kernel(instance, old)
    assert adder.add(1) == 6

    pause(vm)
    images(instance)[0].unlink()
    assert "missing" in vm.fail("exec", command="true").text
    vm.control("stop")
    assert vm.run("cat added") == "5\n1\n"


@pytest.mark.modes("system")
def test_a_failed_save_leaves_it_as_it_was(instance, vm):
    adder = Adder(vm)
    with full_disk(instance):
        for state in ("started", "paused"):
            assert vm.fail("sandbox_control", **TO_DISK).code == "limit"
            assert vm.info()["state"] == state and not is_on_disk(vm)
            assert adder.add(0) == 0
            await_images(instance, 0)
            vm.control("pause")


def test_a_daemon_that_dies_never_pairs_memory_with_other_files(new_instance):
    """The counter and its file would part if either went on without the other."""
    counter = "n=$(wc -l < numbers); while sleep 0.01; do n=$((n + 1)); echo $n >> numbers; done"
    instance = new_instance({"spares": 0})
    vm = new_vm(instance)
    vm.run("touch numbers")
    memories = folder(instance)
    sockets = instance.home / "instances"

    def has_instance():
        return any(sockets.glob(f"{vm.id}*"))

    moments = [
        (TO_DISK, lambda: any(memories.glob("draft-*"))),
        (TO_DISK, lambda: any(memories.glob("saved-*"))),
        (TO_DISK, lambda: not has_instance()),
        ({"action": "resume"}, has_instance),
        ({"action": "resume"}, lambda: qemus(instance)),
    ]
    for arguments, moment in moments:
        if not running(vm):
            vm.spawn(counter)
        if arguments != TO_DISK:
            pause(vm)
        begin = partial(vm.begin, "sandbox_control", **arguments)
        kill_daemon_when(instance, begin, moment).result()

        # Only a daemon that dies between ending the VM and recording that loses the processes.
        was_lost = vm.exec("true").get("restarted", False)
        assert not was_lost or arguments == TO_DISK
        if not was_lost:
            vm.run("n=$(wc -l < numbers); while [ $(wc -l < numbers) = $n ]; do sleep 0.01; done")
        vm.run("awk '$1 != NR { exit 1 }' numbers")
        await_images(instance, 0)
