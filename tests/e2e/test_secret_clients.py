"""Stock clients and every shape of HTTP work, with no flags, through a host that gets a secret."""

import hashlib
import shutil

import pytest
from harness import require
from harness.network import evaluate
from harness.world import API, WEB

PATH = "/registry/@shop%2fcart"
BEARER = '-H "Authorization: Bearer $TOKEN"'

PYTHON = """
import os, sys, urllib.request as web
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
print(web.urlopen(web.Request(sys.argv[1], headers=headers)).read())
"""
NODE = """
fetch(process.argv[2], { headers: { Authorization: `Bearer ${process.env.TOKEN}` } })
  .then((response) => response.text())
  .then(console.log);
"""
JAVA = """
import java.net.URI;
import java.net.http.*;

class Fetch {
    public static void main(String[] args) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(args[0]))
            .header("Authorization", "Bearer " + System.getenv("TOKEN")).build();
        var body = HttpResponse.BodyHandlers.ofString();
        System.out.println(HttpClient.newHttpClient().send(request, body).body());
    }
}
"""
NPMRC = f"""
registry=https://{API}/registry/
//{API}/registry/:_authToken=${{TOKEN}}
update-notifier=false
"""
# By the program that each needs: a command, and its input.
CLIENTS = {
    "curl": (f"curl -fsS {BEARER} $URL", ""),
    "python3": ("python3 - $URL", PYTHON),
    "node": ("node - $URL", NODE),
    "npm": ("cat > .npmrc; npm view @shop/cart version", NPMRC),
    "javac": ("cat > Fetch.java; java -XX:TieredStopAtLevel=1 Fetch.java $URL", JAVA),
}


@pytest.fixture
def value(operator):
    return operator.set_secret("TOKEN")


@pytest.fixture
def sandbox(operator, value):
    operator.set_policy(API, WEB, secrets=["TOKEN"])
    return operator.create(secrets=["TOKEN"])


@pytest.mark.parametrize("program", CLIENTS)
def test_a_client_verifies_and_authenticates_and_its_path_is_kept(sandbox, world, value, program):
    require(shutil.which(program, path="/usr/bin:/usr/local/bin"), program)
    command, stdin = CLIENTS[program]
    assert "1.2.3" in sandbox.run(command, stdin=stdin, env={"URL": f"https://{API}{PATH}"})
    arrived = {(seen.target, seen.headers["Authorization"]) for seen in world.requests}
    assert arrived == {(PATH, f"Bearer {value}")}


def test_git_clones_and_pushes(sandbox, world, value):
    url, folder = world.add_repository(password=value)
    url = url.replace("/git/", "/git/group%2f")
    sandbox.run(f"git clone {url.replace('//', '//me:$TOKEN@')} .")
    sandbox.run("head -c 3M /dev/urandom > large; git add large")  # which git sends in chunks
    sandbox.run("git -c user.name=A -c user.email=a@shop.test commit -m large && git push")
    assert (folder / "refs/heads/main").read_text() == sandbox.run("git rev-parse HEAD")
    assert all(seen.target.startswith("/git/group%2f") for seen in world.requests)


def test_a_connection_is_kept_alive_and_each_request_gets_the_value(sandbox, world, value):
    each = f"-fsS {BEARER} -o /dev/null -w '%{{num_connects}}' https://{API}/"
    assert sandbox.run(f"curl {each} --next -I {each} --next -d x {each} --next {each}") == "1000"
    assert [seen.headers["Authorization"] for seen in world.requests] == [f"Bearer {value}"] * 4
    assert len({seen.client_port for seen in world.requests}) == 1


@pytest.mark.parametrize("upload", ["-T large", "-T - < large"], ids=["sized", "chunked"])
def test_a_large_body_goes_up_and_comes_down_unchanged(sandbox, world, value, upload):
    digest = sandbox.run("head -c 40M /dev/urandom | tee large | sha256sum")
    assert sandbox.run(f"curl -fsS {BEARER} https://{API}/body {upload} | sha256sum") == digest
    (seen,) = world.requests
    assert hashlib.sha256(seen.body).hexdigest() in digest
    assert seen.headers["Authorization"] == f"Bearer {value}"


def test_events_arrive_as_they_are_sent(sandbox, world, value):
    process = sandbox.spawn(f"curl -fsSN {BEARER} https://{API}/events")
    assert sandbox.expect(process, "data: first\n\n", cursor=0)["status"] == "running"
    world.go_on.set()
    read = sandbox.finish(process, cursor=0)
    assert (read["exit_code"], read["stdout"]) == (0, "data: first\n\ndata: second\n\n")
    assert world.requests[0].headers["Authorization"] == f"Bearer {value}"


def test_a_websocket_opens_and_carries_messages_both_ways(sandbox, world, value):
    code = """
import os
stream = secure(sys.argv[1]).makefile("rwb")
stream.write(
    f"GET /websocket HTTP/1.1\\r\\nHost: {sys.argv[1]}\\r\\nUpgrade: websocket\\r\\n"
    "Connection: Upgrade\\r\\nSec-WebSocket-Version: 13\\r\\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\\r\\n"
    f"Authorization: Bearer {os.environ['TOKEN']}\\r\\n\\r\\n".encode()
)
stream.flush()
head = list(iter(lambda: stream.readline().strip(), b""))

def exchange(text):
    stream.write(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)
    stream.flush()
    return stream.read(2 + len(text))[2:].decode()

print(json.dumps([head[0].split()[1].decode(), exchange(b"one"), exchange(b"two")]))
"""
    assert evaluate(sandbox, code, API) == ["101", "ONE", "TWO"]
    assert world.requests[0].headers["Authorization"] == f"Bearer {value}"
