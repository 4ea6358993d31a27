"""All that undo must keep of a sandbox's files, as seen from inside it."""

import json

PROGRAM = """
import hashlib, json, os, stat, sys

found, names = {}, {}
def add(path):
    status = os.lstat(path)
    entry = [oct(status.st_mode), status.st_uid, status.st_gid]
    if stat.S_ISLNK(status.st_mode):
        entry.append(os.readlink(path))
    elif stat.S_ISREG(status.st_mode):
        entry += [status.st_size, status.st_mtime_ns]
        entry.append(names.setdefault((status.st_dev, status.st_ino), path))
        with open(path, "rb") as file:
            entry.append(hashlib.sha256(file.read(1 << 20)).hexdigest())
    for name in sorted(os.listxattr(path, follow_symlinks=False)):
        entry.append([name, os.getxattr(path, name, follow_symlinks=False).hex()])
    found[path] = entry
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            add(os.path.join(path, name))

for top in sys.argv[1:]:
    add(top)
text = json.dumps(found)
digest = hashlib.sha256(text.encode()).hexdigest()
print(text if len(text) < 50000 else json.dumps([len(found), digest]))
"""

FURNISH = """
set -e
mkdir -p src/deep empty && echo one > src/a && head -c 300k /dev/urandom > src/deep/b
ln src/a hard && ln -s src/deep/b soft && ln -s /nowhere dangling && mkfifo pipe
truncate -s 50M sparse && echo x > 'odd \"name' && chmod 4751 src/a && chmod 1777 empty
python3 -c 'import os
os.setxattr("hard", "user.kept", b"\\0\\1"); os.setxattr("src", "user.b", b"")'
chown 1234:5678 src/deep/b 2>/dev/null || true
"""


def census(sandbox, *tops):
    """For each path its mode, owner, content, first name and attributes; for many, their digest."""
    done = sandbox.call(
        "exec", argv=["python3", "-Bc", PROGRAM, *tops], cwd="/", max_bytes=60000, wait_seconds=600
    )
    assert done.get("exit_code") == 0, done
    return json.loads(done["stdout"])


def furnish(sandbox):
    """Puts a file of every kind in /workspace."""
    sandbox.run(FURNISH)
