"""./dev freeze: uses this version in every way that stores something, and keeps the result."""

import hashlib
import json
import lzma
import re
import shutil
import socket
import struct
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import interface
from harness import MODES, REPO, Edge, Instance, Sandbox, eventually
from harness.archives import archive
from harness.images import Image, file, folder, load, symlink, whiteout
from stored import FURNISH, OWNER, TAR, Owner, join_cluster

HOST = "files.example.invalid"
FILED_TOKEN = "pdk_" + hashlib.sha256(b"an example").hexdigest()[:48]
FAR_AHEAD_MS = 9_999_999_999_999  # in 2286, and as long as today's times

CONFIG = {
    "version": 1,
    "spares": 0,
    "pool_mb": 256,
    "tokens_file": "tokens.json",
    "secrets_file": "secrets.json",
    "traces": {"keep_days": 36500},
    "policies": {"default": "team"},
}
TEMPLATE = {
    "version": 1,
    "name": "shop",
    "setup": ["echo built > /workspace/stamp"],
    "env": {"SHOP": "open"},
    "services": {"clock": {"command": "echo ticking > /tmp/clock; exec sleep infinity"}},
    "pool": {"max": 1},
}
# What is made again at the next start, or is this machine's own.
LEFT_OUT = [
    *("cgroups", "ports", "*lock", "mirrors.json", "paddock.log*", "*.sock", "store/lock.mdb"),
    *("images/host-*", "instances", "steering", "stage", "gateway/authority.pem", "gateway/trust*"),
    *("images/oci.1/oci-*", "storage/self-test", "cluster.key"),
]


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nrecorded\n")

    def log_message(self, *_):
        pass


@contextmanager
def greeter():
    with HTTPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{HOST}:{server.server_port}"
        server.shutdown()


def operate(instance, *args, **options):
    done = instance.run(*args, **options)
    assert done.returncode == 0, done.stderr


def set_up(instance, address):
    policy = {
        "version": 1,
        "network": {"allow": [address], "hosts": {HOST: "127.0.0.1"}},
        "secrets": ["PLAIN", "HIDDEN", "FILED"],
        "limits": {"memory_mb": 512},
        "defaults": {"memory_mb": 256, "auto_archive_minutes": 0, "undo": True},
    }
    tokens = [{"owner": OWNER, "token": FILED_TOKEN}]
    secrets = [{"name": "FILED", "value": "from-the-file", "expose": True}]
    instance.write(instance.home / "policies" / "team.json", policy)
    instance.write(instance.home / "tokens.json", {"version": 1, "tokens": tokens})
    instance.write(instance.home / "secrets.json", {"version": 1, "secrets": secrets})
    operate(instance, "-p", "project", "user", program="mkdir")

    operate(instance, "secret", "set", "PLAIN", "--expose", input="in-the-open")
    operate(instance, "secret", "set", "HIDDEN", "--host", address, input="never-inside")
    operate(instance, "template", "add", instance.write("shop.json", TEMPLATE))
    lower = [folder("etc"), file("etc/motd", "tiny\n"), file("etc/gone"), file("etc/doomed")]
    load(instance, Image([lower, [whiteout("etc/gone"), symlink("motd", "etc/motd")]]), "tiny")


def work_on_files(owner, facts):
    web = owner.create(
        name="web",
        env={"STAGE": "test"},
        labels={"team": "shop"},
        secrets=["PLAIN", "HIDDEN", "FILED"],
        volumes=[{"name": "data", "path": "/data"}],
    )
    web.run(FURNISH)
    web.call("snapshot_create", name="clean")
    web.run("printf 'later\\n' > notes/today; echo kept > /data/file")
    web.result("exec", _meta={"paddock/request_key": "once"}, command="echo once >> /data/log")
    facts["placeholder"] = web.run("printenv HIDDEN")
    facts["file_link"] = web.call("file_link", path="notes/today")["url"].removeprefix(
        owner.edge.url
    )
    facts["preview_token"] = web.call("preview_link", port=8000)["token"]
    facts["limited_token"] = owner.edge.token(OWNER, "--sandbox", web.id)
    facts["web"] = web.id

    cold = owner.create(name="cold", env={"STAGE": "archived"})
    cold.run(FURNISH)
    archive(cold)

    small = owner.create(name="small", image="tiny")
    small.call("file_write", path="/etc/motd", content="changed\n")
    owner.create(name="store", template="shop").run("echo sold > sales")


def work_on_the_network(owner, address):
    fetcher = owner.create(name="fetcher", record=True)
    fetcher.run(FURNISH)
    assert fetcher.run(f"curl -sS http://{address}/") == "recorded\n"
    fetcher.call("trace_read")  # which waits for the last step's changes
    fetcher.call("sandbox_delete")


def work_on_a_project(owner):
    for name in ("applied", "pending"):
        owner.instance.write(f"project/{name}", "1\n2\n3\n4\n5\n")
    with_project = Sandbox.create(owner.connect("--workspace", "."), name="project")
    with_project.run("echo 6 >> applied; echo 6 >> pending")
    owner.succeed("apply", "applied")


def export(owner, release):
    """What users take away from a state folder."""
    plain = owner.create(name="plain")
    plain.run(FURNISH)
    plain.call("file_edit", path="notes/today", old_text="first", new_text="later")
    assert plain.exec("cat notes/today; echo oops >&2; exit 3")["exit_code"] == 3
    plain.call("sandbox_rollback", step=1)
    plain.run("cat notes/today")
    (release / "trace.jsonl").write_text(owner.succeed("trace", "export", "plain"))
    plain.call("sandbox_delete")

    bundle = owner.instance.work / "snapshot.tar.zst"
    owner.succeed("snapshot", "export", "clean", bundle)
    shutil.copyfile(bundle, release / bundle.name)
    bundle.unlink()
    (archived,) = (owner.instance.home / "archives" / "sandboxes").glob("*.paddock")
    shutil.copyfile(archived, release / archived.name)


def outlast_expiry(store):
    """Links last 30 days at most and a request key one, and the tests must pass at any date."""
    records = re.sub(rb'"expires_ms":\d{13}', b'"expires_ms":%d' % FAR_AHEAD_MS, store.read_bytes())
    # The time of storing comes before a request's id and its result.
    result = rb'(?s)\0\0\x01.{5}(?=.{16}\{"content")'
    records, count = re.subn(result, lambda _: struct.pack(">Q", FAR_AHEAD_MS), records)
    assert count > 0
    store.write_bytes(records)


def pack(instance, path, facts, *more_left_out):
    instance.write("facts.json", facts)
    left_out = [f"--exclude=home/{name}" for name in (*LEFT_OUT, *more_left_out)]
    argv = ["tar", "-c", "--sort=name", *TAR, *left_out, "-C", instance.scratch, "home", "work"]
    tar = subprocess.check_output(argv)
    for stray in (instance.scratch.name, str(REPO), socket.gethostname(), "-----BEGIN", "\x7fELF"):
        # A shorter name of a host is in any file by chance.
        assert len(stray) < 4 or stray.encode() not in tar, f"{path.name} would hold {stray!r}"
    path.write_bytes(lzma.compress(tar, preset=9 | lzma.PRESET_EXTREME))


def freeze_machine(mode, release):
    with closing(Instance(mode, CONFIG)) as instance, greeter() as address:
        set_up(instance, address)
        facts = {"token": Edge(instance).token(OWNER), "filed_token": FILED_TOKEN}
        owner = Owner(instance, facts["token"])
        work_on_files(owner, facts)
        work_on_the_network(owner, address)
        work_on_a_project(owner)
        if mode.rootless:
            export(owner, release)
        instance.shutdown()
        pool = instance.home / "storage" / "pool.img"
        assert pool.exists() == (mode.name == "system"), "This host gives no btrfs pool."
        attached = ["losetup", "--associated", pool]
        eventually(lambda: not subprocess.check_output(attached), "the pool to be let go")
        outlast_expiry(instance.home / "store" / "data.mdb")
        pack(instance, release / f"{mode.name}.tar.xz", facts)


def freeze_runner(release):
    """Root's, whose uid is the same everywhere. A shared image would hold this host's CAs."""
    with closing(Instance(MODES["system-folders"])) as instance:
        join_cluster(instance, "first", instance.work / "shared")
        operate(instance, "-m777", "shared", program="mkdir")
        web = Sandbox.create(instance.connect("--policy", "offline"), name="web")
        web.call("sandbox_update", auto_archive_minutes=0)
        web.run(FURNISH)
        web.call("snapshot_create", name="clean")
        instance.shutdown()
        pack(instance, release / "runner.tar.xz", {"web": web.id}, "config.json")


def main():
    with closing(Instance(MODES["rootless"])) as instance:
        version = instance.run("--version").stdout.split()[-1]
        release = Path(__file__).parent / "releases" / version
        if release.exists():
            sys.exit(f"{release} exists, and what a release has stored never changes.")
        release.mkdir(parents=True)
        (release / "interface.json").write_text(interface.dump(interface.describe(instance)))
    for name in ("rootless", "system-folders", "system"):
        freeze_machine(MODES[name], release)
    freeze_runner(release)
    print(json.dumps({path.name: path.stat().st_size for path in release.iterdir()}, indent=2))


if __name__ == "__main__":
    main()
