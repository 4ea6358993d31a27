"""`paddock console`: its one-time link, and the session that a browser gets for it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from harness import Edge, Sandbox, eventually
from harness.images import listed
from harness.instance import ALICE, BOB, GROUP
from harness.registry import fresh_image
from harness.websocket_client import Closed, Websocket

SIGN_IN = {"open": "console", "action": "sign_in"}


def stream(edge, token):
    return Websocket(edge, None, "/v1/stream", f"paddock, {token}")


def answer(socket, hello):
    socket.send(json.dumps({"version": 1, **hello}).encode() + b"\n", 2)
    return json.loads(socket.receive())


def ask(edge, token, hello):
    with stream(edge, token) as socket:
        return answer(socket, hello)


def new_code(edge, *flags, **options):
    done = edge.instance.run("console", *flags, **options)
    start, _, code = done.stdout.rstrip("\n").partition("#code=")
    assert (done.returncode, start) == (0, f"{edge.url}/console/"), done.stderr
    return code


def new_session(edge, *flags, **options):
    return ask(edge, new_code(edge, *flags, **options), SIGN_IN)["token"]


def call(edge, token, tool="sandbox_list", **arguments):
    return edge.request("POST", f"/v1/tools/{tool}", arguments, token=token)


def test_the_list_of_tokens_tells_codes_and_sessions_from_the_rest(new_instance):
    edge = Edge(new_instance())
    edge.instance.run("token", "create", "alice")
    new_session(edge)
    new_code(edge)
    heading, *rows = map(str.split, edge.instance.run("token", "list").stdout.splitlines())
    assert heading[-1] == "CONSOLE"
    assert {row[-1] for row in rows} == {"-", "code", "session"}


def test_a_session_works_in_the_sandboxes_of_the_user_who_asked(edge, sandbox):
    sandbox.run("echo mine > note")
    done = call(edge, new_session(edge), "exec", sandbox=sandbox.id, command="cat note")
    assert done.json()["stdout"] == "mine\n"


def test_a_code_opens_nothing_else_and_works_once(edge):
    code = new_code(edge)
    assert call(edge, code).status == 403
    for hello in ({"open": "status"}, {"open": "console", "action": "link"}):
        assert ask(edge, code, hello)["error"]["code"] == "denied"
    assert call(edge, ask(edge, code, SIGN_IN)["token"]).status == 200
    assert call(edge, code).status == 401


def test_of_those_who_use_a_code_at_once_only_one_signs_in(edge):
    def attempt(socket):
        with socket:
            try:
                return "token" in answer(socket, SIGN_IN)
            except (Closed, OSError):
                return False

    code = new_code(edge)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(attempt, [stream(edge, code) for _ in range(8)])) == 1


def test_a_session_is_no_operator_and_cannot_renew_itself(edge):
    session = new_session(edge)
    assert ask(edge, session, {"open": "status"})["operator"] is False
    for hello in (
        {"open": "tokens", "action": "create", "owner": "alice"},
        {"open": "shutdown"},
        {"open": "mcp", "policy": "public"},
        {"open": "console", "action": "link"},
        SIGN_IN,
    ):
        assert ask(edge, session, hello)["error"]["code"] == "denied", hello


def test_signing_out_ends_only_that_session(edge):
    leaving, staying = new_session(edge), new_session(edge)
    assert ask(edge, leaving, {"open": "console", "action": "sign_out"}) == {"ok": True}
    assert (call(edge, leaving).status, call(edge, staying).status) == (401, 200)


def test_signing_out_ends_its_shells_and_preview_links(edge, sandbox):
    sandbox.expect(sandbox.spawn("python3 -um http.server 8000"), "Serving")
    session = new_session(edge)
    url = call(edge, session, "preview_link", sandbox=sandbox.id, port=8000).json()["url"]
    assert edge.get(url).status == 200

    def sleeps():
        return sandbox.exec("pgrep -x sleep")["exit_code"] == 0

    with stream(edge, session) as shell:
        command = {"sandbox": sandbox.id, "argv": ["sleep", "1000"], "tty": True}
        assert answer(shell, {"open": "process", "exec": command})["ok"]
        eventually(sleeps, "the command to start")
        ask(edge, session, {"open": "console", "action": "sign_out"})
        eventually(lambda: not sleeps(), "the command to end")
    assert edge.get(url).status == 401


@pytest.mark.modes("system")
def test_each_user_has_their_own_sandboxes_and_policy_and_can_be_revoked(new_instance):
    bindings = {"users": {str(ALICE["uid"]): "offline"}}
    instance = new_instance({"socket_group": str(GROUP), "policies": bindings, "spares": 0})
    edge = Edge(instance)
    Sandbox.create(instance.connect(**ALICE), name="hers")
    hers, his = new_session(edge, **ALICE), new_session(edge, **BOB)
    instance.kill("daemon")

    assert [entry["name"] for entry in call(edge, hers).json()["sandboxes"]] == ["hers"]
    assert call(edge, his).json()["sandboxes"] == []
    assert call(edge, hers, "catalog").json()["policy"]["name"] == "offline"

    tokens = json.loads(instance.run("token", "list", "--json").stdout)["tokens"]
    assert [(entry["owner"], entry["console"]) for entry in tokens] == [
        (f"uid:{user['uid']}", "session") for user in (ALICE, BOB)
    ]
    instance.run("token", "revoke", tokens[0]["id"], check=True)
    assert (call(edge, hers).status, call(edge, his).status) == (401, 200)

    hers = new_session(edge, **ALICE)
    owner = f"uid:{BOB['uid']}"
    assert json.loads(instance.run("token", "list", owner, "--json").stdout)["tokens"] == tokens[1:]
    instance.run("token", "revoke", "--owner", owner, check=True)
    assert (call(edge, hers).status, call(edge, his).status) == (200, 401)


@pytest.mark.modes("system")
def test_the_operators_session_shares_no_image_with_others(new_instance, registry):
    policies = {"standard": {"images": registry.patterns}}
    instance = new_instance({"socket_group": str(GROUP), "spares": 0}, policies)
    edge = Edge(instance)
    name = registry.add("app", fresh_image())
    with stream(edge, new_session(edge)) as socket:
        assert answer(socket, {"open": "image", "action": "pull", "name": name})["ok"]
        eventually(lambda: listed(instance.connect()), "the image")
    assert not listed(instance.connect(**ALICE))


def test_an_owner_has_a_bounded_number_of_codes_which_expire_as_sessions_do(edge):
    def check(minutes, token, hello):
        began = time.time()
        answered = ask(edge, token, hello)
        made = datetime.fromisoformat(answered["expires_at"]).timestamp() - 60 * minutes
        assert began - 1 <= made <= time.time()
        return answered

    token, link = edge.token("eager"), {"open": "console", "action": "link"}
    check(12 * 60, check(10, token, link)["url"].partition("#code=")[2], SIGN_IN)
    assert all("url" in ask(edge, token, link) for _ in range(255))
    assert ask(edge, token, link)["error"]["code"] == "limit"
    assert new_code(edge)
    edge.instance.run("token", "revoke", token, check=True)


@pytest.mark.modes("system")
def test_a_remote_session_and_its_links_end_with_the_token(new_instance):
    edge = Edge(new_instance({"spares": 0}))
    token = edge.token("alice", "--expires", "1h")
    remote = {"env": {"PADDOCK_TOKEN": token}}
    signed_in = ask(edge, new_code(edge, "--url", edge.url, **remote), SIGN_IN)
    first = json.loads(edge.instance.run("token", "list", "--json").stdout)["tokens"][0]
    assert (signed_in["owner"], signed_in["expires_at"]) == ("alice", first["expires_at"])
    link = call(edge, signed_in["token"], "file_link", path="/etc/passwd").json()
    assert edge.get(link["url"]).status == 200

    limited = {"PADDOCK_TOKEN": edge.token("alice", "--sandbox", link["sandbox"])}
    assert (
        "without --sandbox" in edge.instance.run("console", "--url", edge.url, env=limited).stderr
    )

    edge.instance.run("token", "revoke", token, check=True)
    assert call(edge, signed_in["token"]).status == 401
    assert edge.get(link["url"]).status == 401
