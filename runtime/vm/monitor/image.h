/*
 * A memory image is one sparse file:
 *
 *     the RAM | the devices' state | the file server's state | label | u32 its length | magic
 *
 * The RAM comes first, since that is where qemu maps it from. The label is in the encoding of
 * runtime/base/wire.h, and starts with the format's version.
 */
#pragma once

#include "runtime/vm/monitor/monitor.h"

#define IMAGE_VERSION 1
#define IMAGE_MAGIC "paddock-memory\n"
#define IMAGE_NAME_MAX 160

/* What an image runs on, and on nothing else. */
struct image_origin {
    char qemu[IMAGE_NAME_MAX];
    char kernel[IMAGE_NAME_MAX];
    char cpu[IMAGE_NAME_MAX];
};

struct image_label {
    struct image_origin origin;
    struct vm_shape shape;
    uint64_t ram_bytes;
    uint64_t jobs_bytes; /* what its processes use of that */
    /* Of a booted state, initramfs_digest(): a new sandbox must get this Paddock's init. Else 0. */
    uint64_t boot_digest;
    struct extent devices;
    struct extent files;
};

/* After the last of its extents. */
int image_write_label(int fd, const struct image_label *label, struct err *err);
/* ERR_CONFLICT if it is damaged, or of a later version. Its extents lie within the file. */
int image_read_label(int fd, struct image_label *out_label, struct err *err);

/* This host's kernel for guests, and its CPU. `qemu` is left empty. */
int image_find_origin(bool has_kvm, struct image_origin *out_origin, struct err *err);
/* ERR_CONFLICT, naming the first that differs. What `here` has left empty is not compared. */
int image_check_origin(const struct image_origin *saved, const struct image_origin *here,
                       struct err *err);
