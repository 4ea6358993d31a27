"""Limits that the manual states and no topic's tests reach, each at its very number."""

import json

import pytest
from harness import Sandbox, eventually
from harness.applying import start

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

    for _ in range(257):
        instance.run("console")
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
