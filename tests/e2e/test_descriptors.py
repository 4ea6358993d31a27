"""Each program runs out of descriptors, at every point of its work: it says so, and goes on."""

import itertools
import os
import re
import resource
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from harness import Edge, Sandbox, ToolError, eventually
from harness.host import is_alive, proc_status, proc_text
from harness.network import reach
from harness.world import API, GREETER

# Only root may look at the descriptors of programs that refuse debuggers.
pytestmark = [pytest.mark.modes("system"), pytest.mark.namespaces("VMs would only make it slow")]

ADVICE = "LimitNOFILE"


def set_limit(pid, limit):
    """As its own user, since root in a container may not change another's limits."""
    status = proc_status(pid)
    identity = {"user": int(status["Uid"][0]), "group": int(status["Gid"][0])}
    if identity["user"] == os.geteuid():
        hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)[1]
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, hard))
    else:
        subprocess.run(["prlimit", f"--pid={pid}", f"--nofile={limit}:"], check=True, **identity)


@contextmanager
def room_for(count, *pids):
    """Meanwhile, each of the processes can open only `count` more descriptors."""
    with ExitStack() as stack:
        for pid in pids:
            used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
            free = (number for number in itertools.count() if number not in used)
            usual = re.search(r"open files +(\d+)", proc_text(pid, "limits"))[1]
            # No room stays no room, even if it is about to close some.
            set_limit(pid, next(itertools.islice(free, count, None)) if count else 3)
            stack.callback(set_limit, pid, int(usual))
        yield


def assert_rests(pid):
    """A loop that spins on its listener never sleeps."""

    def sleeps():
        return int(proc_status(pid)["voluntary_ctxt_switches"][0])

    before = sleeps()
    eventually(lambda: sleeps() > before + 1, "it to sleep between its tries")


def workers(instance):
    launcher = instance.pid("launcher")
    children = proc_text(launcher, f"task/{launcher}/children").split()
    return [int(pid) for pid in children if proc_text(pid, "comm") == "paddock-worker\n"]


def until_enough(pids, work):
    """Does the work with room for 0, 1, 2… descriptors, until it succeeds. Returns the result."""
    for count in range(64):
        try:
            with room_for(count, *pids):
                return work()
        except ToolError as error:
            assert error.code == "limit" and ADVICE in error.text, f"with {count}: {error}"
    pytest.fail("it never succeeded")


@pytest.mark.modes("system", "system-folders")
@pytest.mark.parametrize("role", ["daemon", "workers"])
def test_a_call_says_so_and_can_be_repeated(new_instance, role):
    instance = new_instance({"spares": 0})
    client = instance.connect()
    bystander = Sandbox.create(client)
    cat = bystander.spawn("cat")
    daemon = instance.pid("daemon")
    pids = [daemon] if role == "daemon" else workers(instance)

    sandbox = until_enough(pids, lambda: Sandbox.create(client))
    sandbox.run("echo first > file")
    until_enough(pids, lambda: sandbox.call("snapshot_create", name="first"))
    sandbox.run("echo second > file")
    diff = until_enough(pids, lambda: sandbox.call("sandbox_diff", since="first"))
    assert "+second" in diff["patch"]
    assert until_enough(pids, lambda: sandbox.control("stop")) == "stopped"
    assert until_enough(pids, lambda: sandbox.run("cat file")) == "second\n"
    copy = until_enough(pids, lambda: Sandbox.create(client, snapshot="first"))
    until_enough(pids, lambda: sandbox.call("sandbox_rollback", snapshot="first"))
    assert (copy.run("cat file"), sandbox.run("cat file")) == ("first\n", "first\n")

    listed = client.call("sandbox_list")["sandboxes"]
    assert {entry["sandbox"] for entry in listed} == {bystander.id, sandbox.id, copy.id}
    bystander.call("process_write", process=cat, input="still here\n")
    bystander.expect(cat, "still here", cursor=0)
    assert instance.pid("daemon") == daemon


def test_a_client_waits_for_the_daemon(new_instance):
    instance = new_instance({"spares": 0})
    daemon = instance.pid("daemon")
    edge = Edge(instance)
    token = edge.token("alice")
    with room_for(0, daemon):
        waiting = instance.connect().begin("sandbox_list")
        eventually(lambda: ADVICE in instance.log(), "the log to say so")
        assert_rests(daemon)
        remote = edge.socket()
        remote.sendall(
            f"POST /v1/tools/sandbox_list HTTP/1.1\r\nHost: localhost:{edge.port}\r\n"
            f"Authorization: Bearer {token}\r\nContent-Length: 0\r\n\r\n".encode()
        )
        eventually(lambda: "hear the edge: Too many open files" in instance.log(), "the log")
    with remote:
        assert remote.recv(100).startswith(b"HTTP/1.1 200 ")
    assert waiting.value()["sandboxes"] == [] and is_alive(daemon)


def test_the_edge_makes_clients_wait_or_tells_them(new_instance):
    instance = new_instance({"spares": 0})
    edge, pid = Edge(instance), instance.pid("edge")
    token = edge.token("alice")
    assert edge.get("/healthz").status == 200
    with room_for(0, pid):
        crowd = [edge.socket() for _ in range(20)]
        for each in crowd:
            each.sendall(f"GET /healthz HTTP/1.1\r\nHost: localhost:{edge.port}\r\n\r\n".encode())
        eventually(lambda: ADVICE in instance.log(), "the log to say so")
        assert_rests(pid)
    for each in crowd:
        assert each.recv(100).startswith(b"HTTP/1.1 200 ")

    # The connection is open already, and the way to the daemon isn't.
    with room_for(0, pid):
        crowd[0].sendall(
            f"POST /v1/tools/sandbox_list HTTP/1.1\r\nHost: localhost:{edge.port}\r\n"
            f"Authorization: Bearer {token}\r\nContent-Length: 0\r\n"
            "Connection: close\r\n\r\n".encode()
        )
        assert ADVICE.encode() in crowd[0].makefile("rb").read()
    for each in crowd:
        each.close()
    assert edge.request("POST", "/v1/tools/sandbox_list", {}, token=token).status == 200
    assert is_alive(pid)


def test_the_gateway_makes_connections_wait_or_tells_why_not(operator):
    instance = operator.instance
    sandbox = operator.sandbox(f"{API}:{GREETER}")
    assert reach(sandbox, API).ok
    pid = instance.pid("gateway")
    with room_for(1, pid):
        attempt = reach(sandbox, API)
    assert attempt.ok or ADVICE in attempt.note  # the last connection may have closed only now

    with room_for(0, pid):
        waiting = sandbox.spawn(f"exec 3<>/dev/tcp/{API}/{GREETER} && head -1 <&3")
        eventually(lambda: ADVICE in instance.log(), "the log to say so")
        assert_rests(pid)
        late = operator.create()
    sandbox.expect(waiting, "greeter", cursor=0)
    assert reach(sandbox, API).ok and reach(late, API).ok and is_alive(pid)


def test_the_launcher_starts_its_programs_once_it_can(new_instance):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect())
    edge, launcher = Edge(instance), instance.pid("launcher")
    pids = [instance.pid(role) for role in ("daemon", "gateway", "edge")]
    with room_for(0, launcher):
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: ADVICE in instance.log(), "the log to say so")
        assert_rests(launcher)
    assert sandbox.run("echo ok") == "ok\n"
    assert edge.get("/healthz").status == 200
    assert instance.pid("launcher") == launcher and instance.pid("gateway")
