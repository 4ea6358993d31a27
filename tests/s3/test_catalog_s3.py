"""A cluster's snapshots, templates and images in a real bucket."""

import secrets

import pytest
from harness import Sandbox
from harness.catalog import names
from harness.census import census, furnish
from harness.images import load
from harness.shared_catalog import Pair, marked, read
from harness.templates import NO_POOL, add
from seaweed import KEY_ID, SECRET

pytestmark = pytest.mark.modes("system")


@pytest.fixture
def pair(endpoint, new_cluster):
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    return Pair(new_cluster, env=keys, archive=f"{endpoint}/paddock/{secrets.token_hex(4)}")


def test_a_snapshot_of_several_parts_is_the_same_on_another_runner(pair):
    source = Sandbox.create(pair.on_a)
    furnish(source)
    source.run("head -c 20M /dev/urandom > three-parts && sha256sum three-parts > sum")
    source.call("snapshot_create", name="base")
    copy = Sandbox.create(pair.on_b, snapshot="base")
    assert census(copy, "/workspace") == census(source, "/workspace")
    copy.run("sha256sum -c sum")
    pair.on_b.call("catalog_delete", kind="snapshot", name="base")
    assert names(pair.on_a, "snapshots") == []


def test_racing_runners_give_each_version_once(pair):
    sources = [Sandbox.create(client) for client in (pair.on_a, pair.on_b)]
    calls = [source.begin("snapshot_create", name="race") for source in sources * 4]
    assert sorted(call.value()["version"] for call in calls) == list(range(1, 9))
    assert names(pair.on_a, "snapshots") == names(pair.on_b, "snapshots") == ["race"] * 8


def test_a_template_takes_its_image_along(pair):
    load(pair.a, marked("one"), "app")
    add(pair.a, image="app", setup=["echo made > note"], pool=NO_POOL)
    assert pair.b.run("image", "rm", "app").returncode == 0
    assert read(pair.on_b, "note /mark", template="shop") == "made\none"
