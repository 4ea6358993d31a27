"""What models and people get wrong does no harm, and the answer says what to do instead."""

import pytest
from harness import Sandbox, eventually


def test_a_process_id_with_the_wrong_sandbox_kills_nothing(client, sleeper):
    first, second = Sandbox.create(client, name="first"), Sandbox.create(client)
    process = first.spawn("cat")
    other = second.spawn(str(sleeper))
    sleeper.wait_running()

    failure = second.fail("process_kill", process=process)
    assert failure.code == "not_found" and 'Pass sandbox: "first"' in failure.text
    assert second.call("process_read", process=other, wait_seconds=0)["status"] == "running"


def test_of_many_sandboxes_the_newest_are_offered(new_instance):
    instance = new_instance()
    client = instance.connect()
    for number in range(21):
        Sandbox.create(client, name=f"n{number}")
    said = instance.run("exec", "other", "true").stderr
    assert "Existing: n1, " in said and "n20 and 1 more (see `paddock ls`)" in said


def test_wait_for_sees_a_servers_first_line(sandbox):
    for _ in range(20):
        assert sandbox.expect(sandbox.spawn("echo ready; cat"), "ready")["stdout"] == "ready\n"
    sandbox.expect(sandbox.spawn("python3 -m http.server 8000"), "Serving")


def test_a_ttl_that_has_passed_is_refused(sandbox):
    sandbox.run("sleep 0.1")
    failure = sandbox.fail("sandbox_update", ttl_minutes=0.001)
    assert failure.code == "invalid_argument" and "from the creation" in failure.text
    assert sandbox.info()["ttl_minutes"] == 0


def test_a_tool_with_its_verb_first_is_recognised(instance):
    assert 'Did you mean "file_read"' in instance.run("call", "read_file", "{}").stderr


def test_a_narrower_policy_is_not_escaped_through_a_sandbox_that_runs_already(instance, sandbox):
    small = instance.write("small.json", {"limits": {"memory_mb": 128}})
    client = instance.connect("--policy", small)
    Sandbox(client, sandbox.id).fail("exec", command="true")
    assert Sandbox.create(client).run("echo ok") == "ok\n"


def test_a_policy_as_notepad_names_it_is_not_passed_over(new_instance):
    instance = new_instance()
    instance.write(instance.home / "policies" / "standard.json.txt", {})
    assert "Rename" in instance.run("call", "sandbox_list").stderr


def test_a_home_with_a_tilde_is_in_the_users_home(new_instance):
    instance = new_instance()
    env = {"HOME": str(instance.scratch), "PADDOCK_HOME": "~/home"}
    assert instance.run("call", "sandbox_list", env=env).returncode == 0
    eventually(instance.socket.exists, "the socket")
    assert not (instance.work / "~").exists()


@pytest.mark.modes("rootless")
def test_an_archive_of_another_users_files_unpacks(sandbox):
    sandbox.run("echo a > f && tar --owner=1000 --group=1000 -cf x.tar f && tar xf x.tar")


def test_a_tilde_in_cwd_is_the_home(sandbox):
    assert sandbox.run("mkdir -p src; pwd", cwd="~") == "/root\n"
    assert sandbox.run("pwd", cwd="~/src") == "/root/src\n"


def test_a_script_from_windows_is_not_called_missing(sandbox):
    sandbox.call("file_write", path="w.sh", content="#!/bin/sh\r\necho hi\r\n", mode="755")
    assert "Windows line ending" in sandbox.call("exec", argv=["./w.sh"])["stderr"]


@pytest.mark.modes("system")
def test_any_user_can_write_where_it_starts(sandbox):
    sandbox.run("touch mine", user="user")
