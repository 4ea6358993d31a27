/* The daemon's start, which is the same after a shutdown, a crash and a reboot. */
#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/catalog.h"
#include "runtime/oci/images.h"
#include "runtime/sandbox/booted.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/memory_files.h"
#include "runtime/sandbox/memory_image.h"
#include "runtime/trace/trace.h"

/* After this, clients are served, and only those who want a late sandbox wait for it. */
#define RECOVERY_WAIT_MS 2000

/* Spares, and whatever was half made or half deleted. */
static int sweep(struct runtime *runtime, struct err *err)
{
    OWNED_BUF ids = {0};
    if (launcher_fetch(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_LIST}, &ids,
                       err) < 0)
        return -1;

    struct sandbox_id id;
    for (size_t at = 0; at + sizeof(id) <= ids.length; at += sizeof(id)) {
        memcpy(&id, ids.data + at, sizeof(id));
        struct sandbox *sandbox = registry_find_id(runtime, &id);
        if (sandbox)
            sandbox->has_leftovers = sandbox->state == SANDBOX_ARCHIVED;
        else if (!catalog_find_id(runtime, &id))
            runtime_discard(runtime, &id, 0);
    }
    catalog_sweep(runtime);
    return 0;
}

static int sweep_memories(struct runtime *runtime, struct err *err)
{
    OWNED_BUF files = {0};
    if (memory_files_list(runtime, &files, err) < 0)
        return -1;

    struct memory_file file;
    for (size_t at = 0; at + sizeof(file) <= files.length; at += sizeof(file)) {
        memcpy(&file, files.data + at, sizeof(file));
        if (!booted_adopt(runtime, &file) && !memory_image_is_held(runtime, &file.name))
            memory_file_discard(runtime, &file.name);
    }
    return 0;
}

static void recover_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct err err;
    if (sandbox_recover(sandbox, &err) < 0)
        log_line("recover %s: %s", sandbox->id.text, err.message);
}

int recovery_run(struct runtime *runtime, struct err *err)
{
    OWNED_SANDBOX_LIST all = {0};
    if (images_load(runtime, err) < 0 || catalog_load(runtime, err) < 0 ||
        record_load_all(runtime, err) < 0 || history_load_all(runtime, err) < 0 ||
        trace_start(runtime, err) < 0 || archive_start(runtime, err) < 0 ||
        registry_snapshot(runtime, &all, err) < 0)
        return -1;

    /* To those that ran, a pool that failed is a host that went down. */
    for (size_t i = 0; runtime->facts.has_lost_writes && i < all.count; i++)
        if (sandbox_is_running(all.items[i]))
            all.items[i]->boot_id[0] = '\0';

    /* All that can be known then is that none has outlived a reboot. */
    if (runtime->facts.blocker[0] != '\0') {
        for (size_t i = 0; i < all.count; i++)
            if (sandbox_is_running(all.items[i]) &&
                strcmp(all.items[i]->boot_id, runtime->facts.boot_id) != 0)
                all.items[i]->state = SANDBOX_STOPPED;
        return 0;
    }

    for (size_t i = 0; i < all.count; i++)
        runtime->has_taken_over |= sandbox_is_running(all.items[i]) &&
                                   strcmp(all.items[i]->boot_id, runtime->facts.boot_id) == 0;
    if (sweep(runtime, err) < 0 || sweep_memories(runtime, err) < 0 ||
        egress_start(runtime, err) < 0 || images_start(runtime, err) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++)
        if (sandbox_start_fiber(all.items[i], recover_main, err) < 0)
            return -1;

    /* By the end of the sleep, each of them has its lock. */
    int64_t deadline_ms = clock_monotonic_ms() + RECOVERY_WAIT_MS;
    fiber_sleep(0);
    for (size_t i = 0; i < all.count; i++)
        if (fiber_lock(&all.items[i]->lock, deadline_ms))
            fiber_unlock(&all.items[i]->lock);
    return 0;
}
