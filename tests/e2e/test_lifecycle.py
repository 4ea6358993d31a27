"""Creating, finding, pausing, stopping and deleting sandboxes."""

import re
from datetime import datetime

import pytest
from harness import Sandbox, eventually


def listed(client, **arguments):
    return [entry["sandbox"] for entry in client.call("sandbox_list", **arguments)["sandboxes"]]


@pytest.mark.core
def test_a_new_sandbox_answers_to_its_id_and_its_name(client):
    created = client.call("sandbox_create", name="web", labels={"team": "a"})
    assert re.fullmatch(r"sb-\w{10}", created["sandbox"])
    assert (created["name"], created["state"]) == ("web", "started")

    for handle in ("web", created["sandbox"]):
        done = client.call("exec", sandbox=handle, command="echo $HOSTNAME")
        assert (done["sandbox"], done["stdout"]) == (created["sandbox"], created["sandbox"] + "\n")
    info = client.call("sandbox_info", sandbox="web")
    assert (info["image"], info["labels"]) == ("host", {"team": "a"})
    assert datetime.fromisoformat(info["created"].replace("Z", "+00:00")).tzinfo


def test_a_taken_name_is_a_conflict_that_gives_the_id(client):
    first = Sandbox.create(client, name="web")
    error = client.fail("sandbox_create", name="web")
    assert error.code == "conflict" and first.id in error.text
    first.call("sandbox_delete")
    assert Sandbox.create(client, name="web").id != first.id


def test_of_many_that_want_one_name_one_gets_it(client):
    calls = [client.begin("sandbox_create", name="web") for _ in range(10)]
    assert sum(not call.result().get("isError") for call in calls) == 1
    assert len(listed(client)) == 1


def test_an_unknown_sandbox_is_an_error_that_lists_those_that_exist(client):
    Sandbox.create(client, name="frontend")
    error = client.fail("exec", sandbox="web1", command="true")
    assert error.code == "not_found" and "web1" in error.text and "frontend" in error.text


def test_an_unknown_image_makes_no_sandbox(client):
    assert "policy allow" in client.fail("sandbox_create", image="example.invalid/absent").text
    assert listed(client) == []


def test_the_default_sandbox_is_made_once_and_shared_by_connections(instance):
    first, second = instance.connect(), instance.connect()
    calls = [c.begin("exec", command="echo x >> count") for c in (first, second) for _ in range(4)]
    assert len({call.value()["sandbox"] for call in calls}) == 1
    assert second.call("exec", command="wc -l < count")["stdout"] == "8\n"
    assert first.call("sandbox_info")["name"] == "default"


def test_after_a_create_that_connection_must_name_its_sandbox(instance, client):
    Sandbox.create(client, name="web")
    error = client.fail("exec", command="true")
    assert error.code == "invalid_argument" and "web" in error.text
    assert instance.connect().call("exec", command="true")["exit_code"] == 0


def test_delete_never_takes_the_default_by_omission(client):
    default = client.call("exec", command="true")["sandbox"]
    for arguments in ({}, {"labels": {}}):
        assert client.fail("sandbox_delete", **arguments).code == "invalid_argument"
    assert listed(client) == [default]


@pytest.mark.core
@pytest.mark.parametrize("action", ["start", "pause", "stop"])
def test_delete_works_in_any_state_and_is_safe_to_repeat(client, sandbox, sleeper, action):
    sandbox.spawn(str(sleeper))
    sleeper.wait_running()
    sandbox.control(action)

    assert sandbox.call("sandbox_delete")["deleted"] == [sandbox.id]
    sleeper.wait_gone()
    assert sandbox.call("sandbox_delete")["deleted"] == []
    assert sandbox.fail("sandbox_info").code == "not_found"
    assert listed(client) == []


@pytest.mark.parametrize(
    "ending", [("sandbox_delete", {}), ("sandbox_control", {"action": "stop"})]
)
def test_a_waiting_call_is_answered_when_its_sandbox_goes(sandbox, sleeper, ending):
    waiting = sandbox.begin("exec", command=str(sleeper), wait_seconds=9999)
    sleeper.wait_running()
    sandbox.call(ending[0], **ending[1])
    result = waiting.result()
    assert result.get("isError") or result["structuredContent"]["status"] == "killed"


def test_labels_select_for_list_and_delete(client):
    a = Sandbox.create(client, labels={"run": "1", "role": "db"})
    b = Sandbox.create(client, labels={"run": "1"})
    c = Sandbox.create(client, labels={"run": "2", "role": "db"})
    assert listed(client) == [a.id, b.id, c.id]
    assert listed(client, labels={"run": "1", "role": "db"}) == [a.id]
    assert sorted(client.call("sandbox_delete", labels={"run": "1"})["deleted"]) == sorted(
        [a.id, b.id]
    )
    assert listed(client) == [c.id]


def test_a_long_list_comes_in_pages(client):
    made = []
    while "cursor" not in (page := client.call("sandbox_list")):
        assert len(made) < 500, "the list has no pages"
        for _ in range(25):
            sandbox = Sandbox.create(client)
            sandbox.control("stop")
            made.append(sandbox.id)

    seen = [entry["sandbox"] for entry in page["sandboxes"]]
    client.call("sandbox_delete", sandbox=seen[-1])  # a cursor outlives the entry before it
    while "cursor" in page:
        page = client.call("sandbox_list", cursor=page["cursor"])
        seen += [entry["sandbox"] for entry in page["sandboxes"]]
    assert seen == made


def test_update_changes_only_what_it_is_given(client):
    sandbox = Sandbox.create(client, memory_mb=200, labels={"a": "1"}, ttl_minutes=60)
    sandbox.call("sandbox_update", labels={"b": "2"}, pids=99)
    info = sandbox.info()
    assert (info["labels"], info["ttl_minutes"]) == ({"b": "2"}, 60)
    assert (info["limits"]["memory_mb"], info["limits"]["pids"]) == (200, 99)


@pytest.mark.core
@pytest.mark.storage
def test_stop_ends_processes_and_keeps_files(sandbox, sleeper):
    sandbox.run("echo kept > file; chmod 750 file; ln -s file link; rm /etc/hosts; mkdir /opt/x")
    sandbox.spawn(str(sleeper))
    sleeper.wait_running()

    assert sandbox.control("stop") == sandbox.control("stop") == "stopped"
    sleeper.wait_gone()
    assert sandbox.info()["state"] == "stopped"
    assert sandbox.control("start") == sandbox.control("start") == "started"
    assert sandbox.run("cat link; stat -c '%a %u' file; ls -d /opt/x") == "kept\n750 0\n/opt/x\n"


def test_stop_lets_a_command_save_its_work(sandbox):
    process = sandbox.spawn("trap 'echo saved > state; exit' TERM; echo ready; read")
    sandbox.expect(process, "ready", cursor=0)
    sandbox.control("stop")
    assert sandbox.run("cat state") == "saved\n"


def test_a_call_wakes_a_stopped_sandbox_and_says_once_that_processes_were_lost(sandbox):
    sandbox.spawn("cat")
    sandbox.control("stop")
    assert sandbox.exec("true")["restarted"] is True
    assert "restarted" not in sandbox.exec("true")


@pytest.mark.core
def test_pause_freezes_processes_until_a_call_wakes_them(client, sandbox):
    # The longest gap between two ticks of this loop shows whether it stood still.
    ticker = """
import os, time
longest, last = 0, time.monotonic()
print("ready", flush=True)
while True:
    stop = os.path.exists("stop")
    now = time.monotonic()
    longest, last = max(longest, now - last), now
    if stop:
        break
    time.sleep(0.01)
print(longest)
"""
    process = sandbox.call("exec", argv=["python3", "-c", ticker], background=True)["process"]
    sandbox.expect(process, "ready\n", cursor=0)

    assert sandbox.control("pause") == "paused"
    Sandbox.create(client).run("sleep 1")
    assert sandbox.info()["state"] == "paused"

    assert "restarted" not in sandbox.exec("touch stop")
    assert sandbox.info()["state"] == "started"
    assert float(sandbox.finish(process)["stdout"]) > 0.9


@pytest.mark.core
def test_input_keeps_its_order_across_pause_resume_and_reconnect(instance, sandbox):
    process = sandbox.spawn("cat")
    assert sandbox.control("pause") == "paused"
    assert sandbox.control("resume") == "started"
    sandbox.client.close()

    sandbox = Sandbox(instance.connect(), sandbox.id)
    long_line = "x" * 65536 + "\n"
    sandbox.call("process_write", process=process, input=long_line)
    sandbox.call("process_write", process=process, input="short\n")
    assert sandbox.expect(process, "short\n", max_bytes=100_000)["stdout"] == long_line + "short\n"


def test_lifecycle_calls_that_race_leave_a_working_sandbox(sandbox):
    sandbox.run("echo kept > file")
    actions = ["stop", "start", "pause", "stop", "start", "pause", "resume"] * 3
    calls = [sandbox.begin("sandbox_control", action=action) for action in actions]
    for call in calls:
        assert call.result().get("_meta", {}).get("paddock/error", {}).get("code") != "internal"
    assert sandbox.run("cat file") == "kept\n"


@pytest.mark.core
@pytest.mark.namespaces("these spares are; tests/vm/test_choice.py has the pool of VMs")
def test_a_warm_sandbox_takes_the_env_and_limits_of_its_claim(instance, client):
    eventually(lambda: instance.status()["spares"] > 0, "a spare")
    created = client.call("sandbox_create", env={"MINE": "yes"}, memory_mb=64)
    assert created["warm"]

    sandbox = Sandbox(client, created["sandbox"])
    assert sandbox.run("echo $MINE; ls -A") == "yes\n"
    sandbox.prove_contained(memory_mb=64)
    assert sandbox.exec("python3 -c \"b'x' * (128 << 20)\"")["exit_code"] != 0
    assert Sandbox.create(client).run('echo "${MINE-no}"') == "no\n"


def test_without_spares_a_sandbox_is_made_on_the_spot(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    for _ in range(3):
        created = client.call("sandbox_create")
        assert not created["warm"]
        assert Sandbox(client, created["sandbox"]).run("echo hi") == "hi\n"
    assert instance.status()["spares"] == 0
