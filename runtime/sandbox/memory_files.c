#include "runtime/sandbox/memory_files.h"

#include <stdio.h>

#include "runtime/base/log.h"

struct discard {
    struct runtime *runtime;
    struct memory_name name;
};

struct memory_name memory_name_new(const char *kind)
{
    struct memory_name name = {0};
    snprintf(name.text, sizeof(name.text), "%s-%s", kind,
             sandbox_id_new().text + strlen(SANDBOX_ID_PREFIX));
    return name;
}

static int ask(struct runtime *runtime, enum launcher_op op, const struct memory_name *name,
               int *out_fd, struct err *err)
{
    struct launcher_request request = {.op = op, .memories = {*name}};
    return launcher_call(runtime->launcher, &request, NULL, out_fd, err);
}

int memory_file_make(struct runtime *runtime, const struct memory_name *name, int *out_fd,
                     struct err *err)
{
    return ask(runtime, LAUNCHER_MEMORY_MAKE, name, out_fd, err);
}

int memory_file_open(struct runtime *runtime, const struct memory_name *name, int *out_fd,
                     struct err *err)
{
    return ask(runtime, LAUNCHER_MEMORY_OPEN, name, out_fd, err);
}

int memory_file_rename(struct runtime *runtime, const struct memory_name *name,
                       const struct memory_name *new_name, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_MEMORY_RENAME,
                                       .memories = {*name, *new_name}};
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

void memory_file_remove(struct runtime *runtime, const struct memory_name *name)
{
    struct err err;
    if (ask(runtime, LAUNCHER_MEMORY_REMOVE, name, NULL, &err) < 0)
        log_line("%s", err.message);
}

static void discard_main(void *context)
{
    OWNED struct discard *discard = context;
    memory_file_remove(discard->runtime, &discard->name);
    runtime_chore_end(discard->runtime);
}

void memory_file_discard(struct runtime *runtime, const struct memory_name *name)
{
    struct err ignored;
    OWNED struct discard *discard = malloc(sizeof(*discard));
    if (!discard || fiber_start(discard_main, discard, NULL, &ignored) < 0)
        return;
    runtime_chore_begin(runtime);
    *TAKE(discard) = (struct discard){runtime, *name};
}

int memory_files_list(struct runtime *runtime, struct buf *out_files, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_MEMORY_LIST};
    return launcher_fetch(runtime->launcher, &request, out_files, err);
}
