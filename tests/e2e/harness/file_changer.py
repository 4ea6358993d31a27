"""
Runs in a sandbox, for file_model.py. It reads {"tops", "changes"}, makes the changes, and prints
a listing of all that is at or below the tops.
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
    """Without root, an overlay renames none of the image's folders, so they are made anew."""
    try:
        os.rename(path, target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    info = os.stat(path)
    os.mkdir(target)
    os.chown(target, info.st_uid, info.st_gid)
    os.chmod(target, info.st_mode)
    for key, value in xattrs_of(path).items():
        set_xattr(target, key, value)
    for name in os.listdir(path):
        move(f"{path}/{name}", f"{target}/{name}")
    os.rmdir(path)


def set_owner(path, owner):
    mode = os.lstat(path).st_mode
    os.lchown(path, *owner)
    if not stat.S_ISLNK(mode):
        os.chmod(path, mode)


def xattrs_of(path):
    keys = os.listxattr(path, follow_symlinks=False)
    return {key: os.getxattr(path, key).decode() for key in keys if key.startswith("user.")}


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
    listing[path] = {
        "inode": path if stat.S_ISDIR(info.st_mode) else f"{info.st_dev}:{info.st_ino}",
        "mode": info.st_mode,
        "owner": [info.st_uid, info.st_gid],
        "content": content,
        "xattrs": xattrs_of(path),
        "mtime": info.st_mtime_ns,
    }
    for name in os.listdir(path) if stat.S_ISDIR(info.st_mode) else []:
        describe(f"{path}/{name}", listing)


def main():
    order = json.load(sys.stdin)
    for name, *arguments in order["changes"]:
        CHANGES[name](*arguments)
    listing = {}
    for top in filter(os.path.lexists, order["tops"]):
        describe(top, listing)
    print(json.dumps(listing))


if __name__ == "__main__":
    main()
