"""Templates: building them, their versions, and what their sandboxes get."""

import json

import pytest
from harness import Sandbox, eventually
from harness.host import pids_running
from harness.instance import ALICE, GROUP
from harness.templates import NO_POOL, WEB, add, describe, try_add
from harness.world import API, OTHER


@pytest.mark.core
@pytest.mark.storage
def test_a_sandbox_gets_the_files_env_limits_and_services(instance, client):
    done = add(
        instance,
        description="A shop",
        env={"SHOP": "open"},
        setup=["echo $SHOP > /opt/sign", "echo built it"],
        services={"web": WEB},
        seed=["echo sale > /srv/news; curl -s localhost:8000/news > /opt/seen"],
        health="curl -sf localhost:8000/news",
        memory_mb=300,
        pool=NO_POOL,
    )
    assert "shop:1" in done.stdout and "built it" in done.stderr
    assert client.call("sandbox_list")["sandboxes"] == []
    assert describe(client).items() >= {"description": "A shop", "services": ["web"]}.items()

    sandbox = Sandbox.create(client, template="shop")
    shown = sandbox.run("echo $SHOP; cat /opt/sign /opt/seen; curl -s localhost:8000/news")
    assert shown.split() == ["open", "open", "sale", "sale"]
    info = sandbox.info()
    assert (info["template"], info["limits"]["memory_mb"]) == ("shop:1", 300)


@pytest.mark.one_machine("other runners learn of a version seconds later")
def test_each_add_is_a_version_and_a_sandbox_outlives_its_own(instance, client):
    for number in range(1, 5):
        add(instance, setup=[f"echo {number} > /opt/n"], services={"web": WEB}, pool=NO_POOL)
        if number == 1:
            first = Sandbox.create(client, template="shop")
    assert Sandbox.create(client, template="shop").run("cat /opt/n") == "4\n"
    assert Sandbox.create(client, template="shop:2").run("cat /opt/n") == "2\n"
    assert "shop:4" in client.fail("sandbox_create", template="shop:1").text

    assert instance.run("template", "rm", "shop:4").returncode == 0
    assert Sandbox.create(client, template="shop").run("cat /opt/n") == "3\n"
    assert instance.run("template", "rm", "shop").returncode == 0
    assert "paddock template add" in client.fail("sandbox_create", template="shop").text
    first.control("stop")
    assert first.run("cat /opt/n; curl -sf localhost:8000/starts >/dev/null") == "1\n"


@pytest.mark.parametrize(
    "broken, words",
    [
        ({"setup": ["true", "echo no disk >&2; exit 3"]}, ["Step 2", "exit 3`", "no disk"]),
        ({"seed": ["echo bad rows; false"]}, ["seed", "false`", "bad rows"]),
        ({"health": "echo unwell; exit 1"}, ["health check", "exit 1`", "unwell"]),
        ({"services": {"db": {"command": "echo crash; exit 9", "ready": {"port": 1}}}}, ["crash"]),
        ({"services": {"db": {"command": "sleep 0.1; pyton3"}}}, ['"db" has ended', "not found"]),
        ({"services": {"db": {"command": "sleep 99 &"}}}, ["in the foreground"]),
        (
            {
                "services": {
                    "db": {"command": "sleep 99", "ready": {"port": 1, "timeout_seconds": 0.1}}
                }
            },
            ['"db" is not ready', "port", "sleep 99"],
        ),
    ],
)
@pytest.mark.modes("system")
def test_a_failed_build_shows_its_command_and_log_and_keeps_the_last_version(
    instance, client, broken, words
):
    add(instance, setup=["echo good > /opt/state"], pool=NO_POOL)
    done = try_add(instance, **broken)
    verdict = done.stderr[done.stderr.index("shop:1 stays in use") :]
    assert done.returncode != 0 and all(word in verdict for word in words), done.stderr
    assert client.call("sandbox_list")["sandboxes"] == []
    assert Sandbox.create(client, template="shop").run("cat /opt/state") == "good\n"


@pytest.mark.modes("system")
def test_a_definition_that_cannot_work_is_refused_by_name(instance):
    for definition, words in (
        ({"setups": []}, "setup"),
        ({"pool": {"min": 3, "max": 2}}, "pool.min"),
        ({"services": {"a": {"command": "true", "after": ["a"]}}}, "circle"),
        ({"services": {"a": {"command": "true", "after": ["b"]}}}, 'names "b"'),
        ({"env": {"PATH": "/opt/bin:$PATH"}}, "${containerEnv:PATH}"),
        ({"services": {"docker": {"command": "true"}}}, '"docker": true'),
        ({"repos": [{"url": "https://a.test/x"}, {"url": "https://b.test/x.git"}]}, "path"),
        ({"repos": [{"url": "https://me:password@a.test/x"}]}, "secret"),
        ({"memory_mb": 100000}, "limits.memory_mb"),
        ({"docker": True}, "in a VM" if instance.mode.vms else "paddock policy allow --docker"),
        ({"secrets": ["NONE"]}, "NONE"),
        ({"user": "nobody-at-all"}, "must exist"),
        ({"env": {"A": "x" * 50000, **{b: "${containerEnv:A}" * 2 for b in "BCD"}}}, "256 kB"),
    ):
        done = try_add(instance, **definition)
        assert done.returncode != 0 and words in done.stderr, (definition, done.stderr)


def test_hanging_up_or_a_crash_ends_the_build_and_leaves_nothing(new_instance, sleeper):
    instance = new_instance({"spares": 0})
    path = instance.write("slow.json", {"name": "slow", "setup": [str(sleeper)]})
    for end in (lambda: adding.kill(), lambda: instance.kill("daemon")):
        adding = instance.popen("template", "add", path)
        sleeper.wait_running()
        end()
        assert adding.wait() != 0
        sleeper.wait_gone()
        client = instance.connect()
        eventually(lambda: client.call("sandbox_list")["sandboxes"] == [])
        assert client.call("catalog")["templates"] == []
    assert not pids_running(str(path))


@pytest.mark.modes("system")
def test_only_the_operator_adds_and_every_owner_uses(new_instance):
    instance = new_instance({"socket_group": str(GROUP), "spares": 0})
    add(instance, setup=["echo shared > /opt/note"], pool=NO_POOL)
    for words in (("add", instance.work / "shop.json"), ("rm", "shop")):
        done = instance.run("template", *words, **ALICE)
        assert done.returncode != 0 and "operator" in done.stderr

    instance.kill("daemon")
    alice = instance.connect(**ALICE)
    assert Sandbox.create(alice, template="shop").run("cat /opt/note") == "shared\n"
    assert alice.call("catalog_delete", kind="snapshot", name="shop")["deleted"] == []


def test_repositories_are_cloned_with_a_secret_that_sandboxes_do_not_inherit(operator, world):
    value = operator.set_secret("TOKEN")
    url, _ = world.add_repository(password=value)
    operator.set_policy(API, secrets=["TOKEN"])
    repos = [{"url": url, "ref": "next", "path": "new"}, {"url": url, "path": "/opt/old"}]
    done = add(operator.instance, repos=repos, secrets=["TOKEN"], pool=NO_POOL)
    assert value not in done.stdout + done.stderr

    sandbox = operator.create(template="shop")
    assert sandbox.run("cat new/version /opt/old/version; echo ${TOKEN-no}") == "three\ntwo\nno\n"
    assert (
        "own repositories" in operator.client.fail("sandbox_create", template="shop", repo=url).text
    )

    done = try_add(operator.instance, setup=[f"curl -sf http://{OTHER}/"])
    assert f"paddock policy allow {OTHER}" in done.stderr


def test_a_repository_is_cloned_beside_what_the_template_has(operator, world):
    url, _ = world.add_repository()
    operator.set_policy(API)
    add(operator.instance, setup=["echo kept > cache; echo lost > version"], pool=NO_POOL)
    assert operator.create(template="shop", repo=url).run("cat cache version") == "kept\ntwo\n"


def test_a_project_is_copied_into_a_sandbox_of_a_template(instance, project):
    add(instance, services={"web": WEB}, workdir="/srv", pool={"min": 1})
    (project.path / "mine").write_text("my work\n")
    sandbox = Sandbox.create(project.connect(), template="shop")
    assert sandbox.run("cat mine; curl -sf localhost:8000/starts >/dev/null") == "my work\n"


@pytest.mark.modes("system")
def test_user_and_workdir_apply_to_steps_commands_and_services(instance, client):
    services = {"note": {"command": "id -u > service", "once": True}}
    add(instance, user="1000", workdir="/app/src", setup=["id -u > step"], services=services)
    sandbox = Sandbox.create(client, template="shop")
    assert sandbox.run("pwd; id -u; cat step service").split() == ["/app/src", *["1000"] * 3]


@pytest.mark.modes("system")
def test_a_run_in_a_template_is_replayed_in_it(instance, client):
    add(instance, setup=["echo ready > /opt/note"], pool=NO_POOL)
    sandbox = Sandbox.create(client, template="shop")
    sandbox.run("cat /opt/note")
    created = json.loads(instance.run("trace", "export", sandbox.id).stdout.splitlines()[0])
    assert created["template"] == "shop:1"
    done = instance.run("trace", "replay", sandbox.id)
    assert done.returncode == 0, done.stdout + done.stderr
