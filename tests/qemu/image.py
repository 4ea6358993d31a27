"""Builds the guest's kernel and root disk from the host's own Debian release and mirrors."""

import hashlib
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

PACKAGES = """
    apparmor btrfs-progs busybox-static ca-certificates curl dbus dbus-user-session gcc git iproute2
    iptables kmod libarchive13 libbpf1 libc6-dev libcjose0 libcurl4 libexpat1 libgit2-1.5 libisal2
    libjansson4 python3-cryptography
    liblmdb0 libmnl0 libnettle8 libnftnl11 libpam-systemd libpcre2-8-0 libseccomp2 libssl3 libuv1
    libwebsockets-evlib-uv libwebsockets17 login nftables openssl procps python3 python3-jsonschema
    python3-pytest python3-websockets qemu-system-x86 sudo systemd systemd-sysv udev uidmap
    zlib1g
""".split()

# The files under test come as a tar archive on a second disk, so the root disk can be kept.
AGENT_UNIT = """
[Unit]
Wants=dev-vda.device
After=dev-vda.device systemd-logind.service systemd-user-sessions.service

[Service]
ExecStartPre=tar -xf /dev/vda -C /opt
ExecStart=python3 /opt/paddock/tests/qemu/agent.py
StandardOutput=journal+console
TasksMax=infinity

[Install]
WantedBy=multi-user.target
"""

CUSTOMIZE = """
    useradd --create-home --shell /bin/bash alice
    useradd --create-home --shell /bin/bash bob
    echo 'alice ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/alice
    echo guest > /etc/hostname
    echo '127.0.0.1 localhost guest' > /etc/hosts
    systemctl --quiet enable agent.service
    systemctl --quiet mask getty.target timers.target e2scrub_reap.service
"""


@dataclass(frozen=True)
class Image:
    kernel: Path
    disk: Path


def output(*argv, **options):
    return subprocess.run(argv, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def debian_sources():
    """The lines of a sources.list for the Debian archives that the host uses."""
    line = "deb $(REPO_URI) $(RELEASE) main"
    targets = output("apt-get", "indextargets", "--format", line, "Origin: Debian")
    return sorted(set(targets.splitlines()), key=lambda source: len(source.split()[2]))


def install_system(root, scratch):
    sources = debian_sources()
    assert sources, "apt knows no Debian archive. Run: apt-get update"
    settings = scratch / "apt.conf"
    settings.write_text(output("apt-config", "dump", "--no-empty", "Acquire"))
    # mmdebstrap mounts /proc and /sys in the new root, which the host should never see.
    output(
        *["unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=apt", "--quiet"],
        f"--include={','.join(PACKAGES)}",
        f"--aptopt={settings}",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        *[sources[0].split()[2], root, *sources],
    )
    (root / "etc/systemd/system/agent.service").write_text(AGENT_UNIT)
    output("chroot", root, "sh", "-ec", CUSTOMIZE)


def install_kernel(root, scratch):
    """Unpacks the kernel's package, puts its modules in `root`, and returns the kernel."""
    package = output("apt-cache", "depends", "linux-image-cloud-amd64").split()[2]
    output("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package, cwd=scratch)
    unpacked = scratch / "kernel"
    output("dpkg-deb", "--extract", next(scratch.glob("*.deb")), unpacked)

    modules = next(unpacked.glob("**/lib/modules/*"))
    (root / "lib/modules").mkdir(exist_ok=True)
    modules.rename(root / "lib/modules" / modules.name)
    output("chroot", root, "depmod", modules.name)
    return unpacked / "boot" / f"vmlinuz-{modules.name}"


def build(cache):
    """The Image in the folder `cache`. It is built anew whenever this file has changed."""
    folder = cache / hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:16]
    image = Image(folder / "vmlinuz", folder / "root.ext4")
    if image.disk.exists():
        return image

    for old in cache.glob("*/vmlinuz"):
        shutil.rmtree(old.parent)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as name:
        scratch = Path(name)
        root, disk = scratch / "root", scratch / "disk"
        install_system(root, scratch)
        install_kernel(root, scratch).rename(image.kernel)
        output("mkfs.ext4", "-q", "-E", "lazy_itable_init=0", "-d", root, disk, "16G")
        disk.rename(image.disk)
    return image
