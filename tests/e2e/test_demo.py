"""`./dev demo` checks each of its own steps."""

import sys

import pytest
from harness import REPO
from harness.host import pids_running


@pytest.mark.modes("system", "rootless", "rootless-subuids")
def test_the_demo_passes_and_leaves_nothing_behind(new_instance):
    instance = new_instance()
    demo = instance.write(instance.bin / "demo.py", (REPO / "tools/demo.py").read_bytes())
    env = {"PADDOCK_BUILD": str(instance.bin), "TMPDIR": str(instance.work)}

    done = instance.run(demo, program=sys.executable, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.index("FAIL: 1900") < done.stdout.index("ok: all 4 years")
    assert "GET /1900" in done.stdout and "?paddock_token=" in done.stdout
    assert "uploads.example" in done.stdout.partition("getent")[2].partition("\n")[2]
    assert list(instance.work.iterdir()) == [] and pids_running(str(instance.bin)) == []
