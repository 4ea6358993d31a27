"""paddock apply --undo."""

import pytest
from harness.applying import apply, leftovers, listing, start

pytestmark = pytest.mark.modes("rootless")


def records(project):
    """This project's journal is the one that was made last."""
    folders = (project.instance.home / "applied").iterdir()
    newest = max(folders, key=lambda folder: folder.stat().st_mtime_ns)
    return sorted(newest.glob("[0-9a-f]" * 16))


def test_all_comes_back_and_can_be_applied_again(project):
    project.write("private/key", "key\n", mode=0o600)
    (project.path / "private").chmod(0o700)
    project.link("link", "README")
    project.write("empty", "")
    project.mkdir("hollow")
    sandbox = start(project)
    before = project.snapshot()
    sandbox.run("rm -r private src README link empty hollow; mkdir -p README a/b; ln -s a link")
    sandbox.run("echo 1 | tee src README/inner a/b/new hollow; chmod +x .gitignore")
    applied = apply(project)
    after = project.snapshot()

    assert "conflict" not in apply(project, "--undo")
    assert project.snapshot() == before
    assert sandbox.run("cat src README/inner a/b/new") == "1\n1\n1\n"
    assert apply(project) == applied
    assert project.snapshot() == after


def test_repeating_goes_further_back(project):
    sandbox = start(project)
    assert "no apply to undo" in project.run("apply", "--undo").stderr
    for text in ("one", "two"):
        sandbox.run(f"echo {text} > README")
        apply(project)
        apply(project)  # does nothing, and so is not undone
    for text in ("one", "Read me"):
        assert apply(project, "--undo", cwd=project.path / "src") == {"modified": ["README"]}
        assert project.read("README") == f"{text}\n"
    assert "no apply to undo" in project.run("apply", "--undo").stderr
    apply(project)
    assert project.read("README") == "two\n"


def test_later_edits_are_left_alone(project):
    start(project).run("echo agent | tee README new src/main.js; rm src/lib/only.js")
    apply(project)
    edits = {"README": "user\n", "new": "user\n", "src/lib/only.js": "user\n"}
    project.write_all(edits)

    done = project.run("apply", "--undo")
    assert done.returncode == 1
    assert listing(done.stdout) == {"modified": ["src/main.js"], "conflict": list(edits)}
    assert {project.read(name) for name in edits} == {"user\n"}
    copy = done.stdout.split("What it had before is in ")[1].splitlines()[0]
    assert project.read(copy) == "Read me\n"
    assert not leftovers(project)


def test_a_forced_conflict_comes_back(project):
    start(project).run("echo agent > README")
    project.write("README", "user\n")
    apply(project, "--force")
    apply(project, "--undo")
    assert apply(project, code=1) == {"conflict": ["README"]}
    assert project.read("README") == "user\n"


def test_a_sandbox_that_was_rolled_back_does_not_take_the_edit_for_seen(project):
    sandbox = start(project)
    project.write("README", "user\n")
    sandbox.run("echo agent >> README")
    apply(project)
    sandbox.call("sandbox_rollback", step=0)
    apply(project, "--undo")
    apply(project)
    assert project.read("README").startswith("user\n")


def test_it_needs_no_sandbox(project):
    sandbox = start(project)
    sandbox.run("echo agent > README")
    apply(project)
    assert "came from sandbox" in project.run("apply", "--undo", "--sandbox", "other").stderr
    assert "no PATH" in project.run("apply", "--undo", "README").stderr
    sandbox.call("sandbox_delete")
    done = project.run("apply", "--undo")
    assert (done.returncode, done.stderr) == (0, "")
    assert project.read("README") == "Read me\n"


def test_the_journal_is_bounded(project):
    sandbox = start(project)
    sandbox.run("for name in $(seq 53); do echo 1 > $name; done")
    for name in range(1, 54):
        apply(project, name)
    assert len(records(project)) == 50
    assert apply(project, "--undo") == {"deleted": ["53"]}


def test_a_record_of_a_later_format_is_left_alone(project):
    sandbox = start(project)
    sandbox.run("echo agent > README")
    apply(project)
    with open(records(project)[-1], "r+b") as record:
        record.seek(len("paddock-apply"))
        record.write(b"\x02")
    assert "newer Paddock" in project.run("apply", "--undo").stderr
    assert project.read("README") == "agent\n"
    sandbox.run("echo more > README")
    apply(project)
    assert len(records(project)) == 2
