/*
 * The memory of a VM, saved to a file. It goes with exactly the files that the VM had then.
 *
 * It never changes, so a paused sandbox, snapshots and new copies share one by reference. Its file
 * goes with the last of those, and a new daemon removes the files that no record names.
 */
#pragma once

#include "runtime/sandbox/sandbox.h"
#include "runtime/sandbox/vm_link.h"

struct memory_image {
    /* What its holders' records have. */
    struct memory_name name;
    struct vm_shape shape;
    uint64_t size_bytes;
    char owner[SANDBOX_OWNER_MAX + 1];

    struct runtime *runtime;
    struct list link;
    unsigned holders;
};

/* Both accept NULL, and neither waits. */
struct memory_image *memory_image_hold(struct memory_image *image);
void memory_image_release(struct memory_image **image);
#define OWNED_MEMORY_IMAGE CLEANUP(memory_image_release) struct memory_image

/* NULL for NULL. */
json_t *memory_image_encode(const struct memory_image *image);
/* A reference, which is NULL if `record` is. */
int memory_image_decode(struct runtime *runtime, const json_t *record,
                        struct memory_image **out_image);
bool memory_image_is_held(struct runtime *runtime, const struct memory_name *name);

/* Whether a sandbox with those limits can go on from it. */
bool memory_image_fits(const struct memory_image *image, const struct limits *limits);

/* A save, and the time after it in which the guest and its files stand still. Start with zeroes. */
struct memory_save {
    struct memory_image *image;
    struct init_link *init;
    struct vm_call call;
};

/*
 * On a fiber, with the sandbox's lock and its history held. With `is_lasting`, the image outlasts a
 * crash of the host.
 */
int memory_save_begin(struct memory_save *save, struct sandbox *sandbox,
                      const struct policy *policy, bool is_lasting, struct err *err);
/* Lets the guest go on, and releases the image. Safe to repeat, and needed after a failure too. */
void memory_save_end(struct memory_save *save);
#define OWNED_MEMORY_SAVE CLEANUP(memory_save_end) struct memory_save

/* The longest that a save of that shape may take. */
int64_t memory_save_wait_ms(const struct vm_shape *shape);
