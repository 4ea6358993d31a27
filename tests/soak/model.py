"""What Paddock has acknowledged, and the checks of what it has against that."""

import hashlib
import time
from dataclasses import dataclass, field

VOLUME = "/volume"
# An empty file counts as none, so that an append is one step even to a new file.
LIST_FILES = f"find /workspace {VOLUME} -type f -size +0 -exec sha256sum {{}} + 2>/dev/null"


class Story:
    """What happened, in words."""

    began = time.monotonic()

    def __init__(self):
        self.lines = []

    @classmethod
    def now(cls):
        return time.monotonic() - cls.began

    def add(self, text):
        self.lines.append((self.now(), text))

    def tell(self, background, count=40):
        """The last lines, amid those of another story."""
        lines = self.lines[-count:]
        first, last = (lines[0][0], lines[-1][0]) if lines else (0, 0)
        lines += [line for line in background.lines if first <= line[0] <= last + 3]
        return "\n".join(f"{seconds:9.3f}  {text}" for seconds, text in sorted(lines))


@dataclass
class Volume:
    name: str
    files: dict = field(default_factory=dict)


@dataclass
class Step:
    files: dict
    mark: int  # the killer's, before the step began
    has_changes: bool = False  # any other is recorded a moment late
    is_kept: bool = False  # it has, and the next step ended with no daemon lost


@dataclass
class Process:
    id: str
    output: str = ""


@dataclass
class Box:
    """A sandbox. Its `files` map paths to contents, and are replaced and never changed."""

    id: str
    files: dict
    volume: Volume = None
    state: str = "started"
    labels: dict = field(default_factory=dict)
    steps: dict = field(default_factory=dict)  # those that can be returned to, by number
    last_step: int = 0
    echo: Process = None  # a `cat`
    server: Process = None
    preview: dict = None  # the result of preview_link
    calls: list = field(default_factory=list)  # tool, arguments and result of each
    story: Story = field(default_factory=Story)

    @property
    def view(self):
        """Its own files and its volume's."""
        return {**self.files, **(self.volume.files if self.volume else {})}

    @view.setter
    def view(self, files):
        self.files = {path: data for path, data in files.items() if not path.startswith(VOLUME)}
        if self.volume:
            self.volume.files = {path: files[path] for path in files.keys() - self.files.keys()}

    def end_processes(self):
        self.echo = self.server = None


def brief(value, length=200):
    text = str(value)
    return text if len(text) <= length else f"{text[:length]}…"


def match_files(listing, *views):
    """The one of `views` that LIST_FILES has printed."""
    found = dict(reversed(line.split("  ", 1)) for line in listing.splitlines())
    for view in views:
        wanted = {path: hashlib.sha256(data).hexdigest() for path, data in view.items()}
        if found == wanted:
            return view
    raise AssertionError(
        f"files are lost: {sorted(wanted.keys() - found.keys())}; "
        f"unexpected: {sorted(found.keys() - wanted.keys())}; "
        f"changed: {sorted(path for path in wanted if found.get(path) not in (None, wanted[path]))}"
    )


def is_event_of(event, tool, arguments, result):
    if event["tool"] != tool or "result" not in event:
        return False
    if "step" in result and (event["step"], event.get("is_step")) != (result["step"], True):
        return False
    return "cut" in event or arguments.items() <= event["arguments"].items()


def check_trace(box, events):
    """A call that was sent again may be there twice."""
    kinds = [event["kind"] for event in events]
    assert kinds[:1] == ["created"] and kinds.count("created") == 1, f"the trace has {kinds}"
    assert "dropped" not in kinds, f"the trace has {events[kinds.index('dropped')]}"

    calls = [event for event in events if event["kind"] == "call"]
    exits = {event["process"] for event in events if event["kind"] == "exit"}
    for tool, arguments, result in box.calls:
        event = next((each for each in calls if is_event_of(each, tool, arguments, result)), None)
        assert event, f"the trace lacks the call {tool} {brief(arguments)} -> {brief(result)}"
        calls.remove(event)
        if tool == "exec" and result["status"] != "running":
            assert result["process"] in exits, f"the trace lacks the exit of {result['process']}"

    states = [event["state"] for event in events if event["kind"] == "state"]
    assert states[-1:] == [box.state], f"it is {box.state}, and its trace ends in {states[-3:]}"
