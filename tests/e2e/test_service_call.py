"""service_call: the MCP servers of a template."""

import json
import shlex

import pytest
from harness import REPO, Sandbox, eventually, templates
from harness.raw_http import peak_megabytes
from harness.world import API

system_only = pytest.mark.modes("system")
SERVER = (REPO / "tests/e2e/harness/mcp_server.py").read_text()
LATE = "until [ -e /tmp/go ]; do sleep 0.02; done; exec python3 /srv/mcp.py"


def make(instance, **arguments):
    def server(*args):
        return {"command": "python3", "args": ["/srv/mcp.py", *args]}

    servers = {
        "notes": {**server(), "env": {"OWN": "the server's"}, "cwd": "/srv"},
        "stateless": server("stateless", "-32601"),
        "strict": server("stateless", "-32602"),
        "refusing": server("refusing"),
        "broken": server("broken"),
        "endless": server("endless"),
        "late": {"command": "sh", "args": ["-c", LATE]},
        "absent": {"command": "no-such-program"},
    }
    setup = [f"mkdir -p /srv; printf %s {shlex.quote(SERVER)} > /srv/mcp.py"]
    templates.add(instance, setup=setup, mcp_servers=servers, pool=templates.NO_POOL)
    client = instance.connect()
    return Sandbox.create(client, template="shop", env={"MINE": "mine"}, undo=True, **arguments)


def use(sandbox, tool, service="notes", **arguments):
    done = sandbox.call("service_call", service=service, tool=tool, arguments=arguments)
    return json.loads(done["text"])


def begin_gated(sandbox, name, **more):
    sandbox.call("service_call", service="notes")  # since a short wait may end before it starts
    call = {"service": "notes", "tool": "gated", "arguments": {"name": name}}
    request = sandbox.begin("service_call", **call, **more)
    sandbox.run(f"until [ -e /tmp/{name}.runs ]; do sleep 0.02; done")
    return request


def test_a_server_is_started_once_and_its_tools_are_listed_and_called(instance):
    sandbox = make(instance)
    named = sandbox.call("service_call")["services"]
    assert named == [
        "notes",
        "stateless",
        "strict",
        "refusing",
        "broken",
        "endless",
        "late",
        "absent",
    ]
    assert sandbox.info()["usage"]["processes"] == 0
    listed = sandbox.call("service_call", service="notes")
    names = [tool["name"] for tool in listed["tools"]]
    assert names == ["state", "mixed", "gated", "ask", "chatter", "refuse", "deep", "leak", "die"]
    assert listed["instructions"] == "Be brief."
    assert use(sandbox, "state") == {
        "seen": ["initialize", "notifications/initialized", *["tools/list"] * 2, "tools/call"],
        "cwd": "/srv",
        "env": ["the server's", "mine"],
    }
    assert use(sandbox, "state", "stateless")["seen"] == ["initialize", "tools/call"]
    assert "tools/call" in use(sandbox, "state", "strict")["seen"]

    mixed = sandbox.result("service_call", service="notes", tool="mixed")
    assert [block["type"] for block in mixed["content"]] == ["text", "image"]
    done = mixed["structuredContent"]
    assert done["text"] == "x\n[resource note://a]\ninside\n[audio audio/wav, not shown]"
    assert done["structured"] == {"pad": "x"} and "Pictures left out: 1" in done["note"]
    assert sandbox.call("service_call", service="notes", tool="refuse")["status"] == "error"

    ping, sampling = use(sandbox, "ask")
    assert (ping["result"], sampling["error"]["code"]) == ({}, -32601)


@system_only
def test_what_goes_wrong_with_a_server_is_shown(instance):
    def fail(service, tool="state", **more):
        return sandbox.fail("service_call", service=service, tool=tool, **more)

    sandbox = make(instance)
    assert "notes, stateless" in fail("nots").text
    assert "Unknown tool: nothing" in fail("notes", "nothing").text
    assert "no-such-program" in fail("absent").text
    assert "no licence" in fail("refusing").text
    assert fail("stateless", "unfinished").code == "unsupported"
    broken = fail("broken").text
    assert "Usage: server" in broken and "no module named mcp" in broken

    large = sandbox.call("service_call", service="notes", tool="mixed", arguments={"size": 10**6})
    assert large["truncated"] and "structured" not in large and len(large["text"]) < 51000
    assert fail("notes", "mixed", arguments={"size": 10**7}).code == "limit"
    deep = sandbox.call("service_call", service="notes", tool="deep")
    assert deep["text"].count("{") == 62 and "too deeply" in deep["note"]
    for service in ("notes", "stateless"):  # which pushes the handshake out of the log
        assert use(sandbox, "chatter", service) == "said"
        assert use(sandbox, "state", service)["seen"].count("initialize") == 1

    died = fail("notes", "die").text
    assert "exited with 7" in died and "out of luck" in died
    again = sandbox.call("service_call", service="notes", tool="state")
    assert len(json.loads(again["text"])["seen"]) == 3 and "started again" in again["note"]


@system_only
def test_a_server_that_is_starting_is_waited_for_only_as_long_as_asked(instance):
    sandbox = make(instance)
    # This one would have failed by the time that the others had overrun their waits.
    patient = sandbox.begin("service_call", service="late", tool="state", wait_seconds=8)
    for more in ({}, {"tool": "state"}):
        early = sandbox.fail("service_call", service="late", wait_seconds=0, **more)
        assert early.code == "unavailable" and "goes on starting" in early.text
    sandbox.run("touch /tmp/go")
    assert json.loads(patient.value()["text"])["seen"].count("tools/call") == 1


@system_only
def test_an_endless_list_of_tools_is_cut_and_not_gathered(new_instance):
    instance = new_instance({"spares": 0})
    listed = make(instance).call("service_call", service="endless")
    assert listed["truncated"] and listed["tools"][-1] == {"name": "again"}
    assert peak_megabytes(instance.pid("daemon")) < 150


@system_only
def test_a_secret_is_masked_in_the_keys_of_a_structured_result_too(operator):
    operator.set_policy(API, secrets=["KEY"])
    value = operator.set_secret("KEY", "--expose")
    stars = "*" * len(value)
    sandbox = make(operator.instance, secrets=["KEY"])
    leaked = sandbox.call("service_call", service="notes", tool="leak")
    assert leaked["structured"] == {stars: [stars]}
    assert value not in operator.instance.run("trace", "export", sandbox.id).stdout


@system_only
def test_calls_overlap_and_can_be_waited_for_cancelled_and_replayed(instance):
    sandbox = make(instance)
    slow = begin_gated(sandbox, "a", wait_seconds=0).value()
    assert slow["status"] == "running" and use(sandbox, "state")["cwd"] == "/srv"
    sandbox.run("touch /tmp/a")
    assert sandbox.call("service_call", service="notes", call=slow["call"])["text"] == '"a"'
    replayed = instance.run("trace", "replay", sandbox.id)
    assert replayed.returncode == 0, replayed.stdout

    first = begin_gated(sandbox, "b")
    second = begin_gated(sandbox, "c", _meta={"progressToken": "c"})
    sandbox.client.wait(lambda: "Half done" in json.dumps(sandbox.client.notifications))
    sandbox.run("touch /tmp/c")
    assert second.value()["text"] == '"c"' and not first.done()
    first.cancel()
    eventually(lambda: "notifications/cancelled" in use(sandbox, "state")["seen"])


@system_only
def test_a_fork_a_stop_and_a_rollback_get_a_new_server(instance):
    def check(sandbox, call):
        lost = sandbox.fail("service_call", service="notes", call=call)
        assert lost.code == "not_found" and "is lost" in lost.text
        assert len(use(sandbox, "state")["seen"]) == 3

    sandbox = make(instance)
    call = begin_gated(sandbox, "a", wait_seconds=0).value()["call"]
    check(Sandbox(sandbox.client, sandbox.call("sandbox_fork")["sandboxes"][0]), call)
    assert sandbox.call("service_call", service="notes", call=call, wait_seconds=0)["call"] == call
    sandbox.call("sandbox_control", action="stop")
    check(sandbox, call)

    call = begin_gated(sandbox, "b", wait_seconds=0).value()["call"]
    sandbox.call("sandbox_rollback", step=0)
    check(sandbox, call)

    call = begin_gated(sandbox, "c", wait_seconds=0).value()["call"]
    sandbox.fail("service_call", service="notes", tool="die")
    assert "exited with 7" in sandbox.fail("service_call", service="notes", call=call).text
    assert len(use(sandbox, "state")["seen"]) == 3
    assert sandbox.fail("service_call", service="notes", call=call).code == "not_found"


@system_only
def test_a_new_daemon_finds_the_server_and_calls_it_once(new_instance):
    instance = new_instance()
    sandbox = make(instance)
    request = begin_gated(sandbox, "a")
    instance.kill("daemon")
    sandbox.run("touch /tmp/a")
    assert request.value()["text"] == '"a"'
    seen = use(sandbox, "state")["seen"]
    assert (seen.count("initialize"), seen.count("tools/call")) == (1, 2)
