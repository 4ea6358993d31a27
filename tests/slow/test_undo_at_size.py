"""Undo at the sizes that take too long for every run."""

from contextlib import closing

import pytest
from harness import MODES, Instance, Sandbox, require
from harness.census import census, furnish
from harness.host import IS_ROOT


@pytest.fixture(params=["system", "system-folders"])
def client(request):
    require(IS_ROOT, "root", expected=True)
    with closing(Instance(MODES[request.param], {"spares": 0})) as instance:
        yield instance.connect()


def test_all_of_usr_and_the_workspace_come_back(client):
    sandbox = Sandbox.create(client)
    sandbox.prove_contained()
    furnish(sandbox)
    sandbox.run("cp -a /workspace /usr/local/mine && mv /usr/games /usr/local/moved")
    before = census(sandbox, "/workspace", "/usr")
    step = sandbox.exec("rm -rf /workspace /usr", cwd="/", wait_seconds=600)["step"]
    assert sandbox.call("file_list", path="/usr")["entries"] == []
    sandbox.call("sandbox_rollback", step=step - 1)
    assert census(sandbox, "/workspace", "/usr") == before


def test_fifty_steps_that_each_rewrite_100_mb_stay_within_the_quota(client):
    sandbox = Sandbox.create(client, disk_mb=512)
    for number in range(50):
        done = sandbox.exec(f"yes {number} | head -c 100M > big")
        assert (done["exit_code"], done["stderr"]) == (0, ""), number
        assert sandbox.info()["usage"]["disk_mb"] <= 512
    sandbox.call("sandbox_rollback", step=done["step"] - 2)
    assert sandbox.run("tail -c 1000 big | sed -n 2p") == "47\n"
