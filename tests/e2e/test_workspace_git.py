"""The git folder that a sandbox gets, how it follows the user's, and `paddock fetch`."""

import os

import pytest
from harness import Sandbox

STATUS = "status --porcelain=v2 --branch --untracked-files=all"


def start(project, **arguments):
    return Sandbox.create(project.connect("--toolchain", "none"), **arguments)


def assert_same(project, sandbox, folder="."):
    for command in (STATUS, "log --all --format=%H", "diff --cached", "for-each-ref"):
        assert sandbox.run(f"git -C {folder} {command}") == project.git(
            "-C", folder, *command.split()
        )
    sandbox.run(f"git -C {folder} fsck --no-dangling")


def agent_commit(sandbox, name):
    sandbox.run(f"echo {name} > {name}; git add {name}; git commit -qm {name}")
    return head(sandbox)


def head(sandbox, name="HEAD"):
    return sandbox.run(f"git rev-parse {name}").strip()


def rev(project, name):
    return project.git("rev-parse", name).strip()


def refused_fetch(project, *flags):
    """The message of a fetch that must fail, and change no ref."""
    before = project.git("for-each-ref")
    done = project.run("fetch", *flags)
    assert done.returncode == 1, done
    assert project.git("for-each-ref") == before
    return done.stderr


@pytest.fixture
def origin(project):
    """Another repository of the user's, with three commits."""
    origin = project.sibling("origin")
    for number in range(3):
        origin.commit({"a": str(number), "sub/b": "b"})
    origin.git("config", "uploadpack.allowFilter", "true")
    yield origin
    origin.close()


@pytest.mark.core
def test_status_history_and_identity_are_the_users(project):
    project.commit({"a": "1", "b": "1", "c": "1"})
    project.git("tag", "-a", "v1", "-m", "One")
    project.git("branch", "feature/x")
    project.git("gc", "-q")
    project.commit({"a": "2"})
    project.write_all({"a": "staged", "new": "", "intended": "i"})
    project.git("add", "a")
    project.git("add", "-N", "intended")
    project.git("mv", "b", "renamed")
    project.write_all({"a": "edited again"})
    project.delete("c")

    sandbox = start(project)
    assert_same(project, sandbox)
    agent_commit(sandbox, "d")
    assert sandbox.run("git log -1 --format='%an %ae'") == "A User user@example.org\n"


def test_credentials_hooks_and_unreachable_objects_stay_out(project):
    project.commit({"a": "", ".gitignore": ".env\n"})
    project.commit({"slip": "SECRET1"}, "SECRET2")
    project.git("reset", "-q", "--hard", "HEAD~")
    project.write(".env", "SECRET3")
    project.git("stash", "-q", "--all")
    project.write(".git/hooks/pre-commit", "#!/bin/sh\necho SECRET4", mode=0o755)
    project.write(project.home / "more", '[remote "included"]\nurl = https://SECRET5@example.org/i')
    settings = {
        "remote.origin.url": "https://me:SECRET6@example.org/a.git?token=SECRET7",
        "remote.ssh.url": "git@example.org:b.git",
        "remote.odd.url": "https://me:SECRET8/x@example.org/c",
        "remote.helper.url": "ext::run SECRET9",
        "branch.main.remote": "https://SECRET10@example.org/d",
        "http.https://example.org/.extraheader": "Authorization: SECRET11",
        "credential.helper": "!echo password=SECRET12",
        "url.https://SECRET13@example.org/.insteadOf": "short:",
        "alias.leak": "!echo SECRET14",
        "include.path": str(project.home / "more"),
    }
    for key, value in settings.items():
        project.git("config", key, value)

    client = project.connect("--toolchain", "none")
    first = client.call("sandbox_create")
    assert first["left_out"] == ["credentials in .git/config", ".git/hooks/"]
    sandbox = Sandbox(client, first["sandbox"])
    assert sandbox.exec("grep -rs SECRET . /var/lib/paddock")["stdout"] == ""
    assert sandbox.exec("git cat-file --batch-all-objects --batch | grep -a SECRET")["stdout"] == ""
    assert sandbox.run("git config --get-regexp '^(remote|include|alias)'").splitlines() == [
        "remote.origin.url https://example.org/a.git",
        "remote.ssh.url git@example.org:b.git",
        "remote.included.url https://example.org/i",
    ]


def test_reading_a_repository_runs_nothing_that_it_configures(project):
    project.commit({"a": ""})
    script = project.write(project.home / "run", f"#!/bin/sh\n: >{project.home}/ran\n", mode=0o755)
    project.git("config", "core.fsmonitor", script)
    project.link(".git/hooks/reference-transaction", script)
    agent_commit(start(project), "b")
    project.succeed("fetch")
    assert not (project.home / "ran").exists()


@pytest.mark.parametrize(
    "flags",
    ["--shared", "--depth=1", "--filter=blob:none", "--filter=tree:0", "--sparse"]
    + ["--config=core.splitIndex=true", "--separate-git-dir=../elsewhere"],
)
def test_clones_of_every_kind(project, origin, flags):
    project.git(
        "clone", "-q", flags, origin.path if flags == "--shared" else f"file://{origin.path}", "."
    )
    sandbox = start(project, name="box")
    assert_same(project, sandbox)
    project.commit({"c": ""})
    assert_same(project, sandbox)
    commit = agent_commit(sandbox, "d")
    project.succeed("fetch")
    assert rev(project, "paddock/box") == commit
    project.git("fsck")


def test_a_shallow_clone_that_gets_deeper(project, origin):
    project.git("clone", "-q", "--depth=1", f"file://{origin.path}", ".")
    sandbox = start(project)
    project.git("fetch", "-q", "--unshallow")
    assert_same(project, sandbox)
    assert sandbox.run("git rev-list --count HEAD") == "3\n"


def test_a_worktree(project, origin):
    origin.git("worktree", "add", "-q", "-b", "side", project.path)
    project.write("a", "edited")
    sandbox = start(project, name="box")
    assert_same(project, sandbox)
    project.commit()
    assert_same(project, sandbox)

    commit = agent_commit(sandbox, "c")
    assert "checked out" in refused_fetch(project, "--branch", "main")
    project.succeed("fetch")
    assert rev(origin, "paddock/box") == commit


def test_submodules_and_nested_repositories(project, origin):
    project.commit({".gitignore": "*.log\n"})
    project.git("submodule", "add", "-q", origin.path, "libs/one")
    project.commit()
    project.git("clone", "-q", origin.path, "nested")
    project.write_all({"libs/one/a": "edited", "libs/one/own.log": "its rules allow it"})
    sandbox = start(project)
    for folder in (".", "libs/one", "nested"):
        assert_same(project, sandbox, folder)

    project.git("-C", "libs/one", "commit", "-qam", "Inside")
    for folder in (".", "libs/one"):
        assert_same(project, sandbox, folder)


@pytest.mark.parametrize("format", ["sha1", "sha256"])
def test_a_repository_that_is_made_later_and_has_no_commit(project, format):
    project.write("a", "")
    sandbox = start(project)
    project.git("init", "-q", f"--object-format={format}")
    assert_same(project, sandbox)
    assert "has no commit" in refused_fetch(project)
    project.git("add", "a")
    assert_same(project, sandbox)
    project.commit()
    assert_same(project, sandbox)
    commit = agent_commit(sandbox, "b")
    project.succeed("fetch", "--branch", "work")
    assert rev(project, "work") == commit


def test_a_broken_repository_gives_its_files_and_a_warning(project):
    project.commit({"a": "1"})
    project.write(".git/index", "not an index, though long enough to be taken for one")
    client = project.connect("--toolchain", "none")
    first = client.call("sandbox_create")
    assert "no git history" in str(first["warnings"])
    sandbox = Sandbox(client, first["sandbox"])
    assert sandbox.run("ls -A") == "a\n"
    project.delete(".git/index")
    project.git("reset", "-q")
    assert_same(project, sandbox)


def test_the_sandbox_follows_commits_switches_and_deletions(project):
    project.commit({"a": "1"})
    sandbox = start(project)
    project.commit({"a": "2"})
    assert sandbox.exec("true")["moved_head"]
    for command in (
        "checkout -qb topic",
        "commit -q --amend -m Other",
        "checkout -q --detach main~",
        "branch -qD topic",
        "checkout -qb topic/below main",
        "tag v1",
        "pack-refs --all",
        "reset -q HEAD~",
    ):
        project.git(*command.split())
        assert_same(project, sandbox)
    assert_same(project, start(project))


def test_a_commit_sends_only_what_is_new(project):
    project.commit({"large": os.urandom(1 << 20)})
    sandbox = start(project)
    for number in range(3):
        project.write("a", str(number))
        project.git("add", "a")
        sandbox.run("true")
        project.commit()
        sandbox.run("git gc -q")
    assert int(sandbox.run("cat .git/objects/pack/*.pack | wc -c")) < 1.1 * (1 << 20)
    assert_same(project, sandbox)


def test_what_the_agent_has_staged_outlasts_the_users_git_status(project):
    project.commit({"a": "1"})
    sandbox = start(project)
    sandbox.run("echo b > b; git add b")
    project.write("a", "1")
    project.git("status")
    project.git("tag", "v1")
    assert sandbox.run("git status -s; git tag") == "A  b\nv1\n"


@pytest.mark.parametrize("then", ["true", "git pack-refs --all"])
def test_the_agents_commits_stay_when_the_user_commits(project, then):
    project.commit({"a": "1"})
    sandbox = start(project)
    commit = agent_commit(sandbox, "b")
    sandbox.run(then)
    users = project.commit({"a": "2"})
    assert (head(sandbox), head(sandbox, "host/main")) == (commit, users)
    assert sandbox.run("cat a") == "2"

    project.git("checkout", "-qb", "topic")
    assert sandbox.run("git branch --show-current") == "main\n"
    project.git("branch", "-qD", "main")
    assert head(sandbox) == commit


def test_the_agents_own_branch_stays_checked_out(project):
    first = project.commit({"a": "1"})
    sandbox = start(project)
    sandbox.run("git checkout -qb fix")
    users = project.commit({"a": "2"})
    assert (head(sandbox), head(sandbox, "main")) == (first, users)


def test_a_rollback_takes_the_git_folder_along_and_the_next_call_catches_up(project):
    project.commit({"a": "1"})
    sandbox = start(project)
    project.commit({"a": "2"})
    agent_commit(sandbox, "b")
    sandbox.call("sandbox_rollback", step=0)
    assert_same(project, sandbox)


@pytest.mark.core
def test_fetch_makes_a_branch_and_touches_nothing_else(project):
    project.commit({"a": "1"})
    sandbox = start(project, name="box")
    assert "no new commits" in project.succeed("fetch")
    agent_commit(sandbox, "b")
    commit = agent_commit(sandbox, "c")
    users = project.commit({"a": "2"})
    before = project.snapshot(), project.git(*STATUS.split())

    assert "Fetched 2 commits from box to the branch paddock/box" in project.succeed("fetch")
    assert (rev(project, "paddock/box"), rev(project, "main")) == (commit, users)
    assert (project.snapshot(), project.git(*STATUS.split())) == before
    assert "no new commits" in project.succeed("fetch")

    commit = agent_commit(sandbox, "d")
    assert "Fetched 1 commit " in project.succeed("fetch")
    assert rev(project, "paddock/box") == commit

    project.git("merge", "-q", "--no-edit", "paddock/box")
    assert_same(project, sandbox)
    assert sandbox.run("ls .git | grep -c paddock-fetch || true") == "0\n"


def test_fetched_commits_are_no_unapplied_work(project):
    project.commit({"a": "1"})
    sandbox = start(project)
    sandbox.run("git commit -q --allow-empty -m Work")
    assert "fetch" in str(sandbox.fail("sandbox_delete"))
    project.succeed("fetch")
    sandbox.call("sandbox_delete")


def test_fetch_loses_no_commit_of_the_users(project):
    project.commit({"a": "1"})
    sandbox = start(project, name="box")
    agent_commit(sandbox, "b")
    project.succeed("fetch")
    sandbox.run("git commit -q --amend -m Other")
    assert "has commits that the sandbox's lack" in refused_fetch(project)
    assert "checked out" in refused_fetch(project, "--branch", "main")
    assert "allows no branch" in refused_fetch(project, "--branch", "a..b")
    project.git("symbolic-ref", "refs/heads/alias", "refs/heads/main")
    assert "stands for" in refused_fetch(project, "--branch", "alias")
    project.succeed("fetch", "--branch", "second")
    assert rev(project, "second") == head(sandbox)


def test_fetch_names_other_branches_and_takes_them(project):
    project.commit({"a": "1"})
    sandbox = start(project)
    sandbox.run("git checkout -qb idea")
    commit = agent_commit(sandbox, "b")
    sandbox.run("git checkout -q main")
    assert "\n  idea\n" in project.succeed("fetch")
    assert "no commit at typo" in refused_fetch(project, "--from", "typo")
    project.succeed("fetch", "--from", "idea", "--branch", "idea")
    assert rev(project, "idea") == commit


def test_fetch_refuses_malformed_and_oversized_commits(project):
    project.commit({"a": "1"})
    sandbox = start(project)
    objects = project.git("count-objects", "-v")
    sandbox.run(
        "tree=$(printf '100644 blob %s\t.GIT\n' $(git rev-parse HEAD:a) | git mktree);"
        "git branch malformed $(git commit-tree -p HEAD -m Bad $tree)"
    )
    assert "hasDotgit" in refused_fetch(project, "--from", "malformed")
    for source in ("zero", "urandom"):
        sandbox.run(f"head -c 2M /dev/{source} > large; git add large; git commit -qm Large")
        assert "raise --max-mb" in refused_fetch(project, "--max-mb", "1")
    assert project.git("count-objects", "-v") == objects


def test_fetch_needs_a_repository(project):
    start(project)
    done = project.run("fetch")
    assert done.returncode == 1 and "paddock apply" in done.stderr


@pytest.mark.parametrize("by", ["file", "link"])
def test_a_git_folder_of_another_name_stays_out(project, by):
    project.commit({"a.txt": "a\n"})
    project.git("remote", "add", "origin", "https://user:sk_live@example.org/repo")
    (project.path / ".git").rename(project.path / ".bare")
    if by == "file":
        project.write(".git", "gitdir: ./.bare\n")
    else:
        project.link(".git", ".bare")
    assert start(project).run("git ls-files; ls -A; grep -rl sk_live . || true").split() == [
        "a.txt",
        ".git",
        "a.txt",
    ]


def test_an_inner_repository_has_its_own_rules_for_new_files(project):
    project.commit({".gitignore": "lib/\n"})
    project.write("inner/lib/old.js", "old\n")
    project.git("-C", "inner", "init", "-q")
    project.write("inner/.git/info/exclude", "*.log\n")
    sandbox = start(project)
    sandbox.run("echo new | tee inner/lib/new.js inner/lib/run.log")
    assert "1 file (inner/lib/new.js)" in sandbox.fail("sandbox_delete").text
    project.succeed("apply")
    assert project.read("inner/lib/new.js") == "new\n"


@pytest.mark.parametrize("version", ["2", "4"])
def test_what_the_agent_has_staged_outlasts_the_users_git_add(project, version):
    project.commit({"a": "1", "dir/b": "1", "dir/c": "1"})
    sandbox = start(project)
    sandbox.run(f"touch a; git update-index --index-version {version}; git status")
    project.write("dir/b", "2")
    project.git("add", "dir/b")
    done = sandbox.exec("echo 2 > a; git add a; git diff --cached --name-only")
    assert (done["stdout"], "warnings" in done) == ("a\ndir/b\n", False)

    project.write("dir/c", "2")
    project.git("add", "dir/c")
    done = sandbox.exec("git status -s")
    assert done["stdout"] == "M  a\nM  dir/b\n M dir/c\n" and "is kept" in done["warnings"][0]

    project.commit()
    done = sandbox.exec("git status -s")
    assert done["stdout"] == " M a\n" and "`git add` again" in done["warnings"][0]


@pytest.mark.parametrize("way", ["git commit -qam All; git merge -q --no-edit", "git reset -q"])
def test_the_agent_is_told_once_how_to_join_the_users_commits(project, way):
    project.commit({"a": "1"})
    sandbox = start(project)
    agent_commit(sandbox, "b")
    users = project.commit({"a": "2"})[:12]
    project.succeed("diff")
    (warning,) = sandbox.exec("true")["warnings"]
    assert f"git merge {users}" in warning and f"git reset {users}" in warning

    project.git("tag", "v1")
    assert "warnings" not in sandbox.exec("true")
    assert sandbox.run(f"{way} {users} >&2; cat a b; git diff {users} -- a") == "2b\n"


def test_commits_in_submodules_are_work_and_are_fetched(project, origin):
    project.commit()
    for name in ("one", "idle"):
        project.git("submodule", "add", "-q", origin.path, name)
    project.commit()
    sandbox = start(project, name="box")
    inner = sandbox.run("cd one; echo x > a; git commit -qam In; git rev-parse HEAD").strip()
    project.succeed("apply")
    assert "paddock fetch" in sandbox.fail("sandbox_delete").text

    sandbox.run("git commit -qam Out; git -C one checkout -qb side; git -C one checkout -q main")
    told = project.succeed("fetch")
    assert "In one:" in told and "idle" not in told
    assert project.git("-C", "one", "rev-parse", "paddock/box").strip() == inner
    assert rev(project, "paddock/box:one") == inner

    sandbox.run(
        "cd one; git checkout -q side; git commit -q --allow-empty -m Side; git checkout -q -"
    )
    assert "  side\n" in project.succeed("fetch")
    project.succeed("fetch", "--from", "side", "--branch", "side", cwd=project.path / "one")
    sandbox.call("sandbox_delete")
