"""
Mixed load from many clients while Paddock's programs are killed at random. Nothing that was
acknowledged may be lost, nothing may leak, and no call may hang.

The seed fixes each client's choices and the order of the victims, but not where the kills fall.
"""

import argparse
import os
import re
import secrets
import shutil
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import ExitStack, closing
from random import Random

from agent import Agent
from caller import Caller
from harness import MODES, Edge, Instance, eventually
from harness.network import Operator
from harness.world import API, OTHER_PUBLIC, World
from holdings import Holdings, find_crashes
from killer import VICTIMS, Killer
from lines import LINES
from model import Story
from moves import make_move

SPARES = 2
OWNERS = 3
CONFIG = {"spares": SPARES, "listen": "127.0.0.1:7433", "traces": {"total_mb": 16384}}
POLICY = {
    "network": {"allow": [f"{API}:*"]},
    "secrets": ["TOKEN"],
    "quota": {"running": 10000, "stored": 10000},
}
# What a round may add to a program's memory: the allocator's slack, request keys and traces.
SLACK_KB = 4096
KB_PER_CALL = 0.25


class Failure(Exception):
    pass


class Soak:
    def __init__(self, options, world, instance):
        self.options, self.world, self.instance = options, world, instance
        self.random = Random(options.seed)
        self.story = Story()
        self.killer = Killer(instance, self.story)
        self.failures = []
        self.secret = Operator(instance).set_secret("TOKEN")
        edge = Edge(instance)
        tokens = [edge.token(f"owner{number}") for number in range(OWNERS)]
        self.agents = []
        for number in range(options.clients):
            line = LINES[number % len(LINES)](edge, tokens[number % OWNERS])
            random = Random(f"{options.seed} {number}")
            self.agents.append(Agent(Caller(f"a{number}", line, self.killer, random)))

    def run(self):
        eventually(lambda: self.instance.status()["spares"] == SPARES, "the spares")
        baseline = self.holdings().take()
        baseline["gateway_descriptors"] += 2  # its one pipe for splicing, made when first needed
        self.round(self.kill_all)

        # Descriptors and memory can leak only while their program lives.
        calls = self.options.calm_calls
        self.round(lambda: self.await_calls(calls))
        before, first_call = self.holdings().memory_kb(), self.count_calls()
        self.round(lambda: self.await_calls(calls))
        self.sweep_links()
        self.holdings().wait_within(baseline)
        after = self.holdings().memory_kb()
        allowed_kb = SLACK_KB + KB_PER_CALL * (self.count_calls() - first_call)
        print("Memory in kB:", ", ".join(f"{k} {before[k]} to {after[k]}" for k in after))
        assert max((after - before).values(), default=0) <= allowed_kb, "memory leaks"

        assert not find_crashes(self.instance.log()), find_crashes(self.instance.log())
        assert not [
            hit for hit in self.world.hits if hit[0] == OTHER_PUBLIC
        ], "a refused host is hit"
        assert {seen.headers["Authorization"] for seen in self.world.requests} <= {self.secret}

    def sweep_links(self):
        """Those of deleted sandboxes are forgotten within a minute, or when a token is made."""
        token = Edge(self.instance).token("sweeper")
        self.instance.run("token", "revoke", token, check=True)

    def holdings(self):
        return Holdings(self.instance, patience=not self.options.hasty)

    def round(self, meanwhile):
        """Load for as long as `meanwhile` takes. Then all is checked, and deleted."""
        is_over = threading.Event()
        threads = [
            threading.Thread(target=self.play, args=[agent, is_over], daemon=True)
            for agent in self.agents
        ]
        for thread in threads:
            thread.start()
        try:
            meanwhile()
        finally:
            is_over.set()
            for thread in threads:
                thread.join()
        if self.failures:
            raise Failure

    def play(self, agent, is_over):
        try:
            while not is_over.is_set():
                make_move(agent)
            if not self.failures:
                agent.clear()
        except Exception:
            about = f"Client {agent.name}, over {type(agent.caller.line).__name__}"
            about += f", in sandbox {agent.focus.id}" if agent.focus else ""
            story = (agent.focus or agent.caller).story.tell(self.story)
            self.failures.append(f"{about}:\n{story}\n{traceback.format_exc()}")

    def count_calls(self):
        return sum(agent.caller.counts["calls"] for agent in self.agents)

    def await_calls(self, count):
        """Pacing by progress gives a slow machine the same test. A client's hang ends the wait."""
        target = self.count_calls() + count
        while self.count_calls() < target and not self.failures:
            time.sleep(0.005)

    def kill_all(self):
        """One kill in five comes hard on the last, while Paddock recovers from that."""
        self.await_calls(2 * len(self.agents))
        for number in range(1, self.options.kills + 1):
            if self.random.random() > 0.2:
                self.await_calls(self.random.randrange(3 * len(self.agents)))
            if self.failures:
                return
            time.sleep(self.random.uniform(0, 0.05))
            self.killer.kill(self.random.choice(self.options.victims), self.random)
            if number % 25 == 0:
                print(f"{number} kills, {self.count_calls()} calls, {Story.now():.0f} s")

    def report(self):
        counts = sum((agent.caller.counts for agent in self.agents), Counter())
        seconds, tool = max(agent.caller.slowest for agent in self.agents)
        print(f"Kills: {len(self.killer.victims)} {self.killer.tally()}")
        print("\n".join(f"{what.capitalize()}: {count}" for what, count in sorted(counts.items())))
        print(f"The slowest call, with its repeats: {tool}, {seconds:.1f} s")


def log_end(log):
    """Without the lines that kills cause as a matter of course."""
    usual = re.compile(r"already runs with this state folder|\(wait status 0x9\)")
    return "\n".join([line for line in log.splitlines() if not usual.search(line)][-30:])


def parse_options():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=secrets.randbelow(10**6), help="default: a random one")
    add("--kills", type=int, default=500, help="default: 500")
    add("--clients", type=int, default=32, help="default: 32")
    add("--mode", choices=MODES, default="system", help="default: system")
    add(
        "--victims", nargs="+", choices=VICTIMS, default=VICTIMS[:4], help="default: all but worker"
    )
    add(
        "--calm-calls", type=int, default=2000, help="in each of the two last rounds, without kills"
    )
    add("--hasty", action="store_true", help="don't wait for btrfs's quota groups to be freed")
    add("--keep", metavar="FOLDER", help="at the end, copy the log and the traces there")
    return parser.parse_args()


def enter_own_pid_namespace():
    """There every process is ours to count and to kill, and none outlives us."""
    if os.getpid() != 1:
        flags = ["--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *flags, sys.executable, "-u", *sys.argv])
    if child := os.fork():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        while (ended := os.wait())[0] != child:
            pass
        sys.exit(os.waitstatus_to_exitcode(ended[1]))


def main():
    options = parse_options()
    enter_own_pid_namespace()
    print(f"Seed {options.seed}: {options.clients} clients, {options.kills} kills, {options.mode}")
    with ExitStack() as stack:
        world = stack.enter_context(closing(World()))
        world.enter()
        instance = Instance(MODES[options.mode], CONFIG, {"standard": POLICY})
        soak = Soak(options, world, stack.enter_context(closing(world.adopt(instance))))
        try:
            soak.run()
        except Failure:
            pass
        except AssertionError:
            soak.failures.append(traceback.format_exc())
        if soak.failures:
            print(*soak.failures[:3], "The log ends:", log_end(instance.log()), sep="\n")
        if options.keep:
            shutil.copytree(instance.home / "traces", options.keep, dirs_exist_ok=True)
            shutil.copy(instance.home / "paddock.log", options.keep)
        soak.report()
    verdict = "FAILED" if soak.failures else "Passed"
    print(f"{verdict} with --seed {options.seed}, in {Story.now():.0f} s")
    return 1 if soak.failures else 0


if __name__ == "__main__":
    sys.exit(main())
