"""The official conformance suite, run whole against /mcp in both eras."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import pytest
from harness import HANG_SECONDS, Edge, require

HERE = Path(__file__).parent
SUITE = HERE / "node_modules" / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"

# Scenarios that call the tools of the suite's own example server.
NEED_FIXTURES = [
    "tools-call-*",
    "elicitation-*",
    "input-required-result-*",
    "json-schema-2020-12",
    "http-custom-header-server-validation",
    "server-sse-polling",
]
# Scenarios of capabilities that Paddock doesn't declare, whose methods it therefore must refuse.
NEED_CAPABILITIES = ["prompts-*", "resources-*", "sep-2164-resource-*", "completion-*", "logging-*"]
LEFT_OUT = NEED_FIXTURES + NEED_CAPABILITIES

# The same for single checks of the other scenarios, with how each may fail.
NO_TOOL, NO_METHOD = "does not list the diagnostic tool", "Paddock serves only tools"
EXCUSED_CHECKS = {
    "sep-2575-server-rejects-undeclared-capability": NO_TOOL,
    "sep-2575-missing-capability-http-400": NO_TOOL,
    "sep-2575-http-server-no-independent-requests-on-stream": NO_TOOL,
    "sep-2575-server-no-log-without-loglevel": NO_TOOL,
    "sep-2549-prompts-list-caching-hints": NO_METHOD,
    "sep-2549-resources-list-caching-hints": NO_METHOD,
    "sep-2549-resources-templates-list-caching-hints": NO_METHOD,
}

# For each revision: the scenarios that are judged, and all that the suite runs.
COUNTS = {"2025-03-26": (1, 1), "2025-06-18": (4, 27), "2025-11-25": (6, 33), "2026-07-28": (6, 40)}


@pytest.fixture
def node(find_program):
    node = find_program("node")
    version = subprocess.run([node, "--version"], capture_output=True, text=True).stdout
    require(int(re.match(r"v(\d+)", version)[1]) >= 22, "Node 22, from micromamba or on the PATH")
    return node


@contextmanager
def url_without_token(node, edge):
    env = {**os.environ, "PADDOCK_TOKEN": edge.token("conformance")}
    argv = [node, HERE / "token_proxy.js", str(edge.port)]
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE) as proxy:
        try:
            yield f"http://127.0.0.1:{int(proxy.stdout.readline())}/mcp"
        finally:
            proxy.kill()


def run_suite(node, url, revision, folder):
    """The checks of each scenario. The exit code says nothing, since some need fixtures."""
    options = ["--url", url, "--suite", "all", "--spec-version", revision, "--output-dir", folder]
    subprocess.run([node, SUITE, "server", *options], cwd=folder, timeout=HANG_SECONDS)
    return {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]: json.loads(
            path.read_text()
        )
        for path in folder.glob("*/checks.json")
    }


def is_fault(check):
    if check["status"] in ("SUCCESS", "INFO", "SKIPPED"):
        return False
    excuse = EXCUSED_CHECKS.get(check["id"])
    return excuse is None or excuse not in check["errorMessage"]


@pytest.mark.parametrize("revision", COUNTS)
def test_every_scenario_that_applies_passes(instance, node, revision, tmp_path):
    with url_without_token(node, Edge(instance)) as url:
        scenarios = run_suite(node, url, revision, tmp_path)
    judged = [name for name in scenarios if not any(fnmatch(name, p) for p in LEFT_OUT)]
    for name in judged:
        assert [check for check in scenarios[name] if is_fault(check)] == [], name
        assert any(check["status"] == "SUCCESS" for check in scenarios[name]), name
    assert (len(judged), len(scenarios)) == COUNTS[revision], sorted(judged)
