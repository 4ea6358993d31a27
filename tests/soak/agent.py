"""One client's sandboxes, snapshots and volumes: making them, checking them and deleting them."""

import itertools
from contextlib import contextmanager

from caller import GaveUp
from killer import ENDS_DAEMON
from model import LIST_FILES, VOLUME, Box, Step, check_trace, match_files

WAIT = {"wait_seconds": 600}


class Agent:
    """Nobody else touches what it has, though other agents have the same owner."""

    def __init__(self, caller):
        self.caller, self.name = caller, caller.name
        self.random, self.killer = caller.random, caller.killer
        self.boxes = []
        self.deleted = []
        self.snapshots = {}  # their files, by NAME:VERSION
        self.volumes = {}
        self.focus = None  # the sandbox that a failure concerns
        self._numbers = itertools.count()

    def unique(self):
        return f"{self.name}-{next(self._numbers)}"

    def ask(self, tool, /, may_give_up=False, **arguments):
        return self.caller.call(None, tool, arguments, may_give_up)

    def call(self, box, tool, /, may_give_up=False, **arguments):
        self.focus = box
        return self.caller.call(box, tool, {"sandbox": box.id, **arguments}, may_give_up)

    def work(self, box, tool, /, view=None, **arguments):
        """Calls a command or file tool. With `view`, that is what the call makes of the files."""
        mark = self.killer.mark()
        result = self.call(box, tool, may_give_up=view is not None, **arguments)
        assert box.state not in ("started", "paused") or "restarted" not in result, "it restarted"
        box.state = "started"
        if view is not None:
            box.view = view
        if "step" in result:
            self.note_step(box, result["step"], mark)
        return result

    def run(self, box, command, view=None):
        done = self.work(box, "exec", view, command=command, **WAIT)
        assert (done["status"], done.get("exit_code")) == ("exited", 0), done
        return done["stdout"]

    def note_step(self, box, number, mark):
        assert number > box.last_step, f"step {number} came after step {box.last_step}"
        previous = box.steps.get(box.last_step)
        if previous and not ENDS_DAEMON.intersection(self.killer.since(previous.mark)):
            previous.is_kept |= previous.has_changes
        box.last_step = number
        box.steps[number] = Step(box.files, mark, bool(previous and previous.files != box.files))

    def control(self, box, action, may_give_up=False):
        wanted = {"stop": "stopped", "pause": "paused", "archive": "archived"}.get(
            action, "started"
        )
        wanted = box.state if (action, box.state) == ("stop", "archived") else wanted
        if action in ("stop", "archive"):
            box.end_processes()
        if action == "archive":
            box.steps.clear()
        state = self.call(box, "sandbox_control", may_give_up, action=action)["state"]
        while (action, state) == ("archive", "stopped"):  # it goes on
            state = self.call(box, "sandbox_control", action=action)["state"]
        assert state == wanted, f"it is {state} after {action}"
        box.state = state

    @contextmanager
    def either_way(self, box, view=None):
        """Around a call that may be given up. Then the files must be as before, or `view`."""
        try:
            yield
        except GaveUp:
            box.end_processes()
            box.state = self.call(box, "sandbox_control", action="stop")["state"]
            self.check_files(box, *([] if view is None else [view]))

    def adopt(self, id, files, volume, labels):
        box = Box(id, files, volume, labels=labels, steps={0: Step(files, 0, is_kept=True)})
        box.story.lines += self.caller.story.lines[-6:]
        self.boxes.append(box)
        return box

    def make(self, source, tool, arguments, files, volume, labels):
        """Calls sandbox_create or sandbox_fork. Each sandbox must be whole, or not be at all."""
        count = arguments.get("count", 1)
        try:
            self.focus = source
            result = self.caller.call(source, tool, arguments, may_give_up=True)
            ids = result["sandboxes"] if source else [result["sandbox"]]
            assert len(set(ids)) == count
        except GaveUp:
            result = None
            ids = sorted(self.list_boxes().keys() - {box.id for box in self.boxes})
            assert len(ids) <= count, f"one call made {ids}"
            if volume and volume.name not in self.list_catalog("volumes", "name"):
                assert not ids and not volume.files, f"volume {volume.name} is lost"
                del self.volumes[volume.name]

        boxes = [self.adopt(id, files, volume, labels) for id in ids]
        for box in boxes:
            if result:
                box.calls.append((tool, arguments, result))
            else:
                box.state = self.call(box, "sandbox_control", action="stop")["state"]
            if not result or self.random.random() < 0.5:
                self.check_files(box)
        return boxes, result

    def create(self, files, volume=None, **arguments):
        labels = {"agent": self.name}
        arguments.update(labels=labels, secrets=["TOKEN"], auto_stop_minutes=0, undo=True)
        if volume:
            arguments["volumes"] = [{"name": volume.name, "path": VOLUME}]
        return self.make(None, "sandbox_create", arguments, files, volume, labels)[0]

    def delete(self, box):
        self.check_files(box)
        try:
            self.focus = box
            name = {"sandbox": box.id}
            if self.caller.call(None, "sandbox_delete", name, may_give_up=True)["deleted"]:
                box.calls.append(("sandbox_delete", name, {}))
        except GaveUp:
            if box.id in self.list_boxes():
                return self.delete(box)
        box.story.lines += self.caller.story.lines[-4:]
        box.state = "deleted"
        self.boxes.remove(box)
        self.deleted.append(box)

    def delete_snapshot(self, snapshot):
        boxes = []
        while not boxes:
            boxes = self.create(self.snapshots[snapshot], snapshot=snapshot)
        self.ask("catalog_delete", kind="snapshot", name=snapshot)
        del self.snapshots[snapshot]
        self.delete(boxes[0])

    def delete_volume(self, volume):
        for box in [box for box in self.boxes if box.volume is volume]:
            self.delete(box)
        if volume.files:
            boxes = []
            while not boxes:
                boxes = self.create({}, volume)
            self.delete(boxes[0])
        self.ask("catalog_delete", kind="volume", name=volume.name)
        del self.volumes[volume.name]

    def list_boxes(self):
        listed = self.ask("sandbox_list", labels={"agent": self.name})["sandboxes"]
        return {entry["sandbox"]: (entry["state"], entry["labels"]) for entry in listed}

    def list_catalog(self, kind, member):
        names = [entry[member] for entry in self.ask("catalog")[kind]]
        return sorted(name for name in names if name.startswith(f"{self.name}-"))

    def check_files(self, box, *others):
        done = self.work(box, "exec", command=LIST_FILES, **WAIT)
        assert done["status"] == "exited", done
        box.view = match_files(done["stdout"], *others, box.view)
        box.steps[box.last_step].files = box.files

    def check_holdings(self):
        listed = self.list_boxes()
        for self.focus in self.boxes:
            box, found = self.focus, listed.pop(self.focus.id, "lost")
            assert found == (box.state, box.labels), f"it is {found}, and not {box.state}"
        self.focus = None
        assert not listed, f"nobody asked for {listed}"
        assert self.list_catalog("snapshots", "snapshot") == sorted(self.snapshots)
        assert self.list_catalog("volumes", "name") == sorted(self.volumes)

    def check_trace(self, box):
        events, page = [], {"more": True}
        while page["more"]:
            cursor = {"cursor": page["cursor"]} if events else {}
            page = self.call(box, "trace_read", max_bytes=1_000_000, **cursor)
            events += page["events"]
        check_trace(box, events)

    def clear(self):
        """Checks all that it has, and deletes it."""
        self.check_holdings()
        for box in self.boxes[:]:
            self.delete(box)
        for snapshot in list(self.snapshots):
            self.delete_snapshot(snapshot)
        for volume in list(self.volumes.values()):
            self.delete_volume(volume)
        self.check_holdings()
        while self.deleted:
            self.check_trace(self.deleted.pop())
        self.caller.line.close()
