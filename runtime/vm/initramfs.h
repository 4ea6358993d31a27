/* What a guest finds in its first root, which paddock-vm puts together for each boot. */
#pragma once

#define INITRAMFS_GUEST "init" /* paddock-guest, by the name that the kernel runs */
#define INITRAMFS_INIT "paddock-init"
#define INITRAMFS_MODULES "modules"
#define INITRAMFS_STEERING "steering" /* what steering_put() wrote */
#define INITRAMFS_SEED "seed"         /* for the kernel's generator */

#define GUEST_ENTROPY_BYTES 64
