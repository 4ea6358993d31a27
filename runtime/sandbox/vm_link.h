/* The daemon's side of runtime/vm/protocol.h. All that comes back is untrusted. */
#pragma once

#include "runtime/loop/socket.h"
#include "runtime/vm/protocol.h"

struct sandbox;

/* One request and its answer. Start with vm_call_init(), and put the fields into `request`. */
struct vm_call {
    struct list link;
    struct buf request;
    struct wire answer; /* its fields */
    int answer_fd;
    struct socket *socket; /* open until the call is freed */
    uint8_t bytes[VM_MESSAGE_MAX];
};

void vm_call_init(struct vm_call *call, enum vm_request type);
void vm_call_free(struct vm_call *call);
#define OWNED_VM_CALL CLEANUP(vm_call_free) struct vm_call

/* On a fiber. `file_fd` may be -1. It waits a little longer than paddock-vm's own `wait_ms`. */
int vm_call_run(struct vm_call *call, struct sandbox *sandbox, int file_fd, int64_t wait_ms,
                struct err *err);

/* Fails the calls that wait. Later ones fail too, while `vm.interrupts` is not 0. */
void vm_calls_abort(struct sandbox *sandbox);

/* Gives the sandbox's idle paddock-vm a guest. Its shape may be at most `shape`. */
int vm_load(struct sandbox *sandbox, int image_fd, const struct vm_limits *limits,
            const struct vm_shape *shape, struct err *err);
