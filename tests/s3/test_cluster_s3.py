"""A cluster whose shared place is a real bucket."""

import secrets
import signal

import pytest
from harness import Sandbox, eventually
from harness.archives import listed
from harness.fronts import EVEN, one_on_each
from harness.runners import check_of
from seaweed import KEY_ID, SECRET

pytestmark = pytest.mark.modes("rootless")


@pytest.fixture
def cluster(endpoint, new_cluster):
    config = {**EVEN, "archive": f"{endpoint}/paddock/{secrets.token_hex(4)}"}
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    return new_cluster(config=config, env=keys)


def test_of_two_runners_that_want_one_name_one_gets_it(cluster):
    assert [check_of(runner)["status"] for runner in cluster.runners] == ["ok", "ok"]
    clients = [runner.connect() for runner in cluster.runners]
    for _ in range(10):
        racers = [client.begin("sandbox_create", name="race") for client in clients]
        (winner,) = [racer for racer in racers if not racer.result().get("isError")]
        (loser,) = set(racers) - {winner}
        assert winner.value()["sandbox"] in loser.result()["content"][0]["text"]
        winner.client.call("sandbox_delete", sandbox="race")


def test_sandboxes_move_there_and_back(cluster):
    sandboxes = one_on_each(cluster, cluster.front.http(), "box")
    for count, runner in enumerate([*cluster.runners, cluster.runners[0]], 1):
        for sandbox in sandboxes:
            sandbox.run("echo line >> log")
        done = runner.run("drain")
        assert done.returncode == 0 and "Waiting" not in done.stdout, done
        assert [sandbox.run("wc -l < log") for sandbox in sandboxes] == [f"{count}\n"] * 2
        assert runner.run("drain", "--undo").returncode == 0

    for sandbox in sandboxes:
        name = sandbox.info()["name"]
        sandbox.call("sandbox_delete")
        assert sandbox.fail("sandbox_info").code == "not_found"
        Sandbox.create(sandbox.client, name=name)
    eventually(lambda: listed(cluster.runners[0]) == [], "the objects to go")


def test_sandboxes_run_on_while_the_bucket_is_silent(cluster, s3_server):
    client = cluster.front.http()
    doomed, staying = one_on_each(cluster, client, "box")
    name = doomed.info()["name"]
    s3_server[1].send_signal(signal.SIGSTOP)
    try:
        assert staying.run("echo kept | tee file") == "kept\n"
        assert Sandbox.create(client).run("echo on") == "on\n"
        doomed.call("sandbox_delete")
        assert client.fail("sandbox_create", name="new").code == "unavailable"
        done = cluster.runners[1].run("drain")
        assert done.returncode == 1 and staying.id in done.stderr
        assert staying.run("cat file") == "kept\n"
    finally:
        s3_server[1].send_signal(signal.SIGCONT)

    for wanted in (name, "new"):
        eventually(lambda: not client.result("sandbox_create", name=wanted).get("isError"), wanted)
