"""What `record` keeps of a sandbox's HTTP, and how `playback` answers with the network off."""

import hashlib

import pytest
from harness import Sandbox, eventually
from harness.network import Operator, blocked, evaluate, reach
from harness.remote import remote_env, remote_url
from harness.world import API, GREETER, OTHER, PUBLIC, WEB

one_mode = pytest.mark.modes("system")
MIB = 1 << 20

# Prints what one connection gets for each of its requests.
KEEP_ALIVE = """
import http.client
connection, answers = http.client.HTTPSConnection(sys.argv[1]), []
chunks = iter([b"in ", b"chunks"])
for method, body in ("GET", None), ("HEAD", None), ("PUT", chunks), ("GET", None):
    connection.request(method, "/body" if body else "/", body)
    response = connection.getresponse()
    answers.append([response.status, response.getheaders(), response.read().decode()])
    assert connection.sock
print(json.dumps(answers))
"""


def events(sandbox, kind):
    return sandbox.call("trace_read", kind=kind, max_bytes=MIB)["events"]


def gaps(sandbox):
    return {(e.get("host"), e.get("port"), e["reason"]) for e in events(sandbox, "unrecorded")}


def file_of(instance, sandbox):
    return instance.home / "gateway" / "recordings" / sandbox.id


def echo(sandbox, word, scheme="https"):
    """Headers are no part of a request's key, so these are all the same request."""
    return sandbox.run(f"curl -sS -H 'Authorization: {word}' {scheme}://{API}/echo")


def fetch_zeros(sandbox, count):
    command = f"head -c {count} /dev/zero | curl -sS --data-binary @- http://{API}/body | wc -c"
    assert int(sandbox.run(command)) == count


def restart_gateway(instance):
    old = instance.kill("gateway")
    eventually(lambda: instance.status().get("gateway_pid") not in (None, 0, old), "a new gateway")


def test_a_recorded_run_plays_back_with_no_server(operator, world):
    repository, _ = world.add_repository()
    script = f"""
        set -e; cd /tmp; seq 500000 > large
        for site in http://{API} https://{API}; do
            curl -sSi $site/
            curl -sSi -H 'Authorization: in-chunks' $site/echo/split
            curl -sS --compressed -H 'Authorization: zipped' $site/echo/gzip
            curl -sSiL "$site/redirect?to=https://{OTHER}/there"
            curl -sSi -d one $site/body; curl -sSi -d two $site/body
            curl -sS -H 'Expect: 100-continue' --data-binary @large $site/body | sha256sum
        done
        git clone -q {repository} clone; cat clone/version
    """
    operator.set_policy(API, OTHER)
    recorded = operator.create(record=True)
    output, answers = recorded.run(script), evaluate(recorded, KEEP_ALIVE, API)
    large = "".join(f"{number}\n" for number in range(1, 500001))
    assert output.count(hashlib.sha256(large.encode()).hexdigest()) == 2
    assert output.count("<in-chunks>") == output.count("<zipped>") == 2 and output.endswith("two\n")
    assert [body for _, _, body in answers] == ["hello\n", "", "in chunks", "hello\n"]
    assert gaps(recorded) == set()
    recorded.call("sandbox_delete")

    world.forget()
    played = operator.create(playback=recorded.id)
    assert played.run(script) == output and evaluate(played, KEEP_ALIVE, API) == answers
    assert (world.hits, world.queries, events(played, "denied")) == ([], [], [])
    assert events(played, "created")[0]["playback"] == recorded.id


@one_mode
def test_what_a_recording_lacks_is_refused_whatever_the_policy_allows(operator, world):
    operator.set_policy("*.shop.test:*", f"{PUBLIC}:{GREETER}")
    recorded = operator.create(record=True)
    recorded.run(f"curl -fsS -d one 'https://{API}/body?a=1'")
    world.forget()

    played = operator.create(playback=recorded.id)
    for port, arguments in (
        (443, f"-d two 'https://{API}/body?a=1'"),
        (443, f"-d one 'https://{API}/body?a=2'"),
        (443, f"-d one -X PUT 'https://{API}/body?a=1'"),
        (443, f"-d one -H 'Range: bytes=1-' 'https://{API}/body?a=1'"),
        (443, f"-d one 'http://{API}:443/body?a=1'"),
        (80, f"-d one 'http://{API}/body?a=1'"),
    ):
        done = played.exec(f"curl -sSi {arguments}")
        assert done["stdout"].startswith("HTTP/1.1 502") and recorded.id in done["stdout"]
        assert blocked(done) == [(API, port)] and "/body" in done["note"], arguments
    assert played.run(f"curl -fsS -d one 'https://{API}/body?a=1'") == "one"

    (fork,) = played.call("sandbox_fork")["sandboxes"]
    for sandbox in (played, Sandbox(played.client, fork)):
        for host, port in ((WEB, 80), (API, GREETER), (PUBLIC, GREETER)):
            attempt = reach(sandbox, host, port)
            assert not attempt.ok and attempt.blocked and "network is off" in attempt.note
    assert {event["reason"] for event in events(played, "denied")} == {"playback"}
    assert (world.hits, world.queries) == ([], [])


@one_mode
def test_repeats_come_in_order_and_outlast_restarts_and_a_cut(operator, world):
    instance = operator.instance
    operator.set_policy(API)
    recorded = operator.create(record=True)
    for word in ("one", "two", "torn"):
        echo(recorded, word)
    recorded.control("stop")
    path = file_of(instance, recorded)
    path.write_bytes(path.read_bytes()[:-5])
    restart_gateway(instance)
    echo(recorded, "three")

    played = operator.create(playback=recorded.id)
    assert echo(played, "x") == "<one>"
    restart_gateway(instance)
    assert echo(played, "x") == "<two>"
    played.control("stop")
    assert [echo(played, "x") for _ in range(2)] == ["<three>", "<three>"]
    assert echo(operator.create(playback=recorded.id), "x") == "<one>"


@one_mode
def test_a_recording_holds_no_secret_and_nothing_of_a_request(operator, world):
    value, exposed = operator.set_secret("TOKEN"), operator.set_secret("OPEN", "--expose")
    operator.set_policy(API, OTHER, secrets=["TOKEN", "OPEN"])
    recorded = operator.create(record=True, secrets=["TOKEN", "OPEN"])
    outputs = {}
    for name, host in (("TOKEN", API), ("OPEN", OTHER)):
        command = f'curl -sSi -H "Authorization: ${name}" -H "X-Mine: unkept" https://{host}/echo'
        outputs[name] = recorded.run(f"{command}?unkept; {command}/split; {command}/gzip")
    assert {seen.headers["Authorization"] for seen in world.requests} == {value, exposed}

    kept = file_of(operator.instance, recorded).read_bytes()
    assert kept.count(b"<" + b"*" * len(value) + b">") == 6
    assert not any(word.encode() in kept for word in (value, exposed, "unkept", "curl/"))
    played = operator.create(playback=recorded.id)
    assert played.run(f"curl -sSi https://{API}/echo/split") in outputs["TOKEN"]


@one_mode
def test_a_replaced_secret_stays_out_of_the_recording(operator, world):
    old = operator.set_secret("OPEN", "--expose")
    operator.set_policy(API, secrets=["OPEN"])
    recorded = operator.create(record=True, secrets=["OPEN"])
    recorded.run("echo $OPEN > old")
    operator.set_secret("OPEN", "--expose")
    recorded.run(f'curl -sS -H "Authorization: $(cat old)" https://{API}/echo')
    assert world.requests[-1].headers["Authorization"] == old
    kept = file_of(operator.instance, recorded).read_bytes()
    assert b"*" * len(old) in kept and old.encode() not in kept


@one_mode
def test_what_is_not_recorded_is_in_the_trace(operator, world):
    operator.set_policy("*.shop.test:*", OTHER, f"{PUBLIC}:80")
    recorded = operator.create(record=True)
    assert reach(recorded, API).ok and reach(recorded, PUBLIC, 80).ok
    upgrade = "-H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Key: a'"
    code = """
with secure(sys.argv[1]) as events:
    events.sendall(f"GET /events HTTP/1.1\\r\\nHost: {sys.argv[1]}\\r\\n\\r\\n".encode())
    events.recv(1)
    events.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1] + [0] * 7))
distrustful = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
print(json.dumps(outcome(lambda: distrustful.wrap_socket(dial(sys.argv[2], 443), False, True, True,
                                                         sys.argv[2]))))
"""
    assert evaluate(recorded, code, WEB, OTHER) == "TLS failed"
    world.go_on.set()
    recorded.spawn(f"curl -sS {upgrade} http://{WEB}/websocket")
    expected = {
        (API, GREETER, "not_http"),
        (PUBLIC, 80, "address"),
        (WEB, 80, "upgrade"),
        (WEB, 443, "cut"),
        (OTHER, 443, "handshake"),
    }
    eventually(lambda: gaps(recorded) == expected, "all that was not recorded")


@one_mode
def test_only_its_owner_plays_a_recording_and_under_its_policy(instance, edge, client):
    alice = instance.connect("--url", remote_url(edge), env=remote_env(edge, edge.token("alice")))
    narrowed = instance.connect("--policy", "offline")
    recorded, plain = Sandbox.create(client, record=True), Sandbox.create(client)
    for _ in ("while it exists", "after its deletion"):
        assert alice.fail("sandbox_create", playback=recorded.id).code == "not_found"
        assert narrowed.fail("sandbox_create", playback=recorded.id).code == "denied"
        Sandbox.create(client, playback=recorded.id)
        recorded.call("sandbox_delete")

    assert client.fail("sandbox_create", playback=plain.id).code == "not_found"
    error = client.fail("sandbox_create", playback=recorded.id, record=True)
    assert error.code == "invalid_argument"


@one_mode
def test_recordings_keep_to_their_limits_and_go_with_their_traces(new_instance, world):
    config = {"spares": 0, "recordings": {"sandbox_mb": 1, "total_mb": 2}}
    instance = world.adopt(new_instance({**config, "traces": {"keep_days": 0}}))
    operator = Operator(instance)
    operator.set_policy(API)
    first, second, third = (operator.create(record=True, undo=False) for _ in range(3))
    fetch_zeros(first, MIB + 1)
    for sandbox in (first, second, third):
        fetch_zeros(sandbox, 800_000)
    assert [gaps(first), gaps(second)] == [{(API, 80, "too_large")}, set()]
    assert gaps(third) == {(API, 80, "no_room")}
    assert file_of(instance, third).stat().st_size < 100

    first.control("stop")
    fetch_zeros(third, 800_000)
    assert (None, None, "evicted") in gaps(first) and not file_of(instance, first).exists()
    assert operator.client.fail("sandbox_create", playback=first.id).code == "not_found"
    fetch_zeros(operator.create(playback=third.id), 800_000)

    second.call("sandbox_delete")
    eventually(lambda: not file_of(instance, second).exists(), "the recording to expire")
    orphan = file_of(instance, second)
    orphan.write_bytes(file_of(instance, third).read_bytes())
    orphan.chmod(0o644)
    restart_gateway(instance)
    eventually(lambda: not orphan.exists(), "a recording without a trace to go")
    assert file_of(instance, third).exists()
