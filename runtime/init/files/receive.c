/* An upload: a file to a path or into a folder, or a tar to unpack there. */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "runtime/init/files/draft.h"
#include "runtime/init/files/job.h"
#include "runtime/init/files/unpack.h"

int files_stat_destination(const char *path, struct files_stat_reply *out_stat, struct err *err)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!exists && errno != ENOENT)
        return path_explain(path, "write", errno, err);
    if (exists && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return path_explain_type(path, status.st_mode, err);

    const char *slash = strrchr(path, '/');
    bool is_folder = exists ? S_ISDIR(status.st_mode) : slash && slash[1] == '\0';
    *out_stat = (struct files_stat_reply){is_folder, "", .size = FILES_SIZE_UNKNOWN};
    return 0;
}

static int check_name(const char *name, struct err *err)
{
    if (name[0] == '\0')
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The upload goes into a folder, so it needs a name. Add one to the URL.");
    if (strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
        strlen(name) > NAME_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s can't be a file's name: that has no \"/\", and at most %d bytes. To "
                       "upload a folder, send it as a tar to extract.",
                       path_show(name).text, NAME_MAX);
    return 0;
}

static int open_target(const struct files_job *job, bool in_folder, struct buf *path,
                       struct target *target, struct err *err)
{
    const char *given = job->request.path;
    const char *name = job->request.receive.name;
    if (!in_folder)
        return target_open(target, given, true, job->deadline_ms, err);
    if (check_name(name, err) < 0)
        return -1;

    /* A link there may have come in a tar, and must not lead a later upload out of the folder. */
    buf_printf(path, "%s%s%s", given, given[strlen(given) - 1] == '/' ? "" : "/", name);
    return target_open_in(target, given, name, buf_string(path), job->deadline_ms, err);
}

static int fill_draft(struct draft *draft, struct inflow *inflow, uint64_t room_bytes,
                      struct err *err)
{
    for (;;) {
        struct span bytes;
        if (inflow_read(inflow, UINT64_MAX, &bytes, err) < 0)
            return -1;
        if (bytes.length == 0)
            return 0;
        if (draft->size + bytes.length > room_bytes)
            return path_explain(draft->target->path, "write", EDQUOT, err);
        if (draft_write(draft, bytes, err) < 0)
            return -1;
    }
}

static int receive_file(struct files_job *job, struct inflow *inflow,
                        const struct files_stat_reply *destination, struct err *err)
{
    OWNED_BUF path = {0};
    OWNED_TARGET target = TARGET_NONE;
    OWNED_DRAFT draft = DRAFT_NONE;
    if (open_target(job, destination->is_folder, &path, &target, err) < 0 ||
        draft_open(&draft, &target, err) < 0)
        return -1;
    uint32_t old_mode = target.exists ? target.status.st_mode & ACCESSPERMS : FILES_MODE_KEEP;

    /* It may take hours, in which the folder's other files can be changed. */
    target_unlock(&target);
    if (files_job_begin(job, destination, err) < 0 ||
        fill_draft(&draft, inflow, job->request.receive.room_bytes, err) < 0 ||
        target_lock(&target, clock_monotonic_ms() + job->request.time_ms, err) < 0)
        return -1;

    struct files_change_reply change;
    if (draft_commit(&draft, false, target.exists ? FILES_MODE_KEEP : old_mode, &change, err) < 0)
        return -1;
    job->reply.transfer = (struct files_transfer_reply){inflow->received_bytes, .entries = 1};
    return 0;
}

static int receive_tar(struct files_job *job, struct inflow *inflow,
                       const struct files_stat_reply *destination, struct err *err)
{
    if (!destination->is_folder)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The upload is for the one file %s, so nothing can be extracted. That "
                       "takes a folder, or a path that ends in \"/\".",
                       path_show(job->request.path).text);

    OWNED_FD folder_fd = -1;
    if (target_open_folder(job->request.path, &folder_fd, err) < 0 ||
        files_job_begin(job, destination, err) < 0)
        return -1;
    return unpack_tar(inflow, folder_fd, job->request.receive.room_bytes, &job->reply.transfer,
                      err);
}

/* Where a draft has to have a name, a sandbox that stops would keep it. So the next read fails. */
static void cut_input(int number UNUSED)
{
    // NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): errno is safe to use here
    int saved = errno;
    dup2(STDOUT_FILENO, STDIN_FILENO);
    errno = saved;
    // NOLINTEND(bugprone-signal-handler,cert-sig30-c)
}

int files_receive(struct files_job *job, struct err *err)
{
    if (job->input_fd == STDIN_FILENO)
        signal(SIGTERM, cut_input);

    struct files_stat_reply destination = {0};
    if (files_stat_destination(job->request.path, &destination, err) < 0)
        return -1;
    OWNED_INFLOW inflow = {.fd = job->input_fd, .size = job->request.receive.size};
    return job->request.receive.extract ? receive_tar(job, &inflow, &destination, err)
                                        : receive_file(job, &inflow, &destination, err);
}
