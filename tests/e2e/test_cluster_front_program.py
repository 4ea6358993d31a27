"""`paddock front` as a program: its start, its processes and its end."""

import socket
from contextlib import closing, suppress

import pytest
from harness import HANG_SECONDS, Sandbox, eventually, require
from harness.cluster import Front, Port
from harness.host import IS_ROOT, proc_status

once = pytest.mark.modes("rootless")


@pytest.fixture
def front():
    """It has not started, and its only runner is down."""
    with closing(Port()) as nobody:
        with closing(Front({"cluster": {"key_file": "key", "runners": [nobody.address]}})) as front:
            front.instance.write(front.home / "key", "k" * 32)
            yield front


def is_refused(port):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port), HANG_SECONDS):
        return False
    return True


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"cluster": {"key_file": "key"}}, "A front must know its runners."),
        ({"cluster": {"key_file": "no", "runners": ["localhost:1"]}}, '"cluster.key_file" in'),
        ({"cluster": {"key_file": "key", "runners": ["localhost"]}}, "is not a host and a port"),
        ({"cluster": {"key_file": "key", "kubernetes": {"selector": "a"}}}, "SERVICE_HOST"),
        ({"listen": "0.0.0.0:0"}, "tokens would cross the network in the clear"),
    ],
)
def test_a_wrong_config_is_explained(front, settings, message):
    front.configure(**settings)
    done = front.instance.run("front")
    assert done.returncode == 1 and message in done.stderr


def test_it_writes_nothing_and_its_children_are_confined(front):
    front.start()
    assert front.get("/v1/openapi.json").status == 200
    eventually(lambda: " runners: " in front.log(), "the router to start")
    inherited = int(proc_status(front.pid())["Seccomp_filters"][0])
    for role in ("edge", "router"):
        status = proc_status(front.pid(role))
        assert int(status["Seccomp_filters"][0]) == inherited + 2
        assert status["NoNewPrivs"] == ["1"] and int(status["CapPrm"][0], 16) == 0
    assert front.stop() == 0
    made = {path.name for path in front.home.iterdir()}
    assert made == {"config.json", "key", "policies", "paddock.log"}  # the log is the harness's


def test_it_runs_as_a_root_without_capabilities(front):
    require(IS_ROOT, "root", expected=True)
    front.instance.uid = 0
    front.instance.wrapper = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    front.start()
    assert front.get("/v1/openapi.json").status == 200


@once
def test_its_edge_and_its_router_come_back_and_die_with_it(new_cluster):
    front = new_cluster(1).front
    for role in ("edge", "router"):
        front.kill(role)
        assert front.api("sandbox_list").status == 200
    front.kill()
    assert is_refused(front.port)


@once
def test_sigterm_lets_calls_finish_and_takes_no_new_connection(new_cluster):
    cluster = new_cluster(1)
    front = cluster.front
    with front.websocket() as websocket, front.websocket():
        sandbox = Sandbox.create(websocket)
        wait = "touch {}; until [ -e go ]; do sleep 0.05; done; echo finished"
        calls = [
            client.begin("exec", sandbox=sandbox.id, command=wait.format(number))
            for number, client in enumerate([websocket, front.http()])
        ]
        other = cluster.add_front().http()
        other.call(
            "exec", sandbox=sandbox.id, command="until [ -e 0 -a -e 1 ]; do sleep 0.05; done"
        )

        front.process.terminate()
        eventually(lambda: is_refused(front.port), "the port to close")
        other.call("exec", sandbox=sandbox.id, command="touch go")
        assert [call.value()["stdout"] for call in calls] == ["finished\n"] * 2
        assert front.process.wait(HANG_SECONDS) == 0
        assert "still under way" not in front.log()
