"""Archiving to a folder and restoring from it. tests/s3 has the same for a real bucket."""

import os
import signal
import socket
import threading

import pytest

from harness import HANG_SECONDS, Sandbox, eventually, require
from harness.archives import KEYS, archive, listed, restore, serve_bucket, state
from harness.census import census, furnish
from harness.host import IS_ROOT, descendants, proc_text
from harness.instance import ALICE, GROUP

A_MOMENT = 0.3 / 60


def objects(instance, sandbox):
    return sorted(instance.home.glob(f"archives/sandboxes/{sandbox.id}*"))


def local_files(instance, sandbox):
    """Its folders in the storage, which only the launcher may have mounted."""
    storage = f"/proc/{instance.pid('launcher')}/root{instance.home}/storage"
    found = []
    for folder, names, _ in os.walk(storage):
        found += [name for name in names if name == sandbox.id]
        names[:] = [name for name in names if not name.startswith("sb-")]
    return found


def with_note(client, **arguments):
    sandbox = Sandbox.create(client, **arguments)
    sandbox.run("echo kept > note")
    return sandbox


@pytest.fixture
def bucket():
    with serve_bucket() as server:
        yield server


def stall(bucket, method):
    """Holds up the next such request. Returns the events that say it came, and that let it go."""
    came, go = threading.Event(), threading.Event()

    def fault(asked, content):
        if asked == method and (content or method != "GET") and not came.is_set():
            came.set()
            go.wait(HANG_SECONDS)

    bucket.fault = fault
    return came, go


def in_bucket(new_instance, port):
    instance = new_instance({"archive": f"http://127.0.0.1:{port}/bucket", "spares": 0})
    instance.env.update(KEYS)
    return instance


@pytest.mark.storage
def test_the_files_leave_and_come_back_as_they_were(instance, client):
    sandbox = Sandbox.create(client, volumes=[{"name": "data", "path": "/data"}])
    furnish(sandbox)
    sandbox.run("echo shared > /data/file")
    before = census(sandbox, "/workspace")
    step = sandbox.info()["step"]
    assert local_files(instance, sandbox)

    archive(sandbox)
    assert len(objects(instance, sandbox)) == 1 and not local_files(instance, sandbox)
    assert sandbox.info()["usage"]["disk_mb"] == 0
    sandbox.call("trace_read")
    assert state(sandbox) == "archived"

    woken = sandbox.exec("cat /data/file; rm -r src")
    assert (woken["stdout"], woken["restarted"], woken["step"]) == ("shared\n", True, step + 1)
    sandbox.call("sandbox_rollback", step=step)
    assert census(sandbox, "/workspace") == before
    assert sandbox.fail("sandbox_rollback", step=1).code == "not_found"
    eventually(lambda: not objects(instance, sandbox), "the object to go")
    events = sandbox.call("trace_read", kind="archive")["events"]
    assert [event["action"] for event in events] == ["archived", "restored"]


@pytest.mark.modes("system")
def test_every_call_that_needs_the_files_restores_them(client):
    sandbox = with_note(client)
    archive(sandbox)
    assert "/workspace/note" in str(sandbox.call("sandbox_diff", since="0"))
    assert state(sandbox) == "stopped"
    archive(sandbox)
    snapshot = sandbox.call("snapshot_create", name="kept")["snapshot"]
    assert state(sandbox) == "stopped"
    archive(sandbox)
    assert Sandbox(client, *sandbox.call("sandbox_fork")["sandboxes"]).run("cat note") == "kept\n"
    assert state(sandbox) == "stopped"
    archive(sandbox)
    sandbox.call("sandbox_rollback", step=0)
    assert state(sandbox) == "stopped" and sandbox.run("ls") == ""
    archive(sandbox)
    sandbox.call("sandbox_rollback", snapshot=snapshot)
    assert sandbox.run("cat note") == "kept\n"


@pytest.mark.modes("system")
def test_a_cut_altered_or_swapped_object_is_refused(instance, client):
    sandbox, other = with_note(client), Sandbox.create(client)
    archive(sandbox)
    archive(other)
    (path,) = objects(instance, sandbox)
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1

    for damaged in (whole[:-1], b"", flipped, objects(instance, other)[0].read_bytes()):
        path.write_bytes(damaged)
        assert "could not be restored" in str(sandbox.fail("exec", command="true"))
        assert state(sandbox) == "archived" and path.read_bytes() == damaged
    assert not local_files(instance, sandbox)
    path.write_bytes(whole)
    assert sandbox.run("cat note") == "kept\n"

    other.call("sandbox_delete")
    eventually(lambda: not objects(instance, other), "the object to go")


@pytest.mark.modes("system")
def test_timers_count_from_the_stop_and_outlive_the_daemon(new_instance):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    archived = with_note(client, auto_archive_minutes=4 * A_MOMENT)
    running = Sandbox.create(client, auto_archive_minutes=A_MOMENT, auto_delete_minutes=A_MOMENT)
    spared = Sandbox.create(client)
    assert spared.info()["auto_archive_minutes"] == 7 * 24 * 60
    spared.control("stop")
    archived.control("stop")
    instance.kill("daemon")
    eventually(lambda: state(archived) == "archived", "the archiving")

    archived.call("sandbox_update", auto_delete_minutes=A_MOMENT)
    eventually(lambda: state(archived) is None and not objects(instance, archived), "the deletion")
    assert (state(running), state(spared)) == ("started", "stopped")


@pytest.mark.modes("system")
def test_another_home_restores_an_object_and_leaves_it_alone(instance, client, new_instance):
    carried = {"labels": {"a": "b"}, "undo": False, "auto_stop_minutes": 77, "allow": []}
    left = {"ttl_minutes": 600, "volumes": [{"name": "data", "path": "/data"}]}
    sandbox = with_note(client, name="first", env={"WORD": "hi"}, memory_mb=300, **carried, **left)
    archive(sandbox)
    other = new_instance(
        {"archive": str(instance.home / "archives"), "spares": 0, "socket_group": str(GROUP)}
    )
    assert (sandbox.id, "first") in [(entry["id"], entry["name"]) for entry in listed(other)]
    assert "Only the operator" in other.run("archive", "list", **ALICE).stderr

    copy = Sandbox(other.connect(), restore(other, sandbox.id))
    assert copy.run("cat note; echo $WORD") == "kept\nhi\n"
    info = copy.info()
    assert (info["name"], info["limits"]["memory_mb"]) == ("first", 300)
    assert carried.items() <= info.items() and not any(map(info.get, left))
    (created,) = copy.call("trace_read", kind="created")["events"]
    assert (created["archive"], created["memory_mb"]) == (sandbox.id, 300)
    assert created["image_fingerprint"]
    assert sandbox.id in other.run("archive", "restore", "first").stderr
    assert "exists" in other.run("archive", "restore", sandbox.id).stderr

    (path,) = objects(instance, sandbox)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert other.run("archive", "restore", sandbox.id, "--name", "cut").returncode == 1
    path.write_bytes(whole)
    assert [entry["name"] for entry in copy.client.call("sandbox_list")["sandboxes"]] == ["first"]

    archive(copy)
    copy.call("sandbox_delete")
    eventually(lambda: not objects(instance, copy), "its own object to go")
    assert sandbox.run("cat note") == "kept\n"


@pytest.mark.modes("rootless")
def test_an_unreachable_bucket_leaves_the_sandbox_as_it_was(new_instance):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        instance = in_bucket(new_instance, deaf.getsockname()[1])
        sandbox = with_note(instance.connect(), auto_archive_minutes=A_MOMENT)
        error = sandbox.fail("sandbox_control", action="archive")
        assert error.code == "unavailable" and "can't be reached" in str(error)
        assert state(sandbox) == "started"

        sandbox.control("stop")
        eventually(lambda: "can't be reached" in "".join(sandbox.info()["warnings"]), "a warning")
        assert sandbox.run("cat note") == "kept\n"


@pytest.mark.modes("system")
def test_files_stay_until_the_object_has_been_read_back(new_instance, bucket):
    instance = in_bucket(new_instance, bucket.server_port)
    sandbox = with_note(instance.connect())
    bucket.fault = lambda method, content: (200, content[:-1] + b"?") if content else None
    assert "read back" in str(sandbox.fail("sandbox_control", action="archive"))
    assert state(sandbox) == "stopped"
    eventually(lambda: not bucket.objects, "the object to go")

    refusal = b"<Error><Code>AccessDenied</Code><Message>the-key-id</Message></Error>"
    bucket.fault = lambda method, _: (403, refusal) if method == "PUT" else None
    error = str(sandbox.fail("sandbox_control", action="archive"))
    assert "AccessDenied" in error and "the-key-id" not in error + instance.log()

    came, go = stall(bucket, "PUT")
    pending = sandbox.begin("sandbox_control", action="archive")
    assert came.wait(HANG_SECONDS)
    assert sandbox.run("cat note") == "kept\n"
    go.set()
    assert pending.result()["isError"] and state(sandbox) == "started"

    eventually(lambda: not bucket.objects, "the unwanted objects to go")
    archive(sandbox)
    refused = threading.Event()
    bucket.fault = lambda method, _: refused.set() or (403, b"") if method == "DELETE" else None
    sandbox.call("sandbox_delete")
    assert refused.wait(HANG_SECONDS) and bucket.objects
    bucket.fault = lambda *_: None
    eventually(lambda: not bucket.objects, "the deletion to be tried again")


@pytest.mark.modes("system")
def test_the_daemon_or_the_archiver_may_be_killed_half_way(new_instance, bucket):
    instance = in_bucket(new_instance, bucket.server_port)
    sandbox = with_note(instance.connect())

    def archivers():
        family = descendants(instance.pid("launcher"))
        return [pid for pid in family if proc_text(pid, "comm").startswith("paddock-archive")]

    came, go = stall(bucket, "PUT")
    pending = sandbox.begin("sandbox_control", action="archive")
    assert came.wait(HANG_SECONDS)
    for pid in archivers():
        status = proc_text(pid, "status")
        assert "Seccomp:\t2" in status and "CapEff:\t0000000000000000" in status
        os.kill(pid, signal.SIGKILL)
    assert "AWS_" not in proc_text(instance.pid("launcher"), "environ")
    go.set()
    assert pending.result()["isError"] and state(sandbox) == "stopped"

    # The bridge sends each call again, to the next daemon.
    for method, tool, arguments in [
        ("PUT", "sandbox_control", {"action": "archive"}),
        ("GET", "sandbox_control", {"action": "start"}),
        ("GET", "sandbox_control", {"action": "archive"}),
    ]:
        came, go = stall(bucket, method)
        pending = sandbox.begin(tool, **arguments)
        assert came.wait(HANG_SECONDS)
        instance.kill("daemon")
        go.set()
        assert pending.value()["state"].startswith(arguments["action"])
    assert sandbox.run("cat note") == "kept\n"
    eventually(lambda: not bucket.objects, "every object to go")


@pytest.mark.modes("system")
def test_a_full_folder_fails_only_that_operation(new_instance):
    instance = new_instance({"archive": "small", "spares": 0})
    (instance.home / "small").mkdir()
    script = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
    instance.wrapper = ["unshare", "--mount", "sh", "-c", script, str(instance.home / "small")]
    sandbox = with_note(instance.connect())
    sandbox.run("head -c 3M /dev/urandom > large")
    error = sandbox.fail("sandbox_control", action="archive")
    assert error.code == "limit" and "No space left" in str(error)
    sandbox.run("rm large")
    archive(sandbox)
    assert sandbox.run("cat note") == "kept\n"


@pytest.mark.modes("rootless")
def test_a_password_in_the_url_is_refused_and_not_repeated(new_instance):
    instance = new_instance({"archive": "https://me:hunter2@127.0.0.1:1/bucket"})
    done = instance.run("call", "sandbox_list")
    assert done.returncode != 0 and "archive_credentials" in done.stderr
    assert "hunter2" not in done.stderr + instance.log()


@pytest.mark.modes("system")
def test_what_could_not_come_back_is_not_archived(client):
    sandbox = with_note(client, disk_mb=64)
    for command, cause in [
        ("truncate -s 10T big1 big2", "holes"),
        (
            """touch big; python3 -c 'import os; os.setxattr("big", "user." + "=" * 200, b"")'""",
            "name",
        ),
        ("head -c 16M /dev/zero > big; for i in $(seq 21); do cp big big$i; done", "disk_mb"),
    ]:
        sandbox.run(command)
        assert cause in str(sandbox.fail("sandbox_control", action="archive"))
        assert sandbox.run("cat note; rm big*") == "kept\n"
    archive(sandbox)


@pytest.mark.modes("rootless")
def test_an_object_is_kept_if_the_host_has_taken_the_place_of_its_files(new_instance):
    require(IS_ROOT, "root", expected=True)
    instance = new_instance({"spares": 0})
    sandbox = with_note(instance.connect())
    folder = "local/bin/tool/of/its/own"
    sandbox.run(f"mkdir -p /usr/{folder} && touch /usr/{folder}/file")
    archive(sandbox)
    instance.shutdown()

    installed = instance.scratch / "installed"
    (installed / folder).mkdir(parents=True)
    script = 'chmod -R 755 "$0" && mount -t overlay -o "lowerdir=$0:/usr" none /usr && exec "$@"'
    instance.entrance = ["unshare", "--mount", "sh", "-c", script, str(installed)]
    sandbox.client = instance.connect()
    assert sandbox.run(f"cat note; ls /usr/{folder}") == "kept\n"
    (path,) = objects(instance, sandbox)
    assert path.name in "".join(sandbox.info()["warnings"])
    sandbox.call("sandbox_delete")
    instance.shutdown()
    assert "/usr" in instance.run("archive", "restore", sandbox.id).stderr and path.exists()
