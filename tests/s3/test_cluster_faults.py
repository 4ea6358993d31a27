"""Runners whose bucket fails, answers late or not at all, and that are killed half-way."""

import json
import os
import random
import signal
import time
from subprocess import DEVNULL

import pytest
from harness import Sandbox, eventually
from harness.archives import KEYS
from harness.runners import check_of, gather, has

pytestmark = pytest.mark.modes("rootless")


@pytest.fixture
def on_bucket(bucket, new_cluster):
    def make(runners=2):
        config = {"archive": bucket.url, "spares": 0}
        return new_cluster(runners, 0, config=config, env=KEYS).runners

    return make


def only_holder(runners, sandbox):
    """The runner that has it, and a Sandbox there, once all have caught up."""
    clients = [runner.connect() for runner in runners]

    def holders():
        gather(*runners)
        return [index for index, client in enumerate(clients) if has(client, sandbox)]

    (index,) = eventually(holders, "a runner to have it")
    eventually(lambda: all("on their way" not in check_of(each)["detail"] for each in runners))
    assert holders() == [index]
    return runners[index], Sandbox(clients[index], sandbox)


def test_without_the_bucket_only_new_names_are_refused(bucket, on_bucket):
    runners = on_bucket()
    first, second = (runner.connect() for runner in runners)
    web = Sandbox.create(first, name="web")
    bucket.is_down = True

    error = first.fail("sandbox_create", name="api")
    assert error.code == "unavailable" and error.details["retry_after_seconds"] > 0
    unnamed = Sandbox.create(first)
    assert web.run("echo on") == unnamed.run("echo on") == "on\n"
    web.call("sandbox_delete")
    unnamed.call("sandbox_delete")
    assert check_of(runners[0])["status"] == "error"
    assert not any(unnamed.id in path for _, path in bucket.requests)

    runners[0].restart()
    bucket.is_down = False
    eventually(lambda: not bucket.keys("shared/names/"), "the name to be released")
    Sandbox.create(second, name="web")


def test_a_claim_outlasts_lost_answers_and_leaks_in_no_crash(bucket, on_bucket):
    (runner,) = on_bucket(1)
    client = runner.connect()
    for name, fault in [("lost", {"takes_effect": True, "status": 0}), ("busy", {"status": 409})]:
        trap = bucket.trap("PUT", "/names/", **fault)
        sandbox = Sandbox.create(client, name=name)
        assert trap.sprung.is_set() and len(bucket.keys("shared/names/")) == 1
        sandbox.call("sandbox_delete")

    trap = bucket.trap("PUT", "/names/", takes_effect=True)
    client.begin("sandbox_create", name="cut")
    trap.wait()
    client.drop()
    runner.restart()
    trap.release()
    eventually(lambda: not bucket.keys("shared/names/"), "the name to be released")


def test_a_cancelled_creation_leaks_no_name(bucket, on_bucket):
    first, second = (runner.connect() for runner in on_bucket())
    trap = bucket.trap("PUT", "/names/", takes_effect=True)
    creation = first.begin("sandbox_create", name="web")
    trap.wait()
    creation.cancel()
    eventually(lambda: not bucket.keys("shared/names/"), "the name to be released")
    trap.release()
    Sandbox.create(second, name="web")


def test_a_bucket_that_ignores_the_condition_is_refused(bucket, on_bucket):
    bucket.has_conditions = False
    (runner,) = on_bucket(1)
    client = runner.connect()
    error = client.fail("sandbox_create", name="web")
    assert error.code == "unsupported" and "ignores If-None-Match" in error.text
    assert "ignores If-None-Match" in check_of(runner)["detail"]
    assert bucket.keys("shared/names/") == bucket.keys("shared/checks/") == []

    sandbox = Sandbox.create(client)
    done = runner.run("drain")
    assert done.returncode == 1 and sandbox.id in done.stderr and "If-None-Match" in done.stderr


# Whom to kill, and the request that it is then waiting for.
STAGES = [
    ("source", "PUT", "/sandboxes/"),
    ("source", "PUT", "/traces/"),
    ("source", "PUT", "/leaving/"),
    ("taker", "PUT", "/moves/"),
    ("taker", "GET", "/traces/"),
    ("taker", "DELETE", "/leaving/"),
]


@pytest.mark.parametrize("takes_effect", [True, False], ids=["unanswered", "late"])
def test_a_kill_at_any_stage_leaves_it_whole_in_one_place(bucket, on_bucket, takes_effect):
    """A late request arrives only after the runners have settled, and written more."""
    runners = on_bucket()
    source, sandbox = runners[0], Sandbox.create(runners[0].connect(), name="web")
    written = ""
    for victim, method, fragment in STAGES:
        (taker,) = set(runners) - {source}
        written += sandbox.run(f"echo {method} {fragment} | tee -a log")
        trap = bucket.trap(method, fragment, takes_effect)
        process = source.popen("drain", stdout=DEVNULL, stderr=DEVNULL)
        eventually(lambda: gather(taker) or trap.sprung.is_set(), fragment)
        process.kill(), process.wait()
        {"source": source, "taker": taker}[victim].restart()

        source, sandbox = only_holder(runners, sandbox.id)
        written += sandbox.run("echo after | tee -a log")
        trap.release()
        for runner in runners:
            runner.kill("daemon")
        assert only_holder(runners, sandbox.id)[0] is source
        assert sandbox.run("cat log") == written
        eventually(lambda: gather(*runners) or not bucket.keys("shared/leaving/"))

    sandbox.call("sandbox_delete")
    assert bucket.keys("shared/names/") == []


def test_a_stale_offer_and_a_slow_taker_bring_no_deleted_sandbox_back(bucket, on_bucket):
    source, slow, quick = runners = on_bucket(3)
    sandbox = Sandbox.create(source.connect())
    trap = bucket.trap("PUT", "/moves/")
    process = source.popen("drain", stdout=DEVNULL)
    eventually(lambda: gather(slow) or trap.sprung.is_set())
    (key,) = bucket.keys("shared/leaving/")
    offer = bucket.objects[key]

    client = quick.connect()
    eventually(lambda: gather(quick) or has(client, sandbox.id))
    assert process.wait() == 0
    client.call("sandbox_delete", sandbox=sandbox.id)
    trap.release()
    for runner in runners:
        bucket.objects[key] = offer
        eventually(lambda: gather(runner) or key not in bucket.objects, "the offer to go")
    assert not any(has(runner.connect(), sandbox.id) for runner in runners)


def test_when_the_bucket_fails_the_files_stay(bucket, on_bucket):
    source, taker = runners = on_bucket()
    sandbox = Sandbox.create(source.connect(), name="web")
    sandbox.run("echo kept > file")
    bucket.is_down = True
    done = source.run("drain", "--json", "--timeout", "2s")
    (kept,) = json.loads(done.stdout)["kept"]
    assert done.returncode == 1 and kept["sandbox"] == sandbox.id and "503" in kept["reason"]
    assert sandbox.info()["state"] == "stopped" and sandbox.run("cat file") == "kept\n"

    # Now just when it is no longer this runner's, and is yet to be anybody else's.
    bucket.is_down = False
    trap = bucket.trap("PUT", "/traces/")
    process = source.popen("drain", stdout=DEVNULL)
    trap.wait()
    bucket.is_down = True
    trap.release()
    eventually(lambda: sum("/leaving/" in path for _, path in bucket.requests) >= 3)
    bucket.is_down = False
    eventually(lambda: gather(taker) or process.poll() is not None)
    assert only_holder(runners, sandbox.id)[1].run("cat file") == "kept\n"


def test_a_drain_outwaits_an_outage_and_sandboxes_run_on_meanwhile(bucket, on_bucket):
    source, taker = runners = on_bucket()
    sandbox = Sandbox.create(source.connect())
    sandbox.run("echo kept > file")
    bucket.is_down = True
    process = source.popen("drain", stdout=DEVNULL)
    eventually(lambda: "draining" in sandbox.client.fail("sandbox_create", name="new").text)
    assert check_of(source)["status"] == "error"
    assert sandbox.info()["state"] == "started"

    refusals = [bucket.trap("PUT", "/sandboxes/", status=503) for _ in range(3)]
    bucket.is_down = False
    eventually(lambda: gather(taker) or process.poll() is not None)
    assert process.returncode == 0 and all(trap.sprung.is_set() for trap in refusals)
    assert only_holder(runners, sandbox.id)[1].run("cat file") == "kept\n"


def test_the_time_runs_out_half_way(bucket, on_bucket):
    source, taker = on_bucket()
    sandbox = Sandbox.create(source.connect())
    sandbox.run("echo kept > file")
    trap = bucket.trap("PUT", "/sandboxes/")
    done = source.run("drain", "--timeout", "3s")
    assert done.returncode == 1 and "The time was up" in done.stderr
    trap.released.set()
    assert sandbox.info()["state"] == "stopped" and sandbox.run("cat file") == "kept\n"
    assert not has(taker.connect(), sandbox.id)
    eventually(lambda: not bucket.keys("sandboxes/"), "the object to go")


def test_long_commands_are_awaited_together_and_then_ended(new_cluster):
    source, taker = new_cluster(2, 0, config={"spares": 0}).runners
    client = source.connect()
    sandboxes = [Sandbox.create(client) for _ in range(20)]
    commands = [each.begin("exec", command="echo kept > file; sleep 600") for each in sandboxes]
    for sandbox in sandboxes:
        eventually(lambda: not sandbox.result("file_read", path="file").get("isError"))
    process = source.popen("drain", stdout=DEVNULL)

    # Once one has been ended, the turn of all has come, and none serves a new call here.
    client.wait(lambda: any(command.done() for command in commands))
    assert sandboxes[-1].result("exec", command="true").get("isError")
    assert {command.value()["status"] for command in commands} == {"killed"}
    eventually(lambda: gather(taker) or process.poll() is not None)
    assert process.returncode == 0
    assert Sandbox(taker.connect(), sandboxes[-1].id).run("cat file") == "kept\n"


def test_daemons_that_are_killed_at_random_lose_and_double_nothing(new_cluster):
    """Whenever the kills fall, the outcome must be the same."""
    cluster = new_cluster(3, 1, config={"spares": 0})
    runners, client = cluster.runners, cluster.front.http()
    sandboxes = [Sandbox.create(client, name=f"box{number}") for number in range(6)]

    def write(sandbox, path):
        return not sandbox.result("file_write", path=path, content="x").get("isError")

    def kept(folder):
        return [path for path in (cluster.archive / folder).iterdir() if "~" not in path.name]

    for turn, source in enumerate(runners):
        for sandbox in sandboxes:
            eventually(lambda: write(sandbox, str(turn)))
        process = source.popen("drain", stdout=DEVNULL, stderr=DEVNULL)
        for _ in range(6):
            victim = random.choice(runners).pid("daemon")
            time.sleep(random.uniform(0, 0.6))
            os.kill(victim, signal.SIGKILL)
        eventually(lambda: process.poll() is not None, "the drain")
        gather(source)

    eventually(lambda: all("on their way" not in check_of(each)["detail"] for each in runners))
    for sandbox in sandboxes:
        eventually(lambda: write(sandbox, "end"))
        assert sandbox.run("echo *") == "0 1 2 end\n"
        sandbox.call("sandbox_delete")
    assert client.call("sandbox_list")["sandboxes"] == []
    for folder in ("sandboxes", "shared/names"):
        eventually(lambda: not kept(folder), folder)
