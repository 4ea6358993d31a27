"""`memory: true`: forks and snapshots whose processes go on."""

import json
import shlex
import time

import pytest
from harness import REPO, Sandbox, eventually, templates
from harness.code import Context
from harness.preview import Preview, start_app
from memories import Adder, await_images, folder, fork, full_disk, images
from memories import kill_daemon_when, new_vm, rename_kernel, running


def snapshots(client):
    return client.call("catalog")["snapshots"]


def test_a_context_with_a_large_array_and_a_web_server_fork_into_four(instance, edge, vm):
    context = Context(vm, "python")
    context.value("data = bytearray(b'\\1') * (100 << 20); len(data)")
    start_app(vm)
    preview = Preview(edge, vm)
    assert preview.get("/before").status == 200

    copies = fork(vm, 4)
    previews = [Preview(edge, copy) for copy in copies]
    for number, copy in enumerate(copies, 1):
        Context(copy, "python").value(f"data[:{number} << 20] = bytes({number} << 20); 0")
        copy.run(f"echo {number} > mine")
        for _ in range(number):
            previews[number - 1].get("/after")

    for number, (sandbox, link) in enumerate(zip([vm, *copies], [preview, *previews])):
        assert Context(sandbox, "python").value("data.count(1) >> 20") == str(100 - number)
        assert (link.count("GET /before"), link.count("GET /after")) == (1, number)
        assert sandbox.run("cat mine || echo 0") == f"{number}\n"
    assert previews[0].get("/", {"X-Paddock-Token": preview.token}).status in (401, 403)
    await_images(instance, 0)


@pytest.mark.core
def test_processes_and_shells_go_on_under_ids_that_name_the_copy(vm):
    adder = Adder(vm)
    adder.add(5)
    vm.run("cd /etc; export KEPT=yes", shell="main")
    (copy,) = fork(vm)
    copied = Adder.find(copy)
    assert copied.process.endswith(copy.id[-4:])
    assert copy.fail("process_read", process=adder.process).code == "not_found"
    assert (copied.add(1), adder.add(2)) == (6, 7)
    assert (copy.run("cat added"), vm.run("cat added")) == ("5\n1\n", "5\n2\n")
    assert copy.run("echo $KEPT $PWD", shell="main") == "yes /etc\n"

    vm.call("sandbox_delete")
    (grandchild,) = fork(copy)
    assert Adder.find(grandchild).add(10) == 16
    copy.call("process_kill", process=copied.process)
    events = eventually(
        lambda: [e for e in copy.call("trace_read")["events"] if e.get("process") == copied.process]
    )
    assert events[-1]["kind"] == "exit"
    assert copy.call("trace_read")["events"][0]["memory"] is True


def test_each_copy_has_its_own_name_and_randomness_and_the_right_time(client, vm):
    probe = "read -r _; hostname; head -c 16 /dev/urandom | base64; date +%s.%N; echo end"
    vm.spawn(probe)
    vm.call("snapshot_create", name="live", memory=True)
    time.sleep(5)  # for a clock that stood still to fall behind
    copies = [Sandbox.create(client, snapshot="live"), *fork(vm, 2), vm]
    copies.append(Sandbox.create(client, snapshot="live"))

    drawn = set()
    for copy in copies:
        (process,) = [entry["process"] for entry in running(copy)]
        before = time.time()
        copy.call("process_write", process=process, input="\n")
        name, random, now, _ = copy.finish(process, cursor=0)["stdout"].split()
        assert name == copy.id and before - 3 <= float(now) <= time.time() + 3
        drawn.add(random)
    assert len(drawn) == len(copies)


def test_services_and_mcp_servers_are_found_again(instance, client):
    server = (REPO / "tests/e2e/harness/mcp_server.py").read_text()
    templates.add(
        instance,
        setup=[f"mkdir -p /srv; printf %s {shlex.quote(server)} > /srv/mcp.py"],
        services={"web": templates.WEB, "setup": {"command": "echo >> /once", "once": True}},
        mcp_servers={"notes": {"command": "python3", "args": ["/srv/mcp.py"]}},
        pool=templates.NO_POOL,
    )

    def seen(sandbox):
        text = sandbox.call("service_call", service="notes", tool="state")["text"]
        return json.loads(text)["seen"]

    vm = Sandbox.create(client, template="shop", isolation="vm")
    before = seen(vm), vm.run("cat /srv/starts /once; pidof busybox")
    (copy,) = fork(vm)
    assert {entry["state"] for entry in templates.services(copy).values()} == {"ready"}
    assert copy.run("cat /srv/starts /once; pidof busybox") == before[1]
    after = seen(copy)
    assert (after.count("initialize"), after.count("tools/call")) == (1, 2)


def test_a_call_under_way_ends_in_the_source_and_its_command_in_each_copy(vm):
    request = vm.begin("exec", command="touch begun; until [ -e go ]; do sleep 0.1; done; hostname")
    vm.run("until [ -e begun ]; do sleep 0.1; done")
    (copy,) = fork(vm)
    vm.run("touch go")
    assert vm.finish(request.value()["process"], cursor=0)["stdout"] == f"{vm.id}\n"
    (entry,) = running(copy)
    copy.run("touch go")
    assert copy.finish(entry["process"])["stdout"] == f"{copy.id}\n"


def test_a_copys_files_are_those_of_the_instant_of_its_memory(vm):
    vm.spawn("n=0; until [ -e stop ]; do n=$((n + 1)); echo $n >> numbers; done")
    vm.run("until [ -s numbers ]; do sleep 0.1; done")
    (copy,) = fork(vm)
    for sandbox in (vm, copy):
        (entry,) = running(sandbox)
        sandbox.run("touch stop")
        sandbox.finish(entry["process"])
        sandbox.run("seq $(wc -l < numbers) | cmp - numbers")


def test_a_paused_source_stays_paused_and_its_copies_run(vm):
    adder = Adder(vm)
    adder.add(3)
    vm.control("pause")
    (copy,) = fork(vm)
    assert (vm.info()["state"], copy.info()["state"]) == ("paused", "started")
    assert copy.exec("sleep 1000", timeout_seconds=0.1)["status"] == "timed_out"
    assert (Adder.find(copy).add(1), adder.add(2)) == (4, 5)


def test_a_snapshot_keeps_processes_with_what_they_had(new_instance):
    instance = new_instance()
    volumes = [{"name": "data", "path": "/data", "read_only": False}]
    vm = new_vm(instance, memory_mb=256, pids=99, env={"A": "a"}, allow=[], volumes=volumes)
    vm.run("echo shared > /data/file")
    Adder(vm).add(4)
    vm.call("snapshot_create", name="live", memory=True)
    vm.call("snapshot_create", name="plain")
    live, plain = snapshots(vm.client)
    assert live["memory"] and live["memory_size_mb"] > 10 and not plain["memory"]
    limits = vm.info()["limits"]
    vm.call("sandbox_delete")
    instance.shutdown()

    client = instance.connect()
    copy = Sandbox.create(client, snapshot="live")
    info = copy.info()
    assert (info["limits"], info["allow"], info["volumes"]) == (limits, [], volumes)
    assert copy.run("echo $A; cat /data/file") == "a\nshared\n"
    error = client.fail("sandbox_create", snapshot="live", memory_mb=512)
    assert error.code == "conflict" and "memory: false" in error.text

    client.call("catalog_delete", kind="snapshot", name="live")
    await_images(instance, 0)
    assert Adder.find(copy).add(1) == 5


def test_without_its_memory_a_snapshot_gives_its_files(client, vm):
    Adder(vm).add(4)
    vm.call("snapshot_create", name="live", memory=True)
    vm.call("sandbox_rollback", snapshot="live")
    ways = [{"memory": False}, {"isolation": "namespace"}]
    for copy in [vm, *(Sandbox.create(client, snapshot="live", **way) for way in ways)]:
        assert (running(copy), copy.run("cat added")) == ([], "4\n")


def test_what_has_no_memory_to_give_says_so(client, vm, sandbox):
    vm.call("snapshot_create", name="live", memory=True)
    vm.control("stop")
    for tool in ("sandbox_fork", "snapshot_create"):
        error = sandbox.fail(tool, memory=True)
        assert error.code == "unsupported" and 'isolation "vm"' in error.text
        error = vm.fail(tool, memory=True)
        assert error.code == "conflict" and "no memory" in error.text
    vm.call("snapshot_create", name="plain")
    assert client.fail("sandbox_create", snapshot="plain", memory=True).code == "invalid_argument"
    assert "memory_mb" in client.fail("sandbox_create", memory=2048).text
    error = client.fail("sandbox_create", snapshot="live", memory=True, isolation="namespace")
    assert error.code == "unsupported"
    assert len(client.call("sandbox_list")["sandboxes"]) == len(snapshots(client)) == 2


def test_memory_of_another_kernel_is_refused_by_name_and_its_files_open(new_instance):
    instance = new_instance()
    vm = new_vm(instance)
    Adder(vm).add(4)
    vm.call("snapshot_create", name="live", memory=True)
    old = rename_kernel(instance, "9.9.9-other")
    error = vm.client.fail("sandbox_create", snapshot="live")
    assert error.code == "conflict"
    assert all(word in error.text for word in (old, "9.9.9-other", "memory: false"))
    assert len(vm.client.call("sandbox_list")["sandboxes"]) == 1
    assert Sandbox.create(vm.client, snapshot="live", memory=False).run("cat added") == "4\n"


@pytest.mark.modes("system")
def test_a_failed_save_leaves_the_source_running_and_no_litter(instance, vm):
    adder = Adder(vm)
    with full_disk(instance):
        for total, tool in enumerate(["sandbox_fork", "snapshot_create"], 1):
            assert vm.fail(tool, memory=True).code == "limit"
            assert adder.add(1) == total
            await_images(instance, 0)
    assert len(vm.client.call("sandbox_list")["sandboxes"]) == 1 and snapshots(vm.client) == []
    assert Adder.find(fork(vm)[0]).add(1) == 3


def test_saved_memory_is_held_to_the_quota(instance):
    vm = new_vm(instance, "--policy", instance.write("mine.json", {"quota": {"images_mb": 1}}))
    error = vm.fail("snapshot_create", memory=True)
    assert error.code == "limit" and "quota.images_mb" in error.text
    await_images(instance, 0)
    assert vm.info()["state"] == "started" and snapshots(vm.client) == []


def test_a_daemon_may_die_during_a_fork_or_a_snapshot(new_instance):
    instance = new_instance({"spares": 0})
    vm = new_vm(instance)
    adder = Adder(vm)
    adder.add(1)
    memories = folder(instance)
    made = []
    for moment in (
        lambda: any(memories.glob("draft-*")),
        lambda: len(vm.client.call("sandbox_list")["sandboxes"]) > 1 + len(made),
    ):
        request = kill_daemon_when(
            instance, lambda: vm.begin("sandbox_fork", count=2, memory=True), moment
        )
        made += request.value()["sandboxes"]
        await_images(instance, 0)
    assert len(vm.client.call("sandbox_list")["sandboxes"]) == 1 + len(made) == 5
    assert [Adder.find(Sandbox(vm.client, id)).add(1) for id in made] == [2] * 4

    request = kill_daemon_when(
        instance,
        lambda: vm.begin("snapshot_create", name="live", memory=True),
        lambda: any(memories.glob("saved-*")),
    )
    copy = Sandbox.create(vm.client, snapshot=request.value()["snapshot"])
    assert (Adder.find(copy).add(2), adder.add(3)) == (3, 4)
    eventually(lambda: len(images(instance)) == len(snapshots(vm.client)) == 1, "one image")


def test_a_copy_is_refused_a_limit_that_would_kill_its_processes(client, vm):
    vm.run("head -c 80M /dev/zero > /dev/shm/held")
    vm.call("snapshot_create", name="live", memory=True)
    error = client.fail("sandbox_create", snapshot="live", memory_mb=64)
    assert error.code == "conflict" and "more than memory_mb 64" in error.text
    copy = Sandbox.create(client, snapshot="live", memory_mb=128)
    assert copy.run("stat -c %s /dev/shm/held") == f"{80 << 20}\n"
