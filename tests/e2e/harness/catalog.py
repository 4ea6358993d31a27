"""What the tests of snapshots, forks and volumes share."""

from pathlib import Path

# Commands that make files of each kind, and that print all that a copy must keep of them.
FILL = """
    echo content > file; chmod 640 file; ln file hard; ln -s file link; mkdir -m 700 empty
    touch -d 2001-02-03 file; echo changed > /etc/motd; rm /etc/group
"""
LISTING = """
    find . -mindepth 1 -printf '%p %y %m %U %l\n' | sort; stat -c '%h %Y' file
    cat file /etc/motd; ls /etc/group 2>&1 || true
"""


def names(client, kind):
    """Those of the "snapshots" or the "volumes"."""
    return [entry["name"] for entry in client.call("catalog")[kind]]


def holders(instance):
    """The ids that have a folder or frozen trees. A pool is mounted only where the launcher is."""
    storage = Path(f"/proc/{instance.pid('launcher')}/root{instance.home}/storage")
    (folders,) = [path for path in storage.glob("*/sandboxes")] or [storage / "sandboxes"]
    return {path.name for path in (*folders.iterdir(), *(folders.parent / "frozen").iterdir())}
