"""
`paddock setup --vm` on made-up kernels, which need no qemu. It runs as a user, so that it installs
nothing on the host. tests/vm/ runs on what it makes of the distribution's kernel.
"""

import fcntl
import gzip
import lzma
import os
import platform
import shutil
import struct
import subprocess

import pytest
from harness import require
from harness.vms import QEMU

pytestmark = pytest.mark.modes("rootless")

RELEASE = "6.99.0-1-made-up"
MODULES = {
    "virtio_ring": [],
    "virtio_mmio": ["depends=virtio,virtio_ring"],
    "virtio_console": ["depends=virtio_ring,virtio"],
    "crc32c-intel": [],
    "crc32c_generic": [],
    "libcrc32c": ["softdep=pre: crc32c missing post: late-one", "depends="],
    "late_one": ["depends=libcrc32c"],
    "nf_tables": ["depends=libcrc32c"],
    "nf-defrag": [],
    "nft_tproxy": ["depends=nf_tables,nf-defrag"],
    "unrelated": [],
}
BUILT_IN = "kernel/drivers/virtio/virtio.ko\nkernel/fs/fuse/fuse.ko\n"
LOAD_ORDER = """
    01-virtio_ring.ko 02-virtio_mmio.ko 03-virtio_console.ko 04-crc32c_generic.ko 05-libcrc32c.ko
    06-late_one.ko 07-nf_tables.ko 08-nf_defrag.ko 09-nft_tproxy.ko
""".split()

# Ubuntu's layout, in which the modules have a package of their own.
APT_CACHE = f"""#!/bin/sh
case $2 in
linux-image-virtual) echo "$2\n  Depends: linux-image-{RELEASE}" ;;
linux-image-{RELEASE}) echo "$2\n  Depends: kmod\n  Depends: linux-modules-{RELEASE}" ;;
*) exit 100 ;;
esac
"""
APT_GET = """#!/bin/sh
while [ "$1" != download ]; do shift; done; shift
for name; do echo "$name" >> "$HOME/downloads"; cp "$HOME/$name.deb" . || exit; done
"""


def image(release):
    """As much of a bzImage as names its release."""
    header = bytes(514) + b"HdrS" + bytes(8) + struct.pack("<H", 512)
    return header.ljust(1024, b"\0") + f"{release} (builder) #1 SMP\0".encode()


def module(name, release=RELEASE):
    lines = [*MODULES[name], f"name={name}", f"vermagic={release} SMP mod_unload "]
    return b"\x7fELF\xff" + "".join(f"{line}\0" for line in lines).encode()


def zstd(data):
    require(shutil.which("zstd"), "zstd")
    return subprocess.run(["zstd"], input=data, stdout=subprocess.PIPE, check=True).stdout


PACKERS = {"": bytes, ".xz": lzma.compress, ".gz": gzip.compress, ".zst": zstd}


class Kernel:
    def __init__(self, instance, release=RELEASE, suffix=""):
        self.root = instance.work / release
        self.image = self.root / "boot" / f"vmlinuz-{release}"
        self.modules = self.root / "lib/modules" / release
        self.flags = ["--kernel", self.image, "--modules", self.modules]
        self.image.parent.mkdir(parents=True)
        self.image.write_bytes(image(release))
        (self.modules / "kernel").mkdir(parents=True)
        (self.modules / "modules.builtin").write_text(BUILT_IN)
        for name in MODULES:
            path = self.modules / "kernel" / f"{name}.ko{suffix}"
            path.write_bytes(PACKERS[suffix](module(name, release)))


@pytest.fixture
def instance(new_instance):
    require(platform.machine() == "x86_64", "an x86-64 host", expected=True)
    return new_instance()


def set_up(instance, *flags, **options):
    """What a run says that prepares the kernel. A host without qemu fails after that."""
    done = instance.run("setup", "--vm", *flags, **options)
    if QEMU.exists():
        assert (done.returncode, done.stderr) == (0, "")
        assert "/dev/kvm" in done.stdout
    else:
        assert done.returncode == 1 and "VMs also need" in done.stderr
    return done.stdout


def state(instance):
    """Tells every file from one that took its place."""
    files = [instance.home / "vm-kernel", *instance.home.glob("vm-kernel*/**/*")]
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in files}


@pytest.mark.parametrize("suffix", PACKERS)
def test_only_the_needed_modules_are_copied_plain_and_in_load_order(instance, suffix):
    kernel = Kernel(instance, suffix=suffix)
    set_up(instance, *kernel.flags, umask=0o077)

    folder = instance.home / "vm-kernel"
    assert (folder / "release").read_text() == f"1\n{RELEASE}\n"
    assert (folder / "vmlinuz").read_bytes() == image(RELEASE)
    assert sorted(os.listdir(folder / "modules")) == LOAD_ORDER
    assert (folder / "modules" / LOAD_ORDER[-1]).read_bytes() == module("nft_tproxy")
    assert all(path.stat().st_mode & 0o444 == 0o444 for path in state(instance))
    assert sorted(os.listdir(instance.home)) == ["config.json", "policies", "vm-kernel"]


def test_a_repeat_changes_nothing_but_mends_damage_and_a_new_release_is_announced(instance):
    kernel = Kernel(instance)
    assert "refused. The files" not in set_up(instance, *kernel.flags)
    before = state(instance)
    assert "already" in set_up(instance, *kernel.flags)
    assert state(instance) == before

    (instance.home / "vm-kernel/modules" / LOAD_ORDER[0]).unlink()
    assert "refused. The files" not in set_up(instance, *kernel.flags)
    assert state(instance).keys() == before.keys()

    said = set_up(instance, *Kernel(instance, "6.99.0-2-made-up").flags)
    assert f"saved under the kernel {RELEASE}" in said and "refused. The files" in said
    assert (instance.home / "vm-kernel/release").read_text() == "1\n6.99.0-2-made-up\n"
    assert state(instance).keys() == before.keys()


def test_the_distributions_packages_are_downloaded_once(instance):
    require(shutil.which("dpkg-deb"), "dpkg-deb", expected=True)
    kernel = Kernel(instance, suffix=".xz")
    for name, top in (("image", "boot"), ("modules", "lib")):
        package = instance.work / f"linux-{name}-{RELEASE}"
        (package / "DEBIAN").mkdir(parents=True)
        (kernel.root / top).rename(package / top)
        fields = f"Package: {package.name}\nVersion: 1\nArchitecture: all\n"
        (package / "DEBIAN/control").write_text(fields)
        subprocess.run(["dpkg-deb", "--build", package], check=True, capture_output=True)
    for name, script in (("apt-cache", APT_CACHE), ("apt-get", APT_GET)):
        instance.write(name, script).chmod(0o755)

    env = {"PATH": f"{instance.work}:/usr/bin", "TMPDIR": str(instance.work)}
    assert "Downloading" in set_up(instance, env=env)
    assert "already" in set_up(instance, env=env)
    downloads = (instance.work / "downloads").read_text().split()
    assert downloads == [f"linux-image-{RELEASE}", f"linux-modules-{RELEASE}"]
    assert sorted(os.listdir(instance.home / "vm-kernel/modules")) == LOAD_ORDER
    assert not list(instance.work.glob("paddock-setup.*"))

    assert instance.run("setup", "--vm", "--undo").returncode == 0
    (instance.work / f"linux-modules-{RELEASE}.deb").unlink()
    done = instance.run("setup", "--vm", env=env)
    assert done.returncode == 1 and "sudo apt-get update" in done.stderr


def test_a_bad_kernel_is_named_and_the_old_one_stays(instance):
    set_up(instance, *Kernel(instance, "6.1.0").flags)
    before = state(instance)
    kernel = Kernel(instance)

    def assert_refused(words, flags=kernel.flags):
        done = instance.run("setup", "--vm", *flags)
        assert done.returncode == 1 and words in done.stderr, done.stderr
        assert state(instance) == before

    assert_refused("nowhere is not a file", ["--kernel", "nowhere"])
    assert_refused("not a Linux kernel", ["--kernel", instance.write("empty", "")])
    assert_refused("not a Linux kernel", ["--kernel", instance.write("odd", image("6/../x"))])
    assert_refused(f"no /lib/modules/{RELEASE}", ["--kernel", kernel.image])
    assert_refused(f"no /boot/vmlinuz-{RELEASE}", ["--modules", kernel.modules])
    assert_refused("nowhere is not a folder", ["--kernel", kernel.image, "--modules", "nowhere"])

    path = kernel.modules / "kernel/nf-defrag.ko"
    path.write_bytes(module("nf-defrag", "6.1.0"))
    assert_refused("nf-defrag.ko is for the kernel 6.1.0")
    path.write_text("words")
    assert_refused("nf-defrag.ko is not a kernel module")
    path = path.rename(path.with_suffix(".ko.xz"))
    assert_refused("Could not decompress")
    path.unlink()
    assert_refused("has no module nf_defrag")
    kernel.image.chmod(0)
    assert_refused("may not read")


@pytest.mark.parametrize(
    "flags",
    ["--kernel=x", "--vm --no-start", "--vm --package", "--vm --undo --kernel=x", "--vm --kernel="],
)
def test_a_flag_that_does_not_fit_is_refused(instance, flags):
    done = instance.run("setup", *flags.split())
    assert done.returncode != 0 and flags.split()[-1].split("=")[0] in done.stderr
    assert not (instance.home / "vm-kernel").exists()


def test_two_runs_do_not_meet(instance):
    folder = os.open(instance.home, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    done = instance.run("setup", "--vm", *Kernel(instance).flags)
    os.close(folder)
    assert done.returncode == 1 and "Another" in done.stderr


def test_undo_removes_the_kernel_and_of_a_link_only_the_link(instance):
    set_up(instance, *Kernel(instance).flags)
    kept = (instance.home / "vm-kernel").rename(instance.work / "kept")
    (instance.home / "vm-kernel").symlink_to(kept)
    assert "Removed" in instance.run("setup", "--vm", "--undo").stdout
    assert sorted(os.listdir(instance.home)) == ["config.json", "policies"]
    assert sorted(os.listdir(kept / "modules")) == LOAD_ORDER
    assert instance.run("setup", "--vm", "--undo").returncode == 0
