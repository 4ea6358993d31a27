"""What of the user's folder a sandbox gets, at first and as the folder changes."""

import os
import shutil

import pytest
from harness import Sandbox

LIST = r"find . -name .git -prune -o -mindepth 1 \( ! -type d -o -empty \) -printf '%P\0'"


def start(project, *flags, **arguments):
    """A new Sandbox, and the result that made it."""
    client = project.connect("--toolchain", "none", *flags)
    first = client.call("sandbox_create", **arguments)
    return Sandbox(client, first["sandbox"]), first


def files(sandbox):
    """All but git's, and folders that have something in them."""
    listing = sandbox.run(f"{LIST} | od -An -v -tx1")
    return {os.fsdecode(name) for name in bytes.fromhex(listing).split(b"\0")[:-1]}


def refusal(project, *flags):
    done = project.run("mcp", *flags, input="")
    assert done.returncode != 0, done
    return done.stderr


@pytest.mark.core
def test_uncommitted_changes_come_and_ignored_files_stay(project):
    project.commit({".gitignore": ".env\nnode_modules/\n", "a": "old", "gone": "", "src/b": "b"})
    project.write_all({"a": "new", "src/c": "c", ".env": "KEY=1", "node_modules/m/i.js": ""})
    project.delete("gone")
    before = project.snapshot(git=True)

    sandbox, first = start(project)
    assert first["left_out"] == [".env", "node_modules/"]
    assert files(sandbox) == {".gitignore", "a", "src/b", "src/c"}
    assert sandbox.run("cat a") == "new"
    assert project.snapshot(git=True) == before


def test_any_name_and_kind_of_file(project):
    names = [
        "a b",
        "été/ü",
        "new\nline",
        os.fsdecode(b"bad\xff/\xfe"),
        "-n",
        "a",
        "a.b/c",
        "x" * 255,
    ]
    project.write_all({name: os.fsencode(name) for name in names})
    project.write("run", "#!/bin/sh\necho ran\n", mode=0o755)
    project.write(project.home / "secret", "private")
    project.link("near", "a b")
    project.link("far", project.home)
    project.link("broken", "nowhere")
    project.mkdir("empty/inside")
    os.mkfifo(project.path / "fifo")
    project.write(".paddock-apply-0123456789abcdef", "")

    sandbox, first = start(project)
    assert first["left_out"] == ["fifo"]
    assert files(sandbox) == {*names, "run", "near", "far", "broken", "empty/inside"}
    assert sandbox.run("./run; cat near new*; readlink far") == f"ran\na bnew\nline{project.home}\n"
    assert sandbox.exec("cat far/secret")["exit_code"] == 1


@pytest.mark.modes("rootless")
def test_unreadable_files_are_left_out_and_not_taken_for_deleted(project):
    project.write_all({"a": "a", "closed/b": "b", "c": "c", "odd/.gitignore": "d", "odd/d": ""})
    for name in ("c", "closed", "odd/.gitignore"):
        (project.path / name).chmod(0)
    sandbox, first = start(project)
    assert first["left_out"] == ["c", "closed/", "odd/"]
    assert files(sandbox) == {"a"}

    for name in ("c", "closed", "odd/.gitignore"):
        (project.path / name).chmod(0o700)
    assert files(sandbox) == {"a", "c", "closed/b", "odd/.gitignore"}
    for name in ("c", "closed"):
        (project.path / name).chmod(0)
    assert sandbox.run("cat c closed/b") == "cb"


def test_a_folder_that_is_no_repository(project):
    kept = {".gitignore", "a", ".env.example", "sub/.env.local.sample", "sub/keep.log"}
    project.write_all({name: "" for name in kept | {".env", ".env.local", "sub/.env", "b.log"}})
    project.write_all({".gitignore": "*.log\n!keep.log\n", "sub/node_modules/m": ""})
    sandbox, first = start(project)
    assert files(sandbox) == kept
    assert first["left_out"] == [".env", ".env.local", "b.log", "sub/.env", "sub/node_modules/"]


def test_all_of_gits_rules_hold_and_tracked_files_come_despite_them(project):
    project.write(project.home / ".config/git/ignore", "*.swp\n")
    project.commit({".gitignore": "dist/\n*.bin\n", "sub/.gitignore": "/local\n!ok.bin\n"})
    project.write_all({".git/info/exclude": "notes\n", "notes": "", "a.swp": "", "b.bin": ""})
    project.write_all({"sub/local": "", "sub/ok.bin": "", "dist/x/kept": "", "dist/x/built": ""})
    project.git("add", "-f", "dist/x/kept")
    sandbox, _ = start(project)

    def gits():
        return set(project.git("ls-files", "-co", "--exclude-standard").splitlines())

    assert files(sandbox) == gits() == {".gitignore", "sub/.gitignore", "sub/ok.bin", "dist/x/kept"}
    project.git("add", "-f", "b.bin")
    assert sandbox.exec("true")["pulled"] == ["b.bin"]
    project.write(".git/info/exclude", "")
    assert sandbox.exec("true")["pulled"] == ["notes"]
    project.write(project.home / ".config/git/ignore", "")
    assert sandbox.exec("true")["pulled"] == ["a.swp"]
    assert files(sandbox) == gits()


def test_include_adds_ignored_files(project):
    project.commit({".gitignore": ".env*\nbuild/\ndata/\nnode_modules/\n"})
    wanted = {".env", "build/a.json", "data/deep/er"}
    others = {".env.prod", "build/a.o", "node_modules/.env"}
    project.write_all({name: "" for name in wanted | others})
    flags = ["--include", ".env", "--include", "./build/*.json", "--include", "data"]
    sandbox, first = start(project, *flags)
    assert files(sandbox) == wanted | {".gitignore"}
    assert first["left_out"] == [".env.prod", "node_modules/", "build/a.o"]

    assert files(start(project)[0]) == {".gitignore"}
    assert "matches no ignored file" in str(start(project, "--include", "typo")[1]["warnings"])
    assert "not a pattern" in refusal(project, "--workspace", ".", "--include", "../x")


def test_a_subfolder_of_a_repository_has_the_rules_above_it(project):
    project.commit({".gitignore": "*.key\n/apps/web/out\n", "apps/.gitignore": "web/tmp/\n"})
    web = {"a": "", "b.key": "", "c.key": "", "out": "", "tmp/x": "", "sub/out": ""}
    project.write_all({f"apps/web/{name}": text for name, text in web.items()})
    project.git("add", "-f", "apps/web/c.key")
    top, project.path = project.path, project.path / "apps/web"

    sandbox, first = start(project)
    assert files(sandbox) == {"a", "c.key", "sub/out"}
    assert "subfolder of a git repository" in str(first["warnings"])
    project.write(top / "apps/.gitignore", "")
    assert sandbox.exec("true")["pulled"] == ["tmp/x"]


def test_a_repository_of_dotfiles_above_does_not_hide_the_project(project):
    project.commit({".gitignore": "*\n"})
    project.write_all({"code/a": "", "code/.env": ""})
    project.path /= "code"
    assert files(start(project)[0]) == {"a"}


def test_edits_of_every_kind_are_seen(project):
    project.write_all({"a": "1", "d/e/f": "f", "other/e/g": "g", "x": "", "linked": "1"})
    os.link(project.path / "linked", project.home / "alias")
    sandbox, _ = start(project)

    for digit in "23456789":  # same size, and as quickly as can be
        project.write("a", digit)
        assert sandbox.run("cat a") == digit
    project.write(project.home / "alias", "2")
    assert sandbox.run("cat linked") == "2"

    (project.path / "d").rename(project.home / "away")
    (project.path / "other").rename(project.path / "d")
    project.delete("x")
    project.write("x/y/z", "")
    assert files(sandbox) == {"a", "linked", "d/e/g", "x/y/z"}
    project.write("d/e/g", "moved")
    assert sandbox.run("cat d/e/g") == "moved"
    assert "pulled" not in sandbox.exec("true")


def test_a_file_that_becomes_ignored_stays_in_the_sandbox(project):
    project.commit({"a": ""})
    project.write("out/b", "1")
    sandbox, _ = start(project)
    project.write_all({".gitignore": "out\n", "out/b": "2"})
    assert sandbox.run("cat out/b") == "1"


def test_a_workspace_that_is_gone_deletes_nothing(project):
    project.write("a", "1")
    sandbox, _ = start(project)
    shutil.rmtree(project.path)
    assert "does not exist" in str(sandbox.fail("exec", command="true"))
    project.write("a", "2")
    assert sandbox.run("cat a") == "2"


def test_folders_that_are_no_project_are_refused(project):
    project.link("way", project.home)
    project.write_all({"file": "", project.home / ".ssh/config": ""})
    reasons = {
        project.home: "is a home folder",
        "~": "is a home folder",
        "way": "is a home folder",
        project.scratch: "contains a home folder",
        "~/.ssh": "keys",
        "/": "folder of the system",
        "/etc": "folder of the system",
        "missing": "does not exist",
        "file": "is not a folder",
    }
    for folder, reason in reasons.items():
        assert reason in refusal(project, "--workspace", folder), folder


def test_a_project_over_the_disk_limit_is_refused_with_its_largest_folders(project):
    for name, size_mb in {"assets/video/a": 300, "data/b": 200, "skipped/c": 900}.items():
        os.truncate(project.write(name, ""), size_mb << 20)
    project.write(".gitignore", "skipped\n")
    client = project.connect("--toolchain", "none")
    text = str(client.fail("sandbox_create", disk_mb=256))
    assert "assets/video/ (300 MB), data/ (200 MB)" in text and "skipped" not in text
    assert client.call("sandbox_list")["sandboxes"] == []
