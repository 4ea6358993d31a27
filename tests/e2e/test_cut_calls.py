"""Paddock is killed at a chosen point of a call, where a stopped worker holds that up."""

import json
import os
import signal
import time

import pytest
from harness import Edge, Sandbox, eventually
from harness.host import proc_text

pytestmark = pytest.mark.modes("system")

# Which of the launcher's workers do what: see runtime/sandbox/launcher_client.c.
STARTING, STOPPING, ALL = slice(0, 2), slice(2, 4), slice(None)


def hold_up(instance, which):
    """They stay stopped until they die with their launcher."""
    launcher = instance.pid("launcher")
    children = map(int, proc_text(launcher, f"task/{launcher}/children").split())
    for pid in [pid for pid in children if proc_text(pid, "comm") == "paddock-worker\n"][which]:
        os.kill(pid, signal.SIGSTOP)
    return lambda: os.kill(launcher, signal.SIGKILL)


def listed(client):
    return {entry["sandbox"]: entry for entry in client.call("sandbox_list")["sandboxes"]}


def events(sandbox, kind=None):
    return sandbox.call("trace_read", kind=kind)["events"]


def states(sandbox):
    return [event["state"] for event in events(sandbox, "state")]


def test_a_call_is_not_answered_before_it_is_in_the_trace(new_instance):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect(), auto_stop_minutes=0.001)
    client = sandbox.client
    # A timer's stop leaves the trace's file closed.
    eventually(lambda: listed(client)[sandbox.id]["state"] == "stopped", "the timer")
    edge = Edge(instance)
    edge.token("barrier")  # the store has all that was asked of it before

    kill = hold_up(instance, ALL)
    update = sandbox.begin("sandbox_update", labels={"a": "1"})
    eventually(lambda: listed(client)[sandbox.id]["labels"], "the update")
    edge.token("barrier")
    kill()

    update.value()
    assert "sandbox_update" in [event["tool"] for event in events(sandbox, "call")]


def test_a_fork_that_is_cut_short_is_started_and_its_trace_names_its_source(new_instance):
    instance = new_instance({"spares": 0})
    source = Sandbox.create(instance.connect())
    source.run("echo kept > file")
    edge = Edge(instance)

    kill = hold_up(instance, STARTING)
    call = source.begin("sandbox_fork")
    (id,) = eventually(lambda: listed(source.client).keys() - {source.id}, "the fork")
    eventually((instance.home / f"traces/{id}.0.jsonl").exists, "the fork to have its files")
    edge.token("barrier")
    kill()

    assert call.value()["sandboxes"] == [id]
    fork = Sandbox(source.client, id)
    first = events(fork)[0]
    assert (first["kind"], first["source"], first["source_step"]) == ("created", source.id, 1)
    assert states(fork) == ["started"]
    assert fork.run("cat file") == "kept\n"

    instance.kill("daemon")
    assert len(events(fork, "created")) == 1 and states(fork) == ["started"]


def test_a_rollback_that_is_cut_short_still_starts_the_sandbox(new_instance, sleeper):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect())
    sandbox.run("echo new > file")
    sandbox.spawn(str(sleeper))
    sleeper.wait_running()

    kill = hold_up(instance, STARTING)
    rollback = sandbox.begin("sandbox_rollback", step=0)
    sleeper.wait_gone()
    kill()

    undo_step = rollback.value()["undo_step"]
    assert sandbox.info()["state"] == "started"
    assert sandbox.run("ls") == ""
    sandbox.control("stop")
    sandbox.call("sandbox_rollback", step=undo_step)
    assert sandbox.info()["state"] == "stopped"
    assert sandbox.run("cat file") == "new\n"


def test_a_deletion_that_is_cut_short_ends_the_trace(new_instance, sleeper):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect())
    sandbox.spawn(str(sleeper))
    sleeper.wait_running()

    kill = hold_up(instance, STOPPING)
    deletion = sandbox.begin("sandbox_delete")
    eventually(lambda: not listed(sandbox.client), "the tombstone")
    kill()

    deletion.value()
    assert states(sandbox) == ["started", "deleted"]
    sleeper.wait_gone()


def test_a_state_that_was_recorded_and_not_yet_traced_is_added_once(new_instance):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect())
    sandbox.control("stop")
    sandbox.client.close()
    instance.shutdown()
    file = instance.home / f"traces/{sandbox.id}.0.jsonl"
    lines = file.read_text().splitlines(keepends=True)
    stop = [json.loads(line).get("state") for line in lines].index("stopped")
    file.write_text("".join(lines[:stop]))

    sandbox = Sandbox(instance.connect(), sandbox.id)
    for _ in range(2):
        sandbox.control("stop")  # which waits for its recovery
        assert states(sandbox) == ["started", "stopped"]
        instance.kill("daemon")


def test_only_a_recent_look_at_the_host_outlasts_a_crash(new_instance):
    instance = new_instance({"spares": 0})
    Sandbox.create(instance.connect()).client.close()
    note = instance.home / "images/host.current"

    def looks_again(seconds_from_now, end):
        stamp = int(time.time()) + seconds_from_now
        os.utime(note, (stamp, stamp), follow_symlinks=False)
        end()
        client = instance.connect()
        Sandbox.create(client)
        client.close()
        return note.lstat().st_mtime != stamp, time.time() - stamp

    looked, age = looks_again(50, lambda: instance.kill("daemon"))
    assert not looked or age > 55
    assert looks_again(-3600, lambda: instance.kill("daemon"))[0]
    assert looks_again(50, instance.shutdown)[0]
