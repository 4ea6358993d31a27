/* file_write: streams the content into a draft, so that its size costs no memory. */
#include <fcntl.h>

#include "runtime/init/files/draft.h"
#include "runtime/init/files/job.h"
#include "runtime/init/files/reader.h"

#define PIECE_BYTES (64 * KIB)

/* Judges by both ends, so that appending to a long log stays cheap. */
static enum charset charset_of(const struct target *target)
{
    OWNED_FD fd = openat(target->folder_fd, target->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return CHARSET_UTF8;

    struct reader reader;
    reader_start(&reader, fd);
    if (reader.guess.ascii && target->status.st_size > (off_t)READER_BUFFER_BYTES)
        reader_seek_text(&reader, (uint64_t)target->status.st_size - READER_BUFFER_BYTES);
    return reader.guess.charset;
}

static int copy_content(struct files_job *job, struct draft *draft, enum charset charset,
                        struct err *err)
{
    OWNED_BUF piece = {0};
    OWNED_BUF converted = {0};
    while (job->input_bytes > 0) {
        if (files_job_take_input(job, PIECE_BYTES, &piece, err) < 0)
            return -1;

        struct span taken = buf_span(&piece);
        struct span bytes = taken;
        if (charset != CHARSET_UTF8) {
            taken.length -= job->input_bytes > 0 ? text_cut_tail(taken) : 0;
            buf_truncate(&converted, 0);
            if (charset_encode_text(charset, taken, &converted, err) < 0)
                return -1;
            bytes = buf_span(&converted);
        }
        if (draft_write(draft, bytes, err) < 0)
            return -1;
        buf_consume(&piece, taken.length);
    }
    return 0;
}

int files_write(struct files_job *job, struct err *err)
{
    const struct files_write *write = &job->request.write;
    OWNED_TARGET target = TARGET_NONE;
    OWNED_DRAFT draft = DRAFT_NONE;
    if (target_open(&target, job->request.path, true, job->deadline_ms, err) < 0 ||
        draft_open(&draft, &target, err) < 0)
        return -1;

    /* UTF-8 at the end of a file in another encoding would be garbage to all that read it. */
    enum charset charset = CHARSET_UTF8;
    if (write->append && write->text && target.exists)
        charset = charset_of(&target);
    job->reply.change.charset = charset;

    if (copy_content(job, &draft, charset, err) < 0)
        return -1;
    return draft_commit(&draft, write->append, write->mode, &job->reply.change, err);
}
