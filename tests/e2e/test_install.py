"""`paddock install`, judged by parsers that are not ours and by running what it wrote."""

import json
import os
import re
import subprocess
import tomllib

import pytest
from harness import Client, Edge
from harness.client import LATEST

pytestmark = pytest.mark.modes("rootless")

# The project's file, the user's file, and the key of the servers.
CLIENTS = {
    "claude": (".mcp.json", ".claude.json", "mcpServers"),
    "claude-desktop": (None, ".config/Claude/claude_desktop_config.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", ".cursor/mcp.json", "mcpServers"),
    "vscode": (".vscode/mcp.json", ".config/Code/User/mcp.json", "servers"),
    "codex": (".codex/config.toml", ".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", ".gemini/settings.json", "mcpServers"),
    "opencode": ("opencode.json", ".config/opencode/opencode.json", "mcp"),
}


def parse(text, client):
    if client == "codex":
        return tomllib.loads(text)
    bare = re.sub(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', r"\1", text, flags=re.S)
    return json.loads(re.sub(r",(\s*[]}])", r"\1", bare.lstrip("\ufeff")))


def entry_in(text, client):
    return parse(text, client)[CLIENTS[client][2]]["paddock"]


def words_of(entry):
    return entry["command"] if "args" not in entry else [entry["command"], *entry["args"]]


def start(project, entry, **env):
    """As a client does: in any folder, and with next to no variables."""
    program, *args = words_of(entry)
    env = {"HOME": str(project.home), **entry.get("env", entry.get("environment", {})), **env}
    argv = project.instance.command(*args, program=program)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return Client(subprocess.Popen(argv, env=env, cwd="/", **pipes), LATEST)


def run_through(project, entry, command, **env):
    client = start(project, entry, **env)
    try:
        return client.call("exec", command=command)["stdout"]
    finally:
        client.close()


@pytest.mark.parametrize("client", CLIENTS)
def test_in_a_project_it_is_the_workspace(project, client):
    project.commit({"src/a.txt": "mine\n"})
    in_project, users, _ = CLIENTS[client]
    path = project.path / in_project if in_project else project.home / users

    assert str(path) in project.succeed("install", client, cwd=project.path / "src")
    written = path.read_text()
    assert run_through(project, entry_in(written, client), "cat src/a.txt") == "mine\n"

    assert "already" in project.succeed("install", client)
    assert path.read_text() == written
    assert "Removed" in project.succeed("install", client, "--remove")
    assert "paddock" not in path.read_text()


@pytest.mark.parametrize("client", CLIENTS)
def test_elsewhere_it_goes_in_the_users_own_config(project, client):
    project.write(project.home / "Makefile", "")
    project.mkdir(project.home / ".git")
    project.succeed("install", client, cwd=project.mkdir(project.home / "Downloads"))

    path = project.home / CLIENTS[client][1]
    assert words_of(entry_in(path.read_text(), client)) == [str(project.instance.program), "mcp"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_what_makes_a_project(project):
    def workspace(*flags):
        args = entry_in(project.succeed("install", "cursor", "--print", *flags), "cursor")["args"]
        return args[2] if len(args) > 1 else None

    assert workspace() is None
    assert workspace("--workspace", ".") == str(project.path)
    project.write("package.json", "{}")
    assert workspace() == str(project.path)
    assert workspace("--user") is None
    assert set(project.snapshot()) == {"package.json"}


def test_variables_move_the_users_file(project):
    moved = project.mkdir(project.home / "moved")
    for client, variable, name in [
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("codex", "CODEX_HOME", "config.toml"),
        ("vscode", "XDG_CONFIG_HOME", "Code/User/mcp.json"),
    ]:
        project.succeed("install", client, env={variable: str(moved)})
        assert entry_in((moved / name).read_text(), client)


def test_flags_are_handed_on_with_absolute_paths(project):
    project.commit({"narrow.json": '{"version": 1}', ".gitignore": ".env", ".env": "A=1"})
    flags = "--allow-apply --include .env --policy narrow.json --tools core --toolchain none"
    project.succeed("install", "claude", *flags.split())
    entry = entry_in(project.read(".mcp.json"), "claude")
    assert entry["args"][3:] == flags.replace("narrow", f"{project.path}/narrow").split()
    assert run_through(project, entry, "cat .env") == "A=1"


JSON_CONFIGS = [
    '\ufeff{\r\n\t// mine\r\n\t"servers": {\r\n\t\t"a": {"command": "x"}, /* b */\r\n\t},\r\n}\r\n',
    '{"inputs":[{"id":"a//b"}],"big":123456789012345678901234567890,"half":"\\ud83d"}',
    '// only a comment\n{\n    "servers": {\n        "a": {} // about a\n    }\n}\n',
    '{"servers": {"a": {"paddock": 1}}, "paddock": {"servers": 1.50}}',
]
TOML_CONFIGS = [
    '# mine\nmodel = "o3" # best\n\n[mcp_servers.a]\ncommand = "x"\n\n[tui]\nb = 1979-05-27\n',
    'mcp_servers = { a = { command = "x" } }\n',
    'mcp_servers.a.command = "x"\r\ntext = """\r\n[mcp_servers.paddock]\r\n"""',
]


@pytest.mark.parametrize(
    "client, text", [("vscode", t) for t in JSON_CONFIGS] + [("codex", t) for t in TOML_CONFIGS]
)
def test_all_else_in_the_file_stays(project, client, text):
    name, _, key = CLIENTS[client]
    project.commit()
    path = project.write(name, text, 0o640)
    project.succeed("install", client)

    written = project.read(name)
    rest = iter(written)
    assert all(letter in rest for letter in text), "something was removed"
    found, expected = parse(written, client), parse(text, client)
    del found[key]["paddock"]
    assert found == {key: {}, **expected}
    assert path.stat().st_mode & 0o777 == 0o640

    project.succeed("install", client, "--remove")
    assert project.read(name).rstrip() == text.rstrip() or key not in expected


@pytest.mark.parametrize(
    "client, text",
    [
        (
            "gemini",
            '{"mcpServers": {"paddock": {\n  "httpUrl": "http://old/mcp",\n'
            '  // note\n  "timeout": 9,\n  "env": {"A": "1"}\n}}}',
        ),
        (
            "codex",
            '[mcp_servers.paddock]\nurl = "http://old/mcp"\n# note\ntimeout = 9\n\n'
            '[mcp_servers.paddock.env]\nA = "1"\n',
        ),
    ],
)
def test_an_entry_that_is_there_keeps_the_users_settings(project, client, text):
    project.commit({CLIENTS[client][0]: text})
    assert "It replaces: http://old/mcp" in project.succeed("install", client)

    written = project.read(CLIENTS[client][0])
    entry = entry_in(written, client)
    assert set(entry) == {"command", "args", "timeout", "env"} and "note" in written
    assert entry["env"] == {"A": "1", "PADDOCK_HOME": str(project.instance.home)}


@pytest.mark.parametrize(
    "client, text, cause",
    [
        ("claude", '{\n"mcpServers": {"a" 1}}', "line 2"),
        ("claude", '{"mcpServers": []}', "mcpServers"),
        ("claude", "[]", "line 1"),
        ("codex", 'a = 1\n\n[b\nc = "', "line 3"),
    ],
)
def test_a_config_that_cant_be_parsed_is_left_with_a_snippet(project, client, text, cause):
    project.commit({CLIENTS[client][0]: text})
    before = project.snapshot()
    done = project.run("install", client)
    assert done.returncode == 1 and cause in done.stderr and "left as it was" in done.stderr
    assert str(project.path) in entry_in(done.stdout, client)["args"]
    assert project.snapshot() == before


def test_links_and_files_that_cant_be_written(project):
    kept = project.write(project.home / "dotfiles/cursor.json", "{}")
    link = project.link(project.home / ".cursor/mcp.json", kept)
    project.succeed("install", "cursor")
    assert link.is_symlink() and entry_in(kept.read_text(), "cursor")

    project.commit()
    project.link(".mcp.json", kept)
    project.link(".vscode", project.home / "missing")
    project.write(".cursor/mcp.json", "{}", 0o444)
    before = project.snapshot(), kept.read_text()
    for client, cause in [
        ("claude", "out of the project"),
        ("vscode", "leads nowhere"),
        ("cursor", "Permission denied"),
    ]:
        done = project.run("install", client)
        assert done.returncode == 1 and cause in done.stderr and entry_in(done.stdout, client)
    assert (project.snapshot(), kept.read_text()) == before


def test_opencodes_jsonc_wins(project):
    project.commit({"opencode.jsonc": "// mine\n{}"})
    project.succeed("install", "opencode")
    assert entry_in(project.read("opencode.jsonc"), "opencode")["type"] == "local"
    assert not project.exists("opencode.json")


def test_a_remote_one_is_reached_without_writing_the_token(project):
    edge = Edge(project.instance)
    env = {"PADDOCK_TOKEN": edge.token("laptop-" + os.urandom(4).hex())}

    def entry(client, *flags):
        text = project.succeed("install", client, "--print", "--url", edge.url, *flags, env=env)
        assert env["PADDOCK_TOKEN"] not in text
        return entry_in(text, client)

    assert entry("claude") == {
        "type": "ws",
        "url": edge.url.replace("http", "ws") + "/mcp",
        "headers": {"Authorization": "Bearer ${PADDOCK_TOKEN}"},
    }
    assert entry("claude", "--tools", "core")["type"] == "stdio"
    assert entry("codex")["env_vars"] == ["PADDOCK_TOKEN"]
    assert entry("cursor")["env"] == {"PADDOCK_TOKEN": "${env:PADDOCK_TOKEN}"}

    project.commit({"a.txt": "mine"})
    client = start(project, entry("claude"), **env)
    result = client.call("exec", command="cat a.txt")
    client.call("sandbox_delete", sandbox=result["sandbox"])
    client.close()
    assert result["stdout"] == "mine"


@pytest.mark.parametrize(
    "args, message",
    [
        ([], "Name a client: claude, claude-desktop, cursor"),
        (["cursr"], 'Did you mean "cursor"?'),
        (["emacs"], "The clients are: claude"),
        (["claude", "--workspace", "~"], "is a home folder"),
        (["claude", "--workspace", "nowhere"], "does not exist"),
        (["claude", "--workspace", ".", "--user"], "doesn't go with --workspace"),
        (["claude", "--allow-apply"], "needs --workspace"),
        (["claude", "--tools", "some"], "core or all"),
        (["claude", "--policy", "missing.json"], "missing.json"),
        (["claude", "--url", "ftp://a"], "wss://"),
        (["claude", "--ssh=-oProxyCommand=x"], "me@box"),
        (["claude", "--ssh", "a", "--url", "ws://localhost:1"], "doesn't go with --url"),
        (["claude", "--remove", "--print"], "takes no --print"),
        (["gemini", "--workspace", "$HOME"], "for a variable"),
        (["claude", "--workspace", "\udcff"], "not UTF-8"),
    ],
)
def test_bad_input_writes_nothing(project, args, message):
    project.mkdir("$HOME")
    project.mkdir("\udcff")
    before = sorted(project.scratch.rglob("*"))
    done = project.run("install", *args)
    assert done.returncode != 0 and message in done.stderr
    assert sorted(project.scratch.rglob("*")) == before
