"""`exec`: what goes into a command, and what comes out."""

import re

import pytest
from harness import Sandbox, eventually
from harness.host import proc_status


@pytest.mark.core
def test_output_is_exact_and_the_exit_code_has_its_own_field(sandbox):
    done = sandbox.exec(r"printf 'a\n\nb'; printf oops >&2; exit 3")
    assert (done["stdout"], done["stderr"]) == ("a\n\nb", "oops")
    assert (done["status"], done["exit_code"]) == ("exited", 3)
    assert (done["total_bytes"], done["cursor"], done["truncated"]) == (8, 8, False)
    assert done["sandbox"] == sandbox.id
    assert re.fullmatch(r"p\d+\.\d+-\w{4}", done["process"])


def test_the_text_block_is_complete_alone(sandbox):
    result = sandbox.result("exec", command="echo to-stdout; echo to-stderr >&2; exit 37")
    assert not result.get("isError")
    for fact in ("to-stdout", "to-stderr", "37"):
        assert fact in result["content"][0]["text"]

    running = sandbox.result("exec", command="cat", background=True)
    assert running["structuredContent"]["process"] in running["content"][0]["text"]


def test_a_command_is_root_in_the_workspace_under_bash(sandbox):
    assert sandbox.run('echo "$(id -u) $PWD $HOME ${BASH_VERSION:+bash}"') == (
        "0 /workspace /root bash\n"
    )


def test_a_child_that_keeps_stdout_open_does_not_hold_up_the_result(sandbox, sleeper):
    child = f"until [ -e go ]; do sleep 0.05; done; echo late; exec {sleeper}"
    done = sandbox.exec(f"({child}) & echo $!")
    assert (done["status"], done["exit_code"]) == ("exited", 0)

    sandbox.run(f"kill -0 {int(done['stdout'])} && touch go")
    sleeper.wait_running()
    assert sandbox.run("echo next") == "next\n"
    late = eventually(lambda: sandbox.call("process_read", process=done["process"])["stdout"])
    assert late == "late\n"


def test_without_stdin_the_input_ends_at_once(sandbox):
    assert sandbox.run("cat") == ""


def test_stdin_arrives_whole(sandbox):
    assert sandbox.run("od -An -tx1", stdin="a\0é\r\n").split() == "61 00 c3 a9 0d 0a".split()
    assert sandbox.run("wc -c", stdin="x" * 5_000_000) == "5000000\n"


def test_stdin_that_is_never_read_does_no_harm(sandbox):
    assert sandbox.run("echo done", stdin="x" * 5_000_000) == "done\n"


def test_argv_runs_without_a_shell(sandbox):
    done = sandbox.call("exec", argv=["printf", "[%s]", "$HOME", "a b", "", "*"])
    assert done["stdout"] == "[$HOME][a b][][*]"


def test_a_missing_program_is_named(sandbox):
    done = sandbox.exec("no-such-program")
    assert done["exit_code"] == 127 and "no-such-program" in done["stderr"]
    result = sandbox.result("exec", argv=["no-such-program"])
    assert result.get("isError") or result["structuredContent"]["exit_code"] == 127
    assert "no-such-program" in result["content"][0]["text"]


@pytest.mark.parametrize("arguments", [{}, {"command": "true", "argv": ["true"]}])
def test_exactly_one_of_command_and_argv_is_needed(sandbox, arguments):
    error = sandbox.fail("exec", **arguments)
    assert error.code == "invalid_argument" and "command" in error.text


def test_cwd_is_absolute_or_starts_at_the_workspace(sandbox):
    sandbox.run("mkdir sub")
    assert sandbox.run("pwd", cwd="sub") == "/workspace/sub\n"
    assert sandbox.run("pwd", cwd="/tmp") == "/tmp\n"
    assert "nowhere" in sandbox.fail("exec", command="pwd", cwd="nowhere").text


def test_the_env_of_exec_overrides_that_of_the_sandbox(client):
    sandbox = Sandbox.create(client, env={"A": "create", "B": "create"})
    assert sandbox.run('echo "$A $B $C"', env={"B": "exec", "C": "exec"}) == "create exec exec\n"
    assert sandbox.run('echo "$A $B ${C-unset}"') == "create create unset\n"


def test_a_login_shell_reads_the_profile(sandbox):
    sandbox.run("echo 'export FROM_PROFILE=yes' > ~/.bash_profile")
    assert sandbox.run('echo "${FROM_PROFILE-no}"') == "no\n"
    assert sandbox.run('echo "${FROM_PROFILE-no}"', login=True) == "yes\n"


@pytest.mark.modes("system", "rootless-subuids")
def test_a_command_can_run_as_another_user(sandbox):
    assert sandbox.run("id -un", user="nobody") == "nobody\n"
    assert sandbox.run("id -u", user="1234") == "1234\n"
    assert sandbox.exec("touch /etc/mine", user="nobody")["exit_code"] == 1
    assert "stranger" in sandbox.fail("exec", command="id", user="stranger").text


def test_signals_start_at_their_defaults(sandbox):
    masks = sandbox.call("exec", argv=["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])
    assert masks["stdout"].split()[1::2] == ["0" * 16] * 2


def test_a_command_that_a_signal_ends_is_killed(sandbox):
    done = sandbox.exec("kill -KILL $$")
    assert (done["status"], done["exit_code"]) == ("killed", 137)


def test_a_command_outlasts_wait_seconds(sandbox):
    started = sandbox.exec("until [ -e go ]; do sleep 0.05; done; echo end", wait_seconds=0.1)
    assert started["status"] == "running" and "exit_code" not in started
    sandbox.run("touch go")
    done = sandbox.finish(started["process"])
    assert (done["status"], done["exit_code"], done["stdout"]) == ("exited", 0, "end\n")


def test_a_timeout_kills_every_descendant_and_frees_the_port(mode, sandbox, sleeper):
    bind = "import socket, time; s = socket.create_server(('127.0.0.1', 8000))"
    listen = f'setsid python3 -c "{bind}; time.sleep(9999)"'
    seconds = 30 if mode.vms else 5
    process = sandbox.spawn(f"{sleeper} & {sleeper} & ({listen} &); wait", timeout_seconds=seconds)
    sleeper.wait_running(2)
    eventually(lambda: sandbox.info()["ports"] == [8000], "the listener")

    assert sandbox.finish(process)["status"] == "timed_out"
    sleeper.wait_gone()
    eventually(lambda: sandbox.info()["ports"] == [], "the port to be free")
    sandbox.run(f'python3 -c "{bind}"')


def test_a_timeout_keeps_the_output_and_spares_other_commands(sandbox, sleeper):
    other = sandbox.spawn(str(sleeper))
    done = sandbox.exec("trap '' TERM; echo before; sleep 9999", timeout_seconds=2)
    assert (done["status"], done["stdout"]) == ("timed_out", "before\n")
    assert sandbox.call("process_read", process=other)["status"] == "running"


def test_long_output_keeps_its_head_and_tail(sandbox):
    done = sandbox.exec("seq 100000", max_bytes=1000)
    assert done["truncated"] and done["total_bytes"] == 588_895
    assert done["stdout"].startswith("1\n2\n") and done["stdout"].endswith("\n100000\n")
    assert len(done["stdout"]) < 1300


def test_a_flood_on_stdout_does_not_hide_stderr(sandbox):
    done = sandbox.exec("seq 100000; echo the-real-error >&2; seq 100000")
    assert done["stderr"] == "the-real-error\n"


def test_output_is_never_cut_inside_a_character(sandbox):
    done = sandbox.exec("printf '€%.0s' $(seq 1000)", max_bytes=101)
    assert done["truncated"] and "\ufffd" not in done["stdout"] and "replaced" not in done


def test_600_mb_without_a_newline_takes_bounded_memory(new_instance):
    instance = new_instance()
    sandbox = Sandbox.create(instance.connect())
    done = sandbox.exec(r"printf HEAD; head -c 600000000 /dev/zero | tr '\0' x; printf TAIL")

    assert (done["exit_code"], done["total_bytes"], done["truncated"]) == (0, 600_000_008, True)
    assert re.fullmatch(r"HEADx+[^x].*[^x]x+TAIL", done["stdout"], re.DOTALL), "no mark at the cut"
    assert len(done["stdout"]) < 11_000

    init_peak_kb = int(sandbox.run("grep VmHWM /proc/1/status").split()[1])
    assert init_peak_kb < 32_000
    for pid in (instance.status()["daemon_pid"], sandbox.client.process.pid):
        assert int(proc_status(pid)["VmHWM"][0]) < 64_000

    middle = sandbox.call("process_read", process=done["process"], cursor=100_000_000)
    assert middle["dropped_bytes"] > 400_000_000


@pytest.mark.parametrize("printed", [r"a\0b", r"a\377b", r"a\303b"])
def test_bytes_that_are_not_text_are_replaced_and_flagged(sandbox, printed):
    done = sandbox.exec(f"printf '{printed}'")
    assert (done["stdout"], done["replaced"], done["total_bytes"]) == ("a\ufffdb", True, 3)


def test_valid_text_is_not_flagged(sandbox):
    done = sandbox.exec("printf 'é 日本語 🐎 \ufffd'")
    assert done["stdout"] == "é 日本語 🐎 \ufffd" and "replaced" not in done
