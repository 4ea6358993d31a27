"""The commands that Docker's users expect. Those on terminals, and cp, have their own files."""

import json
import random
import re
from functools import partial
from urllib.parse import urlsplit

import pytest
from harness import BUILD, HANG_SECONDS, REPO, Sandbox, eventually
from harness.command import read_until, scripted_daemon, started, succeed
from harness.remote import remote_env, remote_url
from harness.templates import NO_POOL, add
from harness.vms import EMULATION

pytestmark = pytest.mark.modes("rootless")

ALL_BYTES = random.Random(3).randbytes(1_000_000)


@pytest.fixture
def paddock(instance):
    return lambda *args, **options: succeed(instance, *args, **options)


@pytest.fixture
def web(client):
    return Sandbox.create(client, name="web")


def states(paddock):
    return {
        each["name"]: each["state"] for each in json.loads(paddock("ls", "--json"))["sandboxes"]
    }


def test_create_and_update_take_dockers_flags(paddock):
    flags = "-m 256m --cpus 0.5 -e A=b -l team=red -v data:/data --network none --ttl 2h".split()
    assert paddock("create", "--name", "web", "host", *flags, "--auto-stop", "0") == "web\n"
    assert paddock("exec", "web", "sh", "-c", "echo $A | tee /data/kept") == "b\n"
    assert paddock("run", "-v", "data:/mnt:ro", "cat", "/mnt/kept") == "b\n"
    assert paddock("update", "web", "-m", "300m", "--auto-delete", "90s") == "web\n"

    info = json.loads(paddock("inspect", "web"))
    assert (info["limits"]["memory_mb"], info["limits"]["cpus"]) == (300, 0.5)
    assert (info["labels"], info["allow"]) == ({"team": "red"}, [])
    timers = [info[f"{name}_minutes"] for name in ("ttl", "auto_stop", "auto_delete")]
    assert timers == [120, 0, 1.5]
    assert json.loads(paddock("create", "--json"))["state"] == "started"


def test_create_outwaits_a_creation_that_takes_many_calls(new_instance):
    busy = {"code": "unavailable", "retry_after_seconds": 5}
    results = [
        {"structuredContent": {"sandbox": "slow", "name": "slow", "state": "creating"}},
        {"isError": True, "content": [{"text": "Not yet."}], "_meta": {"paddock/error": busy}},
        {"structuredContent": {"state": "started"}},
    ]
    instance = new_instance()
    with scripted_daemon(instance) as accept, started(instance, "create", "--json") as create:
        with accept()[1] as stream:
            while line := stream.readline():
                tag, request = line[:33], json.loads(line[33:])
                result = results.pop(0) if request["method"] == "tools/call" else {}
                reply = {"jsonrpc": "2.0", "id": request.get("id"), "result": result}
                stream.write(tag + (json.dumps(reply).encode() if "id" in request else b"") + b"\n")
        output, errors = create.communicate(timeout=HANG_SECONDS)
    assert create.returncode == 0, errors
    assert json.loads(output)["state"] == "started"


def test_the_flags_for_vms_are_refused_without_one(new_instance):
    instance = new_instance({"vm": EMULATION, "spares": 0})
    paddock = partial(succeed, instance)
    paddock("create", "--name", "web")
    for command in ("create --isolation vm", "run --isolation vm true"):
        done = instance.run(*command.split())
        assert done.returncode != 0 and "paddock setup --vm" in done.stderr, done.stderr
    assert "namespace" in instance.run("create", "--isolation", "kvm").stderr
    for command in ("fork --memory web", "snapshot create --memory web", "pause --to-disk web"):
        done = instance.run(*command.split())
        assert done.returncode == 1 and "--isolation vm" in done.stderr, done.stderr
    assert states(paddock) == {"web": "started"} and "ISOLATION" not in paddock("ls")


def test_several_are_stopped_paused_started_and_removed(instance, client, paddock):
    for name in ("one", "two", "three"):
        Sandbox.create(client, name=name, labels={"size": str(len(name))})
    assert paddock("stop", "one", "two") + paddock("pause", "three") == "one\ntwo\nthree\n"
    assert states(paddock) == {"one": "stopped", "two": "stopped", "three": "paused"}
    assert paddock("ps", "-aq", "-f", "status=exited", "-f", "name=tw") == "two\n"
    assert paddock("ls", "-q", "--filter", "label=size=3") == "one\ntwo\n"
    head, first, *_ = (re.split("  +", line) for line in paddock("ls").splitlines())
    assert head == ["NAME", "ID", "STATE", "CREATED", "LABELS"]
    assert first[::2] == ["one", "stopped", "size=3"]

    paddock("start", "one")
    paddock("restart", "two")
    paddock("unpause", "three")
    assert set(states(paddock).values()) == {"started"}

    done = instance.run("rm", "one", "thre", "two")
    assert (done.returncode, done.stdout) == (1, "one\ntwo\n")
    assert 'Did you mean "three"?' in done.stderr
    assert paddock("rm", "-f", "absent", "three") == "three\n" and states(paddock) == {}


def test_exec_carries_bytes_and_the_exit_code(instance, web, paddock):
    script = "cat; printf '\\0\\377' >&2; exit 42"
    done = instance.run("exec", "-i", "web", "sh", "-c", script, input=ALL_BYTES, text=False)
    assert (done.returncode, done.stderr) == (42, b"\0\xff") and done.stdout == ALL_BYTES
    web.control("stop")
    script = "echo $A $PWD; tty -s"
    assert (
        paddock("exec", "-ite", "A=b", "-w", "/tmp", "web", "--", "sh", "-c", script) == "b /tmp\n"
    )
    assert instance.run("exec", "--timeout", "100ms", "web", "sleep", "1000").returncode == 124
    assert instance.run("exec", "web", "no-such-program").returncode == 127

    done = instance.run("shell", input="echo $((6 * 7)); exit 3")
    assert (done.returncode, done.stdout) == (3, "42\n") and "default" in states(paddock)


def test_logs_follow_a_command_to_its_end_and_leave_it_unread(instance, web, paddock):
    script = r"echo 1; echo 2; printf '3\377\n'; read line; echo $line >&2"
    process = paddock("exec", "-d", "web", "sh", "-c", script).strip()
    eventually(lambda: paddock("logs", "web", process, text=False) == b"1\n2\n3\xff\n", "its lines")
    with started(instance, "logs", "-fn", "2", "web", process) as logs:
        assert read_until(logs.stdout.fileno(), b"\xff\n") == b"2\n3\xff\n"
        web.call("process_write", process=process, input="last\n")
        assert (logs.stdout.read(), logs.wait(HANG_SECONDS)) == (b"last\n", 0)
    assert web.finish(process)["stderr"] == "last\n"

    web.control("stop")
    assert "is stopped" in instance.run("logs", "web").stderr
    assert states(paddock) == {"web": "stopped"}


def test_logs_follow_every_command_until_the_sandbox_is_deleted(instance, web, paddock):
    web.run("printf unfinished")
    web.run("echo second")
    shown = re.sub(r"==> \S+", "==>", paddock("logs", "web"))
    assert shown == "==> printf unfinished\nunfinished\n==> echo second\nsecond\n"

    with started(instance, "logs", "-f", "web") as logs:
        read_until(logs.stdout.fileno(), b"\nsecond\n")
        process = web.spawn("echo $((6 * 7)); cat")
        read_until(logs.stdout.fileno(), b"\n42\n")
        web.control("pause")
        web.call("process_write", process=process, input="woken\n")
        read_until(logs.stdout.fileno(), b"woken\n")
        web.control("stop")
        web.run("echo $((7 * 7))")
        read_until(logs.stdout.fileno(), b"\n49\n")
        web.call("sandbox_delete")
        assert logs.wait(HANG_SECONDS) == 0


def test_logs_of_a_service(instance, paddock):
    add(instance, services={"db": {"command": "echo serving; sleep 1000"}}, pool=NO_POOL)
    made = paddock("create", "--template", "shop").strip()
    eventually(lambda: paddock("logs", made, "db") == "serving\n", "the service's log")


def test_watching_does_not_start_a_daemon_that_was_shut_down(new_instance):
    instance = new_instance()
    Sandbox.create(instance.connect(), name="web").run("echo hello")
    with started(instance, "logs", "-f", "web") as logs:
        read_until(logs.stdout.fileno(), b"\nhello\n")
        instance.shutdown()
        assert logs.wait(HANG_SECONDS) == 1 and not instance.socket.exists()


@pytest.mark.parametrize("flags", ["-d", "-dt"])
def test_a_detached_command_fails_without_its_program(instance, web, flags):
    done = instance.run("exec", flags, "web", "nonesuch")
    assert (done.returncode, done.stdout) == (127, "")
    assert done.stderr == "paddock: nonesuch: command not found\n"


def test_top_prints_once_and_kill_ends_a_command(client, web, paddock):
    Sandbox.create(client, name="idle").control("stop")
    process = paddock("exec", "-d", "web", "sleep", "1000").strip()
    usage, commands = paddock("top").split("\n\n")
    assert re.fullmatch(r"NAME .*\nweb +started +\d+% .* / 1\.0 GB .* / 3\.0 GB +1", usage)
    assert re.fullmatch(rf"SANDBOX .*\nweb +{process} .* sleep 1000\n", commands)
    one, other = json.loads(paddock("stats", "--json", "web", "idle"))["sandboxes"]
    assert "cpu_percent" in one["usage"] and other["state"] == "stopped"

    assert paddock("kill", "-s", "INT", "web", process) == f"{process}\n"
    assert web.finish(process)["exit_code"] == 130


def test_undo_goes_back_one_change_at_a_time(instance, web, paddock):
    for command in ("echo 1 > a", "echo 2 > b", "rm a b", "ls"):
        web.run(command)
    steps = json.loads(paddock("history", "--json", "web"))["steps"]
    assert [(each["step"], each.get("changes")) for each in steps] == [
        *enumerate([None, 1, 1, 2, None])
    ]
    assert re.search(
        r"\n +3 .* exit 0 +2  \$ rm a b\n.* \$ ls\n$", paddock("history", "-n2", "web")
    )

    assert paddock("undo", "web").startswith("Undid step 3: $ rm a b\n")
    assert web.run("ls") == "a\nb\n"
    advice = paddock("undo", "web").splitlines()[-1]
    assert web.run("ls") == "a\n"
    paddock(*advice.partition(": paddock ")[2].split())
    assert web.run("ls") == "a\nb\n"
    assert [paddock("undo", "web").split(":")[0] for _ in "ab"] == ["Undid step 2", "Undid step 1"]
    done = instance.run("undo", "web")
    assert done.returncode == 1 and "nothing to undo" in done.stderr


def test_undo_without_checkpoints_changes_nothing(instance, paddock):
    paddock("create", "--name", "web", "--no-undo")
    for name in "ab":
        paddock("exec", "web", "touch", name)
    done = instance.run("undo", "web")
    assert done.returncode == 1 and "Step 2 can't be undone" in done.stderr
    assert paddock("exec", "web", "ls") == "a\nb\n"


def test_snapshots_and_forks(instance, web, paddock):
    web.run("echo first > file")
    assert paddock("snapshot", "create", "web") == "web:1\n"
    web.run("echo second > file")
    assert paddock("snapshot", "create", "web", "later") == "later:1\n"
    assert sorted(paddock("snapshot", "ls", "-q").split()) == ["later:1", "web:1"]
    assert paddock("snapshot", "list").split()[:4] == ["SNAPSHOT", "CREATED", "SIZE", "SOURCE"]

    forks = paddock("fork", "-n", "2", "web").split()
    assert [paddock("exec", each, "cat", "file") for each in forks] == ["second\n"] * 2
    assert paddock("run", "--snapshot", "web:1", "cat", "file") == "first\n"
    assert "-first\n+second\n" in paddock("diff", "web", "--since", "web:1")
    paddock("undo", "web", "--to", "web")
    assert web.run("cat file") == "first\n"

    done = instance.run("snapshot", "rm", "web", "absent", "later:1")
    assert (done.returncode, done.stdout) == (1, "web:1\nlater:1\n") and "absent" in done.stderr
    assert json.loads(paddock("snapshot", "list", "--json")) == {"snapshots": []}


def test_diff_of_any_sandbox_is_a_patch_that_git_applies(instance, web, paddock, project):
    assert instance.run("diff", "web").stderr == "paddock: No changes.\n"
    web.run(r"printf '\0\377' > binary; echo text > notes; touch /etc/extra")
    done = instance.run("diff", "web", text=False)
    assert b"outside /workspace" in done.stderr
    project.git("apply", input=done.stdout, text=False)
    assert (project.path / "binary").read_bytes() == b"\0\xff"

    listed = paddock("diff", "--stat", "--sandbox", "web", "notes")
    assert listed == "CHANGE  PATH\nadded   /workspace/notes\n"
    assert json.loads(paddock("diff", "--json", "web", "/etc/extra"))["total"] == 1


def test_in_a_project_a_path_goes_before_a_sandbox_of_its_name(web, project):
    project.write("web", "old\n")
    web.run("echo other > elsewhere")
    project.connect().call("exec", command="echo new > web")
    assert "-old\n+new\n" in project.succeed("diff", "web")
    assert "+other\n" in project.succeed("diff", "--sandbox", "web")
    assert "+other\n" in project.succeed("diff", "web", "--since", "0")


def test_rm_keeps_work_that_the_project_lacks(instance, project, paddock):
    name = project.connect().call("exec", command="echo new > file")["sandbox"]
    done = instance.run("rm", name)
    assert done.returncode == 1 and f"paddock rm --force {name}" in done.stderr
    assert "force: true" not in done.stderr
    assert paddock("rm", "--force", name) == f"{name}\n"


def test_preview_finds_the_only_port(instance, web, paddock):
    assert "No port is in use" in instance.run("preview", "web").stderr
    web.spawn("sleep 0.3; busybox httpd -f -p 8000")
    url = urlsplit(paddock("preview", "web", "--path", "/page", "--expires", "5m").strip())
    assert url.hostname.startswith(f"8000-{web.id}.") and url.path == "/page"
    assert "In use: 8000." in instance.run("preview", "web", "9000").stderr
    assert paddock("preview", "--revoke", "web", "8000") == "Revoked 1 link.\n"


def test_preview_waits_for_a_server_that_is_starting(instance, web):
    web.spawn("sleep 0.3; busybox httpd -f -p 8000")
    done = instance.run("preview", "web", "8000")
    assert (done.returncode, done.stderr) == (0, "")


def test_call_writes_pictures_to_files(instance, paddock):
    png = b"\x89PNG\r\n\x1a\n"
    chart = "type('Chart', (), {'_repr_png_': lambda self: %r})()"
    code = json.dumps({"code": f"display({chart % (png + b'1')}, {chart % (png + b'2')})"})
    assert json.loads(paddock("call", "code_run", code, "-o", "a.png"))["image_count"] == 2
    written = [(instance.work / name).read_bytes() for name in ("a.png", "a-2.png")]
    assert written == [png + b"1", png + b"2"]
    assert paddock("call", "code_run", code, "--output", "-", text=False) == png + b"1"
    done = instance.run("call", "sandbox_list", "-o", "b.png")
    assert done.returncode == 1 and "no picture" in done.stderr


def test_all_work_with_a_url(instance, edge):
    env = remote_env(edge, edge.token("far"))
    for line, part in [
        ("create --name far", "far\n"),
        ("update far -l a=b", "far\n"),
        ("ls", "a=b"),
        ("exec far touch new", ""),
        ("exec -d far echo hello", "p1."),
        ("logs far", "echo hello"),
        ("shell far", ""),
        ("top", "far "),
        ("diff far", "b/new"),
        ("history far", "$ touch new"),
        ("snapshot create far", "far:1\n"),
        ("snapshot rm far", "far:1\n"),
        ("undo far", "touch new"),
        ("preview far 80", "80-sb-"),
        ("restart far", "far\n"),
        ("inspect far", '"started"'),
        ("rm far", "far\n"),
    ]:
        command, *rest = line.split()
        assert part in succeed(instance, command, "--url", remote_url(edge), *rest, env=env), line


def test_undo_says_what_it_changes_and_what_it_leaves(paddock):
    paddock("create", "--name", "web", "-v", "undone:/d")
    paddock("exec", "web", "touch", "keep")
    paddock("exec", "web", "touch", "/d/x")
    said = (
        " step 1: $ touch keep\n"
        "  removed   /workspace/keep\n"
        "Passed over step 2, which changed no file outside volumes: $ touch /d/x\n"
        "Volumes are never undone: undone at /d\n"
    )
    assert paddock("undo", "--dry-run", "web") == "Would undo" + said
    assert json.loads(paddock("undo", "--dry-run", "--json", "--to", "0", "web"))["total"] == 1
    assert paddock("undo", "web").startswith("Undid" + said)
    assert "  restored  /workspace/keep\n" in paddock("undo", "web", "--to", "2")


def test_history_shows_what_the_user_did(web, paddock):
    paddock("shell", "web", input="touch a")
    paddock("exec", "web", "sh", "-c", "echo 1 > a")
    paddock("undo", "web")
    steps = json.loads(paddock("history", "--json", "web"))["steps"]
    summaries = [each["summary"] for each in steps]
    assert summaries == ["created", "a shell", "$ sh -c 'echo 1 > a'", "undo to step 1"]


def test_the_daemons_advice_names_flags_but_for_call(instance, web):
    assert "its --timeout" in instance.run(*"exec --timeout 100ms web sleep 1000".split()).stderr
    assert "another --workdir" in instance.run(*"exec -w /absent web true".split()).stderr
    assert "paddock exec SANDBOX ls" in instance.run("cp", "web:absent", ".").stderr
    assert "`paddock inspect` lists" in instance.run("kill", "web", "7").stderr
    assert "file_list" in instance.run("call", "file_read", '{"path": "absent"}').stderr


def test_volumes_are_listed_and_removed(instance, paddock):
    paddock("create", "--name", "web", "-v", "listed:/d")
    assert re.search(r"(?m)^listed .* web$", paddock("volume", "ls"))
    assert instance.run("volume", "rm", "listed").returncode == 1
    paddock("rm", "web")
    assert paddock("volume", "rm", "listed") == "listed\n"
    assert "listed" not in paddock("volume", "list", "-q")


def test_slips(instance, web):
    for line, code, said in [
        ("creat", 2, 'Did you mean "create"?'),
        ("attach web", 2, '"paddock logs -f"'),
        ("snapshot craete web", 2, 'Did you mean "create"?'),
        ("snapshot restore web s2", 2, "paddock undo SANDBOX --to"),
        ("snapshot web s1", 2, "paddock snapshot create SANDBOX"),
        ("status", 2, "paddock doctor"),
        ("login", 2, "paddock image login"),
        ("trace web", 2, "paddock trace export SANDBOX"),
        ("archive web", 2, "sandbox_control"),
        ("rm --all", 2, "$(paddock ls -q)"),
        ("update web --name b", 2, "paddock snapshot create"),
        ("exec web cd /tmp", 127, "sh -c"),
        ("exec -d web A=1 env", 127, "sh -c"),
        ("run true&&true", 127, "sh -c"),
        ("container ls", 2, "paddock ls"),
        ("--json ls", 2, "Flags go after the command"),
        ("ps --format x", 2, "Use --json"),
        ("run -p 80:80 true", 125, "paddock preview"),
        ("create -it", 2, "paddock shell"),
        ("logs --folow web", 2, "Did you mean --follow?"),
        ("stop", 2, "Usage: paddock stop SANDBOX..."),
        ("kill web", 2, "paddock stop web"),
        ("update web", 2, "what to change"),
        ("run --rm ubuntu:22.04 bash", 127, "paddock run --image ubuntu:22.04 COMMAND"),
        ("exec web", 125, "a command"),
        ("exec web -it sh", 125, "Flags go before"),
        ("create -v ./src:/src", 1, "paddock cp"),
        ("create -m 512", 1, "at least 1m"),
        ("create --ttl 30", 1, "with a unit"),
        ("create --network host", 1, "--allow"),
        ("create a --image b", 2, "--name"),
        ("ls -f state=asleep", 1, "stopped"),
        ("logs -n x web", 1, "number of lines"),
        ("preview web http", 1, "65535"),
        ("undo web --to 99", 1, "99"),
        ("cp a b", 2, "SANDBOX:PATH"),
        ("cp web:a web:b", 2, "pipe"),
        ("stop \udcff", 1, "UTF-8"),
        *[
            (f"{name} wbe", 1, 'Did you mean "web"?')
            for name in "logs top undo diff fork history".split()
        ],
        ("exec wbe true", 125, 'Did you mean "web"?'),
        ("cp . wbe:", 1, 'Did you mean "web"?'),
    ]:
        done = instance.run(*line.split())
        assert (done.returncode, done.stdout) == (code, "") and said in done.stderr, (line, done)


def test_each_phrase_that_the_command_rewords_is_still_in_the_server():
    table = (REPO / "integrations/cli/wording.c").read_text()
    literals = re.findall(r'^    \{"(.*?)", ', table, re.MULTILINE)
    phrases = [literal.replace('\\"', '"') for literal in literals]
    programs = ("paddockd", "paddock-init", "paddock-gateway")
    server = b"".join((BUILD / name).read_bytes() for name in programs)
    assert phrases and [phrase for phrase in phrases if phrase.encode() not in server] == []
