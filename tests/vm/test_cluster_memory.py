"""A snapshot's memory in a cluster."""

from harness import Sandbox
from harness.shared_catalog import Pair
from memories import Adder, running


def test_memory_stays_on_its_runner_and_draws_its_sandboxes_there(new_cluster):
    pair = Pair(new_cluster)
    front = pair.cluster.add_front().http()
    vm = Sandbox.create(front, isolation="vm", memory_mb=256)
    Adder(vm).add(4)
    vm.call("snapshot_create", name="live", memory=True)
    assert front.call("catalog")["snapshots"][0]["memory"]
    assert Adder.find(Sandbox.create(front, snapshot="live", memory=True)).add(1) == 5


def test_another_runner_gives_the_files_and_says_so(new_cluster):
    pair = Pair(new_cluster)
    vm = Sandbox.create(pair.on_a, isolation="vm", memory_mb=256)
    Adder(vm).add(4)
    vm.call("snapshot_create", name="live", memory=True)
    assert pair.on_b.call("catalog")["snapshots"] == pair.on_a.call("catalog")["snapshots"]
    error = pair.on_b.fail("sandbox_create", snapshot="live", memory=True)
    assert error.code == "conflict" and pair.a.name in error.text

    created = pair.on_b.call("sandbox_create", snapshot="live")
    assert "not its processes" in " ".join(created["warnings"])
    copy = Sandbox(pair.on_b, created["sandbox"])
    assert (running(copy), copy.run("cat added")) == ([], "4\n")
