"""
Power cuts under load, on btrfs and on folders at once. What was acknowledged is what reached the
test, outside the guest. PADDOCK_POWER_CUTS says how many, and PADDOCK_POWER_SEED repeats a run.
"""

import hashlib
import itertools
import os
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from bare_guest import IMAGE, STORAGES, BareGuest, make_disks
from guest import require_image
from harness import Sandbox, eventually

CUTS = int(os.environ.get("PADDOCK_POWER_CUTS", 20))
SEED = int(os.environ.get("PADDOCK_POWER_SEED", secrets.randbelow(10**6)))

SANDBOXES, SNAPSHOTS = 2, 2
HASHES = "sha256sum [a-f] 2>/dev/null || true"

# Its files are the clock, so a guest that gets little CPU fails no test: 40 take over ten seconds.
TICKS_IN_TEN_SECONDS = 40
TICKER = """
    rm -rf ticks; mkdir ticks; n=0
    while printf "{word} $n%9000s" "" > ticks/$n; do echo $n; n=$((n + 1)); sleep 0.25; done
"""


class Model:
    """What one installation has acknowledged. A sandbox's hashes are None unless it was stopped."""

    def __init__(self, random):
        self.random = random
        self.names = (f"n{number}" for number in itertools.count())
        self.sandboxes, self.snapshots, self.deleted = {}, {}, set()
        self.word, self.ticks = None, []  # when each of the ticker's files was known to be written
        self.checked = {"sandboxes": 0, "snapshots": 0}
        self.lost_seconds = []

    def check(self, client, cut_at):
        self.client = client
        listed = {entry["name"] for entry in client.call("sandbox_list")["sandboxes"]}
        stored = {entry["name"] for entry in client.call("catalog")["snapshots"]}
        assert not self.deleted & (listed | stored)
        # What was being made or deleted at the cut may be there or not.
        for name in listed - self.sandboxes.keys() - {"ticker"}:
            client.call("sandbox_delete", sandbox=name)
        for name in stored - self.snapshots.keys():
            client.call("catalog_delete", kind="snapshot", name=name)

        for name, hashes in list(self.sandboxes.items()):
            if hashes is None and name not in listed:
                del self.sandboxes[name]
                continue
            found = Sandbox(client, name).run(HASHES)
            assert hashes in (None, found), f"the sandbox {name}"
            self.checked["sandboxes"] += hashes is not None
        for name, hashes in self.snapshots.items():
            copy = Sandbox.create(client, snapshot=name, undo=False)
            assert copy.run(HASHES) == hashes, f"the snapshot {name}"
            copy.call("sandbox_delete")
            self.checked["snapshots"] += 1
        if self.word:
            self.check_ticks(cut_at)
        else:
            Sandbox.create(client, name="ticker", image=IMAGE, undo=False).control("stop")

    def check_ticks(self, cut_at):
        ticker = Sandbox(self.client, "ticker")
        found = ticker.run("sha256sum ticks/* || true", max_bytes=1_000_000).splitlines()
        for number, written_at in enumerate(self.ticks):
            content = f"{self.word} {number}{'':9000}".encode()
            if f"{hashlib.sha256(content).hexdigest()}  ticks/{number}" not in found:
                assert len(self.ticks) - number <= TICKS_IN_TEN_SECONDS
                self.lost_seconds.append(cut_at - written_at)
                return

    def start_ticker(self):
        self.word, self.ticks = secrets.token_hex(8), []
        self.ticker = Sandbox(self.client, "ticker").spawn(TICKER.format(word=self.word))

    def follow_ticker(self):
        while True:
            read = Sandbox(self.client, "ticker").expect(self.ticker, "\n")
            for number in read["stdout"].split("\n")[:-1]:
                self.ticks += [time.monotonic()] * (int(number) + 1 - len(self.ticks))

    def write(self, name):
        self.sandboxes[name] = None
        first, second = self.random.sample("abcdef", 2)
        size = self.random.choice([1, 5000, 300_000])
        change = f"head -c {size} /dev/urandom > {first}; echo {size} >> {second}"
        return Sandbox(self.client, name).run(f"{change}; {HASHES}")

    def stop(self, name, hashes, action="stop"):
        Sandbox(self.client, name).control("stop")
        self.sandboxes[name] = hashes
        if action == "archive":
            Sandbox(self.client, name).control("archive")

    def delete(self, kind, name):
        if kind == "sandbox":
            del self.sandboxes[name]
            self.client.call("sandbox_delete", sandbox=name)
        else:
            del self.snapshots[name]
            self.client.call("catalog_delete", kind=kind, name=name)
        self.deleted.add(name)

    def act(self):
        """Each action leaves the model true at whatever point it is cut off."""
        random = self.random
        snapshot = random.choice([None, *self.snapshots])
        if len(self.sandboxes) < SANDBOXES:
            name = next(self.names)
            source = {"snapshot": snapshot} if snapshot else {"image": IMAGE}
            Sandbox.create(self.client, name=name, **source)
            self.sandboxes[name] = None
        name = random.choice(list(self.sandboxes))
        action = random.choice(["stop"] * 3 + ["snapshot"] * 3 + ["archive", "rollback", "delete"])
        if action == "snapshot":
            if len(self.snapshots) == SNAPSHOTS:
                self.delete("snapshot", next(iter(self.snapshots)))
            hashes, label = self.write(name), next(self.names)
            Sandbox(self.client, name).call("snapshot_create", name=label)
            self.snapshots[label] = hashes
        elif action == "delete":
            self.delete("sandbox", name)
        elif action == "rollback" and snapshot:
            self.sandboxes[name] = None
            Sandbox(self.client, name).call("sandbox_rollback", snapshot=snapshot)
            self.stop(name, self.snapshots[snapshot])
        else:
            self.stop(name, self.write(name), action)


def load_until_cut(guest, models, random, is_quiet):
    """
    Cuts the power at most a moment after an action of one model, and anywhere in one of the other.
    Since actions flush everything, a quiet round leaves the ticker alone for a while before.
    """
    is_cut, is_due = threading.Event(), threading.Event()
    leader, count = random.choice(models), random.randint(1, 4)

    def until_cut(work, *arguments):
        try:
            work(*arguments)
        except (AssertionError, OSError):
            if not is_cut.is_set():
                raise
        finally:
            is_due.set()

    def act(model):
        for done in itertools.count(1):
            model.act()
            if model is leader and done == count:
                is_due.set()
            if is_quiet and is_due.is_set():
                return

    with ThreadPoolExecutor(2 * len(models)) as pool:
        try:
            jobs = [pool.submit(until_cut, model.follow_ticker) for model in models]
            jobs += [pool.submit(until_cut, act, model) for model in models]
            is_due.wait()
            if is_quiet:
                for job in jobs[len(models) :]:
                    job.result()
                goal = len(leader.ticks) + TICKS_IN_TEN_SECONDS + random.randint(5, 20)
                follower = jobs[models.index(leader)]
                # It is slow under emulation, so only a ticker that stands still is a hang.
                while (seen := len(leader.ticks)) < goal and not follower.done():
                    eventually(lambda: len(leader.ticks) > seen or follower.done(), "the ticker")
            time.sleep(random.choice([0, random.random()]))
        finally:
            is_cut.set()
            cut_at = time.monotonic()
            lost_blocks = guest.cut_power(random)
        for job in jobs:
            job.result()
    return cut_at, lost_blocks


def test_what_was_acknowledged_survives_power_cuts(tmp_path):
    print(f"PADDOCK_POWER_SEED={SEED}")
    image, random = require_image(), Random(SEED)
    make_disks(tmp_path)
    models = {storage: Model(Random(f"{SEED} {storage}")) for storage in STORAGES}
    cut_at = None

    def recover(storage):
        models[storage].check(guest.clients[storage], cut_at)
        models[storage].start_ticker()

    for cut in range(CUTS + 1):
        guest = BareGuest(image, tmp_path)
        try:
            with ThreadPoolExecutor() as pool:
                list(pool.map(recover, STORAGES))
        except BaseException:
            print(f"After cut {cut}:\n{guest.last_words()}")
            guest.cut_power(random)
            raise
        if cut == CUTS:
            guest.cut_power(random)
            break
        try:
            cut_at, blocks = load_until_cut(guest, list(models.values()), random, cut % 5 == 1)
        except BaseException:
            print(f"Before cut {cut + 1}:\n{guest.last_words()}")
            raise
        assert "no record names it" not in guest.last_words()
        print(f"Cut {cut + 1} lost {blocks} blocks from the disks' caches", flush=True)

    for storage, model in models.items():
        most = max(model.lost_seconds, default=0)
        print(f"{storage}: {model.checked}, {len(model.lost_seconds)} losses of up to {most:.1f} s")
    assert any(model.lost_seconds for model in models.values()), "no cut lost anything"
