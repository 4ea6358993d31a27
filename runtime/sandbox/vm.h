/* What a sandbox has only under isolation_vm. */
#pragma once

#include "runtime/sandbox/runtime.h"
#include "runtime/vm/protocol.h"

struct sandbox_vm {
    /* The record. */
    struct vm_shape shape; /* its guest's; zero until the instance has one */
    bool is_emulated;

    struct vm_limits limits; /* as the guest has them; zero if that is not known */
    bool is_unwanted;        /* a stop or a deletion waits for the lock */
};

static inline const char *vm_accelerator_name(bool is_emulated)
{
    return is_emulated ? "emulation" : "kvm";
}

/* On a fiber. ERR_UNSUPPORTED, with the fix, unless this host can start one now. */
int vm_check_host(struct runtime *runtime, struct err *err);

struct vm_limits vm_limits_of(const struct limits *limits);
