"""The guard of tests/e2e/test_secrets.py that looks from the host, for a guest's memory."""

import pytest
from harness.host import descendants, files_holding, memory_holds, proc_text
from harness.world import API


@pytest.mark.parametrize("exposed", [False, True], ids=["guard", "control"])
def test_the_value_is_in_neither_the_guests_memory_nor_its_saved_image(operator, world, exposed):
    value = operator.set_secret("TOKEN", *["--expose"] * exposed)
    operator.set_policy(API, secrets=["TOKEN"])
    vm = operator.create(secrets=["TOKEN"], isolation="vm", memory_mb=128)
    process = vm.spawn(f'curl -fsSi -H "Authorization: Bearer $TOKEN" https://{API}/echo; cat')
    vm.expect(process, "<Bearer", cursor=0)
    assert world.requests[0].headers["Authorization"] == f"Bearer {value}"

    below = descendants(operator.instance.pid("launcher"))
    around = [pid for pid in below if proc_text(pid, "comm").startswith(("qemu", "paddock-vm"))]
    assert any(memory_holds(pid, value) for pid in around) == exposed

    if not exposed:
        vm.call("snapshot_create", memory=True)
        placeholder = vm.run("echo -n $TOKEN")
        memories = operator.instance.home / "memories"
        assert files_holding(placeholder, memories) and not files_holding(value, memories)
