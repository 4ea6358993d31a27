"""The official SDKs do the main job over each transport. Their 1.x speak only `initialize`."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import HANG_SECONDS, Edge, require

HERE = Path(__file__).parent
TRANSPORTS = ["stdio", "http", "websocket"]


def drive(instance, transport, *argv):
    env = {**instance.env, "PATH": os.environ["PATH"]}
    if transport == "stdio":
        server = instance.command("mcp")
    else:
        edge = Edge(instance)
        env["PADDOCK_TOKEN"] = edge.token("sdk")
        server = [edge.url.replace("http", "ws" if transport == "websocket" else "http") + "/mcp"]
    done = subprocess.run(
        [*argv, transport, *server], env=env, capture_output=True, text=True, timeout=HANG_SECONDS
    )
    assert done.returncode == 0, done.stderr + instance.log()


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("sdk", ["v1", "v2-legacy", "v2-auto", "v2-pinned"])
def test_the_sdk_drives_every_tool(instance, sdk, transport):
    drive(instance, transport, "node", HERE / "drive.js", sdk)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_python_sdk_does_the_main_job(instance, find_program, transport):
    python = find_program("python3")
    probe = subprocess.run([python, "-Bc", "import drive"], cwd=HERE, capture_output=True)
    require(probe.returncode == 0, "the Python SDK, from micromamba or pip install 'mcp[ws]<2'")
    drive(instance, transport, python, HERE / "drive.py")
