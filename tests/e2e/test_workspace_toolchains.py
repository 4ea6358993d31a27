"""Toolchains in the user's home, as their managers lay them out."""

import pytest
from harness import Sandbox

NVM = ".nvm/versions/node"


def add_program(project, folder, name, says):
    return project.write(project.home / folder / "bin" / name, f"#!/bin/sh\necho {says}\n", 0o755)


def first_call(project, command, *flags):
    client = project.connect(*flags)
    return client, client.call("exec", command=command)


def volumes_of(client):
    return {volume["name"] for volume in client.call("catalog")["volumes"]}


@pytest.mark.storage
def test_each_manager_gives_the_version_that_it_would_choose(project):
    for version in ("v18.2.0", "v20.9.0", "v20.11.1", "v22.0.0"):
        add_program(project, f"{NVM}/{version}", "node", version)
    for version in ("3.10.4", "3.12.1"):
        add_program(project, f".pyenv/versions/{version}", "python", version)
    add_program(project, ".rustup/toolchains/stable-x86_64-unknown-linux-gnu", "cargo", "stable")
    project.write(project.home / ".nvm/alias/default", "22\n")
    project.write(project.home / ".pyenv/version", "3.10.4\n")
    project.write(project.home / ".rustup/settings.toml", 'default_toolchain = "stable"\n')
    project.write(".nvmrc", "20\n")

    client, result = first_call(project, "node; python; cargo")
    assert result["stdout"].split() == ["v20.11.1", "3.10.4", "stable"]
    assert [words.split()[0] for words in result["toolchains"]] == ["node", "python", "rust"]

    sandbox = Sandbox(client, result["sandbox"])
    assert "Read-only" in sandbox.exec(f"touch {project.home}/{NVM}/v20.11.1/x")["stderr"]
    assert sandbox.run(f"ls {project.home}/{NVM}") == "v20.11.1\n"


def test_a_version_that_is_not_installed_is_reported(project):
    add_program(project, f"{NVM}/v22.0.0", "node", "default")
    project.write(project.home / ".nvm/alias/default", "node\n")
    project.write(".nvmrc", "16\n")
    _, result = first_call(project, "node")
    assert result["stdout"] == "default\n"
    assert ".nvmrc asks for node 16" in " ".join(result["warnings"])


def test_a_repository_cant_point_at_another_folder(project):
    add_program(project, f"{NVM}/v22.0.0", "node", "default")
    add_program(project, "private", "node", "private")
    project.write(".nvmrc", "../../../private\n")
    _, result = first_call(project, f"ls {project.home}")
    assert result["exit_code"] != 0 and not result.get("toolchains")


def test_a_link_cant_have_an_ignored_file_quoted(project):
    add_program(project, f"{NVM}/v22.0.0", "node", "default")
    project.write_all({".gitignore": "token\n", "token": "sk_live\n"})
    project.link(".nvmrc", "token")
    _, result = first_call(project, "true")
    assert ".nvmrc asks" in str(result) and "sk_live" not in str(result)


def test_a_named_one_comes_without_its_credentials(project):
    add_program(project, "sdk/my tool", "tool", "works")
    for name in ("etc/npmrc", "credentials.toml", ".git/config", "lib/.env"):
        project.write(project.home / "sdk/my tool" / name, "sk_live")
    project.link(project.home / "sdk/my tool/key", project.write(project.home / "key", "sk_live"))

    command = f"tool; grep -Rs sk_live {project.home}"
    assert first_call(project, command, "--toolchain", "~/sdk/my tool")[1]["stdout"] == "works\n"


def test_none_switches_the_search_off(project):
    add_program(project, ".pyenv/versions/3.12.1", "my-python", "found")
    project.write(".python-version", "3.12\n")
    assert first_call(project, "my-python", "--toolchain", "none")[1]["exit_code"] == 127


def test_it_is_copied_once_and_again_after_a_change(project):
    add_program(project, "sdk", "tool", "old")
    client = project.connect("--toolchain", "~/sdk")
    older = [Sandbox.create(client), Sandbox.create(client)]
    (first,) = volumes_of(client)

    add_program(project, "sdk", "tool", "newer")
    assert Sandbox.create(client).run("tool") == "newer\n"
    assert [sandbox.run("tool") for sandbox in older] == ["old\n"] * 2

    for sandbox in older:
        sandbox.call("sandbox_delete")
    add_program(project, "sdk", "tool", "the newest")
    Sandbox.create(client)
    assert len(volumes_of(client)) == 2 and first not in volumes_of(client)


@pytest.mark.parametrize(
    "folder, cause",
    [("~", "home folder"), ("~/.ssh", "credentials"), ("..", "holds"), ("gone", "No such file")],
)
def test_a_folder_that_is_no_toolchain_is_refused(project, folder, cause):
    project.mkdir(project.home / ".ssh")
    done = project.run("mcp", "--workspace", ".", "--toolchain", folder)
    assert done.returncode == 1 and cause in done.stderr


def test_a_sandbox_that_lacks_one_says_so_once(project):
    for version in ("v18.0.0", "v20.0.0"):
        add_program(project, f"{NVM}/{version}", "node", version)
    add_program(project, "sdk", "tool", "works")
    project.write(".nvmrc", "18\n")
    client, result = first_call(project, "node")
    assert "made without" not in str(result)

    project.write(".nvmrc", "20\n")
    assert "made without the user's node v20" in client.call("exec", command="node")["warnings"][0]
    project.write("other", "")
    assert "warnings" not in client.call("exec", command="node")
    assert "/sdk. A new one" in str(first_call(project, "tool", "--toolchain", "~/sdk")[1])

    client.call("sandbox_delete", sandbox=result["sandbox"])
    assert client.call("exec", command="node")["stdout"] == "v20.0.0\n"
