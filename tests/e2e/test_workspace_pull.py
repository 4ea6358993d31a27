"""The user's edits reach the sandbox before each call, and meet the agent's."""

import os
import signal

import pytest
from harness import Sandbox, eventually
from harness.host import descendants

THEIRS = "/var/lib/paddock/theirs"
LINES = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture
def agent(project):
    project.commit({"a.txt": LINES, "b.txt": "b\n", "src/c.txt": "c\n", ".gitignore": "out/\n"})
    return Sandbox.create(project.connect("--allow-apply"))


def edit(project, name, old, new):
    project.write(name, project.read(name).replace(old, new))


@pytest.mark.core
@pytest.mark.storage
def test_each_kind_of_edit_is_there_at_the_next_call(project, agent):
    assert "pulled" not in agent.exec("true")
    project.write("a.txt", "new\n")
    project.write("deep/er/tool", "#!/bin/sh\necho ran\n", 0o755)
    project.link("link", "a.txt")
    project.delete("src")
    project.write("out/built", "ignored")

    result = agent.result("exec", command="cat link; deep/er/tool; ls")
    done = result["structuredContent"]
    assert done["stdout"].split() == ["new", "ran", "a.txt", "b.txt", "deep", "link"]
    assert sorted(done["pulled"]) == ["a.txt", "deep/er/tool", "link", "src/c.txt"]
    assert "Pulled the user's edits to: " in result["content"][0]["text"]
    assert "pulled" not in agent.exec("true")

    project.write("b.txt", "b\n", 0o755)
    assert agent.call("file_read", path="b.txt")["pulled"] == ["b.txt"]
    agent.run("test -x b.txt")


def test_edits_in_quick_succession_are_never_missed(project, agent):
    for number in range(100):
        project.write("b.txt", f"{number:03}")
        assert agent.call("file_read", path="b.txt")["content"] == f"{number:03}"


def test_files_and_folders_take_each_others_place(project, agent):
    project.delete("src")
    project.write("src", "a file")
    project.delete("b.txt")
    project.write("b.txt/inner", "in a folder")
    assert agent.run("cat src b.txt/inner") == "a filein a folder"


def test_a_large_file_comes_whole(project, agent):
    content = os.urandom(3 * 2**20 + 1)
    for size in (len(content), 2**20, 2**20 + 1, 2**21):
        project.write("large", content[:size])
        assert agent.run("sha256sum large") == project.succeed("large", program="sha256sum")


def test_edits_to_different_lines_merge(project, agent):
    agent.call("file_edit", path="a.txt", old_text="line 2\n", new_text="the agent's\n")
    for old in ("line 12\n", "line 18\n"):
        edit(project, "a.txt", old, "the user's\n")
        done = agent.exec("cat a.txt")
        assert (done["pulled"], "conflicts" in done) == (["a.txt"], False)
        assert done["stdout"] == project.read("a.txt").replace("line 2\n", "the agent's\n")


def test_a_conflict_lasts_until_the_agent_resolves_it(project, agent):
    agent.run("echo agent > b.txt; echo more >> src/c.txt")
    project.write("b.txt", "user\n")
    project.delete("src/c.txt")
    for _ in range(2):
        result = agent.result("exec", command=f"cat b.txt {THEIRS}/b.txt {THEIRS}/src/c.txt")
        assert result["structuredContent"]["stdout"] == "agent\nuser\n"
        assert sorted(result["structuredContent"]["conflicts"]) == ["b.txt", "src/c.txt"]
        assert THEIRS in result["content"][0]["text"]
    assert agent.call("workspace_apply")["changes"] == []

    agent.run(f"cat {THEIRS}/b.txt >> b.txt; rm {THEIRS}/b.txt")
    assert agent.exec("true")["conflicts"] == ["src/c.txt"]
    agent.call("workspace_apply")
    assert (project.read("b.txt"), project.exists("src/c.txt")) == ("agent\nuser\n", False)


def test_resolving_vouches_only_for_the_version_that_the_agent_saw(project, agent):
    agent.run("echo agent > b.txt")
    project.write("b.txt", "first\n")
    assert agent.exec("true")["conflicts"] == ["b.txt"]
    project.write("b.txt", "second\n")
    agent.run(f"rm {THEIRS}/b.txt")
    assert agent.run(f"cat {THEIRS}/b.txt") == "second\n"
    agent.call("workspace_apply")
    assert project.read("b.txt") == "second\n"


def test_an_edit_during_a_conflict_is_merged_only_after_the_resolution(project, agent):
    agent.call("file_edit", path="a.txt", old_text="line 2\n", new_text="agent\n")
    edit(project, "a.txt", "line 2\n", "user\n")
    assert agent.exec("true")["conflicts"] == ["a.txt"]

    project.write("a.txt", LINES.replace("line 12", "later"))
    agent.exec(f"cat > a.txt; rm {THEIRS}/a.txt", stdin=LINES.replace("line 2\n", "user\n") + "x\n")
    agent.call("workspace_apply")
    assert project.read("a.txt") == LINES.replace("line 12", "later") + "x\n"


def test_the_user_can_end_a_conflict_by_taking_their_edit_back(project, agent):
    agent.run("echo agent > b.txt")
    project.write("b.txt", "user\n")
    assert agent.exec("true")["conflicts"] == ["b.txt"]
    project.write("b.txt", "b\n")
    assert "conflicts" not in agent.exec(f"test ! -e {THEIRS}/b.txt")
    agent.call("workspace_apply")
    assert project.read("b.txt") == "agent\n"


def test_a_pull_writes_through_no_link_and_waits_for_what_is_in_its_way(project, agent):
    agent.run("mkdir /elsewhere && ln -s /elsewhere docs && mkdir -p notes/mine && touch notes/x")
    project.write_all({"docs/guide": "guide", "notes": "notes"})
    done = agent.exec("ls /elsewhere")
    assert (done["stdout"], sorted(done["conflicts"])) == ("", ["docs/guide", "notes"])
    assert "Move that away" in done["warnings"][0]

    agent.run("rm -r docs notes")
    assert agent.run("cat docs/guide notes") == "guidenotes"


@pytest.mark.parametrize(
    "through, path", [("the call", "/workspace/b.txt"), ("paddock diff", "../workspace//b.txt")]
)
def test_a_file_is_not_replaced_before_the_agent_has_heard_of_the_edit(
    project, agent, through, path
):
    project.write("b.txt", "the user's\n")
    if through == "paddock diff":
        project.succeed("diff")
    error = agent.fail("file_write", path=path, content="stale\n")
    assert error.code == "conflict" and "Read it again" in error.text
    assert agent.run("cat b.txt") == "the user's\n"
    agent.call("file_write", path="b.txt", content="informed\n")


@pytest.mark.storage
def test_a_pull_is_a_step_and_comes_again_after_a_rollback_past_it(project, agent):
    step = agent.exec("sed -i 's/line 2$/agent/' a.txt")["step"]
    edit(project, "a.txt", "line 12\n", "user\n")
    project.write("b.txt", "user\n")
    later = agent.exec("echo regretted > b.txt")["step"]
    assert later == step + 2

    agent.call("sandbox_rollback", step=step)
    assert [change["path"] for change in agent.call("workspace_apply")["changes"]] == ["a.txt"]
    assert project.read("b.txt") == "user\n"
    assert project.read("a.txt") == LINES.replace("line 2\n", "agent\n").replace("line 12", "user")

    events = agent.call("trace_read", kind="workspace")["events"]
    assert [event["action"] for event in events] == ["pull", "pull", "apply"]
    assert sorted(events[0]["paths"]) == ["a.txt", "b.txt"]


def test_without_its_bases_a_sandbox_loses_nobodys_work(project, agent):
    agent.run("echo agent > b.txt; echo new > new.txt; rm -r /var/lib/paddock")
    project.write("src/c.txt", "user\n")
    assert sorted(agent.exec("true")["conflicts"]) == ["b.txt", "src/c.txt"]
    agent.call("workspace_apply")
    assert [project.read(name) for name in ("b.txt", "src/c.txt")] == ["b\n", "user\n"]
    assert (agent.run("cat b.txt"), project.read("new.txt")) == ("agent\n", "new\n")


def test_a_pull_that_fails_stops_one_call_and_is_warned_of_after(project, agent):
    moved = project.path.with_name("moved")
    project.path.rename(moved)
    assert "Nothing was run" in agent.fail("exec", command="touch ran").text
    done = agent.exec("ls")
    assert "ran" not in done["stdout"] and "a.txt" in done["stdout"]
    assert "lacks the user's latest edits" in done["warnings"][0]

    moved.rename(project.path)
    project.write("b.txt", "back\n")
    done = agent.exec("cat b.txt")
    assert (done["stdout"], "warnings" in done) == ("back\n", False)


@pytest.mark.modes("system")
def test_a_full_disk_can_be_emptied_and_then_gets_the_edit(project):
    project.write("a.txt", "a")
    agent = Sandbox.create(project.connect(), disk_mb=32)
    agent.prove_contained(disk_mb=32)
    agent.exec("head -c 28M /dev/urandom > /tmp/filler")
    project.write("large", os.urandom(12 * 2**20))
    assert agent.fail("exec", command="true").code == "limit"
    assert agent.exec("rm /tmp/filler")["warnings"]
    eventually(lambda: agent.exec("wc -c < large")["stdout"] == f"{12 * 2**20}\n", "the pull")


def test_pulls_go_on_after_the_watcher_is_killed(project, agent):
    (sidecar,) = [
        pid
        for pid in descendants(agent.client.process.pid)
        if os.readlink(f"/proc/{pid}/exe").endswith("/paddock") and pid != agent.client.process.pid
    ]
    os.kill(sidecar, signal.SIGKILL)
    project.write("b.txt", "later\n")
    eventually(lambda: not agent.result("file_read", path="b.txt").get("isError"))
    assert agent.run("cat b.txt") == "later\n"


def test_a_project_that_is_replaced_from_above_is_pulled(project):
    project.write("outer/shop/a.txt", "old\n")
    client = project.instance.connect("--workspace", project.path / "outer/shop", env=project.env)
    agent = Sandbox.create(client)
    (project.path / "outer").rename(project.path / "backup")
    project.write("outer/shop/a.txt", "new\n")
    assert agent.run("cat a.txt") == "new\n"


def test_the_users_first_global_rules_count_at_once(project, agent):
    project.write(project.home / ".config/git/ignore", "*.pem\n")
    project.write("src/key.pem", "sk_live")
    assert agent.run("ls src") == "c.txt\n"


def test_each_connection_hears_of_an_edit(project, agent):
    other = Sandbox(project.connect(), agent.id)
    agent.call("file_read", path="b.txt")
    project.write("b.txt", "the user's\n")
    assert other.exec("true")["pulled"] == ["b.txt"]
    assert "pulled" not in Sandbox(project.connect(), agent.id).exec("true")
    assert agent.fail("file_write", path="b.txt", content="stale\n").code == "conflict"
    assert "pulled" not in agent.exec("true")


def test_the_guard_holds_for_more_edits_than_are_listed(project, agent):
    project.write_all({f"many/{number}": "" for number in range(1100)} | {"z.txt": "theirs"})
    project.succeed("diff")
    error = agent.fail("file_write", path="z.txt", content="stale")
    assert error.code == "conflict" and "and 1096 more" in error.text
    agent.call("file_write", path="z.txt", content="informed")
