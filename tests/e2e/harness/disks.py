"""A host whose disk is small enough to fill."""

import errno
import os
import subprocess
from pathlib import Path

from .host import HANG_SECONDS, IS_ROOT, require

MIB = 1 << 20

# ext4, where even a folder needs room. What is only reserved takes none of the real disk.
MOUNT = """
    set -e
    truncate -s 1500M disk.img; mkfs.ext4 -q -m 0 -b 4096 -J size=4 -d "$0" disk.img
    owner=$(stat -c %u:%g "$0"); mount -o loop,noinit_itable disk.img "$0"; chown "$owner" "$0"
    echo ready; exec cat
"""


class SmallDisk:
    """
    Makes an Instance whose whole PADDOCK_HOME is on it, in a mount namespace that the programs
    enter. From then on, `instance.home` is the way there from outside.
    """

    def __init__(self, request, new_instance, config):
        require(IS_ROOT, "root, to mount a disk", expected=True)
        self._holder = None
        request.addfinalizer(self._close)  # first, so that it comes after the instance's
        self.instance = instance = new_instance(config)

        argv = ["unshare", "--mount", "sh", "-c", MOUNT, instance.home]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(argv, cwd=instance.scratch, **pipes)
        assert self._holder.stdout.readline() == b"ready\n"
        instance.entrance = ["nsenter", f"--target={self._holder.pid}", "--mount"]
        instance.home = Path(f"/proc/{self._holder.pid}/root{instance.home}")
        instance.socket = instance.home / instance.socket.name
        assert instance.home.stat().st_dev != instance.work.stat().st_dev
        self._filler = instance.home / "filler"

    def free_bytes(self):
        space = os.statvfs(self.instance.home)
        return space.f_bavail * space.f_frsize

    def leave_free(self, size_mb):
        self._take(self.free_bytes() - size_mb * MIB)

    def fill(self):
        """As another program would: to the last block."""
        size = 64 * MIB
        while size >= 4096:
            try:
                self._take(size)
            except OSError as error:
                assert error.errno == errno.ENOSPC
                size //= 4

    def make_room(self):
        self._filler.unlink()

    def _take(self, size):
        with open(self._filler, "ab") as filler:
            os.posix_fallocate(filler.fileno(), filler.tell(), size)

    def _close(self):
        if self._holder:
            self._holder.communicate(timeout=HANG_SECONDS)
