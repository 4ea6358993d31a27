"""The config's `default_image`."""

import json

import pytest
from harness import Sandbox, eventually
from harness.images import load
from harness.registry import refusal
from harness.shared_catalog import marked
from harness.templates import NO_POOL, add

pytestmark = pytest.mark.modes("system")
MARK = "cat /mark 2>/dev/null || echo host"


def await_spares(instance, count):
    eventually(lambda: instance.status()["spares"] == count, f"{count} spares")


@pytest.mark.modes("system", "rootless")
def test_all_that_names_no_image_gets_it_without_a_grant(new_instance, registry):
    name = registry.add("base", marked("one"))
    other = registry.add("other", marked("other"))
    instance = new_instance({"default_image": name, "spares": 1})
    client = instance.connect()
    assert client.call("exec", command=MARK)["stdout"] == "one\n"

    await_spares(instance, 1)
    created = client.call("sandbox_create")
    sandbox = Sandbox(client, created["sandbox"])
    assert (created["warm"], sandbox.run(MARK)) == (True, "one\n")
    assert sandbox.info()["image"] == name.removesuffix(":latest")
    assert instance.run("run", "--", "cat", "/mark").stdout == "one\n"
    add(instance, pool=NO_POOL)
    assert Sandbox.create(client, template="shop").run(MARK) == "one\n"
    assert Sandbox.create(client, image=name).run(MARK) == "one\n"
    assert Sandbox.create(client, image="host").run(MARK) == "host\n"
    assert client.fail("sandbox_create", image=other).code == "denied"
    assert len(registry.asked("/manifests/")) == 1


def test_it_is_tried_again_and_its_copy_outlasts_the_registry(new_instance, registry):
    name = registry.add("base", marked("one"))
    registry.script("/manifests/", refusal(404, "MANIFEST_UNKNOWN"))
    instance = new_instance({"default_image": name, "spares": 1})
    assert "default_image" in instance.connect().fail("sandbox_create").text
    assert instance.status()["spares"] == 0
    registry.mishaps.clear()
    await_spares(instance, 1)

    instance.shutdown()
    registry.add("base", marked("two"))
    client = instance.connect()
    eventually(lambda: Sandbox.create(client).run(MARK) == "two\n", "the moved tag")

    instance.shutdown()
    registry.close()
    await_spares(instance, 1)
    assert Sandbox.create(instance.connect()).run(MARK) == "two\n"


def test_the_operator_can_load_it_and_change_it(new_instance, registry):
    name = f"{registry.host}/nowhere"
    instance = new_instance({"default_image": name, "spares": 1})
    load(instance, marked("loaded"), name)
    await_spares(instance, 1)
    assert Sandbox.create(instance.connect()).run(MARK) == "loaded\n"

    path = instance.home / "config.json"
    for choice, mark in [(registry.add("base", marked("one")), "one\n"), ("host", "host\n")]:
        instance.shutdown()
        instance.write(path, {**json.loads(path.read_text()), "default_image": choice})
        client = instance.connect()
        assert Sandbox.create(client).run(MARK) == mark
    eventually(
        lambda: [each["name"] for each in client.call("catalog")["images"]] == ["host", name],
        "the earlier default's name to go",
    )


def test_a_malformed_name_is_refused(new_instance):
    done = new_instance({"default_image": "Not An Image"}).run("list")
    assert done.returncode != 0 and "default_image" in done.stderr
