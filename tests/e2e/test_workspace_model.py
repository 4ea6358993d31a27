"""
Random mixes of the user's edits, two agents' edits, rollbacks, applies and undos. No edit of the
user's may be lost: what they wrote stays, and what they removed doesn't come back.

A file is a row of slots, far enough apart to merge. An edit adds a word to one, which starts with
"u" if it is the user's. PADDOCK_SEEDS=FIRST-LAST runs other seeds.
"""

import itertools
import json
import os
import random
import re
import subprocess
import time

import pytest
from harness import HANG_SECONDS, Sandbox

FIRST_SEED, LAST_SEED = map(int, os.environ.get("PADDOCK_SEEDS", "1-2").split("-"))
NAMES = ["a", "b b", "dir/c", "dir/é", "dir/sub/e"]
SLOTS = 3
THEIRS = "/var/lib/paddock/theirs"

# How often each of Play's operations comes up in one run.
WEIGHTS = {
    "user_adds": 16,
    "user_removes": 4,
    "user_deletes": 3,
    "user_commits": 1,
    "agent_adds": 16,
    "agent_deletes": 2,
    "agent_resolves": 6,
    "roll_back": 4,
    "apply": 5,
    "undo": 2,
    "apply_both_while_the_user_saves": 4,
    "pull_roll_back_and_apply": 2,
}

READ_ALL = f"""
import json, pathlib
def read(top):
    paths = {{name: pathlib.Path(top, name) for name in {NAMES!r}}}
    return {{name: path.read_text() for name, path in paths.items() if path.exists()}}
print(json.dumps([read("."), read({THEIRS!r})]))
"""


def render(slots):
    return "".join(f"slot {at}: {' '.join(slot)}\n" + "-\n" * 4 for at, slot in enumerate(slots))


def parse(text):
    return [line.split() for line in re.findall(r"^slot \d:(.*)", text, re.M)] or [
        [] for _ in range(SLOTS)
    ]


def words(text):
    return set(itertools.chain(*parse(text)))


def users(text):
    return {word for word in words(text) if word.startswith("u")}


class Play:
    def __init__(self, project, seed):
        self.project = project
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.written = {name: set() for name in NAMES}  # the user's words that must be there
        self.removed = set()  # and those that must not
        self.given_up = set()  # those that an agent has seen, and deleted with their file
        project.commit({name: render(parse("")) for name in NAMES[:-1]})
        self.agents = [Sandbox.create(project.connect("--allow-apply")) for _ in range(2)]
        self.steps = {agent: [0] for agent in self.agents}

    def run(self):
        operations = [name for name, weight in WEIGHTS.items() for _ in range(weight)]
        self.random.shuffle(operations)
        for operation in operations:
            agent, name = self.random.choice(self.agents), self.random.choice(NAMES)
            print(operation, self.agents.index(agent), name)
            getattr(self, operation)(agent, name)
            self.check_host()
        self.converge()

    def host_text(self, name):
        return self.project.read(name) if self.project.exists(name) else ""

    def check_host(self):
        for name in NAMES:
            present = users(self.host_text(name))
            assert self.written[name] - self.given_up <= present, name
            assert not present & self.removed, name

    def look(self, agent):
        """The agent's files and its copies of the user's. It must see all the user's edits."""
        done = agent.call("exec", argv=["python3", "-c", READ_ALL])
        own, theirs = json.loads(done["stdout"])
        assert set(done.get("conflicts", [])) == set(theirs)
        self.steps[agent].append(done["step"])
        for name in set(NAMES) - set(theirs):
            assert self.written[name] - self.given_up <= users(own.get(name, "")), name
            assert not users(own.get(name, "")) & self.removed, name
        return own, theirs

    def add_word(self, text, prefix):
        slots = parse(text)
        self.random.choice(slots).append(f"{prefix}{next(self.numbers)}")
        return render(slots)

    def save(self, name, text, by_rename=None):
        """As editors do: in place, or by a rename."""
        self.written[name] = users(text)
        if by_rename or (by_rename is None and self.random.random() < 0.5):
            draft = self.project.write(self.project.home / "draft", text)
            self.project.mkdir(os.path.dirname(name))
            draft.rename(self.project.path / name)
        else:
            self.project.write(name, text)

    def user_adds(self, _, name):
        self.save(name, self.add_word(self.host_text(name), "u"))

    def user_removes(self, _, name):
        text = self.host_text(name)
        if users(text):
            word = self.random.choice(sorted(users(text)))
            self.removed.add(word)
            self.save(name, render([[w for w in slot if w != word] for slot in parse(text)]))

    def user_deletes(self, _, name):
        if self.project.exists(name):
            self.removed |= users(self.host_text(name))
            self.written[name] = set()
            self.project.delete(name)

    def user_commits(self, *_):
        self.project.commit()

    def write(self, agent, name, text):
        self.steps[agent].append(agent.call("file_write", path=name, content=text)["step"])

    def agent_adds(self, agent, name):
        own, _ = self.look(agent)
        self.write(agent, name, self.add_word(own.get(name, ""), "a"))

    def agent_deletes(self, agent, name):
        own, _ = self.look(agent)
        self.given_up |= users(own.get(name, ""))
        self.steps[agent].append(agent.call("exec", argv=["rm", "-f", name])["step"])

    def agent_resolves(self, agent, _, is_disturbed=True):
        """It takes the user's version and adds its own words. The user may edit meanwhile."""
        own, theirs = self.look(agent)
        for name, text in theirs.items():
            slots = parse(text)
            for slot, mine in zip(slots, parse(own.get(name, ""))):
                slot += [word for word in mine if word.startswith("a") and word not in slot]
            if is_disturbed and self.random.random() < 0.3:
                self.user_adds(agent, name)
            script = 'mkdir -p "$(dirname "$0")" && cat > "$0" && rm -f "$1/$0"'
            agent.call("exec", argv=["sh", "-c", script, name, THEIRS], stdin=render(slots))

    def roll_back(self, agent, _):
        agent.call("sandbox_rollback", step=self.random.choice(self.steps[agent][-12:]))

    def start(self, *arguments):
        return self.project.popen(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def finish(self, command):
        """It may have met conflicts, or have nothing to undo."""
        output = command.communicate(timeout=HANG_SECONDS)[0].decode()
        print(output)
        assert command.returncode in (0, 1), output

    def apply(self, agent, _):
        if self.random.random() < 0.5:
            print(agent.call("workspace_apply"))
        else:
            self.finish(self.start("apply", "--sandbox", agent.id))

    def undo(self, *_):
        self.finish(self.start("apply", "--undo"))

    def apply_both_while_the_user_saves(self, _, name):
        for agent in self.agents:
            self.agent_adds(agent, name)
        text = self.host_text(name)
        pauses = [self.random.uniform(0, 0.015) for _ in range(4)]
        self.project.write(os.path.join(os.path.dirname(name), "keep"), "")
        command = self.start("apply", "--sandbox", self.agents[0].id)
        call = self.agents[1].begin("workspace_apply")
        for pause in pauses:
            time.sleep(pause)
            text = self.add_word(text, "u")
            self.save(name, text, by_rename=True)
        self.finish(command)
        print(call.value())

    def pull_roll_back_and_apply(self, agent, name):
        self.agent_adds(agent, name)
        step = self.steps[agent][-1]
        self.user_adds(agent, name)
        self.look(agent)
        agent.call("sandbox_rollback", step=step)
        self.apply(agent, name)

    def converge(self):
        """In the end all three have the same."""
        for agent in self.agents:
            for _ in range(2):
                self.agent_resolves(agent, None, is_disturbed=False)
            assert agent.call("workspace_apply")["conflicts"] == []
            self.check_host()
        host = {name: self.project.read(name) for name in NAMES if self.project.exists(name)}
        assert [self.look(agent) for agent in self.agents] == [(host, {})] * 2


@pytest.mark.storage
@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_no_edit_of_the_users_is_lost(project, seed):
    Play(project, seed).run()
