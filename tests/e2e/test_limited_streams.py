"""A token for one sandbox, on the binary streams: it reaches that sandbox, and makes no other."""

import io
import json
import struct
import uuid
from contextlib import suppress

import pytest
from harness import Sandbox
from harness.websocket_client import Closed, Websocket, WebsocketClient

pytestmark = pytest.mark.modes("system")

HOSTNAME = "/proc/sys/kernel/hostname"
STREAMS = {
    "process": {"open": "process", "exec": {"argv": ["cat", HOSTNAME]}},
    "file": {"open": "file", "path": HOSTNAME},
}


class Lender:
    """An owner with one sandbox, a token of their own, and one that is limited to the sandbox."""

    def __init__(self, edge, client, name, token):
        self.client, self.token = client, token
        self.lent = Sandbox.create(client, name="lent")
        self.limited = edge.token(name, "--sandbox", "lent")

    def sandboxes(self):
        return [entry["sandbox"] for entry in self.client.call("sandbox_list")["sandboxes"]]


@pytest.fixture
def lender(edge):
    name = f"lender-{uuid.uuid4().hex[:8]}"
    token = edge.token(name)
    with WebsocketClient(edge, token) as client:
        lender = Lender(edge, client, name, token)
        yield lender
        for sandbox in lender.sandboxes():
            client.call("sandbox_delete", sandbox=sandbox)


def converse(edge, token, stream, **more):
    """The answer to the hello, and the id of the sandbox in which the stream ran."""
    received = b""
    with Websocket(edge, token, "/v1/stream", "paddock") as websocket, suppress(Closed):
        websocket.send(json.dumps({"version": 1, **STREAMS[stream], **more}).encode() + b"\n")
        while True:
            received += websocket.receive()

    rest, output = io.BytesIO(received), b""
    answer = json.loads(rest.readline())
    while header := rest.read(5):
        type, length = struct.unpack("!BI", header)
        content = rest.read(length)
        output += content if type == 1 else b""
    return answer, output.decode().strip()


def test_the_process_stream_refuses_to_create(edge, lender):
    answer, place = converse(edge, lender.token, "process", create={})
    assert place == answer["sandbox"] != lender.lent.id

    for create in ({}, {"name": "new"}, {"name": "lent"}, None, False):
        answer, place = converse(edge, lender.limited, "process", create=create)
        assert (answer["error"]["code"], place) == ("denied", "")
        assert "can create none" in answer["error"]["message"]
    assert lender.sandboxes() == [lender.lent.id]


def test_create_means_nothing_to_the_file_stream(edge, lender):
    assert converse(edge, lender.limited, "file", create={"name": "new"})[1] == lender.lent.id
    assert lender.sandboxes() == [lender.lent.id]


@pytest.mark.parametrize("stream", STREAMS)
def test_no_default_sandbox_is_made_or_reached(edge, lender, stream):
    assert converse(edge, lender.limited, stream)[1] == lender.lent.id
    assert lender.sandboxes() == [lender.lent.id]

    default = converse(edge, lender.token, stream)[1]
    assert sorted(lender.sandboxes()) == sorted([lender.lent.id, default])
    for name in (default, "default", "missing"):
        named = {"sandbox": name}
        if stream == "process":
            named = {"exec": {**STREAMS[stream]["exec"], **named}}
        assert converse(edge, lender.limited, stream, **named)[0]["error"]["code"] == "denied"
    assert len(lender.sandboxes()) == 2
