"""Under load, parts of the cluster die, leave and join. Load.finish() checks each test's ledger."""

import json

import pytest
from load import Load
from paddock import UnavailableError

FIRST, SECOND, THIRD = (f"paddock-runner-{number}" for number in range(3))


@pytest.fixture
def load(cluster):
    load = Load(cluster)
    assert load.on(FIRST) and load.on(SECOND)
    yield load
    load.finish()


def test_each_front_is_killed(cluster, load):
    for front in cluster.pods("front"):
        with cluster.killed(front):
            pass
        load.await_writes()
    assert load.refusals, "no client was on either front"


def test_a_runner_is_killed_and_only_its_sandboxes_wait_for_it(cluster, load, client):
    lost, others = load.on(FIRST), load.on(SECOND)
    with cluster.killed(FIRST):
        for box in lost:
            with pytest.raises(UnavailableError):
                client.sandbox(box.id).run("true")
        load.await_writes(others)
        assert cluster.runner_of(client.create()) == SECOND
    load.await_writes()
    assert load.on(FIRST) == lost
    assert set(load.refusals) <= {box.id for box in lost}


def test_an_evicted_runners_sandboxes_wake_on_the_other(cluster, load):
    others = load.on(SECOND)
    only_first = f"--pod-selector statefulset.kubernetes.io/pod-name={FIRST}"
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": SECOND}}
    evict = f"kubectl create --raw /api/v1/namespaces/paddock/pods/{SECOND}/eviction -f -"
    try:
        cluster.kubectl(f"drain node --ignore-daemonsets {only_first}")  # it can't come back there
        assert "disruption budget" in cluster.node.attempt(evict, input=json.dumps(eviction)).stderr
        load.await_writes()
        assert load.on(SECOND) == load.boxes
        assert not set(load.refusals) & {box.id for box in others}
    finally:
        cluster.kubectl("uncordon node")
    cluster.settle()
    load.await_writes()


def test_an_added_runner_gets_new_sandboxes_and_hands_them_on_when_it_goes(cluster, load, client):
    cluster.kubectl("scale statefulset paddock-runner --replicas=3")
    cluster.settle(runners=3)
    box = cluster.create_on_each(client, runners=3)[THIRD]
    box.write("note", b"kept")
    load.await_writes()

    cluster.kubectl("scale statefulset paddock-runner --replicas=2")
    cluster.settle()
    assert box.read("note") == b"kept"
    assert cluster.runner_of(box) != THIRD
    assert not load.refusals


def test_sandboxes_go_on_without_the_api(cluster, load, client):
    cluster.node.signal("kube-apiserver", "KILL")
    try:
        load.await_writes()
        cluster.create_on_each(client)
    finally:
        cluster.node.start("kube-apiserver")
        cluster.node.await_api()
    assert not load.refusals

    cluster.kubectl("scale statefulset paddock-runner --replicas=3")
    cluster.settle(runners=3)


def test_sandboxes_go_on_while_the_bucket_is_silent(cluster, load, client):
    cluster.node.signal("weed", "STOP")
    try:
        cluster.create_on_each(client)
        with pytest.raises(UnavailableError):
            client.create(name="unique")
        load.await_writes()
    finally:
        cluster.node.signal("weed", "CONT")
    assert not load.refusals
    with cluster.client() as patient:
        assert patient.create(name="unique").run("echo back").stdout == "back\n"
