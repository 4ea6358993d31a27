"""Any of Paddock's processes may die while sandboxes live."""

import os
import signal

import pytest
from harness import Sandbox, eventually
from harness.host import is_alive

each_role = pytest.mark.parametrize("role", ["daemon", "launcher"])


@pytest.mark.core
@pytest.mark.storage
@each_role
def test_sandboxes_commands_and_output_are_found_after_a_kill(new_instance, sleeper, role):
    instance = new_instance()
    sandbox = Sandbox.create(instance.connect(), name="web", env={"KEPT": "env"})
    sandbox.run("echo file > file; cd /tmp", shell="main")
    ended = sandbox.exec("echo old; exit 4")["process"]
    running = sandbox.spawn(f"echo before; {sleeper} & cat")
    pids = sleeper.wait_running()
    sandbox.client.close()

    killed = instance.kill(role)

    sandbox = Sandbox(instance.connect(), "web")
    sandbox.call("process_write", process=running, input="after\n")
    read = sandbox.expect(running, "after\n", cursor=0)
    assert (read["status"], read["stdout"]) == ("running", "before\nafter\n")
    assert "restarted" not in read and sleeper.pids() == pids
    read = sandbox.call("process_read", process=ended, cursor=0)
    assert (read["exit_code"], read["stdout"]) == (4, "old\n")
    assert sandbox.run("echo $KEPT $PWD $(< /workspace/file)", shell="main") == "env /tmp file\n"
    assert instance.status()[f"{role}_pid"] != killed

    assert Sandbox.create(sandbox.client).run("echo new") == "new\n"
    sandbox.control("stop")
    sleeper.wait_gone()
    assert sandbox.run("cat file") == "file\n"


@pytest.mark.core
@each_role
def test_a_call_in_flight_is_answered_and_runs_once(new_instance, sleeper, role):
    instance = new_instance()
    sandbox = Sandbox.create(instance.connect())
    command = f"echo run >> runs; echo before; {sleeper}; echo after"
    waiting = sandbox.begin("exec", command=command, wait_seconds=9999)
    sleeper.wait_running()

    instance.kill(role)

    sandbox.run("pkill -x sleep")
    done = waiting.value()
    assert (done["exit_code"], done["stdout"]) == (0, "before\nafter\n")
    assert sandbox.run("cat runs") == "run\n"


@each_role
def test_a_connection_keeps_its_session(new_instance, role):
    instance = new_instance()
    client = instance.connect("--tools", "core", revision="2025-06-18")
    tools = client.request("tools/list")
    Sandbox.create(client)
    instance.kill(role)
    assert client.request("tools/list") == tools
    assert client.fail("exec", command="true").code == "invalid_argument"


@each_role
def test_calls_that_race_with_a_kill_each_happen_once(new_instance, role):
    instance = new_instance()
    client = instance.connect()
    sandbox = Sandbox.create(client)
    pid = instance.status()[f"{role}_pid"]
    creates, execs = [], []
    for number in range(30):
        creates.append(client.begin("sandbox_create"))
        execs.append(sandbox.begin("exec", command=f"echo {number} >> runs"))
    creates[10].value()
    os.kill(pid, signal.SIGKILL)

    made = {create.value()["sandbox"] for create in creates}
    assert [call.value()["exit_code"] for call in execs] == [0] * 30
    assert sorted(map(int, sandbox.run("cat runs").split())) == list(range(30))
    listed = {entry["sandbox"] for entry in client.call("sandbox_list")["sandboxes"]}
    assert len(made) == 30 and listed == made | {sandbox.id}
    for id in made:
        Sandbox(client, id).run("true")


def test_a_killed_launcher_takes_the_daemon_along_while_commands_go_on(new_instance, sleeper):
    instance = new_instance()
    sandbox = Sandbox.create(instance.connect())
    process = sandbox.spawn(f"{sleeper}; seq 100000; {sleeper} & {sleeper}")
    (first,) = sleeper.wait_running()
    sandbox.client.close()
    daemon = instance.status()["daemon_pid"]
    instance.kill("launcher")
    eventually(lambda: not is_alive(daemon), "the daemon to die")

    os.kill(first, signal.SIGKILL)
    sleeper.wait_running(2)  # it wrote far more than a pipe holds, with no daemon to read it
    read = Sandbox(instance.connect(), sandbox.id).call("process_read", process=process)
    assert read["total_bytes"] >= 588_895


@pytest.mark.core
@each_role
def test_states_and_limits_outlive_a_kill(new_instance, role):
    instance = new_instance()
    client = instance.connect()
    paused, stopped, deleted = (Sandbox.create(client, memory_mb=64) for _ in range(3))
    process = paused.spawn("cat")
    paused.control("pause")
    stopped.control("stop")
    deleted.call("sandbox_delete")

    instance.kill(role)

    states = [(e["sandbox"], e["state"]) for e in client.call("sandbox_list")["sandboxes"]]
    assert states == [(paused.id, "paused"), (stopped.id, "stopped")]
    paused.call("process_write", process=process, input="awake")
    paused.expect(process, "awake")
    for sandbox in (paused, stopped):
        sandbox.prove_contained(memory_mb=64)
        assert sandbox.exec("python3 -c \"b'x' * (128 << 20)\"")["exit_code"] != 0


def test_a_sandbox_whose_init_is_killed_starts_again_and_says_so(sandbox, sleeper):
    sandbox.run("echo kept > file")
    sandbox.spawn(str(sleeper))
    pid = sleeper.find_init()
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid), "init to die")

    done = sandbox.exec("cat file")
    assert (done["stdout"], done["restarted"]) == ("kept\n", True)


@pytest.mark.core
@pytest.mark.storage
def test_shutdown_stops_everything_and_a_restart_finds_the_files(new_instance, sleeper):
    instance = new_instance()
    sandbox = Sandbox.create(instance.connect(), name="web", labels={"a": "1"})
    sandbox.run("echo kept > file")
    sandbox.spawn(str(sleeper))
    sleeper.wait_running()
    sandbox.client.close()
    status = instance.status()

    instance.shutdown()
    assert sleeper.pids() == [] and not instance.socket.exists()
    assert not is_alive(status["daemon_pid"]) and not is_alive(status["launcher_pid"])

    sandbox = Sandbox(instance.connect(), "web")
    assert (sandbox.info()["state"], sandbox.info()["labels"]) == ("stopped", {"a": "1"})
    done = sandbox.exec("cat file")
    assert (done["stdout"], done["restarted"]) == ("kept\n", True)


def test_a_launcher_that_is_terminated_leaves_sandboxes_for_the_next(new_instance, sleeper):
    instance = new_instance()
    sandbox = Sandbox.create(instance.connect())
    process = sandbox.spawn(str(sleeper))
    launcher = instance.status()["launcher_pid"]
    os.kill(launcher, signal.SIGTERM)
    eventually(lambda: not is_alive(launcher), "the launcher to exit")
    assert sandbox.call("process_read", process=process)["status"] == "running"


def test_clients_that_start_together_share_one_daemon(new_instance):
    instance = new_instance()
    calls = [instance.connect().begin("exec", command="true") for _ in range(6)]
    assert len({call.value()["sandbox"] for call in calls}) == 1
