"""Tokens from the config's tokens_file."""

import hashlib
import json
import secrets

import pytest
from harness import Edge, Sandbox, eventually

pytestmark = pytest.mark.modes("system")

SMALL = {"small": {"limits": {"memory_mb": 100}}}


def new_token():
    return "pdk_" + secrets.token_hex(24)


def sha256(token):
    return hashlib.sha256(token.encode()).hexdigest()


ALICE, BOB = new_token(), new_token()


@pytest.fixture
def instance(new_instance):
    return new_instance({"spares": 0, "tokens_file": "tokens.json"}, SMALL)


def serve(instance, *entries):
    instance.write(instance.home / "tokens.json", {"version": 1, "tokens": entries})
    return Edge(instance)


def status_of(edge, token):
    return edge.request("POST", "/v1/tools/sandbox_list", {}, token=token).status


def connect(edge, token):
    return edge.instance.connect("--url", edge.url, env={"PADDOCK_TOKEN": token})


@pytest.mark.modes("system", "rootless")
def test_the_files_tokens_work_and_are_not_stored(instance):
    expired, weak = new_token(), "pdk_letmein"
    edge = serve(
        instance,
        {"owner": "alice", "token": ALICE, "policy": "small"},
        {"owner": "bob", "sha256": sha256(BOB), "admin": True},
        {"owner": "carol", "token": expired, "expires_at": "2020-01-01 00:00:00+02:00"},
        {"owner": "dave", "sha256": sha256(weak), "expires_at": "2100-01-01T02:00:00.5+02:00"},
    )
    assert [status_of(edge, token) for token in (ALICE, BOB, expired, weak)] == [200, 200, 401, 401]
    listed = json.loads(instance.run("token", "list", "--json").stdout)["tokens"]
    alice, bob, dave = sorted(listed, key=lambda entry: entry["owner"])
    assert (alice["id"], alice["policy"], alice["in_file"]) == (sha256(ALICE)[:12], "small", True)
    assert (alice["admin"], bob["admin"]) == (False, True)
    assert dave["expires_at"] == "2100-01-01T00:00:00Z"

    refused = instance.run("token", "revoke", "alice")
    assert refused.returncode == 1 and "take its entry out" in refused.stderr
    assert status_of(edge, ALICE) == 200
    instance.shutdown()
    stored = (instance.home / "store/data.mdb").read_bytes()
    assert ALICE.encode() not in stored and sha256(ALICE).encode() not in stored


@pytest.mark.parametrize("after", [[], [{"owner": "bob", "token": ALICE}]], ids=["gone", "changed"])
def test_links_outlive_a_restart_and_end_with_the_entry(instance, after):
    edge = serve(instance, {"owner": "alice", "token": ALICE})
    link = Sandbox.create(connect(edge, ALICE)).call("file_link", path="/etc/hosts")["url"]
    instance.kill("daemon")
    assert edge.get(link).status == 200
    instance.kill("launcher")
    edge = Edge(instance)
    link = link[link.index("/files/") :]
    assert edge.get(link).status == 200

    instance.write(instance.home / "tokens.json", {"tokens": after})
    eventually(lambda: edge.get(link).status != 200)
    instance.kill("daemon")
    assert status_of(edge, ALICE) == (200 if after else 401)


def test_a_token_that_is_moved_into_the_file_ends_with_its_entry(instance):
    edge = serve(instance)
    token = edge.token("alice")
    for entries in ([{"owner": "alice", "token": token}], []):
        instance.write(instance.home / "tokens.json", {"tokens": entries})
        assert instance.run("policy", "reload").returncode == 0
    instance.kill("daemon")
    assert status_of(edge, token) == 401


def test_an_entry_is_made_without_a_daemon(instance):
    made = instance.run("token", "create", "alice", "--entry", "--expires", "1d", "--admin")
    token, entry = made.stdout.splitlines()
    assert not (instance.home / "paddock.sock").exists()
    assert json.loads(entry).keys() == {"owner", "sha256", "admin", "expires_at"}
    assert status_of(serve(instance, json.loads(entry)), token) == 200
    assert instance.run("token", "create", "a b", "--entry").returncode == 1


@pytest.mark.parametrize(
    "entry, said",
    [
        (f'{{"owner": "bob",\n"token": "{BOB}" "admin": true}}', "not valid JSON: line 4"),
        (f'{{"owner": "bob",\n"token": "{BOB}!"}}', 'line 4: "token" must be pdk_'),
        (f'{{"owner": "bob",\n"sha256": "{BOB}"}}', 'line 4: "sha256" must be 64 hex'),
        (f'{{"owner": "bob",\n"{BOB}": true}}', "line 4: This key is unknown"),
        (f'"{BOB}"', "line 3: It must be an object"),
        (f'{{"owner": "{BOB}", "token": "{BOB}"}}', "line 3: An owner or a policy is a name"),
        (f'{{"token": "{BOB}"}}', 'line 3: "owner" is required'),
        ('{"owner": "bob"}', "line 3: An entry needs either"),
        (f'{{"owner": "bob", "token": "{ALICE}"}}', "line 3: An earlier entry"),
        (f'{{"owner": "bob", "token": "{BOB}",\n"expires_at": "2030-01-01"}}', 'line 4: "expires'),
        (f'{{"owner": "bob", "token": "{BOB[:35]}"}}', "could be guessed"),
        (f'{{"owner": "bob", "token": "pdk_{"changeme" * 6}"}}', "could be guessed"),
        ('{"owner": "bob", "token": "pdk_abcdefghijklmnopqrstuvwxyz0123456789"}', "be guessed"),
    ],
    ids=range(13),
)
def test_an_error_names_the_line_and_quotes_no_token(instance, entry, said):
    first = json.dumps({"owner": "alice", "token": ALICE})
    instance.write(instance.home / "tokens.json", f'{{"tokens": [\n{first},\n{entry}]}}')
    done = instance.run("token", "list")
    assert done.returncode == 1 and said in done.stderr
    assert ALICE[4:16] not in done.stderr and BOB[4:16] not in done.stderr


def test_a_cluster_has_only_the_files_tokens_and_no_weak_one(new_cluster):
    cluster, weak = new_cluster(runners=1, config={"spares": 0}), "pdk_letmein"
    (runner,) = cluster.runners
    refused = runner.run("token", "create", "carol")
    assert refused.returncode == 1 and "paddock token create carol --entry" in refused.stderr

    cluster.add_token("carol", token=None, sha256=sha256(weak))
    assert runner.run("policy", "reload").returncode == 0
    assert "carol" in runner.run("token", "list").stdout
    assert status_of(cluster.front, weak) == 401
