"""Snapshots, templates and images that one runner makes, and another uses."""

import pytest
from harness import Sandbox, eventually
from harness.catalog import FILL, LISTING, holders, names
from harness.fronts import EVEN, one_on_each, runner_of
from harness.images import Image, busybox, file, folder, hard_link, load, stored_layers, whiteout
from harness.registry import assert_refused, fresh_image, listed, policy_for, pull, pulled
from harness.shared_catalog import Pair, await_empty, count, marked, read, take
from harness.templates import add, await_ready

pytestmark = pytest.mark.modes("rootless")


@pytest.mark.modes("system")
def test_a_snapshot_works_at_once_on_another_runner(new_cluster):
    pair = Pair(new_cluster)
    source = Sandbox.create(pair.on_a, env={"GREETING": "hello"})
    source.call("snapshot_create", name="blank")
    source.run(FILL)
    source.call("snapshot_create", name="full")
    assert pair.on_b.call("catalog")["snapshots"] == pair.on_a.call("catalog")["snapshots"]

    copy = Sandbox.create(pair.on_b, snapshot="full")
    assert (copy.run(LISTING), copy.run("echo $GREETING")) == (source.run(LISTING), "hello\n")
    changes = copy.call("sandbox_diff", since="blank")["changes"]
    assert "/workspace/file" in [change["path"] for change in changes]
    copy.call("sandbox_rollback", snapshot="blank")
    assert copy.run("ls") == ""

    take(pair.on_a, "shipped", "other")
    bundle = pair.b.run("snapshot", "export", "other", "-", text=False).stdout
    done = pair.b.run("snapshot", "import", "-", "--name", "again", input=bundle, text=False)
    assert done.stdout == b"again:1\n", done.stderr
    assert read(pair.on_a, snapshot="again") == "shipped"

    for name in ("blank", "full", "other", "again"):
        assert pair.on_b.call("catalog_delete", kind="snapshot", name=name)["deleted"]
        assert pair.on_a.fail("sandbox_create", snapshot=name).code == "not_found"
    assert [path for path in pair.cluster.archive.glob("shared/[cp]*/**/*") if path.is_file()] == []
    eventually(lambda: holders(pair.a) == {source.id}, "the first runner's copies to go")
    eventually(lambda: holders(pair.b) == {copy.id}, "the second runner's copies to go")


def test_versions_are_unique_and_a_name_means_the_latest(pair, bucket):
    sources = [Sandbox.create(client) for client in (pair.on_a, pair.on_b)]
    for index, source in enumerate(sources):
        source.run(f"echo {index} > note")
    trap = bucket.trap("PUT", "snapshot.base.1")
    slow = sources[0].begin("snapshot_create", name="base")
    trap.wait()
    assert sources[1].call("snapshot_create", name="base")["version"] == 1
    trap.release()
    assert slow.value()["version"] == 2
    assert (read(pair.on_b, snapshot="base"), read(pair.on_a, snapshot="base:1")) == ("0", "1")

    pair.on_b.call("catalog_delete", kind="snapshot", name="base:2")
    assert read(pair.on_a, snapshot="base") == "1"
    assert take(pair.on_a, "third") == "base:3"

    # The other runner has a copy under the same name and number.
    pair.on_a.call("catalog_delete", kind="snapshot", name="base")
    assert take(pair.on_a, "anew") == "base:1"
    assert read(pair.on_b, snapshot="base:1") == "anew"


def test_owners_standings_and_quotas_hold_across_runners(new_cluster, bucket):
    pair = Pair(new_cluster, bucket, {"standard": {"quota": {"stored": 3}}})
    take(pair.on_a, "mine")
    narrowed = pair.b.connect("--policy", "offline")
    assert narrowed.fail("sandbox_create", snapshot="base").code == "denied"
    assert narrowed.fail("catalog_delete", kind="snapshot", name="base").code == "denied"
    with pair.cluster.add_front().websocket("bob") as bob:
        assert bob.fail("sandbox_create", snapshot="base").code == "not_found"
        assert names(bob, "snapshots") == []

    copy = Sandbox.create(pair.on_b, snapshot="base")
    copy.call("snapshot_create", name="second")
    assert "1 sandboxes and 2 snapshots" in copy.fail("snapshot_create").text


def test_many_creations_share_one_download_and_few_look_ups(pair, bucket):
    take(pair.on_a, "shared")
    trap = bucket.trap("GET", "/files.")
    calls = [pair.on_b.begin("sandbox_create", snapshot="base") for _ in range(8)]
    trap.wait()
    trap.release()
    for call in calls:
        assert Sandbox(pair.on_b, call.value()["sandbox"]).run("cat note") == "shared\n"
    assert count(bucket, "GET", "/files.") == 1
    assert count(bucket, "GET", "/snapshot.base.1") <= 2  # a poll of its maker may read it too


def test_a_template_is_kept_warm_on_every_runner(pair, bucket):
    add(pair.a, setup=["echo one > note"], pool={"min": 1, "max": 1})
    assert read(pair.on_b, template="shop") == "one"
    assert add(pair.b, setup=["echo two > note"], pool={"min": 1, "max": 1}).stdout == "shop:2\n"
    assert read(pair.on_a, template="shop:2") == "two"

    late = pair.cluster.add_runner().connect()
    eventually(lambda: "pool" in late.call("catalog")["templates"][0], "the download")
    await_ready(late, 1)
    created = late.call("sandbox_create", template="shop")
    sandbox = Sandbox(late, created["sandbox"])
    assert (created["warm"], sandbox.info()["template"]) == (True, "shop:2")

    # While the runners' polls hang, a template needs no look-up.
    traps = [bucket.trap("GET", "everyone") for _ in pair.cluster.runners]
    traps[-1].wait()
    assert "latest" not in str(late.call("sandbox_create", template="shop")["warnings"])
    for trap in traps:
        trap.release()

    assert pair.a.run("template", "rm", "shop").returncode == 0
    await_empty(bucket)
    eventually(lambda: holders(pair.b) == set(), "the copies and the pool to go")
    assert pair.on_b.fail("sandbox_create", template="shop").code == "not_found"


@pytest.mark.modes("system")
def test_a_loaded_image_is_the_same_on_another_runner(pair, bucket):
    layers = [
        [folder("srv", 0o750, owner=1000), file("srv/a", "a", mode=0o4755), file("gone")],
        [file("b", "b", owner=1000), hard_link("c", "b"), whiteout("gone")],
    ]
    image = Image([busybox(), *layers], env={"A": "1"}, workdir="/srv", user="app")
    load(pair.a, image, "app")
    assert listed(pair.b) == {"app": image.digest}
    show = "echo $A; id -un; pwd; stat -c '%n %a %u %h %Y' a /b /c; stat -c %a%u . /workspace; ls /"
    uses = [(pair.on_a, "app"), (pair.on_b, f"app@{image.digest}")]
    sandboxes = [Sandbox.create(client, image=name) for client, name in uses]
    assert sandboxes[0].run(show) == sandboxes[1].run(show)
    assert sandboxes[1].info()["digest"] == image.digest
    load(pair.b, image, "same")
    assert count(bucket, "PUT", "/layer.") == 1

    load(pair.b, marked("two"), "app")
    assert read(pair.on_a, "/mark", image="app") == "two"
    for name in ("app", "same"):
        assert pair.on_a.call("catalog_delete", kind="image", name=name)["deleted"] == [name]
    assert listed(pair.b) == {}
    await_empty(bucket)
    assert sandboxes[1].run("cat /b") == "b"
    sandboxes[1].call("sandbox_delete")
    eventually(lambda: stored_layers(pair.b) == set(), "the copies to go")


def test_a_registrys_image_is_pulled_by_its_digest(pair, bucket, registry):
    name = registry.add("app", marked("one"))
    digest = pulled(pull(pair.a, registry, name))
    take(pair.on_a, "first", image=name)
    registry.add("app", marked("two"))
    assert read(pair.on_b, "note /mark", snapshot="base") == "first\none"
    assert read(pair.on_b, "/mark", image=name) == "one"
    assert list(listed(pair.b).values()) == [digest]
    pulled(pull(pair.b, registry, name))
    assert read(pair.on_a, "/mark", image=name) == "two"
    assert count(bucket, "PUT", "/layer.") == 0


def test_image_quotas_hold_across_runners(pair, registry):
    def get(runner, name, size=100):
        flags = policy_for(runner, registry, quota={"images_mb": 3, "stored": 2})
        name = registry.add(name, fresh_image(size=size))
        return runner.run("image", "pull", name, "--json", *flags)

    pulled(get(pair.a, "large", 2_000_000))
    assert_refused(get(pair.b, "other", 2_000_000), "quota.images_mb")
    pulled(get(pair.b, "small"))
    assert_refused(get(pair.a, "third"), "quota.stored")
    pulled(get(pair.a, "small"))


def test_a_front_prefers_the_runner_that_has_the_snapshot(new_cluster):
    cluster = new_cluster(config=EVEN)
    with cluster.front.websocket("alice") as alice:
        for home, source in zip(cluster.runners, one_on_each(cluster, alice)):
            name = source.call("snapshot_create", name=f"of-{source.id}")["snapshot"]
            copies = [Sandbox.create(alice, snapshot=name) for _ in range(3)]
            assert [runner_of(cluster, copy) for copy in copies] == [home] * 3
