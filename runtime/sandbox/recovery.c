/* The daemon's start, which is the same after a shutdown, a crash and a reboot. */
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/sandbox/sandbox.h"

#define LIST_MAX_BYTES (256 * MIB)

/* Spares, and sandboxes that were half made or half deleted. */
static int sweep(struct runtime *runtime, struct err *err)
{
    OWNED_FD fd = -1;
    OWNED_BUF ids = {0};
    if (launcher_call(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_LIST}, NULL, &fd,
                      err) < 0)
        return -1;
    if (lseek(fd, 0, SEEK_SET) < 0 || fd_read_all(fd, LIST_MAX_BYTES, &ids) < 0)
        return err_from_errno(err, "read the list of sandboxes");

    struct sandbox_id id;
    for (size_t at = 0; at + sizeof(id) <= ids.length; at += sizeof(id)) {
        memcpy(&id, ids.data + at, sizeof(id));
        if (!registry_has(runtime, &id))
            runtime_discard(runtime, &id);
    }
    return 0;
}

int recovery_run(struct runtime *runtime, struct err *err)
{
    OWNED_SANDBOX_LIST all = {0};
    if (record_load_all(runtime, err) < 0 || registry_snapshot(runtime, &all, err) < 0)
        return -1;

    /* Nothing can be looked at or touched, so the records stay as they are for a better day. */
    if (runtime->facts.blocker[0] != '\0') {
        for (size_t i = 0; i < all.count; i++)
            all.items[i]->state = SANDBOX_STOPPED;
        return 0;
    }

    if (sweep(runtime, err) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++)
        if (sandbox_recover(all.items[i], err) < 0)
            log_line("recover %s: %s", all.items[i]->id.text, err->message);
    return 0;
}
