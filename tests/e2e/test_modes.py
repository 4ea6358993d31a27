"""What each kind of host gives, and what a host that gives too little is told."""

import json

import pytest
from harness import Sandbox, require

# Each runs in a user namespace of its own, and lowers the limit of that namespace alone.
FORBID = "echo 0 > /proc/sys/user/max_user_namespaces && exec "
FORBIDDING_HOSTS = {
    "a-user": ["--map-current-user", "--keep-caps", "sh", "-c"]
    + [FORBID + 'setpriv --inh-caps=-all --ambient-caps=-all "$@"', "-"],
    "root-of-a-container": ["--map-root-user", "sh", "-c", FORBID + '"$@"', "-"],
}


@pytest.mark.core
@pytest.mark.modes("system", "system-folders", "rootless", "rootless-subuids")
def test_doctor_and_info_agree_on_what_is_in_force(instance, sandbox, mode):
    status, protections = instance.status(), sandbox.info()["protections"]
    assert status["mode"] == ("rootless" if mode.rootless else "system")
    assert protections["disk"] == {"btrfs": "quota", "folders": "watched"}[status["storage"]]
    assert (protections["memory"] == "cgroup") == (status["cgroups"] != "none")
    assert (protections["ids"] == "own") == (not mode.rootless)
    assert protections["ids"] == "shared" or not mode.subuids
    assert protections["network"] == ("gateway" if mode.rootless else "ebpf+gateway")
    assert status["storage"] == "folders" or mode.name == "system"

    troubles = [check for check in status["checks"] if check["status"] != "ok"]
    assert all(check["status"] == "warning" and check["detail"] for check in troubles)
    assert status["cgroups"] != "none" or any("cgroup" in json.dumps(c) for c in troubles)


@pytest.mark.modes("system")
def test_root_gets_btrfs(instance):
    with open("/proc/filesystems") as filesystems:
        status = instance.status()  # first, since that loads the module
        require("btrfs" in filesystems.read(), "btrfs in the kernel")
    assert status["storage"] == "btrfs"


@pytest.mark.modes("system", "system-folders", "rootless-subuids")
def test_files_keep_their_owners_across_a_stop(sandbox):
    sandbox.run("install -d -m700 -o 1234 -g 4321 own && install -o 1234 /dev/null own/file")
    sandbox.control("stop")
    Sandbox.create(sandbox.client)  # it may get the ids that the first gave up
    assert sandbox.run("stat -c %u:%g own own/file") == "1234:4321\n1234:0\n"
    sandbox.run("echo more >> own/file", user="1234")


@pytest.mark.modes("rootless")
@pytest.mark.parametrize("host", FORBIDDING_HOSTS)
def test_without_user_namespaces_the_client_connects_and_is_told_the_fix(new_instance, host):
    instance = new_instance()
    instance.wrapper = ["unshare", "--user", *FORBIDDING_HOSTS[host]]
    client = instance.connect(revision="2025-11-25")
    assert client.request("tools/list")["tools"]

    for tool, arguments in (("exec", {"command": "true"}), ("sandbox_create", {})):
        error = client.fail(tool, **arguments)
        assert error.code in ("unsupported", "unavailable") and "namespace" in error.text
        assert any(fix in error.text for fix in ("paddock setup", "sysctl", "--privileged"))

    doctor = instance.run("doctor", "--json")
    errors = [check for check in json.loads(doctor.stdout)["checks"] if check["status"] == "error"]
    assert doctor.returncode != 0 and errors and all(check["fix"] for check in errors)
