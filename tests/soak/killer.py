"""Kills Paddock's programs, and tells the clients what may have disturbed a call."""

import os
import signal
import socket
import struct
import threading
from collections import Counter
from contextlib import suppress

from harness import eventually
from harness.host import is_alive, proc_text

COMMANDS = {
    "daemon": "paddockd",
    "gateway": "paddock-gateway",
    "edge": "paddock-edge",
    "worker": "paddock-worker",
}
VICTIMS = ["launcher", *COMMANDS]
ENDS_DAEMON = {"daemon", "launcher", "worker"}
ENDS_GATEWAY = {"gateway", "launcher"}
ENDS_EDGE = {"edge", "launcher"}


class Killer:
    def __init__(self, instance, story):
        self.instance = instance
        self.story = story
        self.victims = []  # each is added before its kill
        self._finished = 0  # how many of them are dead, with all that dies with them

    def mark(self):
        """The present moment, for since()."""
        return self._finished

    def since(self, mark):
        """The victims that may have died since then."""
        return self.victims[mark:]

    def tally(self):
        return dict(sorted(Counter(self.victims).items()))

    def kill(self, victim, random):
        while True:
            pid = random.choice(eventually(lambda: self._find(victim), f"a {victim} to run"))
            followers = self._children(pid, COMMANDS.values()) if victim == "launcher" else []
            followers += self._find("daemon") if victim == "worker" else []
            self.victims.append(victim)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                break
            self.victims.pop()
        self.story.add(f"the {victim} is killed")
        eventually(lambda: not any(map(is_alive, [pid, *followers])), f"the {victim} to die")
        self._finished = len(self.victims)
        if victim == "launcher":  # as systemd would, and in a race with the bridges
            threading.Thread(target=self.instance.run, args=["call", "catalog"]).start()

    def _find(self, victim):
        """Without asking the daemon, so that it can be killed while it recovers."""
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self.instance.socket)) != 0:
                return []
            peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        launcher = struct.unpack("3i", peer)[0]
        if victim == "launcher":
            return [launcher] if is_alive(launcher) else []
        return self._children(launcher, [COMMANDS[victim]])

    @staticmethod
    def _children(launcher, commands):
        """A worker's helper has its name, and may be on its way to becoming an init."""
        pids = map(int, proc_text(launcher, f"task/{launcher}/children").split())
        named = [pid for pid in pids if proc_text(pid, "comm").strip() in commands]
        return [pid for pid in named if is_alive(pid) and shares_namespaces(pid, launcher)]


def shares_namespaces(pid, other):
    try:
        links = [[os.readlink(f"/proc/{p}/ns/{k}") for k in ("user", "pid")] for p in (pid, other)]
    except OSError:
        return False
    return links[0] == links[1]
