"""Bad policies from the operator, and garbage and floods from a sandbox."""

import json

import pytest
from harness import HANG_SECONDS, eventually
from harness.network import Held, blocked, evaluate, reach, script
from harness.world import API, GREETER, OTHER, WEB

BROKEN_POLICIES = [
    ('"deny": ["a b"]', "deny"),
    ('"deny": ["10.0.0.0/33"]', "deny"),
    ('"deny": "www.shop.test"', "deny"),
    ('"dney": []', "dney"),
    ('"hosts": {"db.internal": "nowhere"}', "hosts"),
    ('"public": "yes"', "public"),
    ('"deny": [}', ""),
]


def test_a_malformed_policy_is_refused_whole_and_the_old_one_stays(operator):
    sandbox = operator.sandbox(API)
    for line, key in BROKEN_POLICIES:
        operator.policy_file.write_text(f'{{"network": {{\n"allow": ["{OTHER}"],\n{line}\n}}}}\n')
        for command in ("check", "reload"):
            done = operator.instance.run("policy", command)
            said = done.stdout + done.stderr
            assert done.returncode != 0, line
            assert all(word in said for word in ("standard.json", "line 3", key)), said
    for each in (sandbox, operator.create()):
        assert reach(each, API, 80).ok and not reach(each, OTHER, 80).ok


def test_rules_as_people_type_them_mean_the_plain_rule(operator):
    sandbox = operator.sandbox("API.Shop.Test", f"{WEB}.", f"https://{OTHER}/")
    assert sandbox.run(f"curl -sS https://{{{API},{WEB},{OTHER}}}/") == "hello\n" * 3
    sandbox.call("sandbox_update", allow=["API.SHOP.TEST."])
    assert sandbox.info()["allow"] == [API]


def test_a_rule_that_means_nothing_plain_is_told_why_not(operator):
    operator.set_policy(API, public=True)
    before = operator.policy_file.read_text()
    rules = ["", "api.*.test", "*shop.test", f"{API}:0", f"{API}:65536", f"{API}:9-1", "0x7f.1"]
    rules += [f"user@{API}", f"{API}%00", f"https://{API}/only/this", "a..test", "2130706433"]
    for rule in rules:
        error = operator.client.fail("sandbox_create", allow=[rule])
        assert error.code == "invalid_argument" and "allow" in error.text, rule
        done = operator.instance.run("policy", "allow", rule)
        assert done.returncode != 0 and done.stderr, rule
    assert operator.client.fail("sandbox_create", allow=[f"{API}\0"]).code == "invalid_argument"
    assert operator.policy_file.read_text() == before


GARBAGE = """
import random
host, noise = sys.argv[1], random.Random(1).randbytes
resolver = [line.split()[1] for line in open("/etc/resolv.conf") if "nameserver" in line][0]
header = bytes([0, 7, 1, 0, 0, 1, *bytes(6)])
queries = [b"", b"\\0", noise(1400), header]
queries += [header + b"\\xc0\\x0c\\0\\1\\0\\1", header + b"\\x3f" * 600]
request = f"POST / HTTP/1.1\\r\\nHost: {host}\\r\\n".encode()
requests = [
    noise(5000),
    b"GET /\\0 HTTP/1.1\\r\\n\\r\\n",
    request + b"Host: www.shop.test\\r\\n\\r\\n",
    request + b"Content-Length: -1\\r\\n\\r\\n",
    request + b"Content-Length: 5\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n0\\r\\n\\r\\n",
    request + b"X: " + b"x" * 2_000_000,
]
hellos = [noise(5000), b"\\x16\\3\\1\\xff\\xff" + noise(70000)]
hellos += [b"\\x16\\3\\1\\0\\4\\1\\xff\\xff\\xff", b"\\x16"]

def send(connection, data):
    connection.sendall(data)
    if not isinstance(connection, ssl.SSLSocket):
        connection.shutdown(socket.SHUT_WR)
    return connection.makefile("rb").read()[:12].decode("latin-1")

for query in queries:
    socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(query, (resolver, 53))
    outcome(lambda: send(dial(resolver, 53), len(query).to_bytes(2, "big") + query))
answers = [outcome(lambda: send(dial(host, 443), hello)) for hello in hellos]
answers += [outcome(lambda: send(dial(host, 80), each)) for each in requests]
if sys.argv[2:]:
    answers += [outcome(lambda: send(secure(host), each)) for each in requests]
print(json.dumps(answers))
"""


@pytest.mark.parametrize("granted", [[], ["TOKEN"]], ids=["spliced", "opened"])
def test_garbage_ends_that_one_connection(operator, world, granted):
    operator.set_secret("TOKEN")
    operator.set_policy(API, f"{OTHER}:{GREETER}", secrets=["TOKEN"])
    sandbox = operator.create(secrets=granted)
    held, gateway = Held(sandbox, OTHER), operator.instance.status()["gateway_pid"]

    answers = evaluate(sandbox, GARBAGE, API, *granted)
    assert "HTTP/1.1 200" not in answers and world.requests == []
    held.assert_open()
    assert sandbox.run(f"curl -sS https://{API}/") == "hello\n"
    assert operator.instance.status()["gateway_pid"] == gateway


def test_a_sandboxs_connections_are_capped_and_its_neighbour_has_its_own(operator):
    code = """
import resource
most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 20000)
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
kept = []

def keep():
    while True:
        kept.append(dial(*sys.argv[1:]))
        if not kept[-1].recv(100):
            return "closed"

print(outcome(keep), len(kept), "done", flush=True)
input()
"""
    greedy, neighbour = operator.sandbox(f"{API}:22"), operator.create()
    greedy.prove_contained()
    process = greedy.call("exec", argv=script(code, API, 22), background=True)["process"]
    read = greedy.expect(process, "done\n", cursor=0)
    ending, count, _ = read["stdout"].split()
    assert ending == "ECONNRESET" and int(count) >= 100 and "connections" in read["note"]
    assert reach(neighbour, API, 22).ok

    greedy.call("process_kill", process=process)
    eventually(lambda: reach(greedy, API, 22).ok, "its connections to be given back")


def test_a_flood_of_denials_is_cut_short_and_hides_none_of_a_neighbours(operator):
    code = """
for number in range(1500):
    outcome(lambda: socket.gethostbyname(f"n{number}.other.test"))
    outcome(lambda: greeting("11.0.0.2", 10000 + number))
"""
    noisy, neighbour = operator.sandbox(API), operator.create()
    noisy.prove_contained()
    logged = len(operator.instance.log())
    result = noisy.result("exec", argv=script(code), wait_seconds=HANG_SECONDS * 0.9)
    assert blocked(result["structuredContent"])
    assert len(json.dumps(result)) + len(json.dumps(noisy.info())) < 30_000
    assert len(operator.instance.log()) - logged < 30_000
    assert reach(neighbour, OTHER, 80).blocked == [(OTHER, 0)]
    assert reach(noisy, API, 80).ok
