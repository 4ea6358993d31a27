"""
Random mixes of file changes, snapshots, forks, rollbacks, stops and archiving, against a model.

PADDOCK_SEEDS=FIRST-LAST runs other seeds. To add an operation, give Play a method and a weight.
"""

import os
import random
import stat
from dataclasses import dataclass, field

import pytest

from harness import Sandbox
from harness.archives import archive
from harness.file_model import Changer, Files

FIRST_SEED, LAST_SEED = map(int, os.environ.get("PADDOCK_SEEDS", "1-2").split("-"))
SANDBOXES_MAX = 3

# How often each of Play's operations comes up in one run.
WEIGHTS = {
    "change": 10,
    "write_with_tool": 2,
    "snapshot": 2,
    "create_from_snapshot": 1,
    "delete_snapshot": 1,
    "fork": 2,
    "roll_back": 4,
    "roll_back_to_snapshot": 2,
    "roll_back_and_undo": 2,
    "stop": 2,
    "archive": 2,
}


@dataclass
class Subject:
    """A sandbox, with the Files that it must have now and must have had after each step."""

    sandbox: Sandbox
    files: Files
    steps: dict = field(default_factory=dict)

    def reach(self, step, files):
        self.files = self.steps[step] = files


class Play:
    """Each operation takes a Subject. Files that a Subject or a snapshot holds never change."""

    def __init__(self, client, mode, seed):
        self.client = client
        self.random = random.Random(seed)
        self.changer = Changer(self.random, mode)
        self.subjects = []
        self.snapshots = {}

        sandbox = Sandbox.create(client)
        sandbox.prove_contained()
        self.add(sandbox, self.changer.run(sandbox)[0].mark_as_image())

    def run(self):
        operations = [name for name, weight in WEIGHTS.items() for _ in range(weight)]
        self.random.shuffle(operations)
        for name in ["change", "snapshot", *operations]:
            subject = self.random.choice(self.subjects)
            print(name, subject.sandbox.id)
            getattr(self, name)(subject)
            # A check starts the sandbox, and the next operation must also work without that.
            if name != "change" and self.random.random() < 0.5:
                self.check(self.random.choice([subject, self.subjects[-1]]))
            if len(self.subjects) > SANDBOXES_MAX:
                self.retire(self.subjects.pop(0))
        for subject in self.subjects:
            self.check(subject)

    def close(self):
        for snapshot in self.snapshots:
            self.client.call("catalog_delete", kind="snapshot", name=snapshot)

    def add(self, sandbox, files):
        self.subjects.append(Subject(sandbox, files, {0: files}))

    def retire(self, subject):
        """Its forks and snapshots must do without it."""
        self.check(subject)
        subject.sandbox.call("sandbox_delete")

    def check(self, subject):
        found, step = self.changer.run(subject.sandbox)
        assert found.describe() == subject.files.describe()
        subject.reach(step, subject.files)

    def settle(self, subject, step, expected, found):
        """The model doesn't predict the times of a change, but from then on they must stay."""
        expected.take_times(found)
        assert found.describe() == expected.describe()
        subject.reach(step, expected)

    def change(self, subject):
        changes, expected = self.changer.plan(subject.files, self.random.randint(1, 12))
        print(*changes, sep="\n")
        found, step = self.changer.run(subject.sandbox, changes)
        self.settle(subject, step, expected, found)

    def write_with_tool(self, subject):
        path = "/srv/new"
        expected = subject.files.copy()
        if path in expected.paths:
            self.changer.run(subject.sandbox, [["delete", path]])
            expected.delete(path)
        step = subject.sandbox.call("file_write", path=path, content="text", mode="640")["step"]
        expected.write(path, stat.S_IFREG | 0o640, 0, "text")
        self.settle(subject, step, expected, self.changer.run(subject.sandbox)[0])

    def snapshot(self, subject):
        made = subject.sandbox.call("snapshot_create", name="model")
        assert made["snapshot"] not in self.snapshots
        self.snapshots[made["snapshot"]] = subject.files

    def pick_snapshot(self):
        return self.random.choice(list(self.snapshots.items()))

    def create_from_snapshot(self, _):
        snapshot, files = self.pick_snapshot()
        self.add(Sandbox.create(self.client, snapshot=snapshot), files)

    def delete_snapshot(self, _):
        if len(self.snapshots) > 1:
            snapshot, _ = self.pick_snapshot()
            self.client.call("catalog_delete", kind="snapshot", name=snapshot)
            del self.snapshots[snapshot]

    def fork(self, subject):
        for fork in subject.sandbox.call("sandbox_fork")["sandboxes"]:
            self.add(Sandbox(self.client, fork), subject.files)

    def return_to(self, subject, files, **target):
        """Returns the step that undoes it."""
        print("to", target)
        done = subject.sandbox.call("sandbox_rollback", **target)
        subject.steps[done["undo_step"]] = subject.files
        subject.reach(done["step"], files)
        return done["undo_step"]

    def roll_back(self, subject):
        step, files = self.random.choice(list(subject.steps.items()))
        return self.return_to(subject, files, step=step)

    def roll_back_to_snapshot(self, subject):
        snapshot, files = self.pick_snapshot()
        return self.return_to(subject, files, snapshot=snapshot)

    def roll_back_and_undo(self, subject):
        before = subject.files
        undo_step = self.random.choice([self.roll_back, self.roll_back_to_snapshot])(subject)
        self.return_to(subject, before, step=undo_step)

    def stop(self, subject):
        assert subject.sandbox.control("stop") == "stopped"

    def archive(self, subject):
        """Of its checkpoints, the latest step's comes back."""
        archive(subject.sandbox)
        subject.steps = {subject.sandbox.info()["step"]: subject.files}


@pytest.mark.storage
@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_files_follow_the_model(client, mode, seed, request):
    play = Play(client, mode, seed)
    request.addfinalizer(play.close)
    play.run()
