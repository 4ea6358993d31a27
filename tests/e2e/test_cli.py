"""The `paddock` command: its help, how it finds and starts the daemon, and each subcommand."""

import fcntl
import json
import os
import pty
import random
import re
import select
import signal
import struct
import subprocess
import termios
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest
from harness import HANG_SECONDS, TOOLS, Edge, RpcError, Sandbox, eventually
from harness.command import read_until, scripted_daemon, started
from harness.host import is_alive, proc_status, proc_text

ALL_BYTES = random.Random(1).randbytes(3_000_000)
PING = b'{"jsonrpc": "2.0", "id": %d, "method": "ping"}\n'

# For what doesn't depend on the daemon's mode.
one_mode = pytest.mark.modes("rootless")


def sandboxes_of(instance):
    return json.loads(instance.run("call", "sandbox_list").stdout)["sandboxes"]


def checks_of(report):
    return {check["name"]: check for check in report["checks"]}


# --- Help and mistakes ---------------------------------------------------------------------------


@one_mode
def test_every_command_has_help_that_starts_no_daemon(new_instance):
    instance = new_instance()
    overview = instance.run("--help").stdout
    commands = re.findall(r"^  (\S+)  ", overview, re.MULTILINE)
    assert {"install", "mcp", "run", "doctor", "shutdown"} < set(commands)
    assert len(set(commands)) == len(commands)
    for name in commands:
        done = instance.run(name, "--help")
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.startswith(f"Usage: paddock {name}")
        assert instance.run("help", name).stdout == done.stdout
    assert re.fullmatch(r"paddock \d+\.\d+\.\d+\n", instance.run("--version").stdout)
    assert not instance.socket.exists()


@one_mode
@pytest.mark.parametrize(
    "args, code, mention",
    [
        ([], 2, "Usage"),
        (["docter"], 2, '"doctor"'),
        (["--verison"], 2, '"--version"'),
        (["doctor", "--jsno"], 2, "--json?"),
        (["doctor", "--json=1"], 2, "no value"),
        (["doctor", "extra"], 2, '"extra"'),
        (["mcp", "--policy"], 2, "needs a value"),
        (["mcp", "--tools", "some"], 1, "core or all"),
        (["mcp", "--policy", "standrd"], 1, "standard"),
        (["mcp", "--policy", "missing.json"], 1, "missing.json"),
        (["call", "exec", "{"], 1, "not valid JSON"),
        (["call", "exec", "[]"], 1, "object"),
        (["call", "exce"], 1, "exec"),
        (["call", "exce", "--help"], 1, '"exec"'),
        (["run"], 125, "Name a command"),
        (["run", "--memroy", "1g", "true"], 125, "--memory?"),
        (["run", "-x", "true"], 125, "-x"),
        (["run", "-m", "512", "true"], 125, "512m"),
        (["run", "--timeout", "-1", "true"], 125, "30s"),
        (["run", "--cpus", "nan", "true"], 125, "0.5"),
        (["run", "-m", "1t", "true"], 125, "memory_mb"),
        (["run", "echo", "\udcff"], 125, "UTF-8"),
        (["token"], 2, "create, list or revoke"),
        (["token", "lsit"], 2, 'Did you mean "list"?'),
        (["token", "create"], 2, "OWNER"),
        (["token", "create", "a", "--expires", "30"], 2, "30d"),
        (["token", "create", "a", "--expires", "9" * 30 + "d"], 2, "30d"),
        (["token", "create", "a b"], 1, "letters"),
        (["token", "create", "a", "--policy", "standrd"], 1, "standard"),
        (["token", "list", "--admin"], 2, "no --admin"),
        (["token", "revoke"], 2, "--owner"),
        (["token", "revoke", "a", "--owner", "a"], 2, "either"),
        (["token", "revoke", "nobody"], 1, "paddock token list"),
        (["secret", "remove", "A", "--owner", "a b"], 1, "letters"),
        (["setup"], 1, "sudo paddock setup"),
    ],
)
def test_a_mistake_is_explained(instance, args, code, mention):
    done = instance.run(*args)
    assert (done.returncode, done.stdout) == (code, "")
    assert mention in done.stderr


@one_mode
def test_it_links_only_libc_and_jansson(instance):
    listing = instance.run(env={"LD_TRACE_LOADED_OBJECTS": "1"}, uid=os.geteuid()).stdout
    assert set(re.findall(r"(lib\w+)\.so\S* =>", listing)) == {"libc", "libjansson"}


@one_mode
def test_the_daemons_words_are_shown_as_text(new_instance):
    instance = new_instance()
    with scripted_daemon(instance) as accept, started(instance, "call", "exec") as call:
        accept({"error": {"code": "denied", "message": "\x1b[2J\u009b\rno\npaddock: fine"}})
        stderr = call.communicate(timeout=HANG_SECONDS)[1]
    assert stderr == b"paddock: \\x1b[2J\\xc2\\x9b\\x0dno\n  paddock: fine\n"


# --- Starting and stopping the daemon ------------------------------------------------------------


def test_a_daemon_started_on_demand_keeps_nothing_of_its_starter(new_instance):
    def disturb_signals():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    instance = new_instance()
    reader, writer = os.pipe()
    options = {"pass_fds": [writer], "preexec_fn": disturb_signals, "start_new_session": True}
    relative = {"PADDOCK_HOME": "../home"}
    with open(reader, "rb") as inherited, started(instance, "mcp", env=relative, **options) as mcp:
        os.close(writer)
        mcp.stdin.write(PING % 1)
        read_until(mcp.stdout.fileno(), b"\n")
        launcher = instance.status()["launcher_pid"]
        status = proc_status(launcher)
        assert mcp.pid not in (os.getsid(launcher), int(status["PPid"][0]))
        assert not int(status["SigBlk"][0], 16) & 1 << signal.SIGUSR1 - 1
        assert not int(status["SigIgn"][0], 16) & 1 << signal.SIGUSR2 - 1

        os.killpg(mcp.pid, signal.SIGKILL)
        for pipe in (inherited, mcp.stdout, mcp.stderr):
            assert select.select([pipe], [], [], HANG_SECONDS)[0] and pipe.read() == b""
    assert instance.status()["launcher_pid"] == launcher


@one_mode
def test_a_launcher_that_fails_at_start_is_quoted(new_instance):
    instance = new_instance()
    instance.write(instance.home / "paddock.log", "an older line\n")
    (instance.bin / "paddockd").unlink()
    done = instance.run("call", "sandbox_list")
    assert done.returncode == 1
    assert "paddockd is in neither" in done.stderr and "older" not in done.stderr


@one_mode
def test_a_client_waits_for_a_launcher_that_is_going_away(new_instance):
    instance = new_instance()
    with open(instance.write(instance.home / "lock", "")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with started(instance, "call", "sandbox_list") as call:
            eventually(lambda: instance.log().count("already runs") >= 2, "two tries")
            fcntl.flock(lock, fcntl.LOCK_UN)
            assert call.wait(HANG_SECONDS) == 0


@one_mode
def test_the_log_is_kept_bounded(new_instance):
    instance = new_instance()
    instance.status()
    with open(instance.home / "paddock.log", "a") as log:
        log.writelines(f"line {number}\n" for number in range(300_000))
    instance.status()
    old = (instance.home / "paddock.log.old").read_text()
    assert old.startswith("line ") and "line 299999\n" in old and len(old) <= 2**20
    assert "line 299999" not in instance.log()


def test_serve_becomes_the_launcher_and_a_second_is_refused(new_instance):
    instance = new_instance()
    with started(instance, "serve") as serve:
        eventually(instance.socket.exists, "the socket")
        assert instance.status()["launcher_pid"] == serve.pid
        assert instance.run("serve").returncode == 3
        serve.send_signal(signal.SIGINT)
        assert serve.wait(HANG_SECONDS) == 0
    assert not instance.socket.exists()


def test_shutdown_starts_no_daemon_and_returns_once_one_is_gone(new_instance):
    instance = new_instance()
    instance.shutdown()
    assert not (instance.home / "lock").exists()

    status = instance.status()
    instance.shutdown()
    assert not is_alive(status["launcher_pid"]) and not is_alive(status["daemon_pid"])
    assert not instance.socket.exists()


def test_shutdown_stops_the_sandboxes_of_a_killed_launcher(new_instance, sleeper):
    instance = new_instance()
    Sandbox.create(instance.connect()).spawn(str(sleeper))
    sleeper.wait_running()
    instance.kill("launcher")
    instance.shutdown()
    assert not sleeper.pids() and not instance.socket.exists()


def test_an_admin_shuts_a_remote_paddock_down(new_instance, sleeper):
    server, here = new_instance({"spares": 0}), new_instance()
    edge = Edge(server)
    env = {"PADDOCK_TOKEN": edge.token("ops", "--admin")}
    launcher = server.pid("launcher")
    sandbox = Sandbox.create(server.connect())
    sandbox.spawn(str(sleeper))
    sleeper.wait_running()
    sandbox.client.close()

    done = here.run("shutdown", "--url", edge.url, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    assert not sleeper.pids()
    eventually(lambda: not is_alive(launcher), "the launcher to end")
    assert not server.socket.exists() and not (here.home / "lock").exists()


# --- mcp -----------------------------------------------------------------------------------------


@one_mode
def test_the_bridge_answers_for_a_daemon_that_cannot_start_and_recovers(new_instance):
    instance = new_instance()
    instance.write(instance.home / "config.json", '{\n"spares": "many"}')
    client = instance.connect(stderr=DEVNULL)
    client.notify("notifications/initialized")
    with pytest.raises(RpcError, match=r"config\.json.*2.*spares"):
        client.call("sandbox_list")
    [reply] = client.exchange(b"[" + (PING % 77).strip() + b"]")
    assert (reply["id"], reply["error"]["code"]) == (77, -32603)
    assert not client.strays

    instance.write(instance.home / "config.json", {})
    assert client.call("sandbox_list")["sandboxes"] == []


@one_mode
def test_the_bridge_resends_just_the_unanswered_with_its_session(new_instance):
    instance = new_instance()
    with scripted_daemon(instance) as accept, started(instance, "mcp") as mcp:
        mcp.stdin.write(PING % 1 + PING % 2 + PING % 3)
        accept(answer=None)[1].close()
        with accept()[1] as first:
            lines = [first.readline() for _ in range(3)]
            first.write(b"= state\n" + lines[1][:33] + b'{"id": 2}\n' + lines[0][:33] + b'{"cut')

        hello, second = accept()
        with second:
            assert hello["session"] == "state"
            assert [second.readline(), second.readline()] == [lines[0], lines[2]]
            second.write(lines[2][:32] + b"\n" + lines[0][:33] + b'{"id": 1}\n')
        assert mcp.communicate(timeout=HANG_SECONDS) == (b'{"id": 2}\n{"id": 1}\n', b"")
        assert mcp.returncode == 0


@one_mode
def test_the_bridge_gives_up_a_message_that_always_loses_the_daemon(new_instance):
    instance = new_instance()
    with scripted_daemon(instance) as accept, started(instance, "mcp") as mcp:
        mcp.stdin.write(PING % 7)
        for _ in range(5):
            with accept()[1] as connection:
                connection.readline()
        reply = json.loads(mcp.communicate(timeout=HANG_SECONDS)[0])
    assert reply["id"] == 7 and "paddock doctor" in reply["error"]["message"]


@one_mode
def test_an_idle_bridge_leaves_a_stopped_daemon_stopped(new_instance):
    instance = new_instance()
    client = instance.connect()
    client.call("sandbox_list")
    instance.shutdown()
    assert client.close() == 0
    assert not instance.socket.exists()


@one_mode
def test_a_client_may_write_everything_before_it_reads(instance):
    count = 30_000
    with started(instance, "mcp", bufsize=-1) as mcp:
        mcp.stdin.write(b"".join(PING % number for number in range(count)).rstrip())
        mcp.stdin.close()
        assert sorted(json.loads(line)["id"] for line in mcp.stdout) == list(range(count))
        assert mcp.wait(HANG_SECONDS) == 0


@one_mode
def test_a_closed_stdout_ends_the_bridge_quietly(instance):
    with started(instance, "mcp") as mcp:
        mcp.stdout.close()
        assert (mcp.wait(HANG_SECONDS), mcp.stderr.read()) == (0, b"")


@one_mode
def test_a_policy_file_may_be_utf16_and_its_faults_are_placed(instance):
    instance.write("small.json", '{"limits": {"memory_mb": 100}}'.encode("utf-16"))
    client = instance.connect("--policy", "small.json")
    assert "100" in client.fail("sandbox_create", memory_mb=200).text

    instance.write("bad.json", '{\n\n"limts": {}}')
    done = instance.run("mcp", "--policy", "bad.json")
    assert done.returncode == 1 and re.search(r"bad\.json.*3.*limts", done.stderr)


# --- call ----------------------------------------------------------------------------------------


@pytest.mark.core
def test_call_prints_the_result_or_the_error(instance):
    done = instance.run("call", "exec", "-", input='\ufeff{"command": "echo hi; exit 3"}\r\n')
    result = json.loads(done.stdout)
    assert (done.returncode, result["stdout"], result["exit_code"]) == (0, "hi\n", 3)

    done = instance.run("call", "sandbox_info", '{"sandbox": "absent"}')
    assert (done.returncode, done.stdout) == (1, "") and "absent" in done.stderr


@one_mode
def test_call_describes_every_tool(instance):
    listing = instance.run("call").stdout
    assert sorted(re.findall(r"^  (\w+)", listing, re.MULTILINE)) == sorted(TOOLS)
    for name, tool in TOOLS.items():
        described = re.findall(r"^  (\w+)", instance.run("call", name, "-h").stdout, re.MULTILINE)
        assert described == [
            *tool["inputSchema"]["properties"],
            *tool["outputSchema"]["properties"],
        ]


def test_ctrl_c_cancels_a_call(instance, sleeper):
    with started(instance, "call", "exec", json.dumps({"command": str(sleeper)})) as call:
        sleeper.wait_running()
        call.send_signal(signal.SIGINT)
        assert call.wait(HANG_SECONDS) == -signal.SIGINT
    sleeper.wait_gone()


def test_a_call_rides_out_a_killed_launcher(new_instance, sleeper):
    instance = new_instance()
    arguments = {"command": f"echo once; {sleeper}; echo done", "wait_seconds": HANG_SECONDS}
    with started(instance, "call", "exec", json.dumps(arguments)) as call:
        [pid] = sleeper.wait_running()
        instance.kill("launcher")
        os.kill(pid, signal.SIGKILL)
        assert json.loads(call.communicate(timeout=HANG_SECONDS)[0])["stdout"] == "once\ndone\n"


# --- run -----------------------------------------------------------------------------------------


@pytest.mark.core
def test_run_passes_exact_bytes_and_the_exit_code_and_leaves_nothing(instance):
    script = r"cat; printf '\0\377' >&2; exit 42"
    done = instance.run("run", "--", "sh", "-c", script, input=ALL_BYTES, text=False)
    assert (done.returncode, done.stderr) == (42, b"\0\xff")
    assert done.stdout == ALL_BYTES
    eventually(lambda: not sandboxes_of(instance), "the sandbox to go")


def test_run_drops_nothing_for_a_slow_reader(instance):
    with started(instance, "run", "seq", "12000000", bufsize=-1) as run:
        assert run.stdout.readline() == b"1\n"
        eventually(lambda: "poll" in proc_text(run.pid, "wchan"), "the pipe to fill")
        expected = subprocess.run(["seq", "2", "12000000"], stdout=PIPE, check=True).stdout
        same = run.stdout.read() == expected
        assert same and run.wait(HANG_SECONDS) == 0


def test_run_takes_dockers_flags(instance):
    instance.write("vars", "\ufeff# note\r\nA=file\r\n\r\n  B=b=c\r\nC")
    flags = "--rm -i -e A=flag --env-file vars -eD --env=E -w /tmp -u 0".split()
    script = 'echo "$A $B $C $D ${E-unset} $PWD $(id -u)" "$@"'
    done = instance.run("run", *flags, "sh", "-c", script, "sh", "-e", env={"C": "c", "D": "d"})
    assert (done.stdout, done.stderr) == ("flag b=c c d unset /tmp 0 -e\n", "")


def test_run_sets_the_limits(instance, sleeper):
    flags = "--cpus 0.5 -m 128m --disk 1.5G --pids-limit 50".split()
    with started(instance, "run", *flags, "sh", "-c", sleeper):
        sleeper.wait_running()
        [entry] = sandboxes_of(instance)
        limits = Sandbox(instance.connect(), entry["sandbox"]).info()["limits"]
    assert limits == {"cpus": 0.5, "memory_mb": 128, "disk_mb": 1536, "pids": 50}
    sleeper.wait_gone()
    eventually(lambda: not sandboxes_of(instance), "the sandbox to go")


def test_run_reports_how_the_command_ended(instance, sleeper):
    assert instance.run("run", "--timeout", "200ms", "sh", "-c", sleeper).returncode == 124
    assert instance.run("run", "sh", "-c", "kill -9 $$").returncode == 137
    assert instance.run("run", "--image", "example.invalid/absent", "true").returncode == 125
    missing = instance.run("run", "no-such-program")
    assert missing.returncode == 127 and "no-such-program" in missing.stderr


def test_run_ends_when_either_end_of_a_pipeline_does(instance):
    with subprocess.Popen(["yes"], stdout=PIPE) as yes:
        with started(instance, "run", "head", "-1", stdin=yes.stdout) as run:
            assert run.communicate(timeout=HANG_SECONDS) == (b"y\n", b"")
            assert run.returncode == 0

    with started(instance, "run", "yes") as run:
        assert run.stdout.read(2) == b"y\n"
        run.stdout.close()
        assert (run.wait(HANG_SECONDS), run.stderr.read()) == (128 + signal.SIGPIPE, b"")
    eventually(lambda: not sandboxes_of(instance), "the sandboxes to go")


def test_run_can_leave_stdin_unread(instance):
    with open(instance.write("input", "kept")) as file:
        assert instance.run("run", "-n", "cat", stdin=file).stdout == ""
        assert file.read() == "kept"


@pytest.mark.parametrize("flooded", [False, True])
def test_run_forwards_signals_even_past_unread_input(instance, sleeper, flooded):
    script = f"trap 'echo caught; exit 9' TERM; {sleeper} & wait"
    policy = instance.write("offline.json", {"network": {"allow": []}})
    with started(instance, "run", "--policy", policy, "sh", "-c", script) as run:
        sleeper.wait_running()
        os.set_blocking(run.stdin.fileno(), False)
        while flooded and select.select([], [run.stdin], [], 1)[1]:
            run.stdin.write(ALL_BYTES)
        run.terminate()
        assert (run.wait(HANG_SECONDS), run.stdout.read()) == (9, b"caught\n")


def test_run_can_be_ended_while_nobody_reads_its_output(instance):
    with started(instance, "run", "head", "-c", "100M", "/dev/zero") as run:
        eventually(lambda: select.select([run.stdout], [], [], 0)[0], "output")
        run.terminate()
        assert run.wait(HANG_SECONDS) == 128 + signal.SIGTERM


def test_run_with_a_terminal_is_raw_follows_its_size_and_restores_it(instance):
    ours, theirs = pty.openpty()

    def resize(rows, cols):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))

    resize(30, 100)
    before = termios.tcgetattr(theirs)
    script = "trap 'stty size' WINCH; trap 'exit 7' INT; stty size; while :; do sleep 0.05; done"
    options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    options["preexec_fn"] = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    try:
        with started(instance, "run", "-it", "sh", "-c", script, **options) as run:
            read_until(ours, b"30 100\r\n")
            assert not termios.tcgetattr(theirs)[3] & (termios.ICANON | termios.ISIG)
            resize(40, 120)
            read_until(ours, b"40 120\r\n")
            os.write(ours, b"\x03")
            assert run.wait(HANG_SECONDS) == 7
        assert termios.tcgetattr(theirs) == before
    finally:
        os.close(ours)
        os.close(theirs)


def test_run_fails_if_the_daemon_dies_and_its_sandbox_is_not_left(new_instance, sleeper):
    instance = new_instance()
    with started(instance, "run", "sh", "-c", sleeper) as run:
        sleeper.wait_running()
        instance.kill("daemon")
        assert run.wait(HANG_SECONDS) == 125 and b"went away" in run.stderr.read()
    eventually(lambda: not sandboxes_of(instance), "the sandbox to go")
    sleeper.wait_gone()


# --- doctor --------------------------------------------------------------------------------------


@pytest.mark.core
def test_doctor_says_the_same_to_people_and_to_programs(instance):
    report = instance.status()
    assert report["mode"] == ("rootless" if instance.mode.rootless else "system")
    assert Path(report["paths"]["socket"]) == instance.socket
    assert "PADDOCK_HOME" in checks_of(report)["daemon"]["detail"]

    done = instance.run("doctor")
    assert done.returncode == 0
    words = " ".join(done.stdout.split())
    for check in report["checks"]:
        assert f"{check['status']} {check['name']} " in words
        assert " ".join(check.get("fix", "").split()) in words


@one_mode
def test_doctor_is_of_use_without_a_daemon(new_instance):
    instance = new_instance({"storage": "tape"})
    assert instance.run("doctor").returncode == 1
    checks = checks_of(instance.status())
    assert checks["config"]["status"] == checks["daemon"]["status"] == "error"
    assert "storage" in checks["config"]["detail"]


@one_mode
def test_doctor_notices_a_daemon_of_another_version(new_instance):
    instance = new_instance()
    check = {"name": "kernel", "status": "error", "detail": "\x1b[31m"}
    with scripted_daemon(instance) as accept, started(instance, "doctor") as doctor:
        accept({"ok": True, "version": "0.0.1", "checks": [check]})
        stdout = doctor.communicate(timeout=HANG_SECONDS)[0].decode()
    assert doctor.returncode == 1
    assert re.search(r"warning +version .*0\.0\.1", stdout) and "\\x1b[31m" in stdout


# --- token ---------------------------------------------------------------------------------------


@one_mode
def test_a_token_is_shown_once_and_revoked_by_any_of_its_names(new_instance):
    instance = new_instance({"spares": 0})

    def token(*args):
        done = instance.run("token", *args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def entries(*args):
        return json.loads(token("list", "--json", *args))["tokens"]

    assert token("list") == "" and entries() == []
    first = token("create", "ann", "--expires", "15m", "--policy", "standard", "--admin")
    assert re.fullmatch(r"\w+\n", first)
    for owner in ("ben", "cy", "cy", "di"):
        token("create", owner)

    [ann], [ben] = entries("ann"), entries("ben")
    start, end = (datetime.fromisoformat(ann[key]) for key in ("created_at", "expires_at"))
    assert round((end - start).total_seconds() / 60) == 15
    table = token("list")
    rows = {row[0]: row[1:] for row in map(str.split, table.splitlines())}
    assert rows[ann["id"]] == [
        "ann",
        "standard",
        "yes",
        "any",
        ann["created_at"],
        ann["expires_at"],
    ]
    assert rows[ben["id"]] == ["ben", "(default)", "no", "any", ben["created_at"], "never"]
    assert first.strip() not in table + json.dumps(entries())

    assert ann["id"] in token("revoke", first.strip())
    assert "ben" in token("revoke", ben["id"])
    assert token("revoke", "--owner", "cy").count("\n") == 2
    assert [entry["owner"] for entry in entries()] == ["di"]
    token("revoke", "di")
    assert entries() == []


@one_mode
def test_an_admin_manages_tokens_from_afar_and_may_revoke_its_own(new_instance):
    edge, here = Edge(new_instance({"spares": 0})), new_instance()
    admin = edge.token("ops", "--admin")

    def token(*args):
        return here.run("token", *args, env={"PADDOCK_URL": edge.url, "PADDOCK_TOKEN": admin})

    made = token("create", "ann").stdout.strip()
    assert edge.get("/metrics", token=made).status == 200
    assert "ann" in token("list", "--url", edge.url).stdout
    assert "ann" in token("revoke", made, "--url", edge.url).stdout
    assert edge.get("/metrics", token=made).status == 401

    assert "of ops" in token("revoke", admin).stdout
    assert "revoked" in token("list").stderr
    assert not (here.home / "lock").exists()


@one_mode
def test_a_secret_for_an_owner_of_tokens_reaches_only_their_sandboxes(new_instance):
    instance = new_instance({"spares": 0}, {"standard": {"secrets": ["KEY"]}})
    edge = Edge(instance)
    flags = ["KEY", "--owner", "ann@example.org"]
    assert instance.run("secret", "set", *flags, "--expose", input="a-long-value").returncode == 0
    ann, ben = edge.token("ann@example.org"), edge.token("ben")

    def use(token):
        command = ["--secret", "KEY", "--", "sh", "-c", 'test "$KEY" = a-long-value']
        return instance.run("run", "--url", edge.url, *command, env={"PADDOCK_TOKEN": token})

    assert use(ann).returncode == 0
    refused = use(ben)
    assert refused.returncode == 125 and "KEY" in refused.stderr
    assert instance.connect().fail("sandbox_create", secrets=["KEY"]).code == "not_found"
    assert instance.run("secret", "remove", *flags).returncode == 0
    eventually(lambda: use(ann).returncode == 125, "the secret to be gone")


@one_mode
def test_a_secrets_owner_is_a_local_user_or_else_an_owner_of_tokens(new_instance):
    instance = new_instance({"spares": 0})
    owners = {
        "root": "uid:0",
        "4000": "uid:4000",
        "token:root": "token:root",
        "ann@example.org": "token:ann@example.org",
    }
    for given, meant in owners.items():
        flags = ["--host", "example.org", "--owner", given]
        done = instance.run("secret", "set", "KEY", *flags, input="a-long-value")
        assert f"only for {meant}\n" in done.stdout
        assert ("--owner token:root" in done.stderr) == (given == "root")
