"""The store of images: what is shared, what a failure leaves, and when an image goes."""

import gzip
import json
import os
import signal
import subprocess
import threading
import uuid

import pytest

from harness import HANG_SECONDS, Sandbox, eventually
from harness.disks import SmallDisk
from harness.host import descendants, is_alive, proc_status, proc_text
from harness.images import LAYER_TYPE, Image, Layer, busybox, digest_of, file, hard_link, listed
from harness.images import load, stored, stored_layers, tar_of, try_load
from harness.instance import ALICE, BOB, GROUP
from harness.templates import NO_POOL, add
from harness.registry import assert_refused, fresh_image, hold, policy_for, pull, pulled

MIB = 1 << 20

once = pytest.mark.modes("rootless")


def digests(*images):
    return {layer.digest for image in images for layer in image.layers}


def saying(word):
    return Image([busybox(), [file("word", word)]])


def zeros(name, size_mb):
    return Image([[file(name, bytes(size_mb * MIB))]])


def await_empty(instance):
    eventually(lambda: not stored(instance), "the store to be empty")


def test_a_layer_is_fetched_and_kept_once_and_goes_with_its_last_image(instance, client, registry):
    first, second = saying("first"), saying("second")
    names = [registry.add("one", first), registry.add("two", second)]
    for name in names:
        pulled(pull(instance, registry, name))
    assert len(registry.asked(busybox().digest)) == 1
    assert stored_layers(instance) == digests(first, second)

    client.call("catalog_delete", kind="image", name=names[0])
    assert stored_layers(instance) == digests(second)
    assert Sandbox.create(client, image=names[1]).run("cat /word") == "second"


def bad_images():
    good = Layer.of([file("good", "x")])
    tar = tar_of([file("bad", bytes(range(256)) * 400)])
    packed = gzip.compress(tar)

    def with_blob(blob):
        return Image([good, Layer(tar, blob, LAYER_TYPE + "+gzip")])

    return {
        "diff_id": Image([good, Layer.of(tar)], diff_ids=[good.diff_id, digest_of(b"other")]),
        "cut short": with_blob(packed[:-20]),
        "wrong checksum": with_blob(packed[:-8] + bytes(8)),
        "invalid header": with_blob(packed + b"what follows is no gzip file"),
        "zstd is malformed": with_blob(b"\x28\xb5\x2f\xfd" + bytes([255] * 50)),
        "layer is malformed": Image([good, Layer.of(b"no tar" * 500)]),
        "Truncated": Image([good, Layer.of(tar[:5000])]),
        "not the layer's": Image([good, [hard_link("link", "good")]]),
    }


@pytest.mark.parametrize("cause", bad_images())
def test_a_bad_layer_is_named_and_leaves_nothing(instance, client, cause):
    image = bad_images()[cause]
    assert_refused(try_load(instance, image, "bad"), cause, image.layers[1].digest[:19])
    assert not listed(client)
    await_empty(instance)


@once
def test_a_blob_of_another_digest_is_not_kept_under_that_one(instance, registry):
    image = Image([Layer.of([file("word", "true")], None)])
    name = registry.add("app", image)
    registry.blobs[image.layers[0].digest] = tar_of([file("word", "fake")])
    assert_refused(pull(instance, registry, name), "Wrong digest")
    await_empty(instance)


@once
def test_a_layer_that_is_here_is_checked_too_and_survives_the_failure(instance, client):
    load(instance, saying("kept"), "kept")
    wrong = Image([busybox()], diff_ids=[digest_of(b"other")])
    assert_refused(try_load(instance, wrong, "kept"), "diff_id")
    assert Sandbox.create(client, image="kept").run("cat /word") == "kept"


@pytest.mark.parametrize("kind", ["content", "entries", "padding"])
@once
def test_a_layer_that_expands_past_the_limit_is_stopped(instance, registry, kind):
    layers = {
        "content": lambda: [file("zeros", bytes(3 * MIB))],
        "entries": lambda: [file(f"{n}/empty") for n in range(600)],
        "padding": lambda: tar_of([]) + bytes(70 * MIB),
    }
    name = registry.add("bomb", Image([layers[kind]()]))
    flags = policy_for(instance, registry, quota={"images_mb": 2})
    assert_refused(instance.run("image", "pull", name, *flags), "2 MB", "quota.images_mb")
    await_empty(instance)


@once
def test_a_blob_that_is_far_past_the_limit_is_not_downloaded(instance, registry):
    image = fresh_image()
    manifest = json.loads(image.manifest)
    manifest["layers"][0]["size"] = 1 << 60
    registry.add("huge", image)
    assert_refused(pull(instance, registry, registry.put("huge", "1", manifest)), "quota.images_mb")
    assert registry.asked(image.layers[0].digest) == []


@once
def test_quotas_count_a_shared_layer_once_and_images_by_name(instance, client, registry):
    flags = policy_for(instance, registry, quota={"images_mb": 5, "stored": 2})

    def get(name, image):
        return instance.run("image", "pull", registry.add(name, image), "--json", *flags)

    base = zeros("base", 3)
    pulled(get("base", base))
    assert_refused(get("other", zeros("other", 3)), "quota.images_mb")
    pulled(get("child", fresh_image(*base.layers)))
    assert_refused(get("third", fresh_image()), "quota.stored")
    pulled(get("child", fresh_image(*base.layers)))
    assert {each["size_bytes"] // MIB for each in listed(client).values()} == {3}

    assert instance.run("image", "prune", "--all").returncode == 0
    pulled(get("other", zeros("other", 3)))


def unpackers(instance):
    family = descendants(instance.pid("launcher"))
    return [pid for pid in family if proc_text(pid, "cmdline") == "paddock-layers\0"]


@pytest.mark.parametrize("victim", ["paddock-layers", "daemon", "launcher"])
def test_a_kill_midway_leaves_no_half_image(new_instance, registry, victim):
    instance = new_instance({"spares": 0})
    content = os.urandom(2 * MIB)
    image = Image([busybox(), [file("first"), file("large", content)]])
    name = registry.add("app", image)
    registry.script(image.layers[1].digest, hold(after=MIB), times=1)
    flags = policy_for(instance, registry)
    process = instance.popen("image", "pull", name, *flags, stderr=subprocess.PIPE, text=True)
    eventually(lambda: list(instance.home.glob("images/oci.1/oci-*/root/large")), "a half layer")
    eventually(lambda: stored_layers(instance) and len(unpackers(instance)) == 1, "a whole layer")

    (pid,) = unpackers(instance)
    status = proc_status(pid)
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
    if instance.uid == 0:
        assert sorted(os.listdir(f"/proc/{pid}/root")) == ["first", "large"]
    if victim == "paddock-layers":
        os.kill(pid, signal.SIGKILL)
    else:
        instance.kill(victim)
    message = process.communicate(timeout=HANG_SECONDS)[1]
    assert process.returncode == 1 and (victim != "paddock-layers" or victim in message), message

    client = instance.connect(*flags)
    assert not listed(client)
    await_empty(instance)
    sandbox = Sandbox.create(client, image=name)
    assert sandbox.run("sha256sum /large").split()[0] == digest_of(content)[7:]


def test_a_sandbox_keeps_its_digest_when_the_tag_moves(instance, client, registry):
    old, new = saying("old"), saying("new")
    name = registry.add("app", old)
    pulled(pull(instance, registry, name))
    sandbox = Sandbox.create(client, image=name)
    sandbox.call("snapshot_create", name="saved")
    registry.add("app", new)
    assert pulled(pull(instance, registry, name)) == new.digest

    sandbox.control("stop")
    (fork,) = sandbox.call("sandbox_fork")["sandboxes"]
    users = [sandbox, Sandbox(client, fork), Sandbox.create(client, image=old.digest)]
    users.append(Sandbox.create(client, snapshot="saved"))
    client.call("catalog_delete", kind="snapshot", name="saved")
    assert [each.run("cat /word") for each in users] == 4 * ["old"]
    assert Sandbox.create(client, image=name).run("cat /word") == "new"
    for each in users:
        each.call("sandbox_delete")
    eventually(lambda: stored_layers(instance) == digests(new), "the old image to go")


def test_prune_and_rm_spare_what_a_sandbox_or_a_snapshot_uses(instance, client):
    names = ["running", "stopped", "saved"]
    for name in [*names, "unused"]:
        load(instance, saying(name), name)
    running, stopped, saved = (Sandbox.create(client, image=name) for name in names)
    stopped.control("stop")
    saved.call("snapshot_create", name="saved")
    saved.call("sandbox_delete")

    assert "unused" in instance.run("image", "prune", "--all").stdout
    assert {name: each["in_use"] for name, each in listed(client).items()} == dict.fromkeys(
        names, True
    )
    assert instance.run("image", "rm", *names).returncode == 0
    assert not listed(client) and stored_layers(instance) == digests(*map(saying, names))
    users = [running, stopped, Sandbox.create(client, snapshot="saved")]
    assert [each.run("cat /word") for each in users] == names

    instance.reset()
    await_empty(instance)


@once
def test_prune_takes_only_what_can_be_pulled_again(instance, client, registry):
    twin = zeros("twin", 1)
    names = [registry.add("app", zeros("app", 2), "1"), registry.add("twin", twin, "1")]
    for name in names:
        pulled(pull(instance, registry, name))
    load(instance, twin, "mine")

    def prune(*flags):
        report = json.loads(instance.run("image", "prune", "--json", *flags).stdout)
        return sorted(report["deleted"]), report["kept"], report["freed_bytes"] // MIB

    assert prune("--dry-run", "--all") == ([*names, "mine"], [], 3)
    assert prune("--dry-run") == (names, ["mine"], 2)
    shown = instance.run("image", "prune", "--dry-run").stdout
    assert f"Would delete {names[0]}\n" in shown and "Would keep mine" in shown
    assert set(listed(client)) == {*names, "mine"}
    assert prune() == (names, ["mine"], 2)
    assert (list(listed(client)), stored_layers(instance)) == (["mine"], digests(twin))
    assert prune("--all") == (["mine"], [], 1)
    await_empty(instance)


def test_images_and_their_sandboxes_outlive_each_process(new_instance):
    instance = new_instance({"spares": 0})
    load(instance, saying("kept"), "app")
    sandbox = Sandbox.create(instance.connect(), image="app")
    sandbox.run("echo ' too' > /note")
    before = stored(instance)
    for end in (lambda: instance.kill("daemon"), lambda: instance.kill("launcher")):
        end()
        # This sweeps, while the sandbox runs on what the last daemon made for it.
        load(instance, fresh_image(), "other")
        assert instance.run("image", "prune", "--all").returncode == 0
        assert sandbox.run("cat /word /note; grep -c nameserver /etc/resolv.conf") == (
            "kept too\n1\n"
        )
        assert "/note" in str(sandbox.call("sandbox_diff"))
    instance.shutdown()
    sandbox.client = instance.connect()
    assert sandbox.run("cat /word /note") == "kept too\n"
    assert list(listed(sandbox.client)) == ["app"]
    assert instance.run("image", "prune", "--all").returncode == 0
    assert len(stored(instance)) == len(before)


@pytest.mark.modes("system")
def test_an_owner_neither_sees_nor_uses_anothers_image(new_instance, registry):
    policies = {"standard": {"images": registry.patterns}}
    instance = new_instance({"socket_group": str(GROUP), "spares": 0}, policies)
    instance.status()  # only the operator can start it
    alice, bob = instance.connect(**ALICE), instance.connect(**BOB)
    private = saying("alice's")
    load(instance, private, "app", **ALICE)
    load(instance, saying("operator's"), "common")
    assert (list(listed(alice)), list(listed(bob))) == (["app", "common"], ["common"])
    for name in ("app", private.digest, f"app@{private.digest}"):
        assert bob.fail("sandbox_create", image=name).code in ("denied", "not_found")
    assert bob.call("catalog_delete", kind="image", name="app")["deleted"] == []
    assert bob.fail("catalog_delete", kind="image", name="common").code == "denied"
    assert Sandbox.create(bob, image="common").run("cat /word") == "operator's"

    # To know a layer's digest is not to have it, even with a registry that plays along.
    name = registry.add("guess", private)
    del registry.blobs[private.layers[1].digest]
    assert_refused(instance.run("image", "pull", name, **BOB), "BLOB_UNKNOWN")

    for name in ("app", "common"):
        load(instance, saying("bob's"), name, **BOB)
    assert instance.run("image", "prune", "--all", **BOB).returncode == 0
    assert Sandbox.create(alice, image="app").run("cat /word") == "alice's"
    assert Sandbox.create(alice, image="common").run("cat /word") == "operator's"

    load(instance, private, "own", **BOB)
    assert Sandbox.create(bob, image="own").run("cat /word") == "alice's"
    assert stored_layers(instance) == digests(private, saying("operator's"))


@pytest.mark.modes("system")
def test_only_the_operators_command_shares_a_pull(new_instance, registry):
    policies = {"standard": {"images": registry.patterns}}
    instance = new_instance({"socket_group": str(GROUP), "spares": 0}, policies)
    names = {who: registry.add(who, saying(who)) for who in ("agent", "template", "command")}
    Sandbox.create(instance.connect(), image=names["agent"])
    add(instance, image=names["template"], pool=NO_POOL)
    assert instance.run("image", "pull", names["command"]).returncode == 0

    alice = instance.connect(**ALICE)
    assert [each["digest"] for each in listed(alice).values()] == [saying("command").digest]
    sandbox = Sandbox.create(alice, template="shop")
    fork = Sandbox(alice, sandbox.call("sandbox_fork")["sandboxes"][0])
    assert fork.run("cat /word") == "template"


@pytest.mark.modes("system")
def test_anothers_use_of_the_same_image_does_not_count(new_instance):
    policies = {"standard": {"quota": {"images_mb": 5}}}
    instance = new_instance({"socket_group": str(GROUP), "spares": 0}, policies)
    load(instance, zeros("common", 1), "common")
    alice, bob = instance.connect(**ALICE), instance.connect(**BOB)
    same = zeros("same", 3)
    for user in (ALICE, BOB):
        load(instance, same, "app", **user)
    for name in ("app", "common"):
        Sandbox.create(alice, image=name)

    def used(client):
        return [name for name, each in listed(client).items() if each["in_use"]]

    assert (used(alice), used(bob)) == (["app", "common"], [])
    assert "Deleted" not in instance.run("image", "prune", "--all").stdout
    assert "Deleted app" in instance.run("image", "prune", "--all", **BOB).stdout
    assert bob.call("catalog_delete", kind="image", name=same.digest)["deleted"] == []
    load(instance, zeros("other", 3), "other", **BOB)

    alice.call("catalog_delete", kind="image", name="app")
    assert_refused(try_load(instance, zeros("other", 3), "other", **ALICE), "quota.images_mb")


@pytest.mark.modes("system-folders")
def test_unused_images_are_evicted_as_the_disk_runs_short(new_instance, registry, request):
    disk = SmallDisk(request, new_instance, {"spares": 0})
    instance = disk.instance
    client = instance.connect()
    load(instance, zeros("loaded", 1), "loaded")
    used = registry.add("used", saying("used"), "1")
    older, newer = (registry.add(name, zeros(name, 20), "1") for name in ("older", "newer"))
    for name in (used, older, newer):
        pulled(pull(instance, registry, name))
    sandbox = Sandbox.create(client, image=used)
    users = []
    for name in ("first", "second"):
        load(instance, saying(name), name)
        users.append(Sandbox.create(client, image=name))
        assert instance.run("image", "rm", name).returncode == 0

    def await_images(*names):
        eventually(lambda: set(listed(client)) == set(names), f"only {names} to be left")

    disk.leave_free(1014)
    await_images("loaded", used, newer)
    disk.leave_free(560)  # too little, even if both images free their room after this
    await_images("loaded", used)
    assert_refused(pull(instance, registry, older), "disk is too full")
    disk.leave_free(370)
    assert_refused(pull(instance, registry, older), "disk is too full")
    # Each round of upkeep that removes an image without a name goes on to evict.
    layers = instance.home / "images/oci.1"
    for user in users:
        before = set(layers.iterdir())
        user.call("sandbox_delete")
        eventually(lambda: set(layers.iterdir()) < before, "a round of upkeep")
    assert set(listed(client)) == {"loaded", used}
    assert sandbox.run("cat /word") == "used"

    disk.make_room()
    pulled(pull(instance, registry, older))


def reboot(instance):
    """From now on, its programs see another boot's id."""
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    boot = instance.write(f"boot-{uuid.uuid4()}", f"{uuid.uuid4()}\n")
    instance.wrapper = ["unshare", "--mount", "sh", "-c", script, str(boot)]


@pytest.mark.modes("system")
def test_a_crash_of_the_host_drops_only_a_pull_that_was_not_flushed(new_instance, registry):
    instance = new_instance({"spares": 0})
    load(instance, saying("loaded"), "loaded")

    def crash_before_the_flush():
        image = fresh_image(busybox())
        launcher = instance.pid("launcher")
        pulled(pull(instance, registry, registry.add("app", image, "1")))
        os.kill(launcher, signal.SIGKILL)
        eventually(lambda: not is_alive(launcher), "the launcher to die")
        reboot(instance)
        instance.status()
        return f"went down while {image.digest}" in instance.log()

    eventually(crash_before_the_flush, "a crash that comes first")
    client = instance.connect()
    assert list(listed(client)) == ["loaded"]
    eventually(lambda: stored_layers(instance) == digests(saying("loaded")), "its layer to go")
    assert Sandbox.create(client, image="loaded").run("cat /word") == "loaded"


@once
def test_a_record_of_a_later_version_is_refused_and_its_layers_stay(new_instance):
    instance = new_instance({"spares": 0})
    load(instance, saying("kept"), "app")
    instance.shutdown()
    database = instance.home / "store" / "data.mdb"
    whole = database.read_bytes()
    database.write_bytes(whole.replace(b'"version":1', b'"version":2'))
    with instance.popen("serve", stderr=subprocess.PIPE, text=True) as server:
        limit = threading.Timer(HANG_SECONDS, server.terminate)
        limit.start()
        is_refused = any("a newer Paddock wrote it" in line for line in server.stderr)
        limit.cancel()
        server.terminate()
    assert is_refused

    database.write_bytes(whole)
    assert Sandbox.create(instance.connect(), image="app").run("cat /word") == "kept"
