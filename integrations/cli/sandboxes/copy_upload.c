/* All goes in as a tar, which keeps modes and times. A thread writes it while we send it. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <unistd.h>

#include "integrations/cli/pump.h"
#include "integrations/cli/sandboxes/copy.h"
#include "runtime/init/files/pack.h"
#include "runtime/init/files/path.h"
#include "runtime/init/files/tar.h"

#define WALK_FDS 32

struct packing {
    const char *path;
    const char *top; /* the source's name in the tar */
    int source_fd;
    struct stat status;
    int pipe_fd; /* the thread closes it */

    int result;
    struct err err;
    struct files_transfer_reply counts;
};

static int probe(struct copy *copy, const char *path, enum copy_kind *out_kind, struct err *err)
{
    OWNED_CONNECTION connection = {.fd = -1};
    json_t *request =
        json_pack("{ss ss sb}", "sandbox", copy->sandbox, "path", path, "probe", true);
    if (session_open_file(&copy->session, request, &connection, err) == 0) {
        *out_kind = json_member_is(connection.answer, "kind", "folder") ? COPY_FOLDER : COPY_FILE;
        return 0;
    }
    /* What is missing may be the sandbox. A token for one sandbox may not ask, and needn't. */
    *out_kind = COPY_MISSING;
    if (err->code != ERR_NOT_FOUND)
        return -1;
    return session_info(&copy->session, copy->sandbox, NULL, err) < 0 && err->code == ERR_NOT_FOUND
               ? -1
               : 0;
}

/* `name` only tells the trace what the tar holds. */
static int send_tar(struct copy *copy, const char *folder, const char *name, int fd, uint64_t bytes,
                    struct err *err)
{
    OWNED_CONNECTION connection = {.fd = -1};
    json_t *request =
        json_pack("{ss ss ss sb so}", "sandbox", copy->sandbox, "direction", "upload", "path",
                  folder, "extract", true, "name", json_from_bytes(span_of_string(name)));
    if (session_open_file(&copy->session, request, &connection, err) < 0)
        return -1;
    OWNED_PUMP pump = {connection.fd, fd, copy->label, .total_bytes = bytes};
    if (pump_finish(&pump, PUMP_SHOW, err) < 0)
        return -1;
    copy_report_skipped((uint64_t)json_get_integer(pump.end, "skipped"));
    return 0;
}

static int upload_stdin(struct copy *copy, struct err *err)
{
    enum copy_kind there;
    if (isatty(STDIN_FILENO))
        return err_set(err, ERR_INVALID_ARGUMENT, "A tar is binary. Pipe it in, or name a path.");
    if (probe(copy, copy->destination, &there, err) < 0)
        return -1;
    if (there != COPY_FOLDER)
        return err_set(err, ERR_NOT_FOUND,
                       "There is no folder %s to unpack the tar in. Make it first.",
                       copy->destination);
    return send_tar(copy, copy->destination, ".", STDIN_FILENO, 0, err);
}

static int pack_file(const struct packing *packing, struct outflow *outflow, struct err *err)
{
    uint64_t size = (uint64_t)packing->status.st_size;
    uint64_t copied;
    const struct tar_entry entry = {TAR_FILE,
                                    packing->top,
                                    "",
                                    packing->status.st_mode & ALLPERMS,
                                    .modified = packing->status.st_mtime,
                                    .size = size};
    tar_put_header(&outflow->pending, &entry);
    if (outflow_copy(outflow, packing->source_fd, packing->path, size, &copied, err) < 0)
        return -1;
    if (copied < size)
        return err_set(err, ERR_CONFLICT, "%s shrank while it was read. Try again.", packing->path);
    return outflow_pad(outflow, tar_padding(size) + 2 * (uint64_t)TAR_BLOCK_BYTES, err);
}

/* After a failure the tar lacks its end, so the sandbox doesn't take it for whole. */
static void *pack(void *context)
{
    struct packing *packing = context;
    struct err *err = &packing->err;
    OWNED_OUTFLOW outflow = {.fd = packing->pipe_fd};
    int result = S_ISDIR(packing->status.st_mode) ? pack_folder(&outflow, packing->source_fd,
                                                                packing->top, &packing->counts, err)
                                                  : pack_file(packing, &outflow, err);
    packing->result = result ?: outflow_flush(&outflow, err);
    close(packing->pipe_fd);
    return NULL;
}

/* nftw() passes nothing of ours. */
static uint64_t walked_bytes;

static int add_size(const char *path UNUSED, const struct stat *status, int type,
                    struct FTW *place UNUSED)
{
    uint64_t size = type == FTW_F ? (uint64_t)status->st_size : 0;
    walked_bytes += TAR_BLOCK_BYTES + size + tar_padding(size);
    return 0;
}

static uint64_t estimate_bytes(const struct copy *copy)
{
    OWNED char *real = copy->label && meter_is_visible() ? realpath(copy->source, NULL) : NULL;
    return real && nftw(real, add_size, WALK_FDS, FTW_PHYS) == 0 ? walked_bytes : 0;
}

static int pack_and_send(struct copy *copy, struct packing *packing, const char *folder,
                         struct err *err)
{
    int ends[2];
    pthread_t thread;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return err_from_errno(err, "make a pipe");
    OWNED_FD tar_fd = ends[0];
    packing->pipe_fd = ends[1];
    fcntl(tar_fd, F_SETPIPE_SZ, (int)MIB);
    errno = pthread_create(&thread, NULL, pack, packing);
    if (errno != 0) {
        close(ends[1]);
        return err_from_errno(err, "start a thread");
    }

    int result = send_tar(copy, folder, packing->top, tar_fd, estimate_bytes(copy), err);
    fd_close(&tar_fd);
    pthread_join(thread, NULL);
    if (packing->result < 0 && packing->err.errnum != EPIPE) {
        *err = packing->err;
        return -1;
    }
    copy_report_skipped(packing->counts.skipped);
    return result;
}

/* A download may have left a link to a file that the sandbox wants. */
static int open_source(const struct copy *copy, int *out_fd, struct stat *out_status,
                       struct err *err)
{
    const char *path = copy->source;
    bool follows = arguments_has(copy->session.arguments, "follow-link");
    if (fstatat(AT_FDCWD, path, out_status, follows ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return path_explain(path, "read", errno, err);
    if (S_ISLNK(out_status->st_mode))
        return err_set(err, ERR_CONFLICT,
                       "%s is a symbolic link. To copy what it leads to, add -L.", path);
    /* Merely opening a FIFO or a device has effects. */
    bool is_plain = S_ISDIR(out_status->st_mode) || S_ISREG(out_status->st_mode);
    int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW);
    OWNED_FD fd = is_plain ? open(path, flags) : -1;
    if (is_plain && (fd < 0 || fstat(fd, out_status) < 0))
        return path_explain(path, "read", errno, err);
    if (!is_plain || path_is_of_kernel(fd))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s is no plain file or folder. Send its bytes with: paddock exec SANDBOX "
                       "sh -c 'cat > FILE' < %s",
                       path, path);
    *out_fd = fd_take(&fd);
    return 0;
}

int copy_upload(struct copy *copy, struct err *err)
{
    if (strcmp(copy->source, COPY_STREAM) == 0)
        return upload_stdin(copy, err);

    OWNED_FD fd = -1;
    OWNED_COPY_PLACE place = {0};
    struct packing packing = {.path = copy->source};
    if (open_source(copy, &fd, &packing.status, err) < 0 ||
        copy_find_place(copy, S_ISDIR(packing.status.st_mode) ? COPY_FOLDER : COPY_FILE, probe,
                        &place, err) < 0)
        return -1;
    /* It may be a link to one, as /lib is, which the tar's top folder would replace. */
    if (place.merges) {
        buf_printf(&place.folder, "%s/", buf_string(&place.name));
        buf_truncate(&place.name, 0);
    }
    if (place.folder.failed)
        return err_no_memory(err);
    packing.source_fd = fd;
    packing.top = place.name.length > 0 ? buf_string(&place.name) : ".";
    return pack_and_send(copy, &packing, buf_string(&place.folder), err);
}
