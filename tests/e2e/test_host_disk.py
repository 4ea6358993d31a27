"""The host's disk, or the pool, is full: calls say so, deleting works, and nothing kept is lost."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import Sandbox, ToolError, eventually
from harness.disks import MIB, SmallDisk
from harness.host import is_alive, suspended
from harness.images import Image, busybox, load, try_load

ALMOST_FULL = "disk, or its storage pool, is almost full"
CHURN = "mkdir churn; for ((n = 0; ; n++)); do head -c 2k /dev/urandom > churn/$n; done"

on_btrfs = pytest.mark.modes("system")


def with_data(client, **arguments):
    sandbox = Sandbox.create(client, **arguments)
    sandbox.run("head -c 2M /dev/urandom > data; sha256sum data > sum")
    return sandbox


def assert_whole(sandbox):
    assert sandbox.run("sha256sum -c sum") == "data: OK\n"


def is_low(instance):
    return any(check["name"] == "space" for check in instance.status()["checks"])


def can_write(sandbox):
    try:
        return sandbox.exec("head -c 2M /dev/urandom > more")["exit_code"] == 0
    except ToolError:
        return False


def pool_of(instance):
    return Path(f"/proc/{instance.pid('launcher')}/root{instance.env['PADDOCK_HOME']}/storage/pool")


def write_until_failed(pool):
    def has_failed():
        subprocess.run(["sync", "--file-system", pool], capture_output=True)
        return os.statvfs(pool).f_flag & os.ST_RDONLY

    eventually(has_failed, "the pool to fail")


@pytest.mark.modes("system-folders", "rootless")
def test_on_a_full_disk_calls_say_so_and_deleting_and_restarting_work(request, new_instance):
    disk = SmallDisk(request, new_instance, {"spares": 0})
    instance = disk.instance
    client = instance.connect()
    running, stopped, unwanted = (with_data(client) for _ in range(3))
    stopped.control("stop")
    for name in ("kept", "unwanted"):
        running.call("snapshot_create", name=name)

    disk.fill()
    eventually(lambda: is_low(instance), "the daemon to notice")
    assert ALMOST_FULL in running.exec("head -c 2M /dev/urandom > more")["note"]
    for error in (
        running.fail("file_write", path="data", content="x" * 100_000),
        running.fail("snapshot_create", name="more"),
        stopped.fail("sandbox_control", action="archive"),
        client.fail("sandbox_create"),
    ):
        assert error.code == "limit" and ALMOST_FULL in error.text
    assert "no room" in try_load(instance, Image([busybox()]), "app").stderr
    assert_whole(running)

    disk.fill()
    client.call("catalog_delete", kind="snapshot", name="unwanted")
    disk.fill()
    instance.shutdown()
    disk.fill()
    client = running.client = stopped.client = unwanted.client = instance.connect()
    unwanted.call("sandbox_delete")
    eventually(lambda: disk.free_bytes() >= 2 * MIB, "its room to come back")

    disk.make_room()
    eventually(lambda: not is_low(instance), "the daemon to notice")
    assert stopped.control("archive") == "archived"
    load(instance, Image([busybox()]), "app")
    for sandbox in (running, stopped, Sandbox.create(client, snapshot="kept")):
        assert_whole(sandbox)
    assert can_write(running)


@on_btrfs
@pytest.mark.parametrize("loses_launcher", [False, True], ids=["with_reserve", "without"])
def test_a_pool_that_fails_on_a_full_disk_comes_back(request, new_instance, loses_launcher):
    disk = SmallDisk(request, new_instance, {"spares": 0})
    instance = disk.instance
    client = instance.connect()
    running, stopped, unwanted = (with_data(client) for _ in range(3))
    running.call("snapshot_create", name="kept")
    stopped.control("stop")
    running.prove_contained(disk_mb=3072)
    running.spawn(CHURN)

    # Faster than the daemon can stop the writes.
    pool, launcher, daemon = pool_of(instance), instance.pid("launcher"), instance.pid("daemon")
    client.close()
    with suspended(launcher):
        os.kill(daemon, signal.SIGKILL)
        if loses_launcher:
            (instance.home / "storage/reserve").unlink()
        disk.fill()
        write_until_failed(pool)
        if loses_launcher:
            os.kill(launcher, signal.SIGKILL)
    eventually(lambda: is_alive(launcher) != loses_launcher)

    client = running.client = stopped.client = unwanted.client = instance.connect()
    if loses_launcher:
        assert "is full. Free some space" in stopped.fail("exec", command="true").text
    else:
        assert_whole(stopped)
        assert ALMOST_FULL in client.fail("sandbox_create").text
        unwanted.call("sandbox_delete")
        eventually(lambda: not (pool / "sandboxes" / unwanted.id).exists(), "its files to go")

    disk.make_room()
    eventually(lambda: can_write(stopped), "sandboxes to write again")
    for sandbox in (running, stopped, Sandbox.create(client, snapshot="kept")):
        assert_whole(sandbox)
    assert any("filled up" in text for text in running.info()["warnings"])
    assert not any("filled up" in text for text in stopped.info()["warnings"])


@on_btrfs
def test_a_full_pool_says_so_and_is_emptied_by_deleting(new_instance):
    instance = new_instance({"spares": 0, "pool_mb": 256})
    client = instance.connect()
    kept, hog = with_data(client), Sandbox.create(client, undo=False)
    assert hog.prove_contained(disk_mb=3072)["disk"] == "quota"
    assert os.statvfs(pool_of(instance)).f_blocks * 4096 <= 256 * MIB

    # Reserving takes the pool's room without writing to the real disk.
    hog.exec("for ((n = 0; n < 999; n++)); do fallocate -l 4M $n || break; done")
    eventually(lambda: is_low(instance), "the daemon to notice")
    assert ALMOST_FULL in kept.exec("head -c 2M /dev/urandom > more")["note"]
    assert ALMOST_FULL in kept.fail("file_write", path="data", content="x" * 100_000).text
    assert ALMOST_FULL in client.fail("sandbox_create").text

    hog.call("sandbox_delete")
    eventually(lambda: can_write(kept), "sandboxes to write again")
    assert_whole(kept)
    assert_whole(with_data(client))


@pytest.mark.modes("system-folders")
def test_without_a_checkpoint_commands_run_and_no_rollback_does(request, new_instance, sleeper):
    disk = SmallDisk(request, new_instance, {"spares": 0})
    sandbox = Sandbox.create(disk.instance.connect(), undo=True)
    late = "head -c 2M /dev/urandom > data; sha256sum data > sum"
    process = sandbox.spawn(f"{sleeper}; {late}; echo written")
    (pid,) = sleeper.wait_running()
    os.kill(pid, signal.SIGTERM)
    sandbox.expect(process, "written")
    disk.fill()

    def says_so():
        result = sandbox.result("exec", command="echo ran")
        assert result["structuredContent"]["stdout"] == "ran\n"
        return "can't be undone" in result["content"][0]["text"]

    eventually(says_so, "a result that tells of it")
    assert sandbox.fail("sandbox_rollback", step=0).code == "limit"
    disk.make_room()
    assert_whole(sandbox)
