"""Which sandboxes get a workspace, how they come by it, and what keeps their work."""

import json
from contextlib import closing

import pytest
from harness import Edge, Project, Sandbox, eventually
from harness.archives import archive, state
from harness.instance import ALICE, BOB, GROUP
from harness.remote import remote_env, remote_url

TWO_SECONDS = 2 / 60


@pytest.fixture(autouse=True)
def files(project):
    project.commit({"a.txt": "a\n", ".gitignore": ".env\nout/\n"})
    project.write(".env", "SECRET=1\n")


def names(client):
    return [entry["name"] for entry in client.call("sandbox_list")["sandboxes"]]


def test_each_project_has_a_default_sandbox_that_its_connections_share(instance, project):
    first = project.connect()
    calls = [first.begin("exec", command=f"touch made{number}") for number in range(4)]
    (sandbox,) = {call.value()["sandbox"] for call in calls}

    done = project.connect().call("exec", command="ls made*")
    assert (done["sandbox"], len(done["stdout"].split())) == (sandbox, 4)
    assert (done["workspace"], ".env" in done["left_out"]) == (str(project.path), True)
    assert instance.connect().call("exec", command="ls")["stdout"] == ""
    with closing(project.sibling("Mon projét (2)")) as other:
        assert other.connect().call("exec", command="ls")["stdout"] == ""
    assert [name.rsplit("-", 1)[0] for name in names(first)] == [
        "project",
        "default",
        "Mon-proj-t-2",
    ]


def test_a_sandbox_is_used_only_once_it_has_the_project(client, project):
    agent = project.connect()
    sandbox = Sandbox(client, agent.call("sandbox_info")["sandbox"])
    assert "has yet to get its copy" in sandbox.fail("exec", command="true").text
    assert sandbox.fail("sandbox_fork").code == "conflict"
    (fork,) = agent.call("sandbox_fork")["sandboxes"]
    assert Sandbox(client, fork).run("cat a.txt") == sandbox.run("cat a.txt") == "a\n"


def test_the_model_is_told_of_the_workspace(instance, project):
    def instructions(client):
        return client.request("server/discover")["instructions"]

    assert "paddock apply" in instructions(project.connect())
    assert "paddock apply" not in instructions(instance.connect())
    assert "--workspace" in instance.connect().fail("workspace_apply").text

    error = project.connect().fail("file_read", path=".env")
    assert error.code == "not_found" and "Left out: .env" in error.text


def test_limits_suit_a_build_within_the_policy(project):
    limits = Sandbox.create(project.connect()).info()["limits"]
    assert (limits["memory_mb"], limits["disk_mb"], limits["pids"]) == (4096, 10240, 4096)
    policy = project.write(project.home / "small.json", json.dumps({"limits": {"memory_mb": 512}}))
    assert Sandbox.create(project.connect("--policy", policy)).info()["limits"]["memory_mb"] == 512


@pytest.mark.storage
def test_a_later_sandbox_starts_from_the_base_and_has_nothing_of_the_first(project):
    written = "stat -c %y /var/lib/paddock/bases"
    first = Sandbox.create(project.connect("--include", ".env"))
    first.run("cat .env && echo changed > a.txt && touch /tmp/mine")

    client = project.connect()
    second = Sandbox.create(client)
    assert second.run("cat a.txt; ls -A /tmp; ls -A") == "a\n.git\n.gitignore\na.txt\n"
    assert second.run("grep -rl SECRET /workspace /var/lib/paddock || true") == ""
    assert Sandbox.create(client).run(written) == second.run(written)

    project.write("a.txt", "newer\n")
    third = Sandbox.create(client)
    third.run("rm a.txt")
    third.call("sandbox_rollback", step=0)
    assert Sandbox(project.instance.connect(), third.id).run("cat a.txt") == "newer\n"
    assert client.call("catalog")["snapshots"] == []


def test_no_volume_may_hide_the_project(project):
    project.write("data/seed.csv", "1\n")
    client = project.connect("--allow-apply")
    hiding = ["", "/data", "//./data/", "/a.txt/below", "/.git", "/.git/objects"]
    for path in [*(f"/workspace{rest}" for rest in hiding), "/var/lib", "/var/lib/paddock/bases"]:
        failure = client.fail("sandbox_create", volumes=[{"name": "hiding", "path": path}])
        assert failure.code == "invalid_argument" and "A volume " in failure.text, path

    first = Sandbox.create(client, volumes=[{"name": "beside", "path": "/workspace/dat"}])
    assert first.call("workspace_apply")["changes"] == []
    second = Sandbox.create(client)
    assert second.run("cat data/seed.csv; test ! -e dat") == "1\n"
    assert second.call("workspace_apply")["changes"] == []


def test_the_users_own_path_is_pointed_out(project):
    sandbox = Sandbox.create(project.connect())
    folder, advice = str(project.path), "Here it is /workspace"
    assert advice in sandbox.fail("file_read", path=f"{folder}/a.txt").text
    assert advice in sandbox.fail("exec", command="true", cwd=folder).text
    for tool, arguments in [
        ("exec", {"command": f"cd {folder} && ls"}),
        ("exec", {"argv": ["ls", folder]}),
        ("sandbox_diff", {"path": folder}),
        ("file_write", {"path": f"{folder}/new.txt", "content": ""}),
    ]:
        assert advice in str(sandbox.call(tool, **arguments)["warnings"]), tool
    assert "warnings" not in sandbox.exec(f"echo {folder}-other /mnt{folder}")


def test_a_refused_deletion_names_both_apply_and_fetch(project):
    sandbox = Sandbox.create(project.connect())
    sandbox.run("echo b > a.txt; git -c user.name=a -c user.email=a@a.test commit -qam b")
    said = sandbox.fail("sandbox_delete").text
    assert "paddock apply" in said and "paddock fetch" in said


def test_forks_and_snapshots_keep_the_workspace(project):
    client = project.connect("--allow-apply")
    source = Sandbox.create(client)
    source.run("echo work > work.txt; mkdir out; touch out/built")
    source.call("snapshot_create", name="built")
    fork = Sandbox(client, source.call("sandbox_fork")["sandboxes"][0])
    project.write("a.txt", "later\n")
    for copy in (fork, Sandbox.create(client, snapshot="built")):
        assert copy.run("cat a.txt work.txt out/built") == "later\nwork\n"
    assert fork.call("workspace_apply")["changes"] == [{"path": "work.txt", "kind": "added"}]
    assert "--sandbox" in project.run("apply").stderr

    with closing(project.sibling("other")) as other:
        other.write("b.txt", "b\n")
        its_client = other.connect("--allow-apply")
        assert (
            Sandbox.create(its_client).fail("sandbox_rollback", snapshot="built").code == "conflict"
        )
        foreign = Sandbox.create(its_client, snapshot="built")
        assert foreign.fail("workspace_apply").code == "conflict"
        assert "paddock apply" in Sandbox(its_client, fork.id).fail("workspace_apply").text


def test_a_plain_snapshot_gets_the_project(client, project):
    Sandbox.create(client, name="tools").run("echo tool > /opt/tool")
    client.call("snapshot_create", sandbox="tools")
    assert (
        Sandbox.create(project.connect(), snapshot="tools").run("cat /opt/tool a.txt")
        == "tool\na\n"
    )


@pytest.mark.storage
def test_deleting_work_takes_force(project):
    client = project.connect("--allow-apply")
    idle, busy = (Sandbox.create(client, labels={"team": "a"}) for _ in range(2))
    idle.run("mkdir out; touch out/built; touch a.txt")
    busy.run("echo b > a.txt; echo new > new.txt")
    busy.control("stop")
    for arguments in ({"sandbox": busy.id}, {"labels": {"team": "a"}}):
        error = client.fail("sandbox_delete", **arguments)
        assert error.code == "conflict" and "2 files (a.txt, new.txt)" in error.text
    assert (state(idle), state(busy)) == ("started", "stopped")
    assert idle.call("sandbox_delete")["deleted"] == [idle.id]

    busy.call("workspace_apply")
    busy.run("git commit -qam Work && git gc -q")
    assert "paddock fetch" in busy.fail("sandbox_delete").text
    assert busy.call("sandbox_delete", force=True)["deleted"] == [busy.id]


def test_no_timer_deletes_work(project):
    client = project.connect("--allow-apply")
    idle, living, stopped, archived = sandboxes = [Sandbox.create(client) for _ in range(4)]
    for sandbox in sandboxes[1:]:
        sandbox.run(f"echo work > {sandbox.id}")
    stopped.control("stop")
    archive(archived)
    for sandbox in (stopped, archived):
        sandbox.call("sandbox_update", auto_delete_minutes=TWO_SECONDS / 4)
    timed = [Sandbox.create(client, ttl_minutes=TWO_SECONDS) for _ in range(2)]
    timed[1].run("echo work > timed.txt")

    def is_kept(sandbox):
        events = sandbox.call("trace_read", kind="workspace")["events"]
        return [event["action"] for event in events] == ["kept"] and state(sandbox) == "stopped"

    eventually(lambda: all(map(is_kept, (stopped, archived, timed[1]))), "the timers")
    eventually(lambda: timed[0].id not in names(client), "the unused one to go")
    assert {idle.id, living.id} <= set(names(client))

    timed[1].call("workspace_apply")
    assert project.read("timed.txt") == "work\n"
    timed[1].control("stop")
    eventually(lambda: timed[1].id not in names(client), "the applied one to go")


def test_a_run_replays_from_the_project_as_it_was(project):
    sandbox = Sandbox.create(project.connect())
    sandbox.run("cat a.txt | tee copy.txt")
    project.write("a.txt", "later\n")
    done = project.run("trace", "replay", sandbox.id)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.modes("system")
def test_a_remote_daemon_gets_the_project_and_gives_changes_back(instance, project):
    edge = Edge(instance)
    env = {**remote_env(edge, edge.token("ann")), "PADDOCK_URL": remote_url(edge)}
    project.write("large", "text\n" * 10**6)
    client = project.connect(env=env)
    sandbox = Sandbox(client, client.call("exec", command="echo remote > new.txt")["sandbox"])
    project.write("a.txt", "edited\n")
    assert sandbox.run("cat a.txt; wc -l < large") == "edited\n1000000\n"
    project.succeed("apply", env=env)
    assert project.read("new.txt") == "remote\n"
    sandbox.call("sandbox_delete")


@pytest.mark.modes("system")
def test_a_project_is_read_with_its_users_rights_and_is_nobody_elses(new_instance):
    instance = new_instance({"socket_group": str(GROUP)})
    instance.status()
    with closing(Project(instance, user=ALICE)) as hers:
        hers.write("private", "hers", 0o600)
        (hers.path / "roots").write_text("root's")
        (hers.path / "roots").chmod(0o600)
        assert hers.connect().call("exec", command="cat *")["stdout"] == "hers"
        assert hers.connect(**BOB).call("exec", command="ls")["stdout"] == ""
