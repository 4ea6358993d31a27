"""Commands that go on: `process_read`, `process_write` and `process_kill`."""

import shlex

import pytest
from harness import Sandbox, eventually


def test_reads_go_on_from_where_the_last_ended(sandbox):
    process = sandbox.spawn("cat")
    for line in ("one\n", "two\n"):
        written = sandbox.call("process_write", process=process, input=line)
        assert (written["written_bytes"], written["closed"]) == (4, False)
        assert sandbox.expect(process, line)["stdout"] == line

    assert sandbox.call("process_write", process=process, close=True)["closed"]
    done = sandbox.finish(process)
    assert (done["status"], done["exit_code"], done["stdout"]) == ("exited", 0, "")
    assert sandbox.call("process_read", process=process, cursor=0)["stdout"] == "one\ntwo\n"


def test_a_cursor_pages_through_all_output(sandbox):
    done = sandbox.exec("seq 50000")
    text, cursor = "", 0
    while cursor < done["total_bytes"]:
        page = sandbox.call("process_read", process=done["process"], cursor=cursor, max_bytes=30000)
        assert cursor < page["cursor"] <= cursor + 30000
        text, cursor = text + page["stdout"], page["cursor"]
    assert text == "".join(f"{n}\n" for n in range(1, 50001))


def test_wait_for_finds_text_that_comes_in_pieces(sandbox):
    process = sandbox.spawn("read; printf 'server is re'; read; printf 'ady'; read")
    sandbox.call("process_write", process=process, input="\n")
    sandbox.expect(process, "is re")
    waiting = sandbox.begin("process_read", process=process, cursor=0, wait_for="is ready")
    sandbox.call("process_write", process=process, input="\n")
    read = waiting.value()
    assert (read["matched"], read["status"], read["stdout"]) == (True, "running", "server is ready")


def test_wait_for_gives_up_at_the_end_of_the_wait_or_of_the_command(sandbox):
    process = sandbox.spawn("cat")
    read = sandbox.call("process_read", process=process, wait_for="never", wait_seconds=0.1)
    assert (read["matched"], read["status"]) == (False, "running")

    sandbox.call("process_write", process=process, close=True)
    read = sandbox.finish(process, wait_for="never")
    assert (read["matched"], read["status"]) == (False, "exited")


def test_a_large_input_reaches_a_command_whole(sandbox):
    process = sandbox.spawn("wc -c")
    written = sandbox.call("process_write", process=process, input="x" * 5_000_000, close=True)
    assert written["written_bytes"] == 5_000_000
    assert sandbox.finish(process)["stdout"] == "5000000\n"


def test_writing_to_a_command_that_ended_is_an_error(sandbox):
    process = sandbox.exec("true")["process"]
    assert sandbox.fail("process_write", process=process, input="x").code == "conflict"


@pytest.mark.core
def test_kill_reaches_all_that_a_command_started(sandbox, sleeper):
    process = sandbox.spawn(f"{sleeper} & (setsid {sleeper} &); wait")
    sleeper.wait_running(2)
    assert sandbox.call("process_kill", process=process)["signalled"] >= 3
    sleeper.wait_gone()
    assert sandbox.finish(process)["status"] == "killed"


def test_kill_follows_an_ignored_term_with_kill(sandbox, sleeper):
    process = sandbox.spawn(f"trap '' TERM; {sleeper}")
    sleeper.wait_running()
    killed = sandbox.call("process_kill", process=process)
    assert (killed["status"], killed["exit_code"]) == ("killed", 137)


@pytest.mark.parametrize("signal", ["USR1", "SIGUSR1", "10"])
def test_kill_sends_the_named_signal(sandbox, signal):
    # bash puts off a trap whose signal comes just before `read` blocks, until that returns.
    wait = "until read -t 0.1; do :; done"
    process = sandbox.spawn(f"trap 'echo caught; exit 5' USR1; echo ready; {wait}")
    sandbox.expect(process, "ready", cursor=0)
    sandbox.call("process_kill", process=process, signal=signal)
    done = sandbox.finish(process)
    assert (done["exit_code"], done["stdout"]) == (5, "caught\n")


def test_an_unknown_signal_is_refused(sandbox):
    process = sandbox.spawn("cat")
    for signal in ("BOGUS", "?"):
        error = sandbox.fail("process_kill", process=process, signal=signal)
        assert error.code == "invalid_argument" and signal in error.text


def test_a_background_command_without_its_program_has_ended_at_once(sandbox):
    sandbox.call("file_write", path="plain", content="")
    for program, code in [("nonesuch", 127), ("./nonesuch", 127), ("./plain", 126)]:
        done = sandbox.call("exec", argv=[program], background=True)
        assert (done["status"], done["exit_code"]) == ("exited", code) and program in done["stderr"]
    assert (
        sandbox.call("exec", argv=["sh", "-c", "exit 127"], background=True)["status"] == "running"
    )


def test_killing_a_command_that_ended_reports_its_end(sandbox):
    killed = sandbox.call("process_kill", process=sandbox.exec("exit 4")["process"])
    assert (killed["status"], killed["exit_code"], killed["signalled"]) == ("exited", 4, 0)


@pytest.mark.parametrize("tool", ["process_read", "process_write", "process_kill"])
def test_an_unknown_process_is_not_found(sandbox, tool):
    arguments = {"input": "x"} if tool == "process_write" else {}
    for process in (f"p1.999-{sandbox.id[-4:]}", "p1.1", "42"):
        assert sandbox.fail(tool, process=process, **arguments).code == "not_found"


def test_a_process_of_an_earlier_instance_is_never_mistaken_for_a_new_one(sandbox):
    old = sandbox.spawn("cat")
    sandbox.control("stop")
    assert sandbox.spawn("cat") != old
    assert sandbox.fail("process_read", process=old).code == "not_found"


def test_losing_the_connection_does_not_kill_a_command(instance, sandbox, sleeper):
    sandbox.begin("exec", command=f"echo early; {sleeper}")
    pids = sleeper.wait_running()
    sandbox.client.drop()

    again = Sandbox(instance.connect(), sandbox.id)
    (listed,) = again.info()["processes"]
    assert again.expect(listed["process"], "early", cursor=0)["status"] == "running"
    assert sleeper.pids() == pids


def test_info_lists_commands_and_listening_ports(sandbox):
    ended = sandbox.exec("exit 2")["process"]
    server = sandbox.spawn("python3 -m http.server --bind 127.0.0.1 8123")
    eventually(lambda: sandbox.info()["ports"] == [8123], "the server to listen")

    first, second = sandbox.info()["processes"]
    assert (first["process"], first["status"]) == (server, "running")
    assert "http.server" in first["command"]
    assert (second["process"], second["status"], second["exit_code"]) == (ended, "exited", 2)


def test_orphans_are_reaped(sandbox):
    sandbox.run("for n in $(seq 20); do (true &); done")
    eventually(lambda: "Z" not in sandbox.run("ps -eo state="), "the zombies to go")


def test_a_listed_process_shows_its_arguments_as_a_shell_would_need_them(sandbox):
    argv = ["sh", "-c", "cat > 'a b'", ""]
    sandbox.call("exec", argv=argv, background=True)
    (listed,) = sandbox.call("sandbox_info")["processes"]
    assert shlex.split(listed["command"]) == argv
