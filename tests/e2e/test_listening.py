"""How the edge is started: its port, its settings, its privileges, and life without it."""

import os
import signal
import ssl
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import Edge, Sandbox, eventually
from harness.host import descendants, is_alive, proc_status, proc_text
from harness.world import OWN, WEB

DEFAULT = 7433

one_mode = pytest.mark.modes("rootless")

# Says whether it could listen, and does so until its input ends.
HOLD = """
import socket, sys
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = socket.create_server((sys.argv[1], int(sys.argv[2])), family=family)
print("held", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def apart(new_instance, world):
    """Like new_instance, but on the made-up host, where no stranger takes a port."""
    return lambda **config: world.adopt(new_instance({"spares": 0, **config}))


@contextmanager
def taken(instance, address, port):
    argv = [*instance.entrance, sys.executable, "-I", "-c", HOLD, address, str(port)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        yield


def port_of(instance):
    return int(instance.status()["listen"].rpartition(":")[2])


def is_healthy(world, origin):
    argv = ["curl", "--silent", "--noproxy", "*", "--output", os.devnull, "-w", "%{http_code}"]
    return world.run(*argv, f"{origin}/healthz") == "200"


def edge_check(instance):
    return next(check for check in instance.status()["checks"] if check["name"] == "edge")


def failure_to_start(instance):
    done = instance.run("call", "sandbox_list")
    assert done.returncode == 1 and not instance.socket.exists()
    return done.stderr


def with_tls(instance, world, certificate="trusted.pem", key="trusted.key"):
    for name, source in (("chain.pem", certificate), ("key.pem", key)):
        instance.write(instance.home / name, (world.scratch / source).read_bytes()).chmod(0o600)
    return instance


# A relative path starts at the config's folder.
TLS = {"certificate": "chain.pem", "key": "./key.pem"}


# --- the port ------------------------------------------------------------------------------------


@one_mode
def test_the_default_port_is_held_on_both_loopback_addresses_alone(apart, world):
    instance = apart(listen=None)
    assert instance.status()["url"] == f"http://127.0.0.1:{DEFAULT}"
    assert f"http://127.0.0.1:{DEFAULT}" in instance.run("doctor").stdout
    listening = world.run("ss", "-Hltn", f"sport = {DEFAULT}").splitlines()
    assert {line.split()[3] for line in listening} == {f"127.0.0.1:{DEFAULT}", f"[::1]:{DEFAULT}"}
    assert is_healthy(world, f"http://127.0.0.1:{DEFAULT}")
    assert is_healthy(world, f"http://[::1]:{DEFAULT}")


@one_mode
@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_taken_default_port_gives_way_to_one_that_is_kept(apart, world, address):
    instance = apart(listen=None)
    with taken(instance, address, DEFAULT):
        assert Sandbox.create(instance.connect()).run("echo hello") == "hello\n"
        port = port_of(instance)
        assert port != DEFAULT and is_healthy(world, instance.status()["url"])
        assert f"{DEFAULT} is taken" in edge_check(instance)["detail"]
        instance.shutdown()
        assert port_of(instance) == port
    instance.shutdown()
    assert port_of(instance) == DEFAULT


@one_mode
@pytest.mark.parametrize(
    "config, address",
    [
        ({"listen": f"127.0.0.1:{DEFAULT}"}, "127.0.0.1"),
        ({"listen": f"localhost:{DEFAULT}"}, "::1"),
        ({"listen": None, "public_url": f"https://{WEB}"}, "127.0.0.1"),
    ],
)
def test_a_chosen_port_that_is_taken_fails_the_start(apart, config, address):
    instance = apart(**config)
    with taken(instance, address, DEFAULT):
        message = failure_to_start(instance)
    assert address in message and f":{DEFAULT}" in message and '"listen"' in message
    assert port_of(instance) == DEFAULT


def test_any_port_is_the_same_port_after_a_restart(apart, world):
    instance = apart()
    url = instance.status()["url"]
    for end in (instance.shutdown, lambda: instance.kill("launcher")):
        assert is_healthy(world, url)
        end()
        assert instance.status()["url"] == url


@one_mode
def test_a_damaged_record_of_the_port_is_passed_over(apart, world):
    instance = apart()
    instance.write(instance.home / "ports", "version 1\nlast \0\npicked 99999999999999999999999\n")
    assert is_healthy(world, instance.status()["url"])


@one_mode
def test_behind_a_proxy_it_listens_on_any_address(apart, world):
    instance = apart(listen=f"[::]:{DEFAULT}", behind_proxy=True, public_url=f"http://{OWN}:7433/")
    assert instance.status()["url"] == f"http://{OWN}:{DEFAULT}"
    assert is_healthy(world, f"http://{OWN}:{DEFAULT}")
    assert edge_check(instance)["status"] == "ok"


@one_mode
def test_the_doctor_warns_of_links_that_pass_the_proxy_by(apart):
    assert '"public_url"' in edge_check(apart(behind_proxy=True))["fix"]


# --- bad settings --------------------------------------------------------------------------------


@one_mode
@pytest.mark.parametrize(
    "config, mentions",
    [
        ({"listen": "0.0.0.0:0"}, ["line 3", '"tls"', '"behind_proxy"']),
        ({"listen": "7433"}, ['"listen"', "127.0.0.1:7433"]),
        ({"listen": "192.0.2.1:0", "behind_proxy": True}, ["192.0.2.1", "that this host has"]),
        ({"listen": "127.0.0.1:444"}, ["444", "sudo paddock setup"]),
        ({"public_url": "https://example.org/paddock"}, ['"public_url"', "no path"]),
        ({"allowed_origins": ["*"]}, ['"allowed_origins"', "no wildcard"]),
        ({"tls": {"certificate": "chain.pem"}}, ["tls", "key"]),
        ({"tls": TLS}, ['"tls.certificate"', "home/chain.pem", "No such file"]),
    ],
)
def test_a_bad_setting_fails_the_start_and_is_explained(apart, config, mentions):
    message = failure_to_start(apart(**config))
    assert [mention for mention in mentions if mention not in message] == []


@pytest.mark.parametrize("files", [{"key": "untrusted.key"}, {"certificate": "trusted.key"}])
def test_a_bad_pair_of_certificate_and_key_fails_the_start(apart, world, files):
    assert '"tls"' in failure_to_start(with_tls(apart(tls=TLS), world, **files))


# --- the process ---------------------------------------------------------------------------------


@pytest.mark.core
def test_a_client_waits_while_the_edge_is_started_again(new_instance):
    instance = new_instance({"spares": 0})
    edge, status, old = Edge(instance), instance.status(), instance.pid("edge")
    os.kill(status["launcher_pid"], signal.SIGSTOP)  # or it would start another at once
    try:
        os.kill(old, signal.SIGKILL)
        eventually(lambda: not is_alive(old), "the edge to die")
        waiting = edge.socket()
        waiting.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost:%d\r\n\r\n" % edge.port)
    finally:
        os.kill(status["launcher_pid"], signal.SIGCONT)
    with waiting, waiting.makefile("rb") as reply:
        assert reply.readline().split()[1] == b"200"
    new = instance.pid("edge")
    assert new != old and instance.pid("daemon") == status["daemon_pid"]

    instance.kill("daemon")
    assert instance.pid("edge") == new and edge.get("/healthz").status == 200
    instance.shutdown()
    assert not is_alive(new)


@pytest.mark.core
def test_the_edge_has_no_privilege(instance, edge):
    assert edge.get("/healthz").status == 200
    status = proc_status(instance.pid("edge"))
    assert [int(status[kind][0], 16) for kind in ("CapPrm", "CapEff", "CapAmb")] == [0, 0, 0]
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    if not instance.mode.rootless:
        others = [proc_status(instance.pid(role)) for role in ("launcher", "daemon", "gateway")]
        for kind in ("Uid", "Gid"):
            assert len(set(status[kind])) == 1
            assert all(status[kind][0] not in other[kind] for other in others)
        assert status["Groups"] == []


def open_files(pid):
    found = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.add(os.readlink(link))
    return found


@pytest.mark.modes("system")
def test_only_the_edge_and_its_supervisor_hold_the_key_and_the_listeners(new_instance, world):
    instance = with_tls(new_instance({"tls": TLS, "spares": 0}), world)
    trust = ssl.create_default_context(cafile=world.ca_file)
    trust.check_hostname = False
    edge = Edge(instance, trust)
    assert edge.url.startswith("https://") and edge.get("/healthz").status == 200
    Sandbox.create(instance.connect()).spawn("cat")

    launcher = instance.pid("launcher")
    tables = (proc_text("self", "net/tcp") + proc_text("self", "net/tcp6")).splitlines()
    rows = [row for row in map(str.split, tables) if row[1].endswith(f":{edge.port:04X}")]
    listeners = {f"socket:[{row[9]}]" for row in rows if row[3] == "0A"}
    guarded = {"/memfd:paddock-tls-key (deleted)", *listeners}
    assert listeners and guarded <= open_files(launcher)

    holders = [pid for pid in descendants(launcher) if guarded & open_files(pid)]
    assert holders == [instance.pid("edge")]


@one_mode
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("not a program")])
def test_without_the_edge_stdio_goes_on_and_the_port_is_free(apart, world, harm):
    instance = apart(listen=None)
    harm(instance.bin / "paddock-edge")
    sandbox = Sandbox.create(instance.connect())
    assert sandbox.run("echo hello") == "hello\n"

    eventually(lambda: "url" not in instance.status(), "the daemon to learn of it")
    assert edge_check(instance)["status"] == "warning" and "paddock-edge" in instance.log()
    assert sandbox.fail("preview_link", port=3000).code == "unsupported"
    assert world.run("ss", "-Hltn", f"sport = {DEFAULT}") == ""
