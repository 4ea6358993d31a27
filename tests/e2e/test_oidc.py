"""Signing in with the tokens of an OIDC issuer."""

import base64
import hashlib
import hmac
import itertools
import json
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from harness import Edge, Sandbox, eventually
from harness.fronts import EVEN, ask, one_on_each
from harness.host import proc_text
from harness.issuer import AUDIENCE, Issuer, encode, public_jwk
from harness.preview import Preview, start_app
from harness.remote import remote_env
from harness.websocket_client import Websocket, WebsocketClient

pytestmark = pytest.mark.modes("system")

SMALL = {"small": {"limits": {"memory_mb": 100}}}
METADATA = "/.well-known/oauth-protected-resource"
LEEWAY_SECONDS = 30
WAITERS_MAX = 64


@pytest.fixture
def issuer():
    issuer = Issuer()
    yield issuer
    issuer.close()


@pytest.fixture
def serve(new_instance, issuer):
    return lambda **oidc: Edge(new_instance({"spares": 0, "oidc": issuer.settings(**oidc)}, SMALL))


def call(edge, token, tool="sandbox_list", **arguments):
    return edge.request("POST", f"/v1/tools/{tool}", arguments, token=token)


def connect(edge, token):
    return edge.instance.connect("--url", edge.url, env={"PADDOCK_TOKEN": token})


def status_for(edge, token):
    return ask(edge, token, {"open": "status"})


def with_a_short_token(issuer, use, **claims):
    """What `use` returns. If the token ran out first, that is None, and the next lasts longer."""
    lifetimes = (2**n - LEEWAY_SECONDS for n in range(1, 10))
    return eventually(lambda: use(issuer.token(exp=time.time() + next(lifetimes), **claims)))


def doctor(instance):
    checks = [check for check in instance.status()["checks"] if check["name"] == "oidc"]
    return " ".join(f"{check['status']}: {check['detail']}" for check in checks)


def reconfigure(instance, oidc):
    path = instance.home / "config.json"
    instance.write(path, {**json.loads(path.read_text()), "oidc": oidc})
    assert instance.run("policy", "reload").returncode == 0


@pytest.mark.modes("system", "rootless")
def test_each_algorithm_works_with_its_own_kind_of_key(serve, issuer):
    pairs = [("rsa", kind + bits) for kind in ("RS", "PS") for bits in ("256", "384", "512")]
    pairs += [("P-256", "ES256"), ("P-384", "ES384"), ("P-521", "ES512")]
    issuer.keys = [{"kty": "OKP"}, *map(public_jwk, ("rsa", "P-256", "P-384", "P-521"))]
    edge = serve()
    for key, algorithm in pairs:
        assert call(edge, issuer.token(key, algorithm)).status == 200, algorithm
    assert call(edge, issuer.token(header={"kid": None, "typ": "at+jwt"})).status == 200
    assert call(edge, issuer.token(aud=["other", AUDIENCE], nbf=time.time() + 10)).status == 200
    assert doctor(edge.instance).startswith("ok") and "It has 4 keys" in doctor(edge.instance)


def test_a_keys_numbers_may_be_spelt_as_careless_issuers_do(serve, issuer):
    def number(key, name):
        return base64.urlsafe_b64decode(key[name] + "==")

    # Half of this curve's coordinates start with a zero.
    curves = (public_jwk(f"P-521 {index}") for index in itertools.count())
    short = next(key for key in curves if number(key, "x")[0] == 0)
    short["x"] = encode(number(short, "x")[1:])
    signed, rsa = public_jwk("P-256"), public_jwk("rsa")
    signed["y"] = encode(b"\0" + number(signed, "y"))
    rsa["n"] = base64.b64encode(number(rsa, "n")).decode()
    issuer.keys = [short, signed, rsa]
    edge = serve()
    for key, algorithm in zip(issuer.keys, ("ES512", "ES256", "RS256")):
        assert call(edge, issuer.token(key["kid"], algorithm)).status == 200, algorithm


def test_a_token_with_any_fault_is_refused(serve, issuer):
    issuer.keys += [public_jwk("rsa1024"), public_jwk("P-384"), {"kty": "oct", "k": encode(b"k")}]
    issuer.keys += [{**public_jwk("rsa pinned"), "alg": "PS256"}]
    issuer.keys += [{**public_jwk("P-256 other"), "use": "enc"}]
    edge, now = serve(), time.time()
    header, claims, signature = issuer.token().split(".")
    symmetric = f"{encode({'alg': 'HS256'})}.{claims}"
    for token, said in (
        (f"{header}.{issuer.token(sub='bob').split('.')[1]}.{signature}", "No key"),
        (f"{header}.{claims}.AAAA", "No key"),
        (f"{encode({'alg': 'none'})}.{claims}.", "unknown"),
        (f"{encode({'alg': 'none'})}.{claims}.AAAA", "must be signed"),
        (f"{symmetric}.{encode(hmac.digest(b'k', symmetric.encode(), 'sha256'))}", "be signed"),
        (f"{header}.{encode([])}.{signature}", "no signed JWT"),
        (issuer.token("P-256", "ES256", {"kid": None, "jwk": public_jwk("P-256")}), "No key"),
        (issuer.token("rsa1024"), "No key"),
        (issuer.token("rsa pinned"), "No key"),
        (issuer.token("P-384", "ES256"), "No key"),
        (issuer.token("P-256 other", "ES256"), "No key"),
        (issuer.token(header={"crit": ["b64"], "b64": True}), "extension"),
        (issuer.token(header={"typ": "logout+jwt"}), "no access token"),
        (issuer.token(events={"logout": {}}), "no access token"),
        (issuer.token(iss=issuer.url + "/"), '"iss" must be'),
        (issuer.token(aud=None), '"aud" must have'),
        (issuer.token(aud=[AUDIENCE + "x", edge.url]), '"aud" must have'),
        (issuer.token(exp=None), 'needs "exp"'),
        (issuer.token(exp=str(now + 600)), 'needs "exp"'),
        (issuer.token(exp=now - LEEWAY_SECONDS), "has expired"),
        (issuer.token(nbf=now + 600), "not valid yet"),
        (issuer.token(cnf={"jkt": "x"}), "bound to a key"),
        (issuer.token(padding="x" * 9500), "longer than 12 KiB"),
    ):
        answer = call(edge, token)
        assert answer.status == 401 and said in answer.json()["error"]["message"], said
        assert 'error="invalid_token"' in answer.headers["WWW-Authenticate"]


def test_a_large_token_works_in_each_way_of_sending_one(serve, issuer):
    edge, token = serve(), issuer.token(padding="x" * 8700)
    assert 12000 < len(token) <= 12 * 1024
    for pair in (f":{token}", f"{token}:x"):
        headers = {"Authorization": "Basic " + base64.b64encode(pair.encode()).decode()}
        assert edge.request("POST", "/v1/tools/sandbox_list", {}, headers).status == 200
    with Websocket(edge, None, protocols=f"mcp, chat.example.org, {token}") as socket:
        assert socket.headers["sec-websocket-protocol"] == "mcp"
    assert connect(edge, token).call("sandbox_list")["sandboxes"] == []


def test_the_command_line_says_why_a_token_is_refused(serve, issuer):
    edge = serve()
    for claims, said in (
        ({"aud": "other"}, '"aud" must have'),
        ({"groups": []}, "gives no access"),
        ({"padding": "x" * 9500}, "longer than 12 KiB"),
    ):
        env = remote_env(edge, issuer.token(**claims))
        done = edge.instance.run("call", "sandbox_list", "--url", edge.url, env=env)
        assert done.returncode != 0 and said in done.stderr and "status" not in done.stderr


def test_ssh_takes_a_large_token_from_its_file(serve, issuer):
    edge = serve()
    path = edge.instance.write("token", issuer.token(padding="x" * 8700) + "\n")
    done = edge.instance.run("ssh-proxy", "web.paddock", "--url", edge.url, "--token-file", path)
    assert "No sandbox" in done.stderr


def test_a_token_without_the_required_scope_is_told_what_to_ask_for(serve, issuer):
    edge = serve(scopes=["openid", "api://paddock/use"], required_scope="use")
    for claims in ({"scope": "openid use"}, {"scp": "use"}, {"scp": ["read", "use"]}):
        assert call(edge, issuer.token(**claims)).status == 200
    for scope in (None, "openid user"):
        answer = call(edge, issuer.token(scope=scope))
        assert answer.status == 403 and answer.headers["WWW-Authenticate"] == (
            'Bearer realm="paddock", error="insufficient_scope", '
            f'resource_metadata="{edge.url}{METADATA}", scope="openid api://paddock/use"'
        )


def test_the_first_rule_that_matches_gives_the_policy(serve, issuer):
    rules = [
        {"value": "on call", "policy": "standard", "admin": True},
        {"value": "interns", "policy": "small"},
    ]
    edge = serve(policies=rules)

    def standing(**claims):
        status = status_for(edge, issuer.token(**claims))
        return status["policy"], status["operator"]

    assert standing(groups=["interns", "on call"]) == ("standard", True)
    assert standing(groups="interns") == ("small", False)
    for groups in (None, ["Interns"], "interns abroad", {"interns": True}):
        answer = call(edge, issuer.token(groups=groups))
        assert answer.status == 403 and "WWW-Authenticate" not in answer.headers

    known = issuer.token(groups=["on call"])
    assert status_for(edge, known)["operator"]
    nested = {"policy_claim": "realm.roles", "policies": rules, "default_policy": "small"}
    reconfigure(edge.instance, issuer.settings(**nested))
    assert not status_for(edge, known)["operator"]
    assert standing(realm={"roles": ["on call"]}) == ("standard", True)
    assert standing(**{"realm.roles": ["on call"]}) == ("standard", True)
    reconfigure(edge.instance, issuer.settings(policy_claim="scope", policies=rules))
    assert standing(scope="openid interns") == ("small", False)

    reconfigure(edge.instance, issuer.settings(audience="another"))
    assert "after a restart" in doctor(edge.instance)
    assert standing(scope="interns") == ("small", False)
    reconfigure(edge.instance, None)
    assert call(edge, known).status == 401 and doctor(edge.instance) == ""


def test_no_two_subjects_share_an_owner(serve, issuer):
    def hashed(subject):
        return "sha256:" + hashlib.sha256(subject.encode()).hexdigest()[:40]

    edge = serve()
    for subject in ("alice", "Alice", "a@example.org", "x" * 56):
        assert status_for(edge, issuer.token(sub=subject))["owner"] == f"oidc:{subject}"
    for subject in ("x" * 57, "auth0|1", "alice\0", "..", "uid:0", "é", hashed("auth0|1")):
        assert status_for(edge, issuer.token(sub=subject))["owner"] == f"oidc:{hashed(subject)}"
    assert [call(edge, issuer.token(sub=each)).status for each in (None, "", 7)] == [403] * 3

    odd = hashed("auth0|1")
    for given, owner in (("alice", "alice"), ("auth0|1", odd), (odd, odd)):
        flags = ["--expose", "--owner", f"oidc:{given}"]
        done = edge.instance.run("secret", "set", "S", *flags, input="value")
        assert f"only for oidc:{owner}" in done.stdout
    assert call(edge, issuer.token(), "sandbox_create").status == 200
    tokens = issuer.token(jti="another"), issuer.token(sub="bob"), edge.token("alice")
    assert [len(call(edge, token).json()["sandboxes"]) for token in tokens] == [1, 0, 0]

    reconfigure(edge.instance, issuer.settings(owner_claim="email"))
    for verified, expected in ((True, 200), ("true", 200), (False, 403), (None, 403)):
        token = issuer.token(email="a@example.org", email_verified=verified)
        assert call(edge, token).status == expected


def test_a_sandbox_follows_its_owners_groups(serve, issuer):
    rules = [{"value": "staff", "policy": "standard"}, {"value": "interns", "policy": "small"}]
    edge = serve(policies=rules)
    made = Sandbox.create(connect(edge, issuer.token()), memory_mb=100)
    sandbox = Sandbox(connect(edge, issuer.token(groups=["interns"])), made.id)
    sandbox.run("true")
    assert sandbox.info()["policy"] == "small"


def test_connections_end_with_the_token_but_links_and_the_console_go_on(serve, issuer):
    edge = serve()
    sandbox = Sandbox.create(connect(edge, issuer.token()))

    def use(token):
        link = call(edge, token, "file_link", sandbox=sandbox.id, path="/etc/hosts")
        console = edge.instance.run("console", "--url", edge.url, env={"PADDOCK_TOKEN": token})
        with suppress(AssertionError, KeyError):
            return token, link.json()["url"], console.stdout, Websocket(edge, token)

    token, link, console, socket = with_a_short_token(issuer, use)
    with socket:
        assert socket.await_close().code == 1008
    assert call(edge, token).status == 401 and edge.get(link).status == 200
    assert "#code=" in console and "oidc:alice" in edge.instance.run("token", "list").stdout

    assert edge.instance.run("token", "revoke", "oidc:alice").returncode == 0
    assert edge.get(link).status != 200 and edge.instance.run("token", "list").stdout == ""


def test_only_paddocks_own_jwt_is_kept_from_a_previewed_app(serve, issuer):
    edge, ours = serve(), issuer.token()
    sandbox = Sandbox.create(WebsocketClient(edge, ours))
    start_app(sandbox)
    preview = Preview(edge, sandbox)
    for token in (ours, issuer.token(aud="the-app"), issuer.token(iss="https://app.invalid")):
        basic = base64.b64encode(f"user:{token}".encode()).decode()
        for name, value in (
            ("Authorization", f"Bearer {token}"),
            ("Authorization", f"Basic {basic}"),
            ("Sec-WebSocket-Protocol", f"chat, {token}"),
        ):
            seen = preview.get("/", {name: value}).text
            assert (value.split()[1] in seen) == (token != ours)


def test_the_metadata_leads_a_client_to_the_issuer(serve, issuer):
    edge = serve(audience=None, scopes=["openid", "api://paddock/use"])
    for path, resource in (("/mcp", "/mcp"), ("/v1/tools/exec", "")):
        assert edge.request("POST", path, {}).headers["WWW-Authenticate"] == (
            f'Bearer realm="paddock", resource_metadata="{edge.url}{METADATA}{resource}", '
            'scope="openid api://paddock/use"'
        )
        metadata = edge.get(METADATA + resource).json()
        assert metadata["resource"] == edge.url + resource
        assert metadata["authorization_servers"] == [issuer.url]
        assert metadata["scopes_supported"] == ["openid", "api://paddock/use"]
    for ending, expected in (("/mcp", 200), ("", 200), ("/", 200), ("0", 401), ("/app", 401)):
        assert call(edge, issuer.token(aud=edge.url + ending)).status == expected


def test_an_empty_list_of_scopes_is_left_out_of_the_metadata(serve):
    assert "scopes_supported" not in serve(scopes=[]).get(METADATA).json()


def test_forgeries_get_only_a_share_of_the_daemons_time(serve, issuer):
    issuer.keys = [public_jwk(f"P-384 {number}") for number in range(16)]
    edge, known = serve(), issuer.token("P-384 0", "ES384")
    assert call(edge, known).status == 200
    daemon = edge.instance.pid("daemon")

    def worked_seconds():
        return int(proc_text(daemon, "schedstat").split()[0]) / 1e9

    # Without a key's name, each is tried against all. A busy host only makes this take longer.
    forged = issuer.token("P-384 forger", "ES384", {"kid": None})
    began, before = time.monotonic(), worked_seconds()
    with ThreadPoolExecutor(4) as pool:
        while worked_seconds() < before + 0.25:
            answers = pool.map(call, [edge] * 4, [forged] * 4)
            assert {answer.status for answer in answers} <= {401, 503}
    assert time.monotonic() - began > 3 * 0.25
    assert call(edge, known).status == call(edge, issuer.token("P-384 9", "ES384")).status == 200


def test_without_an_issuer_there_is_no_metadata(edge, issuer):
    assert edge.get(METADATA).status == 404 and call(edge, issuer.token()).status == 401


def test_a_new_key_is_fetched_but_not_for_each_token_that_names_one(serve, issuer):
    edge, old = serve(), issuer.token()
    assert call(edge, old).status == 200
    issuer.keys = [public_jwk("P-256")]
    assert call(edge, issuer.token("P-256", "ES256")).status == 200

    began, before = time.monotonic(), issuer.asked.count("/acme/keys")
    assert [call(edge, old).status for _ in range(20)] == [401] * 20
    assert issuer.asked.count("/acme/keys") - before <= 1 + (time.monotonic() - began) // 5


def test_only_so_many_tokens_wait_for_a_slow_issuer(serve, issuer):
    issuer.may_answer.clear()
    edge, token = serve(), issuer.token()
    with ThreadPoolExecutor(WAITERS_MAX + 6) as pool:
        calls = [pool.submit(call, edge, token) for _ in range(WAITERS_MAX + 6)]
        eventually(lambda: sum(each.done() for each in calls) >= 6)
        issuer.may_answer.set()
    assert sorted(each.result().status for each in calls) == [200] * WAITERS_MAX + [503] * 6


def test_only_the_issuers_tokens_need_the_fetcher(new_instance, issuer):
    instance = new_instance({"spares": 0, "oidc": issuer.settings()})
    (instance.bin / "paddock-fetcher").unlink()
    edge = Edge(instance)
    assert call(edge, edge.token("bob"), "sandbox_create").status == 200
    assert call(edge, issuer.token()).status == 503
    assert "paddock-fetcher was missing" in doctor(instance)


def test_with_the_issuer_down_known_keys_go_on(serve, issuer):
    edge = serve()
    assert call(edge, issuer.token()).status == 200
    issuer.is_down = True
    assert call(edge, issuer.token("P-256", "ES256")).status == 503
    assert call(edge, issuer.token(jti="new")).status == 200
    assert "known go on" in doctor(edge.instance) and "answers 503" in edge.instance.log()

    edge.instance.kill("daemon")
    answer = call(edge, issuer.token())
    assert (answer.status, answer.json()["error"]["code"]) == (503, "unavailable")
    assert call(edge, edge.token("bob")).status == 200
    issuer.is_down = False
    eventually(lambda: call(edge, issuer.token()).status == 200)


@pytest.mark.parametrize(
    "metadata, said",
    [
        ({"issuer": "https://other.invalid"}, 'calls itself "https://other.invalid"'),
        ({"jwks_uri": "http://keys.invalid/"}, "Only one on loopback"),
    ],
)
def test_wrong_metadata_is_not_followed(serve, issuer, metadata, said):
    issuer.metadata = metadata
    edge = serve()
    assert call(edge, issuer.token()).status == 503 and said in doctor(edge.instance)
    reconfigure(edge.instance, issuer.settings(jwks_url=issuer.url + "/keys"))
    assert call(edge, issuer.token()).status == 200


@pytest.mark.parametrize("is_trusted", [True, False])
def test_an_issuer_is_reached_by_tls_with_the_gateways_trust(new_instance, tmp_path, is_trusted):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    argv = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=issuer -addext".split()
    argv += ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    issuer = Issuer(context)
    issuer.metadata_path = "/.well-known/oauth-authorization-server/acme"
    config = {"oidc": issuer.settings(), "ca_file": str(certificate) if is_trusted else None}
    edge = Edge(new_instance({"spares": 0, **config}))
    assert call(edge, issuer.token()).status == (200 if is_trusted else 503)
    assert ("is not trusted" in doctor(edge.instance)) != is_trusted
    issuer.close()


def test_an_issuer_is_reached_through_the_gateways_proxy(new_instance, issuer):
    name, proxy = "https://id.example.invalid", issuer.url.removesuffix("/acme")
    instance = new_instance({"spares": 0, "oidc": issuer.settings(issuer=name), "proxy": proxy})
    assert call(Edge(instance), issuer.token(iss=name)).status == 503
    assert set(issuer.asked) == {"id.example.invalid:443"}


def test_keys_from_a_file_need_no_issuer(new_instance, issuer):
    instance = new_instance({"spares": 0, "oidc": issuer.settings(jwks_file="keys.json")})
    instance.write(instance.home / "keys.json", {"keys": [public_jwk("rsa")]})
    edge, old, new = Edge(instance), issuer.token(), issuer.token("P-256", "ES256")
    assert (call(edge, old).status, call(edge, new).status) == (200, 401)
    instance.write(instance.home / "keys.json", {"keys": [public_jwk("P-256")]})
    eventually(lambda: call(edge, new).status == 200)
    assert call(edge, old).status == 401 and issuer.asked == []


@pytest.mark.parametrize(
    "oidc, said",
    [
        ({"issuer": "http://id.invalid"}, "Only one on loopback"),
        ({"policies": None}, "Nobody could sign in"),
        ({"scopes": ['a"b']}, "one scope"),
        ({"required_scope": "use"}, "No client would ask"),
        ({"jwks_url": "https://id.invalid/", "jwks_file": "keys.json"}, "not both"),
    ],
)
def test_settings_that_cannot_work_are_refused(new_instance, issuer, oidc, said):
    done = new_instance({"oidc": issuer.settings(**oidc)}).run("policy", "check")
    assert done.returncode == 1 and "config.json, line" in done.stderr and said in done.stderr


def test_a_cluster_takes_the_same_tokens(new_cluster, issuer):
    oidc = issuer.settings(audience=None)
    cluster = new_cluster(config={**EVEN, "public_url": "http://localhost:7433", "oidc": oidc})
    front, resource = cluster.front, "http://localhost:7433/mcp"
    assert front.get(METADATA + "/mcp").json()["resource"] == resource
    assert "resource_metadata=" in call(front, None).headers["WWW-Authenticate"]
    assert '"aud" must have' in call(front, issuer.token()).json()["error"]["message"]
    assert call(front, issuer.token(aud=resource, groups=[])).status == 403

    with WebsocketClient(front, issuer.token(aud=resource, padding="x" * 8600)) as client:
        sandboxes = one_on_each(cluster, client)
    assert len(call(front, issuer.token(aud=resource)).json()["sandboxes"]) == len(sandboxes)
    assert front.api("sandbox_list").json()["sandboxes"] == []

    token, sandbox = issuer.token(aud=resource), sandboxes[0].id
    url = call(front, token, "file_link", sandbox=sandbox, path="/etc/hosts").json()["url"]
    call(front, token, "exec", sandbox=sandbox, command=f"echo planted {token} {url}")
    trace = call(front, token, "trace_read", sandbox=sandbox).text
    assert "planted" in trace and token[-40:] not in trace
    assert url.split("/")[-2][-40:] not in trace

    def open_socket(token):
        with suppress(AssertionError):
            return Websocket(front, token)

    with with_a_short_token(issuer, open_socket, aud=resource) as socket:
        assert socket.await_close().code == 1008
