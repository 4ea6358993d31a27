"""VMs in a drain."""

from harness import Sandbox
from harness.runners import drain
from memories import Adder, running


def test_a_vm_moves_with_its_files_and_without_its_memory(new_cluster):
    source, taker = new_cluster(2, 0, config={"spares": 0}).runners
    client = source.connect()
    vms = [Sandbox.create(client, isolation="vm", memory_mb=256) for _ in range(2)]
    for vm in vms:
        Adder(vm).add(4)
    assert source.run("pause", "--to-disk", vms[1].id).returncode == 0
    code, out, errors = drain(source, taker)
    assert (code, errors) == (0, "") and "Handed over 2 sandboxes." in out

    for vm in vms:
        moved = Sandbox(taker.connect(), vm.id)
        assert (moved.run("cat added"), running(moved)) == ("4\n", [])
        assert moved.info()["isolation"] == "vm"
