"""What the manifests grant, and what an operator does with them."""

import json
from contextlib import closing, suppress

import pytest
from cluster import RUNNER_MEMORY_MB, SERVICE, URL
from harness import MODES, Instance, eventually
from isolate import IS_V2
from node import ADDRESS, KEY_ID, SECRET
from paddock import PaddockError

OUTSIDE = f"{ADDRESS}:7500"


def test_a_front_may_only_list_and_watch_its_namespaces_pods(cluster):
    def rights(account, namespace):
        user = f"system:serviceaccount:paddock:{account}"
        lines = cluster.kubectl(f"auth can-i --list -n {namespace} --as {user}").splitlines()
        return {" ".join(line.split()) for line in lines}

    assert rights("paddock-front", "paddock") - rights("default", "paddock") == {
        "pods [] [] [list watch]"
    }
    assert rights("paddock-front", "default") == rights("default", "default")


def test_fronts_are_restricted_and_hold_only_the_clusters_key(cluster):
    label = "label --dry-run=server --overwrite namespace paddock"
    warnings = cluster.kubectl(f"{label} pod-security.kubernetes.io/enforce=restricted 2>&1")
    assert "paddock-runner" in warnings and "paddock-front" not in warnings

    inside = "exec deployment/paddock-front --"
    assert cluster.kubectl(f"{inside} ls /run/secrets/paddock") == "cluster.key\n"
    assert KEY_ID not in cluster.kubectl(f"{inside} env")


def test_a_runner_has_no_account_and_follows_its_memory_limit(cluster):
    inside = "exec paddock-runner-0 --"
    assert cluster.kubectl(f"{inside} ls /run/secrets") == "paddock\n"
    name = "memory.max" if IS_V2 else "memory.limit_in_bytes"
    limits = cluster.node.run(f"find /sys/fs/cgroup -path '*/sandboxes/{name}' -exec cat {{}} +")
    share = pytest.approx((RUNNER_MEMORY_MB << 20) * 0.9, rel=0.001)
    assert [int(each) for each in limits.split()] == [share, share]


def test_sandboxes_reach_nothing_of_the_cluster_unless_a_policy_names_it(cluster):
    pods = [*cluster.pods("runner").values(), *cluster.pods("front").values()]
    places = ["10.96.0.1:443", f"{SERVICE}:7433"]
    places += [f"{ADDRESS}:{port}" for port in (6443, 10250, 8333, 5000)]
    places += [f"{pod['status']['podIP']}:7433" for pod in pods]

    def reached(policy):
        with cluster.client(policy=policy) as client, client.create() as box:
            return [each for each in places if box.run(f"curl -m 20 {each}").exit_code == 0]

    assert reached("standard") == reached("public") == []

    with cluster.editing("policies/evaluation.json") as policy:
        policy["network"] = {"allow": places[:6]}
    cluster.apply()
    try:
        eventually(lambda: reached("evaluation") == places[:6], "the policy to change")
    finally:
        with cluster.editing("policies/evaluation.json") as policy:
            del policy["network"]
        cluster.apply()


def test_a_change_of_the_tokens_applies_without_a_restart(cluster):
    def is_known_to_all(is_known):
        pods = cluster.pods("runner").values()
        urls = [URL, *(f"{pod['status']['podIP']}:7433" for pod in pods)]
        probe = f"curl -so /dev/null -w '%{{http_code}}' --oauth2-bearer {token}"
        answers = {cluster.shell(f"{probe} {url}/metrics") for url in urls}
        return answers == {"200" if is_known else "401"}

    def containers():
        return cluster.kubectl("get pods -o jsonpath={..containerID}")

    before = containers()
    token, entry = cluster.node.shell("paddock token create alice --entry").splitlines()
    with cluster.editing("private/tokens.json") as file:
        file["tokens"].append(json.loads(entry))
    cluster.apply()
    eventually(lambda: is_known_to_all(True), "the new token")
    with cluster.client(token=token) as alice, alice.create() as box:
        assert box.run("echo hello").stdout == "hello\n"

    with cluster.editing("private/tokens.json") as file:
        file["tokens"].pop()
    cluster.apply()
    eventually(lambda: is_known_to_all(False), "the token to end")
    assert containers() == before


def test_a_secret_reaches_sandboxes_as_a_placeholder(cluster):
    def placeholders():
        with cluster.client(policy="evaluation") as client, suppress(PaddockError):
            boxes = cluster.create_on_each(client, secrets=["API_KEY"]).values()
            return [box.run("echo $API_KEY").stdout.strip() for box in boxes]

    with cluster.editing("private/secrets.json") as file:
        file["secrets"] = [{"name": "API_KEY", "hosts": ["api.invalid"], "value": "the-real-value"}]
    with cluster.editing("policies/evaluation.json") as policy:
        policy["secrets"] = ["API_KEY"]
    cluster.apply()
    assert all(each and "real" not in each for each in eventually(placeholders, "the secret"))


def test_an_upgrade_replaces_every_pod_and_keeps_every_sandbox(cluster, client):
    boxes = cluster.create_on_each(client).values()
    for box in boxes:
        box.write("note", box.id.encode())
    before = set(cluster.kubectl("get pods -o jsonpath={.items[*].metadata.uid}").split())

    cluster.publish("0.1.1")
    path = cluster.overlay / "kustomization.yaml"
    path.write_text(path.read_text().replace("newTag: 0.1.0", "newTag: 0.1.1"))
    cluster.roll_out()
    assert not before & set(cluster.kubectl("get pods -o jsonpath={..metadata.uid}").split())
    with cluster.client() as later:
        assert all(later.sandbox(box.id).read("note") == box.id.encode() for box in boxes)


def test_the_manuals_first_commands(cluster):
    assert cluster.shell(f"paddock run --url {URL} -- python3 --version").startswith("Python 3")
    assert "paddock-runner-1" in cluster.shell(f"paddock doctor --url {URL}")
    assert "Limited by cgroup" in cluster.kubectl("exec paddock-runner-0 -- paddock doctor")
    assert "runner paddock-runner-0 is up" in cluster.kubectl("logs deployment/paddock-front")


def test_the_secrets_are_never_made_twice(cluster):
    key = (cluster.overlay / "private/cluster.key").read_text()
    keys = {"AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "other"}
    done = cluster.node.attempt(f"{cluster.overlay}/make-secrets.sh", env=keys)
    assert done.returncode == 1 and "exists" in done.stderr
    assert (cluster.overlay / "private/cluster.key").read_text() == key
    assert cluster.token not in cluster.kubectl(f"kustomize {cluster.overlay}")


def test_a_runner_outside_kubernetes_joins(cluster):
    def create_outside():
        box = client.create()
        return box if (outside.home / "instances" / box.id).exists() else None

    client = cluster.client()
    private = cluster.overlay / "private"
    config = json.loads((cluster.overlay / "config.json").read_text())
    config = json.loads(json.dumps(config).replace("/run/secrets/paddock", str(private)))
    with closing(Instance(MODES["system"], {**config, "listen": OUTSIDE, "spares": 0})) as outside:
        outside.env.update(AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET)
        assert outside.status()["listen"] == OUTSIDE
        try:
            with cluster.editing("config.json") as config:
                config["cluster"]["runners"] = [OUTSIDE]
            cluster.roll_out(outside=1)
            box = eventually(create_outside, "one to be placed there")
            box.write("note", b"from outside")
            assert outside.run("drain").returncode == 0
            assert box.read("note") == b"from outside" and cluster.runner_of(box)
        finally:
            client.close()
            with cluster.editing("config.json") as config:
                del config["cluster"]["runners"]
            cluster.roll_out()
