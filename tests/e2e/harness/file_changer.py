"""
Runs in a sandbox, for file_model.py. It reads {"tops", "changes"}, makes the changes, and prints
{"listing", "copied"}: all that is at or below the tops, and the moves that had to copy.
"""

import errno
import json
import os
import stat
import sys


def run(*argv):
    assert os.spawnvp(os.P_WAIT, argv[0], argv) == 0, argv


def write(path, mode, offset, text):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.pwrite(fd, text.encode(), offset)
    os.fchmod(fd, mode)
    os.close(fd)


def make(path, mode, target):
    if stat.S_ISLNK(mode):
        os.symlink(target, path)
        return
    (os.mkdir if stat.S_ISDIR(mode) else os.mkfifo)(path)
    os.chmod(path, mode)


def move(path, target):
    """Without root, an overlay renames none of the image's folders. Returns whether it copied."""
    try:
        os.rename(path, target)
        return False
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    run("mv", "-T", path, target)
    return True


def set_owner(path, owner):
    mode = os.lstat(path).st_mode
    os.lchown(path, *owner)
    if not stat.S_ISLNK(mode):
        os.chmod(path, mode)


def set_xattr(path, key, value):
    if value is None:
        os.removexattr(path, key)
    else:
        os.setxattr(path, key, value.encode())


CHANGES = {
    "write": write,
    "make": make,
    "delete": lambda path: run("rm", "-r", path),
    "move": move,
    "link": lambda path, target: os.link(path, target, follow_symlinks=False),
    "set_mode": os.chmod,
    "set_owner": set_owner,
    "set_xattr": set_xattr,
}


def describe(path, listing):
    info = os.lstat(path)
    content = os.readlink(path) if stat.S_ISLNK(info.st_mode) else ""
    if stat.S_ISREG(info.st_mode):
        with open(path, encoding="latin-1", newline="") as file:
            content = file.read()
    keys = [key for key in os.listxattr(path, follow_symlinks=False) if key.startswith("user.")]
    listing[path] = {
        "inode": path if stat.S_ISDIR(info.st_mode) else f"{info.st_dev}:{info.st_ino}",
        "mode": info.st_mode,
        "owner": [info.st_uid, info.st_gid],
        "content": content,
        "xattrs": {key: os.getxattr(path, key).decode() for key in keys},
        "mtime": info.st_mtime_ns,
    }
    for name in os.listdir(path) if stat.S_ISDIR(info.st_mode) else []:
        describe(f"{path}/{name}", listing)


def main():
    order = json.load(sys.stdin)
    copied = [bool(CHANGES[name](*arguments)) for name, *arguments in order["changes"]]
    listing = {}
    for top in filter(os.path.lexists, order["tops"]):
        describe(top, listing)
    print(json.dumps({"listing": listing, "copied": copied}))


if __name__ == "__main__":
    main()
