"""A cluster's snapshots, templates and images, when runners or their bucket fail or race."""

import json
from contextlib import closing

import pytest
from harness import Sandbox, eventually
from harness.catalog import holders
from harness.images import busybox, load, stored_layers, try_load
from harness.registry import Registry, basic, fresh_image, hold, pull, pulled
from harness.runners import drain, has
from harness.shared_catalog import CATALOG, Pair, await_empty, count, marked, read, take
from harness.templates import NO_POOL, add, try_add

pytestmark = pytest.mark.modes("rootless")


def test_a_new_call_joins_the_upload_that_one_has_left(pair, bucket):
    source = Sandbox.create(pair.on_a)
    trap = bucket.trap("PUT", "/files.")
    first = source.begin("snapshot_create", name="base")
    trap.wait()
    first.cancel()
    eventually(lambda: "snapshot_create" in str(source.call("trace_read")), "the call to end")
    second = source.begin("snapshot_create", name="base")
    trap.release()
    assert second.value()["snapshot"] == "base:1"
    assert source.call("snapshot_create", name="base")["snapshot"] == "base:2"


def test_a_download_outlasts_its_call(pair, bucket):
    take(pair.on_a, "slow")
    traps = [bucket.trap("GET", "/files.") for _ in range(4)]  # also for the archiver's retries
    error = pair.on_b.fail("sandbox_create", snapshot="base")
    assert error.code == "unavailable" and "That goes on" in error.text
    assert pair.on_b.call("sandbox_list")["sandboxes"] == []
    for trap in traps:
        trap.released.set()
    assert read(pair.on_b, snapshot="base") == "slow"


def test_damage_is_found_and_harms_nothing_else(pair, bucket):
    take(pair.on_a, "whole")
    (key,) = (key for key in bucket.keys(CATALOG) if "/files." in key)
    whole = bucket.objects[key]
    take(pair.on_a, "other", "other")
    (other,) = (each for each in bucket.keys(CATALOG) if "/files." in each and each != key)
    bucket.objects[key.rpartition("/")[0] + "/snapshot.junk.1"] = b"not JSON"
    for damaged in (whole[:-40], b"x" + whole[1:], bucket.objects[other]):
        bucket.objects[key] = damaged
        assert "its hash" in pair.on_b.fail("sandbox_create", snapshot="base").text
        assert holders(pair.b) == set()
    bucket.objects[key] = whole
    assert read(pair.on_b, snapshot="base") == "whole"


@pytest.mark.parametrize("moment", ["/files.", "/snapshot.base"])
def test_a_crash_and_the_repeat_make_one_version_and_leave_nothing(pair, bucket, moment):
    source = Sandbox.create(pair.on_a)
    source.run("echo kept > note")
    trap = bucket.trap("PUT", moment, takes_effect=True)
    call = source.begin("snapshot_create", name="base")
    trap.wait()
    pair.a.kill("daemon")
    trap.release()
    assert call.value()["snapshot"] == "base:1"
    eventually(lambda: not bucket.keys("shared/pending"), "the change to be settled")
    assert len(bucket.keys(CATALOG)) == 2
    assert read(pair.on_b, snapshot="base") == "kept"

    trap = bucket.trap("DELETE", "/files.", takes_effect=True)
    call = pair.on_b.begin("catalog_delete", kind="snapshot", name="base")
    trap.wait()
    pair.b.kill("daemon")
    trap.release()
    call.value()
    await_empty(bucket)
    eventually(lambda: holders(pair.b) == set(), "the copy to go")


def test_what_a_lost_runner_left_goes_after_a_day(pair, bucket):
    for seconds, name in [(1, "old"), (2**40, "new")]:
        pending = {"version": 1, "owner": "", "objects": [f"files.{name}"]}
        bucket.objects[f"shared/pending/lost.{seconds}.{name}"] = json.dumps(pending).encode()
        bucket.objects[f"{CATALOG}everyone/files.{name}"] = b"litter"
    pair.a.restart()
    eventually(lambda: len(bucket.keys("shared/pending")) == 1, "the old change to be settled")
    assert bucket.keys(CATALOG) == [f"{CATALOG}everyone/files.new"]


def test_with_the_bucket_down_copies_start_and_the_rest_is_unavailable(pair, bucket):
    load(pair.a, marked("one"), "app")
    add(pair.a, setup=["echo template > note"], pool=NO_POOL)
    take(pair.on_a, "cached")
    take(pair.on_a, "absent", "absent")
    uses = [{"snapshot": "base"}, {"template": "shop"}, {"image": "app"}]
    for arguments in uses:
        assert Sandbox.create(pair.on_b, **arguments).run("echo up") == "up\n"

    bucket.is_down = True
    pair.b.restart()
    client = pair.b.connect()
    for arguments in uses:
        created = client.call("sandbox_create", **arguments)
        assert "may no longer be the latest" in " ".join(created["warnings"])
    sandbox = Sandbox.create(client)
    failures = [
        client.begin("sandbox_create", snapshot="absent"),
        client.begin("sandbox_create", image="unknown"),
        client.begin("catalog_delete", kind="snapshot", name="base"),
        sandbox.begin("snapshot_create"),
    ]
    for failure in failures:
        assert failure.result()["_meta"]["paddock/error"]["code"] == "unavailable"
    assert "may be incomplete" in client.call("catalog")["warnings"][0]
    assert try_add(pair.b).returncode == try_load(pair.b, marked("two"), "app").returncode == 1

    bucket.is_down = False
    eventually(lambda: "warnings" not in client.call("catalog"), "the bucket to be back")
    assert read(client, snapshot="absent") == "absent"


def test_a_snapshot_keeps_an_image_that_has_lost_its_name(pair, bucket):
    load(pair.a, marked("one"), "app")
    take(pair.on_a, "first", image="app")
    take(pair.on_a, "second", image="app")
    pair.on_a.call("catalog_delete", kind="image", name="app")
    assert len([key for key in bucket.keys(CATALOG) if "/layer." in key]) == 1

    # The next version shares the layer of one that is deleted just then.
    source = Sandbox.create(pair.on_a, snapshot="base")
    trap = bucket.trap("PUT", "/snapshot.next")
    call = source.begin("snapshot_create", name="next")
    trap.wait()
    pair.on_b.call("catalog_delete", kind="snapshot", name="base")
    trap.release()
    call.value()
    assert read(pair.on_b, "note /mark", snapshot="next") == "second\none"
    pair.on_b.call("catalog_delete", kind="snapshot", name="next")
    await_empty(bucket)


def test_a_default_image_that_was_loaded_reaches_every_runner(new_cluster, bucket, registry):
    name = f"{registry.host}/nowhere"
    pair = Pair(new_cluster, bucket, default_image=name, spares=1)
    load(pair.a, marked("one"), name)
    eventually(lambda: pair.b.status()["spares"] == 1, "a spare")
    assert read(pair.on_b, "/mark") == "one"


def test_a_drained_sandbox_finds_its_image(pair, bucket):
    load(pair.a, marked("one"), "app")
    sandbox = Sandbox.create(pair.on_a, image="app")
    sandbox.run("echo moved > note")
    pair.on_a.call("catalog_delete", kind="image", name="app")
    assert drain(pair.a, pair.b)[0] == 0
    eventually(lambda: has(pair.on_b, sandbox.id), "the sandbox to arrive")
    assert Sandbox(pair.on_b, sandbox.id).run("cat note /mark") == "moved\none\n"
    await_empty(bucket)


def test_unused_copies_are_evicted_and_come_back(new_cluster, bucket):
    pair = Pair(new_cluster, bucket, cluster={"cache_mb": 0})
    take(pair.on_a, "kept")
    assert len(holders(pair.a)) >= 1
    pair.a.restart()  # a copy that was used in the last minute is spared
    eventually(lambda: holders(pair.a) == set(), "the eviction")
    assert read(pair.a.connect(), snapshot="base") == "kept"
    assert count(bucket, "GET", "/files.") == 1


def test_the_image_of_an_idle_copy_counts_towards_the_cache(new_cluster, bucket):
    pair = Pair(new_cluster, bucket, cluster={"cache_mb": 4})
    load(pair.a, fresh_image(busybox(), size=5_000_000), "app")
    take(pair.on_a, "small", image="app")
    assert read(pair.on_b, snapshot="base") == "small"
    pair.b.restart()
    eventually(lambda: holders(pair.b) == stored_layers(pair.b) == set(), "the eviction")
    assert read(pair.b.connect(), snapshot="base") == "small"


def test_a_note_that_cannot_be_read_costs_no_copy_and_no_layer(pair, bucket):
    load(pair.a, marked("one"), "app")
    take(pair.on_a, "kept", image="app")
    take(pair.on_a, "other", "other", image="app")
    (key,) = (key for key in bucket.keys(CATALOG) if key.endswith("/snapshot.base.1"))
    whole, bucket.objects[key] = bucket.objects[key], b"not JSON"
    pair.a.restart()
    client = pair.a.connect()
    assert read(client, snapshot="base") == "kept"
    assert "snapshot.base.1" in client.fail("catalog_delete", kind="snapshot", name="base").text
    client.call("catalog_delete", kind="snapshot", name="other")
    client.call("catalog_delete", kind="image", name="app")

    bucket.objects[key] = whole
    assert read(pair.on_b, "note /mark", snapshot="base") == "kept\none"
    client.call("catalog_delete", kind="snapshot", name="base")
    pair.a.restart()
    await_empty(bucket)


def test_a_snapshot_keeps_an_image_that_came_with_a_login(pair):
    with closing(Registry(auth="basic", user="alice", password="secret")) as registry:
        name = registry.add("app", marked("one"))
        login = {"auths": {registry.host: {"auth": basic("alice", "secret")}}}
        (pair.a.work / "docker").mkdir(mode=0o755)
        folder = pair.a.write("docker/config.json", login).parent
        pulled(pull(pair.a, registry, name, env={"DOCKER_CONFIG": str(folder)}))
        take(pair.on_a, "private", image=name)
        pair.on_a.call("catalog_delete", kind="image", name=name)
        assert read(pair.on_b, "note /mark", snapshot="base") == "private\none"


def test_one_owners_slow_images_hold_up_no_other(new_cluster, bucket, registry):
    pair = Pair(new_cluster, bucket, {"standard": {"images": registry.patterns}})
    images = [fresh_image(busybox()) for _ in range(2)]
    for index, image in enumerate(images):
        take(pair.on_a, "slow", f"slow{index}", image=registry.add(f"slow{index}", image))
    load(pair.a, marked("one"), "app")

    registry.requests.clear()
    for index, image in enumerate(images):
        registry.script(image.layers[-1].digest, hold(after=1, seconds=None))
        pair.on_b.begin("sandbox_create", snapshot=f"slow{index}")
        eventually(lambda last=image.layers[-1]: registry.asked(last.digest), "the pull")
    assert read(pair.on_b, "/mark", image="app") == "one"


def test_a_new_runner_gets_the_default_image_that_the_cluster_has(new_cluster, bucket, registry):
    name = registry.add("base", marked("one"))
    pair = Pair(new_cluster, bucket, default_image=name)
    assert [read(client, "/mark") for client in (pair.on_a, pair.on_b)] == ["one", "one"]
    pulled(pull(pair.a, registry, name))
    registry.add("base", marked("two"))
    registry.requests.clear()
    assert read(pair.cluster.add_runner().connect(), "/mark") == "one"
    assert registry.asked("/manifests/latest") == []


def test_a_version_that_is_deleted_before_its_download_gives_way(pair, bucket):
    take(pair.on_a, "first")
    take(pair.on_a, "second")
    trap = bucket.trap("GET", "/files.")
    call = pair.on_b.begin("sandbox_create", snapshot="base")
    trap.wait()
    pair.on_a.call("catalog_delete", kind="snapshot", name="base:2")
    trap.release()
    assert Sandbox(pair.on_b, call.value()["sandbox"]).run("cat note") == "first\n"
