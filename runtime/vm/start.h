/*
 * How the launcher starts paddock-vm: as it would init, but in a root that has only these, the
 * host's /usr, /proc and a few devices. All of it is read-only, but for /dev and the sandbox's
 * files.
 */
#pragma once

#include "runtime/init/protocol.h"

#define VM_GUEST_PROGRAM "paddock-guest"
#define VM_PRELOAD_LIBRARY "paddock-vm-preload.so"

/* Has VM_PROGRAM, paddock-init and the two above. */
#define VM_ROOT_PROGRAMS "/programs"
#define VM_ROOT_KERNEL "/kernel" /* see kernel.h */
/* It takes a capability to enter the first, which qemu lacks. */
#define VM_ROOT_VAULT "/vault"
#define VM_ROOT_FILES VM_ROOT_VAULT "/files"
#define VM_ROOT_BLANK "/blank" /* stands in for the files while a guest boots */

/* After init's. */
enum vm_fd {
    VM_FD_CONTROL = INIT_FD_COUNT, /* listens: see protocol.h */
    VM_FD_STEERING,                /* a file with what steering_put() wrote */
    VM_FD_KVM,                     /* /dev/kvm; closed under emulation */
    VM_FD_COUNT
};
