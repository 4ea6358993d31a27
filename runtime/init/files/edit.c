/* file_edit: copies a file into a draft, with the editor's splices. */
#include <errno.h>
#include <inttypes.h>

#include "runtime/init/files/draft.h"
#include "runtime/init/files/job.h"
#include "runtime/init/files/mismatch.h"

/* The file is held in memory, once. */
#define EDITED_BYTES_MAX (64 * MIB)

static int load(const char *path, struct buf *out, struct err *err)
{
    struct stat status;
    OWNED_FD fd = -1;
    if (path_open_file(path, &fd, &status, err) < 0)
        return -1;

    errno = EFBIG;
    if ((uint64_t)status.st_size <= EDITED_BYTES_MAX && fd_read_all(fd, EDITED_BYTES_MAX, out) == 0)
        return 0;
    if (errno != EFBIG)
        return path_explain(path, "read", errno, err);
    return err_set(err, ERR_LIMIT,
                   "%s is larger than the %" PRIu64
                   " MiB that file_edit takes. Use exec, as with sed.",
                   path_show(path).text, EDITED_BYTES_MAX / MIB);
}

static int copy_with_splices(struct files_job *job, struct span file, struct editor *editor,
                             struct draft *draft, struct err *err)
{
    size_t copied = 0;
    struct editor_splice splice;
    for (int found; (found = editor_next(editor, &splice, err)) != 0;) {
        if (found < 0 ||
            draft_write(draft, span_slice(file, copied, splice.offset - copied), err) < 0 ||
            draft_write(draft, splice.bytes, err) < 0)
            return -1;
        copied = splice.offset + splice.length;

        if (++job->reply.change.replacements > 1 && files_job_is_late(job))
            return err_set(err, ERR_LIMIT,
                           "So many replacements take too long, and the file is unchanged. Use "
                           "exec, as with sed.");
    }
    return draft_write(draft, span_slice(file, copied, SIZE_MAX), err);
}

int files_edit(struct files_job *job, struct err *err)
{
    const char *path = job->request.path;
    const struct files_edit *edit = &job->request.edit;
    OWNED_TARGET target = TARGET_NONE;
    OWNED_BUF bytes = {0};
    if (target_open(&target, path, false, job->deadline_ms, err) < 0 || load(path, &bytes, err) < 0)
        return -1;

    struct span file = buf_span(&bytes);
    struct charset_guess guess = charset_detect(file, true);
    if (guess.binary)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s is a binary file, not text. Change it with exec, or write it anew with "
                       "file_write and encoding \"base64\".",
                       path_show(path).text);

    OWNED_EDITOR *editor = NULL;
    if (editor_new(file, guess.charset, edit, &editor, err) < 0)
        return -1;
    struct mismatch mismatch = {path, file, guess.charset, edit};
    if (editor_match_count(editor) == 0)
        return mismatch_explain_none(&mismatch, err);
    if (editor_match_count(editor) > 1 && !edit->replace_all)
        return mismatch_explain_several(&mismatch, editor, err);

    OWNED_DRAFT draft = DRAFT_NONE;
    if (draft_open(&draft, &target, err) < 0 ||
        copy_with_splices(job, file, editor, &draft, err) < 0)
        return -1;
    job->reply.change.charset = guess.charset;
    job->reply.change.first_line = editor_places(editor)[0].line;
    return draft_commit(&draft, false, FILES_MODE_KEEP, &job->reply.change, err);
}
