"""Claude Code, Codex and Gemini CLI, each with the config that `paddock install` wrote for it."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from harness import BUILD, Edge
from model import DONE, Model

MODULES = Path(__file__).parent / "node_modules"
PATH = f"{BUILD / 'sdk-env' / 'bin'}:{os.environ['PATH']}"
COMMAND = "tr a-z A-Z < word.txt; hostname | tee made-by-agent"


def claude(project, model):
    (program,) = MODULES.glob("@anthropic-ai/claude-code-linux-*64/claude")
    project.write(project.home / ".claude/settings.json", '{"enabledMcpjsonServers": ["paddock"]}')
    return [program, "-p", "Go", "--allowedTools", "mcp__paddock__exec"], {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "scripted",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "false",  # or the model would have to look the tool up first
    }


def codex(project, model):
    settings = f"""
        model = "scripted"
        model_provider = "scripted"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"
        features = {{ plugins = false, apps = false }}
        model_providers.scripted = {{ name = "scripted", base_url = "{model.url}/v1" }}
        projects."{project.path}".trust_level = "trusted"
    """
    project.write(project.home / ".codex/config.toml", settings)
    approve = 'mcp_servers.paddock.default_tools_approval_mode="approve"'
    return [MODULES / ".bin/codex", "exec", "-c", approve, "Go"], {}


def gemini(project, model):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    trust = {str(project.path): "TRUST_FOLDER"}
    project.write(project.home / ".gemini/settings.json", json.dumps(settings))
    project.write(project.home / ".gemini/trustedFolders.json", json.dumps(trust))
    return [MODULES / ".bin/gemini", "--yolo", "-m", "gemini-2.5-pro", "-p", "Go"], {
        "GOOGLE_GEMINI_BASE_URL": model.url,
        "GEMINI_API_KEY": "scripted",
        "METADATA_SERVER_DETECTION": "none",
    }


def drive(project, client, *flags, **env):
    """What the model saw of its call. The client gets no PADDOCK_HOME but from its config."""
    with closing(Model(COMMAND)) as model:
        (program, *args), own_env = client(project, model)
        project.succeed("install", client.__name__, *flags)
        env = {"PATH": PATH, "PADDOCK_HOME": "/proc/none", **own_env, **env}
        done = project.run(*args, program=program, env=env)
    assert done.returncode == 0 and DONE in done.stdout, (done.stdout, done.stderr)
    assert model.results, (done.stderr, [request.get("tools") for request in model.requests])
    return json.dumps(model.results)


def only_sandbox(project, *flags, **env):
    listed = project.succeed("call", "sandbox_list", *flags, env=env)
    (entry,) = json.loads(listed)["sandboxes"]
    return entry["sandbox"]


@pytest.mark.parametrize("transport", ["stdio", "websocket"])
@pytest.mark.parametrize("client", [claude, codex, gemini])
def test_a_client_runs_a_command_in_the_projects_sandbox(project, client, transport):
    flags, env = [], {}
    if transport == "websocket":
        edge = Edge(project.instance)
        flags, env = ["--url", edge.url], {"PADDOCK_TOKEN": edge.token("laptop")}

    assert "MARMALADE" in drive(project, client, *flags, **env)
    assert not project.exists("made-by-agent")
    project.succeed("apply", *flags, env=env)
    assert project.read("made-by-agent") == only_sandbox(project, *flags, **env) + "\n"


def test_claude_code_speaks_websocket_itself(project):
    edge = Edge(project.instance)
    env = {"PADDOCK_TOKEN": edge.token("laptop")}
    seen = drive(project, claude, "--user", "--url", edge.url, **env)
    assert only_sandbox(project, "--url", edge.url, **env) in seen
    config = json.loads(project.read(project.home / ".claude.json"))
    assert config["mcpServers"]["paddock"]["type"] == "ws"
