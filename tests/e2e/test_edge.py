"""The edge's checks of Host, Origin and tokens; its TLS, health, metrics and confinement."""

import base64
import os
import re
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import HANG_SECONDS, Edge
from harness.host import proc_status
from harness.raw_http import RawClient, ask, head, make_certificate, metric, tool_head

once = pytest.mark.modes("rootless")

CREATE = "/v1/tools/sandbox_create"
LIST = "/v1/tools/sandbox_list"
APP = "https://app.example.test"


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def configure(instance, **config):
    instance.write(instance.home / "config.json", {"listen": "127.0.0.1:0", "spares": 0, **config})


@pytest.fixture
def admin(edge):
    return edge.token("watcher", "--admin")


def calls(edge, admin):
    return metric(edge, admin, "paddock_tool_call_seconds_count")


@pytest.mark.core
def test_the_edge_is_unprivileged_and_confined(edge, instance, mode):
    assert edge.get("/healthz").json() == {"ok": True}
    status = proc_status(instance.pid("edge"))
    assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
    assert (int(status["CapPrm"][0], 16), status["NoNewPrivs"]) == (0, ["1"])
    assert status["Seccomp"] == ["2"]
    others = [proc_status(instance.pid(role))["Uid"] for role in ("daemon", "gateway")]
    assert mode.rootless or status["Uid"] not in others


@once
def test_no_tool_runs_without_a_good_token(edge, admin):
    token, revoked = edge.token("alice"), edge.token("mallory")
    assert edge.instance.run("token", "revoke", "mallory").returncode == 0
    near = token[:-1] + ("a" if token[-1] != "a" else "b")
    wrong = ["", "pdk_", near, token[:-1], token + "a", revoked, "pdk_" + "a" * 5000, '"},{"']
    attempts = [{}, {"Authorization": token}, {"Authorization": f"Digest {token}"}]
    attempts += [{"Authorization": "Basic !"}, {"Cookie": f"token={token}"}]
    attempts += [{"Sec-WebSocket-Protocol": f"mcp, {token}"}]  # it is no upgrade
    attempts += [{"Authorization": f"Bearer {each}"} for each in wrong]
    attempts += [{"Authorization": basic(f"me:{each}")} for each in wrong]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "sandbox_create"}}

    before = calls(edge, admin)
    for headers in attempts:
        for path, body in [(CREATE, {}), (f"{CREATE}?token={token}", {}), ("/mcp", call)]:
            response = edge.request("POST", path, body, headers)
            assert response.status == 401, (path, headers)
            assert response.headers["WWW-Authenticate"].startswith("Bearer")
            assert "paddock token create" in response.json()["error"]["message"]
    twice = tool_head(token, f"Authorization: Bearer {near}", tool="sandbox_create")
    assert ask(edge, twice).status == 401
    assert calls(edge, admin) == before

    assert edge.request("POST", LIST, {}, token=token).json()["sandboxes"] == []
    assert calls(edge, admin) == before + 1
    assert token[:-1] not in edge.instance.log()


@once
def test_a_token_is_taken_in_each_form(edge):
    token = edge.token("alice")
    forms = [f"Bearer {token}", f"bearer   {token}", basic(f"me:{token}"), basic(f":{token}")]
    for form in [*forms, basic(f"{token}:"), basic(f"{token}:x")]:
        assert edge.request("POST", LIST, {}, {"Authorization": form}).status == 200, form


@once
def test_a_wrong_host_or_origin_is_refused_whatever_the_token(edge, admin):
    token = edge.token("alice")
    hosts = ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "x.localhost", "192.0.2.1"]
    hosts += ["0.0.0.0", f"evil.test:{edge.port}"]
    origins = ["http://evil.test", "null", "", "*", f"{edge.url}/", f"{edge.url}.evil.test"]
    origins += [f"http://127.0.0.1:{edge.port - 1}", f"https://127.0.0.1:{edge.port}"]
    origins += [f"http://3000-sb-0123456789.localhost:{edge.port}"]

    before = calls(edge, admin)
    for name, values, fix in [
        ("Host", hosts, "public_url"),
        ("Origin", origins, "allowed_origins"),
    ]:
        for value in values:
            for path in (CREATE, "/mcp", "/healthz", "/metrics", "/files/pdl_a/b", "/"):
                response = edge.request("POST", path, {}, {name: value}, token)
                assert (response.status, fix in response.text) == (403, True), (value, path)
                assert "Access-Control-Allow-Origin" not in response.headers
    assert edge.request("POST", CREATE, {}, {"Origin": "null"}).status == 403
    assert ask(edge, tool_head(token, *["Origin: http://localhost"] * 2)).status == 403
    for host in ["", "a@localhost", "localhost:x", "localhost:99999", "[::1", "localhost/a"]:
        assert edge.request("POST", CREATE, {}, {"Host": host}, token).status == 400, host
    assert ask(edge, tool_head(token, "Host: localhost")).status == 400
    assert ask(edge, b"GET /healthz HTTP/1.1\r\n\r\n").status == 400
    assert calls(edge, admin) == before


@once
def test_its_own_hosts_are_served_on_any_port(edge):
    for host in ["localhost", "LOCALHOST:9000", "127.0.0.1:1", "127.8.8.8", "[::1]:9000"]:
        assert edge.get("/healthz", {"Host": host}).status == 200, host
        assert edge.get("/healthz", {"Host": host, "Origin": f"http://{host}"}).status == 200, host


@once
def test_behind_a_proxy_only_the_listed_origins_get_cors(new_instance):
    public = "https://paddock.example.test"
    config = {"behind_proxy": True, "public_url": public, "allowed_origins": [APP], "spares": 0}
    edge = Edge(new_instance(config))
    token = edge.token("alice")

    def post(**headers):
        return edge.request("POST", LIST, {}, headers, token)

    for response in (post(), post(Origin=public), post(Origin=public, Host="127.0.0.1:7433")):
        assert response.status == 200 and "Access-Control-Allow-Origin" not in response.headers
    assert post(Origin="http://paddock.example.test").status == 403
    assert post(Host="evil.test", **{"X-Forwarded-Host": "paddock.example.test"}).status == 403

    asking = {"Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "authorization, mcp-session-id"
    preflight = edge.request("OPTIONS", "/mcp", None, {"Origin": APP, **asking})
    assert preflight.status == 204 and "Content-Length" not in preflight.headers
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization, mcp-session-id"
    tokenless = edge.request("POST", LIST, {}, {"Origin": APP})
    assert (tokenless.status, post(Origin=APP).status) == (401, 200)
    for response in (preflight, tokenless, post(Origin=APP)):
        assert response.headers["Access-Control-Allow-Origin"] == APP
        assert "Mcp-Session-Id" in response.headers["Access-Control-Expose-Headers"]
        assert "Access-Control-Allow-Credentials" not in response.headers

    for origin in (f"{APP}:444", f"{APP}.evil.test", "http://app.example.test"):
        assert edge.request("OPTIONS", "/mcp", None, {"Origin": origin, **asking}).status == 403
    # Neither the list nor the API's own origin opens a preview.
    for origin in (APP, public):
        assert post(Origin=origin, Host="80-sb-0123456789.paddock.example.test").status == 403
    assert post(Origin=APP, **{"X-Paddock-Token": "pdl_a"}).status == 403


def test_tls(new_instance):
    instance = new_instance()
    files, context = make_certificate(instance.work / "tls", "localhost", "paddock.example.test")
    configure(instance, tls=files)
    context.set_alpn_protocols(["h2", "http/1.1"])
    edge = Edge(instance, context)
    token = edge.token("alice")
    assert edge.url.startswith("https://")

    named = f"https://paddock.example.test:{edge.port}"
    assert edge.request("POST", named + LIST, {}, {"Origin": named}, token).status == 200
    assert edge.get(named, {"Origin": named.replace("https", "http")}).status == 403
    assert edge.get(named, {"Host": "other.example.test"}).status == 403
    with RawClient(edge, head() * 200) as client:
        assert client.socket.selected_alpn_protocol() == "http/1.1"
        assert [client.response().status for _ in range(200)] == [200] * 200
        client.send(tool_head(token, "Content-Length: 1000002") + b" " * 1000000 + b"{}")
        assert client.response().status == 200

    plain = Edge(instance).get("/healthz")
    assert plain.status == 400 and "https://" in plain.text
    for version, works in [("-tls1_1", False), ("-tls1_2", True), ("-tls1_3", True)]:
        command = f"openssl s_client -connect 127.0.0.1:{edge.port} -cipher ALL:@SECLEVEL=0"
        done = subprocess.run(
            [*command.split(), version], input=b"", capture_output=True, timeout=HANG_SECONDS
        )
        assert (done.returncode == 0) == works, done.stderr


@once
def test_a_bad_certificate_or_key_stops_the_start_and_says_why(new_instance):
    instance = new_instance()
    files, _ = make_certificate(instance.work / "one", "localhost")
    other, _ = make_certificate(instance.work / "two", "localhost")
    command = ["openssl", "pkey", "-in", files["key"], "-aes128", "-passout", "pass:secret"]
    locked = instance.write("locked.pem", subprocess.check_output(command))
    for change, reason in [
        ({"key": other["key"]}, "does not belong"),
        ({"key": str(locked)}, "has a passphrase"),
        ({"key": files["certificate"]}, "no private key"),
        ({"certificate": files["key"]}, "no certificate"),
    ]:
        configure(instance, tls={**files, **change})
        done = instance.run("serve")
        assert done.returncode != 0 and reason in done.stderr, done.stderr
    configure(instance)


@once
def test_a_tls_client_at_a_plain_port_fails_at_once(edge):
    with pytest.raises(ssl.SSLError):
        Edge(edge.instance, ssl.create_default_context()).socket()


@once
def test_health_follows_the_daemon_and_calls_ride_out_its_restart(new_instance):
    instance = new_instance({"spares": 0})
    edge = Edge(instance)
    token, daemon = edge.token("alice"), instance.pid("daemon")
    assert edge.request("HEAD", "/healthz").status == 200
    assert edge.request("POST", "/healthz").headers["Allow"] == "GET, HEAD"

    os.kill(daemon, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(edge.request, "POST", LIST, {}, token=token)
            response = edge.get("/healthz")
            assert (response.status, response.json()["error"]["code"]) == (503, "unavailable")
        finally:
            os.kill(daemon, signal.SIGKILL)
        assert waiting.result().status == 200
    assert edge.get("/healthz").status == 200


@once
def test_metrics_need_a_token_and_only_the_operator_sees_the_edges(edge, admin):
    assert edge.get("/metrics").status == 401
    own = edge.get("/metrics", token=edge.token("alice")).text
    assert "paddock_sandboxes" in own and "paddock_edge" not in own

    name = 'paddock_edge_requests_total{route="unknown",status="404"}'
    before = metric(edge, admin, name)
    assert "/v1/tools/NAME" in edge.get("/secret-path").text
    assert metric(edge, admin, name) == before + 1
    response = edge.get("/metrics", token=admin)
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "secret-path" not in response.text
    for line in response.text.splitlines():
        assert re.fullmatch(r'# (HELP|TYPE) \w+ .+|\w+(\{(\w+="[^"]*",?)+\})? [\d.e+-]+', line)


@once
def test_a_browser_gets_pages_that_run_nothing(edge):
    home = edge.get("/")
    missing = edge.get("/<script>", {"Accept": "text/html,*/*;q=0.8"})
    assert (home.status, missing.status) == (200, 404)
    assert "/mcp" in home.text and "&#60;script&#62;" in missing.text
    for page in (home, missing):
        policy = page.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "script-src" not in policy and "<script" not in page.text


@once
def test_one_connection_carries_each_kind_of_request(edge):
    token = edge.token("alice")
    with RawClient(edge, head(method="HEAD") + head("http://localhost/healthz?a")) as client:
        assert int(client.response(has_body=False).headers["Content-Length"]) > 0
        assert client.response().json() == {"ok": True}

        client.send(tool_head(token, "Transfer-Encoding: chunked", "Expect: 100-continue"))
        assert client.response().status == 100
        client.send(b"1;a=b\r\n{\r\n1\r\n}\r\n0\r\nOrigin: null\r\n\r\n")
        assert client.response().status == 200

        h2c = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA"]
        client.send(tool_head(token, "Content-Length: 2", *h2c) + b"{}\r\n")
        assert client.response().status == 200

        client.send(head().replace(b"HTTP/1.1", b"HTTP/1.0"))
        client.socket.shutdown(socket.SHUT_WR)
        assert client.response().headers["Connection"] == "close"
        assert client.rest() == b""
