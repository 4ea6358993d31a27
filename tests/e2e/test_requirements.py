"""What Paddock assumes of the kernel and of its libraries: docs/install.md."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from harness import require
from harness.host import IS_ROOT, eventually, proc_status

POLICIES = sorted((Path(__file__).parents[2] / "policies" / "seccomp").glob("*.json"))

# arm64 has only the newer call of each pair, which is what glibc makes of the older one there.
ARM64_CALLS = {
    "access": "faccessat",
    "dup2": "dup3",
    "epoll_wait": "epoll_pwait",
    "link": "linkat",
    "lstat": "newfstatat",
    "mkdir": "mkdirat",
    "open": "openat",
    "pipe": "pipe2",
    "poll": "ppoll",
    "readlink": "readlinkat",
    "rename": "renameat",
    "rmdir": "unlinkat",
    "select": "pselect6",
    "stat": "newfstatat",
    "unlink": "unlinkat",
}

# Run in a mount namespace of its own: the folder $0 comes to lie on an overlay.
ON_AN_OVERLAY = """
    mount -t overlay overlay -o "lowerdir=$0,upperdir=$0.upper,workdir=$0.work" "$0" && exec "$@"
"""


def open_files(pid):
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            yield os.readlink(entry)


@pytest.mark.parametrize("policy", POLICIES, ids=lambda path: path.stem)
def test_a_filter_allows_what_arm64_calls_instead(policy):
    rules = json.loads(policy.read_text())["rules"]
    allowed = {call for rule in rules if rule["action"] == "allow" for call in rule["calls"]}
    assert {ARM64_CALLS[call] for call in allowed & ARM64_CALLS.keys()} <= allowed


@pytest.mark.core
@pytest.mark.one_machine
@pytest.mark.modes("system")
def test_no_loop_has_an_io_uring(instance):
    inherited = int(proc_status(instance.pid("launcher"))["Seccomp_filters"][0])
    for pid in map(instance.pid, ("daemon", "gateway", "edge")):
        eventually(
            lambda: int(proc_status(pid)["Seccomp_filters"][0]) == inherited + 2, "both filters"
        )
        rings = [name for name in open_files(pid) if name.startswith("anon_inode:")]
        assert "anon_inode:[eventpoll]" in rings and "anon_inode:[io_uring]" not in rings


@pytest.mark.modes("system")
def test_doctor_warns_of_an_old_kernel(instance, new_instance):
    def kernel_checks(of):
        return [check for check in of.status()["checks"] if check["name"] == "kernel"]

    assert kernel_checks(instance) == []
    old = new_instance({"spares": 0, "storage": "folders"})
    old.wrapper = ["setarch", "--uname-2.6"]
    [check] = kernel_checks(old)
    assert check["status"] == "warning" and "Linux 2.6" in check["detail"]
    assert "5.19" in check["fix"]


@pytest.mark.modes("rootless")
def test_a_state_folder_that_cannot_hold_layers_is_named_as_the_cause(new_instance):
    require(IS_ROOT, "root", expected=True)
    instance = new_instance({"spares": 0})
    storage = instance.home / "storage"
    for folder in (storage, storage.with_suffix(".upper"), storage.with_suffix(".work")):
        folder.mkdir()
        os.chown(folder, instance.uid, instance.uid)
    instance.entrance = ["unshare", "--mount", "sh", "-c", ON_AN_OVERLAY, str(storage)]
    client = instance.connect()
    instance.entrance = []
    error = client.fail("sandbox_create")
    assert error.code == "unsupported" and "not on an overlay or NFS" in str(error)
