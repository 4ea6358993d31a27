"""The trace: what it holds, who may read it, what it never holds, and how much of it is kept."""

import base64
import hashlib
import json
import re
from pathlib import Path

import jsonschema
import pytest
from harness import REPO, Edge, Sandbox, eventually
from harness.client import closed
from harness.network import evaluate, reach
from harness.remote import remote_env, remote_url
from harness.world import API, GREETER, OTHER

one_mode = pytest.mark.modes("system")
EVENT = jsonschema.Draft202012Validator(
    closed(json.loads((REPO / "schemas/trace.json").read_text()))
)
MIB = 1 << 20


def read(sandbox, kind=None, **arguments):
    """All its events, page by page."""
    events = []
    while True:
        page = sandbox.call("trace_read", kind=kind, **{"max_bytes": 2 * MIB, **arguments})
        assert "warning" not in page
        events += page["events"]
        arguments["cursor"] = page["cursor"]
        if not page["more"]:
            for event in events[:50]:
                EVENT.validate(event)
            return events


def export(instance, *args, **options):
    done = instance.run("trace", "export", *args, **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def commands(events):
    return [each["arguments"]["command"] for each in events if each.get("tool") == "exec"]


def files(instance, id=""):
    return sorted((instance.home / "traces").glob(f"{id}*"))


def size(paths):
    return sum(path.stat().st_size for path in paths if path.exists())


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def fill(sandbox, count):
    for number in range(count):
        sandbox.run(f": {number} " + "x" * 50_000)


@pytest.mark.core
@pytest.mark.storage
def test_a_trace_tells_the_whole_story_and_outlasts_its_sandbox(instance, client):
    sandbox = Sandbox.create(client, name="story", env={"A": "b"}, memory_mb=256, undo=True)
    sandbox.call("file_write", path="a.txt", content="one\n")
    sandbox.exec("cat a.txt; echo oops >&2; mv a.txt b.txt; exit 3")
    sandbox.fail("file_read", path="a.txt")
    read(sandbox)
    sandbox.control("stop")
    sandbox.call("sandbox_delete")

    events = read(Sandbox(client, "story"))
    assert events == export(instance, sandbox.id) == read(sandbox, max_bytes=2000)
    assert [each["time"] for each in events] == sorted(each["time"] for each in events)
    created = events[0]
    assert (created["kind"], created["version"], created["sandbox"]) == ("created", 1, sandbox.id)
    assert (created["env"], created["memory_mb"]) == ({"A": "b"}, 256)
    assert created["image_fingerprint"]
    assert [each["state"] for each in read(sandbox, "state")] == ["started", "stopped", "deleted"]

    calls = read(sandbox, "call")
    assert [(each["tool"], each["step"], "is_step" in each) for each in calls] == [
        ("sandbox_create", 0, False),
        ("file_write", 1, True),
        ("exec", 2, True),
        ("file_read", 2, False),
        ("sandbox_control", 2, False),
        ("sandbox_delete", 2, False),
    ]
    assert calls[1]["arguments"]["content"] == "one\n" and calls[2]["result"]["exit_code"] == 3
    assert calls[3]["error"]["code"] == "not_found" and not calls[3]["changing"]

    (end,) = read(sandbox, "exit")
    assert (end["step"], end["status"], end["exit_code"]) == (2, "exited", 3)
    assert end["stdout"] == {"text": "one\n", "bytes": 4, "sha256": sha256("one\n")}
    assert end["stderr"]["text"] == "oops\n"
    assert [
        (each["step"], change["path"], change["change"], change.get("sha256"))
        for each in read(sandbox, "changes")
        for change in each["changes"]
    ] == [
        (1, "/workspace/a.txt", "added", sha256("one\n")),
        (2, "/workspace/a.txt", "deleted", None),
        (2, "/workspace/b.txt", "added", sha256("one\n")),
    ]


@one_mode
def test_a_command_that_outlasts_its_call_gets_its_end_and_a_digest_of_all_output(sandbox):
    output = "".join(f"{number}\n" for number in range(1, 100_001))
    sandbox.run("seq 100000")
    process = sandbox.spawn("read line; seq 100000; exit 4")
    sandbox.call("process_write", process=process, input="go\n")
    assert sandbox.finish(process)["stdout"].startswith("1\n2\n")

    ends = sorted(read(sandbox, "exit"), key=lambda each: each["step"])
    assert [(each["step"], each["exit_code"]) for each in ends] == [(1, 0), (2, 4)]
    for stdout in (each["stdout"] for each in ends):
        assert (stdout["bytes"], stdout["sha256"]) == (len(output), sha256(output))
        assert len(stdout["text"]) < 5000 and stdout["text"].endswith("\n100000\n")


@one_mode
def test_streams_and_transfers_are_calls_too(instance, edge, sandbox):
    done = instance.run("run", "--", "sh", "-c", "hostname; cat", input="typed")
    events = export(instance, done.stdout.split()[0])
    (call,) = (each for each in events if each["kind"] == "call")
    (end,) = (each for each in events if each["kind"] == "exit")
    assert call["stream"] and call["arguments"]["argv"][-1] == "hostname; cat"
    assert (end["stdout"]["text"], end["input_bytes"]) == (done.stdout, 5)

    url = sandbox.call("file_link", direction="upload", path="up.bin")["url"]
    assert edge.request("PUT", url, b"12345").status == 200
    assert edge.get(sandbox.call("file_link", path="up.bin")["url"]).text == "12345"
    upload, download = (each for each in read(sandbox, "call") if each.get("by") == "link")
    assert (upload["tool"], upload["step"], download["tool"]) == ("upload", 1, "download")
    assert upload["cut"] == {"arguments.content": 5}


@one_mode
def test_a_call_is_in_the_trace_of_each_sandbox_that_it_makes_or_deletes(client):
    source = Sandbox.create(client, labels={"team": "a"})
    forks = [Sandbox(client, id) for id in source.call("sandbox_fork", count=2)["sandboxes"]]
    deleted = client.call("sandbox_delete", labels={"team": "a"})["deleted"]
    assert source.id in deleted
    for sandbox in (source, *forks):
        tools = [each["tool"] for each in read(sandbox, "call")]
        assert tools.count("sandbox_fork") == 1
        assert tools.count("sandbox_delete") == (sandbox.id in deleted)
    assert read(forks[0])[0]["source"] == source.id


@one_mode
def test_a_changing_call_keeps_its_arguments_whole_up_to_a_cap(instance, sandbox):
    contents = ["é\0\n" * 50_000, "x" * 3 * MIB]
    for content in contents:
        sandbox.call("file_write", path="big", content=content)
    whole, cut = (each for each in export(instance, sandbox.id) if each.get("is_step"))
    assert whole["arguments"]["content"] == contents[0] and "cut" not in whole
    assert cut["cut"] == {"arguments.content": 3 * MIB} and cut["arguments"]["path"] == "big"

    shortened = read(sandbox, "call", max_bytes=20_000)[1:]
    assert [len(json.dumps(each, ensure_ascii=False)) < 20_000 for each in shortened] == [True] * 2
    assert all("arguments.content" in each["cut"] for each in shortened)


@one_mode
def test_reading_wakes_and_creates_nothing_and_a_cursor_finds_later_events(instance):
    client = instance.connect("--policy", "offline")
    assert client.fail("trace_read").code == "not_found"
    assert client.call("sandbox_list")["sandboxes"] == []

    sandbox = Sandbox.create(client)
    sandbox.control("stop")
    cursor = sandbox.call("trace_read")["cursor"]
    assert read(sandbox, cursor=cursor) == [] and sandbox.info()["state"] == "stopped"
    assert [each["tool"] for each in read(sandbox, cursor=cursor)] == ["sandbox_info"]
    for wrong in ("x", "1.2.3", "0.0.0.0.0", f"0.{2**64 - 1}.0.0"):
        assert sandbox.fail("trace_read", cursor=wrong).code == "invalid_argument"


@one_mode
def test_only_its_owner_reads_a_trace_and_under_its_policy(instance, edge, client):
    def remote(token):
        return instance.connect("--url", remote_url(edge), env=remote_env(edge, token))

    token = edge.token("alice")
    alice, bob = remote(token), remote(edge.token("bob"))
    hers, mine = Sandbox.create(alice, name="hers"), Sandbox.create(client)
    hers.run("echo hers")
    limited = edge.token("alice", "--sandbox", hers.id)
    assert edge.request("POST", "/v1/tools/trace_read", {}, token=limited).status == 403
    narrowed = instance.connect("--policy", "offline")
    for _ in ("while they exist", "after their deletion"):
        for other, name in ((bob, hers.id), (bob, "hers"), (client, hers.id), (alice, mine.id)):
            assert other.fail("trace_read", sandbox=name).code == "not_found"
        assert narrowed.fail("trace_read", sandbox=mine.id).code == "denied"
        events = export(instance, "hers", "--url", remote_url(edge), env=remote_env(edge, token))
        assert commands(events) == ["echo hers"]
        hers.call("sandbox_delete")
        mine.call("sandbox_delete")


def test_connections_denials_and_uses_of_secrets_are_traced(operator):
    operator.set_secret("TOKEN")
    operator.set_policy(API, f"{API}:{GREETER}", secrets=["TOKEN"])
    sandbox = operator.create(secrets=["TOKEN"])
    code = f"""
with dial("{API}", {GREETER}) as connection:
    connection.sendall(b"x" * 5000)
    connection.shutdown(socket.SHUT_WR)
    print(len(connection.makefile("rb").read()))
"""
    received = evaluate(sandbox, code)
    (connection,) = eventually(lambda: read(sandbox, "connection"), "the connection's end")
    assert (connection["host"], connection["port"], connection["step"]) == (API, GREETER, 1)
    assert (connection["sent_bytes"], connection["received_bytes"]) == (5000, received)

    assert not reach(sandbox, OTHER).ok
    assert {(each["host"], each["step"]) for each in read(sandbox, "denied")} == {(OTHER, 2)}
    sandbox.run(f'curl -sS -H "X-Key: $TOKEN" https://{API}/a https://{API}/b')
    uses = [(each["name"], each["host"], each["method"]) for each in read(sandbox, "secret")]
    assert uses == [("TOKEN", API, "GET")] * 2
    assert read(sandbox)[0]["secrets"] == ["TOKEN"]


@one_mode
def test_no_secret_token_or_link_is_ever_in_a_trace(operator):
    hidden, exposed = operator.set_secret("HIDDEN"), operator.set_secret("OPEN", "--expose")
    operator.set_policy(API, secrets=["HIDDEN", "OPEN"])
    token = operator.instance.run("token", "create", "carol").stdout.strip()
    sandbox = operator.create(secrets=["HIDDEN", "OPEN"], env={"COPY": exposed, "KEY": token})
    urls = [sandbox.call("preview_link", port=8000), sandbox.call("file_link", path=".")]
    links = re.findall(r"pdl_\w+", json.dumps(urls))
    assert len(set(links)) == 2

    sandbox.run(f'curl -sS -H "X-Key: $HIDDEN" https://{API}/')
    sandbox.run(f"echo planted {exposed} {token} {links[0]} | tee notes; touch $OPEN")
    sandbox.finish(sandbox.spawn("for n in `seq 999`; do echo $OPEN $KEY; done"), max_bytes=100)
    parts = (b'{"alg":"RS256","typ":"JWT"}', b'{"sub":"somebody-else"}', b"a signature" * 9)
    jwt = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    sandbox.run(f"echo {jwt}")
    sandbox.exec("curl http://$OPEN.example/")
    sandbox.call("file_write", path="copy", content=exposed)
    sandbox.call("file_read", path="copy", encoding="base64")
    sandbox.fail("file_read", path=f"{exposed}/{token}")
    operator.paddock("secret", "remove", "OPEN")
    sandbox.call("file_read", path="notes")
    sandbox.call("sandbox_delete")

    assert any(each.get("masked") for each in read(sandbox, "call"))
    stored = "".join(path.read_text() for path in files(operator.instance, sandbox.id))
    assert "echo planted" in stored and '"HIDDEN"' in stored
    encoded = base64.b64encode(exposed.encode()).decode()
    for value in (hidden, exposed, encoded, token, *jwt.split(".")[1:], *links):
        assert value[-20:] not in stored and value[:20] not in stored


@one_mode
def test_each_line_of_an_exposed_key_is_masked(operator):
    body = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "BKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"]
    key = "\n".join(["-----BEGIN TEST KEY-----", *body, "-----END TEST KEY-----"])
    operator.paddock("secret", "set", "PEM", "--host", API, "--expose", input=key)
    operator.set_policy(API, secrets=["PEM"])
    sandbox = operator.create(secrets=["PEM"])
    shown = sandbox.run("printenv PEM | sed 's/^/+/; s/$/\\r/'")
    assert shown.count("+" + "*" * 32) == 2 and "BEGIN TEST KEY" in shown
    stored = json.dumps(read(sandbox))
    assert "BEGIN TEST KEY" in stored and not any(line in stored for line in body)


@one_mode
def test_a_flood_of_traffic_is_merged_counted_and_pushes_out_no_call(operator):
    sandbox = operator.sandbox(f"{API}:{GREETER}")
    code = f"""
held = []  # so that they end at once, however slowly they were opened
for number in range(400):
    held.append(dial("{API}", {GREETER}))
    held[-1].recv(100)
    outcome(lambda: dial(f"host{{number}}.example", 80))
print(0)
"""
    evaluate(sandbox, code)

    def connections():
        events = [each for each in read(sandbox, "connection") if each["kind"] == "connection"]
        return sum(each["count"] for each in events) == 400 and events

    assert len(eventually(connections, "all connections to be counted")) < 400
    assert sum(each.get("count", 1) for each in read(sandbox, "denied")) >= 400
    calls, traffic = (path.read_text() for path in files(operator.instance, sandbox.id))
    assert '"kind":"connection"' in traffic and '"kind":"connection"' not in calls


@one_mode
def test_traces_keep_to_their_limits_and_say_what_was_dropped(new_instance):
    instance = new_instance({"spares": 0, "traces": {"sandbox_mb": 1, "total_mb": 2}})
    client, edge = instance.connect(), Edge(instance)
    alice = instance.connect("--url", remote_url(edge), env=remote_env(edge, edge.token("alice")))
    hers = Sandbox.create(alice)
    hers.run("echo hers")
    hers.call("sandbox_delete")

    first = Sandbox.create(client, undo=False)
    path = "/".join(["d" * 250] * 15)
    first.call("file_write", path=path, content="")
    url = first.call("file_link", path=path)["url"]
    for _ in range(80):
        assert edge.get(url).status == 200
    assert [each["of"] for each in read(first, "dropped")] == ["traffic"]
    assert {"file_write", "download"} <= {each.get("tool") for each in read(first)}

    fill(first, 30)
    events = read(first)
    assert size(files(instance, first.id)) <= MIB
    kept = [int(command.split()[1]) for command in commands(events)]
    assert events[0]["kind"] == "created" and kept[0] == 0 and kept[-5:] == [25, 26, 27, 28, 29]
    (gap,) = (each for each in events if each.get("of") == "calls")
    assert (gap["kind"], gap["reason"]) == ("dropped", "retention") and len(kept) < 30

    first.call("sandbox_delete")
    others = [Sandbox.create(client, undo=False) for _ in range(3)]
    for sandbox in others:
        fill(sandbox, 12)
    eventually(lambda: not files(instance, first.id), "the deleted sandbox's trace to go")
    eventually(lambda: size(files(instance)) <= 1.5 * MIB, "the others to be shortened")
    assert first.fail("trace_read").code == "not_found"
    assert any(read(sandbox, "dropped") for sandbox in others)
    assert commands(read(hers)) == ["echo hers"]


@one_mode
def test_a_trace_expires_only_after_its_sandbox(new_instance):
    instance = new_instance({"spares": 0, "traces": {"keep_days": 0}})
    client = instance.connect()
    staying, going = Sandbox.create(client), Sandbox.create(client)
    assert read(going) and files(instance, going.id)
    going.call("sandbox_delete")
    eventually(lambda: not files(instance, going.id), "the trace to expire")
    assert read(staying)[0]["kind"] == "created"


def test_a_trace_cut_by_a_crash_opens_and_goes_on(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    gone = Sandbox.create(client, name="gone")
    gone.call("sandbox_delete")
    sandbox = Sandbox.create(client)
    process = sandbox.spawn("read line; exit 5")
    before = read(sandbox)
    sandbox.run("true")
    (path,) = files(instance, sandbox.id)
    with path.open("a") as file:
        file.write('{"step":9,"kind":"call","time":"2026-01-01T00:00:00.000000Z","too')
    instance.kill("daemon")

    assert read(sandbox)[: len(before)] == before
    assert sandbox.call("process_write", process=process, input="\n")["step"] == 3
    sandbox.finish(process)
    assert [each["reason"] for each in read(sandbox, "dropped")] == ["damaged"]
    assert [each["exit_code"] for each in read(sandbox, "exit") if "status" in each] == [0, 5]
    assert all(json.loads(line) for line in path.read_text().splitlines())
    assert read(Sandbox(client, "gone"), "state")[-1]["state"] == "deleted"


@one_mode
def test_a_full_disk_fails_no_call_and_is_reported(new_instance):
    instance = new_instance({"spares": 0})
    folder = instance.home / "traces"
    folder.mkdir()
    client = instance.connect()
    client.call("sandbox_list")
    launcher = instance.pid("launcher")
    assert Path(f"/proc/{launcher}/ns/mnt").readlink() != Path("/proc/self/ns/mnt").readlink()
    mount = ("-t", launcher, "-m", "mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", folder)
    assert instance.run(*mount, program="nsenter").returncode == 0

    sandbox = Sandbox.create(client, undo=False)
    read(sandbox)
    fill(sandbox, 5)
    text = sandbox.result("exec", command="echo still")["content"][0]["text"]
    assert "still" in text and "No space left" in text
    assert "No space left" in sandbox.call("trace_read")["warning"]
    assert instance.run("trace", "export", sandbox.id).returncode == 1
    assert instance.log().count(f"keep the trace of {sandbox.id}") == 1

    grow = ("-t", launcher, "-m", "mount", "-o", "remount,size=1m", folder)
    assert instance.run(*grow, program="nsenter").returncode == 0
    (loss,) = read(sandbox, "dropped")
    assert loss["reason"] == "not_written"
    assert len(read(sandbox, "call") + read(sandbox, "exit")) - 2 + loss["count"] == 1 + 2 * 6


@one_mode
def test_a_deleted_sandboxs_trace_keeps_the_policy_that_it_last_followed(new_instance):
    edge = Edge(new_instance({"spares": 0}))

    def connect(token):
        return edge.instance.connect("--url", edge.url, env={"PADDOCK_TOKEN": token})

    first, narrow = edge.token("alice"), edge.token("alice", "--policy", "offline")
    id = Sandbox.create(connect(first)).id
    assert edge.instance.run("token", "revoke", first).returncode == 0
    sandbox = Sandbox(connect(narrow), id)
    sandbox.run("true")
    sandbox.call("sandbox_delete")
    read(sandbox)
    wide = edge.token("alice")
    edge.instance.shutdown()
    edge.instance.run("token", "list")

    # It has no recording, which only the policy that it follows may learn.
    assert connect(wide).fail("sandbox_create", playback=id).code == "denied"
    assert connect(narrow).fail("sandbox_create", playback=id).code == "not_found"
