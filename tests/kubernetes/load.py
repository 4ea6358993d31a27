"""Clients that keep writing to their sandboxes, and a ledger of what was acknowledged."""

import itertools
import threading
import time
import traceback
from collections import defaultdict

from harness import HANG_SECONDS, eventually
from paddock import UnavailableError

CLIENTS = 4
SANDBOXES_EACH = 3


class Load:
    """`ledger` and `refusals` are by sandbox. A client tries no call twice."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.ledger, self.refusals = defaultdict(list), defaultdict(list)
        self.boxes, self.faults, self.longest = [], [], 0
        self._is_done = False
        self._clients = [cluster.client(retry_seconds=0) for _ in range(CLIENTS)]
        self._threads = [self._start(self._watch)]
        for client in self._clients:
            boxes = [client.create() for _ in range(SANDBOXES_EACH)]
            self.boxes += boxes
            self._threads += [self._start(self._write, box) for box in boxes]
        self.await_writes()

    def on(self, runner):
        return [box for box in self.boxes if self.cluster.runner_of(box) == runner]

    def await_writes(self, boxes=None):
        """Until each has acknowledged some more."""
        goals = {box.id: len(self.ledger[box.id]) + 4 for box in boxes or self.boxes}

        def is_met():
            assert not self.faults, self.faults[0]
            return all(len(self.ledger[id]) >= goal for id, goal in goals.items())

        eventually(is_met, "writes")

    def finish(self):
        """Fails if a call hangs, or if a sandbox lacks a write or had one twice."""
        self._is_done = True
        for thread in self._threads:
            thread.join(HANG_SECONDS)
            assert not thread.is_alive(), "a call hangs"
        for client in self._clients:
            client.close()
        assert not self.faults, self.faults[0]

        with self.cluster.client() as client:
            listed = [entry.sandbox for entry in client.list().sandboxes]
            for box in self.boxes:
                assert listed.count(box.id) == 1
                found = client.sandbox(box.id).run("cat written/* appended", check=True).stdout
                assert len(set(found.split())) == len(found.split())
                assert set(self.ledger[box.id]) <= set(found.split())
        writes, refusals = (sum(map(len, each.values())) for each in (self.ledger, self.refusals))
        print(f"{writes} writes, {refusals} refusals; the longest call: {self.longest:.1f} s")

    def _start(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except Exception:
                self.faults.append(traceback.format_exc())

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _write(self, box):
        ways = [
            lambda word: box.write(f"written/{word}", f"{word}\n".encode()) or True,
            lambda word: box.file_write(path=f"written/{word}", content=f"{word}\n"),
            lambda word: box.run(f"echo {word} >> appended").exit_code == 0,
        ]
        for number, way in enumerate(itertools.cycle(ways)):
            if self._is_done:
                return
            started = time.monotonic()
            try:
                if way(f"w{number}"):
                    self.ledger[box.id].append(f"w{number}")
            except UnavailableError as refusal:
                self.refusals[box.id].append(str(refusal))
            self.longest = max(self.longest, time.monotonic() - started)
            time.sleep(0.05)

    def _watch(self):
        """One look isn't of one moment, so it takes two to see a sandbox in two places."""
        while not self._is_done:
            first, second = self.cluster.running(), self.cluster.running()
            lasting = [id for runner in first for id in first[runner] & second[runner]]
            assert len(set(lasting)) == len(lasting), f"a sandbox is on two runners: {first}"
            time.sleep(0.02)
