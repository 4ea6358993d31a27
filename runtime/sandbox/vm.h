/* What a sandbox has only under isolation_vm. */
#pragma once

#include "runtime/sandbox/runtime.h"
#include "runtime/vm/protocol.h"

struct sandbox;

struct sandbox_vm {
    /* The record. */
    struct vm_shape shape; /* its guest's; zero until the instance has one */
    bool is_emulated;
    struct memory_image *image; /* what its next instance goes on from; or NULL */
    bool may_have_run;          /* since that was saved */

    struct vm_limits limits; /* as the guest has them; zero if that is not known */
    bool is_copy;            /* `image` is another's, and it has no record but a tombstone yet */
    struct list calls;       /* that wait for its paddock-vm */
    unsigned interrupts;     /* stops and deletions that have run out of patience */
};

static inline const char *vm_accelerator_name(bool is_emulated)
{
    return is_emulated ? "emulation" : "kvm";
}

/* On a fiber. ERR_UNSUPPORTED, with the fix, unless this host can start one now. */
int vm_check_host(struct runtime *runtime, struct err *err);

/* On a fiber: whether its paddock-vm runs, and has no guest. It waits out a save or a load. */
bool vm_is_idle(struct sandbox *sandbox);

struct vm_limits vm_limits_of(const struct limits *limits);
/* For a change of limits. */
int vm_check_fits(const struct vm_shape *shape, const struct limits *limits, struct err *err);
