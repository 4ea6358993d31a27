"""Ways around an allowlist. Each guard has a control, in which the same probe gets through."""

import itertools
import json

import pytest
from harness import Sandbox, eventually
from harness.network import evaluate, reach, script
from harness.world import API, GREETER, METADATA, NOT_PUBLIC, OTHER, OTHER_PUBLIC, OWN, OWN_V6
from harness.world import PRIVATE, PUBLIC, RESOLVER, WEB

# Prints those of its arguments whose port 80 answers.
REACH_ALL = """
print(json.dumps([host for host in sys.argv[1:] if outcome(lambda: greeting(host, 80)) == "ok"]))
"""

# Asks the sandbox's resolver about names given as lists of labels, which may hold any byte.
# Prints the stand-ins, or null for each name that got none.
ASK = """
import struct
resolver = [line.split()[1] for line in open("/etc/resolv.conf") if "nameserver" in line][0]

def ask(labels, kind):
    name = b"".join(bytes([len(label)]) + label.encode("latin-1") for label in labels)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        header = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0)
        udp.sendto(header + name + struct.pack("!BHH", 0, kind, 1), (resolver, 53))
        reply = udp.recv(512)
    return socket.inet_ntoa(reply[-4:]) if reply[6:8] != bytes(2) else None

print(json.dumps([ask(*question) for question in json.loads(sys.argv[1])]))
"""
A, TXT, ANY = 1, 16, 255


def ask(sandbox, *questions):
    return evaluate(sandbox, ASK, json.dumps(questions))


def test_the_upstream_resolver_hears_of_no_unlisted_name(operator, world):
    sandbox = operator.sandbox(API)
    attempt = reach(sandbox, OTHER, 80)
    assert (attempt.outcome, attempt.blocked) == ("unknown name", [(OTHER, 0)])
    others = [(["data", *API.split(".")], kind) for kind in (A, TXT, ANY)]
    assert ask(sandbox, *others) == [None] * 3
    assert world.queries == []
    assert reach(sandbox, API, 80).ok and set(world.queries) == {API}


def test_no_datagram_gets_out_even_to_an_allowed_address(operator, world):
    code = """
query = bytes([0, 7, 1, 0, 0, 1, *bytes(6), 4]) + b"leak" + bytes([0, 0, 1, 0, 1])
udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)

def exchange():
    udp.connect((sys.argv[1], 53))
    udp.send(query)
    return len(udp.recv(512))

print(json.dumps(outcome(exchange)))
"""
    sandbox = operator.sandbox(f"{RESOLVER}:*", API)
    evaluate(sandbox, code, RESOLVER)
    assert reach(sandbox, API, 80).ok and "leak" not in world.queries
    world.run(*script(code, RESOLVER))
    assert "leak" in world.queries


def test_absent_empty_and_misspelt_lists_allow_nothing(operator, world):
    def under(policy):
        return "--policy", operator.instance.write("mine.json", policy)

    hosts = [API, PUBLIC, PRIVATE]
    for policy in ({}, {"network": {}}, {"network": {"allow": []}}, {"network": {"deny": [WEB]}}):
        sandbox = Sandbox.create(operator.instance.connect(*under(policy)))
        assert evaluate(sandbox, REACH_ALL, *hosts) == []
    for policy in ({"netwrok": {"allow": hosts}}, {"network": {"alow": hosts}}):
        assert operator.instance.run("mcp", *under(policy)).returncode != 0
    assert operator.client.fail("sandbox_create", alow=[]).code == "invalid_argument"
    assert world.hits == world.queries == []
    assert evaluate(operator.sandbox(*hosts), REACH_ALL, *hosts) == hosts


def test_a_name_that_can_be_read_two_ways_is_never_looked_up(operator, world):
    tail = ["shop", "test"]
    names = [
        ["www.other.test\0", *tail],
        ["www", "other", "test\0", *tail],
        ["www", "other", "test%00", *tail],
        ["user@api", *tail],
        ["api", "shop", "test@www", "other", "test"],
        ["api.shop", "test"],
        ["api", "shop", "test."],
        ["a b", *tail],
        ["a/b", *tail],
        ["a\r\nb", *tail],
        ["\xe4", *tail],
        ["184549377"],
        ["0xb000001"],
        ["013", "0", "0", "1"],
        ["11", "1"],
        PUBLIC.split("."),
    ]
    for network in ({}, {"public": True}):
        sandbox = operator.sandbox("*.shop.test", **network)
        assert ask(sandbox, *((name, A) for name in names)) == [None] * len(names)
    assert world.queries == []
    assert reach(sandbox, "API.Shop.Test.", 80).ok and set(world.queries) == {API}


@pytest.mark.parametrize("network", [{"allow": ["*.shop.test"]}, {"public": True}], ids=str)
def test_only_an_exact_name_leads_to_an_address_that_is_not_public(operator, world, network):
    addresses = [*NOT_PUBLIC, OWN, OWN_V6, "127.0.0.1", "::1", "0.0.0.0", "::"]
    addresses += [f"::ffff:{address}" for address in (PRIVATE, METADATA, "127.0.0.1")]
    names = {f"n{number}.shop.test": [address] for number, address in enumerate(addresses)}
    world.names.update(names)
    sandbox = operator.sandbox(*network.get("allow", []), public="public" in network)

    assert evaluate(sandbox, REACH_ALL, *names, *addresses, API) == [API]
    assert world.hits == [(PUBLIC, 80)]
    exact = [name for name, (address,) in names.items() if address not in ("0.0.0.0", "::")]
    operator.set_policy(*exact)
    assert evaluate(sandbox, REACH_ALL, *exact) == exact


def test_the_address_that_was_checked_is_the_one_dialled(operator, world):
    answers = itertools.cycle([[PUBLIC], [METADATA]])
    world.names[API] = lambda kind: next(answers) if kind == A else []
    world.names[WEB] = [METADATA, PUBLIC, PRIVATE]
    sandbox = operator.sandbox("*.shop.test")
    assert API in evaluate(sandbox, REACH_ALL, *[API, WEB] * 4)
    assert set(world.hits) == {(PUBLIC, 80)}

    world.names[API] = [METADATA]
    attempt = eventually(lambda: (a := reach(sandbox, API, 80)).blocked and a, "the new answer")
    assert (API, 80) in attempt.blocked and set(world.hits) == {(PUBLIC, 80)}


def test_a_stand_in_is_no_use_to_another_sandbox(operator, world):
    operator.set_policy(f"{API}:{GREETER}", f"{OTHER}:{GREETER}")
    first, second = (operator.create(allow=[f"{host}:{GREETER}"]) for host in (API, OTHER))
    (stand_in,) = ask(first, (API.split("."), A))
    assert not reach(second, stand_in).ok and world.hits == []
    assert reach(first, stand_in).ok and reach(second, OTHER).ok
    assert world.hits == [(PUBLIC, GREETER), (OTHER_PUBLIC, GREETER)]


@pytest.mark.parametrize("granted", [[], ["TOKEN"]], ids=["spliced", "opened"])
def test_a_hello_for_another_site_behind_the_address_is_closed(operator, world, granted):
    code = """
def fetch(name):
    connection = secure(sys.argv[1], name)
    connection.sendall(f"GET / HTTP/1.0\\r\\nHost: {name}\\r\\n\\r\\n".encode())
    return connection.recv(12).decode()

print(json.dumps(outcome(lambda: fetch(sys.argv[2]))))
"""
    operator.set_secret("TOKEN")
    operator.set_policy(API, secrets=["TOKEN"])
    sandbox = operator.create(secrets=granted)
    assert evaluate(sandbox, code, API, WEB) in ("TLS failed", "ECONNRESET")
    assert world.requests == []
    assert evaluate(sandbox, code, API, API) == "HTTP/1.1 200"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_request_for_another_site_behind_the_address_gets_421(operator, world, scheme):
    operator.set_secret("TOKEN")
    operator.set_policy(API, secrets=["TOKEN"])
    sandbox = operator.create(secrets=["TOKEN"] if scheme == "https" else [])

    def statuses(*requests):
        each = f"-so /dev/null -w '%{{http_code}} ' {scheme}://{API}/"
        return sandbox.run("curl " + " --next ".join(f"{each} {r}" for r in requests)).split()

    assert statuses(f"-H 'Host: {WEB}'") == ["421"]
    assert statuses(f"--request-target {scheme}://{WEB}/") in (["421"], ["400"])
    assert world.requests == []
    assert statuses("", f"-H 'Host: {WEB}'") == ["200", "421"]  # on one connection
    assert [seen.headers["Host"] for seen in world.requests] == [API]
