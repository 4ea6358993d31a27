"""What a user of the cluster does, through the fronts' Service."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import demo
import pytest
from cluster import MAX_RUNNING, SERVICE
from paddock import PaddockError

TASKS = 2000


def fetch(cluster, url):
    return cluster.shell(f"curl -sf --resolve {urlsplit(url).netloc}:{SERVICE} '{url}'")


def test_the_main_job(cluster, monkeypatch):
    monkeypatch.setattr(demo, "fetch", lambda url: fetch(cluster, url))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = {**cluster.node.env, **cluster.env}
    with subprocess.Popen(["paddock", "mcp"], env=env, **pipes) as server:
        demo.play(demo.Agent(server.stdin, server.stdout))


def test_previews_and_ssh_reach_each_runner(cluster, client):
    for box in cluster.create_on_each(client).values():
        box.run("hostname > name; nohup python3 -m http.server 8000 &> /dev/null &", check=True)
        box.run("curl --retry 30 --retry-delay 1 --retry-connrefused localhost:8000", check=True)
        assert fetch(cluster, box.preview_link(port=8000, path="/name").url) == f"{box.id}\n"
        assert cluster.shell(f"paddock ssh {box.id} cat name") == f"{box.id}\n"


def test_a_snapshot_starts_on_another_runner(cluster, client):
    source = client.create()
    source.write("note", b"from the snapshot")
    source.snapshot_create(name="crossing")
    for box in cluster.create_on_each(client, snapshot="crossing").values():
        assert box.read("note") == b"from the snapshot"


def test_a_template_is_built_once_and_starts_on_each_runner(cluster, client):
    template = {"name": "crossing", "setup": ["cat /proc/sys/kernel/random/uuid > /built"]}
    (cluster.node.folder / "template.json").write_text(json.dumps(template))
    cluster.shell("paddock template add template.json")
    boxes = cluster.create_on_each(client, template="crossing").values()
    first, second = (box.read("/built") for box in boxes)
    assert first == second and len(first) == 37
    cluster.shell("paddock template rm crossing")


def test_a_full_cluster_says_when_to_try_again(client):
    boxes = [client.create() for _ in range(2 * MAX_RUNNING)]
    started = time.monotonic()
    with pytest.raises(PaddockError, match="full") as refusal:
        client.create()
    print(f"Refused in {(time.monotonic() - started) * 1000:.1f} ms: {refusal.value}")
    assert refusal.value.retry_after_seconds > 0
    assert boxes[0].run("echo on").stdout == "on\n"
    boxes[0].delete()
    assert client.create().run("echo room").stdout == "room\n"


def test_an_evaluation_has_every_result_right(cluster, capsys):
    def run_task(number):
        with client.create(memory_mb=128) as box:
            box.write("task", f"ls; hostname; echo $(({number} * {number}))".encode())
            box.run(f"touch mark-{number}", check=True)
            assert box.run("sh task").stdout == f"mark-{number}\ntask\n{box.id}\n{number**2}\n"
            return box.id, cluster.runner_of(box)

    started = time.monotonic()
    with cluster.client(policy="evaluation", retry_seconds=0) as client:
        with ThreadPoolExecutor(16) as pool:
            runners = dict(pool.map(run_task, range(TASKS)))
        rate = TASKS / (time.monotonic() - started)
        assert client.list().sandboxes == []
    assert len(runners) == TASKS and len(set(runners.values())) == 2
    with capsys.disabled():
        print(f"\n{TASKS} tasks, at {rate:.0f} a second")
