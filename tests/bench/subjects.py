"""What the benchmark times: Paddock through a real MCP client, its peers, and the bare host."""

import ctypes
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
CGROUPS = Path("/sys/fs/cgroup")
CLONE_NEWNS, CLONE_NEWCGROUP = 0x20000, 0x2000000
MERGED = ("bin", "sbin", "lib", "lib64")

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

    def run(self, sandbox: str, argv: list[str]) -> str:
        output: str = self.call("exec", sandbox=sandbox, argv=argv)["stdout"]
        return output

    def close(self) -> None:
        self.bridge.communicate()


class Paddock(Client):
    """A daemon in a scratch folder, and one client of it."""

    def __init__(self, home: Path, config: Json, policy: Json | None = None) -> None:
        (home / "policies").mkdir(parents=True)
        (home / "config.json").write_text(json.dumps(config))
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
        subprocess.run([BUILD / "paddock", "shutdown"], env=self.env, check=True)


def memory_in_use_kb() -> int:
    """All of the host's memory but what is free, or holds files that the kernel can drop."""
    rows = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    info = {row[0].rstrip(":"): int(row[1]) for row in rows}
    # MemFree leaves out the free pages that each CPU keeps at hand.
    zones = (line.split() for line in Path("/proc/zoneinfo").read_text().splitlines())
    at_hand = sum(int(row[1]) for row in zones if row[:1] == ["count:"])
    free = info["MemFree"] + at_hand * os.sysconf("SC_PAGE_SIZE") // 1024
    return info["MemTotal"] - free - info["Active(file)"] - info["Inactive(file)"]


def spawn(argv: list[str]) -> str:
    """Runs a program as cheaply as Python can, and returns its output."""
    reader, writer = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, writer, 1)]
    pid = os.posix_spawn(argv[0], argv, {"LANG": "C.UTF-8"}, file_actions=actions)
    os.close(writer)
    output = b""
    while piece := os.read(reader, 65536):
        output += piece
    os.close(reader)
    os.waitpid(pid, 0)
    return output.decode()


def program(name: str) -> str:
    path = shutil.which(name)
    if not path:
        raise SystemExit(f"{name} is not installed")
    return path


def bubblewrap_command(argv: list[str]) -> list[str]:
    links = [word for name in MERGED for word in ("--symlink", f"usr/{name}", f"/{name}")]
    mounts = ["--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return [program("bwrap"), "--unshare-all", "--die-with-parent", *mounts, *links, *argv]


def crun_command(bundle: Path, argv: list[str]) -> list[str]:
    """With crun's default spec, over the host's /usr. A container's name goes at the end."""
    (bundle / "rootfs" / "usr").mkdir(parents=True)
    for name in MERGED:
        (bundle / "rootfs" / name).symlink_to(f"usr/{name}")
    subprocess.run([program("crun"), "spec"], cwd=bundle, check=True)
    spec = json.loads((bundle / "config.json").read_text())
    spec["process"].update(args=argv, terminal=False, env=["PATH=/usr/bin", "LANG=C.UTF-8"])
    usr = {"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]}
    spec["mounts"].append(usr)
    (bundle / "config.json").write_text(json.dumps(spec))
    return [program("crun"), "--root", str(bundle / "state"), "run", "--bundle", str(bundle)]


def confine_peers() -> None:
    """
    Makes this process's own cgroups the roots of what it and its children see, since crun makes its
    cgroups at the root. It also hides the v2 tree of a hybrid host, which crun refuses.
    """
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if ctypes.CDLL(None).unshare(CLONE_NEWNS | CLONE_NEWCGROUP) != 0:
        raise SystemExit("the benchmark must run as root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)

    is_v2 = (CGROUPS / "cgroup.controllers").exists()
    for controllers, path in own.items():
        mount = CGROUPS / controllers.removeprefix("name=")
        if (controllers or is_v2) and mount.is_dir() and path != "/":
            subprocess.run(["mount", "--bind", f"{mount}{path}", mount], check=True)
    if os.path.ismount(CGROUPS / "unified"):
        subprocess.run(["umount", CGROUPS / "unified"], check=True)
