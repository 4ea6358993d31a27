"""
Under `standard`, the ordinary clients install from the registries that this host uses. These are
the only tests whose sandboxes reach a real network.
"""

import os
import shutil
from contextlib import closing

import pytest
from harness import MODES, Instance, Sandbox, require
from harness.host import IS_ROOT

INSTALL_SECONDS = 600

# How this host reaches its registries, beside the files in /etc.
SETTINGS = ("ssl_cert_file", "http_proxy", "https_proxy", "no_proxy", "npm_config_registry")


def install(mode, command):
    """The output of a command in a new sandbox, which must be refused nothing."""
    require(IS_ROOT or not MODES[mode].needs_root, "root", expected=True)
    with closing(Instance(MODES[mode], {"spares": 0})) as instance:
        instance.env.update({k: v for k, v in os.environ.items() if k.lower() in SETTINGS})
        sandbox = Sandbox.create(instance.connect())
        assert sandbox.info()["policy"] == "standard"
        done = sandbox.exec(command, timeout_seconds=INSTALL_SECONDS, wait_seconds=0)
        while done["status"] == "running":
            done = sandbox.finish(done["process"])
        assert done.get("exit_code") == 0, done
        assert sandbox.info()["blocked"] == []
        return sandbox.call("process_read", process=done["process"], cursor=0)["stdout"]


@pytest.mark.parametrize("mode", ["system", "rootless"])
def test_npm_installs_express(mode):
    require(shutil.which("npm"), "npm")
    command = "npm install express >&2 && node -p 'typeof require(\"express\")().listen'"
    assert install(mode, command) == "function\n"


def test_apt_installs_jq():
    require(shutil.which("apt-get"), "apt")
    # The host may have jq, and then so has the image.
    command = """
        set -e
        (rm -f /usr/bin/jq && apt-get update && apt-get install -y --reinstall jq) > /tmp/log
        /usr/bin/jq -n 1+1
    """
    assert install("system", command) == "2\n"
