"""Limits that the manual states and no topic's tests reach, each at its very number."""

import json
import re
import shlex
import socket
import time
from contextlib import ExitStack

import pytest
from harness import REPO, Sandbox, eventually
from harness.applying import start
from harness.templates import NO_POOL, add

pytestmark = pytest.mark.modes("system")
KIB = 1 << 10


def test_512_commands_run_at_once(client):
    sandbox = Sandbox.create(client, pids=4096, undo=False)
    first, *_ = [sandbox.spawn("exec sleep 600") for _ in range(512)]
    assert sandbox.fail("exec", command="true").code == "limit"
    sandbox.call("process_kill", process=first)
    eventually(lambda: "isError" not in sandbox.result("exec", command="true"), "its place")


def test_512_ended_commands_are_remembered(client):
    sandbox = Sandbox.create(client, undo=False)
    ended = [sandbox.exec(f"echo {number}")["process"] for number in range(514)]
    assert sandbox.call("process_read", process=ended[-512], cursor=0)["stdout"] == "2\n"
    assert sandbox.fail("process_read", process=ended[0]).code == "not_found"


def test_an_argument_has_131000_bytes(sandbox):
    assert sandbox.call("exec", argv=["true", "x" * 131_000])["exit_code"] == 0
    assert "131000" in sandbox.fail("exec", argv=["true", "x" * 131_001]).text
    assert sandbox.exec("true", env={"A": "x" * 130_000})["exit_code"] == 0
    sandbox.fail("exec", command="true", env={"A": "x" * 128 * KIB})


def test_a_sandbox_has_128_terminals(sandbox):
    sandbox.prove_contained()
    script = "import os\nfor n in range(1, 200): os.openpty(); print(n)"
    assert sandbox.call("exec", argv=["python3", "-c", script])["stdout"].split()[-1] == "128"


def test_a_sandbox_has_8_volumes_and_a_call_makes_100_forks(client, sandbox):
    volumes = [{"name": f"v{n}", "path": f"/v{n}"} for n in range(9)]
    assert "8" in client.fail("sandbox_create", volumes=volumes).text
    assert len(Sandbox.create(client, volumes=volumes[:8]).info()["volumes"]) == 8
    assert "100" in sandbox.fail("sandbox_fork", count=101).text


def test_100_checkpoints_are_kept(client):
    sandbox = Sandbox.create(client, undo=True)
    steps = [sandbox.call("file_write", path="n", content=str(n))["step"] for n in range(103)]
    eventually(lambda: sandbox.info()["oldest_step"] == steps[-100], "the oldest to go")


def test_1000_steps_are_kept(client):
    sandbox = Sandbox.create(client, undo=True)
    sandbox.run("touch file")
    steps = [sandbox.exec("true")["step"] for _ in range(1003)]
    eventually(lambda: sandbox.info()["oldest_step"] == steps[-1000], "the oldest to go")


def test_a_cell_has_1_mb_of_code_50_columns_and_8_pictures(sandbox):
    assert sandbox.call("code_run", code="#" * 1_000_000)["status"] == "finished"
    assert "1000000" in sandbox.fail("code_run", code="#" * 1_000_001).text

    rows = "[{n: 'x' * 300 for n in range(60)}]"
    table = sandbox.call("code_run", code=rows, max_bytes=100_000)["table"]
    assert (len(table["columns"]), table["total_columns"]) == (50, 60)
    assert table["rows"][0][0].count("x") in range(190, 201)

    pictures = r"""
class Picture:
    def _repr_png_(self): return b"\x89PNG\r\n\x1a\n" + bytes(30)
for _ in range(9): display(Picture())
"""
    assert sandbox.call("code_run", code=pictures)["image_count"] == 8


def test_info_shows_the_latest_32_denials(operator):
    sandbox = operator.sandbox()
    sandbox.exec("for n in $(seq 40); do getent hosts $n.example.invalid; done")
    hosts = {each["host"] for each in sandbox.info()["blocked"]}
    assert hosts == {f"{n}.example.invalid" for n in range(9, 41)}


def test_a_secret_has_16_kib(new_instance):
    instance = new_instance()
    command = ["secret", "set", "KEY", "--host", "example.invalid"]
    assert instance.run(*command, input="x" * 16 * KIB).returncode == 0
    assert instance.run(*command, input="x" * (16 * KIB + 1)).returncode == 1


def test_a_token_lasts_3650_days_and_an_owner_has_256_sign_ins(new_instance):
    instance = new_instance()
    assert instance.run("token", "create", "a" * 56, "--expires", "3650d").returncode == 0
    assert instance.run("token", "create", "a", "--expires", "3651d").returncode != 0

    instance.status()
    with ExitStack() as stack:
        asking = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(300)]
        for each in asking:
            each.connect(str(instance.socket))
        for each in asking:
            each.sendall(b'{"version": 1, "open": "console", "action": "link"}\n')
        assert all(each.recv(1) for each in asking)
    tokens = json.loads(instance.run("token", "list", "--json").stdout)["tokens"]
    assert sum("console" in token for token in tokens) == 256


def test_a_message_has_200000_values(client):
    def ping(count):
        message = {"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"a": [0] * count}}
        return client.exchange(json.dumps(message).encode())

    assert "result" in ping(199_900)
    assert "error" in ping(200_001)


def test_logs_print_the_latest_64_commands(instance, sandbox):
    for number in range(66):
        sandbox.exec(f"echo {number}")
    lines = instance.run("logs", sandbox.id).stdout.splitlines()
    assert [int(line) for line in lines if line.isdigit()] == list(range(2, 66))


def test_a_workspace_has_8_toolchains(project):
    flags = []
    for number in range(9):
        project.write(project.scratch / f"tool{number}/bin/tool", "")
        flags += ["--toolchain", project.scratch / f"tool{number}"]
    done = project.run("mcp", "--workspace", project.path, *flags)
    assert done.returncode != 0 and "8" in done.stderr
    assert len(start(project, *flags[:-2]).info()["volumes"]) == 8


def test_the_last_50_applies_can_be_undone(project):
    sandbox = start(project)
    for number in range(52):
        sandbox.call("file_write", path="count", content=str(number))
        project.succeed("apply")
    for _ in range(50):
        project.succeed("apply", "--undo")
    project.run("apply", "--undo")
    assert project.read("count") == "1"


def test_there_are_1000_secrets_set_and_1000_in_a_file(new_instance):
    def entries(count):
        return [{"name": f"F{n}", "hosts": ["example.invalid"], "value": "x"} for n in range(count)]

    def set_secret(name):
        return instance.run("secret", "set", name, "--host", "example.invalid", input="value")

    instance = new_instance({"spares": 0, "secrets_file": "filed.json"})
    instance.write(instance.home / "filed.json", {"secrets": entries(1000)})
    assert set_secret("FIRST").returncode == 0
    instance.shutdown()
    path = instance.home / "gateway/secrets.json"
    stored = json.loads(path.read_text())
    stored["secrets"] = [{**stored["secrets"][0], "name": f"S{n}"} for n in range(999)]
    path.write_text(json.dumps(stored))

    assert set_secret("LAST").returncode == 0
    assert "1000 secrets" in set_secret("FURTHER").stderr
    assert set_secret("LAST").returncode == 0
    assert len(json.loads(instance.run("secret", "list", "--json").stdout)["secrets"]) == 2000
    instance.write(instance.home / "filed.json", {"secrets": entries(1001)})
    assert "1000" in instance.run("policy", "reload").stderr


def keyed(sandbox, key, command="true", **arguments):
    """The call's process, which is the same in a result that was kept."""
    return sandbox.exec(command, _meta={"paddock/request_key": key}, **arguments)["process"]


def test_results_of_request_keys_are_kept_for_a_day(new_instance):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect())
    first = keyed(sandbox, "old")

    def repeat_after(minutes):
        """A record starts with its time, and its call's id comes before the result."""
        instance.shutdown()
        database = instance.home / "store/data.mdb"
        record = rb'(?s).{8}(?=.{16}\{"content":[^\0]*"%s")' % first.encode()
        then = int((time.time() - minutes * 60) * 1000).to_bytes(8, "big")
        changed, count = re.subn(record, lambda _: then, database.read_bytes())
        assert count > 0
        database.write_bytes(changed)
        keyed(sandbox, f"another, which sweeps after {minutes}")
        instance.shutdown()
        return keyed(sandbox, "old")

    assert repeat_after(24 * 60 - 10) == first
    assert repeat_after(24 * 60 + 1) != first


def test_results_of_request_keys_take_256_mb(new_instance):
    client = new_instance({"spares": 0}).connect()
    sandbox = Sandbox.create(client, undo=False)

    def flood(number):
        client.received.clear(), client.replies.clear()
        return keyed(sandbox, str(number), "printf %01000000d", max_bytes=1_000_000)

    processes = [flood(0)]
    size = len(json.dumps(client.received[-1]["result"]))
    fitting = 256 * KIB * KIB // size
    processes += [flood(number) for number in range(1, fitting)]
    sandbox.control("stop")  # since init knows a repeat too
    assert flood(0) == processes[0]
    for number in range(fitting, fitting + 2):
        flood(number)
    eventually(lambda: flood(0) != processes[0], "the oldest to go")
    assert flood(4) == processes[4]


def test_a_service_takes_1_mb_and_answers_with_16(instance):
    server = shlex.quote((REPO / "tests/e2e/harness/mcp_server.py").read_text())
    servers = {"notes": {"command": "python3", "args": ["mcp.py"]}}
    add(instance, setup=[f"printf %s {server} > mcp.py"], mcp_servers=servers, pool=NO_POOL)
    sandbox = Sandbox.create(instance.connect(), template="shop")

    def call(tool, **arguments):
        done = sandbox.result("service_call", service="notes", tool=tool, arguments=arguments)
        return done["content"][0]["text"] if done.get("isError") else "answered"

    assert "Unknown tool" in call("none", pad="x" * 999_000)
    assert "Unknown tool" not in call("none", pad="x" * KIB * KIB)
    # It says that much twice.
    assert call("mixed", size=8 * KIB * KIB - KIB) == "answered"
    assert "longer than 16 MB" in call("mixed", size=8 * KIB * KIB)


def test_a_cells_pictures_take_3_mb(sandbox):
    code = r"""
class Picture:
    def _repr_png_(self): return b"\x89PNG\r\n\x1a\n".ljust(1_000_000, b"\0")
for _ in range(4): display(Picture())
"""
    assert sandbox.call("code_run", code=code)["image_count"] == 3
