"""Exported snapshots, and the bundles that they and archives are."""

import hashlib
import os
import shlex
import tarfile

import pytest
from harness import Sandbox, eventually
from harness.bundles import bundle, member
from harness.catalog import holders, names
from harness.census import census, furnish
from harness.instance import MODES, Instance

one_mode = pytest.mark.modes("rootless")

ODDITIES = r"""
import os, socket
os.makedirs(".wh.folder/" + "/".join(["long" * 30] * 10))
for name in [b".wh.file", b".wh..wh..opq", b"not \xff utf-8\n", "caf\u00e9".encode(), b"x" * 255]:
    open(name, "wb").write(name)
os.link(".wh.file", ".wh.link")
os.link("pipe", "same pipe")
os.symlink(b"\xfe" * 300, "far")
os.setxattr("x" * 255, b"user.a=b %41\xff", b"\n\0" * 500)
os.utime("x" * 255, ns=(0, -1234567891))
socket.socket(socket.AF_UNIX).bind("socket")
with open("holes", "wb") as file:
    for offset in (5000, 900000, 1 << 30):
        file.seek(offset)
        file.write(b"data")
open("closed", "w").close()
os.chmod("closed", 0)
"""
IN_THE_IMAGE = """
set -e
mv /var /moved && mkdir /var && echo new > /var/new && echo new > /moved/new
rm /etc/group && rmdir /opt && ln -s /tmp /opt && touch -d 2001-02-03 /etc/passwd
echo tool > /usr/local/bin/tool
"""
TOPS = ["/workspace", "/var", "/moved", "/opt", "/etc/passwd", "/usr/local/bin/tool"]


@pytest.fixture
def elsewhere(shared_instances):
    """elsewhere(name) is the shared Instance of another mode, and a Client of it."""
    used = []

    def find(name):
        if MODES[name] not in shared_instances:
            shared_instances[MODES[name]] = Instance(MODES[name])
        instance = shared_instances[MODES[name]]
        used.append(instance)
        return instance, instance.connect()

    yield find
    for instance in used:
        instance.reset()


def export(instance, sandbox, name="saved"):
    sandbox.call("snapshot_create", name=name)
    done = instance.run("snapshot", "export", name, "-", text=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def take(instance, data, *flags):
    done = instance.run("snapshot", "import", "-", *flags, input=data, text=False)
    return done.returncode, done.stdout.decode().strip(), done.stderr.decode()


def refusal(instance, data, *flags):
    code, output, message = take(instance, data, *flags)
    assert (code, output) == (1, ""), message
    return message


@pytest.mark.storage
def test_every_kind_of_change_survives_export_and_import(instance, client, mode, elsewhere):
    source = Sandbox.create(client, env={"GREETING": "hello"}, undo=False)
    furnish(source)
    source.run(shlex.join(["python3", "-Bc", ODDITIES]))
    source.run(IN_THE_IMAGE)
    before = census(source, *TOPS)
    data = export(instance, source)
    assert hashlib.sha256(data[:-32]).digest() == data[-32:]

    other = {"system": "system-folders", "system-folders": "system"}.get(mode.name)
    there, theirs = elsewhere(other) if other else (instance, client)
    assert take(there, data, "--name", "copy")[:2] == (0, "copy:1")
    copy = Sandbox.create(theirs, snapshot="copy", undo=False)
    assert census(copy, *TOPS) == before
    assert copy.run("echo $GREETING; tail -c 4 holes; ls /etc/group 2>&-; :") == "hello\ndata"
    assert int(copy.run("du -k holes sparse -c | tail -1").split()[0]) < 1000


@pytest.mark.modes("system")
def test_rootless_says_what_it_cannot_keep(instance, sandbox, elsewhere):
    there, theirs = elsewhere("rootless")
    sandbox.run(IN_THE_IMAGE + "echo mine > mine; chown 1234:5678 mine; chmod 4755 mine")
    listing = "cat /usr/local/bin/tool; find /var /moved /opt /etc/group 2>&- | sort"
    code, name, warnings = take(there, export(instance, sandbox))
    assert (code, name) == (0, "saved:1"), warnings
    assert "now belong to root" in warnings
    copy = Sandbox.create(theirs, snapshot="saved")
    assert copy.run("stat -c '%u %g %a' mine") == "0 0 755\n"
    assert copy.run(listing) == sandbox.run(listing)

    assert take(instance, export(there, copy, "back"))[:2] == (0, "back:1")
    assert Sandbox.create(sandbox.client, snapshot="back").run(listing) == sandbox.run(listing)

    sandbox.run("touch $(python3 -Bc 'import json; print(*json.__path__)')/added")
    message = refusal(there, export(instance, sandbox))
    assert "/json/added" in message and "system service" in message


@one_mode
@pytest.mark.one_machine("another runner has another host image, and warns of that")
def test_files_and_a_remote_paddock(instance, client, sandbox, edge):
    sandbox.run("head -c 3M /dev/urandom > big")
    sandbox.call("snapshot_create", name="deps")
    assert instance.run("snapshot", "export", "deps:1").stdout == "deps-1.tar.zst\n"
    assert (instance.work / "deps-1.tar.zst").stat().st_mode & 0o777 == 0o600
    done = instance.run("snapshot", "import", "deps-1.tar.zst")
    assert (done.stdout, done.stderr) == ("deps:2\n", "")

    remote = {"PADDOCK_URL": edge.url, "PADDOCK_TOKEN": edge.token("traveller")}
    assert "No snapshot named" in instance.run("snapshot", "export", "deps", env=remote).stderr
    assert instance.run("snapshot", "import", "deps-1.tar.zst", env=remote).stdout == "deps:1\n"
    assert instance.run("snapshot", "export", "deps", "again", env=remote).returncode == 0
    instance.run("call", "catalog_delete", '{"kind": "snapshot", "name": "deps"}', env=remote)
    assert instance.run("snapshot", "import", "again").stdout == "deps:3\n"
    copy = Sandbox.create(client, snapshot="deps:3")
    assert copy.run("sha256sum big") == sandbox.run("sha256sum big")


@one_mode
@pytest.mark.one_machine("it looks at the storage")
def test_a_cut_or_altered_bundle_is_refused_and_leaves_nothing(instance, client, sandbox):
    sandbox.run("head -c 1M /dev/urandom > big")
    data = export(instance, sandbox)
    before = holders(instance)
    start = 8 + int.from_bytes(data[4:8], "little")
    flip = [data.index(b"saved"), start, start + 30, len(data) // 2, -36, -1]
    damaged = [data[:at] + bytes([data[at] ^ 1]) + data[at:][1:] for at in flip]
    for bad in [b"", data[:20], data[:500000], data[:-40], data[:-1], data + b"\0", *damaged]:
        assert "doesn't match its hash" in refusal(instance, bad)
    assert "no bundle" in refusal(instance, b"something else")
    assert names(client, "snapshots") == ["saved"]
    eventually(lambda: holders(instance) <= before)


@pytest.mark.modes("system", "rootless")
def test_outward_names_and_links_leave_a_canary_alone(instance, client):
    # First, proof that a layer's root is a sandbox's.
    assert take(instance, bundle(member("tmp/paddock-probe"), name="probe"))[0] == 0
    Sandbox.create(client, snapshot="probe").run("test -e /tmp/paddock-probe")
    assert not os.path.exists("/tmp/paddock-probe")

    canary = instance.write("canary", "alive")
    folder, up = str(canary.parent), "../" * 12
    link = member("link", tarfile.SYMTYPE, linkname=folder)
    for members, cause in [
        ([member(up + str(canary), data=b"dead")], '".."'),
        ([member(str(canary), data=b"dead")], "missing"),
        ([link, member("link/canary", data=b"dead")], "is a link"),
        ([link, member("link/.wh.canary")], "is a link"),
        ([link, member("hard", tarfile.LNKTYPE, linkname="link/canary")], "is a link"),
        ([member("hard", tarfile.LNKTYPE, linkname="etc/passwd")], "not the layer's"),
        ([member(".wh...")], "lies in"),
        ([member("disk", tarfile.BLKTYPE, devmajor=8)], "device"),
    ]:
        assert cause in refusal(instance, bundle(*members))

    overlay = {f"SCHILY.xattr.{space}.overlay.opaque": "y" for space in ("user", "trusted")}
    code, _, warnings = take(
        instance,
        bundle(
            member("workspace/file", tarfile.SYMTYPE, linkname=str(canary)),
            member("workspace/file", data=b"inside"),
            member("etc", tarfile.DIRTYPE, pax_headers=overlay),
            member("var/.wh..wh..opq"),
        ),
    )
    lost = 2 if instance.mode.rootless else 1
    assert code == 0 and f"attributes ({lost})" in warnings and "another host image" in warnings
    made = Sandbox.create(client, snapshot="made")
    assert made.run("cat file; ls -A /var; ls /etc/passwd") == "inside/etc/passwd\n"
    assert canary.read_text() == "alive" and canary.stat().st_nlink == 1


@one_mode
def test_an_import_is_bounded_and_trusts_no_manifest(instance, client):
    small = instance.write("small.json", {"limits": {"disk_mb": 64}, "quota": {"stored": 1}})
    folders = [member(f"workspace/{n}", tarfile.DIRTYPE) for n in range(300)]
    large = bundle(member("workspace/large", data=bytes(63 << 20)), *folders)
    assert "64 MB" in refusal(instance, large, "--policy", small)
    for fields, cause in [
        ({"name": "../x"}, "--name"),
        ({"name": "12"}, "step"),
        ({"env": {"A=B": ""}}, "env"),
        ({"kind": "sandbox"}, "no exported snapshot"),
        ({"version": 3}, "Upgrade"),
    ]:
        assert cause in refusal(instance, bundle(**fields))
    assert take(instance, bundle(disk_mb=1 << 62, owner="x"), "--policy", small)[1] == "made:1"
    assert "quota.stored" in refusal(instance, bundle(), "--policy", small)


@one_mode
@pytest.mark.one_machine("in a cluster, the snapshot itself fails")
def test_a_tree_that_is_too_deep_fails_its_export(instance, sandbox):
    sandbox.run("mkdir -p $(printf 'd/%.0s' $(seq 210))")
    sandbox.call("snapshot_create", name="deep")
    kept = instance.write("kept", "as it was")
    done = instance.run("snapshot", "export", "deep", "kept")
    assert done.returncode == 1 and "/workspace/d/d" in done.stderr and "too deep" in done.stderr
    assert kept.read_text() == "as it was" and not list(instance.work.glob("kept.*"))
