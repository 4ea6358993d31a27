#include "runtime/init/files/files.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/files/job.h"
#include "runtime/init/files/path.h"

#define TRANSFER_PIPE_BYTES ((int)(512 * KIB))

static int (*const operations[])(struct files_job *job, struct err *err) = {
    [FILES_READ] = files_read,           [FILES_WRITE] = files_write,     [FILES_EDIT] = files_edit,
    [FILES_LIST] = files_list,           [FILES_SEARCH] = files_search,   [FILES_STAT] = files_stat,
    [FILES_SEND] = files_send,           [FILES_RECEIVE] = files_receive, [FILES_SYNC] = files_sync,
    [FILES_UNAPPLIED] = files_unapplied,
};

static int read_exactly(int fd, size_t length, struct buf *out, struct err *err)
{
    while (length > 0) {
        uint8_t *room = buf_reserve(out, length);
        if (!room)
            return err_no_memory(err);

        ssize_t got = TEMP_FAILURE_RETRY(read(fd, room, length));
        if (got <= 0)
            return err_set(err, ERR_UNAVAILABLE,
                           "The request was cut short, so nothing was changed. Send it again.");
        buf_commit(out, (size_t)got);
        length -= (size_t)got;
    }
    return 0;
}

int files_job_take_input(struct files_job *job, size_t max_bytes, struct buf *out, struct err *err)
{
    size_t length = MIN(job->input_bytes, max_bytes);
    job->input_bytes -= length;
    return read_exactly(job->input_fd, length, out, err);
}

int files_job_begin(struct files_job *job, const struct files_stat_reply *stat, struct err *err)
{
    OWNED_BUF reply = {0};
    OWNED_BUF framed = {0};
    files_reply_put(&reply, FILES_STAT, &(struct files_reply){.stat = *stat});
    wire_put_bytes(&framed, buf_span(&reply));
    if (reply.failed || framed.failed)
        return err_no_memory(err);

    /* Fewer turns between us and init. Where it is refused, the transfer is only slower. */
    bool sends = job->request.operation == FILES_SEND;
    fcntl(sends ? job->output_fd : job->input_fd, F_SETPIPE_SZ, TRANSFER_PIPE_BYTES);
    if (fd_write_all(job->output_fd, buf_span(&framed)) < 0)
        return err_from_errno(err, "begin the transfer");
    return 0;
}

/* After an early failure, the sender still gets to finish, and then reads the reply. */
static void discard_input(struct files_job *job)
{
    struct err ignored;
    OWNED_BUF piece = {0};
    while (job->input_bytes > 0 && files_job_take_input(job, 64 * KIB, &piece, &ignored) == 0)
        buf_truncate(&piece, 0);
}

static int receive_request(struct files_job *job, struct buf *bytes, struct err *err)
{
    if (read_exactly(job->input_fd, sizeof(uint32_t), bytes, err) < 0)
        return -1;
    struct wire header = wire_of(buf_span(bytes));
    uint32_t length = wire_get_u32(&header);
    if (length > FILES_REQUEST_MAX)
        return err_set(err, ERR_LIMIT, "The file request is too long.");

    buf_truncate(bytes, 0);
    if (read_exactly(job->input_fd, length, bytes, err) < 0 ||
        files_request_get(buf_span(bytes), &job->request, err) < 0)
        return -1;

    job->deadline_ms = clock_monotonic_ms() + job->request.time_ms;
    if (job->request.operation == FILES_WRITE)
        job->input_bytes = job->request.write.content_bytes;
    return 0;
}

static int answer(struct files_job *job, struct buf *out_reply, struct err *err)
{
    OWNED_BUF request_bytes = {0};
    OWNED_BUF path = {0};
    if (receive_request(job, &request_bytes, err) < 0 ||
        path_expand(job->request.path, &path, err) < 0)
        return -1;
    job->request.path = buf_string(&path);

    if (job->request.operation >= ARRAY_LENGTH(operations))
        return err_set(err, ERR_UNSUPPORTED, "This sandbox lacks that file operation.");
    /* First, or a change could be made and then reported as a failure. */
    if (!buf_reserve(out_reply, sizeof(job->reply)))
        return err_no_memory(err);
    if (operations[job->request.operation](job, err) < 0)
        return -1;
    files_reply_put(out_reply, job->request.operation, &job->reply);
    return job->data.failed || out_reply->failed ? err_no_memory(err) : 0;
}

int files_serve(int input_fd, int output_fd, int end_fd)
{
    struct err err;
    OWNED_BUF reply = {0};
    struct files_job job = {.input_fd = input_fd, .output_fd = output_fd};
    int result = answer(&job, &reply, &err);
    buf_free(&job.data);

    if (result < 0) {
        discard_input(&job);
        buf_free(&reply);
        files_error_put(&reply, &err);
    }
    int reply_fd = files_is_transfer(job.request.operation) ? end_fd : output_fd;
    return reply.failed ? -1 : fd_write_all(reply_fd, buf_span(&reply));
}

int files_main(void)
{
    /* A write past RLIMIT_FSIZE is then an error that can be undone and explained. */
    signal(SIGXFSZ, SIG_IGN);
    /* And once init has hung up, a draft is still removed. */
    signal(SIGPIPE, SIG_IGN);
    return files_serve(STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO) < 0 ? EXIT_FAILURE
                                                                       : EXIT_SUCCESS;
}
