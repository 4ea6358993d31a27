"""One installation of Paddock, in a scratch PADDOCK_HOME."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import vms
from .client import LATEST, Client
from .host import BUILD, DELEGATED_CGROUP, HANG_SECONDS, IS_ROOT
from .host import Sleeper, all_pids, descendants, eventually, is_alive, proc_text, require

PROGRAMS = [
    "paddock",
    "paddock-launcher",
    "paddockd",
    "paddock-init",
    "paddock-layers",
    "paddock-gateway",
    "paddock-edge",
    "paddock-front",
    "paddock-archiver",
    "paddock-puller",
    "paddock-fetcher",
    "paddock-remote",
    "paddock-vm",
    "paddock-guest",
    "paddock-vm-preload.so",
]

# Root drops to these ids, which need no entry in the host's /etc.
UNPRIVILEGED_ID = 61000
FIRST_SUBORDINATE_ID = 500_000

# Users of an instance whose `socket_group` is GROUP, as options of connect() and run().
GROUP = 61100
ALICE = {"uid": 61001, "groups": [GROUP]}
BOB = {"uid": 61002, "groups": [GROUP]}

# Run in a mount namespace of its own: the files in $0 stand in for the host's.
BIND_ID_FILES = """
    for name in passwd subuid subgid; do mount --bind "$0/$name" "/etc/$name" || exit; done
    exec "$@"
"""


@dataclass(frozen=True)
class Mode:
    name: str
    rootless: bool = False
    storage: str = "auto"
    subuids: bool = False
    vms: str = ""  # "offered" by the host, or also "required" by every policy

    @property
    def needs_root(self):
        return self.subuids or not self.rootless


MODES = {
    mode.name: mode
    for mode in [
        Mode("system"),
        Mode("system-folders", storage="folders"),
        Mode("rootless", rootless=True),
        Mode("rootless-subuids", rootless=True, subuids=True),
    ]
}


def _remove(*paths):
    if folders := [path for path in paths if path.is_dir() and not path.is_symlink()]:
        subprocess.run(["chmod", "-fR", "u+rwX", *folders], check=False)
    if paths:
        subprocess.run(["rm", "-rf", "--one-file-system", *paths], check=True)


class Instance:
    """
    The daemon starts on demand, as it does for a user. `config` is config.json, and `policies`
    maps names to the content of policy files. `home` is PADDOCK_HOME, `work` is a folder for the
    test's own files, and `uid` is who owns both and runs the programs.
    """

    def __init__(self, mode, config=None, policies=None):
        self.mode = mode
        self.uid = UNPRIVILEGED_ID if IS_ROOT and mode.rootless else os.geteuid()
        self.wrapper = []  # a command that each program is run under
        self.entrance = []  # one that comes before even the change of user
        self._clients = []
        self._server = None
        self._cgroup = None
        self._watcher = None

        self.scratch = Path(tempfile.mkdtemp(prefix="paddock-test-"))
        self.scratch.chmod(0o755)
        self.home, self.work, self.bin = (self.scratch / name for name in ("home", "work", "bin"))
        self.socket = self.home / "paddock.sock"
        for folder in (self.home, self.home / "policies", self.work, self.bin):
            folder.mkdir()
            folder.chmod(0o755)
            os.chown(folder, self.uid, self.uid if IS_ROOT else -1)
        # Copies, since the checkout may be closed to other users, or be rebuilt meanwhile.
        for name in PROGRAMS:
            shutil.copy(BUILD / name, self.bin)
            (self.bin / name).chmod(0o755)
        self.program = self.bin / "paddock"
        self.env = {
            "PADDOCK_HOME": str(self.home),
            "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.work),
            "LANG": "C.UTF-8",
        }
        if not IS_ROOT and "XDG_RUNTIME_DIR" in os.environ:  # where to ask systemd for a cgroup
            self.env["XDG_RUNTIME_DIR"] = os.environ["XDG_RUNTIME_DIR"]

        # A key whose value is None is left out.
        config = {"storage": mode.storage, "listen": "127.0.0.1:0", **(config or {})}
        self.write(self.home / "config.json", {k: v for k, v in config.items() if v is not None})
        if mode.vms:
            vms.copy_kernel(self.home / "vm-kernel")
        if mode.vms == "required":
            Sleeper.finders.append(self._guest_pids_running)
        self.reset_policies()
        for name, policy in (policies or {}).items():
            self.write(self.home / "policies" / f"{name}.json", policy)
        if mode.subuids:
            self._grant_subuids()

    def write(self, path, content):
        """Writes bytes, text or JSON to a file that all may read. `path` starts at `work`."""
        path = self.work / path
        if isinstance(content, dict) and self.mode.vms:
            content = self._adapt_to_vms(path, content)
        if isinstance(content, (bytes, str)):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            # In one step: a program that has just started may be reading the last version.
            with tempfile.NamedTemporaryFile("w", dir=self.scratch, delete=False) as draft:
                os.fchmod(draft.fileno(), 0o644)
                json.dump(content, draft, indent=2)
            os.replace(draft.name, path)
        path.chmod(0o644)
        os.chown(path, self.uid, -1)
        return path

    def reset_policies(self):
        """Leaves only the shipped ones. It takes a reload for a running daemon to notice."""
        for path in (self.home / "policies").iterdir():
            path.unlink()
        if self.mode.vms == "required":
            for name, policy in vms.shipped_policies().items():
                self.write(self.home / "policies" / f"{name}.json", policy)

    def ask_for_kvm(self):
        """Before the daemon starts: sets the default accelerator, on a host that refuses it."""
        require(IS_ROOT, "root", expected=True)
        self.entrance += ["unshare", "--mount", "sh", "-c", vms.FORBID_KVM, "sh"]
        config = json.loads((self.home / "config.json").read_text())
        self.write(self.home / "config.json", json.dumps({**config, "vm": {"accelerator": "kvm"}}))

    def command(self, *args, uid=None, groups=(), program=None):
        """The argv that runs `paddock ARGS`, or `program`, as the instance's user or as `uid`."""
        uid = self.uid if uid is None else uid
        argv = [*self.wrapper, str(program or self.program), *map(str, args)]
        if uid != os.geteuid():
            membership = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
            argv = ["setpriv", f"--reuid={uid}", f"--regid={uid}", membership, *argv]
        if self.mode.subuids:
            argv = ["unshare", "--mount", "sh", "-c", BIND_ID_FILES, str(self.scratch), *argv]
        return [*self.entrance, *argv]

    def popen(self, *args, uid=None, groups=(), env=None, **options):
        """Starts `paddock ARGS`. `env` is added to the instance's; `options` are Popen's."""
        options.setdefault("cwd", self.work)
        argv = self.command(*args, uid=uid, groups=groups)
        return subprocess.Popen(argv, env={**self.env, **(env or {})}, **options)

    def run(self, *args, uid=None, groups=(), program=None, env=None, **options):
        """Runs `paddock ARGS` to its end, and captures its output: as text, unless text=False."""
        defaults = {"cwd": self.work, "text": True, "timeout": HANG_SECONDS}
        defaults.update(stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        argv = self.command(*args, uid=uid, groups=groups, program=program)
        return subprocess.run(argv, env={**self.env, **(env or {})}, **{**defaults, **options})

    def connect(self, *flags, revision=LATEST, **options):
        """A Client of `paddock mcp FLAGS`. `options` are those of popen()."""
        self._serve_in_delegated_cgroup()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        client = Client(self.popen("mcp", *flags, **pipes, **options), revision)
        self._clients.append(client)
        return client

    def status(self):
        """What `paddock doctor --json` prints."""
        self._serve_in_delegated_cgroup()
        done = self.run("doctor", "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def log(self):
        path = self.home / "paddock.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def pid(self, role):
        """That of the "daemon", "launcher", "gateway" or "edge"."""
        if role != "edge":
            return self.status()[f"{role}_pid"]
        launcher = self.pid("launcher")

        def find():
            children = proc_text(launcher, f"task/{launcher}/children").split()
            named = (int(pid) for pid in children if proc_text(pid, "comm") == "paddock-edge\n")
            return next(filter(is_alive, named), None)

        return eventually(find, "the edge to run")

    def kill(self, role):
        """Sends SIGKILL to the process that pid() names, and waits until it is dead."""
        pid = self.pid(role)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_alive(pid), f"the {role} to die")
        return pid

    def shutdown(self):
        done = self.run("shutdown")
        assert done.returncode == 0, done.stderr

    def reset(self):
        """Drops every client and deletes all that they made, for the next test."""
        while self._clients:
            self._clients.pop().drop()
        client = self.connect()
        while sandboxes := client.call("sandbox_list")["sandboxes"]:
            for entry in sandboxes:
                client.call("sandbox_delete", sandbox=entry["sandbox"], force=True)
        catalog = client.call("catalog")
        for kind in ("snapshot", "volume"):
            for name in {entry["name"] for entry in catalog[f"{kind}s"]}:
                client.call("catalog_delete", kind=kind, name=name)
        for entry in catalog["templates"]:
            assert self.run("template", "rm", entry["name"]).returncode == 0
        for entry in catalog["images"][1:]:
            client.call("catalog_delete", kind="image", name=entry["name"])
        self._clients.pop().close()
        # Layers go a moment after their last use, and the next test may count them.
        eventually(lambda: not any(self.home.glob("images/oci.1/*")), "the last layer to go")

    def clear_work(self):
        _remove(*self.work.iterdir())

    def close(self):
        """Ends all that the instance started and removes its files, whatever state it is in."""
        with suppress(ValueError):
            Sleeper.finders.remove(self._guest_pids_running)
        try:
            while self._clients:
                self._clients.pop().drop()
            # This starts a launcher if the test killed it: only one can stop the sandboxes.
            if (self.home / "store").exists() and self.run("call", "sandbox_list").returncode == 0:
                if not IS_ROOT:
                    self.reset()  # files of subordinate ids are not ours to remove
                self.shutdown()
        finally:
            self._kill_leftovers()
            self._remove_cgroup()
            _remove(self.scratch)

    def _adapt_to_vms(self, path, content):
        """No test uses the host's KVM, and none gets a namespace sandbox by writing a policy."""
        if path == self.home / "config.json":
            return {**content, "vm": {**content.get("vm", {}), **vms.EMULATION}}
        if path.parent == self.home / "policies" and self.mode.vms == "required":
            return vms.requiring_vms(content)
        return content

    def _guest_pids_running(self, marker):
        if not self.socket.exists():
            return []
        if self._watcher not in self._clients:
            self._watcher = self.connect()
        return vms.guest_pids_running(self._watcher, marker)

    def _kill_leftovers(self):
        own = tuple(f"{self.bin / name}\0" for name in PROGRAMS)
        started = [pid for pid in all_pids() if proc_text(pid, "cmdline").startswith(own)]
        leftovers = started + [pid for parent in started for pid in descendants(parent)]
        for pid in leftovers:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, leftovers)), f"{leftovers} to die")
        if self._server:
            self._server.wait(HANG_SECONDS)

    def _grant_subuids(self):
        entry = f"paddock-test:x:{self.uid}:{self.uid}::{self.work}:/bin/sh\n"
        (self.scratch / "passwd").write_text(Path("/etc/passwd").read_text() + entry)
        for name in ("subuid", "subgid"):
            (self.scratch / name).write_text(f"paddock-test:{FIRST_SUBORDINATE_ID}:65536\n")

    def _serve_in_delegated_cgroup(self):
        """On cgroup v2 the launcher needs a cgroup to itself, as systemd would give it."""
        if not DELEGATED_CGROUP or self.socket.exists():
            return
        self._remove_cgroup()
        Path(DELEGATED_CGROUP, "cgroup.subtree_control").write_text("+cpu +memory +pids")
        self._cgroup = Path(DELEGATED_CGROUP, self.scratch.name)
        self._cgroup.mkdir()
        for name in ("", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"):
            os.chown(self._cgroup / name, self.uid, -1)
        enter = ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', str(self._cgroup)]
        with open(self.write(self.home / "paddock.log", self.log()), "a") as log:
            self._server = subprocess.Popen(
                enter + self.command("serve"), env=self.env, cwd=self.work, stderr=log
            )
        eventually(lambda: self.socket.exists() or self._server.poll() is not None, "the socket")

    def _remove_cgroup(self):
        if not self._cgroup:
            return
        (self._cgroup / "cgroup.kill").write_text("1")
        events = self._cgroup / "cgroup.events"
        eventually(lambda: "populated 0" in events.read_text(), "the cgroup to empty")
        self._server.wait(HANG_SECONDS)
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)
        self._cgroup = None
