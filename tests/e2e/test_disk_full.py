"""A sandbox whose commands were killed for filling a disk that is only watched."""

import pytest
from harness import Sandbox

# Its memory takes a while to free, so it outlasts the command that fills the disk.
SLOW_TO_DIE = "import time; held = b'x' * 600_000_000; print('ready', flush=True); time.sleep(999)"


@pytest.mark.modes("system-folders")
def test_space_can_be_freed_as_soon_as_the_kill_is_reported(client):
    sandbox = Sandbox.create(client, disk_mb=16)
    sandbox.prove_contained(disk_mb=16)
    slow = sandbox.call("exec", argv=["python3", "-c", SLOW_TO_DIE], background=True)
    sandbox.call("process_read", process=slow["process"], cursor=0, wait_for="ready")

    done = sandbox.exec("for n in 1 2 3; do head -c 8M /dev/zero > fill$n; done; exec sleep 999")
    assert done["status"] == "killed" and "disk_mb" in done["note"]
    sandbox.run("rm fill*")
