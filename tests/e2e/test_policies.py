"""A policy's limits, quota and defaults. test_owners.py has how policies are bound to users."""

import pytest
from harness import Sandbox


@pytest.fixture
def under(instance):
    """Connects with a policy file."""
    return lambda policy: instance.connect("--policy", instance.write("mine.json", policy))


@pytest.mark.parametrize(
    "limit, ceiling", [("cpus", 4), ("memory_mb", 8192), ("disk_mb", 10240), ("pids", 8192)]
)
def test_a_limit_above_the_standard_policy_is_refused(client, limit, ceiling):
    sandbox = Sandbox.create(client, **{limit: ceiling})
    too_much = {limit: ceiling + 1}
    for error in (
        client.fail("sandbox_create", **too_much),
        sandbox.fail("sandbox_update", labels={"changed": "yes"}, **too_much),
    ):
        assert error.code == "limit"
        assert all(word in error.text for word in (limit, str(ceiling), "standard"))
    assert (sandbox.info()["limits"][limit], sandbox.info()["labels"]) == (ceiling, {})
    assert len(client.call("sandbox_list")["sandboxes"]) == 1


def test_a_low_ceiling_lowers_the_defaults(under):
    limits = {"cpus": 0.5, "memory_mb": 64, "disk_mb": 100, "pids": 50}
    client = under({"limits": limits})
    client.call("exec", command="true")
    assert client.call("sandbox_info")["limits"] == limits
    assert Sandbox.create(client).info()["limits"] == limits
    assert client.fail("sandbox_create", memory_mb=65).code == "limit"


def test_defaults_fill_in_what_a_call_leaves_out(under):
    client = under({"defaults": {"memory_mb": 300, "env": {"A": "policy"}, "ttl_minutes": 90}})
    assert client.call("exec", command="echo $A")["stdout"] == "policy\n"
    info = Sandbox.create(client, ttl_minutes=5).info()
    assert (info["limits"]["memory_mb"], info["ttl_minutes"]) == (300, 5)


def test_the_running_quota_counts_started_and_paused_sandboxes(under):
    client = under({"quota": {"running": 2}})
    first, second = Sandbox.create(client), Sandbox.create(client)
    first.control("pause")
    error = client.fail("sandbox_create")
    assert error.code == "limit" and "running" in error.text

    first.control("stop")
    Sandbox.create(client)
    assert first.fail("sandbox_control", action="start").code == "limit"
    assert first.fail("exec", command="true").code == "limit"
    second.call("sandbox_delete")
    first.run("true")


def test_the_stored_quota_counts_stopped_sandboxes_too(under):
    client = under({"quota": {"stored": 1}})
    sandbox = Sandbox.create(client)
    sandbox.control("stop")
    assert client.fail("sandbox_create").code == "limit"
    sandbox.call("sandbox_delete")
    Sandbox.create(client)


def test_a_quota_holds_against_concurrent_calls(under):
    client = under({"quota": {"running": 3}})
    calls = [client.begin("sandbox_create") for _ in range(20)]
    assert sum(not call.result().get("isError") for call in calls) == 3


def test_an_empty_list_allows_nothing(under):
    assert under({"isolation": []}).fail("sandbox_create").code == "denied"
    Sandbox.create(under({"isolation": ["namespace"]}))


def test_the_config_picks_the_default_policy_and_the_operator_may_pick_another(new_instance):
    instance = new_instance(
        {"policies": {"default": "tight"}}, {"tight": {"limits": {"memory_mb": 100}}}
    )
    assert instance.status()["policy"] == "tight"
    assert "tight" in instance.connect().fail("sandbox_create", memory_mb=200).text
    Sandbox.create(instance.connect("--policy", "standard"), memory_mb=200)


def test_an_unknown_policy_is_an_error_that_lists_those_that_exist(instance):
    done = instance.run("mcp", "--policy", "standart")
    assert done.returncode != 0 and "standart" in done.stderr and "standard" in done.stderr
