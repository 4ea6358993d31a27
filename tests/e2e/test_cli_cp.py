"""paddock cp."""

import io
import json
import os
import random
import stat
import struct
import tarfile

import pytest
from harness import HANG_SECONDS, Sandbox
from harness.command import scripted_daemon, started, succeed
from harness.remote import remote_env, remote_url

ALL_BYTES = random.Random(2).randbytes(3_000_001)

one_mode = pytest.mark.modes("rootless")


@pytest.fixture
def web(client):
    return Sandbox.create(client, name="web")


def here(instance, script):
    done = instance.run("-ec", script, program="/bin/sh")
    assert done.returncode == 0, done.stderr
    return done.stdout


def describe(top):
    """Each entry's type, mode, time and content, by its path."""
    return {
        path.relative_to(top): (
            (info := path.lstat()).st_mode,
            int(info.st_mtime),
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in [top, *top.rglob("*")]
    }


def test_a_folder_comes_back_exactly(instance, web):
    here(instance, "mkdir -p src/empty src/a/b; chmod 700 src/a; : > src/none; chmod 750 src/none")
    instance.write("src/a/b/" + "long " * 40, ALL_BYTES)
    instance.write(os.fsdecode(b"src/odd \xff\n:name"), b"\r\n\0")
    here(instance, "ln -s ../nowhere src/link; ln src/none src/twin; touch -d 2001-02-03 src/a")
    assert succeed(instance, "cp", "src", "web:") == ""
    assert web.run("stat -c '%a %h %U' src/twin") == "750 2 root\n"
    succeed(instance, "cp", "web:src", "back", umask=0o022)
    assert describe(instance.work / "back") == describe(instance.work / "src")


@one_mode
@pytest.mark.parametrize("size", [0, 512, len(ALL_BYTES)])
def test_a_file_comes_back_exactly(instance, web, size):
    instance.write("tool", ALL_BYTES[:size]).chmod(0o755)
    here(instance, "touch -d 2001-02-03 tool")
    succeed(instance, "cp", "tool", "web:/tmp/renamed")
    assert succeed(instance, "exec", "web", "cat", "/tmp/renamed", text=False) == ALL_BYTES[:size]
    succeed(instance, "cp", "web:/tmp/renamed", "back", umask=0o022)
    assert describe(instance.work / "back") == describe(instance.work / "tool")


@one_mode
@pytest.mark.parametrize("direction", ["in", "out"])
def test_dockers_rules_for_the_destination(instance, web, direction):
    def on_both_sides(script):
        return here(instance, script), web.run(script)

    on_both_sides("mkdir -p d/sub; echo new > d/f")
    for number, (source, destination, outcome) in enumerate(
        [
            ("d/f", "absent", "absent"),
            ("d/f", "file", "file"),
            ("d/f", "folder", "folder/f"),
            ("d", "absent", "absent/f"),
            ("d/", "absent/", "absent/f"),
            ("d", "folder", "folder/d/f"),
            ("d/.", "folder/", "folder/f"),
            ("d/.", "absent", "absent/f"),
            ("d/f", "absent/", "no folder"),
            ("d/f", "absent/deeper", "no folder"),
            ("d", "file", "is a file"),
            ("d/f", "taken", "is a folder"),
        ]
    ):
        on_both_sides(f"mkdir -p {number}/folder {number}/taken/f; echo old > {number}/file")
        ends = [source, f"{number}/{destination}"]
        ends[direction == "in"] = "web:" + ends[direction == "in"]
        done = instance.run("cp", *ends)
        found = on_both_sides(f"cd {number}; grep -rl new . || :")[direction == "in"]
        if " " in outcome:
            assert (done.returncode, found) == (1, "") and outcome in done.stderr, ends
        else:
            assert (done.returncode, done.stderr, found) == (0, "", f"./{outcome}\n"), ends


@one_mode
def test_a_dash_is_a_tar(instance, client, web):
    other = Sandbox.create(client, name="other")
    web.run("mkdir d; head -c 70001 /dev/urandom > d/f; ln -s f d/l")
    for source, names in [("d", "d d/f d/l"), ("d/f", "f"), ("/proc/version", "version")]:
        archive = succeed(instance, "cp", f"web:{source}", "-", text=False)
        assert sorted(tarfile.open(fileobj=io.BytesIO(archive)).getnames()) == names.split()
        succeed(instance, "cp", "-", "other:", input=archive, text=False)
    assert other.run("cksum < f; cksum < d/l") == web.run("cksum < d/f") * 2
    assert other.run("cat version") == web.run("cat /proc/version")
    assert "no tar" in instance.run("cp", "-", "other:", input="words").stderr


def test_a_download_has_no_special_file_or_bit_and_follows_no_link(instance, web):
    here(instance, "mkdir out aside; echo mine > aside/f; mkfifo pipe")
    web.run("mkdir d; cd d; : > tool; chmod 6777 tool; mkfifo p; ln -s ../aside f")
    done = instance.run("cp", "web:d/.", "out", umask=0o027)
    assert done.returncode == 0 and "1 special file" in done.stderr
    assert sorted(os.listdir(instance.work / "out")) == ["f", "tool"]
    assert stat.S_IMODE((instance.work / "out/tool").stat().st_mode) == 0o750

    web.run("echo theirs > f")
    for destination, said in [("out/f", "link"), ("out", "link"), ("pipe", "no plain file")]:
        done = instance.run("cp", "web:f", destination)
        assert done.returncode == 1 and said in done.stderr
    web.run("rm d/f; mkdir d/f; echo theirs > d/f/f")
    succeed(instance, "cp", "web:d/.", "out")
    assert here(instance, "cat aside/f out/f/f") == "mine\ntheirs\n"


def member(name, kind=tarfile.REGTYPE, link="", mode=0o644):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname, entry.mode = kind, link, mode
    return entry


def tar_of(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for entry in [member("d", tarfile.DIRTYPE, mode=0o755), *members]:
            archive.addfile(entry)
    return data.getvalue()


def download_from_script(instance, destination, answer, content, end={}):
    """Returns the exit code, stdout and stderr of a download whose every byte the test chooses."""
    with scripted_daemon(instance) as accept, started(instance, "cp", "web:d", destination) as cp:
        with accept({"ok": True, **answer})[1] as stream:
            frames = [(1, content), (5, json.dumps(end).encode())]
            stream.write(
                b"".join(struct.pack(">BI", kind, len(data)) + data for kind, data in frames)
            )
            output, errors = cp.communicate(timeout=HANG_SECONDS)
    return cp.returncode, output, errors.decode()


def test_nothing_that_a_sandbox_sends_lands_outside_the_destination(new_instance):
    instance = new_instance()
    here(instance, "mkdir out; echo mine > victim; echo mine > out/beside")
    outside = str(instance.work)
    for members, is_refused in [
        ([member("d/../../victim")], True),
        ([member("d/l", tarfile.SYMTYPE, outside), member("d/l/victim")], True),
        (
            [member("d/l", tarfile.SYMTYPE, "../.."), member("d/h", tarfile.LNKTYPE, "d/l/victim")],
            True,
        ),
        ([member("d/h", tarfile.LNKTYPE, "../victim")], True),
        ([member(f"{outside}/victim")], False),
        ([member("other/beside"), member("d/tool", mode=0o6755)], False),
        ([member("d/device", tarfile.CHRTYPE)], False),
    ]:
        script = {"kind": "folder", "name": "../beside"}, tar_of(members)
        code, _, errors = download_from_script(instance, "out", *script)
        assert code == is_refused, errors
        assert here(instance, "cat victim out/beside; ls out") == "mine\nmine\nbeside\nd\n"
        assert here(instance, "find . -perm /6000 -type f -o -type c -o -type f -links +1") == ""
        here(instance, "rm -r out/d")

        code, output, errors = download_from_script(instance, "-", *script)
        assert code == is_refused, errors
        for entry in [] if is_refused else tarfile.open(fileobj=io.BytesIO(output)):
            assert entry.name.split("/")[0] == "d" and not entry.isdev() and entry.mode <= 0o777

    script = {"kind": "file", "name": "../victim", "size": 3, "mode": 0o4755}, b"new"
    assert download_from_script(instance, "out", *script)[0] == 0
    assert here(instance, "cat victim out/d; find . -perm /6000 -type f") == "mine\nnew"


def test_a_download_that_fails_leaves_the_old_file(new_instance):
    instance = new_instance()
    old = instance.write("kept", "old")
    failure = {"error": {"code": "conflict", "message": "It shrank."}}
    for content, end, said in [
        (b"half", failure, "shrank"),
        (b"half", {}, "size"),
        (b"x" * 9, {}, "size"),
        (b"x" * 8, failure, "shrank"),
    ]:
        code, _, errors = download_from_script(
            instance, "kept", {"kind": "file", "size": 8}, content, end
        )
        assert code == 1 and said in errors
        assert old.read_text() == "old" and os.listdir(instance.work) == ["kept"]


def test_a_link_that_cannot_be_made_leaves_the_old_file(new_instance):
    instance = new_instance()
    here(instance, "mkdir -p d/folder; echo old > d/kept")
    for link in [
        member("d/kept", tarfile.SYMTYPE, "x" * 5000),
        member("d/kept", tarfile.LNKTYPE, "d/folder"),
        member("d/folder", tarfile.SYMTYPE, "kept"),
    ]:
        assert download_from_script(instance, ".", {"kind": "folder"}, tar_of([link]))[0] == 1
        assert here(instance, "cat d/kept; ls -AF d") == "old\nfolder/\nkept\n"

    twice = [member("d/twin", tarfile.LNKTYPE, "d/kept")] * 2
    assert download_from_script(instance, ".", {"kind": "folder"}, tar_of(twice))[0] == 0
    assert here(instance, "cat d/twin; ls -A d") == "old\nfolder\nkept\ntwin\n"


def test_a_download_leaves_the_modes_of_our_folders(instance, web):
    here(instance, "mkdir -m 700 d; mkdir -m 1777 d/shared")
    web.run("mkdir -p d/shared; mkdir -m 772 d/new")
    succeed(instance, "cp", "web:d", ".", umask=0o022)
    assert here(instance, "stat -c %a d d/shared d/new") == "700\n1777\n750\n"


@one_mode
def test_an_upload_goes_into_a_linked_folder_of_its_name(instance, web):
    here(instance, "mkdir lib; : > lib/new")
    web.run("mkdir real; : > real/old; ln -s real lib")
    succeed(instance, "cp", "lib", "web:")
    assert web.run("readlink lib; ls real") == "real\nnew\nold\n"


@one_mode
def test_an_upload_follows_a_link_only_if_told_to(instance, web):
    here(instance, "echo mine > private")
    web.run("mkdir d; ln -s ../private d/report")
    succeed(instance, "cp", "web:d", ".")
    done = instance.run("cp", "d/report", "web:")
    assert done.returncode == 1 and "add -L" in done.stderr and web.run("ls") == "d\n"
    succeed(instance, "cp", "-L", "d/report", "web:")
    assert web.run("cat report") == "mine\n"


@one_mode
def test_a_failed_upload_says_why(instance, client):
    small = Sandbox.create(client, name="small", disk_mb=16)
    here(instance, "mkdir d; : > d/closed; chmod 0 d/closed; truncate -s 40M big")
    for source, said in [
        ("d", "d/closed: Permission denied"),
        ("big", "--disk"),
        ("no", "No such"),
    ]:
        done = instance.run("cp", source, "small:")
        assert done.returncode == 1 and said in done.stderr, done.stderr
    assert "big" not in small.run("ls")


@one_mode
def test_a_remote_token_for_one_sandbox_copies_both_ways(instance, edge):
    url = ["--url", remote_url(edge)]
    owner = remote_env(edge, edge.token("copier"))
    made = succeed(instance, "create", *url, env=owner).strip()
    limited = remote_env(edge, edge.token("copier", "--sandbox", made))
    instance.write("data", ALL_BYTES)
    succeed(instance, "cp", *url, "data", f"{made}:copy", env=limited)
    succeed(instance, "cp", *url, f"{made}:copy", "back", env=limited)
    succeed(instance, "rm", *url, made, env=owner)
    assert (instance.work / "back").read_bytes() == ALL_BYTES
