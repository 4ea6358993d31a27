"""Each of the two locks refuses on its own, and all is closed while the gateway is away."""

import os
import signal
import socket

import pytest
from harness import HANG_SECONDS, Sandbox, eventually, require
from harness.host import is_alive, proc_status, suspended
from harness.network import Held, Operator, blocked, reach, script
from harness.world import API, GREETER, OTHER_PUBLIC, PRIVATE, PUBLIC

PINNED = "service.internal"


@pytest.fixture
def ports():
    """Two listeners on the host's loopback, by port. They need no World, which a guest lacks."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(
        ("127.0.0.1", 0)
    ) as two:
        yield {listener.getsockname()[1]: listener for listener in (one, two)}


@pytest.fixture
def pinned(instance, ports):
    """A sandbox that may reach the first of those ports, as PINNED."""
    network = {"allow": [f"{PINNED}:{next(iter(ports))}"], "hosts": {PINNED: "127.0.0.1"}}
    policy = instance.write("pinned.json", {"network": network})
    return Sandbox.create(instance.connect("--policy", policy))


def assert_served(sandbox, listener):
    argv = script("print(greeting(*sys.argv[1:]))", PINNED, listener.getsockname()[1])
    call = sandbox.begin("exec", argv=argv, wait_seconds=HANG_SECONDS * 0.9)
    listener.settimeout(HANG_SECONDS)
    with listener.accept()[0] as connection:
        connection.sendall(b"SSH-2.0-greeter\r\n")
    assert (call.value()["stdout"], call.value()["blocked"]) == ("ok\n", [])


def assert_untouched(listener):
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.core
@pytest.mark.modes("system")
def test_ebpf_refuses_while_the_gateway_stands_still(instance, pinned, ports, sleeper):
    require(pinned.info()["protections"]["network"] == "ebpf+gateway", "eBPF cgroup programs")
    allowed, refused = ports
    code = """
import os
stand_in = socket.gethostbyname(sys.argv[1])
print("ready", flush=True)
input()
print(*(outcome(lambda: dial(stand_in, port) and "ok") for port in sys.argv[2:4]), flush=True)
os.execvp("sleep", sys.argv[4].split())
"""
    argv = script(code, PINNED, allowed, refused, sleeper)
    process = pinned.call("exec", argv=argv, background=True)["process"]
    pinned.expect(process, "ready\n", cursor=0)
    with suspended(instance.status()["gateway_pid"]):
        written = pinned.begin("process_write", process=process, input="\n")
        sleeper.wait_running()
    written.value()

    read = pinned.call("process_read", process=process, cursor=0)
    assert (read["stdout"], blocked(read)) == ("ready\nok EPERM\n", [(PINNED, refused)])
    assert_untouched(ports[refused])


@pytest.mark.core
def test_an_allowed_port_is_served_and_the_next_is_refused(pinned, ports, mode):
    allowed, refused = ports
    assert_served(pinned, ports[allowed])
    layers = pinned.info()["protections"]["network"]
    assert layers == "gateway" or not mode.rootless

    attempt = reach(pinned, PINNED, refused)
    assert attempt.outcome == {"ebpf+gateway": "EPERM", "gateway": "ECONNRESET"}[layers]
    assert attempt.blocked == [(PINNED, refused)]
    assert_untouched(ports[refused])


def test_the_gateway_refuses_what_ebpf_lets_by(operator, world):
    world.names["inner.shop.test"] = [PRIVATE]
    sandbox = operator.sandbox(f"*.shop.test:{GREETER}")
    attempt = reach(sandbox, "inner.shop.test")
    assert (attempt.outcome, attempt.blocked) == ("ECONNRESET", [("inner.shop.test", GREETER)])
    assert world.hits == [] and reach(sandbox, API).ok


def test_nothing_gets_out_past_a_dead_gateway_and_it_comes_back(operator, world, sleeper):
    code = """
import subprocess
stand_in = socket.gethostbyname(sys.argv[1])
print("ready", flush=True)
input()
allowed, refused = (outcome(lambda: dial(host, sys.argv[3])) for host in (stand_in, sys.argv[2]))
subprocess.Popen(sys.argv[4].split())
print(allowed.makefile().readline().strip())
print(refused if isinstance(refused, str) else outcome(lambda: refused.recv(1)))
"""
    value = operator.set_secret("TOKEN")
    operator.set_policy(f"{API}:*", secrets=["TOKEN"])
    sandbox = operator.create(secrets=["TOKEN"])
    placeholder, held = sandbox.run("echo -n $TOKEN"), Held(sandbox, API)
    argv = script(code, API, OTHER_PUBLIC, GREETER, sleeper)
    process = sandbox.call("exec", argv=argv, background=True)["process"]
    sandbox.expect(process, "ready\n", cursor=0)

    world.forget()
    status = operator.instance.status()
    with suspended(status["launcher_pid"]):  # or it would start another at once
        os.kill(status["gateway_pid"], signal.SIGKILL)
        eventually(lambda: not is_alive(status["gateway_pid"]), "the gateway to die")
        written = sandbox.begin("process_write", process=process, input="\n")
        sleeper.wait_running()
        assert world.hits == []
    written.value()

    _, greeting, refusal = sandbox.finish(process, cursor=0)["stdout"].splitlines()
    assert greeting == f"SSH-2.0-greeter {PUBLIC}" and refusal in ("EPERM", "ECONNRESET")
    assert world.hits == [(PUBLIC, GREETER)]
    held.wait_ended()
    assert operator.instance.status()["gateway_pid"] != status["gateway_pid"]
    sandbox.run(f"curl -fsS -H 'X-Key: {placeholder}' https://{API}/")
    assert world.requests[-1].headers["X-Key"] == value


def test_rules_and_secrets_outlive_the_daemon_the_launcher_and_a_shutdown(new_instance, world):
    operator = Operator(world.adopt(new_instance({"spares": 0})))
    operator.set_policy(f"{API}:*", OTHER_PUBLIC, secrets=["TOKEN"])
    value = operator.set_secret("TOKEN")
    made = operator.create(secrets=["TOKEN"], allow=[f"{API}:*"])
    held = Held(made, API)

    def assert_unchanged():
        sandbox = Sandbox(operator.instance.connect(), made.id)
        sandbox.run(f'curl -fsS -H "X-Key: $TOKEN" https://{API}/')
        assert world.requests.pop().headers["X-Key"] == value
        assert reach(sandbox, OTHER_PUBLIC, 80).blocked == [(OTHER_PUBLIC, 80)]
        return sandbox

    operator.instance.kill("daemon")
    held.sandbox = assert_unchanged()
    held.assert_open()
    operator.instance.kill("launcher")
    assert_unchanged()
    operator.instance.shutdown()
    assert_unchanged()


@pytest.mark.core
def test_the_gateway_is_unprivileged_and_confined(instance, mode):
    status = instance.status()
    gateway = eventually(
        lambda: (now := proc_status(status["gateway_pid"]))["Seccomp"] == ["2"] and now, "a filter"
    )
    assert "0" not in gateway["Uid"] + gateway["Gid"] + gateway["Groups"]
    assert (int(gateway["CapPrm"][0], 16), gateway["NoNewPrivs"]) == (0, ["1"])
    assert mode.rootless or gateway["Uid"] != proc_status(status["daemon_pid"])["Uid"]
