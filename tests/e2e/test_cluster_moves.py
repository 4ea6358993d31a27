"""`paddock drain`: sandboxes leave one runner for another, and never run in two places."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from subprocess import DEVNULL, PIPE

import pytest
from harness import Project, Sandbox, eventually
from harness.census import census, furnish
from harness.fronts import EVEN, one_on_each, runner_of
from harness.registry import hold, policy_for
from harness.runners import check_of, drain, gather, has
from harness.shared_catalog import marked

pytestmark = pytest.mark.modes("rootless")


def events(sandbox):
    found, page = [], {"more": True}
    while page["more"]:
        page = sandbox.call("trace_read", **({"cursor": page["cursor"]} if found else {}))
        found += page["events"]
    return found


@pytest.mark.modes("system", "rootless")
def test_a_sandbox_is_the_same_after_each_move(new_cluster):
    cluster = new_cluster(2, 0, config={"spares": 0})
    source, taker = cluster.runners
    options = {"labels": {"a": "b"}, "env": {"KEPT": "yes"}, "ttl_minutes": 600, "memory_mb": 300}
    sandbox = Sandbox.create(source.connect(), name="web", **options)
    furnish(sandbox)
    keyed = {"command": "echo once | tee -a /tmp-count", "_meta": {"paddock/request_key": "k"}}
    first_result = sandbox.call("exec", **keyed)
    files, info = census(sandbox, "/workspace"), sandbox.info()

    for move in range(1, 3):
        step, trace = sandbox.exec("true")["step"], events(sandbox)
        code, out, errors = drain(source, taker)
        assert (code, errors) == (0, "") and "Handed over 1 sandbox." in out
        assert taker.name in sandbox.fail("sandbox_info").text
        assert sandbox.client.fail("sandbox_create").code == "unavailable"
        gather(source)
        assert sandbox.id in sandbox.client.fail("sandbox_create", name="web").text

        source, taker = taker, source
        sandbox = Sandbox(source.connect(), sandbox.id)
        after = sandbox.info()
        assert after["state"] == "archived"
        for key in ("name", "labels", "limits", "created", "ttl_minutes"):
            assert after[key] == info[key]
        assert sandbox.call("exec", **keyed) == first_result
        done = sandbox.exec("cat /tmp-count; echo $KEPT")
        assert (done["stdout"], done["restarted"]) == ("once\nyes\n", True)
        assert done["step"] == step + 1
        assert census(sandbox, "/workspace") == files
        assert events(sandbox)[: len(trace)] == trace
        assert [event.get("action") for event in events(sandbox)].count("moved") == move

    sandbox.control("archive")
    sandbox.call("sandbox_delete")
    Sandbox.create(taker.connect(), name="web").call("sandbox_delete")
    eventually(lambda: not list(cluster.archive.glob("sandboxes/*")), "the object to go")
    for folder in ("leaving", "traces", "names"):
        assert list(cluster.archive.glob(f"shared/{folder}/*")) == []


def test_several_runners_share_the_sandboxes_and_what_cannot_move_stays(new_cluster):
    source, *takers = new_cluster(3, 0, config={"spares": 0}).runners
    client = source.connect()
    movers = [Sandbox.create(client) for _ in range(10)]
    for sandbox in movers[:8]:
        sandbox.call("file_write", path="id", content=sandbox.id)
    movers[1].control("stop"), movers[2].control("pause"), movers[3].control("archive")
    tied = Sandbox.create(client, name="tied", volumes=[{"name": "data", "path": "/data"}])
    tied.run("echo kept > file")

    code, out, errors = drain(source, *takers)
    assert code == 1 and "Handed over 10 sandboxes." in out
    assert tied.id in errors and "volumes" in errors
    assert tied.info()["state"] == "stopped" and tied.run("cat file") == "kept\n"
    clients = [taker.connect() for taker in takers]
    for sandbox in movers:
        (holder,) = [each for each in clients if has(each, sandbox.id)]
        if sandbox in movers[:8]:
            assert holder.call("file_read", sandbox=sandbox.id, path="id")["content"] == sandbox.id


def test_one_that_cannot_be_packed_stays(new_cluster):
    source, taker = new_cluster(2, 0, config={"spares": 0}).runners
    stayer, mover = (Sandbox.create(source.connect()) for _ in range(2))
    stayer.run(
        """touch odd; python3 -c 'import os; os.setxattr("odd", "user." + "=" * 200, b"")'"""
    )
    code, out, errors = drain(source, taker)
    assert code == 1 and "Handed over 1 sandbox." in out
    assert stayer.id in errors and "odd" in errors and mover.id not in errors
    assert stayer.run("ls") == "odd\n"


def test_a_creation_is_not_cut_short(new_cluster, registry):
    source, taker = new_cluster(2, 0, config={"spares": 0}).runners
    image = marked("whole")
    name = registry.add("app", image)
    registry.script(image.layers[0].digest, hold(after=100), times=1)
    flags = policy_for(source, registry)
    creation = source.connect(*flags).begin("sandbox_create", image=name)
    eventually(lambda: registry.asked(image.layers[0].digest), "the pull")
    done = source.run("drain", "--timeout", "1s")
    assert done.returncode == 1 and "still being created" in done.stderr

    process = source.popen("drain", stdout=DEVNULL)
    registry.go_on.set()
    made = creation.value()["sandbox"]
    eventually(lambda: gather(taker) or process.poll() is not None)
    assert process.returncode == 0
    assert Sandbox(taker.connect(*flags), made).run("cat /mark") == "whole\n"


@pytest.mark.parametrize("end", ["undo", "restart"])
def test_what_nobody_takes_comes_back(new_cluster, end):
    cluster = new_cluster(1, 0, config={"spares": 0})
    (runner,) = cluster.runners
    sandbox = Sandbox.create(runner.connect(), name="web")
    sandbox.run("echo kept > file")
    process = runner.popen("drain", stdout=DEVNULL, stderr=DEVNULL)
    eventually(lambda: list(cluster.archive.glob("shared/leaving/*.1")), "the offer")
    (entry,) = sandbox.client.call("sandbox_list")["sandboxes"]
    assert (entry["name"], entry["state"]) == ("web", "archived")
    assert sandbox.fail("exec", command="true").code == "unavailable"
    process.kill(), process.wait()
    gather(runner) if end == "undo" else runner.restart()
    eventually(lambda: not list(cluster.archive.glob("shared/leaving/*")), "it to come back")
    assert sandbox.run("cat file") == "kept\n"
    assert events(sandbox)[0]["kind"] == "created"
    Sandbox.create(sandbox.client)


def test_a_full_runner_leaves_offers_to_others(new_cluster):
    cluster = new_cluster(2, 0, config={"spares": 0, "cluster": {"max_running": 1}})
    source, full = cluster.runners
    sandbox = Sandbox.create(source.connect())
    Sandbox.create(full.connect())
    process = source.popen("drain", "--timeout", "3s", stdout=DEVNULL, stderr=DEVNULL)
    eventually(lambda: gather(full) or process.poll() is not None)
    gather(source)
    eventually(lambda: not list(cluster.archive.glob("shared/leaving/*")), "it to come back")
    assert sandbox.run("echo awake") == "awake\n"


def test_drain_refuses_bad_input(instance):
    assert "is no runner" in instance.run("drain").stderr
    assert "a number and a unit" in instance.run("drain", "--timeout", "soon").stderr
    assert "only one of" in instance.run("drain", "--undo", "--forget", "x").stderr


def test_a_command_under_way_may_finish(new_cluster):
    source, taker = new_cluster(2, 0, config={"spares": 0}).runners
    sandbox = Sandbox.create(source.connect())
    script = "echo began; cat > file"
    command = source.popen("exec", sandbox.id, "--", "sh", "-c", script, stdin=PIPE, stdout=PIPE)
    assert command.stdout.readline() == b"began\n"
    process = source.popen("drain", stdout=DEVNULL)
    eventually(lambda: "It is draining" in check_of(source)["detail"])
    command.communicate(b"late")
    assert command.returncode == 0
    eventually(lambda: gather(taker) or process.poll() is not None)
    assert Sandbox(taker.connect(), sandbox.id).run("cat file") == "late"


def test_clients_of_a_front_ride_out_a_drain_and_keep_their_links(new_cluster):
    cluster = new_cluster(config=EVEN)
    front, client = cluster.front, cluster.front.http()
    sandboxes = one_on_each(cluster, client, "box")
    mover = sandboxes[0]
    mover.run("echo hello > page")
    link = mover.call("file_link", path="page", direction="download")["url"]
    made = front.run("token", "create", "alice", "--sandbox", mover.id, owner="admin")
    assert made.returncode == 0, made.stderr

    def write(reference):
        own, count = front.http(), 0
        while process.poll() is None or count == 0:
            count += 1
            own.call("file_write", sandbox=reference, path=f"{reference}/{count}", content="x")
            assert {entry["sandbox"] for entry in own.call("sandbox_list")["sandboxes"]} == ids
        return count

    ids, references = {each.id for each in sandboxes}, [mover.id, mover.info()["name"]]
    process = cluster.runners[0].popen("drain", stdout=DEVNULL)
    with ThreadPoolExecutor() as pool:
        counts = list(pool.map(write, references))
    assert process.returncode == 0
    cluster.runners[0].stop()

    for reference, count in zip(references, counts):
        assert mover.run(f"ls {reference} | wc -l") == f"{count}\n"
    assert front.get(link).text == "hello\n"
    limited = front.request(
        "POST", "/v1/tools/exec", {"command": "cat page"}, token=made.stdout.strip()
    )
    assert limited.json()["stdout"] == "hello\n"


def test_a_workspace_and_its_unapplied_changes_move(new_cluster):
    cluster = new_cluster(config=EVEN)
    env = cluster.front.cli_env()
    with closing(Project(cluster.runners[0])) as project:
        project.write("a.txt", "one\n")
        client = project.connect(env=env)
        client.call("exec", command="echo new > b.txt")
        source = runner_of(cluster, Sandbox(client, client.call("sandbox_info")["sandbox"]))
        assert source.run("drain").returncode == 0
        project.write("a.txt", "two\n")
        assert client.call("exec", command="cat a.txt b.txt")["stdout"] == "two\nnew\n"
        project.succeed("apply", env=env)
        assert project.read("b.txt") == "new\n"
