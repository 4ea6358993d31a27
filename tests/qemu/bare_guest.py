"""
A guest that runs nothing but Paddock, so it boots in seconds: one installation for each kind of
storage, each on a disk of its own, with `paddock mcp` on a serial port.
"""

import json
import shutil
import socket
import subprocess
from types import SimpleNamespace

from guest import qemu_command
from harness import BUILD, Client, ToolError, eventually
from harness.images import Image, busybox
from harness.instance import PROGRAMS
from volatile_disk import VolatileDisk

STORAGES = ["btrfs", "folders"]
IMAGE = "base"  # busybox, since the host image would take most of each boot to check

FIRST_STEPS = "mount -t devtmpfs dev /dev; modprobe -a virtio_pci virtio_blk virtio_console"
FIRST_STEPS += "; mount -o ro /dev/vda /opt; exec sh /opt/init"

INIT = """
    set -e
    mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t tmpfs run /run
    mount -t cgroup2 cgroup /sys/fs/cgroup
    echo +cpu +memory +pids > /sys/fs/cgroup/cgroup.subtree_control
    modprobe -a loop overlay btrfs
    rm /usr/bin/apt-get # which Paddock would ask for its mirrors
    serve() {
        mkdir /run/$1 /sys/fs/cgroup/$1
        mount /dev/$2 /run/$1
        echo 0 > /sys/fs/cgroup/$1/cgroup.procs
        export PADDOCK_HOME=/run/$1
        rm -f /run/$1/paddock.sock # or `mcp` would not wait, and start a Paddock of its own
        /opt/paddock serve &
        echo 0 > /sys/fs/cgroup/cgroup.procs
        until [ -S /run/$1/paddock.sock ]; do sleep 0.1; done
        [ -e /run/$1/loaded ] || /opt/paddock image load /opt/image.tar --name base
        touch /run/$1/loaded; sync /run/$1/loaded
        exec /opt/paddock mcp <>$(echo /dev/vport*p$3) >&0
    }
    serve btrfs vdb 1 &
    serve folders vdc 2 &
    while :; do sleep 999; done
"""


def make_disk(path, content, size):
    options = ["-q", "-b", "4096", "-E", "lazy_itable_init=0", "-d", content]
    subprocess.run(["mkfs.ext4", *options, path, size], check=True, capture_output=True)


def make_disks(folder):
    """In `folder`, which then keeps the state from one boot to the next."""
    (programs := folder / "programs").mkdir()
    for name in PROGRAMS:
        shutil.copy(BUILD / name, programs)
    (programs / "init").write_text(INIT)
    (programs / "image.tar").write_bytes(Image([busybox()]).oci_archive())
    make_disk(folder / "programs.ext4", programs, "256M")

    for storage in STORAGES:
        (home := folder / storage).mkdir()
        config = {"storage": storage, "listen": "127.0.0.1:0", "spares": 0}
        (home / "config.json").write_text(json.dumps(config))
        make_disk(folder / f"{storage}.ext4", home, "4G")


class PatientClient(Client):
    """Under emulation, work can outlast a call. A cut can reset the connection."""

    def call(self, tool, /, **arguments):
        def attempt():
            try:
                return [Client.call(self, tool, **arguments)]
            except ToolError as error:
                if error.code != "unavailable":
                    raise

        return eventually(attempt, tool)[0]

    def _read(self):
        try:
            super()._read()
        except ConnectionResetError:
            with self._changed:
                self._end = "the power was cut"
                self._changed.notify_all()


class BareGuest:
    """Boots with the disks in `folder`. `clients` has a Client for each of STORAGES."""

    def __init__(self, image, folder):
        self.console = folder / "console.log"
        self._disks = [VolatileDisk(folder / f"{storage}.ext4") for storage in STORAGES]
        ports = [socket.socketpair() for _ in STORAGES]

        argv = qemu_command(image, self.console, f'init=/bin/sh -- -c "{FIRST_STEPS}"')
        argv += ["-drive", f"file={folder}/programs.ext4,format=raw,if=virtio,readonly=on"]
        argv += ["-device", "virtio-serial-pci"]
        for disk, (_, far_end) in zip(self._disks, ports):
            argv += ["-drive", f"driver=nbd,server.type=fd,server.str={disk.fd},if=virtio"]
            argv += ["-chardev", f"socket,id=p{disk.fd},fd={far_end.fileno()}"]
            argv += ["-device", f"virtserialport,chardev=p{disk.fd}"]
        inherited = [disk.fd for disk in self._disks] + [far_end.fileno() for _, far_end in ports]
        self._qemu = subprocess.Popen(argv, stdin=subprocess.DEVNULL, pass_fds=inherited)

        self.clients = {}
        for storage, (port, far_end) in zip(STORAGES, ports):
            with port, far_end:
                pipes = SimpleNamespace(stdin=port.makefile("wb"), stdout=port.makefile("rb"))
            self.clients[storage] = PatientClient(pipes)

    def last_words(self):
        """Of the kernel and the daemons."""
        return self.console.read_text(errors="replace")[-6000:]

    def cut_power(self, random):
        """Loses its memory, and some of what its disks had not flushed. Returns how many blocks."""
        self._qemu.kill()
        self._qemu.wait()
        return sum(disk.cut_power(random) for disk in self._disks)
