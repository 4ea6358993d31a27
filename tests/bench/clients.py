"""
Many websocket clients at once, each with a real call, and the memory that they cost.

All connect before any calls, and all stay until the last has its answer. Each runs a command that
prints its own number, so an answer that goes astray is found. Memory is the proportional set size,
which leaves out the kernel's socket buffers.
"""

import asyncio
import json
import resource
import subprocess
import time
from contextlib import closing
from pathlib import Path

from figures import judge
from subjects import BUILD, META, Json, Paddock
from websockets.exceptions import WebSocketException
from websockets.legacy.client import WebSocketClientProtocol as Client
from websockets.legacy.client import connect
from websockets.typing import Subprotocol

CLIENTS_A_SANDBOX = 100  # a sandbox has its own cap on the calls that wait on it
HANG_SECONDS = 120
SPARE_DESCRIPTORS = 256
FAILURES = (OSError, RuntimeError, WebSocketException)

# The last argument says that the target is the least, rather than the most.


def memory_mb(pid: int) -> float:
    rows = map(str.split, Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(row[1]) for row in rows if row[0] == "Pss:") * 1024 / 1e6


def find_edge(launcher: int) -> int:
    children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    return next(int(p) for p in children if Path(f"/proc/{p}/comm").read_text() == "paddock-edge\n")


async def call(client: Client, tool: str, **arguments: object) -> Json:
    params = {"name": tool, "arguments": arguments, "_meta": META}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    await client.send(json.dumps(request))
    reply = json.loads(await asyncio.wait_for(client.recv(), HANG_SECONDS))
    if "structuredContent" not in reply.get("result", {}):
        raise RuntimeError(f"{tool} failed: {reply}")
    result: Json = reply["result"]["structuredContent"]
    return result


async def count_served(url: str, token: str, pids: dict[str, int], count: int) -> int:
    """Prints the times and the memory on the way."""
    clients: dict[int, Client] = {}
    served: list[Client] = []
    failures: list[Exception] = []

    async def dial() -> Client:
        headers = {"Authorization": f"Bearer {token}"}
        return await connect(
            url, subprotocols=[Subprotocol("mcp")], extra_headers=headers, open_timeout=HANG_SECONDS
        )

    async def join(number: int) -> None:
        try:
            clients[number] = await dial()
        except FAILURES as failure:
            failures.append(failure)

    async def work(number: int, client: Client) -> None:
        sandbox = sandboxes[number // CLIENTS_A_SANDBOX]
        try:
            done = await call(client, "exec", sandbox=sandbox, argv=["echo", str(number)])
            if done["stdout"] != f"{number}\n":
                raise RuntimeError(f"client {number} got {done}")
            served.append(client)
        except FAILURES as failure:
            failures.append(failure)

    def measure() -> dict[str, float]:
        return {name: memory_mb(pid) for name, pid in pids.items()}

    first = await dial()
    shares = range(0, count, CLIENTS_A_SANDBOX)
    sandboxes = [(await call(first, "sandbox_create"))["sandbox"] for _ in shares]
    before = measure()

    start = time.perf_counter()
    await asyncio.gather(*map(join, range(count)))
    print(f"  {'all connected':<28} after {time.perf_counter() - start:6.2f} s")
    connected = measure()

    start = time.perf_counter()
    await asyncio.gather(*map(work, clients, clients.values()))
    print(f"  {'all answered':<28} after {time.perf_counter() - start:6.2f} s")

    for name, after in measure().items():
        levels = f"{before[name]:.1f} MB before, {connected[name]:.1f} connected, {after:.1f} after"
        print(f"  {name:<28} {levels}: {(after - before[name]) * 1000 / count:.0f} kB a client")
    if failures:
        print(f"  ({len(failures)} failed, the first with {failures[0]!r})")
    still_open = sum(client.open for client in served)

    for sandbox in sandboxes:
        await call(first, "sandbox_delete", sandbox=sandbox)
    await asyncio.gather(*(client.close() for client in (first, *clients.values())))
    return still_open


def bench_clients(scratch: Path, count: int = 1000) -> None:
    print(f"\n{count} websocket clients at once, each with a command")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = count + SPARE_DESCRIPTORS
    if hard < needed:
        raise SystemExit(f"{count} clients need {needed} descriptors: raise `ulimit -Hn`")

    with closing(Paddock(scratch, {"spares": 0})) as paddock:
        create = [str(BUILD / "paddock"), "token", "create", "bench"]
        token = subprocess.run(create, env=paddock.env, capture_output=True, check=True).stdout
        status = paddock.status()
        url = f"ws://{status['listen']}/mcp"
        pids = {"the edge": find_edge(status["launcher_pid"]), "the daemon": status["daemon_pid"]}
        # Only now, so that Paddock starts with the limit that it would have anyway.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))
        try:
            served = asyncio.run(count_served(url, token.decode().strip(), pids, count))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    judge("Served, and still connected", served, count, " clients", at_least=True)
