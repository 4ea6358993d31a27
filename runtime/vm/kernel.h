/*
 * What a host needs for VMs: the distribution's qemu, and the guest's kernel as `paddock setup
 * --vm` leaves it in a folder of the state folder. Everyone may read that, and it may be a link.
 */
#pragma once

#define VM_QEMU_PATH "/usr/bin/qemu-system-x86_64"

#define VM_KERNEL_FOLDER "vm-kernel"
#define VM_KERNEL_FORMAT 1

/* Two lines: the format's version, and the kernel's release, which `uname -r` shows. */
#define VM_KERNEL_RELEASE "release"
#define VM_KERNEL_IMAGE "vmlinuz"
/* A folder of uncompressed modules, which the guest loads in the order of their names. */
#define VM_KERNEL_MODULES "modules"

/* It holds these and what they depend on, but for those that are built in. */
#define VM_KERNEL_NEEDS "virtio_mmio", "virtio_console", "fuse", "nf_tables", "nft_tproxy"
