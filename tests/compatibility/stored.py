"""
What a release stored, as freeze.py writes it and the tests read it.

All belongs to the owner of a token, since a local user's name is a uid, which differs from host to
host.
"""

import json
import lzma
from pathlib import Path

from harness import Edge, Sandbox
from harness.remote import remote_env

RELEASES = sorted(Path(__file__).parent.glob("releases/*"))
OWNER = "alice"

# It leaves one of each kind of file, and its output is the same on any host.
FURNISH = """
    umask 022; mkdir -p notes/empty; printf 'first\\n' > notes/today; ln notes/today hard
    ln -s notes/today soft; printf '#!/bin/sh\\n' > run; chmod 750 run; mkfifo pipe
    printf 'caf\\303\\251' > "$(printf 'caf\\303\\251')"; truncate -s 1M holes; echo furnished
"""
SURVEY = "find . -mindepth 1 ! -type d -printf '%P %M %n %s %l\\n' -o -printf '%P/\\n' | sort"
FURNITURE = [
    "café -rw-r--r-- 1 5 ",
    "hard -rw-r--r-- 2 6 ",
    "holes -rw-r--r-- 1 1048576 ",
    "notes/",
    "notes/empty/",
    "notes/today -rw-r--r-- 2 6 ",
    "pipe prw-r--r-- 1 0 ",
    "run -rwxr-x--- 1 10 ",
    "soft lrwxrwxrwx 1 11 notes/today",
]

# A project is known by its machine and its path, so its user gets the same two everywhere.
AT_THE_DESK = """
    hostname desk && mount -t tmpfs desk /mnt && mkdir /mnt/project || exit
    mount --bind "$0/project" /mnt/project && cd /mnt/project || exit
    [ ! -e /etc/machine-id ] || mount --bind /dev/null /etc/machine-id || exit
    exec "$@"
"""
TAR = ["--xattrs", "--xattrs-include=*", "--numeric-owner", "--sparse"]


def assert_furnished(sandbox, today="first\n"):
    assert sandbox.run(SURVEY).splitlines() == FURNITURE
    assert sandbox.run("cat soft café") == today + "café"


def unpack(instance, path):
    """Makes `instance`, which has not started, the one that was packed. Returns its facts."""
    instance.scratch.chmod(0o777)
    instance.home.joinpath("config.json").unlink()
    tar = lzma.decompress(path.read_bytes())
    done = instance.run("-xp", *TAR, "-C", instance.scratch, program="tar", input=tar, text=False)
    instance.scratch.chmod(0o755)
    assert done.returncode == 0, done.stderr
    return json.loads((instance.work / "facts.json").read_text())


def join_cluster(instance, name, shared):
    """Makes `instance` a runner. `shared` is the folder of its shared place."""
    instance.write(instance.home / "cluster.key", "the key of a cluster in a test\n" * 2)
    config = {"storage": "folders", "listen": "127.0.0.1:0", "spares": 0, "archive": str(shared)}
    cluster = {"key_file": "cluster.key", "name": name}
    instance.write(instance.home / "config.json", {**config, "cluster": cluster})


class Owner:
    """The holder of `token`. Their project is `work`/project, and their own state `work`/user."""

    def __init__(self, instance, token):
        self.instance = instance
        self.edge = Edge(instance)
        self.env = {
            **remote_env(self.edge, token),
            "PADDOCK_HOME": str(instance.work / "user"),
            "PADDOCK_URL": f"ws://127.0.0.1:{self.edge.port}/mcp",
        }
        self.client = self.connect()

    def connect(self, *flags):
        return self._at_the_desk(self.instance.connect, "--url", self.env["PADDOCK_URL"], *flags)

    def run(self, *args):
        return self._at_the_desk(self.instance.run, *args)

    def succeed(self, *args):
        done = self.run(*args)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def create(self, **arguments):
        return Sandbox.create(self.client, **arguments)

    def sandbox(self, name):
        return Sandbox(self.client, name)

    def _at_the_desk(self, start, *args):
        desk = ["sh", "-c", AT_THE_DESK, str(self.instance.work)]
        self.instance.wrapper = ["unshare", "--map-root-user", "--mount", "--uts", *desk]
        try:
            return start(*args, env=self.env)
        finally:
            self.instance.wrapper = []
