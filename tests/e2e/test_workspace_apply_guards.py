"""What an apply holds back, skips, and never writes through."""

import pytest
from harness import Edge, Sandbox
from harness.applying import FILES, apply, start

pytestmark = pytest.mark.modes("rootless")


def write_each(sandbox, names):
    for name in names:
        sandbox.run(f"mkdir -p \"$(dirname '{name}')\"; echo agent > '{name}'")


def test_files_that_the_host_would_run_take_insisting(project):
    names = """
        .claude/settings.json .codex/config.toml .cursor/mcp.json .devcontainer/devcontainer.json
        .envrc .gemini/settings.json .git/hooks/pre-commit .husky/pre-push .mcp.json
        .vscode/tasks.json opencode.json src/.VSCode/settings.json
    """.split()
    write_each(start(project), [*names, "plain"])
    assert apply(project, "--force") == {"added": ["plain"], "held": names}
    assert not any(map(project.exists, names))

    assert apply(project, "--insist", ".envrc") == {"added": [".envrc"]}
    apply(project, "--insist")
    assert {project.read(name) for name in names} == {"agent\n"}
    assert apply(project) == {}


def test_what_git_config_and_links_lead_to_is_held(project):
    project.commit({"tools/lint": "1\n", "tools/clean": "1\n", "conf/editor/tasks.json": "{}\n"})
    project.git("config", "core.hooksPath", "ci/hooks")
    project.git("config", "include.path", "../shared.cfg")
    project.git("config", "filter.tidy.clean", "sh ./tools/clean %f")
    project.link(".git/hooks/pre-push", "../../tools/lint")
    project.link(".vscode", "conf/editor")
    held = "ci/hooks/pre-commit conf/editor/tasks.json shared.cfg tools/clean tools/lint".split()
    write_each(start(project), [*held, "ci/other", "tools/other"])
    assert apply(project) == {"added": ["ci/other", "tools/other"], "held": held}


def test_git_config_only_gains_settings(project):
    project.commit()
    project.git("remote", "add", "origin", "https://user:token@example.org/repo")
    sandbox = start(project)
    before = project.read(".git/config")
    sandbox.run("printf '[alias]\\n\\tst = status\\n' >> .git/config")
    assert apply(project) == {"held": [".git/config"]}
    assert project.read(".git/config") == before

    assert apply(project, "--insist") == {"modified": [".git/config"]}
    assert project.read(".git/config") == before + '[alias]\n\tst = "status"\n'
    assert apply(project) == {}


def test_no_other_git_folder_is_written(project):
    sandbox = start(project)
    before = project.snapshot(git=True)
    write_each(sandbox, ["sub/.git/config", "other/.GIT/hooks/x", "third/.git", ".git/info/x"])
    apply(project, "--insist", "--force")
    assert project.snapshot(git=True) == before

    write_each(sandbox, ["bare/HEAD", "bare/config"])
    assert apply(project)["held"] == ["bare/HEAD"]


def test_a_folder_does_not_become_a_repository(project):
    write_each(Sandbox.create(project.connect()), [".git/config", ".git/hooks/post-checkout"])
    assert apply(project, "--insist") == {"skipped": [".git/config", ".git/hooks/post-checkout"]}
    assert project.snapshot(git=True) == {}


def test_links_that_leave_the_project_are_held(project):
    project.link("data", project.home)
    sandbox = start(project)
    sandbox.run("ln -s /etc absolute; ln -s ../.. src/up; ln -s . here; ln -s here/.. round")
    sandbox.run("ln -s data/.gitconfig via")
    assert apply(project) == {"added": ["here"], "held": ["absolute", "round", "src/up", "via"]}


def test_nothing_is_written_through_a_link(project):
    outside = project.mkdir(project.scratch / "outside")
    project.write(outside / "only.js", "outside\n")
    project.link("out", outside)
    project.link("pointer", outside / "only.js")
    sandbox = start(project)
    sandbox.run("rm out pointer; mkdir out; echo agent | tee pointer out/only.js src/lib/only.js")
    project.delete("src/lib")
    project.link("src/lib", outside)

    assert "src/lib/only.js" in apply(project, "--force", "--insist", code=1)["conflict"]
    assert project.read("pointer") == project.read("out/only.js") == "agent\n"
    assert [path.read_text() for path in outside.iterdir()] == ["outside\n"]


def test_ignored_files_are_skipped(project):
    project.write("build/tracked", "1\n")
    project.commit()
    sandbox = start(project, "--include", ".env")
    sandbox.run(": > .gitignore; echo agent | tee .env build/out build/tracked")
    assert apply(project, "--force", "--insist", ".env", "build") == {
        "modified": ["build/tracked"],
        "skipped": [".env", "build/out"],
    }
    assert project.read(".env") == "SECRET=1\n"


def test_a_sandbox_cannot_have_a_secret_pulled_in(project):
    sandbox = start(project, "--allow-apply")
    sandbox.run("echo '!.env' >> .gitignore; echo '*.log' > src/.gitignore")
    result = sandbox.call("workspace_apply")
    assert (result["total"], result["held"]) == (1, [".gitignore"])
    assert project.read(".gitignore") == FILES[".gitignore"]
    sandbox.run("test ! -e .env")


def test_no_kind_of_ignored_file_is_uncovered(project):
    inner = project.mkdir("inner")
    project.write("inner/.gitignore", ".env\n")
    project.git("-C", inner, "init", "-q")
    project.write("inner/.git/info/exclude", "key\n")
    project.write("local-rules", "*.pem\n")
    project.write("odd/.gitignore", b"\xe9\n")
    project.write("src/.gitignore", "included\n")
    for name in ("inner/.env", "inner/deep/key", "a.pem", "odd/\udce9", "src/included"):
        project.write(name, "sk_live")
    project.write("inner/deep/code", "1\n")
    project.git("-C", inner, "commit", "-q", "--allow-empty", "-m", "Start")
    project.git("init", "-q")
    project.git("config", "core.excludesFile", "local-rules")

    sandbox = start(project, "--include", "src/included")
    sandbox.run("truncate -s 0 inner/.gitignore local-rules odd/.gitignore src/.gitignore")
    sandbox.run("echo '!key' | tee inner/deep/.gitignore > src/.GITIGNORE")
    assert list(apply(project)) == ["held"]
    assert sandbox.run("grep -rl sk_live .") == "./src/included\n"


def test_rules_do_not_rest_on_another_file_of_the_same_apply(project):
    project.write_all({"src/.gitignore": "key\n", "src/lib/key": "sk_live"})
    start(project).run("mv src/.gitignore src/lib/")
    assert apply(project) == {"added": ["src/lib/.gitignore"], "held": ["src/.gitignore"]}
    assert apply(project) == {"deleted": ["src/.gitignore"]}


def test_sparse_files_do_not_fill_the_disk(project):
    Sandbox.create(project.connect()).run("truncate -s 1000K $(seq 30)")
    script = 'mount -t tmpfs -o size=16M tmpfs "$PWD" && cd "$PWD" && "$0" apply; du -sm >&2'
    done = project.run("-rm", "sh", "-c", script, project.instance.program, program="unshare")
    assert "No space left" in done.stdout and 1 < int(done.stderr.split()[0]) <= 8


def test_special_files_are_skipped(project):
    start(project).run("rm README; mkfifo README pipe; echo 1 > .paddock-apply-0123456789abcdef")
    before = project.snapshot()
    assert "README" in apply(project)["skipped"]
    assert project.snapshot() == before


def test_bases_from_another_time_lose_nothing(project):
    sandbox = start(project)
    project.write("README", "user\n")
    # The bases now vouch for an edit that the sandbox's file lacks.
    sandbox.run("echo agent > README")
    apply(project)
    apply(project, "--undo")
    assert project.read("README") == "user\n"

    sandbox.run("find /var/lib/paddock -type f -exec sh -c 'echo junk > \"$0\"' {} ';'")
    assert apply(project, code=1) == {"conflict": ["README"]}
    assert project.read("README") == "user\n"


def test_paddocks_own_folder_neither_goes_in_nor_is_written(project):
    done = project.run("mcp", "--workspace", project.instance.home)
    assert done.returncode == 1 and "Paddock's own" in done.stderr

    edge = Edge(project.instance)
    env = {"PADDOCK_URL": edge.url, "PADDOCK_TOKEN": edge.token("own-folder")}
    env["PADDOCK_HOME"] = str(project.write(".paddock/config.json", "{}").parent)
    sandbox = Sandbox.create(project.connect(env=env))
    sandbox.run("mkdir .paddock && touch .paddock/config.json .paddock/new")
    assert apply(project, "--insist", "--force", env=env) == {
        "skipped": [".paddock/config.json", ".paddock/new"]
    }
    sandbox.call("sandbox_delete", force=True)
