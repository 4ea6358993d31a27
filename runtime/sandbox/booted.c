#include "runtime/sandbox/booted.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/sandbox/memory_files.h"
#include "runtime/sandbox/vm_link.h"

#define PREFIX "booted-"
#define STATES_KEPT 6

struct booted {
    struct list link;
    struct memory_name name;
    int64_t used_ms; /* since the epoch */
    unsigned users;
    unsigned boots;
    struct fiber_lock lock; /* held while its file is made or removed */
};

static struct booted *find_or_add(struct runtime *runtime, const struct memory_name *name)
{
    list_for_each(struct booted, state, &runtime->booted, link)
        if (strcmp(state->name.text, name->text) == 0)
            return state;
    struct booted *state = calloc(1, sizeof(*state));
    if (!state)
        return NULL;
    state->name = *name;
    fiber_lock_init(&state->lock);
    list_append(&runtime->booted, &state->link);
    return state;
}

bool booted_adopt(struct runtime *runtime, const struct memory_file *file)
{
    struct booted *state = span_starts_with(span_of_string(file->name.text), PREFIX)
                               ? find_or_add(runtime, &file->name)
                               : NULL;
    if (state)
        state->used_ms = file->modified_ms;
    return state != NULL;
}

/* NULL unless there are too many. */
static struct booted *find_surplus(struct runtime *runtime)
{
    struct booted *stalest = NULL;
    size_t count = 0;
    list_for_each(struct booted, state, &runtime->booted, link) {
        count++;
        if (state->users == 0 && (!stalest || state->used_ms < stalest->used_ms))
            stalest = state;
    }
    return count > STATES_KEPT ? stalest : NULL;
}

/* VMs that run from a state keep its inode. */
static void prune(struct runtime *runtime)
{
    for (struct booted *state; (state = find_surplus(runtime));) {
        state->users++;
        fiber_lock(&state->lock, FIBER_FOREVER);
        memory_file_remove(runtime, &state->name);
        fiber_unlock(&state->lock);
        if (--state->users > 0)
            return;
        list_remove(&state->link);
        free(state);
    }
}

static int boot_into(struct sandbox *sandbox, const struct memory_name *name,
                     const struct vm_shape *shape, struct err *err)
{
    OWNED_FD fd = -1;
    OWNED_VM_CALL call;
    vm_call_init(&call, VM_BOOT);
    vm_shape_put(&call.request, shape);
    return memory_file_make(sandbox->runtime, name, &fd, err)
               ?: vm_call_run(&call, sandbox, fd, VM_BOOT_WAIT_MS, err);
}

static int boot(struct sandbox *sandbox, struct booted *state, const struct vm_shape *shape,
                struct err *err)
{
    struct memory_name draft = memory_name_new("draft");
    if (boot_into(sandbox, &draft, shape, err) < 0 ||
        memory_file_rename(sandbox->runtime, &draft, &state->name, err) < 0) {
        memory_file_discard(sandbox->runtime, &draft);
        return err_wrap(err, "boot the VM");
    }
    state->boots++;
    return 0;
}

/* `boots` is the state's from before it was found wanting. */
static int boot_once(struct sandbox *sandbox, struct booted *state, unsigned boots,
                     const struct vm_shape *shape, struct err *err)
{
    /* Each holder has a deadline. This only ends the wait of a sandbox that is to go. */
    while (!fiber_lock(&state->lock, clock_monotonic_ms() + 500))
        if (sandbox->vm.interrupts > 0)
            return err_set(err, ERR_UNAVAILABLE, "The sandbox was stopped before its VM ran.");
    int result = state->boots == boots ? boot(sandbox, state, shape, err) : 0;
    fiber_unlock(&state->lock);
    return result;
}

/* ERR_CONFLICT if there is none that is of use. */
static int load(struct sandbox *sandbox, const struct booted *state, const struct vm_limits *limits,
                struct err *err)
{
    struct vm_shape shape = vm_shape_for(limits);
    OWNED_FD fd = -1;
    if (memory_file_open(sandbox->runtime, &state->name, &fd, err) == 0)
        return vm_load(sandbox, fd, limits, &shape, err);
    if (err->errnum == ENOENT)
        err->code = ERR_CONFLICT;
    return -1;
}

int booted_load(struct sandbox *sandbox, const struct vm_limits *limits, struct err *err)
{
    struct vm_shape shape = vm_shape_for(limits);
    struct memory_name name = {0};
    snprintf(name.text, sizeof(name.text), PREFIX "%" PRIu64 "-%u-%s", shape.memory_mb, shape.cpus,
             vm_accelerator_name(sandbox->vm.is_emulated));
    struct booted *state = find_or_add(sandbox->runtime, &name);
    if (!state)
        return err_no_memory(err);

    state->users++;
    state->used_ms = clock_wall_ms();
    unsigned boots = state->boots;
    int result = load(sandbox, state, limits, err);
    if (result < 0 && err->code == ERR_CONFLICT)
        result = boot_once(sandbox, state, boots, &shape, err) ?: load(sandbox, state, limits, err);
    state->users--;
    prune(sandbox->runtime);
    return result;
}
