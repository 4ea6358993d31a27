#include "runtime/init/capture.h"

#include <errno.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/protocol.h"

#define LOSSLESS_MEMORY_MAX (32 * MIB)
/* The most that a pipe can hold. A process that goes on writing must not prolong a drain. */
#define DRAIN_MAX_BYTES (1 * MIB)

bool capture_is_full(const struct capture *capture)
{
    return capture->lossless &&
           tape_cursor(capture->log.end) - capture->acknowledged >= capture->window_bytes;
}

bool capture_is_open(const struct capture *capture)
{
    return capture->sources[STREAM_OUT].watch.fd >= 0 || capture->sources[STREAM_ERR].watch.fd >= 0;
}

static int update_watches(struct capture *capture)
{
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
        if (watch_set(&capture->sources[stream].watch, capture_is_full(capture) ? 0 : EPOLLIN) < 0)
            return -1;
    return 0;
}

/* Returns how many bytes it read. */
static size_t read_some(struct capture_source *source)
{
    static uint8_t chunk[SPOOL_BLOCK_BYTES];
    if (source->watch.fd < 0)
        return 0;

    /* A terminal ends with EIO. */
    ssize_t length = read(source->watch.fd, chunk, sizeof(chunk));
    if (length <= 0) {
        if (length == 0 || errno != EAGAIN)
            watch_close(&source->watch);
        return 0;
    }

    struct tape *log = &source->capture->log;
    size_t stored = tape_append(log, source->stream, span_of(chunk, (size_t)length));
    tape_skip(log, source->stream, (size_t)length - stored);
    while (log->kept_bytes > INIT_OUTPUT_MAX && tape_shed(log))
        continue;
    return (size_t)length;
}

static void on_source_ready(struct watch *watch)
{
    struct capture_source *source = CONTAINER_OF(watch, struct capture_source, watch);
    read_some(source);
    update_watches(source->capture);
}

int capture_open(struct capture *capture, struct spool *spool, int fds[STREAM_COUNT], bool lossless)
{
    /* Enough to fill any read. */
    *capture = (struct capture){.lossless = lossless, .window_bytes = INIT_CHUNK_MAX};
    tape_init(&capture->log, spool, lossless ? LOSSLESS_MEMORY_MAX : 0);
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
        capture->sources[stream] = (struct capture_source){
            watch_of(fd_take(&fds[stream]), on_source_ready), capture, stream};
    return update_watches(capture);
}

void capture_close(struct capture *capture)
{
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
        watch_close(&capture->sources[stream].watch);
}

void capture_free(struct capture *capture)
{
    capture_close(capture);
    tape_clear(&capture->log);
}

void capture_drain(struct capture *capture)
{
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++) {
        size_t total = 0;
        size_t length;
        do {
            length = read_some(&capture->sources[stream]);
            total += length;
        } while (length > 0 && total < DRAIN_MAX_BYTES);
    }
    update_watches(capture);
}

void capture_acknowledge(struct capture *capture, uint64_t cursor)
{
    if (!capture->lossless)
        return;
    capture->acknowledged = MAX(capture->acknowledged, cursor);
    /* Short output stays, so that a repeated request finds all of it. */
    if (tape_cursor(capture->log.end) > TAPE_SMALL_BYTES)
        tape_drop_before(&capture->log, capture->acknowledged);
    update_watches(capture);
}
