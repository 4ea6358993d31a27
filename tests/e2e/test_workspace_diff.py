"""paddock diff."""

import os
import pty
import random
from contextlib import suppress

import pytest
from harness import HANG_SECONDS, Sandbox
from harness.applying import LINES, apply, start

pytestmark = pytest.mark.modes("rootless")


def assert_git_does_the_same(project):
    before = project.snapshot(git=True)
    patch = project.succeed("diff", text=False)
    assert project.snapshot(git=True) == before
    project.run("apply")
    applied = project.snapshot()
    apply(project, "--undo")
    project.git("apply", "--whitespace=nowarn", input=patch, text=False)
    assert project.snapshot() == applied


def test_it_is_against_the_present_files(project):
    start(project).run("sed -i 's/^line 5$/agent/' src/main.js")
    project.write("src/main.js", "user\n" + LINES)
    assert project.succeed("diff") == (
        "diff --git a/src/main.js b/src/main.js\n--- a/src/main.js\n+++ b/src/main.js\n"
        "@@ -3,7 +3,7 @@\n line 2\n line 3\n line 4\n-line 5\n+agent\n line 6\n line 7\n line 8\n"
    )
    assert project.succeed("diff", "--stat") == (
        "modified  src/main.js | +1 -1\n1 change to apply, +1 -1\n"
    )
    done = project.run("diff", "README")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "paddock: No changes.\n")


def test_git_takes_the_patch(project):
    project.write_all({"image": b"\0old", "gone": b"\0", "a b": "1", "dos": "1\r\n", "void": ""})
    project.link("link", "README")
    sandbox = start(project)
    sandbox.run(
        r"""
        head -c 200000 /dev/urandom > image; printf '\0' > binary; echo 2 >> 'a b'
        printf '2\r\n' >> dos; printf '\033[2J\377' > "$(printf 'é\n"x\377')"; : > 'new void'
        rm -r gone void link src/lib README; echo file | tee link src/lib; mkdir README
        ln -s ../dos README/link; chmod +x src/main.js; echo held > .envrc
        """
    )
    assert_git_does_the_same(project)


def test_git_takes_the_patch_of_random_edits(project):
    rng = random.Random(1)

    def text(lines):
        words = [f"{rng.randrange(rng.choice([3, 5000]))}\n" for _ in range(lines)]
        return "".join(words)[: rng.choice([None, -1])]

    def edit(old):
        lines = old.splitlines(keepends=True)
        for _ in range(rng.randrange(6)):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randrange(4)] = [text(rng.randrange(4))]
        return "".join(lines)

    old = {f"old/{number}": text(rng.randrange(60)) for number in range(150)}
    new = {name.replace("old", "new"): edit(content) for name, content in old.items()}
    project.write_all({**old, **new, "old/long": text(9000), "new/long": text(7000)})
    start(project).run("cp new/* old")
    assert_git_does_the_same(project)


def test_what_is_left_out_is_shown_in_comments(project):
    sandbox = start(project, "--include", ".env")
    sandbox.run("echo agent | tee README .envrc .env; head -c 40000000 /dev/zero > large")
    project.write("README", "user\n")
    done = project.run("diff")
    lines = done.stdout.splitlines()
    assert all(line.startswith("# ") for line in lines) and "lacks 1 file" in done.stderr
    for start_of_line in ("skipped   .env:", "held      .envrc:", "conflict  README:", "-user"):
        assert any(line.startswith(f"# {start_of_line}") for line in lines)
    assert "\n-user\n+agent\n" in project.succeed("diff", "--force", "README")


def test_a_terminal_obeys_nothing_from_the_sandbox(project):
    start(project).run(r"printf '\ta\033[2J\r\342\200\256\n' > " + "\"$(printf 'x\\033y')\"")
    ours, theirs = pty.openpty()
    process = project.popen("diff", stdout=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert process.wait(HANG_SECONDS) == 0
    assert b"+\ta\\x1b[2J\\x0d\\u202e\r\n" in shown and b'"b/x\\033y"' in shown
    assert b"\x1b" not in shown


def test_with_no_changes_it_names_the_other_sandboxes(project):
    first = start(project)
    Sandbox.create(first.client, name="second")
    assert "second" in project.run("diff", "--sandbox", first.id).stderr
