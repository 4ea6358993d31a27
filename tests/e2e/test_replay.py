"""`paddock trace replay`: what matches, what differs, what it can't tell, and what it spares."""

import json
import signal
import subprocess

import pytest
from harness import Sandbox
from harness.remote import remote_env, remote_url
from harness.world import API

one_mode = pytest.mark.modes("system")
FETCH = "import urllib.request as r; print(r.urlopen('{}').read().decode(), end='')"


def create(client, **arguments):
    return Sandbox.create(client, undo=True, **arguments)


def replay(instance, subject, *flags, **options):
    """The report, whose result must agree with the exit code."""
    done = instance.run("trace", "replay", "--json", *flags, subject, **options)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (report["result"] != "matched"), done.stderr
    return report


def results(report):
    return [step["result"] for step in report["steps"]]


def assert_matches(report):
    assert report["result"] == "matched", json.dumps(report, indent=1)
    assert set(results(report)) == {"matched"}


def first_differences(report):
    step = next(each for each in report["steps"] if each["step"] == report["first_difference"])
    return {each["what"]: each for each in step["differences"]}


def export(instance, sandbox):
    done = instance.run("trace", "export", sandbox.id)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def belongings(client):
    catalog = client.call("catalog")
    sandboxes = client.call("sandbox_list")["sandboxes"]
    return sandboxes, catalog["snapshots"], [each["name"] for each in catalog["volumes"]]


@pytest.mark.storage
def test_a_deleted_sandboxs_run_matches_step_by_step(instance, client):
    sandbox = create(client, name="story", env={"WORD": "one"}, memory_mb=256)
    sandbox.call("file_write", path="a.txt", content="one\n")
    sandbox.exec("cat a.txt; echo $WORD >&2; cp a.txt b.txt; exit 3")
    sandbox.fail("file_edit", path="missing", old_text="a", new_text="b")
    sandbox.call("file_edit", path="a.txt", old_text="one", new_text="two")
    sandbox.run("mkdir d; cd d; X=kept", shell="main")
    sandbox.run("echo $X > x; pwd; seq 20000", shell="main")
    reader = sandbox.spawn("echo ready; cat > input; cat input")
    sandbox.expect(reader, "ready")
    sandbox.call("process_write", process=reader, input="typed\n", close=True)
    sandbox.finish(reader)
    sandbox.call("process_kill", process=sandbox.spawn("exec sleep 600"))
    sandbox.call("sandbox_update", pids=100)
    sandbox.expect(sandbox.spawn("echo up; exec sleep 600"), "up")
    sandbox.control("stop")
    sandbox.run("echo ${X:-gone}; cat a.txt d/x input", shell="main")
    sandbox.expect(sandbox.spawn("echo serving; exec sleep 600"), "serving")
    sandbox.call("sandbox_delete")

    report = replay(instance, "story")
    assert_matches(report)
    assert len(report["steps"]) >= 13 and report["warnings"] == []
    assert client.call("sandbox_list")["sandboxes"] == []


def test_a_recorded_download_replays_with_its_server_gone(operator, world):
    operator.set_policy(API)
    sandbox = operator.create(record=True, undo=True)
    for url in (f"http://{API}/hello", f"https://{API}/hello"):
        assert sandbox.run(f'python3 -c "{FETCH.format(url)}" | tee -a got') == "hello\n"
    events = export(operator.instance, sandbox)
    sandbox.call("sandbox_delete")
    world.names.clear()
    world.forget()

    report = replay(operator.instance, sandbox.id)
    assert_matches(report)
    assert report["network"] == "playback"

    events[0]["sandbox"] = "sb-0000000000"
    report = replay(operator.instance, "-", input=lines(events))
    assert results(report) == ["not_run"] * 2 and "--live" in report["stopped"]
    assert (world.queries, world.hits, world.requests) == ([], [], [])


@pytest.mark.storage
def test_a_run_that_reads_urandom_differs_at_that_step(instance, client):
    sandbox = create(client)
    sandbox.run("echo same | tee same")
    loud = sandbox.exec("echo -n 'key: '; head -c 12 /dev/urandom | base64")
    quiet = sandbox.exec("head -c 12 /dev/urandom > key; echo same > other")
    sandbox.run("rm key")

    report = replay(instance, sandbox.id)
    assert results(report) == ["matched", "differs", "differs", "matched"]
    assert report["first_difference"] == loud["step"]
    [output] = first_differences(report).values()
    assert (output["what"], output["recorded"]) == ("stdout", loud["stdout"])
    assert output["replayed"].startswith("key: ") and output["replayed"] != loud["stdout"]
    assert report["steps"][quiet["step"] - 1]["differences"] == [
        {"what": "files", "paths": ["/workspace/key"], "total": 1}
    ]


@one_mode
def test_a_summary_quotes_the_words_of_a_command(instance, client):
    sandbox = create(client)
    client.call("exec", sandbox=sandbox.id, argv=["sh", "-c", "echo a | cat"])
    [step] = replay(instance, sandbox.id)["steps"]
    assert step["summary"] == "sh -c 'echo a | cat'"


@one_mode
def test_the_text_names_the_step_and_shows_escapes_as_text(instance, client, edge):
    env = remote_env(edge, edge.token("alice"))
    sandbox = create(instance.connect("--url", remote_url(edge), env=env))
    sandbox.run("true")
    sandbox.run("printf '\033[2J'; hostname | tee name")
    done = instance.run("trace", "replay", "--url", remote_url(edge), sandbox.id, env=env)
    sandbox.call("sandbox_delete")
    assert done.returncode == 1, done.stderr
    for words in ("first difference is at step 2", sandbox.id, "/workspace/name", "randomness"):
        assert words in done.stdout
    assert "\033" not in done.stdout


@one_mode
def test_rollbacks_find_their_steps_and_no_snapshot_is_made(instance, client):
    sandbox = create(client)
    sandbox.run("echo one > a")
    sandbox.call("snapshot_create", name="first")
    writer = sandbox.spawn("read; sleep 0.2; echo late > late")
    sandbox.call("process_write", process=writer, input="\n")
    sandbox.finish(writer)
    last = sandbox.exec("echo two > a")["step"]
    undo_step = sandbox.call("sandbox_rollback", step=last - 1)["undo_step"]
    sandbox.run("cat a late")
    sandbox.call("sandbox_rollback", snapshot="first")
    sandbox.run("ls")
    sandbox.call("sandbox_rollback", step=undo_step)
    client.call("catalog_delete", kind="snapshot", name="first")

    before = belongings(client), export(instance, sandbox)
    assert_matches(replay(instance, sandbox.id))
    assert (belongings(client), export(instance, sandbox)) == before
    kept = Sandbox(client, replay(instance, sandbox.id, "--keep")["sandbox"])
    assert kept.run("cat a late") == "two\nlate\n"


@one_mode
def test_calls_that_overlapped_overlap_again(instance, client, sleeper):
    sandbox = create(client)
    waiting = sandbox.begin("exec", command=f"{sleeper} & wait $!; echo over", wait_seconds=60)
    sleeper.wait_running()
    sandbox.run(
        "sleep 0.1; kill -PIPE $(grep -lx sleep /proc/*/comm 2>&- | cut -d/ -f3); sleep 0.1"
    )
    assert waiting.value()["stdout"] == "over\n"
    assert_matches(replay(instance, sandbox.id))


@one_mode
def test_it_starts_from_the_snapshots_version_or_the_forks_files(instance, client):
    source = create(client)
    source.run("echo one > a")
    source.call("snapshot_create", name="base")
    copy, fork = create(client, snapshot="base"), Sandbox(
        client, source.call("sandbox_fork")["sandboxes"][0]
    )
    source.run("echo two > a")
    source.call("snapshot_create", name="base")
    for sandbox in (copy, fork):
        sandbox.run("cat a a | tee b")
        sandbox.call("sandbox_delete")
        before = export(instance, source)
        assert_matches(replay(instance, sandbox.id))
        assert export(instance, source) == before

    client.call("catalog_delete", kind="snapshot", name="base:1")
    source.call("sandbox_delete")
    for sandbox, words in ((copy, "base:1"), (fork, source.id)):
        report = replay(instance, sandbox.id)
        assert results(report) == ["not_run"] and words in report["stopped"]


@one_mode
def test_a_repository_is_at_the_commit_that_the_run_got(operator, world):
    url, folder = world.add_repository()
    operator.set_policy(API)
    sandbox = operator.create(repo=url, undo=True)
    sandbox.run("cat version; git rev-parse HEAD; git branch --show-current; echo more >> version")
    sandbox.call("sandbox_rollback", step=0)
    subprocess.run(["git", "-C", folder, "branch", "-f", "main", "next"], check=True)
    report = replay(operator.instance, sandbox.id)
    assert_matches(report)
    assert "moved" in report["warnings"][0]


@one_mode
def test_no_volume_of_the_users_is_written_to(instance, client):
    create(client, volumes=[{"name": "data", "path": "/data"}]).run("echo given > /data/a")
    volumes = [
        {"name": "data", "path": "/data", "read_only": True},
        {"name": "out", "path": "/out"},
    ]
    sandbox = create(client, volumes=volumes)
    sandbox.run("cat /data/a | tee -a /out/log")
    before = belongings(client)
    report = replay(instance, sandbox.id)
    assert_matches(report)
    assert len(report["warnings"]) == 2 and belongings(client) == before
    assert sandbox.run("cat /out/log") == "given\n"


@one_mode
def test_steps_that_were_listed_together_are_compared_together(instance, client):
    sandbox = create(client)
    sandbox.run("echo one > a; echo brief > b")
    sandbox.run("echo two > a; rm b")
    sandbox.run("echo three > c")
    events = export(instance, sandbox)

    # One step with the same net changes has the listing that the first two would get if merged.
    other = create(client)
    other.run("echo two > a")
    [listing] = [each for each in export(instance, other) if each["kind"] == "changes"]
    events = [each for each in events if each["kind"] != "changes" or each["step"] == 3]
    merged = {**listing, "first_step": 1, "step": 2}
    assert_matches(replay(instance, "-", input=lines([*events, merged])))

    merged["digest"] = merged["changes"][-1]["sha256"] = "1" * 64
    report = replay(instance, "-", input=lines([*events, merged]))
    assert results(report) == ["not_compared", "differs", "matched"]


@one_mode
def test_what_cant_be_rerun_or_compared_is_no_match(instance, client, edge):
    sandbox = create(client)
    sandbox.run("echo one > a")
    export(instance, sandbox)
    sandbox.call("sandbox_update", undo=False)
    sandbox.run("true")
    link = sandbox.call("file_link", direction="upload", path="b")["url"]
    assert edge.request("PUT", link, b"bytes").status < 300
    sandbox.run("cat b")
    report = replay(instance, sandbox.id)
    assert results(report) == ["matched", "not_compared", "not_run", "not_run"]
    assert report["result"] == "incomplete" and "upload" in report["stopped"]

    events = export(instance, sandbox)
    first = next(at for at, each in enumerate(events) if each.get("is_step"))
    cut = {**events[first], "cut": {"arguments.command": 2_000_000}}
    dropped = {"step": 0, "kind": "dropped", "time": "", "reason": "retention", "of": "calls"}
    for event, words in ((cut, "not whole"), (dropped, "dropped")):
        report = replay(instance, "-", input=lines([*events[:first], event, *events[first + 1 :]]))
        assert "matched" not in results(report) and words in report["stopped"]


@one_mode
def test_a_file_is_replayed_up_to_its_cut_and_a_newer_one_is_refused(instance, client):
    sandbox = create(client)
    sandbox.run("echo one > a")
    export(instance, sandbox)
    sandbox.run("echo two > b")
    events = export(instance, sandbox)
    assert events[-1]["kind"] == "changes"
    events[0]["image_fingerprint"] = "another"

    report = replay(instance, instance.write("cut.jsonl", lines(events)[:-20]))
    assert results(report) == ["matched", "not_compared"]
    assert "last whole event" in report["stopped"] and "image differs" in report["warnings"][0]

    before = belongings(client)
    for text, words in (
        (lines([{**events[0], "version": 2}, *events[1:]]), "Upgrade"),
        (lines(events[1:]), "created"),
        (lines(events + events), "more than one"),
        ("\0garbage", "created"),
    ):
        done = instance.run("trace", "replay", "-", input=text)
        assert (done.returncode, done.stdout) == (1, "") and words in done.stderr
    assert belongings(client) == before


@one_mode
def test_a_file_reaches_nothing_but_the_new_sandbox(instance, client):
    mine = create(client, name="mine")
    mine.call("snapshot_create", name="precious")
    created = {**export(instance, mine)[0], "policy": "/nonexistent.json"}
    before = belongings(client)

    def call(step, tool, is_step=True, **arguments):
        return {
            "step": step,
            "kind": "call",
            "time": created["time"],
            "tool": tool,
            "is_step": is_step,
            "changing": True,
            "arguments": arguments,
            "result": {},
        }

    events = [
        created,
        call(0, "sandbox_delete", False, sandbox="mine"),
        call(0, "snapshot_create", False, sandbox="mine", name="precious"),
        call(0, "sandbox_fork", False, sandbox="mine"),
        call(1, "file_write", sandbox="mine", path="planted", content=""),
        call(2, "catalog_delete", kind="snapshot", name="precious"),
    ]
    assert "catalog_delete" in replay(instance, "-", input=lines(events))["stopped"]
    assert belongings(client) == before and mine.run("ls") == ""


@one_mode
def test_an_interrupted_replay_deletes_its_sandbox(instance, client, sleeper):
    sandbox = create(client)
    sandbox.run(f"[ $(hostname) = {sandbox.id} ] || {sleeper}")
    before = belongings(client)
    with instance.popen("trace", "replay", sandbox.id) as process:
        sleeper.wait_running()
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT and belongings(client) == before


@one_mode
def test_a_source_is_only_for_its_owner_and_its_policy(instance, client, edge):
    source = create(client, name="source")
    source.run("echo one > a")
    source.run("echo two > a")
    assert create(client, source="source", source_step=1).run("cat a") == "one\n"
    for arguments in ({}, {"source_step": 3}, {"source_step": 1, "image": "host"}):
        client.fail("sandbox_create", source="source", **arguments)
    alice = instance.connect("--url", remote_url(edge), env=remote_env(edge, edge.token("alice")))
    narrow = instance.connect("--policy", instance.write("narrow.json", {"network": {"allow": []}}))
    for other, words in ((alice, "No sandbox"), (narrow, "another policy")):
        assert words in other.fail("sandbox_create", source=source.id, source_step=1).text


@one_mode
def test_the_same_changes_in_another_order_differ(instance, client):
    sandbox = create(client, env={"FIRST": "a", "SECOND": "b"})
    sandbox.spawn("exec sleep 600")
    for name in ("FIRST", "SECOND"):
        last = sandbox.exec(f"echo ${name} > x")["step"]
        events = export(instance, sandbox)
    events[0]["env"] = {"FIRST": "b", "SECOND": "a"}
    report = replay(instance, "-", input=lines(events))
    assert report["first_difference"] == last
    assert first_differences(report)["files"]["paths"] == ["/workspace/x"]


@one_mode
def test_an_unknown_start_or_a_run_without_steps_is_no_match(instance, client):
    sandbox = create(client)
    done = instance.run("trace", "replay", sandbox.id)
    assert done.returncode == 1 and "no step to compare" in done.stdout
    assert "randomness" not in done.stdout

    sandbox.run("true")
    created, *rest = export(instance, sandbox)
    for member, words in (("archive", "archive sb-0000000000"), ("novelty", "Upgrade")):
        events = [{**created, member: "sb-0000000000"}, *rest]
        report = replay(instance, "-", input=lines(events))
        assert results(report) == ["not_run"] and words in report["stopped"]


@one_mode
def test_a_fork_starts_from_its_own_files_while_it_has_them(instance, client):
    source = create(client)
    source.run("echo one > a")
    fork = Sandbox(client, source.call("sandbox_fork")["sandboxes"][0])
    fork.run("cat a")
    report = replay(instance, fork.id)
    assert_matches(report)
    assert report["warnings"] == []
    fork.call("sandbox_delete")
    assert "step 1 of its source" in replay(instance, fork.id)["warnings"][0]


@one_mode
def test_a_stream_whose_client_left_is_not_compared(instance, client):
    sandbox = create(client)
    process = sandbox.spawn("echo unseen; exec sleep 600")
    events = export(instance, sandbox)
    [call] = [each for each in events if each.get("tool") == "exec"]
    call["stream"] = True
    end = {**{key: events[-1][key] for key in ("step", "time")}, "kind": "exit"}
    events.append({**end, "process": process, "status": "lost"})
    [step] = replay(instance, "-", input=lines(events))["steps"]
    assert step["result"] == "not_compared" and "stream" in step["reason"]
