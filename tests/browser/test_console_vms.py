"""The web console on a host that has VMs."""

from contextlib import closing
from dataclasses import replace

import pytest
from driver import MODE
from harness import Instance, Sandbox
from harness.vms import require_vms


@pytest.fixture
def instance():
    require_vms()
    with closing(Instance(replace(MODE, vms="offered"), {"spares": 0})) as instance:
        yield instance


def test_a_vm_is_created_shown_as_one_and_forked_with_its_memory(browser, instance):
    client = instance.connect()
    Sandbox.create(client, isolation="vm").call("sandbox_delete")  # so that the next needs no boot
    browser.sign_in(instance)
    browser.click("button", "New sandbox")
    browser.on("role=textbox[name='Name']", "fill", "lab")
    browser.on("role=combobox[name='Isolation']", "selectOption", "vm")
    browser.click("button", "Create", "dialog")
    browser.expect("dt:text-is('Isolation') + dd:text-is('VM, emulated')")

    Sandbox(client, "lab").spawn("cat")
    browser.click("button", "Fork with memory")
    browser.expect("text=Forked from")
    _, fork = client.call("sandbox_list")["sandboxes"]
    (process,) = Sandbox(client, fork["sandbox"]).info()["processes"]
    assert (process["command"], process["status"]) == ("cat", "running")
    assert browser.seen()["errors"] == []
