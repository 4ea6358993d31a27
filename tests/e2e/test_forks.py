"""sandbox_fork."""

import os
import signal

import pytest
from harness import Sandbox, eventually, require
from harness.catalog import FILL, LISTING, holders

one_mode = pytest.mark.modes("rootless")


def fork(source, **arguments):
    ids = source.call("sandbox_fork", **arguments)["sandboxes"]
    return [Sandbox(source.client, id) for id in ids]


def listed(client):
    return {entry["sandbox"] for entry in client.call("sandbox_list")["sandboxes"]}


@pytest.mark.storage
def test_forks_have_the_files_and_go_their_own_ways(sandbox):
    sandbox.run(FILL)
    before = sandbox.run(LISTING)
    process = sandbox.spawn("cat")
    forks = fork(sandbox, count=3)
    assert len({each.id for each in forks}) == 3
    assert sandbox.call("process_read", process=process, wait_seconds=0)["status"] == "running"

    for number, each in enumerate(forks):
        assert each.info()["processes"] == []
        assert each.run(LISTING) == before
        each.run(f"echo {number} >> file")
    assert sandbox.run(LISTING) == before

    sandbox.call("sandbox_delete")
    for number, each in enumerate(forks):
        assert each.run("cat file") == f"content\n{number}\n"
    (grandchild,) = fork(forks[2])
    forks[2].call("sandbox_rollback", step=0)
    assert forks[2].run(LISTING) == before
    assert grandchild.run("cat file") == "content\n2\n"


@pytest.mark.storage
def test_a_paused_or_stopped_source_stays_so(client):
    source = Sandbox.create(client, undo=False)
    for action, state in (("pause", "paused"), ("stop", "stopped")):
        source.run(f"echo {state} > file")
        source.control(action)
        (copy,) = fork(source)
        assert (source.info()["state"], copy.info()["state"]) == (state, "started")
        assert copy.run("cat file") == f"{state}\n"


@pytest.mark.modes("system")
@pytest.mark.parametrize("undo", [True, False])
def test_inherited_files_count_against_a_forks_disk(client, undo):
    source = Sandbox.create(client, disk_mb=32, undo=undo)
    require(source.prove_contained(disk_mb=32)["disk"] == "quota", "a disk quota")
    source.run("head -c 20M /dev/urandom > inherited")
    (copy,) = fork(source)
    copy.run("head -c 4M /dev/urandom > fits")
    assert "quota exceeded" in copy.exec("head -c 20M /dev/urandom > more")["stderr"]


@one_mode
@pytest.mark.namespaces("a VM keeps it")
def test_memory_is_refused_and_nothing_is_made(client, sandbox):
    for tool in ("sandbox_fork", "snapshot_create"):
        error = sandbox.fail(tool, memory=True)
        assert error.code == "unsupported" and 'isolation "vm"' in error.text
    assert len(client.call("sandbox_list")["sandboxes"]) == 1
    assert client.call("catalog")["snapshots"] == []


@one_mode
def test_a_fork_has_the_settings(client):
    settings = {"memory_mb": 200, "allow": [], "labels": {"a": "b"}, "auto_stop_minutes": 7}
    source = Sandbox.create(client, name="source", env={"A": "1"}, **settings)
    assert source.fail("sandbox_fork", count=0).code == "invalid_argument"
    (copy,) = fork(source)
    theirs, ours = source.info(), copy.info()
    for key in ("limits", "allow", "labels", "auto_stop_minutes", "policy", "undo"):
        assert ours[key] == theirs[key]
    assert copy.run("echo $A") == "1\n"
    (created,) = copy.call("trace_read", kind="created")["events"]
    assert (created["source"], created["source_step"]) == (source.id, 0)


@one_mode
def test_forks_are_made_all_or_none(new_instance):
    policies = {"few": {"quota": {"running": 4}}}
    instance = new_instance({"policies": {"default": "few"}, "spares": 0}, policies)
    client = instance.connect()
    source = Sandbox.create(client, volumes=[{"name": "data", "path": "/opt/a/b"}])
    error = source.fail("sandbox_fork", count=4)
    assert error.code == "limit" and "quota.running" in error.text
    before = holders(instance)

    # Then no fork can start, since its volume has no place.
    step = source.exec("mv /opt/a /opt/moved && touch /opt/a")["step"]
    assert source.fail("sandbox_fork", count=3).code == "conflict"
    assert listed(client) == {source.id}
    eventually(lambda: holders(instance) == before, "the forks' files to go")

    source.call("sandbox_rollback", step=step - 1)
    assert len(fork(source, count=3)) == 3


def test_forks_that_race_with_a_kill_are_made_once(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    source = Sandbox.create(client)
    source.run("echo kept > file")
    pid = instance.pid("daemon")
    requests = [source.begin("sandbox_fork", count=count) for count in (1, 3, 5)]
    requests[0].value()
    os.kill(pid, signal.SIGKILL)

    made = [id for request in requests for id in request.value()["sandboxes"]]
    assert len(set(made)) == 9 and listed(client) == {source.id, *made}
    for id in made:
        assert Sandbox(client, id).run("cat file") == "kept\n"
    eventually(lambda: holders(instance) == {source.id, *made}, "half-made forks to go")
