"""The operator's policy is a ceiling. Tool arguments and `--policy` only ever narrow it."""

import pytest
from harness import Sandbox, eventually
from harness.instance import ALICE
from harness.network import reach
from harness.world import API, OTHER, PRIVATE, WEB


def reached(sandbox):
    return [host for host in (API, WEB, OTHER) if reach(sandbox, host, 80).ok]


def test_allow_narrows_one_sandbox_and_an_empty_list_is_no_network(operator):
    operator.set_policy("*.shop.test")
    narrow, wide = operator.create(allow=[API]), operator.create()
    assert (reached(narrow), reached(wide)) == ([API], [API, WEB])
    assert narrow.info()["allow"] == [API]
    assert "sandbox_update" in reach(narrow, WEB, 80).note
    narrow.call("sandbox_update", allow=[WEB])
    assert reached(narrow) == [WEB]
    assert reached(operator.create(allow=[])) == []


def test_a_rule_that_the_policy_does_not_cover_is_denied(operator):
    sandbox = operator.sandbox(API, "10.1.2.0/24")
    for rule in (OTHER, "*.shop.test", f"{API}:22", f"{API}:*", "10.1.0.0/16", "0.0.0.0/0"):
        for error in (
            operator.client.fail("sandbox_create", allow=[API, rule]),
            sandbox.fail("sandbox_update", allow=[API, rule]),
        ):
            assert error.code == "denied" and rule in error.text
    assert reached(sandbox) == [API]
    assert len(operator.client.call("sandbox_list")["sandboxes"]) == 1


def test_an_argument_undoes_no_deny_and_opens_no_private_address(operator, world):
    world.names["inner.shop.test"] = [PRIVATE]
    operator.set_policy("*.shop.test", deny=[WEB])
    sandbox = operator.create(allow=["*.shop.test", "inner.shop.test"])
    assert reached(sandbox) == [API] and not reach(sandbox, "inner.shop.test", 80).ok


def test_a_sandboxs_own_rule_falls_with_the_policys(operator):
    operator.set_policy(API, WEB)
    sandbox = operator.create(allow=[API, WEB])
    operator.set_policy(WEB, OTHER)
    assert reached(sandbox) == [WEB]


def test_a_warm_sandbox_takes_its_claims_env_secrets_and_allow(operator, world):
    value = operator.set_secret("TOKEN")
    operator.set_policy(API, WEB, secrets=["TOKEN"])
    eventually(lambda: operator.instance.status()["spares"], "a spare")
    created = operator.client.call("sandbox_create", env={"A": "b"}, secrets=["TOKEN"], allow=[API])
    assert created["warm"]

    sandbox = Sandbox(operator.client, created["sandbox"])
    sandbox.run(f'curl -fsS -H "X-Key: $TOKEN" https://{API}/$A')
    assert [(seen.target, seen.headers["X-Key"]) for seen in world.requests] == [("/b", value)]
    assert reached(sandbox) == [API]


def test_a_sandbox_keeps_the_policy_flag_that_it_was_made_under(operator):
    wide = operator.sandbox(API, WEB)
    file = operator.instance.write("narrow.json", {"network": {"allow": [API]}})
    client = operator.instance.connect("--policy", file)
    default = client.call("exec", command="true")["sandbox"]
    assert default != operator.instance.connect().call("exec", command="true")["sandbox"]

    narrow = Sandbox.create(client)
    Sandbox(client, wide.id).fail("exec", command="true")
    assert narrow.fail("sandbox_update", allow=[WEB]).code == "denied"
    assert Sandbox(client, wide.id).fail("sandbox_delete").code == "denied"
    client.close()

    # The operator's flag may as well have widened its policy.
    overseen = Sandbox(operator.client, narrow.id)
    assert overseen.fail("exec", command="true").code == "denied"
    assert overseen.fail("sandbox_update", allow=[API]).code == "denied"
    overseen.control("stop")
    narrow = Sandbox(operator.instance.connect("--policy", file), narrow.id)
    assert (reached(narrow), reached(wide)) == ([API], [API, WEB])


@pytest.mark.modes("system")
def test_a_user_widens_nothing_by_flag_or_command(operator, world):
    operator.set_policy(API)
    network = {"allow": [API, OTHER], "public": True, "hosts": {API: "127.0.0.1"}}
    for policy in ("public", operator.instance.write("wide.json", {"network": network})):
        client = operator.instance.connect("--policy", policy, **ALICE)
        assert reached(Sandbox.create(client)) == [API]
    assert ("127.0.0.1", 80) not in world.hits

    assert operator.instance.run("policy", "allow", OTHER, **ALICE).returncode != 0
    assert reached(operator.create()) == [API]


@pytest.mark.modes("system")
def test_a_sandbox_follows_its_owner_out_of_a_group(new_instance):
    config = {
        "socket_group": "62100",
        "policies": {"default": "offline", "groups": {"62101": "wide"}},
    }
    instance = new_instance(config, {"wide": {"network": {"allow": [API]}}})
    instance.status()  # only root can start it
    sandbox = Sandbox.create(instance.connect(uid=62102, groups=[62100, 62101]))
    assert sandbox.info()["allow"] == [API]

    later = Sandbox(instance.connect(uid=62102, groups=[62100]), sandbox.id)
    assert later.exec(f"getent hosts {API}")["blocked"] == [{"host": API, "port": 0}]
    assert later.info()["allow"] == []
