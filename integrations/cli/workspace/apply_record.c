#include "integrations/cli/workspace/apply_record.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/id.h"
#include "runtime/base/wire.h"

#define MAGIC "paddock-apply"
#define MAGIC_BYTES (sizeof(MAGIC) - 1)
#define FORMAT 1
#define IS_OPEN_OFFSET (MAGIC_BYTES + 1)
#define HEADER_BYTES (MAGIC_BYTES + 2 + 8)
#define INDEX_MAX_BYTES (1024 * MIB)

void record_close(struct record *record)
{
    fd_close(&record->fd);
    free(record->steps);
    buf_free(&record->index);
    *record = (struct record){.fd = -1};
}

static void put_version(struct buf *out, const struct sync_version *version)
{
    wire_put_u8(out, version->kind);
    wire_put_u64(out, version->size);
    buf_append(out, &version->hash, sizeof(version->hash));
}

static void get_version(struct wire *wire, struct sync_version *out)
{
    out->kind = wire_get_u8(wire);
    out->size = wire_get_u64(wire);
    wire_get_raw(wire, &out->hash, sizeof(out->hash));
    wire->failed |= out->kind >= SYNC_OTHER;
}

int record_begin(struct record *record, const char *sandbox, struct err *err)
{
    id_random_bytes(&record->id, sizeof(record->id));
    wire_put_string(&record->index, sandbox);
    wire_put_u64(&record->index, record->id);
    return lseek(record->fd, HEADER_BYTES, SEEK_SET) < 0 ? err_from_errno(err, "start the journal")
                                                         : 0;
}

/* Returns 1 if it has appended that very version, 0 if the path has another, or -1 and errno. */
static int keep_content(int to_fd, int root_fd, const struct record_step *step, mode_t *out_mode)
{
    struct stat status;
    bool is_file = sync_kind_is_file(step->from.kind);
    OWNED_FD fd = sync_path_open(root_fd, step->path,
                                 is_file ? O_RDONLY | O_NONBLOCK : O_PATH | O_NOFOLLOW, 0);
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : -1;
    *out_mode = status.st_mode & 07777;
    if (step->from.kind == SYNC_FOLDER)
        return S_ISDIR(status.st_mode);
    if (!(is_file ? S_ISREG(status.st_mode) : S_ISLNK(status.st_mode)))
        return 0;

    OWNED_HASHER *hasher = sync_hasher_new();
    ssize_t length;
    if (!hasher)
        return -1;
    do {
        char piece[64 * KIB];
        length =
            is_file ? read(fd, piece, sizeof(piece)) : readlinkat(fd, "", piece, sizeof(piece));
        if (length < 0 || fd_write_all(to_fd, span_of(piece, (size_t)length)) < 0)
            return -1;
        sync_hasher_add(hasher, span_of(piece, (size_t)length));
    } while (is_file && length > 0);
    struct sync_version kept = sync_hasher_finish(hasher, step->from.kind);
    return sync_version_equal(&kept, &step->from);
}

int record_add(struct record *record, int root_fd, const struct record_step *step, struct err *err)
{
    mode_t mode = 0;
    off_t offset = lseek(record->fd, 0, SEEK_CUR);
    int kept = step->from.kind == SYNC_NONE ? 1 : keep_content(record->fd, root_fd, step, &mode);
    if (kept <= 0) {
        int result = kept < 0 ? err_from_errno(err, "keep a copy for --undo")
                              : err_set(err, ERR_CONFLICT, "it has just changed here");
        if (ftruncate(record->fd, offset) == 0)
            lseek(record->fd, offset, SEEK_SET);
        return result;
    }

    wire_put_u8(&record->index, step->flags);
    wire_put_string(&record->index, step->path);
    put_version(&record->index, &step->from);
    put_version(&record->index, &step->to);
    wire_put_u32(&record->index, mode);
    wire_put_u64(&record->index, (uint64_t)offset);
    return 0;
}

int record_seal(struct record *record, struct err *err)
{
    OWNED_BUF header = {0};
    buf_append_string(&header, MAGIC);
    wire_put_u8(&header, FORMAT);
    wire_put_u8(&header, true);
    wire_put_u64(&header, (uint64_t)lseek(record->fd, 0, SEEK_CUR));
    if (header.failed || record->index.failed)
        return err_no_memory(err);
    if (fd_write_all(record->fd, buf_span(&record->index)) < 0 ||
        lseek(record->fd, 0, SEEK_SET) < 0 || fd_write_all(record->fd, buf_span(&header)) < 0 ||
        fsync(record->fd) < 0)
        return err_from_errno(err, "write the journal");
    buf_free(&record->index);
    return record_load(record, err);
}

static int damaged(struct err *err)
{
    return err_set(err, ERR_INVALID_ARGUMENT, "It is damaged.");
}

static int parse_index(struct record *record, uint64_t index_offset, struct err *err)
{
    OWNED_BUF steps = {0};
    struct wire wire = wire_of(buf_span(&record->index));
    record->sandbox = wire_get_string(&wire);
    record->id = wire_get_u64(&wire);
    while (wire_ok(&wire) && wire.rest.length > 0) {
        struct record_step step = {0};
        step.flags_offset = index_offset + record->index.length - wire.rest.length;
        step.flags = wire_get_u8(&wire);
        step.path = wire_get_string(&wire);
        get_version(&wire, &step.from);
        get_version(&wire, &step.to);
        step.mode = wire_get_u32(&wire) & 07777;
        step.content_offset = wire_get_u64(&wire);
        if (!wire_ok(&wire) || !sync_path_is_plain(step.path) ||
            step.content_offset > index_offset ||
            step.from.size > index_offset - step.content_offset)
            return damaged(err);
        buf_append(&steps, &step, sizeof(step));
    }
    if (!wire_ok(&wire))
        return damaged(err);
    if (steps.failed)
        return err_no_memory(err);
    record->count = steps.length / sizeof(*record->steps);
    record->steps = (struct record_step *)TAKE(steps.data);
    return 0;
}

int record_load(struct record *record, struct err *err)
{
    uint8_t header[HEADER_BYTES];
    ssize_t length = pread(record->fd, header, sizeof(header), 0);
    if (length < 0)
        return err_from_errno(err, "can't read it");
    if (length != sizeof(header) || memcmp(header, MAGIC, MAGIC_BYTES) != 0)
        return damaged(err);

    struct wire wire = wire_of(span_of(header + MAGIC_BYTES, HEADER_BYTES - MAGIC_BYTES));
    if (wire_get_u8(&wire) != FORMAT)
        return err_set(err, ERR_UNSUPPORTED, "A newer Paddock wrote it.");
    record->is_open = wire_get_u8(&wire);
    uint64_t index_offset = wire_get_u64(&wire);
    if (index_offset < HEADER_BYTES || lseek(record->fd, (off_t)index_offset, SEEK_SET) < 0)
        return damaged(err);
    if (fd_read_all(record->fd, INDEX_MAX_BYTES, &record->index) < 0)
        return err_from_errno(err, "can't read it");
    return parse_index(record, index_offset, err);
}

struct swap record_swap(const struct record *record, const struct record_step *step)
{
    uint64_t id = record->id + 2 * (uint64_t)(step - record->steps);
    return (struct swap){step->path, step->from, step->to, id, SWAP_USUAL_MODE};
}

struct swap record_swap_back(const struct record *record, const struct record_step *step)
{
    return (struct swap){step->path, step->to, step->from, record_swap(record, step).id,
                         step->mode};
}

int record_extract(const struct record *record, const struct record_step *step, int fd,
                   struct err *err)
{
    struct sync_version copy;
    if (ftruncate(fd, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0 ||
        swap_copy(record->fd, step->content_offset, step->from.size, fd) < 0 ||
        sync_version_of_fd(fd, &copy) < 0)
        return err_from_errno(err, "can't read its copy in the journal");
    if (step->from.size > 0 && memcmp(&copy.hash, &step->from.hash, sizeof(copy.hash)) != 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "its copy in the journal is damaged");
    return 0;
}

/* If the mark is lost, an undo still compares the file with both versions. */
void record_void(struct record *record, struct record_step *step)
{
    step->flags |= RECORD_VOID;
    (void)!pwrite(record->fd, &step->flags, 1, (off_t)step->flags_offset);
}

int record_set_open(struct record *record, bool is_open, struct err *err)
{
    record->is_open = is_open;
    if (pwrite(record->fd, &(uint8_t){is_open}, 1, IS_OPEN_OFFSET) < 0)
        return err_from_errno(err, "write the journal");
    return 0;
}

bool record_is_void(const struct record *record)
{
    for (size_t i = 0; i < record->count; i++)
        if (!(record->steps[i].flags & (RECORD_VOID | RECORD_PARENT)))
            return false;
    return true;
}
