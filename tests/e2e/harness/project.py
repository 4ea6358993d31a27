"""A user's project: a folder, and a HOME beside it."""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from .host import IS_ROOT

GITCONFIG = """\
[user]
    name = A User
    email = user@example.org
[init]
    defaultBranch = main
[protocol "file"]
    allow = always
[gc]
    auto = 0
"""


class Project:
    """
    `path` starts out empty, and is no repository. It and `home` belong to the instance's user, or
    to `user`, such as ALICE, who then runs all commands. Relative names start at `path`.
    """

    def __init__(self, instance, name="project", user=None, home=None):
        self.instance = instance
        self.user = user or {}
        self.uid = self.user.get("uid", instance.uid)
        self.scratch = Path(tempfile.mkdtemp(prefix="user-", dir=instance.scratch)).resolve()
        self.scratch.chmod(0o755)
        self._own(self.scratch)
        self.home = home or self.mkdir(self.scratch / "home")
        self.path = self.mkdir(self.scratch / name)
        self.env = {"HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}
        if not home:
            self.write(self.home / ".gitconfig", GITCONFIG)

    def sibling(self, name):
        """Another Project of the same user, with the same `home`."""
        return Project(self.instance, name, self.user, self.home)

    def mkdir(self, name):
        """Makes a folder and its parents."""
        path = (self.path / name) if not os.path.isabs(name) else Path(name)
        if not path.is_dir():
            self.mkdir(path.parent)
            path.mkdir()
            path.chmod(0o755)
            self._own(path)
        return path

    def write(self, name, content, mode=None):
        """Writes text or bytes in place, as a new file if need be. Parents are made."""
        path = self.path / name
        self.mkdir(path.parent)
        is_new = not path.exists()
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if is_new:
            self._own(path)
        if is_new or mode is not None:
            path.chmod(0o644 if mode is None else mode)
        return path

    def write_all(self, files):
        for name, content in files.items():
            self.write(name, content)

    def link(self, name, target):
        path = self.path / name
        self.mkdir(path.parent)
        path.symlink_to(target)
        self._own(path)
        return path

    def read(self, name):
        return (self.path / name).read_bytes().decode()

    def exists(self, name):
        return os.path.lexists(self.path / name)

    def delete(self, name):
        """A file, a link or a whole folder."""
        path = self.path / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()

    def snapshot(self, git=False):
        """{name: (mode as `ls` shows it, content or target)}. It has .git only if asked to."""
        found = {}
        for folder, folders, files in os.walk(self.path):
            if not git:
                folders[:] = [name for name in folders if name != ".git"]
            for path in (Path(folder, name) for name in folders + files):
                mode = path.lstat().st_mode
                content = os.readlink(path) if stat.S_ISLNK(mode) else None
                content = path.read_bytes() if stat.S_ISREG(mode) else content
                found[str(path.relative_to(self.path))] = (stat.filemode(mode), content)
        return found

    def git(self, *args, **options):
        """The stdout of a git command that must succeed."""
        return self.succeed(*args, program="git", **options)

    def commit(self, files=None, message="A commit"):
        """Writes `files` and commits all, in a new repository if need be. Returns the hash."""
        self.write_all(files or {})
        if not self.exists(".git"):
            self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD").strip()

    def run(self, *args, **options):
        """Instance.run(), as the user and in the folder."""
        return self.instance.run(*args, **self._options(options))

    def succeed(self, *args, **options):
        """The stdout of a run() that must succeed."""
        done = self.run(*args, **options)
        assert done.returncode == 0, (done.stdout, done.stderr)
        return done.stdout

    def popen(self, *args, **options):
        return self.instance.popen(*args, **self._options(options))

    def connect(self, *flags, **options):
        """A Client of `paddock mcp --workspace PATH FLAGS`."""
        return self.instance.connect("--workspace", self.path, *flags, **self._options(options))

    def close(self):
        subprocess.run(["chmod", "-fR", "u+rwX", self.scratch], check=False)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _options(self, options):
        env = {**self.env, **options.get("env", {})}
        return {"cwd": self.path, **self.user, **options, "env": env}

    def _own(self, path):
        if IS_ROOT:
            os.chown(path, self.uid, self.uid, follow_symlinks=False)
