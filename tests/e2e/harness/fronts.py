"""What tests of a cluster's front have in common."""

import json

from .host import eventually
from .sandbox import Sandbox
from .websocket_client import Websocket

# Without spares, and with room for few, the count of sandboxes alone decides the placement.
EVEN = {"spares": 0, "cluster": {"max_running": 200}}


def runners_of(cluster, sandbox):
    """The runners on which it has an instance."""
    return [each for each in cluster.runners if any(each.home.glob(f"instances/{sandbox.id}*"))]


def runner_of(cluster, sandbox):
    (runner,) = runners_of(cluster, sandbox)
    return runner


def one_on_each(cluster, client, prefix=None, **arguments):
    """A new sandbox on each runner, in their order."""
    found = {}
    for number in range(40):
        name = {"name": f"{prefix}{number}"} if prefix else {}
        sandbox = Sandbox.create(client, **name, **arguments)
        if found.setdefault(runner_of(cluster, sandbox), sandbox) is not sandbox:
            sandbox.call("sandbox_delete")
        if len(found) == len(cluster.runners):
            return [found[runner] for runner in cluster.runners]
    raise AssertionError("some runner gets no sandbox")


def ask(front, token, hello):
    """The answer to a hello."""
    with Websocket(front, token, "/v1/stream", "paddock") as socket:
        socket.send(json.dumps({"version": 1, **hello}).encode() + b"\n", 2)
        return json.loads(socket.receive())


def await_runner(front, runner, up=True):
    """Waits until the front has noticed."""
    line = f'paddock_runner_up{{runner="{runner.address}"}} {int(up)}'
    token = front.token("admin")
    eventually(lambda: line in front.get("/metrics", token=token).text, line)
