"""`paddock template`: its files, flags and output."""

import json
from contextlib import closing

import pytest
from harness import REPO, Sandbox
from harness.images import Image, busybox
from harness.registry import Registry, basic
from harness.templates import NO_POOL, WEB, add, await_ready, try_add

pytestmark = pytest.mark.modes("rootless")


def test_list_shows_the_pool_and_rm_what_it_removed(instance, client):
    assert "paddock template add FILE" in instance.run("template", "list").stderr
    add(instance, pool=NO_POOL)
    assert add(instance, services={"web": WEB}, pool={"min": 1, "max": 1}).stdout == "shop:2\n"
    await_ready(client, 1)

    head, row = map(str.split, instance.run("template", "list").stdout.splitlines())
    shown = dict(zip(head, row, strict=True))
    del shown["CREATED"]
    assert list(shown.values()) == ["shop:2", "1/1", "1-1", "host", "web"]
    (listed,) = json.loads(instance.run("template", "list", "--json").stdout)["templates"]
    assert (listed["name"], listed["version"]) == ("shop", 2)

    assert instance.run("template", "rm", "shop:2").stdout == "shop:2\n"
    assert instance.run("template", "rm", "shop").stdout == "shop:1\n"
    done = instance.run("template", "rm", "shop")
    assert done.returncode == 1 and "shop" in done.stderr


def test_print_applies_the_flags_and_builds_nothing(instance, client):
    flags = ["--print", "--name", "other", "--secret", "B"]
    text = add(instance, "shop", *flags, secrets=["A"], setup=["false"]).stdout
    assert '\n  "name": "other"' in text  # to be edited, also when it goes to a file
    printed = json.loads(text)
    assert (printed["name"], printed["secrets"]) == ("other", ["A", "B"])
    assert client.call("catalog")["templates"] == []


def test_the_shipped_examples_are_valid(instance):
    paths = sorted((REPO / "examples/templates").glob("*.json"))
    assert paths
    for path in paths:
        done = instance.run(
            "template", "add", instance.write("t.json", path.read_text()), "--print"
        )
        assert done.returncode == 0 and json.loads(done.stdout)["name"] == path.stem, done.stderr


def test_a_private_image_is_pulled_with_the_callers_login(instance, client):
    with closing(Registry(auth="basic", user="alice", password="sesame")) as registry:
        image = registry.add("app", Image([busybox()], env={"FROM": "the registry"}))
        flags = ["--policy", instance.write("pulls.json", {"images": [registry.pattern]})]
        assert "401" in try_add(instance, "shop", *flags, image=image, pool=NO_POOL).stderr

        login = {"auths": {registry.host: {"auth": basic("alice", "sesame")}}}
        env = {"DOCKER_CONFIG": str(instance.write("config.json", login).parent)}
        done = instance.run("template", "add", "shop.json", *flags, env=env)
    assert done.returncode == 0, done.stderr
    assert Sandbox.create(client, template="shop").run("echo $FROM") == "the registry\n"


@pytest.mark.parametrize(
    "definition, flags, part",
    [
        ({"setpu": []}, [], '"setup"'),
        ({"image": "a", "dockerfile": "b"}, [], "Keep one"),
        ({"context": "."}, [], 'needs a "dockerfile"'),
        ({"dockerfile": "Missingfile"}, [], "Missingfile"),
        ({"dockerfile": "shop.json", "context": "nowhere"}, [], "nowhere"),
        ({}, ["--repo", "none"], "is for a devcontainer.json"),
        ({}, ["--name", "no name"], "name"),
    ],
)
def test_a_bad_file_or_flag_is_named(instance, definition, flags, part):
    done = try_add(instance, "shop", *flags, **definition)
    assert (done.returncode, done.stdout) == (1, "") and part in done.stderr, done.stderr


@pytest.mark.parametrize("words", [[], ["add"], ["rm", "a", "--json"], ["list", "a"], ["build"]])
def test_wrong_words_point_to_the_help(instance, words):
    done = instance.run("template", *words)
    assert done.returncode == 2 and "paddock template --help" in done.stderr
