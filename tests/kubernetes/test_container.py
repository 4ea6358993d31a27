"""
The image in a privileged container as true root, on cgroup v2: what most nodes give a runner, and
what a node in a user namespace can't. runc runs it in the guest of tests/qemu, with the settings
that containerd derives from the StatefulSet.
"""

import json
import shlex

import pytest
from guest import Guest, require_image
from harness import BUILD, eventually, require

IMAGE = BUILD / "packages/paddock-image.tar"
MEMORY_BYTES = 1000 << 20
LOG = "/var/log/runner.log"
CONFIG = {"listen": "127.0.0.1:0", "spares": 0, "pool_mb": 2048}

UNPACK = f"""
mkdir -p /srv/image /srv/rootfs /srv/config /srv/state
tar -C /srv/image -xf /opt/image.tar
cd /srv/image
python3 -c 'import json; print(*json.load(open("manifest.json"))[0]["Layers"], sep="\\n")' |
    xargs -n1 tar -C /srv/rootfs -xf
echo {shlex.quote(json.dumps(CONFIG))} > /srv/config/config.json
modprobe loop
# So that the pool gets a new device, which the container has no node for.
truncate --size=1M /srv/filler
ls /dev/loop[0-9]* | xargs -I@ losetup @ /srv/filler
"""


def specification(guest, name):
    """All capabilities and devices, no seccomp filter, and the node's cgroup namespace."""
    names = guest.run("setpriv --list-caps").split()
    capabilities = [f"CAP_{each.upper()}" for each in names]
    kernel = {"/proc": "proc", "/sys": "sysfs", "/sys/fs/cgroup": "cgroup", "/dev": "tmpfs"}
    volumes = {"/var/lib/paddock": "/srv/state", "/etc/paddock": "/srv/config"}
    devices = [
        line.split() for line in guest.run("stat -c '%n %F %Hr %Lr' /dev/loop*").splitlines()
    ]
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "/srv/rootfs"},
        "process": {
            "args": ["sh", "-c", "tail -f /dev/null & exec paddock serve"],  # as an early exec
            "env": ["PATH=/usr/sbin:/usr/bin"],
            "cwd": "/",
            "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], capabilities),
            "oomScoreAdj": -997,
        },
        "mounts": [
            *({"destination": to, "type": kind, "source": kind} for to, kind in kernel.items()),
            {"destination": "/dev/pts", "type": "devpts", "options": ["ptmxmode=666"]},
            *({"destination": to, "source": of, "options": ["bind"]} for to, of in volumes.items()),
        ],
        "linux": {
            "cgroupsPath": f"kubepods.slice:container:{name}",
            "namespaces": [{"type": each} for each in ("pid", "mount", "network", "ipc", "uts")],
            "devices": [
                {"path": path, "type": kind[0], "major": int(major), "minor": int(minor)}
                for path, kind, *_, major, minor in devices
            ],
            "resources": {
                "devices": [{"allow": True, "access": "rwm"}],
                "memory": {"limit": MEMORY_BYTES},
                "unified": {"memory.oom.group": "1"},
            },
        },
    }


class Container:
    def __init__(self, guest, name):
        self.guest, self.name = guest, name
        self.cgroup = f"/kubepods.slice/container-{name}.scope"
        guest.run(f"echo {shlex.quote(json.dumps(specification(guest, name)))} > /srv/config.json")
        guest.run(f"rm -rf /srv/rootfs/run/paddock; chmod 755 /srv/state; : > {LOG}")
        self.runc("run", "--detach", "--bundle", "/srv", name, redirect=f"&>> {LOG}")
        eventually(lambda: guest.run("find /srv/rootfs/run -name paddock.sock"), "the socket")

    def runc(self, *args, redirect=""):
        return self.guest.run(shlex.join(["/opt/runc", "--systemd-cgroup", *args]) + redirect)

    def paddock(self, *args):
        """As `kubectl exec` and the preStop hook run it."""
        return self.runc("exec", self.name, "paddock", *args)

    def call(self, tool, **arguments):
        return json.loads(self.paddock("call", tool, json.dumps(arguments)))

    def end(self, signal):
        self.runc("kill", self.name, signal)
        eventually(lambda: '"stopped"' in self.runc("state", self.name), "the container to end")


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    runc = BUILD / "runc/usr/sbin/runc"
    require(IMAGE.exists() and runc.exists(), "what `./dev test kubernetes` installs")
    files = {"image.tar": IMAGE, "runc": runc}
    guest = Guest(require_image(), tmp_path_factory.mktemp("guest"), files)
    try:
        guest.run(UNPACK)
        yield guest
    finally:
        guest.close()


@pytest.fixture
def start(guest):
    yield lambda name: Container(guest, name)
    print(guest.run(f"cat {LOG}"))
    guest.run("/opt/runc list --quiet | xargs -rn1 /opt/runc --systemd-cgroup delete --force")


def test_a_runner_has_every_protection_within_its_containers_limit(guest, start):
    runner = start("limited")
    report = json.loads(runner.paddock("doctor", "--json"))
    warnings = [check["name"] for check in report["checks"] if check["status"] != "ok"]
    assert warnings == ["undo"], report  # which takes a later kernel
    assert (report["mode"], report["storage"], report["cgroups"]) == ("system", "btrfs", "v2")
    assert report["launcher_pid"] == 1

    runner.call("sandbox_create", name="small", memory_mb=64)
    runner.call("exec", sandbox="small", command="sleep 9999", background=True)
    assert guest.run("cat /proc/$(pgrep -x sleep)/cgroup").startswith(f"0::{runner.cgroup}/")
    total = int(guest.run(f"cat /sys/fs/cgroup{runner.cgroup}/paddock-*/sandboxes/memory.max"))
    assert total == pytest.approx(MEMORY_BYTES * 0.9, rel=0.001)

    # Kubernetes has a container's processes die together, and shields them from the node's killer.
    assert runner.call("sandbox_info", sandbox="small")["protections"]["memory"] == "cgroup"
    hog = runner.call(
        "exec", sandbox="small", command="dd if=/dev/zero of=/dev/null bs=99M count=1"
    )
    assert hog["status"] == "out_of_memory"
    assert guest.run("pgrep -cx sleep") == "1\n"

    runner.call("sandbox_delete", sandbox="small")
    eventually(lambda: "Z" not in guest.run("ps -e -o stat="), "the launcher to reap")


@pytest.mark.parametrize("signal", ["INT", "KILL"])
def test_sandboxes_end_with_the_container_and_the_next_has_their_files(guest, start, signal):
    first = start(f"first-{signal}")
    sandbox = first.call("sandbox_create")["sandbox"]
    first.call("exec", sandbox=sandbox, command="sleep 9999", background=True)
    first.call("file_write", sandbox=sandbox, path="note", content="kept")
    guest.run("sleep 8888 &> /dev/null & echo $! > /run/bystander")
    guest.run(f"cat /run/bystander > /sys/fs/cgroup{first.cgroup}/paddock-*/service/cgroup.procs")
    first.end(signal)
    assert guest.attempt("pgrep -f '^sleep 9999|^[^ ]*/paddock'").stdout == ""

    # The bystander keeps the first one's cgroup there.
    second = start(f"second-{signal}")
    assert second.call("exec", sandbox=sandbox, command="cat note")["stdout"] == "kept"
    assert not second.call("sandbox_info", sandbox=sandbox).get("unclean")
    cgroup = guest.run("cat /proc/$(pgrep -x paddockd)/cgroup")
    assert cgroup.startswith(f"0::{second.cgroup}/")
    guest.run("kill $(cat /run/bystander)")
