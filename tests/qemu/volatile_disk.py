"""A disk for qemu, served over NBD, whose write cache doesn't survive a power cut."""

import os
import socket
import struct
import threading
from contextlib import suppress

BLOCK = 4096

REQUEST = struct.Struct(">IHHQQI")
READ, WRITE, DISCONNECT, FLUSH = range(4)
REPLY_MAGIC = 0x67446698
# The old style of greeting, which needs no answer. Of the flags: has flags, and takes flushes.
GREETING = b"NBDMAGIC" + struct.pack(">Q", 0x00420281861253)
FLAGS = 1 | 4


class VolatileDisk:
    """Serves the image `path` on `fd`, which is for qemu to inherit."""

    def __init__(self, path):
        self._image = os.open(path, os.O_RDWR)
        self._flushed = {}  # for each block that is written and not flushed, what it held before
        self._socket, self._far_end = socket.socketpair()
        self.fd = self._far_end.fileno()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def cut_power(self, random):
        """Once qemu is dead: loses about half of the unflushed blocks. Returns how many."""
        self._far_end.close()
        self._thread.join()
        lost = [block for block in sorted(self._flushed) if random.random() < 0.5]
        for block in lost:
            os.pwrite(self._image, self._flushed[block], block * BLOCK)
        self._socket.close()
        os.close(self._image)
        return len(lost)

    def _write(self, offset, data):
        for block in range(offset // BLOCK, -(-(offset + len(data)) // BLOCK)):
            if block not in self._flushed:
                self._flushed[block] = os.pread(self._image, BLOCK, block * BLOCK)
        os.pwrite(self._image, data, offset)

    def _serve(self):
        size = os.fstat(self._image).st_size
        with suppress(ConnectionError), self._socket.makefile("rb") as requests:
            self._socket.sendall(GREETING + struct.pack(">QI124x", size, FLAGS))
            while len(header := requests.read(REQUEST.size)) == REQUEST.size:
                _, _, command, handle, offset, length = REQUEST.unpack(header)
                reply = struct.pack(">IIQ", REPLY_MAGIC, 0, handle)
                if command == READ:
                    reply += os.pread(self._image, length, offset)
                elif command == WRITE:
                    if len(data := requests.read(length)) < length:
                        return
                    self._write(offset, data)
                elif command == FLUSH:
                    self._flushed.clear()
                else:
                    assert command == DISCONNECT
                    return
                self._socket.sendall(reply)
