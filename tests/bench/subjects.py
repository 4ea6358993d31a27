"""Paddock as the benchmark drives it: through a real MCP client."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

Json = dict[str, Any]

BUILD = Path(os.environ.get("PADDOCK_BUILD", Path(__file__).resolve().parents[2] / "build"))
ECHO, ECHOED = ["/usr/bin/echo", "ok"], "ok\n"

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Client:
    """One `paddock mcp`, which starts the daemon if there is none."""

    def __init__(self, home: Path, *flags: str) -> None:
        self.home = home
        self.env = {**os.environ, "PADDOCK_HOME": str(home)}
        self.bridge = subprocess.Popen(
            [str(BUILD / "paddock"), "mcp", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.env,
        )
        self.count = 0

    def call(self, tool: str, /, **arguments: Any) -> Json:
        assert self.bridge.stdin and self.bridge.stdout
        self.count += 1
        params = {"name": tool, "arguments": arguments, "_meta": META}
        request = {"jsonrpc": "2.0", "id": self.count, "method": "tools/call", "params": params}
        self.bridge.stdin.write(json.dumps(request).encode() + b"\n")
        self.bridge.stdin.flush()
        reply = json.loads(self.bridge.stdout.readline())
        if "structuredContent" not in reply.get("result", {}):
            raise RuntimeError(f"{tool} failed: {reply}")
        result: Json = reply["result"]["structuredContent"]
        return result

    def echo(self, sandbox: str) -> None:
        if (output := self.run(sandbox, ECHO)) != ECHOED:
            raise SystemExit(f"{sandbox} printed {output!r}")

    def run(self, sandbox: str, argv: list[str]) -> str:
        output: str = self.call("exec", sandbox=sandbox, argv=argv)["stdout"]
        return output

    def command(self, *words: str | Path) -> None:
        """Runs `paddock WORDS`."""
        subprocess.run([BUILD / "paddock", *words], env=self.env, stdout=DEVNULL, check=True)

    def close(self) -> None:
        self.bridge.communicate()


class Paddock(Client):
    """A daemon in a scratch folder, and one client of it."""

    def __init__(self, home: Path, config: Json, policy: Json | None = None) -> None:
        (home / "policies").mkdir(parents=True)
        (home / "config.json").write_text(json.dumps({"listen": "127.0.0.1:0", **config}))
        if policy:
            (home / "policies" / "standard.json").write_text(json.dumps(policy))
        super().__init__(home)
        self.call("sandbox_delete", sandbox=self.call("sandbox_create")["sandbox"])

    def status(self) -> Json:
        command = [str(BUILD / "paddock"), "doctor", "--json"]
        status: Json = json.loads(subprocess.check_output(command, env=self.env))
        return status

    def pool(self) -> Path:
        """The top of the sandboxes' file system, which only the launcher has mounted."""
        storage = Path(f"/proc/{self.status()['launcher_pid']}/root{self.home}/storage")
        return storage / "pool" if (storage / "pool").exists() else storage

    def set_secret(self, name: str, value: str, host: str) -> None:
        command = [str(BUILD / "paddock"), "secret", "set", name, "--host", host]
        subprocess.run(command, input=value.encode(), stdout=DEVNULL, env=self.env, check=True)

    def await_spares(self, count: int) -> None:
        while self.status()["spares"] < count:
            time.sleep(0.1)

    def close(self) -> None:
        super().close()
        self.command("shutdown")


def memory_in_use_kb() -> int:
    """All of the host's memory but what is free, or holds files that the kernel can drop."""
    rows = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    info = {row[0].rstrip(":"): int(row[1]) for row in rows}
    # MemFree leaves out the free pages that each CPU keeps at hand.
    zones = (line.split() for line in Path("/proc/zoneinfo").read_text().splitlines())
    at_hand = sum(int(row[1]) for row in zones if row[:1] == ["count:"])
    free = info["MemFree"] + at_hand * os.sysconf("SC_PAGE_SIZE") // 1024
    return info["MemTotal"] - free - info["Active(file)"] - info["Inactive(file)"]


def program(name: str, unpacked: Path | None = None) -> str:
    path = shutil.which(name, path=str(unpacked or "")) or shutil.which(name)
    if not path:
        raise SystemExit(f"{name} is not installed")
    return path
