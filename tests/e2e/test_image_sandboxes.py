"""Sandboxes on OCI images: what they see of the layers, and what Paddock adds."""

import base64
import gzip
import hashlib
import io
import re
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import Sandbox, eventually, require
from harness.images import LAYER_TYPE, Image, Layer, busybox, busybox_program, entry, file, folder
from harness.images import hard_link, load, opaque, stored, symlink, tar_of, try_load, whiteout
from harness.world import API, OTHER, WEB

WITH_USERS = pytest.mark.modes("system", "rootless-subuids")
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
OWN_CA = "-----BEGIN CERTIFICATE-----\naW1hZ2UncyBvd24=\n-----END CERTIFICATE-----\n"


@pytest.fixture
def start(instance, client):
    """start(layer..., **settings) gives a sandbox on those layers, over busybox."""

    def start(*layers, base=True, create=None, **settings):
        load(instance, Image([*[busybox()] * base, *layers], **settings), "example")
        return Sandbox.create(client, image="example", **(create or {}))

    return start


@WITH_USERS
def test_env_workdir_and_user_apply_and_can_be_overridden(start):
    env = {"PATH": "/opt/bin:/bin", "A": "image", "B": "image", "C": "image"}
    sandbox = start(
        env=env, workdir="/srv/app", user="app", create={"env": {"B": "create", "C": "create"}}
    )
    shown = sandbox.run("echo $PATH $A $B $C $HOME; pwd; id -un", env={"C": "exec"})
    assert shown == "/opt/bin:/bin image create exec /home/app\n/srv/app\napp\n"
    assert sandbox.run("pwd; id -u", user="root", cwd="/tmp") == "/tmp\n0\n"
    sandbox.run("touch here /workspace/there /var/lib/paddock/state /tmp/scratch")
    assert sandbox.run("stat -c %U . /workspace /srv") == "app\napp\nroot\n"


@WITH_USERS
def test_the_user_can_change_what_the_file_tools_write(start):
    sandbox = start(user="app")
    for path in ("/home/app/new/note", "/dev/shm/note"):
        sandbox.call("file_write", path=path, content="one\n")
        assert sandbox.run(f"echo two >> {path}; cat {path}; rm {path}") == "one\ntwo\n"


@pytest.mark.core
def test_a_busybox_image_runs_commands_with_sh_and_shows_nothing_of_the_host(start, instance):
    sandbox = start()
    assert sandbox.run("readlink /proc/$$/exe; pwd; ls /usr/bin") == "/bin/busybox\n/workspace\n"
    assert sandbox.run("cat /etc/hostname") == f"{sandbox.id}\n"
    (root,) = sandbox.run("grep -E ' (overlay|fuse[.a-z]*) ' /proc/mounts").splitlines()
    assert root.split()[1] == "/" and str(instance.home) not in root
    assert sandbox.info()["image"] == "example"
    done = instance.run("run", "--image", "example", "--", "sh", "-c", "ls /bin/busybox; exit 3")
    assert (done.returncode, done.stdout) == (3, "/bin/busybox\n")


def test_an_image_of_one_program_has_file_tools_and_argv_but_no_shell(start):
    sandbox = start([file("cat", busybox_program().read_bytes(), mode=0o755)], base=False)
    sandbox.call("file_write", path="/tmp/note", content="hello")
    assert sandbox.call("exec", argv=["/cat", "/tmp/note"])["stdout"] == "hello"
    assert "nameserver" in sandbox.call("file_read", path="/etc/resolv.conf")["content"]
    assert "shell" in sandbox.fail("exec", command="true").text


@pytest.mark.core
def test_deleted_files_and_opaque_folders_show_neither_old_entries_nor_markers(start):
    names = ["gone", "kept", "hidden/old", "hidden/deep/old", "early/old", "late/old", "tree/a/b"]
    sandbox = start(
        [file(f"d/{name}") for name in names],
        [
            *(whiteout("d/gone"), whiteout("d/tree"), whiteout("d/alone/never")),
            *(file("d/hidden/new"), opaque("d/hidden"), whiteout("d/hidden/old")),
            *(whiteout("d/early"), folder("d/early"), file("d/early/new")),
            *(file("d/late/new"), whiteout("d/late"), file("d/own"), whiteout("d/own")),
            file("d/.wh..wh.plnk/1.2"),
        ],
    )
    assert sandbox.run("cd /d; find * | sort | xargs; ls -AR . | grep -c 'wh\\|never' || :") == (
        "alone early early/new hidden hidden/new kept late late/new own\n0\n"
    )


def test_an_opaque_root_hides_every_layer_below(start):
    sandbox = start([file("old")], [file(".wh..wh..opq")], busybox())
    assert sandbox.run("test -e /old || echo hidden") == "hidden\n"


@WITH_USERS
def test_files_keep_their_kinds_modes_owners_and_times(start):
    sandbox = start(
        [
            folder("d", 0o2750, owner=7, group=8),
            file("d/plain", "x", mode=0o604),
            file("d/setuid", "x", mode=0o4755, owner=1000),
            hard_link("d/hard", "d/setuid"),
            symlink("d/soft", "plain", owner=9),
            entry("d/fifo", tarfile.FIFOTYPE),
            file("d/twice", "first"),
            file("d/twice", "2"),
            file("d/é/far", "x", mode=0o4755, owner=70000),
            folder("d/é", 0o500),
        ]
    )
    assert sandbox.run("cd /d; stat -c '%n %A %u:%g' . * é/*").splitlines() == [
        ". drwxr-s--- 7:8",
        "fifo prw-r--r-- 0:0",
        "hard -rwsr-xr-x 1000:1000",
        "plain -rw----r-- 0:0",
        "setuid -rwsr-xr-x 1000:1000",
        "soft lrwxrwxrwx 9:9",
        "twice -rw-r--r-- 0:0",
        "é dr-x------ 0:0",
        "é/far -rwxr-xr-x 0:0",
    ]
    assert sandbox.run("cd /d; cat twice; stat -c ' %h' hard") == "2 2\n"
    assert set(sandbox.run("stat -c %Y /d /d/*").split()) == {"1700000000"}


def test_blobs_are_plain_or_in_zstd_or_in_many_gzip_files(start):
    big = hashlib.shake_128().digest(300_000) + bytes(2_000_000)
    tars = [tar_of([file(f"d/{name}", big)]) for name in "abc"]
    pieces = [gzip.compress(tars[2][at : at + 7001]) for at in range(0, len(tars[2]), 7001)]
    sandbox = start(
        Layer.of(tars[0], None),
        Layer.of(tars[1], "zstd"),
        Layer(tars[2], b"".join(pieces), LAYER_TYPE + "+gzip"),
        Layer.of(b""),
    )
    assert sandbox.run("sha256sum /d/* | cut -c1-64").split() == 3 * [
        hashlib.sha256(big).hexdigest()
    ]


def test_the_tars_of_other_tools_are_read(start):
    def member(name, **headers):
        return file(f"./d/{name}", name, pax_headers=headers)

    def in_format(kind, *entries):
        out = io.BytesIO()
        with tarfile.open(fileobj=out, mode="w", format=kind) as tar:
            for info, content in entries:
                tar.addfile(info, io.BytesIO(content))
        return out.getvalue()

    long = "n" * 200
    sandbox = start(
        [
            entry("pax_global_header", tarfile.XGLTYPE, b"15 comment=git\n"),
            folder("./"),
            member("apko", **{"APK-TOOLS.checksum.SHA1": "0" * 40}),
            member("mac", **{"LIBARCHIVE.xattr.com.apple.provenance": "AQIA"}),
            member("label", **{"SCHILY.xattr.security.selinux": "system_u:object_r:usr_t:s0\0"}),
            member("empty", **{"SCHILY.xattr.user.empty": ""}),
            member("acl", **{"SCHILY.acl.access": "user::rw-,user:app:r--,group::r--,other::r--"}),
            member("flags", **{"SCHILY.fflags": "nodump", "MSWINDOWS.fileattr": "32"}),
            member("early", mtime="-1.5"),
            member("named", uname="Ré", gname="Domain Users", uid="1516583083"),
            symlink("./d/link", "Főtanúsítvány"),
        ],
        Layer.of(in_format(tarfile.GNU_FORMAT, file(f"d/{long}"), hard_link("d/gnu", f"d/{long}"))),
        Layer.of(tar_of([file("d/unended", bytes(512))])[:1024]),
        [folder("/nix/", 0o555), folder("/nix/store/", 0o555), file("/nix/store/a", mode=0o444)],
    )
    names = f"acl apko early empty flags gnu label link mac named {long} unended"
    assert sandbox.run("ls /d /nix/store | xargs") == f"/d: {names} /nix/store: a\n"


def test_127_layers_stack_in_order_and_may_repeat(start):
    again = Layer.of([file("again", "repeated")])
    layers = [[file("top", str(n)), file(f"d/{n}")] for n in range(123)]
    sandbox = start(again, *layers, [file("again", "between")], again)
    assert sandbox.run("cat /top /again; ls /d | wc -l") == "122repeated123\n"
    sandbox.run("rm /d/0")
    assert [change["path"] for change in sandbox.call("sandbox_diff")["changes"]] == ["/d/0"]


@WITH_USERS
def test_what_paddock_adds_leaves_the_images_folders_and_links_as_they_are(start):
    sandbox = start(
        [
            folder("etc", 0o751, group=5),
            folder("tmp", 0o1770),
            folder("app", 0o750, owner=7),
            folder("data", 0o711),
            symlink("var", "data"),
            symlink("workspace", "/app"),
        ],
        workdir="/app",
    )
    assert sandbox.run("stat -c '%N %a %u:%g' /etc /tmp /app /data /var /workspace").split(
        "\n"
    ) == [
        "/etc 751 0:5",
        "/tmp 1770 0:0",
        "/app 750 7:7",
        "/data 711 0:0",
        "'/var' -> 'data' 777 0:0",
        "'/workspace' -> '/app' 777 0:0",
        "",
    ]
    sandbox.run("test -d /data/lib/paddock")


def key_store(count, entries):
    body = struct.pack(">III", 0xFEEDFEED, 2, count) + entries
    return body + hashlib.sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + body).digest()


def test_an_image_keeps_its_certificates_and_gets_the_gateways(start, instance):
    real = "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
    sandbox = start(
        [
            file(real, OWN_CA, mode=0o444),
            symlink("etc/pki/tls/certs/ca-bundle.crt", f"/{real}"),
            symlink("etc/ssl/certs", "../pki/tls/certs"),
            folder("etc/pki/ca-trust/source/anchors"),
            file("etc/pki/ca-trust/extracted/java/cacerts", key_store(1, b"its own entry")),
        ]
    )
    gateway = instance.home / "gateway"
    ca = (gateway / "trust-ca.pem").read_text()

    def read(path):
        return base64.b64decode(sandbox.run(f"base64 {path}", max_bytes=1_000_000))

    for path in (BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt", "$SSL_CERT_FILE"):
        assert read(path).decode() == OWN_CA + (gateway / "trust-bundle.pem").read_text()
    assert ca in read(BUNDLE).decode()
    assert sandbox.run("cat /etc/pki/ca-trust/source/anchors/*") == ca
    assert sandbox.run("cat /usr/local/share/ca-certificates/*") == ca
    assert sandbox.run(f"stat -c %a /{real}; readlink /etc/ssl/certs") == "444\n../pki/tls/certs\n"
    java = (gateway / "trust-cacerts").read_bytes()
    merged = key_store(1 + int.from_bytes(java[8:12], "big"), b"its own entry" + java[12:-20])
    assert read("/etc/pki/ca-trust/extracted/java/cacerts") == merged


def test_a_nix_image_gets_the_gateways_certificate_in_its_store(start, instance):
    real = "/nix/store/hash-nss-cacert/etc/ssl/certs/ca-bundle.crt"
    sandbox = start(
        [file(real, OWN_CA, mode=0o444), symlink("etc/ssl/certs/ca-bundle.crt", real)],
        env={"NIX_SSL_CERT_FILE": real},
    )
    trusted = sandbox.run(f"head -n3 {BUNDLE}; tail -n40 $NIX_SSL_CERT_FILE")
    assert trusted.startswith(OWN_CA)
    assert (instance.home / "gateway/trust-ca.pem").read_text() in trusted


def test_a_sandbox_follows_a_change_of_the_ca_at_its_next_start(new_instance):
    instance = new_instance({"spares": 0})
    load(instance, Image([busybox(), [file(BUNDLE[1:], OWN_CA)]]), "example")
    sandbox = Sandbox.create(instance.connect(), image="example")
    sandbox.run("echo kept > /etc/ssl/certs/note")
    files = stored(instance)
    old = (instance.home / "gateway/trust-ca.pem").read_text()
    instance.shutdown()
    (instance.home / "gateway/authority.pem").unlink()

    sandbox.client = instance.connect()
    trusted = sandbox.run(f"head -n3 {BUNDLE}; tail -n40 {BUNDLE}; cat /etc/ssl/certs/note")
    new = (instance.home / "gateway/trust-ca.pem").read_text()
    assert old != new and new in trusted and old not in trusted
    assert trusted.startswith(OWN_CA) and trusted.endswith("kept\n")
    eventually(lambda: len(stored(instance)) == len(files), "the old stack to go")


@pytest.fixture
def canary(instance):
    """A folder of the host's that anyone could write to, with one file. It must stay so."""
    path = instance.work / "canary-folder"
    path.mkdir(exist_ok=True)
    path.chmod(0o777)
    instance.write(path / "file", "untouched").chmod(0o666)
    # The control: outside a sandbox, a link does lead the instance's user there.
    (link := instance.work / "control").symlink_to(path)
    assert instance.run(link / "file", program="touch").returncode == 0
    link.unlink()
    before = (path / "file").stat()
    yield path
    assert [(each.name, each.read_text()) for each in path.iterdir()] == [("file", "untouched")]
    assert (path / "file").stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize("climb", ["", "../" * 12])
def test_links_at_mount_targets_leave_the_canary_alone(start, canary, climb):
    folders = ["dev", "proc", "sys", "tmp", "var", "app", "etc/ssl"]
    files = ["etc/resolv.conf", "etc/hosts", "etc/hostname", "etc/passwd"]
    sandbox = start(
        [symlink(name, f"{climb}{canary}") for name in folders],
        [symlink(name, f"{climb}{canary}/file") for name in files],
        workdir="/workspace",
    )
    assert sandbox.run("stat -f -c %T /dev /proc; cat /etc/hostname").split() == [
        "tmpfs",
        "proc",
        sandbox.id,
    ]
    sandbox.run(f"grep nameserver /etc/resolv.conf && test ! -e {canary}")


def test_outward_names_and_links_leave_the_canary_alone(start, instance, canary):
    sandbox = start(
        [
            file(f"{canary}/file", "absolute"),
            symlink("out", f"{'../' * 12}{canary}"),
            file("out/through", "link"),
            hard_link("hard", f"{'../' * 12}{canary}/file"),
            opaque("out"),
        ],
    )
    assert sandbox.run(f"cat {canary}/file {canary}/through /hard") == "absolutelinkabsolute"
    for hostile in (
        [file(f"{'../' * 12}{canary}/file", "changed")],
        [symlink("out", canary), file("out/file", "changed")],
        [symlink("out", canary), whiteout("out/file")],
        [hard_link("hard", canary / "file")],
        [file("a/.wh...")],
    ):
        done = try_load(instance, Image([hostile]), "hostile")
        assert done.returncode == 1 and "layer sha256:" in done.stderr, done.stderr


def test_devices_and_an_overlays_attributes_are_dropped(start):
    forged = {
        f"{space}.overlay.{key}": value
        for space in ("trusted", "user")
        for key, value in (("opaque", "y"), ("redirect", "/root"))
    }
    sandbox = start(
        [file("d/kept"), file("root/private")],
        [
            folder("d", xattrs=forged),
            entry("d/disk", tarfile.BLKTYPE, devmajor=8),
            entry("d/null", tarfile.CHRTYPE, devmajor=1, devminor=3),
            entry("d/kept", tarfile.CHRTYPE),
        ],
    )
    assert sandbox.run("ls -A /d") == "kept\n"


@WITH_USERS
def test_a_programs_capabilities_take_effect(start):
    override_dac = struct.pack("<5I", 0x02000001, 2, 0, 0, 0).decode()
    program = busybox_program().read_bytes()
    sandbox = start(
        [
            file("opt/cat", program, mode=0o755, xattrs={"security.capability": override_dac}),
            file("root/private", "read", mode=0o600),
        ],
        user="app",
    )
    assert sandbox.run("cat /root/private || /opt/cat /root/private") == "read"


def test_a_later_layer_changes_only_one_name_of_a_hard_link(start):
    sandbox = start(
        [file("d/a", "old"), hard_link("d/b", "d/a"), hard_link("d/c", "./d/a")],
        [file("d/a", "new"), whiteout("d/b")],
    )
    assert sandbox.run("cd /d; grep . *") == "a:new\nc:old\n"


def test_the_way_out_works_as_on_the_host_image(operator, world):
    value = operator.set_secret("TOKEN")
    operator.set_policy(API, WEB, secrets=["TOKEN"])
    curl = shutil.which("curl")
    require(curl, "curl")
    needed = [curl, *re.findall(r"/\S+", subprocess.check_output(["ldd", curl], text=True))]
    programs = Layer.of([file(path, Path(path).read_bytes(), mode=0o755) for path in needed], None)
    settings = [file("etc/resolv.conf", "nameserver 127.0.0.1\n"), file(BUNDLE, "")]
    load(operator.instance, Image([busybox(), programs, settings]), "example")

    sandbox = operator.create(image="example", secrets=["TOKEN"])
    sandbox.run(f"{curl} -fsS http://{WEB}/ https://{WEB}/")
    sandbox.run(f'{curl} -fsS -H "Authorization: Bearer $TOKEN" https://{API}/')
    assert world.requests[-1].headers["Authorization"] == f"Bearer {value}"
    refused = sandbox.exec(f"{curl} -fsS https://{OTHER}/")
    assert refused["exit_code"] != 0 and refused["blocked"][0]["host"] == OTHER
