"""`preview_link`: who gets in, what the app sees of them, and a link's life."""

import ssl
import subprocess
from contextlib import suppress

import pytest
from harness import Edge, Sandbox, eventually
from harness.preview import NAVIGATION, PORT, Preview, has_ended, read_response, read_until
from harness.preview import start_app, with_fields

one_mode = pytest.mark.modes("system")
TWO_SECONDS = 2 / 60


@pytest.fixture
def preview(edge, sandbox):
    start_app(sandbox)
    return Preview(edge, sandbox)


def state(sandbox):
    """As `sandbox_list` shows it, which is no activity."""
    entries = sandbox.client.call("sandbox_list")["sandboxes"]
    return next(entry["state"] for entry in entries if entry["sandbox"] == sandbox.id)


def echoes(connection):
    connection.sendall(b"ping\n")
    return read_until(connection, b"\n") == b"ping\n"


def test_a_server_on_any_local_address_that_wants_a_localhost_host_answers(edge, sandbox):
    for port, address in enumerate(["127.0.0.1", "::1", "127.0.0.2", "0.0.0.0"], PORT):
        start_app(sandbox, address, port)
        answer = edge.get(Preview(edge, sandbox, port).url)
        assert answer.status == 200, address
        assert ["Host", f"localhost:{port}"] in answer.json()["fields"]


@one_mode
def test_the_token_never_reaches_the_app(edge, preview):
    token = preview.token
    headers = {
        "Cookie": f"a=1; paddock_preview={token}; b=2",
        "Referer": f"{preview.origin}/from?paddock_token={token}&x=1",
        "X-Original-URL": preview.url,
    }
    answer = preview.get(f"/page?a=%2f&paddock_token={token}&b", headers)
    assert token not in answer.text
    assert answer.json()["target"] == "/page?a=%2f&b"
    fields = dict(answer.json()["fields"])
    assert (fields["Cookie"], fields["Referer"]) == ("a=1; b=2", "http://localhost:3000/from?x=1")

    body = f"0\r\nX-Paddock-Token: x\r\nCopy: {token}\r\nSum: 1\r\n\r\n".encode()
    with preview.send("POST /", "Transfer-Encoding: chunked", body=body) as connection:
        assert read_response(connection).json()["trailers"] == [["Sum", "1"]]
    assert preview.get(f"/page?next=%2F%3Fpaddock_token%3D{token}").status == 400
    assert preview.count("GET /page") == 1


@one_mode
def test_a_browser_trades_the_token_for_a_cookie(edge, preview):
    for path in ("/a/b?c=d", "//example.org/?c", "/\\example.org?c"):
        answer = edge.get(f"{preview.origin}{path}&paddock_token={preview.token}", NAVIGATION)
        assert (answer.status, answer.headers["Location"]) == (302, preview.origin + path)
    cookie, path, age, *flags = answer.headers["Set-Cookie"].split("; ")
    assert (cookie, path, flags) == (
        preview.cookie["Cookie"],
        "Path=/",
        ["HttpOnly", "SameSite=Lax"],
    )
    assert 0 < int(age.removeprefix("Max-Age=")) <= 480 * 60 + 1
    assert edge.get(preview.origin, {**NAVIGATION, **preview.cookie}).status == 200

    # A tool that asks for HTML may keep no cookies, and is served at once.
    answer = edge.get(preview.url, {"Accept": "text/html"})
    assert answer.status == 200 and answer.headers["Set-Cookie"].startswith(cookie)
    planted = {"Cookie": f"paddock_preview=planted; {cookie}"}
    assert edge.get(preview.origin, planted).status == 200
    assert edge.get(preview.origin, {"Cookie": "paddock_preview=x; " * 8 + cookie}).status == 401


@one_mode
def test_under_https_the_cookie_is_bound_to_its_host(new_instance, tmp_path):
    files = {"certificate": str(tmp_path / "certificate.pem"), "key": str(tmp_path / "key.pem")}
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=a".split()
    request += ["-out", files["certificate"], "-keyout", files["key"]]
    subprocess.run(["openssl", *request], check=True, capture_output=True)
    context = ssl.create_default_context(cafile=files["certificate"])
    context.check_hostname = False
    instance = new_instance({"tls": files, "spares": 0})
    edge, sandbox = Edge(instance, context), Sandbox.create(instance.connect())
    start_app(sandbox)
    preview = Preview(edge, sandbox)

    cookie, *attributes = edge.get(preview.url, NAVIGATION).headers["Set-Cookie"].split("; ")
    assert cookie == f"__Host-paddock_preview={preview.token}" and "Secure" in attributes
    assert edge.get(preview.origin, {"Cookie": cookie}).status == 200
    assert edge.get(preview.origin, preview.cookie).status == 401
    body = bytes(range(256)) * 1000
    assert preview.request("POST", "/echo", body).body == body
    with preview.upgrade() as connection:
        assert echoes(connection)


@one_mode
def test_nothing_but_this_previews_token_gets_in(edge, client, sandbox, preview):
    file_url = sandbox.call("file_link", path="app.py", direction="download")["url"]
    wrong = [
        "",
        "not-a-token",
        "a" * 500,
        preview.token[:-1],
        edge.token("alice"),
        file_url.split("/")[4],
        Preview(edge, sandbox, PORT + 1).token,
        Preview(edge, Sandbox.create(client)).token,
    ]
    for token in wrong:
        for headers in ({"X-Paddock-Token": token}, {"Cookie": f"paddock_preview={token}"}):
            assert edge.get(preview.origin, headers).status == 401, token
        answer = edge.get(f"{preview.origin}/?paddock_token={token}", NAVIGATION)
        assert answer.status == 401 and "Set-Cookie" not in answer.headers
    assert "preview_link" in edge.get(preview.origin).json()["error"]["message"]
    page = edge.get(preview.origin, NAVIGATION)
    assert page.headers.get_content_type() == "text/html" and "preview_link" in page.text
    assert preview.count("GET /") == 0


@one_mode
def test_on_the_api_host_only_the_header_counts_and_nothing_renders(edge, preview):
    header = {"X-Paddock-Token": preview.token}
    path = with_fields("Cache-Control: max-age=60", "Content-Disposition: inline")
    headers = edge.get(path, header).headers
    assert headers.get_all("Cache-Control") == ["no-store"]
    assert headers.get_all("Content-Disposition") == ["attachment"]
    assert headers["Content-Security-Policy"].startswith("sandbox;") and "Set-Cookie" not in headers

    assert "pdk_" not in edge.get("/page", header, token=edge.token("alice")).text
    assert "Bearer apps-own" in edge.get("/page", header, token="apps-own").text
    for headers in (preview.cookie, {**preview.cookie, "X-Paddock-Token": "wrong"}):
        assert edge.get(f"/page?paddock_token={preview.token}", headers).status in (401, 404)
    assert preview.count("GET /page") == 2


@one_mode
def test_another_page_may_only_link_to_a_preview(edge, preview):
    def status(site, mode, destination, method="GET"):
        fetch = {"Sec-Fetch-Site": site, "Sec-Fetch-Mode": mode, "Sec-Fetch-Dest": destination}
        return edge.request(method, preview.origin, None, {**fetch, **preview.cookie}).status

    for site in ("same-site", "cross-site"):
        assert status(site, "navigate", "document") == 200
        assert status(site, "navigate", "document", "POST") == 403
        assert status(site, "navigate", "iframe") == 403
        assert status(site, "no-cors", "script") == 403
    assert status("same-origin", "no-cors", "script") == 200
    assert edge.get(preview.origin, {"Origin": edge.url, **preview.cookie}).status == 403


@one_mode
def test_the_app_cannot_loosen_the_guards_or_reach_past_its_host(preview):
    fields = [
        "Set-Cookie: paddock_preview=mine",
        "Set-Cookie: a=1; Domain=localhost; HttpOnly",
        "Cache-Control: public, max-age=60, s-maxage=600",
        "CDN-Cache-Control: max-age=600",
        "Access-Control-Allow-Origin: *",
        "Cross-Origin-Resource-Policy: cross-origin",
        "Content-Security-Policy: img-src *",
        'Clear-Site-Data: "cookies"',
        "X-Accel-Redirect: /internal",
    ]
    assert sorted(preview.get(with_fields(*fields)).headers.items()) == [
        ("Cache-Control", "private, max-age=60"),
        ("Content-Length", "0"),
        ("Content-Security-Policy", "frame-ancestors 'self'"),
        ("Content-Security-Policy", "img-src *"),
        ("Cross-Origin-Resource-Policy", "same-origin"),
        ("Set-Cookie", "a=1; HttpOnly"),
    ]
    # Ours would replace what the browser has stored of the app's.
    assert preview.get(with_fields(status="304 Not Modified")).headers.keys() == ["Content-Length"]


@one_mode
def test_the_app_sees_a_client_on_its_own_machine(preview):
    headers = {"Origin": preview.origin, "X-Forwarded-Host": "a", "X_Forwarded_Proto": "https"}
    headers.update({"Forwarded": "for=a", "Accept-Encoding": "gzip"})
    assert dict(preview.get("/", headers).json()["fields"]) == {
        "Host": "localhost:3000",
        "Origin": "http://localhost:3000",
        "Accept-Encoding": "gzip",
    }
    answer = preview.get(with_fields("Location: http://127.0.0.1:3000/in?a", status="302 Found"))
    assert answer.headers["Location"] == f"{preview.origin}/in?a"


def test_a_port_where_nothing_listens_says_so_and_lists_those_that_do(edge, sandbox):
    start_app(sandbox, port=8123)
    preview = Preview(edge, sandbox)
    answer = preview.get()
    assert (answer.status, answer.json()["ports"]) == (502, [8123])
    page = preview.get("/", NAVIGATION)
    assert page.status == 502 and "Nothing listens on port 3000" in page.text
    assert "8123" in page.text and "refresh" in (page.text + str(page.headers)).lower()
    start_app(sandbox)
    assert preview.get().status == 200


def test_a_request_wakes_the_sandbox(sandbox, preview):
    for _ in range(3):
        assert preview.get().status == 200  # which leaves a connection in the pool
        assert sandbox.control("pause") == "paused"
    assert sandbox.control("stop") == "stopped"
    answer = preview.get()
    assert answer.status == 502 and "ended its processes" in answer.text
    assert state(sandbox) == "started"


@one_mode
def test_traffic_keeps_a_sandbox_awake_and_an_idle_websocket_does_not(edge, client):
    busy, chatty, waiting, idle = previews = [Preview(edge, Sandbox.create(client)) for _ in "1234"]
    for preview in previews:
        start_app(preview.sandbox)
    with chatty.upgrade() as talk, waiting.send("GET /silent"), idle.upgrade() as quiet:
        for preview in previews:
            minutes = TWO_SECONDS * (2 if preview is idle else 1)
            preview.sandbox.call("sandbox_update", auto_stop_minutes=minutes)

        def use_until_the_idle_one_stops():
            assert busy.get().status == 200 and echoes(talk)
            return state(idle.sandbox) == "stopped"

        eventually(use_until_the_idle_one_stops)
        assert [state(preview.sandbox) for preview in previews[:3]] == ["started"] * 3
        assert has_ended(quiet)


def test_revoking_ends_a_ports_links_and_their_connections(edge, sandbox, preview):
    start_app(sandbox, port=PORT + 1)
    second, other_port = Preview(edge, sandbox), Preview(edge, sandbox, PORT + 1)
    with preview.upgrade() as ended, second.send("GET /events") as events:
        with other_port.upgrade() as kept:
            read_until(events, b"first\n\n\r\n")
            assert sandbox.call("preview_link", port=PORT, revoke=True)["revoked"] == 2
            assert (preview.get().status, second.get().status) == (401, 401)
            assert has_ended(ended) and has_ended(events) and echoes(kept)
    assert Preview(edge, sandbox).get().status == 200
    sandbox.call("sandbox_delete")
    assert other_port.get().status == 401


@one_mode
def test_expiry_ends_a_link_and_its_connections(edge, sandbox, preview):
    def open_by_a_brief_link():
        link = Preview(edge, sandbox, expires_minutes=TWO_SECONDS)
        with suppress(AssertionError, ConnectionResetError):  # a busy host may let it expire first
            return link, link.upgrade()

    brief, connection = eventually(open_by_a_brief_link)
    with connection:
        assert has_ended(connection)
    assert (brief.get().status, preview.get().status) == (401, 200)


def test_a_preview_outlives_the_daemon_and_the_edge(new_instance):
    instance = new_instance({"spares": 0})
    edge, sandbox = Edge(instance), Sandbox.create(instance.connect())
    start_app(sandbox)
    preview = Preview(edge, sandbox)
    with preview.upgrade() as connection:
        instance.kill("daemon")
        assert preview.get().status == 200 and echoes(connection)
        instance.kill("edge")
        assert has_ended(connection)
    with preview.upgrade() as connection:
        instance.kill("daemon")
        sandbox.call("preview_link", port=PORT, revoke=True)
        assert has_ended(connection) and preview.get().status == 401
