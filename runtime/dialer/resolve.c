#include "runtime/dialer/resolve.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>

#include "runtime/loop/fiber.h"

#define THREADS_TEXT "64"
#define THREADS_PER_SANDBOX 8
/* The threads past these are for sandboxes that have none. */
#define THREADS_SHARED 48

/* All who want a name at the same time share one look-up, which may outlast them all. */
struct look_up {
    struct list link; /* until it is done */
    uv_work_t work;
    struct sandbox_id asker;
    struct host_name name;
    struct fiber_queue waiting;
    unsigned references;

    /* The thread's, until it is done. */
    int result;
    int errnum;
    struct address_list addresses;
};

static struct list running = {&running, &running};
static struct fiber_queue waiting_for_thread = {
    {&waiting_for_thread.waiting, &waiting_for_thread.waiting}};

int resolve_open(struct err *err)
{
    /* libuv starts them at the first look-up. */
    if (setenv("UV_THREADPOOL_SIZE", THREADS_TEXT, 1) < 0)
        return err_no_memory(err);
    return 0;
}

static const struct addrinfo *next_of_kind(const struct addrinfo *item, int family, bool same)
{
    while (item && (item->ai_family == family) != same)
        item = item->ai_next;
    return item;
}

/* The families take turns, so that one that doesn't work costs one delay (RFC 8305, 4). */
static void interleave(const struct addrinfo *all, struct address_list *out)
{
    const struct addrinfo *next[2] = {all, all};
    for (size_t turn = 0; (next[0] || next[1]) && out->count < RESOLVE_ADDRESSES_MAX; turn ^= 1) {
        const struct addrinfo *item = next_of_kind(next[turn], all->ai_family, turn == 0);
        next[turn] = item ? item->ai_next : NULL;
        if (item && address_from_socket(item->ai_addr, &out->items[out->count], NULL) == 0)
            out->count++;
    }
}

/* uv_getaddrinfo() would use only half of the threads. */
static void on_thread(uv_work_t *work)
{
    struct look_up *look_up = CONTAINER_OF(work, struct look_up, work);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *all;
    errno = 0;
    look_up->result = getaddrinfo(look_up->name.text, NULL, &hints, &all);
    look_up->errnum = errno;
    if (look_up->result != 0)
        return;
    interleave(all, &look_up->addresses);
    freeaddrinfo(all);
    if (look_up->addresses.count == 0)
        look_up->result = EAI_NODATA;
}

static void release(struct look_up **look_up)
{
    if (*look_up && --(*look_up)->references == 0)
        free(*look_up);
}

static void on_done(uv_work_t *work, int status UNUSED)
{
    struct look_up *look_up = CONTAINER_OF(work, struct look_up, work);
    list_remove(&look_up->link);
    fiber_wake_all(&look_up->waiting);
    fiber_wake_all(&waiting_for_thread);
    release(&look_up);
}

static struct look_up *start(const struct sandbox_id *asker, const char *name)
{
    struct look_up *look_up = calloc(1, sizeof(*look_up));
    if (!look_up)
        return NULL;
    look_up->asker = *asker;
    snprintf(look_up->name.text, sizeof(look_up->name.text), "%s", name);
    look_up->references = 1;
    fiber_queue_init(&look_up->waiting);
    list_append(&running, &look_up->link);
    uv_queue_work(uv_default_loop(), &look_up->work, on_thread, on_done);
    return look_up;
}

static int join(const struct sandbox_id *asker, const char *name, int64_t deadline_ms,
                struct look_up **out_look_up, struct err *err)
{
    struct look_up *found = NULL;
    for (;;) {
        size_t count = 0;
        size_t own_count = 0;
        list_for_each(struct look_up, other, &running, link) {
            count++;
            own_count += strcmp(other->asker.text, asker->text) == 0;
            if (strcmp(other->name.text, name) == 0)
                found = other;
        }
        if (found || own_count < (count < THREADS_SHARED ? THREADS_PER_SANDBOX : 1))
            break;
        if (!fiber_wait_cancellable(&waiting_for_thread, deadline_ms))
            return err_set(err, ERR_LIMIT,
                           "The host's resolver is still busy with the sandbox's other names.");
    }
    if (!found && !(found = start(asker, name)))
        return err_no_memory(err);
    found->references++;
    *out_look_up = found;
    return 0;
}

int resolve(const struct sandbox_id *asker, const char *name, int64_t deadline_ms,
            struct address_list *out_addresses, struct err *err)
{
    CLEANUP(release) struct look_up *look_up = NULL;
    if (join(asker, name, deadline_ms, &look_up, err) < 0)
        return -1;
    if (!fiber_wait_cancellable(&look_up->waiting, deadline_ms))
        return err_set(err, ERR_UNAVAILABLE, "The host's resolver gave no answer for %s in time.",
                       name);
    /* Whatever the result says: glibc may take a file that it can't open for a missing name. */
    errno = look_up->errnum;
    if (look_up->result != 0 && errno == EMFILE)
        return err_from_errno(err, "The host can't resolve %s", name);
    if (look_up->result != 0)
        return err_set(err, ERR_UNAVAILABLE, "The host can't resolve %s: %s.", name,
                       gai_strerror(look_up->result));
    *out_addresses = look_up->addresses;
    return 0;
}
