#include "runtime/sandbox/init_link.h"

#include <errno.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/loop/stream.h"

/* An init has nothing slow to do, so one that is this late is wedged. */
#define PATIENCE_MS 30000
#define QUEUED_MAX (256 * MIB)
/* Leaves room for the requests that init_link_tell() doesn't count. */
#define OPEN_MAX (INIT_OPEN_REQUESTS_MAX - 64)

/* It lives on the stack of the fiber that waits for it. */
struct request {
    struct list link;
    uint32_t tag;
    uint8_t reply_type; /* 0 until it is answered */
    struct buf reply;
    int fd; /* with INIT_DESCRIPTOR */
    struct fiber_queue done;
};

struct init_link {
    unsigned holders;
    struct stream *stream; /* NULL once it is closed */
    struct buf partial;    /* the start of a frame */
    struct buf fds;        /* ints, that have come ahead of their frames */
    uint32_t last_tag;
    struct list requests;
    size_t request_count;
    init_link_lost *lost;
    void *lost_context;
    bool is_still;
    unsigned standstills;
    bool is_parked;
};

/* -1 if there is none. */
static int take_descriptor(struct init_link *link)
{
    int fd = -1;
    if (link->fds.length > 0) {
        memcpy(&fd, link->fds.data, sizeof(fd));
        buf_consume(&link->fds, sizeof(fd));
    }
    return fd;
}

/* Once one is dropped the others no longer match their frames, so on_data() ends the link. */
static void on_descriptor(void *context, int fd)
{
    struct init_link *link = context;
    link->fds.failed |= link->fds.length == INIT_DESCRIPTORS_MAX * sizeof(fd);
    buf_append(&link->fds, &fd, sizeof(fd));
    if (link->fds.failed)
        fd_close(&fd);
}

static void disconnect(struct init_link *link)
{
    stream_free(TAKE(link->stream));
    while (link->fds.length > 0)
        fd_close(&(int){take_descriptor(link)});
    buf_free(&link->fds);
    list_for_each(struct request, request, &link->requests, link)
        fiber_wake_all(&request->done);
}

static void on_end(void *context, bool broken UNUSED)
{
    struct init_link *link = context;
    disconnect(link);
    if (link->lost)
        link->lost(link->lost_context);
}

/* A tag that nobody waits for is that of a withdrawn request, or of init_link_tell(). */
static bool deliver(struct init_link *link, const struct init_frame *frame)
{
    if (frame->type != INIT_OK && frame->type != INIT_ERROR && frame->type != INIT_DESCRIPTOR)
        return frame->type == INIT_HELLO;

    OWNED_FD fd = frame->type == INIT_DESCRIPTOR ? take_descriptor(link) : -1;
    list_for_each(struct request, request, &link->requests, link) {
        if (request->tag == frame->tag && request->reply_type == 0) {
            request->reply_type = frame->type;
            request->fd = fd_take(&fd);
            buf_append_span(&request->reply, frame->payload);
            fiber_wake_all(&request->done);
        }
    }
    return true;
}

static void on_data(void *context, struct span data)
{
    struct init_link *link = context;
    buf_append_span(&link->partial, data);
    bool has_lost_data = buf_take_failure(&link->partial);

    size_t used = 0;
    long length;
    struct init_frame frame;
    while ((length = init_frame_get(span_slice(buf_span(&link->partial), used, SIZE_MAX), &frame)) >
               0 &&
           deliver(link, &frame))
        used += (size_t)length;

    bool sound = length == 0 && !has_lost_data && !link->fds.failed;
    buf_consume(&link->partial, used);
    if (link->partial.length == 0)
        buf_free(&link->partial);
    if (!sound)
        on_end(link, true);
}

int init_link_new(int fd, struct init_link **out_link, struct err *err)
{
    static const struct stream_events events = {.data = on_data, .end = on_end};
    OWNED struct init_link *link = calloc(1, sizeof(*link));
    struct stream *stream;
    if (stream_new(fd, &events, link, &stream, err) < 0)
        return -1;
    if (!link) {
        stream_free(stream);
        return err_no_memory(err);
    }

    stream_on_descriptor(stream, on_descriptor);
    link->holders = 1;
    link->stream = stream;
    list_init(&link->requests);
    *out_link = TAKE(link);
    return 0;
}

void init_link_on_lost(struct init_link *link, init_link_lost *callback, void *context)
{
    link->lost = callback;
    link->lost_context = context;
}

struct init_link *init_link_hold(struct init_link *link)
{
    if (link)
        link->holders++;
    return link;
}

void init_link_release(struct init_link **link)
{
    struct init_link *released = TAKE(*link);
    if (!released || --released->holders > 0)
        return;
    disconnect(released);
    buf_free(&released->partial);
    free(released);
}

void init_link_close(struct init_link **link)
{
    if (*link)
        disconnect(*link);
    init_link_release(link);
}

bool init_link_is_open(const struct init_link *link)
{
    return link && link->stream;
}

void init_link_excuse(struct init_link *link, bool is_still)
{
    if (!link)
        return;
    link->is_still = is_still;
    link->standstills++;
}

void init_link_park(struct init_link *link)
{
    if (link)
        link->is_parked = true;
}

bool init_link_is_parked(const struct init_link *link)
{
    return link && link->is_parked;
}

static int send_request(struct init_link *link, enum init_type type, const struct buf *payload,
                        uint32_t *out_tag, struct err *err)
{
    /* Tag 0 is the greeting's. */
    link->last_tag = link->last_tag % UINT32_MAX + 1;
    *out_tag = link->last_tag;

    OWNED_BUF bytes = {0};
    init_frame_put(&bytes, &(struct init_frame){*out_tag, (uint8_t)type, buf_span(payload)});
    if (payload->failed || bytes.failed)
        return err_no_memory(err);
    stream_write(link->stream, buf_span(&bytes));
    return 0;
}

void init_link_tell(struct init_link *link, enum init_type type, uint32_t number)
{
    OWNED_BUF payload = {0};
    uint32_t tag;
    struct err ignored;
    wire_put_u32(&payload, number);
    if (init_link_is_open(link))
        send_request(link, type, &payload, &tag, &ignored);
}

static int fail_unanswered(const struct init_link *link, struct err *err)
{
    if (init_link_is_parked(link))
        return err_set(err, ERR_UNAVAILABLE,
                       "The sandbox was paused to disk meanwhile. What this call had begun goes on "
                       "when the next call resumes it, and sandbox_info then lists its process.");
    if (!init_link_is_open(link))
        return err_set(
            err, ERR_UNAVAILABLE,
            "The sandbox was stopped, rolled back or deleted meanwhile, which ended its "
            "processes. If it still exists, the next call starts it again with its files.");
    if (fiber_is_cancelled())
        return err_set(err, ERR_UNAVAILABLE, "The call was cancelled.");
    return err_set(err, ERR_UNAVAILABLE,
                   "The sandbox doesn't answer. Stop it with sandbox_control: its files are kept.");
}

static void await_reply(struct init_link *link, struct request *request, uint32_t wait_ms)
{
    fiber_queue_init(&request->done);
    list_append(&link->requests, &request->link);
    link->request_count++;
    for (bool is_excused = true; is_excused;) {
        int64_t deadline_ms = clock_monotonic_ms() + wait_ms + PATIENCE_MS;
        unsigned standstills = link->standstills;
        bool is_woken =
            (wait_ms > 0 ? fiber_wait_cancellable : fiber_wait)(&request->done, deadline_ms);
        is_excused = !is_woken && request->reply_type == 0 && init_link_is_open(link) &&
                     !(wait_ms > 0 && fiber_is_cancelled()) &&
                     (link->is_still || link->standstills != standstills);
    }
    link->request_count--;
    list_remove(&request->link);
}

static int call(struct init_link *link, enum init_type type, const struct buf *payload,
                uint32_t wait_ms, struct buf *out_reply, int *out_fd, struct err *err)
{
    if (!init_link_is_open(link))
        return fail_unanswered(link, err);
    if (payload->length > INIT_PAYLOAD_MAX)
        return err_set(err, ERR_LIMIT,
                       "The command and its environment are over 1 MB. Put the data in a file.");
    if (link->request_count >= OPEN_MAX || stream_queued_bytes(link->stream) > QUEUED_MAX)
        return err_set_retry(err, ERR_LIMIT, 1, "Too many calls are waiting on this sandbox.");

    CLEANUP(init_link_release) struct init_link *held = init_link_hold(link);
    struct request request = {.fd = -1};
    if (send_request(link, type, payload, &request.tag, err) < 0)
        return -1;
    await_reply(link, &request, wait_ms);

    OWNED_BUF reply = request.reply;
    OWNED_FD fd = request.fd;
    if (request.reply_type == 0) {
        init_link_tell(link, INIT_CANCEL, request.tag);
        return fail_unanswered(link, err);
    }
    if (reply.failed)
        return err_no_memory(err);
    if (request.reply_type == INIT_ERROR) {
        struct wire wire = wire_of(buf_span(&reply));
        return wire_get_err(&wire, err);
    }
    if (out_reply) {
        buf_free(out_reply);
        *out_reply = reply;
        reply = (struct buf){0};
    }
    if (out_fd && fd < 0) {
        errno = EMFILE;
        return err_from_errno(err, "take a connection from the sandbox");
    }
    if (out_fd)
        *out_fd = fd_take(&fd);
    return 0;
}

int init_link_call(struct init_link *link, enum init_type type, const struct buf *payload,
                   uint32_t wait_ms, struct buf *out_reply, struct err *err)
{
    return call(link, type, payload, wait_ms, out_reply, NULL, err);
}

int init_link_fetch(struct init_link *link, enum init_type type, const struct buf *payload,
                    int *out_fd, struct err *err)
{
    return call(link, type, payload, 0, NULL, out_fd, err);
}

int init_link_garbled(struct err *err)
{
    return err_set(err, ERR_INTERNAL,
                   "The sandbox's answer makes no sense. Stop it with sandbox_control: its files "
                   "are kept.");
}
