#include "runtime/init/files/outflow.h"

#include <errno.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "runtime/init/files/path.h"

#define GATHERED_BYTES (64 * KIB)
#define SENDFILE_MAX_BYTES (16 * MIB)

void outflow_free(struct outflow *outflow)
{
    buf_free(&outflow->pending);
}

int outflow_flush(struct outflow *outflow, struct err *err)
{
    if (outflow->pending.failed)
        return err_no_memory(err);
    if (fd_write_all(outflow->fd, buf_span(&outflow->pending)) < 0)
        return err_from_errno(err, "send");
    buf_truncate(&outflow->pending, 0);
    return 0;
}

int outflow_flush_if_full(struct outflow *outflow, struct err *err)
{
    bool is_due = outflow->pending.failed || outflow->pending.length >= GATHERED_BYTES;
    return is_due ? outflow_flush(outflow, err) : 0;
}

int outflow_pad(struct outflow *outflow, uint64_t length, struct err *err)
{
    static const uint8_t zeros[512];
    while (length > 0) {
        size_t piece = MIN(length, sizeof(zeros));
        buf_append(&outflow->pending, zeros, piece);
        length -= piece;
        if (outflow_flush_if_full(outflow, err) < 0)
            return -1;
    }
    return 0;
}

int outflow_copy(struct outflow *outflow, int fd, const char *path, uint64_t length,
                 uint64_t *out_copied, struct err *err)
{
    uint64_t left = length;
    if (left >= GATHERED_BYTES && outflow_flush(outflow, err) < 0)
        return -1;
    /* Not every file system can. Whatever stops it, the plain way finds again, or gets past. */
    while (left >= GATHERED_BYTES) {
        ssize_t sent = sendfile(outflow->fd, fd, NULL, MIN(left, SENDFILE_MAX_BYTES));
        if (sent <= 0)
            break;
        left -= (uint64_t)sent;
    }

    while (left > 0) {
        size_t wanted = MIN(left, GATHERED_BYTES);
        uint8_t *room = buf_reserve(&outflow->pending, wanted);
        if (!room)
            return err_no_memory(err);
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, room, wanted));
        if (got < 0)
            return path_explain(path, "read", errno, err);
        if (got == 0)
            break;
        buf_commit(&outflow->pending, (size_t)got);
        left -= (uint64_t)got;
        if (outflow_flush_if_full(outflow, err) < 0)
            return -1;
    }
    *out_copied = length - left;
    outflow->file_bytes += *out_copied;
    return 0;
}
