"""The official SDK goes through OAuth's whole flow, with a real provider."""

import json
import subprocess
from pathlib import Path

import pytest
from harness import HANG_SECONDS, Edge

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def issuer():
    with subprocess.Popen(
        ["node", HERE / "provider.js"], stdout=subprocess.PIPE, text=True
    ) as node:
        yield next(line for line in node.stdout if line.startswith("http")).strip()
        node.kill()


@pytest.mark.parametrize("sdk", ["v1", "v2"])
def test_the_sdk_signs_in_given_only_the_url(instance, issuer, sdk):
    policies = [{"value": "staff", "policy": "standard"}]
    path = instance.home / "config.json"
    oidc = {"issuer": issuer, "scopes": ["sandboxes"], "policies": policies}
    instance.write(path, {**json.loads(path.read_text()), "oidc": oidc})
    argv = ["node", HERE / "sign_in.js", sdk, Edge(instance).url + "/mcp"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert done.returncode == 0, done.stderr + instance.log()
