#include "runtime/init/requests.h"

#include "runtime/init/children.h"
#include "runtime/init/connection.h"
#include "runtime/init/jobs.h"
#include "runtime/init/status.h"
#include "runtime/init/waits.h"
#include "runtime/pid1/dial.h"

#define malformed(err) err_set(err, ERR_INVALID_ARGUMENT, "Init can't read the daemon's request.")

static int handle_start(const struct init_frame *frame, struct err *err)
{
    struct init_start start;
    if (init_start_get(frame->payload, &start) < 0)
        return malformed(err);
    if (children_are_ending())
        return err_set_retry(err, ERR_UNAVAILABLE, 1,
                             "The sandbox is ending all of its processes. Try again.");

    struct job *job;
    if (jobs_start(&start, &job, err) < 0)
        return -1;
    return waits_add_start(frame->tag, job, err);
}

static int handle_write(const struct init_frame *frame, struct err *err)
{
    struct init_write write;
    if (init_write_get(frame->payload, &write) < 0)
        return malformed(err);

    struct job *job;
    if (jobs_find(write.job, &job, err) < 0)
        return -1;

    /* Once the job has ended, the input tells a repeat, which succeeds, from a new write. */
    bool resizes = write.rows > 0 || write.columns > 0;
    bool only_resizes = resizes && write.data.length == 0 && !write.close;
    if ((only_resizes || (resizes && job_is_running(job))) &&
        job_resize(job, write.rows, write.columns, err) < 0)
        return -1;
    if (only_resizes) {
        connection_answer_u32(frame->tag, 0);
        return 0;
    }
    return waits_add_write(frame->tag, job, &write, err);
}

static int handle_read(const struct init_frame *frame, struct err *err)
{
    struct init_read read;
    if (init_read_get(frame->payload, &read) < 0)
        return malformed(err);

    struct job *job;
    if (jobs_find(read.job, &job, err) < 0)
        return -1;
    return waits_add_read(frame->tag, job, &read, err);
}

static int handle_kill(const struct init_frame *frame, struct err *err)
{
    struct init_kill kill;
    if (init_kill_get(frame->payload, &kill) < 0)
        return malformed(err);

    struct job *job;
    if (jobs_find(kill.job, &job, err) < 0)
        return -1;
    connection_answer_u32(frame->tag, job_signal(job, (int)kill.signal));
    return 0;
}

static int handle_release(const struct init_frame *frame, struct err *err)
{
    struct wire wire = wire_of(frame->payload);
    uint32_t number = wire_get_u32(&wire);
    if (!wire_ok(&wire))
        return malformed(err);

    struct job *job;
    if (jobs_find(number, &job, err) < 0)
        return -1;
    jobs_release(job);
    connection_answer_empty(frame->tag);
    return 0;
}

static int handle_cancel(const struct init_frame *frame, struct err *err)
{
    struct wire wire = wire_of(frame->payload);
    uint32_t tag = wire_get_u32(&wire);
    if (!wire_ok(&wire))
        return malformed(err);

    waits_cancel(tag);
    connection_answer_empty(frame->tag);
    return 0;
}

static int handle_status(const struct init_frame *frame, struct err *err)
{
    struct wire wire = wire_of(frame->payload);
    bool with_lists = wire_get_u8(&wire);
    if (!wire_ok(&wire))
        return malformed(err);

    struct init_status status;
    if (status_read(with_lists, &status, err) < 0)
        return -1;
    OWNED_BUF payload = {0};
    init_status_put(&payload, &status);
    connection_answer(frame->tag, &payload);
    return 0;
}

static int handle_pause(const struct init_frame *frame, struct err *err)
{
    struct wire wire = wire_of(frame->payload);
    uint8_t pause = wire_get_u8(&wire);
    if (!wire_ok(&wire) || pause > INIT_PAUSE_SIGNALS)
        return malformed(err);

    jobs_pause(pause);
    connection_answer_empty(frame->tag);
    return 0;
}

static int handle_end_all(const struct init_frame *frame, struct err *err)
{
    struct init_end_all end_all;
    if (init_end_all_get(frame->payload, &end_all) < 0)
        return malformed(err);

    children_end_all(&end_all);
    return waits_add_end_all(frame->tag, err);
}

static int handle_dial(const struct init_frame *frame, struct err *err)
{
    struct wire wire = wire_of(frame->payload);
    uint32_t port = wire_get_u32(&wire);
    if (port == 0 || port > UINT16_MAX)
        return malformed(err);

    int fd;
    return dial_port((uint16_t)port, &fd, err) ?: connection_answer_descriptor(frame->tag, fd, err);
}

/* A handler that returns -1 has not answered. */
static const struct {
    enum init_type type;
    int (*handle)(const struct init_frame *frame, struct err *err);
} handlers[] = {
    {INIT_START, handle_start},   {INIT_WRITE, handle_write},     {INIT_READ, handle_read},
    {INIT_KILL, handle_kill},     {INIT_RELEASE, handle_release}, {INIT_CANCEL, handle_cancel},
    {INIT_STATUS, handle_status}, {INIT_PAUSE, handle_pause},     {INIT_END_ALL, handle_end_all},
    {INIT_DIAL, handle_dial},
};

static int dispatch(const struct init_frame *frame, struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(handlers); i++)
        if (handlers[i].type == frame->type)
            return handlers[i].handle(frame, err);
    return err_set(err, ERR_UNSUPPORTED,
                   "The sandbox was started by an older Paddock, which can't do this. Stop and "
                   "start it with sandbox_control.");
}

void requests_handle(const struct init_frame *frame)
{
    struct err err;
    if (dispatch(frame, &err) < 0)
        connection_answer_error(frame->tag, &err);
}
