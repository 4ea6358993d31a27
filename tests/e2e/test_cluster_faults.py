"""A cluster that is full, or has lost a part."""

import os
import signal
import time
from contextlib import suppress

import pytest
from harness import Sandbox, Sleeper, eventually
from harness.fronts import EVEN, ask, await_runner, one_on_each, runner_of
from harness.host import suspended
from harness.preview import Preview, start_app
from harness.runners import drain
from harness.websocket_client import WebsocketClient

pytestmark = pytest.mark.modes("system")

WAIT_FOR_GO = "echo ran >> runs; until [ -e go ]; do sleep 0.05; done; cat runs"


def test_a_full_cluster_says_when_to_try_again(new_cluster):
    cluster = new_cluster(config={"cluster": {"max_running": 2}})
    client = cluster.front.http()
    made = [Sandbox.create(client) for _ in range(4)]
    refusal = client.fail("sandbox_create")
    assert refusal.code == "limit" and refusal.details["retry_after_seconds"] > 0
    assert "No runner of the cluster has room" in refusal.text
    answer = cluster.front.api("exec", command=":")
    assert answer.status == 429 and int(answer.headers["Retry-After"]) > 0
    assert cluster.front.run("run", "--", "true").returncode != 0
    assert [each.run("echo on") for each in made] == ["on\n"] * 4

    made[0].call("sandbox_delete")
    assert Sandbox.create(client).run("echo room") == "room\n"


def test_an_owners_quota_counts_all_runners(new_cluster):
    policies = {"few": {"quota": {"running": 3}}}
    cluster = new_cluster(config={**EVEN, "policies": {"default": "few"}}, policies=policies)
    client = cluster.front.http()
    one_on_each(cluster, client)
    Sandbox.create(client)
    assert "You have 3 sandboxes running" in client.fail("sandbox_create").text
    assert cluster.front.api("sandbox_create", "bob").status == 200


def test_a_new_sandbox_goes_where_one_is_warm(new_cluster):
    cluster = new_cluster(1, spare=1, config={"spares": 0})
    warm = cluster.add_runner(spares=2)
    await_runner(cluster.front, warm)
    client = cluster.front.http()
    for _ in range(4):
        eventually(lambda: warm.status()["spares"] > 0, "a spare")
        made = client.call("sandbox_create")
        assert made["warm"] and runner_of(cluster, Sandbox(client, made["sandbox"])) is warm


def test_a_dead_runner_costs_only_its_own_sandboxes_until_it_is_back(new_cluster):
    cluster = new_cluster(config=EVEN)
    client = cluster.front.http()
    lost, spared = one_on_each(cluster, client, "box")
    name = lost.info()["name"]
    start_app(lost)
    link = lost.call("file_link", path="app.py")["url"]
    under_way = lost.begin("exec", command=str(sleeper := Sleeper()))
    sleeper.wait_running()

    cluster.runners[0].crash()
    assert under_way.result()["_meta"]["paddock/error"]["code"] == "unavailable"
    fresh = cluster.add_front()  # which has never heard of it
    for front in (cluster.front, fresh):
        for known_as in (lost.id, name):
            for tool in ("sandbox_info", "sandbox_delete"):
                answer = front.api(tool, sandbox=known_as)
                assert answer.status == 503 and answer.headers["Retry-After"], answer.text
        assert front.get(link).status == 503
        assert front.api("sandbox_create", name=name).status == 409
        assert front.api("sandbox_info", sandbox="never").status == 404
        assert front.get("/v1/tools", token="pdk_" + os.urandom(24).hex()).status == 401
        assert front.api("exec", sandbox=spared.id, command=":").status == 200
        assert front.api("sandbox_create", "bob", name=f"at{front.port}").status == 200
        listing = front.api("sandbox_list").json()
        assert [each["sandbox"] for each in listing["sandboxes"]] == [spared.id]
        assert cluster.runners[0].address in listing["warnings"][0]

    assert "doesn't answer" in fresh.run("exec", name, "true").stderr
    assert "are not listed" in fresh.run("ls", owner="admin").stderr
    assert "There are no" not in fresh.run("volume", "ls").stderr

    cluster.runners[0].start()
    await_runner(fresh, cluster.runners[0])
    again = Sandbox(fresh.http(), name)
    assert Preview(fresh, again).get().status == 200
    assert fresh.get(link).text == again.run("cat app.py")


def test_a_call_rides_out_the_restart_of_its_daemon_and_runs_once(cluster):
    with cluster.front.websocket() as client:
        sandbox = Sandbox.create(client)
        waiting = sandbox.begin("exec", command=WAIT_FOR_GO)
        eventually(lambda: sandbox.exec("test -e runs")["exit_code"] == 0)
        runner_of(cluster, sandbox).kill("daemon")
        eventually(
            lambda: cluster.front.api("exec", sandbox=sandbox.id, command=">go").status == 200
        )
        if waiting.result().get("isError"):  # on a slow host, the daemon is away for too long
            assert sandbox.run("cat runs") == "ran\n"
        else:
            assert waiting.value()["stdout"] == "ran\n"


def test_a_call_rides_out_the_death_of_its_router_and_runs_once(cluster):
    with cluster.front.websocket() as client:
        sandbox = Sandbox.create(client)
        waiting = sandbox.begin("exec", command=WAIT_FOR_GO)
        eventually(lambda: sandbox.exec("test -e runs")["exit_code"] == 0)
        cluster.front.kill("router")
        sandbox.run("touch go")
        assert waiting.value()["stdout"] == "ran\n"


def test_a_call_whose_answer_is_lost_does_not_follow_its_sandbox(cluster):
    with cluster.front.websocket() as client:
        sandbox = Sandbox.create(client)
        source = runner_of(cluster, sandbox)
        sleeper = Sleeper()
        command = f"echo ran >> runs; if mkdir once; then {sleeper}; fi"
        waiting = sandbox.begin("exec", command=command)
        sleeper.wait_running()
        with suspended(cluster.front.pid("router")):
            source.kill("edge")
            for pid in sleeper.pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            assert drain(source, *(each for each in cluster.runners if each is not source))[0] == 0
        outcome = waiting.result()
        eventually(lambda: not client.result("sandbox_info", sandbox=sandbox.id).get("isError"))
        assert sandbox.run("cat runs") == "ran\n"
        assert outcome["_meta"]["paddock/error"]["code"] == "unavailable"


def test_a_token_for_one_sandbox_follows_it_to_another_runner(cluster):
    sandbox = Sandbox.create(cluster.front.http())
    source = runner_of(cluster, sandbox)
    made = cluster.front.run("token", "create", "alice", "--sandbox", sandbox.id, owner="admin")
    with WebsocketClient(cluster.front, made.stdout.strip()) as limited:
        with suspended(cluster.front.pid("router")):
            assert drain(source, *(each for each in cluster.runners if each is not source))[0] == 0
            asked = limited.begin("exec", command="hostname")
        assert asked.value()["stdout"] == f"{sandbox.id}\n"


def test_a_silent_runner_holds_up_no_call_for_long(new_cluster):
    cluster = new_cluster(1, spare=1, config=EVEN)
    client = cluster.front.http()
    client.call("sandbox_list")  # so the first runner is the one that checks this token
    await_runner(cluster.front, cluster.add_runner())
    silent, spared = one_on_each(cluster, client)
    with suspended(cluster.runners[0].pid("daemon")):
        stuck = silent.begin("exec", command=":")
        assert spared.run("echo on") == "on\n"
        assert runner_of(cluster, Sandbox.create(client)) is cluster.runners[1]
        trusted_until = time.monotonic() + 3.5  # by then the token has been checked again
        while time.monotonic() < trusted_until:
            assert cluster.front.api("exec", sandbox=spared.id, command="sleep 0.2").status == 200
        assert not stuck.done()
        assert stuck.result()["_meta"]["paddock/error"]["code"] == "unavailable"
    await_runner(cluster.front, cluster.runners[0])
    assert silent.run("echo back") == "back\n"


def test_a_front_without_runners_says_so(new_cluster):
    cluster = new_cluster(0, spare=1)
    answer = cluster.front.api("sandbox_create")
    assert answer.status == 503 and "No runner answers" in answer.text
    assert cluster.front.get("/healthz").status == 200
    cluster.add_runner()
    eventually(lambda: cluster.front.api("sandbox_create").status == 200)


def test_two_runners_of_one_name_are_not_both_used(new_cluster):
    cluster = new_cluster(1, 0)
    address = cluster.runners[0].address
    front = cluster.add_front(
        cluster={"runners": [address, address.replace("127.0.0.1", "localhost")]}
    )
    eventually(lambda: "List each runner once" in front.log())
    made = front.api("sandbox_create").json()["sandbox"]
    assert [each["sandbox"] for each in front.api("sandbox_list").json()["sandboxes"]] == [made]


def test_a_runner_with_other_settings_is_pointed_out(new_cluster):
    cluster = new_cluster(1, spare=1)
    await_runner(cluster.front, cluster.add_runner(public_url="http://other.invalid"))
    eventually(lambda: '"public_url" in its config differs' in cluster.front.log())
    checks = ask(cluster.front, cluster.tokens["admin"], {"open": "status"})["checks"]
    usual, odd = (each for each in checks if each["name"] == "runner")
    assert (usual["status"], odd["status"]) == ("ok", "warning")
    assert '"runner-1"' in odd["detail"] and '. "public_url" in its' in odd["detail"]

    runner = cluster.runners[1]
    runner.write(runner.home / "policies" / "extra.json", {})
    assert runner.run("policy", "reload").returncode == 0
    hello = {"open": "status"}
    eventually(lambda: '"policies"' in str(ask(cluster.front, cluster.tokens["admin"], hello)))
