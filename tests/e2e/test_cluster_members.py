"""How a front finds its runners: in its config, and in a mock of the Kubernetes API."""

import json
import queue
import ssl
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from harness import eventually
from harness.cluster import Front, Port
from harness.link import make_identity

SELECTOR = "app=paddock,role in (runner)"
TROUBLE = "Kubernetes does not tell which runners there are: "


def certificate_of(identity):
    return identity[identity.index("-----BEGIN CERTIFICATE") :]


def pod(name, address="127.0.0.1", phase="Running", **metadata):
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]}
    if address:
        status["podIP"] = address
    return {"metadata": {"name": name, **metadata}, "status": status}


class Pods(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        api.requests.append(query)
        if self.headers["Authorization"] != f"Bearer {api.token}":
            self.reply(401, {"message": "Unauthorized"})
        elif url.path != "/api/v1/namespaces/team/pods" or query["labelSelector"] != SELECTOR:
            self.reply(404, {"message": self.path})
        elif api.fault:
            self.reply(*api.fault)
        elif "watch" in query:
            self.watch()
        else:
            start = int(query.get("continue", "+/0")[2:])
            end = start + int(query["limit"])
            more = {"continue": f"+/{end}"} if end < len(api.pods) else {}
            metadata = {"resourceVersion": "42", **more}
            self.reply(200, {"metadata": metadata, "items": api.pods[start:end]})

    def reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def watch(self):
        """Sends `events` in small pieces, and ends after one that is None or an error."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        with suppress(OSError):
            while event := self.server.events.get():
                line = json.dumps(event).encode() + b"\n"
                for piece in (line[:20], line[20:]):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                if event["type"] == "ERROR":
                    break

    def log_message(self, *_):
        pass


@pytest.fixture
def front():
    """It has not started. Its runners' port is `nobody`, where nothing listens."""
    with closing(Front({})) as front, closing(Port()) as nobody:
        front.instance.write(front.home / "key", "k" * 32)
        front.nobody = nobody.number
        yield front


@pytest.fixture
def api(front):
    """The mock, and a service account for it that the front is set up with."""
    identity, account = make_identity(), front.home / "account"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(front.instance.write("identity.pem", identity))
    account.mkdir(0o755)
    files = {"token": "first\n", "namespace": "team", "ca.crt": certificate_of(identity)}
    for name, text in files.items():
        front.instance.write(account / name, text)

    with ThreadingHTTPServer(("127.0.0.1", 0), Pods) as api:
        api.socket = context.wrap_socket(api.socket, server_side=True)
        api.token, api.pods, api.fault, api.account = "first", [], None, account
        api.requests, api.events = [], queue.Queue()
        api.settings = {"selector": SELECTOR, "port": front.nobody, "account_folder": "account"}
        front.configure(cluster={"key_file": "key", "kubernetes": api.settings})
        front.env = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(api.server_port),
            "https_proxy": f"http://127.0.0.1:{front.nobody}",
        }
        threading.Thread(target=api.serve_forever, args=[0.01], daemon=True).start()
        yield api
        api.events.put(None)
        api.shutdown()


def members(front):
    """As the log last gave them."""
    lines = [line for line in front.log().splitlines() if "paddock-front: runners: " in line]
    return lines[-1].partition(" runners: ")[2] if lines else None


def await_members(front, *wanted):
    eventually(lambda: members(front) == ", ".join(wanted), f"the members to be {wanted}")


def test_listed_runners_are_addresses_or_names(front):
    listed = [f"{host}:{front.nobody}" for host in ("127.0.0.1", "[::1]", "localhost")]
    front.configure(cluster={"key_file": "key", "runners": listed + listed[:1]})
    front.start()
    await_members(
        front, f"{listed[0]} (127.0.0.1)", f"{listed[1]} (::1)", f"{listed[2]} (127.0.0.1)"
    )


def test_pods_are_members_until_they_have_finished_or_are_gone(front, api):
    leaving = pod("b", deletionTimestamp="2030-01-01T00:00:00Z")
    api.pods = [pod("a"), leaving, pod("c", None, "Pending"), pod("d", phase="Failed")]
    api.pods += [pod("e", phase="Succeeded")]
    front.start()
    await_members(front, "a (127.0.0.1)", "b (127.0.0.1)", "c (no address)")

    api.events.put({"type": "MODIFIED", "object": pod("c", "::1")})
    api.events.put({"type": "DELETED", "object": leaving})
    api.events.put({"type": "ADDED", "object": pod("f")})
    api.events.put({"type": "MODIFIED", "object": pod("a", phase="Failed")})
    await_members(front, "c (::1)", "f (127.0.0.1)")
    assert [query.get("resourceVersion") for query in api.requests] == [None, "42"]


def test_a_long_list_is_read_in_pages_and_joined_with_the_configs(front, api):
    listed = f"127.0.0.1:{front.nobody}"
    front.configure(cluster={"key_file": "key", "kubernetes": api.settings, "runners": [listed]})
    api.pods = [pod(f"r{number:03}", None, "Pending") for number in range(120)]
    front.start()
    await_members(front, f"{listed} (127.0.0.1)", *(f"r{n:03} (no address)" for n in range(120)))
    assert front.log().count(" runners: ") == 1


def test_a_watch_that_ends_is_followed_by_a_list_with_the_new_token(front, api):
    api.pods = [pod("a")]
    front.start()
    eventually(lambda: len(api.requests) == 2, "the watch")
    api.pods, api.token = [pod("b")], "second"
    front.instance.write(api.account / "token", "second")
    api.events.put({"type": "ERROR", "object": {"kind": "Status", "code": 410}})
    await_members(front, "b (127.0.0.1)")


def test_the_last_list_stays_while_the_api_fails(front, api):
    api.pods = [pod("a")]
    front.start()
    eventually(lambda: len(api.requests) == 2, "the watch")
    api.pods, api.fault = [pod("b")], (200, {"kind": "Status"})
    api.events.put(None)
    eventually(lambda: f"{TROUBLE}its answer is no list of pods." in front.log(), "the trouble")
    assert "runners: none" not in front.log() and members(front) == "a (127.0.0.1)"
    api.fault = None
    await_members(front, "b (127.0.0.1)")


def test_a_missing_permission_is_named(front, api):
    api.fault = (403, {"message": "pods is forbidden"})
    front.start()
    await_members(front, "none")
    assert f"{TROUBLE}it answers 403 (pods is forbidden)" in front.log()
    assert "must be allowed to list and watch pods" in front.log()


def test_a_server_that_the_accounts_ca_does_not_vouch_for_gets_no_token(front, api):
    front.instance.write(api.account / "ca.crt", certificate_of(make_identity()))
    front.start()
    await_members(front, "none")
    assert TROUBLE in front.log() and "certificate" in front.log()
    assert not api.requests
