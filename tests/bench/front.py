"""
What a front adds to a call, and what a cluster's parts spend on one.

The same calls go in turn to a single machine's edge and through a front, all on loopback. CPU time
is the scheduler's own count, so it holds on a busy machine, where the times of calls do not.
"""

import base64
import json
import os
import resource
import secrets
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from clients import find_edge, memory_mb
from figures import judge
from subjects import BUILD, META, Json, Paddock

ROUNDS = 500
WARM_UP_ROUNDS = 20
CREATIONS = 100
IDLE_CLIENTS = 500
MANY_RUNNERS = 8
FULL_SANDBOXES = 2000  # the default of cluster.max_running
SANDBOX_NAME = "bench"
POLICY = {"quota": {"running": 2 * FULL_SANDBOXES, "stored": 2 * FULL_SANDBOXES}}
PACE_SECONDS = 0.02  # for a spare to be made again


class Api:
    """The HTTP API on one connection, with as little of Python in the way as can be."""

    def __init__(self, address: str, token: str) -> None:
        host, _, port = address.partition(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.fields = f"Host: {address}\r\nAuthorization: Bearer {token}\r\n"

    def exchange(self, start: str, fields: str, body: str = "") -> bytes:
        self.socket.sendall(f"{start} HTTP/1.1\r\n{self.fields}{fields}\r\n{body}".encode())
        status, length = self.input.readline(), 0
        while line := self.input.readline().strip():
            if line.startswith(b"Content-Length:"):
                length = int(line.split()[1])
        answer = self.input.read(length)
        if status[9:12] not in (b"101", b"200"):
            raise SystemExit(f"{start} failed: {status!r} {answer!r}")
        return answer

    def call(self, tool: str, /, **arguments: object) -> Json:
        body = json.dumps(arguments)
        fields = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        result: Json = json.loads(self.exchange(f"POST /v1/tools/{tool}", fields, body))
        return result

    def close(self) -> None:
        self.input.close()
        self.socket.close()


class Websocket(Api):
    """MCP, for messages of less than 64 kB."""

    def __init__(self, address: str, token: str) -> None:
        super().__init__(address, token)
        key = base64.b64encode(os.urandom(16)).decode()
        fields = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        self.exchange("GET /mcp", f"{fields}Sec-WebSocket-Key: {key}\r\n")
        self.count = 0

    def call(self, tool: str, /, **arguments: object) -> Json:
        self.count += 1
        params = {"name": tool, "arguments": arguments, "_meta": META}
        request = {"jsonrpc": "2.0", "id": self.count, "method": "tools/call", "params": params}
        text = json.dumps(request).encode()
        self.socket.sendall(b"\x81\xfe" + len(text).to_bytes(2, "big") + bytes(4) + text)
        kind = 0
        while kind != 0x81:  # past any ping
            kind, length = self.input.read(2)
            if length == 126:
                length = int.from_bytes(self.input.read(2), "big")
            payload = self.input.read(length)
        reply = json.loads(payload)
        if "structuredContent" not in reply.get("result", {}):
            raise SystemExit(f"{tool} failed: {reply}")
        result: Json = reply["result"]["structuredContent"]
        return result


def cpu_us(pids: list[int]) -> float:
    files = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in files) / 1000


def serving_pids(paddock: Paddock) -> list[int]:
    status = paddock.status()
    return [find_edge(status["launcher_pid"]), status["daemon_pid"]]


class Setup:
    """Machines that share a token, and as runners also a key and an archive."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.token = f"pdk_{secrets.token_hex(24)}"
        folder.mkdir(parents=True)
        tokens = {"version": 1, "tokens": [{"owner": "bench", "token": self.token}]}
        (folder / "tokens.json").write_text(json.dumps(tokens))
        (folder / "key").write_text(secrets.token_hex(32))
        self.key = {"key_file": str(folder / "key")}

    def machine(self, name: str, **config: object) -> Paddock:
        config.update(listen="127.0.0.1:0", tokens_file=str(self.folder / "tokens.json"))
        return self.stack.enter_context(closing(Paddock(self.folder / name, config, POLICY)))

    def runner(self, name: str, **config: object) -> Paddock:
        shared = str(self.folder / "shared")
        return self.machine(name, archive=shared, cluster={**self.key, "name": name}, **config)

    def front(self, runners: list[Paddock]) -> tuple[str, list[int]]:
        """Its address, and the pids of its edge and its router."""
        home = self.folder / f"front-{len(runners)}"
        home.mkdir()
        cluster: Json = {**self.key, "runners": [runner.status()["listen"] for runner in runners]}
        (home / "config.json").write_text(json.dumps({"cluster": cluster, "listen": "127.0.0.1:0"}))
        with open(home / "log", "w") as log:
            env = {"PADDOCK_HOME": str(home)}
            process = subprocess.Popen([BUILD / "paddock", "front"], env=env, stderr=log)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        while " runners: " not in (said := (home / "log").read_text()):
            if process.poll() is not None:
                raise SystemExit(f"the front did not start: {said}")
            time.sleep(0.05)
        address = said.partition("listening on ")[2].split()[0]
        with closing(Api(address, self.token)) as client:
            client.call("sandbox_list")
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        return address, [int(pid) for pid in children.split()]

    def connect(self, kind: type[Api], address: str) -> Api:
        return self.stack.enter_context(closing(kind(address, self.token)))


def run_true(client: Api, sandbox: str) -> None:
    if client.call("exec", sandbox=sandbox, argv=["true"])["exit_code"] != 0:
        raise SystemExit("`true` failed")


def read_file(client: Api, sandbox: str) -> None:
    if "ok" not in client.call("file_read", sandbox=sandbox, path="small")["content"]:
        raise SystemExit("the file was read wrongly")


def create_and_delete(client: Api, **arguments: object) -> None:
    client.call("sandbox_delete", sandbox=client.call("sandbox_create", **arguments)["sandbox"])


def compare(title: str, trials: list[Callable[[], None]], pace: float = 0) -> float:
    """The first goes straight, and the second through the front. Returns what that adds, in ms."""
    times: list[list[float]] = [[], []]
    for number in range(WARM_UP_ROUNDS + (CREATIONS if pace else ROUNDS)):
        for which in (number % 2, 1 - number % 2):
            start = time.perf_counter()
            trials[which]()
            times[which].append((time.perf_counter() - start) * 1000)
            if pace:
                time.sleep(pace)
    counted = [each[WARM_UP_ROUNDS:] for each in times]
    straight, fronted = (statistics.median(each) for each in counted)
    p99 = [statistics.quantiles(each, n=100, method="inclusive")[-1] for each in counted]
    both = f"{straight:6.2f} {p99[0]:6.2f}   {fronted:6.2f} {p99[1]:6.2f}"
    print(f"  {title:<36} {both}   {fronted - straight:+5.2f}  {fronted / straight:4.2f}x")
    return fronted - straight


def compare_calls(setup: Setup, addresses: list[str]) -> None:
    print("\nThrough a front with 2 runners, in ms       straight        fronted    added")
    print(f"  {'':<36} median    p99   median    p99")
    ids = []
    for address in addresses:
        client = setup.connect(Api, address)
        ids.append(client.call("sandbox_create", name=SANDBOX_NAME)["sandbox"])
        client.call("file_write", sandbox=SANDBOX_NAME, path="small", content="ok\n")

    added = []
    for way, kind in (("HTTP", Api), ("websocket", Websocket)):
        clients = [setup.connect(kind, address) for address in addresses]
        for tool, trial in (("exec", run_true), ("file_read", read_file)):
            for by, names in (("id", ids), ("name", [SANDBOX_NAME] * 2)):
                trials: list[Callable[[], None]] = [partial(trial, *p) for p in zip(clients, names)]
                added.append(compare(f"{way}, {tool} by {by}", trials))
        for how in ("", ", named"):
            named = {"name": "brief"} if how else {}
            trials = [partial(create_and_delete, client, **named) for client in clients]
            compare(f"{way}, create and delete{how}", trials, PACE_SECONDS)
    judge("The most that it adds to a call", max(added), 1, " ms")


def measure_cpu(
    title: str, setup: Setup, address: str, front: list[int], runners: list[Paddock]
) -> None:
    print(f"\nCPU time with {len(runners)} runners{title}, in µs")
    for way, kind in (("HTTP", Api), ("websocket", Websocket)):
        client = setup.connect(kind, address)
        run_true(client, SANDBOX_NAME)
        before = cpu_us(front)
        for _ in range(ROUNDS):
            run_true(client, SANDBOX_NAME)
        print(f"  {f'the front, for a call by {way}':<42} {(cpu_us(front) - before) / ROUNDS:6.0f}")

    # All runners but the one that spends the most have only made an offer.
    parts = [front, *map(serving_pids, runners)]
    creations, offers, last = [], [], []
    for _ in range(CREATIONS):
        starts = [cpu_us(pids) for pids in parts]
        sandbox = client.call("sandbox_create")["sandbox"]
        spent = [cpu_us(pids) - start for pids, start in zip(parts, starts)]
        creations.append(spent[0])
        offers += sorted(spent[1:])[:-1]
        last += [spent[-1]] if spent[-1] < max(spent[1:]) else []
        client.call("sandbox_delete", sandbox=sandbox)
        time.sleep(PACE_SECONDS)
    print(f"  {'the front, for a creation by websocket':<42} {statistics.median(creations):6.0f}")
    print(f"  {'a runner, for an offer':<42} {statistics.median(offers):6.0f}")
    if title:
        print(f"  {'that runner, for an offer':<42} {statistics.median(last):6.0f}")


def measure_memory(setup: Setup, address: str, front: list[int], runners: list[Paddock]) -> None:
    print(f"\nMemory for each of {IDLE_CLIENTS} idle websockets that have made a call, in kB")
    parts = {"the front": front, "the runners": [p for r in runners for p in serving_pids(r)]}
    before = {name: sum(map(memory_mb, pids)) for name, pids in parts.items()}
    with ExitStack() as stack:
        for _ in range(IDLE_CLIENTS):
            run_true(stack.enter_context(closing(Websocket(address, setup.token))), SANDBOX_NAME)
        for name, pids in parts.items():
            each_kb = (sum(map(memory_mb, pids)) - before[name]) * 1000 / IDLE_CLIENTS
            print(f"  {name:<42} {each_kb:6.0f}")


def bench_front(scratch: Path) -> None:
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 8 * IDLE_CLIENTS:
        raise SystemExit(f"a front needs {8 * IDLE_CLIENTS} descriptors here: raise `ulimit -Hn`")
    with ExitStack() as stack:
        setup = Setup(scratch, stack)
        single = setup.machine("single")
        runners = [setup.runner(f"runner-{number}") for number in range(2)]
        address, front = setup.front(runners)
        compare_calls(setup, [single.status()["listen"], address])
        measure_cpu("", setup, address, front, runners)
        measure_memory(setup, address, front, runners)

        runners += [setup.runner(f"runner-{number}") for number in range(2, MANY_RUNNERS)]
        measure_cpu("", setup, *setup.front(runners), runners)

        # It makes each offer, and gets no sandbox.
        full = runners[-1]
        for _ in range(FULL_SANDBOXES):
            full.call("sandbox_create")
        three = [*runners[:2], full]
        measure_cpu(f", of which one has {FULL_SANDBOXES}", setup, *setup.front(three), three)
