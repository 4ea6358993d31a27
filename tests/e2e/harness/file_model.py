"""A model of some of a sandbox's files, and random changes to make to both it and them."""

import copy
import json
import stat
from dataclasses import asdict, dataclass, field
from pathlib import Path

CHANGER = Path(__file__).with_name("file_changer.py").read_text()

# The tops of one overlay, between which files can be moved and linked. Some are the image's.
ROOT_TOPS = ["/workspace", "/etc/xdg", "/etc/skel", "/opt/new", "/srv/new"]
USR_TOPS = ["/usr/share/base-files", "/usr/share/new"]


@dataclass
class Inode:
    mode: int
    owner: list = field(default_factory=lambda: [0, 0])
    content: str = ""
    xattrs: dict = field(default_factory=dict)
    mtime: int = 0
    is_from_image = False  # no field, so it is not compared


def is_within(path, folder):
    return f"{path}/".startswith(f"{folder}/")


class Files:
    """`paths` maps each path to an Inode, which hard links share."""

    def __init__(self, listing):
        inodes = {}
        self.paths = {}
        for path, entry in listing.items():
            fields = {key: value for key, value in entry.items() if key != "inode"}
            self.paths[path] = inodes.setdefault(entry["inode"], Inode(**fields))

    def copy(self):
        return copy.deepcopy(self)

    def describe(self):
        """Equal for equal files, hard links included."""
        first = {}
        return {
            path: {"same_as": first.setdefault(id(inode), path), **asdict(inode)}
            for path, inode in sorted(self.paths.items())
        }

    def mark_as_image(self):
        for inode in self.paths.values():
            inode.is_from_image = True
        return self

    def take_times(self, other):
        for path in self.paths.keys() & other.paths.keys():
            self.paths[path].mtime = other.paths[path].mtime

    # The changes, as file_changer.py makes them.

    def write(self, path, mode, offset, text):
        inode = self.paths.setdefault(path, Inode(mode))
        old = inode.content.ljust(offset, "\0")
        inode.content = old[:offset] + text + old[offset:][len(text) :]  # noqa: E203
        inode.mode = mode

    def make(self, path, mode, target):
        self.paths[path] = Inode(mode, content=target)

    def delete(self, path):
        return {name: self.paths.pop(name) for name in list(self.paths) if is_within(name, path)}

    def move(self, path, target):
        for name, inode in self.delete(path).items():
            self.paths[target + name.removeprefix(path)] = inode

    def link(self, path, target):
        self.paths[target] = self.paths[path]

    def set_mode(self, path, mode):
        self.paths[path].mode = mode

    def set_owner(self, path, owner):
        self.paths[path].owner = owner

    def set_xattr(self, path, key, value):
        xattrs = self.paths[path].xattrs
        if value is None:
            del xattrs[key]
        else:
            xattrs[key] = value


class Changer:
    """Makes up changes that are valid in the model, and makes them in a sandbox."""

    def __init__(self, random, mode):
        self.random = random
        self.is_rootless = mode.rootless
        self.overlays = [ROOT_TOPS] if mode.rootless else [ROOT_TOPS, ROOT_TOPS, USR_TOPS]
        self.ids = [0] if mode.rootless and not mode.subuids else [0, 1000, 4321]

    def run(self, sandbox, changes=()):
        """Returns the sandbox's Files afterwards, and the step."""
        order = {"tops": sorted({top for tops in self.overlays for top in tops})}
        done = sandbox.call(
            "exec",
            argv=["/usr/bin/python3", "-ISc", CHANGER],
            stdin=json.dumps({**order, "changes": changes}),
            cwd="/",
            user="root",
            max_bytes=1_000_000,
        )
        assert done.get("exit_code") == 0, done
        return Files(json.loads(done["stdout"])), done["step"]

    def plan(self, files, count):
        """Returns the changes, and the Files that they lead to."""
        files = files.copy()
        changes = []
        while len(changes) < count:
            if change := self._pick(files):
                getattr(files, change[0])(*change[1:])
                changes.append(change)
        return changes, files

    def _pick(self, files):
        """A change, or None if the dice gave one that can't be made."""
        choice = self.random.choice
        tops = choice(self.overlays)
        paths = [path for path in sorted(files.paths) if any(is_within(path, top) for top in tops)]
        folders = [path for path in paths if stat.S_ISDIR(files.paths[path].mode)]
        places = tops + [f"{folder}/{name}" for folder in folders for name in ("a", "b c", "é")]
        places = [place for place in places if place not in files.paths]
        if not places:
            return ["delete", choice([path for path in paths if path != "/workspace"])]
        free = choice(places)
        permissions = choice([0o644, 0o755, 0o600, 0o000, 0o4711, 0o1777])
        text = str(self.random.getrandbits(20))

        kind = choice(["new"] * 4 + ["write", "delete", "move", "move", "link", "attribute"] * 2)
        if kind == "new" or not paths:
            return choice(
                [
                    ["write", free, stat.S_IFREG | permissions, choice([0, 0, 4100]), text],
                    ["make", free, stat.S_IFDIR | permissions, ""],
                    ["make", free, stat.S_IFDIR | 0o755, ""],
                    ["make", free, stat.S_IFIFO | permissions, ""],
                    ["make", free, stat.S_IFLNK | 0o777, choice(["../a", "/etc", "nowhere"])],
                ]
            )

        path = choice(paths)
        inode = files.paths[path]
        file_type = stat.S_IFMT(inode.mode)
        if kind in ("delete", "move") and path == "/workspace":
            return None  # the next command would make it again
        if kind == "write" and file_type == stat.S_IFREG:
            return ["write", path, inode.mode, choice([0, len(inode.content)]), text]
        if kind == "delete":
            return ["delete", path]
        if kind == "link" and file_type != stat.S_IFDIR:
            # Without root, an overlay gives the two names different inode numbers for a while.
            return None if self.is_rootless and inode.is_from_image else ["link", path, free]
        if kind == "move":
            others = [name for name in paths if name not in folders]
            others = [name for name in others if files.paths[name] is not inode]
            target = choice([free] * (1 + len(others)) + ([] if path in folders else others))
            return None if is_within(target, path) else ["move", path, target]
        if kind != "attribute":
            return None

        changes = [["set_owner", path, [choice(self.ids), choice(self.ids)]]]
        if file_type != stat.S_IFLNK:
            changes.append(["set_mode", path, file_type | permissions])
        if file_type in (stat.S_IFREG, stat.S_IFDIR):
            key = choice(["user.one", "user.two"])
            changes.append(["set_xattr", path, key, text])
            changes.append(["set_xattr", path, key, None if key in inode.xattrs else ""])
        return choice(changes)
