#include "runtime/sandbox/vm_link.h"

#include <errno.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/sandbox/sandbox.h"

/* So that paddock-vm's own account of a guest that hangs comes first. */
#define SLACK_MS 3000

void vm_call_init(struct vm_call *call, enum vm_request type)
{
    *call = (struct vm_call){.answer_fd = -1};
    wire_put_u8(&call->request, (uint8_t)type);
}

void vm_call_free(struct vm_call *call)
{
    buf_free(&call->request);
    fd_close(&call->answer_fd);
    socket_close(&call->socket);
}

static int fail_unanswered(bool is_late, struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE, "%s",
                   is_late ? "The VM doesn't answer. Stop it with sandbox_control: its files are "
                             "kept."
                           : "The VM has ended. If the sandbox still exists, the next call starts "
                             "it again with its files.");
}

static int receive(struct vm_call *call, int64_t deadline_ms, struct err *err)
{
    ssize_t length;
    while ((length = fd_receive(socket_fd(call->socket), call->bytes, sizeof(call->bytes),
                                &call->answer_fd, 1)) < 0 &&
           errno == EAGAIN)
        if (socket_await_readable(call->socket, deadline_ms) < 0)
            return fail_unanswered(errno == ETIMEDOUT, err);
    if (length < 0 && errno == EMFILE)
        return err_from_errno(err, "take the VM's answer");
    if (length <= 0)
        return length < 0 && errno == EMSGSIZE ? init_link_garbled(err)
                                               : fail_unanswered(false, err);

    call->answer = wire_of(span_of(call->bytes, (size_t)length));
    return wire_get_u8(&call->answer) == 0 ? 0 : wire_get_err(&call->answer, err);
}

int vm_call_run(struct vm_call *call, struct sandbox *sandbox, int file_fd, int64_t wait_ms,
                struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_VM_ATTACH, .sandbox = sandbox->id};
    OWNED_FD fd = -1;
    if (call->request.failed)
        return err_no_memory(err);
    if (launcher_call(sandbox->runtime->launcher, &request, NULL, &fd, err) < 0)
        return err->code == ERR_NOT_FOUND ? fail_unanswered(false, err) : -1;
    if (sandbox->vm.interrupts > 0 || fd_set_nonblocking(fd) < 0 ||
        fd_send(fd, buf_span(&call->request), &file_fd, file_fd >= 0) < 0)
        return fail_unanswered(false, err);
    if (socket_new(fd_take(&fd), &call->socket, err) < 0)
        return -1;

    list_append(&sandbox->vm.calls, &call->link);
    int result = receive(call, clock_monotonic_ms() + wait_ms + SLACK_MS, err);
    list_remove(&call->link);
    return result;
}

void vm_calls_abort(struct sandbox *sandbox)
{
    list_for_each(struct vm_call, call, &sandbox->vm.calls, link)
        socket_abort(call->socket);
}

int vm_load(struct sandbox *sandbox, int image_fd, const struct vm_limits *limits,
            const struct vm_shape *shape, struct err *err)
{
    OWNED_VM_CALL call;
    vm_call_init(&call, VM_LOAD);
    wire_put_string(&call.request, sandbox->id.text);
    vm_limits_put(&call.request, limits);
    if (vm_call_run(&call, sandbox, image_fd, VM_BOOT_WAIT_MS, err) < 0)
        return -1;

    struct vm_shape real = vm_shape_get(&call.answer);
    if (!wire_ok(&call.answer) || real.memory_mb > shape->memory_mb || real.cpus > shape->cpus)
        return init_link_garbled(err);
    sandbox->vm.shape = real;
    sandbox->vm.limits = *limits;
    return 0;
}
