"""What an Instance needs to run VMs, and a look at the processes in them."""

import base64
import json
import shutil
from pathlib import Path

from .client import ToolError
from .host import BUILD, REPO, require

QEMU = Path("/usr/bin/qemu-system-x86_64")
KERNEL = BUILD / "vm-kernel"
EMULATION = {"accelerator": "emulation"}

# Run in a mount namespace of its own: what stands at /dev/kvm can't be opened, even by root.
FORBID_KVM = """
    if [ -e /dev/kvm ]; then mount --bind -o nodev /dev/null /dev/kvm || exit; fi
    exec "$@"
"""


def require_vms():
    require(QEMU.exists(), f"{QEMU}, which `./dev test vm` installs")
    require(KERNEL.exists(), f"{KERNEL}, which `./dev test vm` makes")


def kernel_release():
    return (KERNEL / "release").read_text().split()[1]


def copy_kernel(folder):
    """A copy, since the checkout may be closed to other users, and a test may damage it."""
    shutil.copytree(KERNEL, folder)


def shipped_policies():
    return {path.stem: json.loads(path.read_text()) for path in REPO.glob("policies/*.json")}


def requiring_vms(policy):
    """The policy, changed so that every sandbox under it is a VM."""
    defaults = {"isolation": "vm", **policy.get("defaults", {})}
    return {"isolation": ["vm"], **policy, "defaults": defaults}


def guest_pids_running(client, marker):
    """Like pids_running(), for the client's started VMs. It reads files, which makes no step."""
    found = []
    for entry in client.call("sandbox_list")["sandboxes"]:
        if entry["state"] == "started":
            found += _pids_in(client, entry["sandbox"], marker.encode())
    return found


def _has_ended(error):
    """Whether the process, or its sandbox, went while we looked."""
    return error.code in ("not_found", "conflict", "unavailable") or "No such process" in error.text


def _pids_in(client, sandbox, marker):
    def read(name):
        path = f"/proc/{name}/cmdline"
        return client.begin("file_read", sandbox=sandbox, path=path, encoding="base64")

    def holds_marker(request):
        try:
            return marker in base64.b64decode(request.value()["content"])
        except ToolError as error:
            assert _has_ended(error), error
            return False

    try:
        entries = client.call("file_list", sandbox=sandbox, path="/proc", depth=1)["entries"]
    except ToolError as error:
        assert _has_ended(error), error
        return []
    names = [Path(entry["path"]).name for entry in entries]
    reads = {name: read(name) for name in names if name.isdigit()}
    return [(sandbox, int(name)) for name, request in reads.items() if holds_marker(request)]
