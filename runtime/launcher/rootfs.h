/* A sandbox's root filesystem, which its first process builds in a new mount namespace. */
#pragma once

#include "runtime/launcher/launcher.h"

struct rootfs {
    const struct launcher *launcher;
    const struct sandbox_id *sandbox;
    const struct image_id *image;
    const struct volume_mounts *volumes;
    const struct id_range *range;
    uint64_t memory_bytes;
    int user_namespace_fd;
    bool nests; /* see nesting.h */
    bool is_vm; /* see vm.h */
};

/* Mounts the layers, /dev, /proc and the volumes, and makes their root the working folder. */
int rootfs_build(const struct rootfs *rootfs, enum usr_access *out_usr_access, struct err *err);

/* Once in the sandbox's network namespace: adds /sys, and leaves the host's mounts behind. */
int rootfs_enter(const struct rootfs *rootfs, struct err *err);
