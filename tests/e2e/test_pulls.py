"""Pulls from a scripted registry on loopback: formats, retries and bad input."""

import json
import os
import pty
import signal
import subprocess
import threading
from contextlib import suppress

import pytest

from harness import HANG_SECONDS, Sandbox, eventually
from harness.host import descendants, proc_status, proc_text
from harness.images import ARCHITECTURE, INDEX_TYPE, Image, Layer, busybox, descriptor, digest_of
from harness.images import file, stored_layers
from harness.registry import DOCKER_LIST_TYPE, DOCKER_MANIFEST_TYPE
from harness.registry import assert_refused, cut, flip, fresh_image, hold, listed, policy_for
from harness.registry import pull, pulled, redirect, refusal, spoiling

# What doesn't depend on who runs the puller is tried once.
once = pytest.mark.modes("rootless")


def pullers(instance):
    family = descendants(instance.pid("launcher"))
    named = [pid for pid in family if proc_text(pid, "comm") == "paddock-puller\n"]
    return [pid for pid in named if "zombie" not in proc_text(pid, "status")]


def begin_held_pull(instance, registry, held="layer"):
    image = fresh_image(size=1 << 20)
    name = registry.add("app", image)
    part = image.layers[0].digest if held == "layer" else "/manifests/"
    registry.script(part, hold(after=100))
    flags = policy_for(instance, registry)
    process = instance.popen("image", "pull", name, *flags, stderr=subprocess.PIPE, text=True)
    eventually(lambda: registry.asked(part), f"the {held} to be asked for")
    return process, name, image


def test_sandbox_create_pulls_an_image_and_runs_it(instance, registry):
    layers = [Layer.of([file(f"etc/{kind}", f"{kind} ")], kind) for kind in ("gzip", "zstd", None)]
    image = Image([busybox(), *layers], env={"SHOP": "a=b"}, workdir="/var")
    name = registry.add("shop/app", image, "1.2")
    client = instance.connect(*policy_for(instance, registry))

    sandbox = Sandbox.create(client, image=name)
    said = sandbox.run("cat /etc/gzip /etc/zstd /etc/None; echo $SHOP $PWD")
    assert said == "gzip zstd None a=b /var\n"
    assert listed(instance) == {name: image.digest}

    registry.requests.clear()
    Sandbox.create(client, image=name)
    assert registry.requests == []


@once
def test_a_digest_pins_what_a_tag_may_move(instance, registry):
    old, new = fresh_image(), fresh_image()
    name = registry.add("app", old)
    assert pulled(pull(instance, registry, name)) == old.digest
    registry.add("app", new)
    assert pulled(pull(instance, registry, name)) == new.digest
    assert pulled(pull(instance, registry, f"{name}@{old.digest}")) == old.digest

    registry.manifests["app", old.digest] = registry.manifests["app", new.digest]
    assert_refused(pull(instance, registry, f"{name}@{old.digest}"), "Wrong digest", old.digest)


@once
@pytest.mark.parametrize("media_type", [INDEX_TYPE, DOCKER_LIST_TYPE])
def test_an_index_gives_this_hosts_platform(instance, registry, media_type):
    ours = fresh_image()
    attestation = {"annotations": {"vnd.docker.reference.type": "attestation-manifest"}}
    entries = [
        (fresh_image(architecture="s390x"), {}),
        (fresh_image(), attestation),
        (fresh_image(), {"platform": {"os": "unknown", "architecture": "unknown"}}),
        (fresh_image(), {"platform": {**ours.platform, "os": "windows"}}),
        (fresh_image(), {"platform": {**ours.platform, "variant": "v9"}}),
        (ours, {"platform": {**ours.platform, "variant": "v8" if ARCHITECTURE == "arm64" else ""}}),
        (fresh_image(), {}),
    ]
    name = registry.add_index("app", entries, media_type=media_type)
    assert pulled(pull(instance, registry, name)) == ours.digest

    name = registry.add_index("other", entries[:5], media_type=media_type)
    others = f"linux/s390x, windows/{ARCHITECTURE}, linux/{ARCHITECTURE}/v9."
    assert_refused(pull(instance, registry, name), "foreign architecture", others)


@once
def test_dockers_own_media_types(instance, registry):
    image = fresh_image()
    manifest = {
        "schemaVersion": 2,
        "mediaType": DOCKER_MANIFEST_TYPE,
        "config": descriptor("application/vnd.docker.container.image.v1+json", image.config),
        "layers": [
            descriptor("application/vnd.docker.image.rootfs.diff.tar.gzip", image.layers[0].blob)
        ],
    }
    registry.blobs.update(image.blobs)
    name = registry.put("app", "1", manifest, DOCKER_MANIFEST_TYPE)
    assert pulled(pull(instance, registry, name)) == digest_of(json.dumps(manifest).encode())


@once
def test_layers_come_in_parallel(instance, registry):
    image = fresh_image(layers=2)
    both = threading.Barrier(2, timeout=HANG_SECONDS / 2)

    def meet(handler, body):
        both.wait()
        handler.wfile.write(body)

    for layer in image.layers:
        registry.script(layer.digest, spoiling(meet))
    assert pulled(pull(instance, registry, registry.add("app", image))) == image.digest
    assert not both.broken and len(registry.asked("/blobs/")) == 3


@once
@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_cut_download_is_resumed(instance, registry, takes_ranges):
    image = fresh_image(size=300_000)
    digest = image.layers[0].digest
    registry.takes_ranges = takes_ranges
    registry.script("/manifests/", cut(after=20), times=1)
    registry.script(digest, cut(after=70_000), times=1)
    registry.script(digest, refusal(503, Retry_After=0), times=2)
    registry.script(digest, cut(after=100_000), times=1)

    assert pulled(pull(instance, registry, registry.add("app", image))) == image.digest
    last = "bytes=170000-" if takes_ranges else "bytes=100000-"
    ranges = [seen.headers["Range"] for seen in registry.asked(digest)]
    assert ranges == [None, *["bytes=70000-"] * 3, last]


@once
def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_named(instance, registry):
    image = fresh_image()
    name = registry.add("app", image)
    client = instance.connect(*policy_for(instance, registry))
    registry.script("/manifests/", refusal(429, "TOOMANYREQUESTS", Retry_After=3600), times=2)
    done = pull(instance, registry, name)
    assert_refused(done, "429 TOOMANYREQUESTS", "rate limit", "3600 s", "docker login")
    assert len(registry.requests) == 1
    assert "429 TOOMANYREQUESTS" in str(client.fail("sandbox_create", image=name))

    registry.script("/manifests/", refusal(429, Retry_After=0), times=3)
    assert pulled(pull(instance, registry, name)) == image.digest


def with_manifest(change):
    def prepare(registry, image):
        manifest = json.loads(image.manifest)
        change(manifest)
        registry.put("app", "latest", manifest)

    return prepare


def with_layer(**members):
    return with_manifest(lambda manifest: manifest["layers"][0].update(members))


def with_config(change):
    def prepare(registry, image):
        config = json.loads(image.config)
        change(config)
        content = json.dumps(config).encode()
        registry.blobs[digest_of(content)] = content
        blob = {"digest": digest_of(content), "size": len(content)}
        with_manifest(lambda manifest: manifest["config"].update(blob))(registry, image)

    return prepare


def on_layer(action):
    return lambda registry, image: registry.script(image.layers[0].digest, action)


def on_manifest(action):
    return lambda registry, image: registry.script("/manifests/", action)


def with_blob(change):
    def prepare(registry, image):
        registry.blobs[image.layers[0].digest] = change(image.layers[0].blob)

    return prepare


def wrong_range(handler):
    handler.reply(206, b"x", {"Content-Range": "bytes 9-9/10"})


HELM = "application/vnd.cncf.helm.config.v1+json"
FOREIGN = "application/vnd.docker.image.rootfs.foreign.diff.tar.gzip"
BAD_PULLS = {
    "a flipped byte in a layer": (on_layer(flip(at=100_000)), "Wrong digest"),
    "a flipped byte in a layer's header": (on_layer(flip(at=0)), "Wrong digest"),
    "a flipped byte in the manifest": (on_manifest(flip(at=40)), "Wrong digest"),
    "a flipped byte in the config": (
        lambda r, i: r.script(digest_of(i.config), flip(at=9)),
        "Wrong digest",
    ),
    "a layer that is too long": (with_blob(lambda blob: blob + b"more"), "Wrong size"),
    "a layer that is too short": (with_blob(lambda blob: blob[:5000]), "cut after 5000 of"),
    "a download that is always cut": (on_layer(cut(after=0)), "was cut after 0 of"),
    "a layer that is gone": (with_blob(lambda blob: None), "404 BLOB_UNKNOWN"),
    "a range that was not asked for": (on_layer(wrong_range), "another range"),
    "no such tag": (
        lambda r, i: r.manifests.clear(),
        "404 MANIFEST_UNKNOWN. It has no tag latest in app",
    ),
    "401": (on_manifest(refusal(401)), "401. The image is private, or its name is wrong."),
    "403": (on_manifest(refusal(403, "DENIED")), "403 DENIED"),
    "429 for ever": (on_layer(refusal(429, Retry_After=0)), "rate limit"),
    "500 for ever": (on_layer(refusal(500, Retry_After=0)), "500. It is in trouble"),
    "a code that is none": (
        on_manifest(refusal(400, "\x1b[2J")),
        "400. Check that it is a registry",
    ),
    "endless redirects": (on_manifest(redirect("/v2/app/manifests/latest")), "redirects more than"),
    "a redirect to a file": (on_layer(redirect("file:///nowhere")), "no HTTP or HTTPS URL"),
    "a web page": (on_manifest(lambda h: h.reply(200, b"<html>")), "is not JSON"),
    "an endless manifest": (on_manifest(lambda h: h.reply(200, b" " * (5 << 20))), "than 4 MB"),
    "schema 1": (with_manifest(lambda m: m.update(schemaVersion=1)), "schema 1"),
    "an artifact": (
        with_manifest(lambda m: m["config"].update(mediaType=HELM)),
        f'artifact of type "{HELM}"',
    ),
    "an artifact's layer": (with_layer(mediaType="\x1b[2J"), 'artifact of type "\\x1b[2J"'),
    "a foreign layer": (with_layer(mediaType=FOREIGN), "foreign layer"),
    "a path for a digest": (with_layer(digest="sha256:../../x"), "not SHA-256"),
    "a negative size": (with_layer(size=-1), "no size"),
    "no layers": (with_manifest(lambda m: m.update(layers=[])), "no layers"),
    "too many layers": (with_manifest(lambda m: m.update(layers=m["layers"] * 128)), "128 layers"),
    "an index too": (with_manifest(lambda m: m.update(manifests=[])), "an index and a manifest"),
    "a foreign architecture": (
        with_config(lambda c: c.update(architecture="s390x")),
        "foreign architecture: linux/s390x",
    ),
    "other layers in the config": (with_config(lambda c: c.update(rootfs={})), "how many layers"),
    "an unknown root": (with_config(lambda c: c["rootfs"].update(type="disks")), "another type"),
    "a user that is none": (with_config(lambda c: c["config"].update(User=1000)), "USER"),
    "a huge ENV": (
        with_config(lambda c: c["config"].update(Env=["A=" + "a" * 200_000])),
        "ENV is larger",
    ),
}


@once
@pytest.mark.parametrize("case", BAD_PULLS)
def test_a_bad_pull_is_named_and_leaves_nothing(instance, registry, case):
    prepare, message = BAD_PULLS[case]
    image = fresh_image(size=200_000)
    name = registry.add("app", image)
    prepare(registry, image)
    assert_refused(pull(instance, registry, name), message)
    assert listed(instance) == {} and image.layers[0].digest not in stored_layers(instance)


def test_a_flipped_byte_leaves_no_layer_to_be_used_again(instance, registry):
    layer = Layer.of([file("data", os.urandom(100_000))], None)
    name = registry.add("app", Image([layer]))
    registry.script(layer.digest, flip(at=50_000), times=1)
    assert_refused(pull(instance, registry, name), "Wrong digest", layer.digest)
    pulled(pull(instance, registry, name))
    assert len(registry.asked(layer.digest)) == 2


@once
def test_a_registry_that_is_down(instance, registry):
    name = registry.add("app", fresh_image())
    flags = policy_for(instance, registry)
    registry.close()
    done = instance.run("image", "pull", name, *flags)
    assert_refused(done, f"The connection to {registry.host} failed")


def test_the_puller_is_confined_and_its_death_loses_nothing(instance, registry):
    process, name, image = begin_held_pull(instance, registry)
    (pid,) = pullers(instance)
    status = proc_status(pid)
    assert [int(status[key][0], 16) for key in ("Seccomp", "NoNewPrivs", "CapEff")] == [2, 1, 0]
    if not instance.mode.rootless:
        others = [
            proc_status(instance.pid(role))["Uid"] for role in ("daemon", "launcher", "gateway")
        ]
        assert status["Uid"] not in others

    os.kill(pid, signal.SIGKILL)
    assert "paddock-puller ended" in process.communicate(timeout=HANG_SECONDS)[1]
    assert listed(instance) == {}
    registry.go_on.set()
    assert pulled(pull(instance, registry, name)) == image.digest


@once
@pytest.mark.parametrize("held", ["manifest", "layer"])
def test_a_pull_holds_up_nobody_and_ends_with_its_command(instance, sandbox, registry, held):
    process, _, _ = begin_held_pull(instance, registry, held)
    assert sandbox.run("echo served") == "served\n"
    assert len(pullers(instance)) == 1 and len(registry.asked("/manifests/")) == 1
    process.terminate()
    process.communicate(timeout=HANG_SECONDS)
    eventually(lambda: not pullers(instance), "the puller to end")
    assert listed(instance) == {}


@once
def test_only_a_terminal_is_shown_progress(instance, registry):
    name = registry.add("app", fresh_image(size=1 << 20))
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        done = pull(instance, registry, name, stderr=theirs)
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
    assert done.returncode == 0
    assert b"%" in shown and shown.endswith(b"\r\x1b[K") and b"\n" not in shown
    assert pull(instance, registry, registry.add("other", fresh_image())).stderr == ""
