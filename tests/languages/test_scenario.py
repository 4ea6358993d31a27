"""What every SDK must do alike."""

import hashlib
import json
import re
import shutil
from contextlib import closing

import pytest
from harness import REPO, Edge
from harness.host import IS_ROOT
from harness.issuer import Issuer
from harness.remote import Line, secure_edge
from meddler import Meddler, Once
from sdks import local_env, remote_env, sandboxes

EXPECTED = {
    "basics": [
        "stdout: hello wörld",
        "argv: $WHO; *",
        "failure: exited 3 oops",
        "timeout: timed_out",
        "listed: basics",
        "by name: 1024",
        "call: generic",
        "left: 0",
    ],
    "files": [
        f"sha256: {hashlib.sha256(bytes(range(256)) * 20_000).hexdigest()}",
        "same: true",
        "empty: 0",
        "picture: image/png true",
    ],
    "errors": [
        "name: conflict",
        "memory: invalid_argument",
        "sandbox: not_found",
        "file: not_found",
        "port: not_found",
    ],
    "long": ["whole: true", "end: end 7 false"],
    "streams": [
        "cat: true warning",
        "exit: 4",
        "size: 30 100",
        "resized: 40 120",
        "signal: killed 137",
        "port: true",
    ],
    "history": ["fork: two", "fork: two", "rolled back: one"],
    "concurrent": ["right: 40", "left: 0"],
    "cancel": ["cancelled: killed"],
}


@pytest.mark.parametrize("case", EXPECTED)
def test_the_scenario(sdk, env, case):
    assert sdk.play(case, env) == EXPECTED[case]


def test_the_five_lines_of_the_manual_run(sdk, daemon):
    manual = (REPO / "docs/sdks.md").read_text()
    text = re.search(rf"^```{sdk.language}\n(.*?)^```", manual, re.M | re.S)[1]
    assert sdk.run(sdk.installer.snippet(text, sdk.scratch), local_env(daemon)) == ["hello"]
    assert sandboxes(daemon, {}) == []


def test_the_first_call_starts_the_daemon(sdk, own_daemon):
    assert not own_daemon.socket.exists()
    assert sdk.play("state", local_env(own_daemon)) == ["state: started"]


def test_a_command_whose_reply_is_lost_runs_once(sdk, daemon, env, tmp_path):
    cut = Once(b"reply-42")
    with Meddler(daemon, env, tmp_path, cut) as proxy:
        assert sdk.play("once", proxy.env) == ["stdout: reply-42", "runs: 1"]
    assert cut.has_struck


def test_a_sandbox_whose_reply_is_lost_is_made_once(sdk, daemon, env, tmp_path):
    cut = Once(b'"warm"')
    with Meddler(daemon, env, tmp_path, cut) as proxy:
        assert sdk.play("state", proxy.env) == ["state: started"]
    assert cut.has_struck
    assert sandboxes(daemon, env) == []


@pytest.mark.parametrize("code, outcome", [("unavailable", "none"), ("limit", "limit")])
def test_only_unavailable_is_tried_again(sdk, daemon, tmp_path, code, outcome):
    error = {"error": {"code": code, "message": "Not now.", "retry_after_seconds": 1}}
    refuse = Once(b'"ok"', json.dumps(error).encode() + b"\n")
    with Meddler(daemon, local_env(daemon), tmp_path, refuse) as proxy:
        assert sdk.play("reach", proxy.env) == [f"error: {outcome}"]
        assert proxy.connections == (2 if code == "unavailable" else 1)


def test_a_newer_servers_fields_and_values_pass(sdk, daemon, tmp_path):
    def modernise(data):
        return data.replace(b'"state":"started"', b'"state":"dreaming","novel":{"deep":[1]}')

    with Meddler(daemon, local_env(daemon), tmp_path, modernise) as proxy:
        assert sdk.play("state", proxy.env) == ["state: dreaming"]


def test_an_issuers_token_works(sdk, own_daemon):
    with closing(Issuer()) as issuer:
        path = own_daemon.home / "config.json"
        own_daemon.write(path, {**json.loads(path.read_text()), "oidc": issuer.settings()})
        url = Edge(own_daemon).url
        large, unfit = issuer.token(padding="x" * 8700), issuer.token(groups=[])
        assert sdk.play("reach", remote_env(url, large)) == ["error: none"]
        assert sdk.play("reach", remote_env(url, unfit)) == ["error: denied"]


def test_a_wrong_token_is_denied_and_tried_once(sdk, daemon):
    with Line(Edge(daemon).port) as line:
        assert sdk.play("reach", remote_env(line.url, "pdk_wrong")) == ["error: denied"]
        assert len(line.heads) == 1


@pytest.mark.parametrize(
    "status, outcome, tries",
    [("403 Forbidden", "denied", 1), ("302 Found", "unsupported", 1), ("429 Busy", "none", 2)],
)
def test_a_proxys_refusal_is_understood(sdk, daemon, remote, tmp_path, status, outcome, tries):
    page = f"HTTP/1.1 {status}\r\nLocation: /v1/stream\r\nContent-Length: 6\r\n\r\n<html>"
    with Meddler(daemon, remote, tmp_path, Once(b"HTTP/1.1 101", page.encode())) as proxy:
        assert sdk.play("reach", proxy.env) == [f"error: {outcome}"]
        assert proxy.connections == tries


def test_a_host_without_paddock_is_not_waited_for(sdk, tmp_path):
    for program in ["env", "java", "node", "ruby"]:
        (tmp_path / program).symlink_to(shutil.which(program) or "absent")
    assert sdk.play("reach", {"PATH": str(tmp_path)}) == ["error: unsupported"]


def test_a_broken_config_is_not_waited_for(sdk, own_daemon):
    own_daemon.write(own_daemon.home / "config.json", {"spars": 1})
    assert sdk.play("reach", local_env(own_daemon)) == ["error: unsupported"]


def test_a_url_may_have_a_prefix_and_end_in_mcp(sdk, daemon, remote):
    with Line(Edge(daemon).port, prefix="/behind/proxy") as line:
        assert sdk.play("reach", {**remote, "PADDOCK_URL": f"{line.url}/mcp"}) == ["error: none"]


def test_a_token_is_not_sent_in_clear_text(sdk):
    """In a network namespace of its own, where nothing can be reached."""
    alone = ["unshare", "--net", *([] if IS_ROOT else ["--map-root-user"])]
    env = remote_env("ws://192.0.2.1:7433", "pdk_precious")
    assert sdk.run([*alone, *sdk.scenario, "reach"], env) == ["error: denied"]


def test_tls_needs_a_certificate_that_is_trusted(sdk, own_daemon):
    edge = secure_edge(own_daemon)
    env = remote_env(f"https://localhost:{edge.port}", edge.token("alice"))
    assert sdk.play("reach", env) == ["error: denied"]
    trusting = {**env, "SSL_CERT_FILE": str(own_daemon.work / "edge.pem")}
    assert sdk.play("state", trusting) == ["state: started"]
    by_another_name = {**trusting, "PADDOCK_URL": f"https://127.0.0.1:{edge.port}"}
    assert sdk.play("reach", by_another_name) == ["error: denied"]
