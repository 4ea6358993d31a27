"""How much may be open, under way or kept at once, each at the number that the manual states."""

import json
import os
import select
import shutil
import signal
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.parse import urlsplit

import pytest
from harness import HANG_SECONDS, Sandbox, eventually, require
from harness.builds import grant, try_build
from harness.host import descendants, is_alive, proc_text, suspended
from harness.images import Image, busybox, file, load
from harness.instance import ALICE, BOB, GROUP
from harness.network import Operator, script
from harness.registry import assert_refused
from harness.world import API

pytestmark = pytest.mark.modes("system")
MIB = 1 << 20
# How long to look for what must not happen. A slow host can only hide a fault.
GLANCE_SECONDS = 0.5

OPEN_STREAMS = """
import json, socket, sys
path, what, count = sys.argv[1:]
streams, answers = [socket.socket(socket.AF_UNIX) for _ in range(int(count))], []
for stream in streams:
    stream.connect(path)
    stream.sendall(json.dumps({"version": 1, "open": what}).encode() + b"\\n")
    answers.append(json.loads(stream.makefile().readline()).get("error", {}).get("code", "ok"))
print(*answers, flush=True)
sys.stdin.read()
"""

DIAL_UNTIL_REFUSED = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
kept = []
while outcome(lambda: kept.append(dial(*sys.argv[1:])) or kept[-1].recv(3)) == b"SSH":
    count = len(kept)
print(count, "in all", flush=True)
input()
"""


@pytest.fixture
def for_users(new_instance):
    instance = new_instance({"socket_group": str(GROUP), "spares": 0})
    instance.status()  # only root can start it
    return instance


@contextmanager
def streams(instance, what, count, **user):
    """Opens them on the local socket. Gives "ok" or the error's code for each."""
    arguments = ["-Sc", OPEN_STREAMS, instance.socket, what, count]
    argv = instance.command(*arguments, program="/usr/bin/python3", **user)
    with Popen(argv, stdin=PIPE, stdout=PIPE, text=True) as holder:
        yield holder.stdout.readline().split()


def test_a_local_user_has_512_connections(for_users):
    with streams(for_users, "mcp", 513, **ALICE) as answers:
        assert answers == ["ok"] * 512 + ["limit"]
        assert for_users.run("ls", **BOB).returncode == 0


def test_an_owner_has_2_exports_or_imports_and_all_have_4(for_users):
    def answer_to_bob(what):
        with streams(for_users, what, 1, **BOB) as answers:
            return answers[0]

    with streams(for_users, "import", 3, **ALICE) as hers:
        assert hers == ["ok", "ok", "unavailable"]
        with streams(for_users, "import", 2) as roots:
            assert roots == ["ok", "ok"]
            assert answer_to_bob("import") == answer_to_bob("export") == "unavailable"
        eventually(lambda: answer_to_bob("import") == "ok", "room")


def count_connections(sandbox):
    """As many as it gets, which it keeps."""
    sandbox.prove_contained()
    argv = script(DIAL_UNTIL_REFUSED, API, 22)
    process = sandbox.call("exec", argv=argv, background=True)["process"]
    return int(sandbox.expect(process, "in all", cursor=0)["stdout"].split()[0])


def test_a_sandbox_has_1024_connections(operator):
    assert count_connections(operator.sandbox(f"{API}:22")) == 1024


def test_the_last_quarter_of_all_connections_is_for_sandboxes_with_under_32(new_instance, world):
    instance = world.adopt(new_instance({"spares": 0}))
    instance.wrapper = ["prlimit", "--nofile=768"]  # for 192 connections
    operator = Operator(instance)
    operator.set_policy(f"{API}:22")
    assert [count_connections(operator.create()) for _ in range(3)] == [144, 32, 16]


def test_an_owner_has_10000_links(new_instance):
    client = new_instance({"spares": 0}).connect()
    sandbox, other = Sandbox.create(client), Sandbox.create(client)
    other.call("file_link", path=".")
    failed = []
    for _ in range(26):
        calls = [sandbox.begin("preview_link", port=80) for _ in range(390)]
        replies = [client.wait(lambda: client.replies.get(call.id)) for call in calls]
        failed += [each["result"].get("isError", False) for each in replies]
    assert failed.count(False) == 9_999
    assert sandbox.fail("file_link", path=".").code == "limit"
    assert other.call("file_link", revoke=True)["revoked"] == 1
    sandbox.call("file_link", path=".")


def test_4_patches_are_downloaded_at_once(sandbox, edge):
    sandbox.run("head -c 8M /dev/urandom > a; for i in 1 2 3 4 5 6 7; do ln a $i; done")
    url = urlsplit(sandbox.call("file_link", since=0)["url"])
    with ExitStack() as stack:

        def ask():
            connection = stack.enter_context(edge.socket())
            connection.sendall(f"GET {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
            return connection

        unread = [ask() for _ in range(4)]
        assert {each.recv(12) for each in unread} == {b"HTTP/1.1 200"}
        fifth = ask()
        assert sandbox.call("sandbox_diff", path="none")["total"] == 0
        assert select.select([fifth], [], [], GLANCE_SECONDS)[0] == []
        unread[0].close()
        assert fifth.recv(12) == b"HTTP/1.1 200"


def test_4_diffs_are_made_at_once(new_instance):
    instance = new_instance({"spares": 0})
    sandbox = Sandbox.create(instance.connect(), undo=False)
    launcher = instance.pid("launcher")
    # With their times changed, these 2 TB of holes have to be read.
    sandbox.run("truncate -s 2G $(seq 1000)")
    sandbox.call("snapshot_create", name="holes")
    sandbox.run("touch *")

    def halt_readers():
        named = (pid for pid in descendants(launcher) if "layers" in proc_text(pid, "comm"))
        readers = set(filter(is_alive, named))
        for pid in readers:
            os.kill(pid, signal.SIGSTOP)
        return readers

    calls = [sandbox.begin("sandbox_diff", since="holes") for _ in range(5)]
    try:
        eventually(lambda: len(halt_readers()) >= 4, "four comparisons")
        time.sleep(GLANCE_SECONDS)
        first = halt_readers()
        assert len(first) == 4 and not any(call.done() for call in calls)
        os.kill(min(first), signal.SIGKILL)
        eventually(lambda: halt_readers() - first, "the fifth")
    finally:
        for pid in halt_readers():
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("direction", ["requests", "replies"])
def test_the_bridge_holds_64_mib(instance, direction):
    line = json.dumps({"jsonrpc": "2.0", "id": "x" * MIB, "method": "ping"}).encode() + b"\n"
    with instance.popen("mcp", stdin=PIPE, stdout=PIPE) as bridge, ExitStack() as stack:
        stack.callback(bridge.kill)
        os.write(bridge.stdin.fileno(), line)
        assert len(bridge.stdout.readline()) > MIB
        if direction == "requests":
            stack.enter_context(suspended(instance.pid("daemon")))
        os.set_blocking(bridge.stdin.fileno(), False)

        # Before it stops for its replies, it may have taken as much again in requests.
        taken, most = 0, (66 if direction == "requests" else 132) * MIB
        while select.select(
            [], [bridge.stdin], [], HANG_SECONDS if taken < 64 * MIB else GLANCE_SECONDS
        )[1]:
            taken += os.write(bridge.stdin.fileno(), memoryview(line)[taken % len(line) :])
            assert taken < most
        assert taken >= 64 * MIB


def test_logs_follow_16_commands_at_once(instance, sandbox):
    processes = {f"<{n}>": sandbox.spawn(f"printf '<%s>\\n' {n}; exec cat") for n in range(17)}
    with instance.popen("logs", "-f", sandbox.id, stdout=PIPE, text=True) as logs:
        lines = (line.strip() for line in logs.stdout if line.startswith("<"))
        try:
            followed = [next(lines) for _ in range(16)]
            time.sleep(GLANCE_SECONDS)
            sandbox.call("process_write", process=processes[followed[0]], input="<>\n", close=True)
            assert [next(lines), next(lines)] == ["<>", *processes.keys() - followed]
        finally:
            logs.kill()


def test_an_owners_last_8_bases_are_kept(project):
    def imported_at(each):
        client = each.connect("--toolchain", "none")
        return Sandbox.create(client).run("stat -c %z /workspace/file")

    with ExitStack() as stack:
        projects = [stack.enter_context(closing(project.sibling("shop"))) for _ in range(9)]
        for each in projects:
            each.write("file", "text")
        times = [imported_at(each) for each in projects]
        assert [imported_at(each) for each in projects[:0:-1]] == times[:0:-1]
        eventually(lambda: imported_at(projects[0]) != times[0], "the oldest to go")


def test_all_sandboxes_have_60_percent_of_the_hosts_pids(instance, sandbox):
    sandbox.require_cgroup("pids")
    roots = filter(None, (instance.home / "cgroups").read_text().split("\n")[1:])
    (limit,) = {path for root in roots for path in Path(root).glob("sandboxes/pids.max")}
    most = min(
        int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max")
    )
    assert (limit.parent / sandbox.id).is_dir() and int(limit.read_text()) == most * 60 // 100


@pytest.fixture
def builder(new_instance):
    require(shutil.which("buildah"), "buildah")
    instance = new_instance({"spares": 0})
    load(instance, Image([busybox()]), "base")
    grant(instance)
    return instance


def test_an_owner_has_8_builds(builder):
    client = builder.connect()
    order = {"dockerfile": "FROM base\nRUN sleep 600", "wait_seconds": 0}
    for number in range(8):
        assert client.call("image_build", name=f"app{number}", **order)["status"] == "building"
    assert client.fail("image_build", name="ninth", **order).code == "limit"


def test_a_build_has_32_images(builder):
    for number in range(1, 33):
        load(builder, Image([[file("mark", str(number))]]), f"image{number}")
    mounts = [f"--mount=type=bind,from=image{n},target=/{n}" for n in range(1, 33)]
    done = try_build(builder, f"FROM base\nRUN {' '.join(mounts)} true", timeout=600)
    assert_refused(done, "at most 32 images")
