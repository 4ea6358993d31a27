"""What a policy's rules let a sandbox reach, with stock tools and no proxy settings."""

import hashlib
import itertools
import json
import shutil

import pytest
from harness import Sandbox, eventually, require
from harness.network import Held, evaluate, reach
from harness.world import API, ECHO, GREETER, MIRROR, OTHER, OTHER_GREETER, OTHER_PUBLIC
from harness.world import PRIVATE, PUBLIC, PUBLIC_V6, WEB


def test_a_name_is_reached_and_another_host_dialled_by_address_is_not(operator, world):
    sandbox = operator.sandbox(API)
    assert sandbox.run(f"curl -sS http://{API}/ https://{API}/") == "hello\nhello\n"
    assert sandbox.run("env | grep -ic '_proxy='; :") == "0\n"

    world.forget()
    for address in (OTHER_PUBLIC, PUBLIC):  # not even the allowed name's own
        attempt = reach(sandbox, address, 80)
        assert not attempt.ok and attempt.blocked == [(address, 80)]
    assert world.hits == []


def test_a_rule_without_a_port_means_80_and_443(operator):
    sandbox = operator.sandbox(API)
    assert reach(sandbox, API, 80).ok
    attempt = reach(sandbox, API, GREETER)
    assert not attempt.ok and attempt.blocked == [(API, GREETER)]


def test_a_rule_takes_one_port_a_range_or_all(operator):
    sandbox = operator.sandbox(f"{API}:{GREETER}", f"{WEB}:23-{OTHER_GREETER}", f"{OTHER}:*")

    def open_ports(host):
        return [port for port in (22, 80, GREETER, OTHER_GREETER) if reach(sandbox, host, port).ok]

    assert open_ports(API) == [GREETER]
    assert open_ports(WEB) == [80, GREETER, OTHER_GREETER]
    assert open_ports(OTHER) == [22, 80, GREETER, OTHER_GREETER]


def test_a_subnet_is_reached_by_address_in_both_families(operator, world):
    sandbox = operator.sandbox(f"11.0.0.0/31:{GREETER}", "2a0f:1::/64", f"{PRIVATE}:{GREETER}")
    assert reach(sandbox, PUBLIC).ok and reach(sandbox, PRIVATE).ok
    assert reach(sandbox, PUBLIC_V6, 80).ok
    for refused in ((OTHER_PUBLIC, GREETER), (PUBLIC, OTHER_GREETER), (PUBLIC_V6, GREETER)):
        assert reach(sandbox, *refused).blocked == [refused]
    assert world.hits == [(PUBLIC, GREETER), (PRIVATE, GREETER), (PUBLIC_V6, 80)]


def test_a_name_is_reached_from_either_family_whichever_it_has(operator, world):
    world.names[WEB] = [PUBLIC_V6]
    sandbox = operator.sandbox(API, WEB)
    for family, host in itertools.product(("-4", "-6"), (API, WEB)):
        assert sandbox.run(f"curl -sS {family} http://{host}/") == "hello\n"
    assert world.hits == [(PUBLIC, 80), (PUBLIC_V6, 80)] * 2


def test_a_wildcard_follows_a_name_whose_address_changes(operator, world):
    sandbox = operator.sandbox(f"*.shop.test:{GREETER}")
    held = Held(sandbox, API)
    world.names[API] = [OTHER_PUBLIC]
    eventually(lambda: reach(sandbox, API).ok and world.hits[-1][0] == OTHER_PUBLIC, "the change")
    held.assert_open()

    world.names["a.b.shop.test"] = [PUBLIC]
    assert reach(sandbox, "a.b.shop.test").ok
    for name in ("shop.test", "evilshop.test", "api.shop.test.other.test"):
        world.names[name] = [PUBLIC]
        assert reach(sandbox, name).blocked == [(name, 0)] and name not in world.queries


def test_ssh_meets_a_server_that_speaks_first(operator):
    require(shutil.which("ssh"), "ssh")
    done = operator.sandbox(f"{API}:22").exec(f"ssh -v -o BatchMode=yes {API}")
    assert "remote software version greeter" in done["stderr"] and done["blocked"] == []


def test_plain_bytes_pass_unchanged_and_a_half_close_is_passed_on(operator):
    code = """
import hashlib, threading
connection = dial(*sys.argv[1:])

def send():
    connection.sendall(bytes(range(256)) * 65536)
    connection.shutdown(socket.SHUT_WR)

threading.Thread(target=send).start()
print(json.dumps(hashlib.sha256(connection.makefile("rb").read()).hexdigest()))
"""
    digest = evaluate(operator.sandbox(f"{API}:{ECHO}"), code, API, ECHO)
    assert digest == hashlib.sha256(bytes(range(256)) * 65536).hexdigest()


def test_tls_is_not_opened_for_a_host_that_gets_no_secret(operator):
    operator.set_secret("TOKEN")
    operator.set_policy(API, OTHER, secrets=["TOKEN"])
    issuer = "print(json.dumps(str(secure(sys.argv[1]).getpeercert()['issuer'])))"
    granted = operator.create(secrets=["TOKEN"])
    assert "Test ca" in evaluate(granted, issuer, OTHER)
    assert "Test ca" not in evaluate(granted, issuer, API)
    assert "Test ca" in evaluate(operator.create(secrets=[]), issuer, API)


def test_deny_wins_for_names_and_for_the_addresses_behind_them(operator, world):
    sandbox = operator.sandbox("*.shop.test:*", f"{WEB}:*", f"{OTHER}:*", deny=[WEB, OTHER_PUBLIC])
    assert reach(sandbox, API).ok
    for host in (WEB, OTHER):
        attempt = reach(sandbox, host)
        assert not attempt.ok and attempt.blocked[0][0] == host and "denied" in attempt.note
    assert world.hits == [(PUBLIC, GREETER)]


def test_hosts_pins_a_name_to_an_address_as_the_host_sees_it(operator, world):
    pins = {"db.internal": "127.0.0.1", "unlisted.internal": "127.0.0.1", API: OTHER_PUBLIC}
    sandbox = operator.sandbox(f"db.internal:{GREETER}", f"{API}:{GREETER}", hosts=pins)
    assert reach(sandbox, "db.internal").ok and reach(sandbox, API).ok
    assert not reach(sandbox, "unlisted.internal").ok
    assert world.hits == [("127.0.0.1", GREETER), (OTHER_PUBLIC, GREETER)] and world.queries == []


def test_package_mirrors_allows_what_the_hosts_apt_uses(operator):
    require(shutil.which("apt-get"), "apt")
    sandbox = operator.sandbox(package_mirrors=True)
    assert reach(sandbox, MIRROR, 80).ok and not reach(sandbox, API, 80).ok
    operator.set_policy(package_mirrors=False)
    assert not reach(sandbox, MIRROR, 80).ok


def test_the_shipped_policies(operator, world):
    world.names["github.com"] = [PUBLIC]

    def reached(policy):
        sandbox = Sandbox.create(operator.instance.connect("--policy", policy))
        assert policy in sandbox.info()["policy"]
        hosts = ("github.com", OTHER, OTHER_PUBLIC, PRIVATE)
        return [host for host in hosts if reach(sandbox, host, 80).ok]

    assert reached("offline") == []
    assert reached("standard") == ["github.com"]
    assert reached("public") == ["github.com", OTHER, OTHER_PUBLIC]


def test_the_operators_one_line_reaches_a_running_sandbox(operator):
    sandbox = operator.sandbox()
    assert not reach(sandbox, API, 80).ok
    operator.paddock("policy", "allow", API)
    assert reach(sandbox, API, 80).ok and API in operator.paddock("policy", "show")
    operator.paddock("policy", "remove", API)
    assert not reach(sandbox, API, 80).ok


def test_withdrawing_a_rule_ends_its_connections_and_no_others(operator):
    rules = [f"{host}:{GREETER}" for host in (API, OTHER, PRIVATE)]
    sandbox = operator.sandbox(*rules)
    kept, *ended = (Held(sandbox, host) for host in (API, OTHER, PRIVATE))
    operator.set_policy(rules[0])
    for held in ended:
        held.wait_ended()
    kept.assert_open()
    sandbox.call("sandbox_update", allow=[])
    kept.wait_ended()


def test_an_edited_policy_file_is_picked_up_by_itself(operator):
    sandbox = operator.sandbox(API)
    operator.policy_file.write_text(json.dumps({"network": {"allow": [OTHER]}}))
    eventually(lambda: reach(sandbox, OTHER, 80).ok, "the edit to apply")
    assert not reach(sandbox, API, 80).ok


@pytest.mark.parametrize("action", ["stop", "pause"])
def test_a_sandbox_wakes_to_the_policy_of_that_moment(operator, action):
    sandbox = operator.sandbox(API)
    assert reach(sandbox, API, 80).ok
    sandbox.control(action)
    operator.set_policy(OTHER)
    assert reach(sandbox, OTHER, 80).ok and not reach(sandbox, API, 80).ok
