"""Steps, their checkpoints, and sandbox_rollback."""

import pytest
from harness import Sandbox, eventually
from harness.census import census, furnish

system_only = pytest.mark.modes("system")
both_back_ends = pytest.mark.modes("system", "system-folders")


def write(sandbox, text, path="file"):
    return sandbox.call("file_write", path=path, content=text)["step"]


def read(sandbox, path="file"):
    return sandbox.call("file_read", path=path)["content"]


def roll_back(sandbox, step):
    return sandbox.call("sandbox_rollback", step=step)


def fill(sandbox, megabytes, path="big"):
    return sandbox.exec(f"head -c {megabytes}M /dev/zero > {path}")


@system_only
def test_each_call_that_can_change_files_is_a_step(sandbox):
    assert write(sandbox, "a") == 1
    assert read(sandbox) == "a"
    assert sandbox.call("file_edit", path="file", old_text="a", new_text="b")["step"] == 2
    result = sandbox.result("exec", command="true")
    assert result["structuredContent"]["step"] == 3 and "step 3" in result["content"][0]["text"]
    assert sandbox.info()["step"] == 3


@pytest.mark.core
@pytest.mark.storage
def test_a_deleted_workspace_comes_back_whole(sandbox):
    sandbox.call("sandbox_update", undo=True)  # not the default on btrfs before Linux 6.7
    sandbox.prove_contained()
    furnish(sandbox)
    before = census(sandbox, "/workspace")
    assert before["/workspace/src/a"] == before["/workspace/hard"]
    assert ["user.kept", "0001"] in before["/workspace/hard"]

    step = sandbox.exec("rm -rf /workspace")["step"]
    sandbox.fail("file_read", path="/workspace/hard")
    roll_back(sandbox, step - 1)
    assert census(sandbox, "/workspace") == before


@both_back_ends
def test_deleted_programs_come_back(sandbox):
    sandbox.prove_contained()
    sandbox.run("echo mine > /usr/sbin/mine && mv /usr/games /usr/sbin/moved")
    before = census(sandbox, "/usr/sbin")
    step = sandbox.exec("rm -rf /usr/bin /usr/sbin")["step"]
    sandbox.fail("exec", command="true")
    roll_back(sandbox, step - 1)
    assert census(sandbox, "/usr/sbin") == before


@pytest.mark.storage
def test_a_rollback_is_undone_like_any_step(sandbox):
    first, second = write(sandbox, "one"), write(sandbox, "two")
    back = roll_back(sandbox, first)
    assert (read(sandbox), back["undo_step"], back["step"]) == ("one", second, second + 1)
    assert roll_back(sandbox, 0)["undo_step"] == back["step"]
    assert sandbox.run("ls") == ""
    roll_back(sandbox, back["undo_step"])
    assert read(sandbox) == "two"


@system_only
def test_a_rollback_says_which_processes_it_ended(sandbox, sleeper):
    process = sandbox.spawn(f"exec {sleeper}")
    sandbox.run(f"nohup {sleeper} >/dev/null 2>&1 &")
    back = roll_back(sandbox, 0)
    assert back["ended"] == [{"process": process, "command": f"exec {sleeper}"}]
    assert back["ended_count"] == 2
    assert sandbox.info()["usage"]["processes"] == 0
    assert roll_back(sandbox, 0)["ended"] == []


@both_back_ends
def test_what_changes_between_calls_is_a_step_of_its_own(sandbox):
    started = sandbox.exec(
        "sleep 0.5; echo late > file; echo done; sleep 9999", background=True, wait_seconds=0
    )
    sandbox.expect(started["process"], "done")
    removal = sandbox.exec("rm file")["step"]
    roll_back(sandbox, removal - 1)
    assert read(sandbox) == "late\n"


@system_only
def test_a_command_that_is_under_way_ends_with_the_rollback(sandbox):
    sandbox.begin("exec", command="echo half > file; sleep 9999")
    eventually(lambda: sandbox.call("file_list")["entries"], "the command to begin")
    assert sandbox.fail("sandbox_rollback", step=1).code == "conflict"
    roll_back(sandbox, 0)
    assert sandbox.run("ls") == ""
    roll_back(sandbox, 1)
    assert read(sandbox) == "half\n"


@system_only
def test_a_stopped_sandbox_stays_stopped(sandbox):
    first = write(sandbox, "one")
    write(sandbox, "two")
    sandbox.control("stop")
    roll_back(sandbox, first)
    assert sandbox.info()["state"] == "stopped"
    assert read(sandbox) == "one"


@system_only
def test_a_bad_target_changes_nothing(sandbox, sleeper):
    write(sandbox, "kept")
    process = sandbox.spawn(str(sleeper))
    for arguments, code, mention in [
        ({}, "invalid_argument", "latest step is 2"),
        ({"step": 1, "snapshot": "a"}, "invalid_argument", "either"),
        ({"step": 99}, "not_found", "latest is 2"),
        ({"snapshot": "none"}, "not_found", '"none"'),
    ]:
        failure = sandbox.fail("sandbox_rollback", **arguments)
        assert failure.code == code and mention in failure.text
    assert read(sandbox) == "kept"
    assert sandbox.call("process_read", process=process, wait_seconds=0)["status"] == "running"


@system_only
def test_with_undo_off_only_creation_is_kept(client):
    sandbox = Sandbox.create(client, undo=False)
    step = write(sandbox, "one")
    write(sandbox, "two")
    assert "undo is off" in sandbox.fail("sandbox_rollback", step=step).text
    back = roll_back(sandbox, 0)
    assert sandbox.run("ls") == ""
    roll_back(sandbox, back["undo_step"])
    assert read(sandbox) == "two"

    sandbox.call("sandbox_update", undo=True)
    step = write(sandbox, "three")
    write(sandbox, "four")
    roll_back(sandbox, step)
    assert read(sandbox) == "three"


@system_only
def test_old_checkpoints_make_way(sandbox):
    steps = [write(sandbox, str(n)) for n in range(110)]
    eventually(lambda: sandbox.info()["oldest_step"] > 5, "the oldest to go")
    assert "Steps that are kept: 0, " in sandbox.fail("sandbox_rollback", step=steps[0]).text
    roll_back(sandbox, steps[20])
    assert read(sandbox) == "20"


@both_back_ends
@pytest.mark.parametrize("end", ["daemon", "launcher", "shutdown"])
def test_steps_outlive_the_daemon(new_instance, end):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect())
    write(sandbox, "one")
    idle = [sandbox.exec("true")["step"] for _ in range(3)]
    last = write(sandbox, "two")
    sandbox.run("true")
    instance.shutdown() if end == "shutdown" else instance.kill(end)

    sandbox = Sandbox(instance.connect(), sandbox.id)
    assert write(sandbox, "three") > last
    for step, text in ((last, "two"), (idle[1], "one")):
        roll_back(sandbox, step)
        assert read(sandbox) == text


@system_only
def test_a_daemon_that_dies_during_a_step_mixes_up_no_files(new_instance):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect())
    first = write(sandbox, "kept")
    idle = sandbox.exec("true")["step"]
    late = "until [ -e /dev/shm/go ]; do sleep 0.05; done; echo late > late; sleep 9999"
    sandbox.begin("exec", command=f"rm file; {late}")
    eventually(lambda: not sandbox.call("file_list")["entries"], "the command to begin")
    instance.kill("daemon")

    sandbox = Sandbox(instance.connect(), sandbox.id)
    sandbox.run("touch /dev/shm/go")
    eventually(lambda: sandbox.call("file_list")["entries"], "the command to go on")
    back = roll_back(sandbox, first)
    if not sandbox.result("sandbox_rollback", step=idle).get("isError"):
        assert read(sandbox) == "kept"
    roll_back(sandbox, back["undo_step"])
    assert sandbox.run("ls") == "late\n"


# --- room ----------------------------------------------------------------------------------------


@both_back_ends
def test_history_stays_within_the_quota(client):
    sandbox = Sandbox.create(client, disk_mb=48)
    for number in range(10):
        done = sandbox.exec(f"head -c 10M /dev/urandom > big && echo {number} > file")
        assert done["exit_code"] == 0, done
        assert sandbox.info()["usage"]["disk_mb"] <= 48
    assert sandbox.info()["usage"]["history_mb"] > 9
    roll_back(sandbox, done["step"] - 1)
    assert read(sandbox) == "8\n"


@system_only
def test_deleted_files_leave_their_room_at_once_and_the_limit_holds(client):
    sandbox = Sandbox.create(client, disk_mb=64)
    sandbox.prove_contained(disk_mb=64)
    for _ in range(3):
        assert fill(sandbox, 50)["exit_code"] == 0
        assert "quota exceeded" in fill(sandbox, 24, "more")["stderr"]
        sandbox.run("rm big more")


@pytest.mark.storage
def test_a_full_disk_is_rolled_back(client):
    sandbox = Sandbox.create(client, disk_mb=16)
    sandbox.prove_contained(disk_mb=16)
    step = write(sandbox, "kept")
    assert fill(sandbox, 24)["exit_code"] != 0
    roll_back(sandbox, step)
    assert sandbox.run("ls") == "file\n"
    assert fill(sandbox, 12)["exit_code"] == 0


@system_only
def test_what_only_a_snapshot_has_takes_no_room_from_its_source(client):
    sandbox = Sandbox.create(client, disk_mb=64)
    for name in ("a", "b", "c"):
        assert fill(sandbox, 48)["exit_code"] == 0
        sandbox.call("snapshot_create", name=name)
        sandbox.run("rm big")


@system_only
def test_deleted_snapshots_leave_no_room_behind(client):
    sandbox = Sandbox.create(client, disk_mb=32)
    sandbox.prove_contained(disk_mb=32)
    assert fill(sandbox, 24)["exit_code"] == 0
    for _ in range(5):
        sandbox.call("snapshot_create", name="brief")
        client.call("catalog_delete", kind="snapshot", name="brief")

    # Deleted files that are still open look like history.
    hide = "exec 3>hidden; rm hidden; sleep 9999 &>/dev/null & head -c 6M /dev/zero >&3"
    hidden = sum(sandbox.exec(hide)["exit_code"] == 0 for _ in range(12))
    assert 24 + 6 * hidden <= 2 * 32


@system_only
def test_what_a_fork_inherits_counts_against_its_limit(client):
    sandbox = Sandbox.create(client, disk_mb=64)
    assert fill(sandbox, 48)["exit_code"] == 0
    fork = Sandbox(client, sandbox.call("sandbox_fork")["sandboxes"][0])
    fork.prove_contained(disk_mb=64)
    assert "quota exceeded" in fill(fork, 32, "more")["stderr"]
    fork.run("rm big more")
    assert fill(fork, 48)["exit_code"] == 0
