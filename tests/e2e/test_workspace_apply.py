"""paddock apply, and workspace_apply."""

import fcntl
import os
import subprocess
from contextlib import closing

import pytest
from harness import HANG_SECONDS, Project, Sandbox, eventually
from harness.applying import LINES, apply, leftovers, listing, start
from harness.instance import ALICE, GROUP

one_mode = pytest.mark.modes("rootless")


def test_changes_come_back_only_when_applied(project):
    sandbox = start(project)
    before = project.snapshot(git=True)
    sandbox.run("echo more >> README; mkdir -p a/b; echo new > a/b/new; rm src/lib/only.js")
    sandbox.run("ln -s ../README src/readme; printf '#!/bin/sh\\n' > run; chmod +x run")
    assert project.snapshot(git=True) == before

    assert apply(project, umask=0o027) == {
        "modified": ["README"],
        "added": ["a/b/new", "run", "src/readme"],
        "deleted": ["src/lib/only.js"],
    }
    after = project.snapshot()
    assert after["README"] == ("-rw-r--r--", b"Read me\nmore\n")
    assert after["a/b/new"] == ("-rw-r-----", b"new\n")
    assert after["run"][0] == "-rwxr-x---"
    assert after["src/readme"][1] == "../README"
    assert "src/lib" not in after and not leftovers(project)
    assert "Nothing to apply" in project.succeed("apply")
    assert not sandbox.exec("true").get("pulled")


@one_mode
def test_edits_of_both_sides_are_merged(project):
    sandbox = start(project)
    sandbox.run("sed -i 's/^line 2$/agent/' src/main.js")
    project.write("src/main.js", LINES.replace("line 29\n", "user\n"))
    apply(project)
    merged = LINES.replace("line 29\n", "user\n").replace("line 2\n", "agent\n")
    assert project.read("src/main.js") == merged


@one_mode
def test_conflicts_are_left_alone_unless_forced(project):
    sandbox = start(project)
    sandbox.run("echo agent | tee README both new src/lib/only.js; rm src/main.js")
    project.write_all({"README": "user\n", "both": "user\n", "src/main.js": "user\n"})
    project.delete("src/lib")
    before = project.snapshot()

    conflicts = ["README", "both", "src/lib/only.js", "src/main.js"]
    assert apply(project, code=1) == {"added": ["new"], "conflict": conflicts}
    assert project.snapshot() == {**before, "new": ("-rw-r--r--", b"agent\n")}

    sandbox.run("echo merged > both; rm /var/lib/paddock/theirs/both")
    assert apply(project, "both") == {"modified": ["both"]}
    apply(project, "--force")
    assert [project.read(name) for name in conflicts[:3]] == ["agent\n", "merged\n", "agent\n"]
    assert not project.exists("src/main.js")
    assert not sandbox.exec("true").get("conflicts")


@one_mode
def test_paths_choose_what_is_applied(project):
    sandbox = start(project)
    sandbox.run("echo agent | tee README src/main.js src/lib/only.js src/library")
    assert apply(project, "lib", cwd=project.path / "src") == {"modified": ["src/lib/only.js"]}
    assert apply(project, "--workspace", project.path, "README", cwd="/") == {
        "modified": ["README"]
    }
    assert "neither in the project nor" in project.run("apply", "src/mian.js").stderr
    assert "outside the project" in project.run("apply", "../x").stderr
    assert project.read("src/main.js") == LINES


@one_mode
def test_modes_and_attributes_are_kept(project):
    project.write("private", "1\n", mode=0o600)
    project.write("script", "1\n", mode=0o640)
    project.write("tool", "1\n", mode=0o4750)
    os.setxattr(project.path / "private", "user.note", b"kept")
    outside = project.scratch / "hard link"
    os.link(project.path / "private", outside)
    start(project).run("echo 2 | tee private tool; chmod +x script")
    apply(project)
    after = project.snapshot()
    modes = [after[name][0] for name in ("private", "script", "tool")]
    assert modes == ["-rw-------", "-rwxr-x---", "-rwxr-x---"]
    assert os.getxattr(project.path / "private", "user.note") == b"kept"
    assert outside.read_text() == "1\n"


@one_mode
def test_odd_names_and_large_files(project):
    names = ["a b/é ü", "new\nline", "-rf", "x" * 255, "\x1b[2J", os.fsdecode(b"\xff")]
    sandbox = Sandbox.create(project.connect())  # no repository
    for name in names:
        escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(name))
        sandbox.run(f"mkdir -p 'a b'; echo hi > \"./$(printf -- '{escaped}')\"")
    sandbox.run("seq 1000000 > large")
    assert "\x1b" not in project.succeed("apply")
    assert [project.read(name) for name in names] == ["hi\n"] * len(names)
    assert project.read("large") == "".join(f"{n}\n" for n in range(1, 1000001))
    assert apply(project) == {}


@one_mode
def test_files_and_folders_trade_places(project):
    project.mkdir("empty")
    project.mkdir("src/lib/hollow")
    sandbox = start(project)
    sandbox.run("rm -r README src empty; mkdir README; echo 1 | tee README/inner src empty")
    assert "conflict" not in apply(project)
    assert [project.read(name) for name in ("README/inner", "src", "empty")] == ["1\n"] * 3
    assert apply(project) == {}


@one_mode
def test_a_folder_with_files_of_the_user_stays(project):
    project.write("src/lib/.env", "SECRET=2\n")
    start(project).run("rm -r src/lib; echo file > src/lib")
    assert apply(project, "--force", code=1)["conflict"] == ["src/lib"]
    assert project.read("src/lib/.env") == "SECRET=2\n"


@one_mode
def test_a_file_that_cannot_be_written_fails_alone(project):
    sandbox = start(project)
    sandbox.run("echo agent | tee README src/lib/only.js src/main.js")
    (project.path / "src/lib").chmod(0o555)
    assert apply(project, code=1) == {
        "modified": ["README", "src/main.js"],
        "failed": ["src/lib/only.js"],
    }
    (project.path / "src/lib").chmod(0o755)
    assert apply(project) == {"modified": ["src/lib/only.js"]}


@one_mode
def test_an_interrupted_apply_can_be_run_again(project):
    names = [f"many/{number:03}" for number in range(300)]
    project.write_all({name: "old\n" for name in names})
    start(project).run('for name in many/*; do seq 20000 > "$name"; done')
    new = "".join(f"{number}\n" for number in range(1, 20001))

    for watched in names[0:200:50]:
        process = project.popen("apply", stdout=subprocess.DEVNULL)
        while process.poll() is None and project.read(watched) != new:
            pass
        process.kill()
        process.wait()
        assert {project.read(name) for name in names} <= {"old\n", new}
    assert "conflict" not in apply(project)
    assert {project.read(name) for name in names} == {new}
    assert not leftovers(project)

    while project.run("apply", "--undo").returncode == 0:
        pass
    assert {project.read(name) for name in names} == {"old\n"}


@one_mode
def test_applies_wait_for_each_other(project):
    sandboxes = [start(project), Sandbox.create(project.connect())]
    sandboxes[0].run("sed -i 's/^line 2$/first/' src/main.js")
    sandboxes[1].run("sed -i 's/^line 29$/second/' src/main.js")

    def has_lock_open(process):
        fds = f"/proc/{process.pid}/fd"
        return any(os.path.realpath(f"{fds}/{fd}").endswith("/lock") for fd in os.listdir(fds))

    folder = os.open(project.path, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    processes = [project.popen("apply", "--sandbox", sandbox.id) for sandbox in sandboxes]
    eventually(lambda: all(map(has_lock_open, processes)))
    assert project.read("src/main.js") == LINES
    os.close(folder)
    assert [process.wait(HANG_SECONDS) for process in processes] == [0, 0]
    assert {"first", "second"} <= set(project.read("src/main.js").split())


@pytest.mark.modes("system")
def test_a_user_of_the_system_service_applies_and_undoes(new_instance):
    instance = new_instance({"socket_group": str(GROUP)})
    instance.status()
    with closing(Project(instance, user=ALICE)) as project:
        start(project).run("echo agent | tee README new")
        apply(project)
        assert (project.path / "new").stat().st_uid == ALICE["uid"]
        assert (project.home / ".local/state/paddock/applied").stat().st_mode & 0o777 == 0o700
        apply(project, "--undo")
        assert project.read("README") == "Read me\n"


def test_the_tool_needs_the_flag(project):
    sandbox = start(project)
    sandbox.run("echo agent > README")
    assert "paddock apply" in str(sandbox.fail("workspace_apply"))
    assert project.read("README") == "Read me\n"


def test_the_tool_applies_what_needs_no_insisting(project):
    sandbox = start(project, "--allow-apply")
    sandbox.run("echo agent | tee README new .envrc src/main.js; rm src/lib/only.js")
    project.write("src/main.js", "user\n")

    first = sandbox.call("workspace_apply", paths=["/workspace/new"])
    assert first["changes"] == [{"path": "new", "kind": "added"}]
    result = sandbox.result("workspace_apply")
    rest = result["structuredContent"]
    assert rest["changes"] == [
        {"path": "README", "kind": "modified"},
        {"path": "src/lib/only.js", "kind": "deleted"},
    ]
    assert (rest["total"], rest["conflicts"], rest["held"]) == (2, ["src/main.js"], [".envrc"])
    assert listing(result["content"][0]["text"])["held"] == [".envrc"]
    assert project.read("README") == "agent\n" and not project.exists(".envrc")
    assert "outside the project" in str(sandbox.fail("workspace_apply", paths=["../etc"]))

    apply(project, "--undo")
    assert project.read("README") == "Read me\n"


@pytest.mark.parametrize("cleanup", ["git reset -q --hard; git clean -fdq", "git stash -qu"])
def test_a_cleanup_in_the_sandbox_does_not_pass_for_a_change(project, cleanup):
    sandbox = start(project)
    project.write_all({"README": "Unfinished\n", "notes": "Mine\n"})
    sandbox.run("echo more >> README")
    apply(project)
    sandbox.run(cleanup)

    assert "# deleted   notes: what it has here is not committed" in project.succeed("diff")
    assert apply(project, "README", code=1) == {"conflict": ["README"]}
    assert project.read("README") == "Unfinished\nmore\n"
    assert "undoes the uncommitted changes" in project.succeed("apply", "--force", "README")
    assert project.read("README") == "Read me\n"


def test_the_agent_can_take_its_own_applied_work_back(project):
    sandbox = start(project, "--allow-apply")
    for _ in range(2):
        sandbox.run("echo more | tee -a README scratch")
        sandbox.call("workspace_apply")
    sandbox.run("git checkout -q README; rm scratch")
    assert project.succeed("apply").startswith("modified  README\ndeleted   scratch\n")


def test_naming_an_ignored_path_is_an_error(project):
    start(project).run("mkdir build; touch build/out")
    for name in ("build", "build/out", ".env"):
        done = project.run("apply", name)
        assert done.returncode == 1 and f"git ignores {name}" in done.stderr


def test_work_can_be_applied_to_a_project_that_has_moved(project):
    sandbox = start(project)
    sandbox.run("echo work > new")
    with closing(project.sibling("other")) as other:
        assert other.run("apply", "--workspace", ".", "--sandbox", sandbox.id).returncode == 1

    project.path = project.path.rename(project.path.with_name("moved"))
    assert "--sandbox NAME" in project.run("apply").stderr
    assert "new place with --workspace" in project.run("apply", "--sandbox", sandbox.id).stderr
    assert apply(project, "--workspace", ".", "--sandbox", sandbox.id) == {"added": ["new"]}
    assert project.read("new") == "work\n"
