"""Names that are unique on all runners, and runners that are full."""

import json
import shutil

import pytest
from harness import MODES, Sandbox, eventually, require
from harness.host import IS_ROOT
from harness.runners import check_of

pytestmark = pytest.mark.modes("rootless")


def pair(new_cluster, **config):
    cluster = new_cluster(2, 0, config={"spares": 0, **config})
    return cluster, *(runner.connect() for runner in cluster.runners)


def test_a_name_is_taken_on_all_runners_until_its_sandbox_is_deleted(new_cluster):
    cluster, first, second = pair(new_cluster, spares=1)
    for holder, other in [(first, second), (second, first)]:
        web = Sandbox.create(holder, name="web")
        error = other.fail("sandbox_create", name="web")
        assert error.code == "conflict" and web.id in error.text
        web.call("sandbox_delete")

    racers = [client.begin("sandbox_create", name="race") for client in [first, second] * 4]
    results = [racer.result() for racer in racers]
    (winner,) = [each["structuredContent"] for each in results if not each.get("isError")]
    assert all(winner["sandbox"] in json.dumps(each) for each in results)
    assert len(list(cluster.archive.glob("shared/names/*"))) == 1
    assert check_of(cluster.runners[0])["status"] == "ok"


def test_a_volume_is_on_one_runner(new_cluster):
    cluster, first, second = pair(new_cluster)
    volumes = [{"name": "data", "path": "/data"}]
    sandbox = Sandbox.create(first, volumes=volumes)
    error = second.fail("sandbox_create", name="web", volumes=volumes)
    assert error.code == "conflict" and '"runner-0"' in error.text
    Sandbox.create(first, name="web").call("sandbox_delete")
    other = cluster.runners[1]
    policy = other.write("tied.json", {"defaults": {"volumes": volumes}})
    assert '"runner-0"' in other.connect("--policy", policy).fail("exec", command="true").text

    sandbox.call("sandbox_delete")
    first.call("catalog_delete", kind="volume", name="data")
    Sandbox.create(second, volumes=volumes)


def test_the_names_of_a_lost_runner_come_free(new_cluster):
    cluster, first, second = pair(new_cluster)
    lost, other = cluster.runners
    old = Sandbox.create(first, name="web")
    first.close()
    lost.stop()
    assert old.id in second.fail("sandbox_create", name="web").text
    assert "No runner was ever named" in other.run("drain", "--forget", "runner-9").stderr
    assert "is this runner" in other.run("drain", "--forget", other.name).stderr
    assert other.run("drain", "--forget", lost.name).returncode == 0
    Sandbox.create(second, name="web").call("sandbox_delete")

    # It was wrongly forgotten, and claims its names again.
    first = lost.connect()
    eventually(lambda: list(cluster.archive.glob("shared/names/*[0-9a-f]")), "its claim")
    assert old.id in second.fail("sandbox_create", name="web").text

    first.close()
    lost.stop()
    shutil.rmtree(lost.home / "store")
    Sandbox.create(lost.connect(), name="proof-of-its-return")
    Sandbox.create(second, name="web")


def test_runners_under_different_ids_share_a_folder(new_cluster):
    require(IS_ROOT, "root", expected=True)
    cluster = new_cluster(0, 0, config={"spares": 0})
    cluster.archive.chmod(0o777)
    first = cluster.add_runner()
    cluster.mode = MODES["system-folders"]
    second = cluster.add_runner()
    clients = [runner.connect() for runner in (first, second)]
    for client, name in zip(clients, "ab"):
        Sandbox.create(client, name=name).call("sandbox_delete")
        assert Sandbox.create(client).control("archive") == "archived"
    assert [check_of(runner)["status"] for runner in (first, second)] == ["ok", "ok"]


def test_a_full_runner_says_so_and_when_to_retry(new_cluster):
    cluster = new_cluster(1, 0, config={"spares": 0, "cluster": {"max_running": 2}})
    client = cluster.runners[0].connect()
    asleep = Sandbox.create(client)
    asleep.control("stop")
    first, _ = Sandbox.create(client), Sandbox.create(client)
    for error in [
        client.fail("sandbox_create"),
        first.fail("sandbox_fork"),
        asleep.fail("exec", command="true"),
    ]:
        assert error.code == "limit" and error.details["retry_after_seconds"] > 0
        assert "cluster.max_running" in error.text
    first.control("stop")
    asleep.run("true")


@pytest.mark.modes("system")
def test_a_runner_whose_memory_is_nearly_used_is_full(new_cluster):
    cluster = new_cluster(1, 0, config={"spares": 0, "storage": "folders", "total_memory_mb": 256})
    client = cluster.runners[0].connect()
    hog = Sandbox.create(client, memory_mb=256)
    hog.require_cgroup("memory")
    hog.prove_contained(memory_mb=256)
    process = hog.spawn("python3 -c 'import time; x = b\"x\" * (230 << 20); time.sleep(600)'")

    def refusal():
        result = client.result("sandbox_create")
        if result.get("isError"):
            return result
        client.call("sandbox_delete", sandbox=result["structuredContent"]["sandbox"])
        return None

    assert "total_memory_mb" in eventually(refusal, "the runner to be full")["content"][0]["text"]
    hog.call("process_kill", process=process)
    eventually(lambda: not refusal(), "room")
