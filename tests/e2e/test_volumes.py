"""Named volumes."""

import shutil

import pytest
from harness import Sandbox, eventually
from harness.catalog import holders, names
from harness.instance import ALICE, BOB, GROUP

one_mode = pytest.mark.modes("rootless")


@pytest.fixture(autouse=True)
def clear_catalog(request):
    """The shared instance's own reset deletes only sandboxes."""
    client = request.getfixturevalue("client") if "client" in request.fixturenames else None
    yield
    if client:
        for entry in client.call("sandbox_list")["sandboxes"]:
            client.call("sandbox_delete", sandbox=entry["sandbox"])
        for name in names(client, "volumes"):
            client.call("catalog_delete", kind="volume", name=name)


def with_volume(client, path="/data", **options):
    return Sandbox.create(client, volumes=[{"name": "data", "path": path, **options}])


@pytest.mark.storage
def test_a_volume_is_shared_and_outlives_its_sandboxes(client):
    writer = with_volume(client)
    other = with_volume(client, "/workspace/deep/down/")
    writer.run("echo one > /data/file")
    other.run("echo two >> deep/down/file")
    (fork,) = writer.call("sandbox_fork")["sandboxes"]
    Sandbox(client, fork).run("echo three >> /data/file")
    assert writer.run("cat /data/file") == "one\ntwo\nthree\n"
    (entry,) = client.call("catalog")["volumes"]
    assert entry["sandboxes"] == [writer.id, other.id, fork]

    client.call("sandbox_delete", sandbox=fork)
    other.call("sandbox_delete")
    writer.control("stop")
    error = client.fail("catalog_delete", kind="volume", name="data")
    assert error.code == "conflict" and writer.id in error.text
    writer.call("sandbox_delete")

    last = with_volume(client)
    assert last.run("cat /data/file") == "one\ntwo\nthree\n"
    last.call("sandbox_delete")
    assert client.call("catalog_delete", kind="volume", name="data")["deleted"] == ["data"]
    assert with_volume(client).run("ls -A /data") == ""


@pytest.mark.modes("system", "system-folders", "rootless-subuids")
def test_all_sandboxes_see_the_same_owners(client):
    with_volume(client).run("cd /data; touch roots users; chown 1000:1001 users")
    owners = with_volume(client).run("cd /data; stat -c %u:%g . roots users")
    assert owners == "0:0\n0:0\n1000:1001\n"


@pytest.mark.storage
def test_a_read_only_volume_stays_so(client):
    writer = with_volume(client)
    writer.run("echo kept > /data/file")
    reader = with_volume(client, read_only=True)
    reader.prove_contained()
    for attempt in (
        "echo x > /data/file",
        "touch /data/new",
        "chmod 777 /data/file",
        "mount -o remount,rw,bind /data",
        "umount /data",
        "unshare -Urm sh -c 'mount -o remount,rw,bind /data && touch /data/new'",
    ):
        assert reader.exec(attempt)["exit_code"] not in (0, 127), attempt
    assert reader.fail("file_write", path="/data/new", content="x")
    writer.run("echo more >> /data/file")
    assert reader.run("ls /data; cat /data/file") == "file\nkept\nmore\n"


@pytest.mark.storage
def test_rollbacks_and_snapshots_leave_a_volume_out(client):
    sandbox = with_volume(client)
    sandbox.run("echo kept > /data/file; touch own")
    snapshot = sandbox.call("snapshot_create")["snapshot"]
    sandbox.call("sandbox_rollback", step=0)
    assert sandbox.run("ls; cat /data/file") == "kept\n"
    assert Sandbox.create(client, snapshot=snapshot).run("ls; ls /data") == "own\n"
    client.call("catalog_delete", kind="snapshot", name=snapshot)


@pytest.mark.storage
def test_a_volume_has_a_quota_of_its_own(client):
    sandbox = with_volume(client, disk_mb=16)
    sandbox.prove_contained()
    # At most 100 MB, and then it waits for the watcher, where the kernel has no quota.
    fill = "for i in $(seq 25); do head -c 4M /dev/zero > /data/$i || exit; done; sleep 9999"
    done = sandbox.exec(fill)
    assert done["status"] == "killed" or "quota exceeded" in done["stderr"], done
    (entry,) = client.call("catalog")["volumes"]
    assert entry["disk_mb"] == 16 and entry["size_mb"] >= 8

    with_volume(client, disk_mb=256)
    sandbox.run("head -c 20M /dev/zero > /data/more; head -c 20M /dev/zero > own")
    assert client.call("catalog")["volumes"][0]["disk_mb"] == 256


@one_mode
def test_bad_requests_make_nothing(client):
    def refusal(*volumes):
        return client.fail("sandbox_create", volumes=volumes).code

    paths = ["/", "//", "data", "/proc", "/sys/a", "/dev/shm", "/a/../proc", "/./dev", "/a//b"]
    for path in (*paths, "/a\n", "/" + "a" * 255):
        assert refusal({"name": "a", "path": path}) == "invalid_argument", path
    first = {"name": "a", "path": "/a/b"}
    for name, path in (("a", "/c"), ("b", "/a/b/"), ("b", "/a"), ("b", "/a/b/c"), ("../b", "/c")):
        assert refusal(first, {"name": name, "path": path}) == "invalid_argument", path
    assert refusal({**first, "disk_mb": 999999}) == "limit"
    assert names(client, "volumes") == [] == client.call("sandbox_list")["sandboxes"]

    beside = [first, {"name": "b", "path": "/a/bc"}, {"name": "c", "path": "/devices"}]
    Sandbox.create(client, volumes=beside).run("touch /a/b/1 /a/bc/2 /devices/3")


def test_a_link_on_the_way_to_a_volume_is_not_followed(instance, client):
    sandbox = with_volume(client, "/opt/a/b")
    step = sandbox.exec(f"touch /opt/a/b/kept; mv /opt/a /opt/moved; ln -s {instance.work} /opt/a")
    assert step["exit_code"] == 0
    sandbox.control("stop")
    error = sandbox.fail("exec", command="true")
    assert error.code == "conflict" and "/opt/a is a link" in error.text
    assert not (instance.work / "b").exists()

    sandbox.call("sandbox_rollback", step=step["step"] - 1)
    assert sandbox.run("ls /opt/a/b") == "kept\n"


@pytest.mark.modes("system")
def test_each_owner_has_volumes_of_its_own(new_instance):
    policies = {"few": {"quota": {"stored": 3}}}
    instance = new_instance({"socket_group": str(GROUP), "policies": {"default": "few"}}, policies)
    instance.status()
    alice, bob = instance.connect(**ALICE), instance.connect(**BOB)
    hers = with_volume(alice)
    hers.run("echo private > /data/file")
    assert names(bob, "volumes") == []
    assert bob.call("catalog_delete", kind="volume", name="data")["deleted"] == []
    assert with_volume(bob).run("ls /data") == ""

    offline = instance.connect("--policy", "offline", **ALICE)
    request = {"name": "data", "path": "/data", "read_only": True}
    assert offline.fail("sandbox_create", volumes=[request]).code == "denied"

    error = alice.fail("sandbox_create", volumes=[{"name": "second", "path": "/data"}])
    assert error.code == "limit" and "quota.stored" in error.text
    assert with_volume(alice).run("cat /data/file") == "private\n"


@pytest.mark.modes("system", "rootless")
def test_a_volume_survives_restarts_and_even_a_lost_store(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    writer = with_volume(client)
    writer.run("echo kept > /data/file")
    reader = with_volume(client, read_only=True)
    writer.call("sandbox_delete")
    instance.kill("daemon")
    assert client.fail("catalog_delete", kind="volume", name="data").code == "conflict"
    client.close()
    instance.shutdown()

    reader.client = client = instance.connect()
    assert reader.run("cat /data/file; ! touch /data/new") == "kept\n"
    reader.call("sandbox_delete")
    eventually(lambda: len(holders(instance)) == 1, "only the volume to be left")
    (volume,) = holders(instance)
    client.close()
    instance.shutdown()

    shutil.rmtree(instance.home / "store")
    assert names(instance.connect(), "volumes") == []
    eventually(lambda: f"remove {volume}: no record" in instance.log(), "the sweep")
    assert holders(instance) == {volume}
