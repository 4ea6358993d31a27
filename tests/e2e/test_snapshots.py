"""Named snapshots, and the catalog that lists them."""

import os
import signal

import pytest
from harness import Edge, Sandbox, eventually
from harness.catalog import FILL, LISTING, holders, names
from harness.http_client import HttpClient
from harness.instance import ALICE, BOB, GROUP

one_mode = pytest.mark.modes("rootless")


@pytest.fixture(autouse=True)
def clear_catalog(request):
    """The shared instance's own reset deletes only sandboxes."""
    client = request.getfixturevalue("client") if "client" in request.fixturenames else None
    yield
    for name in {entry["name"] for entry in client.call("catalog")["snapshots"]} if client else ():
        client.call("catalog_delete", kind="snapshot", name=name)


def take(sandbox, name):
    return sandbox.call("snapshot_create", name=name)["snapshot"]


@pytest.mark.storage
def test_a_snapshot_never_changes_and_outlives_its_source(client):
    source = Sandbox.create(client)
    source.run(FILL)
    before = source.run(LISTING)
    assert take(source, "base") == "base:1"
    source.run("echo later >> file; rm link")
    source.call("sandbox_delete")

    first = Sandbox.create(client, snapshot="base")
    assert first.run(LISTING) == before
    first.run("echo mine >> file")
    second = Sandbox.create(client, snapshot="base:1")
    assert second.run(LISTING) == before

    assert client.call("catalog_delete", kind="snapshot", name="base")["deleted"] == ["base:1"]
    first.call("sandbox_rollback", step=0)
    assert first.run(LISTING) == before


@pytest.mark.storage
def test_a_sandbox_rolls_back_to_any_snapshot(client):
    one, other = Sandbox.create(client), Sandbox.create(client, undo=False)
    take(one, "blank")
    other.run("echo other > file")
    take(other, "others")
    one.call("sandbox_rollback", snapshot="others")
    assert one.run("cat file") == "other\n"
    one.call("sandbox_rollback", snapshot="blank")
    assert one.run("ls") == Sandbox.create(client, snapshot="blank").run("ls") == ""


@one_mode
def test_a_version_is_not_reused_while_its_name_has_any(new_instance):
    instance = new_instance()
    client = instance.connect()
    sandbox = Sandbox.create(client)
    for version in (1, 2, 3):
        sandbox.run(f"echo {version} > file")
        assert take(sandbox, "app") == f"app:{version}"
    for name in ("app:3", "app:2"):
        assert client.call("catalog_delete", kind="snapshot", name=name)["deleted"] == [name]
    instance.kill("daemon")

    assert Sandbox.create(client, snapshot="app").run("cat file") == "1\n"
    missing = client.fail("sandbox_create", snapshot="app:3")
    assert missing.code == "not_found" and "Existing: app:1." in missing.text
    assert take(sandbox, "app") == "app:4"
    assert Sandbox.create(client, snapshot="app").run("cat file") == "3\n"

    for expected in (["app:1", "app:4"], []):
        assert client.call("catalog_delete", kind="snapshot", name="app")["deleted"] == expected
    assert take(sandbox, "app") == "app:1"


@one_mode
def test_a_snapshot_passes_on_env_and_disk_but_no_access(client):
    source = Sandbox.create(client, env={"A": "1", "B": "1"}, disk_mb=64, allow=[], memory_mb=99)
    assert source.call("snapshot_create")["name"] == source.id
    copy = Sandbox.create(client, snapshot=source.id, env={"B": "2"})
    assert copy.run("echo $A $B") == "1 2\n"
    info = copy.info()
    assert (info["limits"]["disk_mb"], info["limits"]["memory_mb"]) == (64, 1024) and info["allow"]

    catalog = client.call("catalog")
    (entry,) = catalog["snapshots"]
    assert (entry["source"], entry["disk_mb"]) == (source.id, 64)
    assert (catalog["images"], catalog["templates"]) == ([{"name": "host"}], [])
    assert (catalog["policy"]["name"], catalog["policy"]["allow"]) == ("standard", info["allow"])


@one_mode
def test_bad_requests_make_nothing(client, sandbox):
    for name in ("a:1", "12"):
        assert sandbox.fail("snapshot_create", name=name).code == "invalid_argument"
    assert names(client, "snapshots") == []
    take(sandbox, "base")
    for extra in ({"image": "host"}, {"repo": "https://git.example/a"}, {"ref": "main"}):
        assert client.fail("sandbox_create", snapshot="base", **extra).code == "invalid_argument"
    for name in ("bas", "base:", "base:0", "base:01x", ":1"):
        assert client.fail("sandbox_create", snapshot=name).code == "not_found"
    assert client.fail("catalog_delete", kind="image", name="host").code == "denied"
    assert len(client.call("sandbox_list")["sandboxes"]) == 1


@one_mode
def test_snapshots_count_against_the_quota(new_instance):
    policies = {"few": {"quota": {"stored": 2}}}
    client = new_instance({"policies": {"default": "few"}}, policies).connect()
    sandbox = Sandbox.create(client)
    take(sandbox, "one")
    for error in (sandbox.fail("snapshot_create"), client.fail("sandbox_create")):
        assert error.code == "limit" and "quota.stored" in error.text
    client.call("catalog_delete", kind="snapshot", name="one")
    take(sandbox, "two")


@pytest.mark.modes("system")
def test_a_snapshot_is_only_for_those_who_may_enter_its_source(new_instance):
    instance = new_instance({"socket_group": str(GROUP)})
    instance.status()
    edge = Edge(instance)
    alice, bob = instance.connect(**ALICE), instance.connect(**BOB)
    wide = HttpClient(edge, edge.token("carol"))
    narrow = HttpClient(edge, edge.token("carol", "--policy", "offline"))
    for client in (alice, wide):
        source = Sandbox.create(client)
        source.run("echo private > file")
        take(source, "base")

    offline = instance.connect("--policy", "offline", **ALICE)
    for client, code in ((bob, "not_found"), (offline, "denied"), (narrow, "denied")):
        own = Sandbox.create(client)
        assert client.fail("sandbox_create", snapshot="base").code == code
        assert own.fail("sandbox_rollback", snapshot="base").code == code
        assert own.fail("sandbox_diff", since="base").code == code
        if code == "denied":
            assert own.fail("snapshot_create", name="base").code == code
    assert narrow.fail("snapshot_create", sandbox=source.id).code == "denied"
    assert narrow.fail("sandbox_fork", sandbox=source.id).code == "denied"

    assert names(bob, "snapshots") == []
    assert bob.call("catalog_delete", kind="snapshot", name="base")["deleted"] == []
    assert offline.fail("catalog_delete", kind="snapshot", name="base").code == "denied"
    assert take(Sandbox.create(bob), "base") == "base:1"
    for client in (alice, wide):
        assert Sandbox.create(client, snapshot="base").run("cat file") == "private\n"


@pytest.mark.modes("system", "rootless")
def test_calls_that_race_with_a_kill_happen_once_and_leave_nothing(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    source = Sandbox.create(client)
    source.run("echo kept > file")
    take(source, "base")
    pid = instance.pid("daemon")
    snapshots, creates = [], []
    for _ in range(6):
        snapshots.append(source.begin("snapshot_create", name="more"))
        creates.append(client.begin("sandbox_create", snapshot="base"))
    creates[0].value()
    os.kill(pid, signal.SIGKILL)

    made = {request.value()["snapshot"] for request in snapshots}
    listed = {entry["snapshot"] for entry in client.call("catalog")["snapshots"]}
    assert len(made) == 6 and listed == made | {"base:1"}
    copies = [Sandbox(client, request.value()["sandbox"]) for request in creates]
    assert len(client.call("sandbox_list")["sandboxes"]) == 7
    for copy in copies:
        copy.call("sandbox_rollback", step=0)
        assert copy.run("cat file") == "kept\n"

    for sandbox in (source, *copies):
        sandbox.call("sandbox_delete")
    for name in ("base", "more"):
        client.call("catalog_delete", kind="snapshot", name=name)
    eventually(lambda: not holders(instance), "the storage to be empty")
