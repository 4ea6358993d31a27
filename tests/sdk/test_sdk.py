"""The official TypeScript SDK drives every tool. Version 1 speaks only the `initialize` era."""

import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from harness import HANG_SECONDS, MODES, Instance
from harness.host import IS_ROOT


@pytest.mark.parametrize("sdk", ["v1", "v2-legacy", "v2-auto", "v2-pinned"])
def test_the_sdk_drives_every_tool(sdk):
    with closing(Instance(MODES["system" if IS_ROOT else "rootless"])) as instance:
        done = subprocess.run(
            ["node", Path(__file__).with_name("drive.js"), sdk, *instance.command("mcp")],
            env={**instance.env, "PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )
        assert done.returncode == 0, done.stderr + instance.log()
