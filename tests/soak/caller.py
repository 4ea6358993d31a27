"""Making calls as a careful client does: with a key, and again if the answer is lost."""

import itertools
import time
from collections import Counter

from harness import HANG_SECONDS, TOOLS
from killer import ENDS_DAEMON, ENDS_EDGE
from lines import LOST, Cut, Refusal
from model import Story, brief

GIVE_UP_SHARE = 0.3


class GaveUp(Exception):
    """The call's daemon is dead, and nobody will send it again."""


class Caller:
    def __init__(self, name, line, killer, random):
        self.name, self.line, self.killer, self.random = name, line, killer, random
        self.story = Story()
        self.counts = Counter()
        self.slowest = (0, "")
        self._keys = itertools.count()

    def call(self, box, tool, arguments, may_give_up=False):
        """The result of a call that concerns `box`, which may be None. Raises Refusal."""
        changes = not TOOLS[tool]["annotations"].get("readOnlyHint")
        key = f"{self.name}-{next(self._keys)}" if changes else None
        gives_up = may_give_up and self.random.random() < GIVE_UP_SHARE
        if gives_up and self.line.keeps_tickets:
            key = None

        about = f"{tool} {brief(arguments)}"
        began = time.monotonic()
        self.tell(box, about)
        for number in self.attempts(about):
            mark = self.killer.mark()
            try:
                result = self.line.send(tool, arguments, key)
                break
            except Cut as cut:
                self.tell(box, f"  cut: {cut}")
                self.counts["cut"] += 1
                # Without a launcher's death, the call might still be under way.
                is_over = number == 0 and self.killer.since(mark) == ["launcher"]
                if gives_up and (is_over or not key):
                    self.counts["given up"] += 1
                    raise GaveUp from None
            except Refusal as refusal:
                self.tell(box, f"  refused: {refusal}")
                if refusal.code != "unavailable":
                    raise
                self.counts[f"told to try again: {refusal}"] += 1

        self.tell(box, f"  -> {brief(result)}")
        self.counts["calls"] += 1
        self.slowest = max(self.slowest, (time.monotonic() - began, tool))
        if box and tool != "trace_read":
            kept = {name: value for name, value in arguments.items() if name != "content"}
            box.calls.append((tool, kept, {k: v for k, v in result.items() if k != "content"}))
        return result

    def fetch(self, box, method, url, body=None, headers=None):
        """The body of a link's answer, which only a kill may keep from being a success."""
        self.tell(box, f"{method} {url}")
        first = self.killer.mark()
        for _ in self.attempts(url):
            try:
                response = self.line.edge.request(method, url, body, headers)
                if response.status < 300:
                    return response.body
                assert response.status in (502, 503), f"{response.status}: {response.text}"
                failure = f"{response.status}: {response.text}"
            except LOST as error:
                failure = repr(error)
            self.tell(box, f"  {failure}")
            is_excused = (ENDS_DAEMON | ENDS_EDGE).intersection(self.killer.since(first))
            assert is_excused, f"a link failed, with no kill: {failure}"

    def attempts(self, about):
        """Counts until too long has passed with neither a success nor a kill."""
        mark = None
        for number in itertools.count():
            if mark != self.killer.mark():
                mark, deadline = self.killer.mark(), time.monotonic() + HANG_SECONDS
            assert time.monotonic() < deadline, f"a hang: {about}"
            time.sleep(min(0.02 * number, 0.25))
            yield number

    def tell(self, box, text):
        self.story.add(text)
        if box:
            box.story.add(text)
