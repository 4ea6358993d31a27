"""Real fronts and runners on loopback."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from .edge import Edge
from .host import HANG_SECONDS, IS_ROOT, descendants, eventually, is_alive, proc_text
from .http_client import HttpClient
from .instance import MODES, UNPRIVILEGED_ID, Instance
from .remote import remote_env
from .websocket_client import WebsocketClient


class Port:
    """
    A port of 127.0.0.1 that stays ours: it is bound, so the kernel gives it to nobody else, but
    doesn't listen, so a server can take it, and clients are refused while none has.
    """

    def __init__(self):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", 0))
        self.number = self._socket.getsockname()[1]
        self.address = f"127.0.0.1:{self.number}"

    def close(self):
        self._socket.close()


def _kill_all(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)), f"{pids} to die")


class Runner(Instance):
    """
    An Instance, so connect() and run() use its local socket. Mind that they start it on demand,
    also after stop() or crash().
    """

    def __init__(self, mode, name, port, config, policies):
        cluster = {**config["cluster"], "name": name}
        super().__init__(mode, {**config, "listen": port.address, "cluster": cluster}, policies)
        self.name, self.port, self.address = name, port.number, port.address

    def start(self):
        assert self.status()["listen"] == self.address, self.log()

    def stop(self):
        """`paddock shutdown`: its sandboxes stop, and keep their files."""
        self.shutdown()

    def crash(self):
        """SIGKILL for the launcher, which takes its programs along. Its sandboxes run on."""
        status = self.status()
        _kill_all([status["launcher_pid"], status["daemon_pid"], self.pid("edge")])

    def restart(self):
        self.crash()
        self.start()


class Front(Edge):
    """
    `paddock front`, as an unprivileged user. It is an Edge, and `instance` holds its files.
    `env` is added to its environment at the next start().
    """

    def __init__(self, config, port=None, tokens=None, policies=None):  # not Edge's: no daemon
        listen = port.address if port else "127.0.0.1:0"
        self.instance = Instance(MODES["rootless"], {"listen": listen, **config}, policies)
        self.home, self.tokens, self.env = self.instance.home, tokens, {}
        self.tls = self.process = self.port = self.url = None

    def configure(self, **settings):
        """Replaces these keys of config.json, for the next start()."""
        path = self.home / "config.json"
        self.instance.write(path, {**json.loads(path.read_text()), **settings})

    def start(self):
        """Returns once it listens. Requests wait for the router."""
        seen = len(self.log())
        with open(self.home / "paddock.log", "a") as log:
            options = {"stdin": subprocess.DEVNULL, "stderr": log, "env": self.env}
            self.process = self.instance.popen("front", **options)

        def find_line():
            lines = self.log()[seen:].splitlines()
            assert self.process.poll() is None, self.log()
            return next((line for line in lines if "listening on " in line), None)

        self.port = int(eventually(find_line, "the front to listen").rpartition(":")[2])
        self.url = f"{'https://localhost' if self.tls else 'http://127.0.0.1'}:{self.port}"

    def stop(self):
        """SIGTERM. Returns its exit code."""
        self.process.terminate()
        return self.process.wait(HANG_SECONDS)

    def kill(self, role="front"):
        """SIGKILL for the whole "front", or only its "edge" or "router", which comes back."""
        pid = self.pid(role)
        doomed = [pid, *descendants(pid)]
        os.kill(pid, signal.SIGKILL)
        if role == "front":
            self.process.wait(HANG_SECONDS)
        eventually(lambda: not any(map(is_alive, doomed)), f"the {role} to die")

    def restart(self):
        if self.process and self.process.poll() is None:
            self.kill()
        self.start()

    def pid(self, role="front"):
        def find():
            living = filter(is_alive, descendants(self.process.pid))
            return next((p for p in living if proc_text(p, "comm") == f"paddock-{role}\n"), None)

        return self.process.pid if role == "front" else eventually(find, f"the {role} to run")

    def log(self):
        return self.instance.log()

    def token(self, owner):
        return self.tokens[owner]

    def api(self, tool, /, owner="alice", **arguments):
        """The Response to POST /v1/tools/TOOL."""
        return self.request("POST", f"/v1/tools/{tool}", arguments, token=self.token(owner))

    def http(self, owner="alice", **options):
        """A Client over Streamable HTTP."""
        return HttpClient(self, self.token(owner), **options)

    def websocket(self, owner="alice", **options):
        """A Client over a websocket, for a `with`."""
        return WebsocketClient(self, self.token(owner), **options)

    def cli_env(self, owner="alice"):
        """For a `paddock` that is a client of this front, as with --url."""
        return {**remote_env(self, self.token(owner)), "PADDOCK_URL": self.url}

    def run(self, *args, owner="alice", **options):
        """Runs `paddock ARGS` as such a client."""
        return self.instance.run(*args, env=self.cli_env(owner), **options)

    def close(self):
        if self.process and self.process.poll() is None:
            self.kill()
        self.instance.close()


class Cluster:
    """
    `config` is added to each config.json, and its "cluster" to theirs. The shared place is the
    folder `archive`, unless `config` names another: then put the credentials in `env`.

    The fronts list only the runners that there are. After add_runner(), restart them; or ask for
    `spare` addresses, which they list from the start, and which count as down until then.

    `tokens` has those of "alice", "bob" and "admin". `public_url` is the first front's.
    """

    def __init__(self, mode, runners=2, fronts=1, spare=0, config=None, policies=None, env=None):
        self.mode, self.policies, self.env = mode, policies, env or {}
        self.runners, self.fronts, self.tokens = [], [], {}
        self._stack = ExitStack()
        try:
            self._prepare(config or {}, runners + spare)
            for _ in range(runners):
                self.add_runner()
            for _ in range(fronts):
                self.add_front()
        except BaseException:
            self.close()
            raise

    @property
    def front(self):
        return self.fronts[0]

    def add_token(self, owner, **members):
        """Adds it to `tokens_file`, which runners follow in a moment. `members`: policy, admin."""
        self.tokens[owner] = f"pdk_{secrets.token_hex(24)}"
        self._records[self.tokens[owner]] = {"owner": owner, "token": self.tokens[owner], **members}
        self._write_tokens()
        return self.tokens[owner]

    def remove_token(self, owner):
        del self._records[self.tokens[owner]]
        self._write_tokens()

    def add_runner(self, start=True, **config):
        if len(self.runners) == len(self._runner_ports):
            self._runner_ports.append(self._reserve())
            for front in self.fronts:
                front.configure(cluster=self._front_config()["cluster"])
        port = self._runner_ports[len(self.runners)]
        name = f"runner-{len(self.runners)}"
        runner = Runner(self.mode, name, port, self._merged(config), self.policies)
        runner.env.update(self.env)
        self._stack.callback(runner.close)
        self.runners.append(runner)
        if start:
            runner.start()
        return runner

    def add_front(self, start=True, **config):
        port = self._reserve() if self.fronts else self._first_front_port
        front = Front(self._front_config(config), port, self.tokens, self.policies)
        self._stack.callback(front.close)
        self.fronts.append(front)
        if start:
            front.start()
        return front

    def logs(self):
        homes = [*self.runners, *self.fronts]
        return [(f"{each.home}/paddock.log", each.log()) for each in homes]

    def close(self):
        self._stack.close()

    def _prepare(self, config, runner_count):
        self.scratch = Path(tempfile.mkdtemp(prefix="paddock-test-cluster-"))
        self._stack.callback(shutil.rmtree, self.scratch)
        self.scratch.chmod(0o755)
        self.archive = self.scratch / "shared"
        self.archive.mkdir(0o755)
        if IS_ROOT and self.mode.rootless:
            os.chown(self.archive, UNPRIVILEGED_ID, UNPRIVILEGED_ID)
        self.key = secrets.token_hex(32)
        self.key_file = self._replace("cluster.key", self.key + "\n")
        self._records = {}
        self.add_token("alice")
        self.add_token("bob")
        self.add_token("admin", admin=True)

        self._runner_ports = [self._reserve() for _ in range(runner_count)]
        self._first_front_port = self._reserve()
        self.config = {
            "archive": str(self.archive),
            "tokens_file": str(self.tokens_file),
            "public_url": f"http://{self._first_front_port.address}",
            "cluster": {"key_file": str(self.key_file)},
        }
        self.config = self._merged(config)

    def _merged(self, config):
        cluster = {**self.config["cluster"], **config.get("cluster", {})}
        return {**self.config, **config, "cluster": cluster}

    def _front_config(self, config=None):
        merged = self._merged(config or {})
        merged["cluster"].setdefault("runners", [port.address for port in self._runner_ports])
        return merged

    def _reserve(self):
        port = Port()
        self._stack.callback(port.close)
        return port

    def _replace(self, name, text):
        new = self.scratch / f".{name}"
        new.write_text(text)
        new.chmod(0o644)
        return new.replace(self.scratch / name)

    def _write_tokens(self):
        text = json.dumps({"version": 1, "tokens": list(self._records.values())})
        self.tokens_file = self._replace("tokens.json", text)
