"""sandbox_diff, patches as downloads, and paddock-layers behind both."""

import io
import os
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import Sandbox, eventually, require
from harness.host import descendants, is_alive, proc_text

system_only = pytest.mark.modes("system")

BEFORE = r"""
    seq 100 > edited; echo same > touched; echo x > gone; : > gone-empty; echo x > emptied
    printf 'no newline' > bare; printf 'a\r\nb\r\n' > crlf; echo x > 'made runnable'
    ln -s one retargeted; ln -s one link-to-file; echo x > file-to-link; echo x > file-to-folder
    mkdir -p folder-to-file/in renamed/in; echo x > folder-to-file/in/f; echo x > renamed/in/f
    echo x > ' spaced name '; echo x > "$(printf 'new\nline\t"\\')"
"""
AFTER = r"""
    sed -i 's/^50$/fifty/' edited; touch touched; rm gone gone-empty; : > emptied; : > new-empty
    printf ' still' >> bare; printf 'a\r\nc\r\n' > crlf; chmod +x 'made runnable'
    rm retargeted link-to-file file-to-link file-to-folder; rm -r folder-to-file
    ln -s /etc/passwd retargeted; echo y > link-to-file; ln -s .. file-to-link
    mkdir file-to-folder; echo y > file-to-folder/f; echo y > folder-to-file; mv renamed moved
    echo y >> ' spaced name '; echo y >> "$(printf 'new\nline\t"\\')"
    echo y > "$(printf 'latin\351')"; echo y > naïve; echo y > script; chmod +x script
"""


def step(sandbox, command):
    result = sandbox.exec(f"set -e\n{command}")
    assert result["exit_code"] == 0, result
    return result["step"]


def diff(sandbox, **arguments):
    return sandbox.call("sandbox_diff", **arguments)


def changes(sandbox, **arguments):
    return {change["path"]: change["kind"] for change in diff(sandbox, **arguments)["changes"]}


def download(edge, sandbox, **arguments):
    response = edge.request("GET", sandbox.call("file_link", **arguments)["url"])
    assert response.status == 200, response.text
    return response.body


def copy_workspace(edge, sandbox, folder):
    """Packed by the sandbox's own tar, so that the product has no part in what is expected."""
    sandbox.run("tar cf /tmp/copy.tar .")
    with tarfile.open(fileobj=io.BytesIO(download(edge, sandbox, path="/tmp/copy.tar"))) as tar:
        for member in tar:
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
        tar.extractall(folder)
    return folder


def as_git_sees(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            if path.is_symlink():
                found[path.relative_to(folder)] = os.readlink(path)
            elif path.is_file():
                found[path.relative_to(folder)] = (path.stat().st_mode & 0o100, path.read_bytes())
    return found


def git_apply(folder, patch):
    env = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(folder.parent)}
    result = subprocess.run(["git", "apply"], cwd=folder, env=env, input=patch, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.core
@pytest.mark.storage
def test_a_diff_lists_every_change_and_patches_the_workspace(sandbox):
    sandbox.call("sandbox_update", undo=True)  # not the default on btrfs before Linux 6.7
    assert diff(sandbox)["changes"] == []
    first = step(sandbox, "echo one > a; mkdir /opt/tool")
    step(sandbox, "echo two >> a; mkdir empty; rm /etc/profile")

    result = diff(sandbox)
    assert [tuple(change.values()) for change in result["changes"]] == [
        ("/workspace/a", "added", "file"),
        ("/workspace/empty", "added", "folder"),
        ("/etc/profile", "deleted", "file"),
        ("/opt/tool", "added", "folder"),
    ]
    assert (result["total"], result["patch_root"], result["truncated"]) == (4, "/workspace", False)
    assert diff(sandbox, since=first)["patch"] == (
        "diff --git a/a b/a\nindex 5626abf..814f4a4 100644\n--- a/a\n+++ b/a\n"
        "@@ -1 +1,2 @@\n one\n+two\n"
    )

    assert changes(sandbox, path="./empty/../a") == {"/workspace/a": "added"}
    outside = diff(sandbox, path="/etc/")
    assert (outside["total"], outside["patch_root"]) == (1, "/")
    assert outside["patch"].startswith("diff --git a/etc/profile b/etc/profile\ndeleted file mode")


@pytest.mark.storage
def test_git_applies_the_patch_and_the_download(sandbox, edge, tmp_path):
    since = step(sandbox, BEFORE + "head -c 5000 /dev/urandom | tee binary gone-binary > same")
    copies = [copy_workspace(edge, sandbox, tmp_path / name) for name in ("text", "whole")]

    step(sandbox, AFTER + "chmod +x same")
    git_apply(copies[0], diff(sandbox, since=since)["patch"].encode())
    assert as_git_sees(copies[0]) == as_git_sees(copy_workspace(edge, sandbox, tmp_path / "then"))

    step(sandbox, r"head -c 700001 /dev/urandom > binary; rm gone-binary; printf '\351\n' > latin")
    step(sandbox, r"printf '\0' >> edited; ln -s $(printf '\351') odd-link; seq 600000 > long")
    assert "Binary files a/binary and b/binary differ\n" in diff(sandbox, since=since)["patch"]
    git_apply(copies[1], download(edge, sandbox, since=since))
    assert as_git_sees(copies[1]) == as_git_sees(copy_workspace(edge, sandbox, tmp_path / "now"))


@pytest.mark.modes("system", "system-folders", "rootless-subuids")
def test_what_no_patch_holds_is_listed(sandbox):
    since = step(sandbox, "for name in owned marked private touched; do echo x > $name; done")
    step(sandbox, "chown 7 owned; chmod 0 private; touch touched; mkfifo pipe; mkdir .git")
    step(sandbox, """python3 -c 'import os; os.setxattr("marked", "user.a", b"1")'; : > .git/a""")

    result = diff(sandbox, since=since, path=".")
    assert [(Path(change["path"]).name, change["type"]) for change in result["changes"]] == [
        (".git", "folder"),
        ("a", "file"),
        ("marked", "file"),
        ("owned", "file"),
        ("pipe", "other"),
        ("private", "file"),
    ]
    assert result["patch"] == ""


@pytest.mark.storage
def test_a_rewrite_that_keeps_size_and_times_is_found(sandbox):
    since = step(sandbox, "echo 0 > a; touch -d @0 a")
    for digit in range(1, 4):
        latest = step(sandbox, f"echo {digit} 1<> a; touch -d @0 a")
        assert changes(sandbox, since=since) == {"/workspace/a": "modified"}
        since = latest


@pytest.mark.storage
def test_an_unchanged_file_is_not_read(sandbox):
    """Reading these 2 TB of holes would exceed the time limit. The pause ages their ctimes."""
    since = step(sandbox, "truncate -s 2G $(seq 1000); sleep 0.05; echo x > a")
    step(sandbox, "echo x > b")
    assert changes(sandbox, since=since) == {"/workspace/b": "added"}


@pytest.mark.storage
def test_the_images_folders_can_be_replaced_and_moved(sandbox):
    def files(folder):
        return set(sandbox.run(f"find {folder}", max_bytes=1000000).split())

    old = files("/etc/ssl")
    step(sandbox, "mv /etc/ssl /etc/moved; mkdir /etc/ssl")
    expected = dict.fromkeys(old - {"/etc/ssl"}, "deleted")
    expected |= dict.fromkeys(files("/etc/moved"), "added")
    assert len(expected) > 2 and changes(sandbox, max_bytes=1000000) == expected

    step(sandbox, "rmdir /etc/ssl; mv /etc/moved /etc/ssl; echo x > /usr/local/bin/new")
    assert changes(sandbox) == {"/usr/local/bin/new": "added"}


@system_only
def test_swapped_folders_of_the_image_are_compared(sandbox):
    """Both have a file of this name, and neither file is copied up."""
    step(sandbox, "cd /usr/share/doc; mv bash old; mv dash bash")
    path = "/usr/share/doc/bash/copyright"
    assert changes(sandbox, path=path) == {path: "modified"}


@system_only
def test_a_diff_shows_nothing_of_the_host_that_the_sandbox_cannot_see(sandbox):
    step(sandbox, "ln -s / root; ln -s /etc/shadow shadow; ln -s ../../../../.. up")
    assert set(changes(sandbox)) == {f"/workspace/{name}" for name in ("root", "shadow", "up")}
    assert "\n+/etc/shadow\n" in diff(sandbox)["patch"]
    assert changes(sandbox, path="root/etc") == {}


@system_only
def test_what_the_image_hides_of_usr_stays_hidden(sandbox):
    search = "find /usr -mindepth 3 -maxdepth 4 ! -type l ! -perm -o=r -print -quit"
    found = subprocess.run(search.split(), capture_output=True, text=True).stdout.strip()
    require(bool(found), "something in /usr that only root may read", expected=True)
    hidden = Path(found)
    step(sandbox, f"mv '{hidden.parent}' /usr/moved")
    assert changes(sandbox, path=str(hidden.parent))[str(hidden.parent)] == "deleted"
    assert changes(sandbox, path=found) == changes(sandbox, path=f"/usr/moved/{hidden.name}") == {}


@system_only
def test_a_stopped_sandbox_stays_stopped(sandbox, edge):
    step(sandbox, "echo x > a")
    url = sandbox.call("file_link", since=0, path="a")["url"]
    sandbox.control("stop")
    assert edge.request("GET", url).text == diff(sandbox)["patch"] != ""
    assert sandbox.info()["state"] == "stopped"


@system_only
def test_a_large_diff_is_cut(sandbox):
    step(sandbox, "for i in $(seq 100 399); do seq 100 > $i; done; echo x > /etc/a")
    whole = diff(sandbox, max_bytes=1000000)
    cut = diff(sandbox, max_bytes=2000)
    assert (len(whole["changes"]), whole["truncated"]) == (301, False)
    assert (cut["total"], cut["truncated"]) == (301, True)
    assert cut["changes"] == whole["changes"][: len(cut["changes"])] != []
    assert 1000 <= len(cut["patch"]) <= 2000 and cut["patch"].endswith("\n")
    assert whole["patch"].startswith(cut["patch"])


@system_only
def test_folders_that_lie_too_deep_hide_nothing_else(sandbox, edge):
    step(sandbox, "mkdir -p $(printf 'd/%.0s' $(seq 300)); echo x > z")
    result = diff(sandbox, max_bytes=1000000)
    assert result["truncated"] and result["changes"][-1]["path"] == "/workspace/z"
    response = edge.request("GET", sandbox.call("file_link", since=0)["url"])
    assert response.status != 200 and "too deep" in response.text


@system_only
def test_since_may_be_a_snapshot_of_another_sandbox(client, sandbox, edge):
    step(sandbox, "echo one > a; echo same > b")
    sandbox.call("snapshot_create", name="diffed")
    other = Sandbox.create(client)
    step(other, "echo two > a; echo same > b")
    assert changes(other, since="diffed") == {"/workspace/a": "modified"}

    url = other.call("file_link", since="diffed")["url"]
    other.call("snapshot_create", name="diffed")
    assert changes(other, since="diffed") == {}
    assert edge.request("GET", url).text.endswith("-one\n+two\n")
    client.call("catalog_delete", kind="snapshot", name="diffed")


@system_only
def test_bad_arguments_are_explained(sandbox):
    for tool in ("sandbox_diff", "file_link"):
        assert "no step 99" in sandbox.fail(tool, since=99).text
        assert "from 0 on" in sandbox.fail(tool, since=-1).text
        assert sandbox.fail(tool, since="absent").code == "not_found"
    assert "neither" in sandbox.fail("file_link", since=0, direction="upload").text


@system_only
def test_a_token_for_one_sandbox_gets_no_patch(edge):
    def connect(*flags):
        env = {"PADDOCK_TOKEN": edge.token("lender", *flags)}
        return edge.instance.connect("--url", edge.url, env=env)

    lent = Sandbox.create(connect())
    step(lent, "echo x > a")
    assert b"+x" in download(edge, lent, since=0)
    limited = connect("--sandbox", lent.id)
    assert limited.fail("file_link", since=0).code == "denied"
    assert limited.fail("sandbox_diff").code == "denied"
    lent.call("sandbox_delete")


@pytest.mark.one_machine("it looks at the launcher's children")
def test_the_reader_is_confined_and_ends_with_its_download(instance, mode, sandbox, edge):
    step(sandbox, "head -c 8M /dev/urandom > a; for i in 1 2 3 4 5 6 7; do ln a $i; done")
    url = urlsplit(sandbox.call("file_link", since=0)["url"])

    def readers():
        return [
            pid
            for pid in descendants(instance.pid("launcher"))
            if proc_text(pid, "comm") == "paddock-layers\n"
        ]

    with edge.socket() as client:
        client.sendall(f"GET {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: len(readers()) == 1, "the trace's readers to end")
        (pid,) = readers()
        status = dict(line.split(":\t") for line in proc_text(pid, "status").splitlines())
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert int(status["CapPrm"], 16) == 1 << 2  # CAP_DAC_READ_SEARCH
        assert mode.rootless or int(status["Uid"].split()[0]) >= 0x40000000
        mounts = [line.split() for line in proc_text(pid, "mountinfo").splitlines()]
        assert mounts and all(m[4].startswith(("/before/", "/after/")) for m in mounts)
        assert all("ro" in m[5].split(",") for m in mounts)
    eventually(lambda: not is_alive(pid), "the reader to end")


def test_until_gives_the_changes_of_one_step(sandbox):
    first, second, _ = (step(sandbox, f"echo {n} >> log; touch new{n}") for n in (1, 2, 3))
    between = {"since": first, "until": second}
    assert changes(sandbox, **between) == {"/workspace/log": "modified", "/workspace/new2": "added"}
    assert "@@ -1 +1,2 @@\n 1\n+2\n" in diff(sandbox, **between)["patch"]
    assert sandbox.fail("sandbox_diff", until=99).code == "not_found"


def test_a_cut_patch_with_until_points_to_no_link_since_that_ends_at_the_present(sandbox):
    last = step(sandbox, "seq 1000 > numbers")
    for arguments, is_offered in (({}, True), ({"until": last}, False)):
        text = sandbox.result("sandbox_diff", max_bytes=500, **arguments)["content"][0]["text"]
        assert "The patch is cut" in text and ("file_link" in text) == is_offered
