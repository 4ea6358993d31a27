"""A devcontainer.json as a template. tests/machines/test_template_builds.py builds Dockerfiles."""

import json

import pytest
from harness import Sandbox
from harness.images import Image, busybox, load

pytestmark = pytest.mark.modes("system")

FILE = ".devcontainer/devcontainer.json"
WHOLE = """
// With comments and trailing commas, as editors write it.
{
    "name": "The shop",
    "image": "local/base",
    "remoteUser": "app",
    "containerEnv": {"SHOP": "${containerWorkspaceFolderBasename}"},
    "remoteEnv": {"PATH": "${containerEnv:PATH}:/opt/${containerEnv:SHOP}${containerEnv:PAT:-x}"},
    "hostRequirements": {"memory": "300mb", "cpus": 2.0},
    "onCreateCommand": "echo one $(id -un) > order",
    "updateContentCommand": ["sh", "-c", "echo \\"$0\\" >> order", "it's $two"],
    "postCreateCommand": {"a": "echo three >> order", "b": ["touch", "a b"]},
    "postStartCommand": "echo >> /tmp/starts; echo up > /home/app/state",
}
"""


def convert(project, content, *flags, path=".", **options):
    """Returns the template, and what was said of it."""
    if content is not None:
        project.write(FILE, json.dumps(content, indent=1))
    done = project.run("template", "add", path, "--print", *flags, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_a_sandbox_has_its_user_folder_env_limits_and_commands(project, client):
    load(project.instance, Image([busybox()], env={"PATH": "/bin:/image"}), "local/base")
    project.write(FILE, WHOLE)
    assert project.succeed("template", "add", ".") == "project:1\n"

    sandbox = Sandbox.create(client, template="project")
    shown = sandbox.run("pwd; id -un; echo $PATH; cat order 'a b' /home/app/state").splitlines()
    assert shown[:2] == ["/workspaces/project", "app"]
    assert shown[2].endswith("/bin:/image:/opt/project-x")
    assert shown[3:] == ["one app", "it's $two", "three", "up"]
    assert sandbox.info()["limits"].items() >= {"memory_mb": 300, "cpus": 2}.items()


def test_one_of_several_commands_that_fails_is_named(project):
    load(project.instance, Image([busybox()]), "local/base")
    commands = {"bad": "exit 3", "good": "true"}
    project.write(FILE, json.dumps({"image": "local/base", "postCreateCommand": commands}))
    done = project.run("template", "add", ".")
    assert done.returncode == 1 and done.stderr.endswith(" bad failed\n"), done.stderr


@pytest.mark.parametrize("key", ["dockerfile", "context"])
@pytest.mark.parametrize("path", ["../..", "/etc", "link"])
def test_it_can_send_nothing_from_outside_the_project(project, key, path):
    project.write(FILE, json.dumps({"build": {"dockerfile": "Dockerfile", key: path}}))
    (project.path / ".devcontainer/link").symlink_to("/etc/hostname")
    done = project.run("template", "add", ".")
    assert done.returncode == 1 and f"its {key} leads to" in done.stderr, done.stderr


def test_what_it_prints_is_a_template_file(project):
    build = {"dockerfile": "Dockerfile", "context": "..", "args": {"N": 1}, "target": "dev"}
    features = {"ghcr.io/devcontainers/features/docker-in-docker:2": {}}
    template, _ = convert(project, {"build": build, "features": features})
    expected = {"context": "..", "build_args": {"N": "1"}, "build_target": "dev", "docker": True}
    assert template.items() >= expected.items()
    path = project.write("saved.json", json.dumps(template))
    assert convert(project, None, path=path) == (template, "")


@pytest.mark.parametrize(
    "remote, url",
    [
        ("git@git.test:acme/shop.git", "https://git.test/acme/shop.git"),
        ("ssh://git@git.test:2222/acme/shop", "https://git.test/acme/shop"),
        ("https://me:hunter2@git.test/shop", "https://git.test/shop"),
        ("https://git.test/shop?token=hunter2", "https://git.test/shop"),
        ("https://me:1/hunter2@git.test/shop", None),
        ("/srv/git/shop", None),
    ],
)
def test_the_project_is_cloned_from_its_remote_without_its_login(project, remote, url):
    project.commit({f"web/{FILE}": '{"image": "a"}'})
    project.git("remote", "add", "origin", remote)
    project.git("config", "branch.main.remote", "origin")
    project.git("config", "branch.main.merge", "refs/heads/trunk")
    template, said = convert(project, None, path="web")
    assert (template["name"], template["workdir"]) == ("web", "/workspaces/project/web")
    clone = {"url": url, "ref": "trunk", "path": "/workspaces/project"}
    assert template.get("repos", []) == ([clone] if url else [])
    assert (url or "--repo URL") in said and "hunter2" not in said
    assert not convert(project, None, "--repo", "none", path="web")[0].get("repos")


def test_it_gets_only_the_variables_that_the_operator_names(project):
    env = {"A": "${localEnv:KEY}", "B": "${localEnv:KEY:none}", "C": "${localEnv:OPEN}"}
    host = {"KEY": "hunter2", "OPEN": "yes"}
    template, said = convert(project, {"image": "a", "containerEnv": env}, "--env=OPEN", env=host)
    assert template["env"] == {"A": "", "B": "none", "C": "yes"}
    assert "--env KEY" in said and "hunter2" not in said


def test_what_is_left_out_is_said_and_nothing_runs_on_the_host(project):
    content = {
        "image": "a",
        "initializeCommand": "touch ran",
        "privileged": True,
        "mounts": ["source=/,target=/host,type=bind"],
        "features": {"ghcr.io/devcontainers/features/go:1": {}},
        "remoteUsr": "app",
        "runArgs": [],
    }
    template, said = convert(project, content)
    assert template == convert(project, {"image": "a"})[0] and not project.exists("ran")
    parts = ['line 3: "initializeCommand"', '"privileged"', '"mounts"', "go:1", '"remoteUser"?']
    assert [part for part in parts if part not in said] == [] and "runArgs" not in said


@pytest.mark.parametrize(
    "files, part",
    [
        ({}, "has no devcontainer.json"),
        ({f".devcontainer/{name}/devcontainer.json": "{}" for name in "ab"}, "Name one of these"),
        ({FILE: '{"image": '}, "not valid JSON"),
        ({FILE: '{"image": "a"}'.encode("utf-16")}, "must be saved as UTF-8"),
        ({FILE: "{}"}, 'needs "image"'),
        ({FILE: '{"image": ["a"]}'}, "must be a string"),
        ({FILE: '{\n"dockerComposeFile": "c.yml"}'}, 'line 2: "dockerComposeFile"'),
        ({FILE: '{"image": "a", "hostRequirements": {"gpu": true}}'}, "no GPU"),
        ({FILE: '{"image": "a", "hostRequirements": {"memory": "lots"}}'}, '"4gb"'),
        ({FILE: '{"image": "a", "workspaceFolder": "src"}'}, "absolute"),
    ],
)
def test_one_that_cannot_be_honoured_is_refused_by_name(project, files, part):
    project.write_all(files)
    done = project.run("template", "add", ".")
    assert (done.returncode, done.stdout) == (1, "") and part in done.stderr, done.stderr
