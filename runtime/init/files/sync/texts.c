#include "runtime/init/files/sync/texts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/text.h"
#include "runtime/init/files/path.h"
#include "runtime/sync/protocol.h"

#define PACK_PREFIX "texts."
#define GATHERED_BYTES (256 * KIB)
#define WASTE_IGNORED_BYTES (4 * MIB)

struct pack_name {
    char text[32];
};

static struct pack_name name_of(uint32_t pack)
{
    struct pack_name name;
    snprintf(name.text, sizeof(name.text), PACK_PREFIX "%u", pack);
    return name;
}

void texts_free(struct texts *texts)
{
    fd_close(&texts->fd);
    buf_free(&texts->pending);
}

int texts_flush(struct texts *texts, struct err *err)
{
    if (texts->pending.failed)
        return err_no_memory(err);
    if (texts->pending.length == 0)
        return 0;
    if (texts->fd < 0) {
        unlinkat(texts->state_fd, name_of(texts->pack).text, 0);
        texts->fd = sync_path_open(texts->state_fd, name_of(texts->pack).text,
                                   O_WRONLY | O_CREAT | O_EXCL, 0600);
    }
    int result = texts->fd < 0 || lseek(texts->fd, (off_t)texts->written_bytes, SEEK_SET) < 0
                     ? -1
                     : fd_write_all(texts->fd, buf_span(&texts->pending));

    /* Content that is lost costs only a merge, so the bases can still be saved after a failure. */
    texts->written_bytes += texts->pending.length;
    buf_truncate(&texts->pending, 0);
    return result < 0 ? path_explain(SYNC_STATE_FOLDER, "write", errno, err) : 0;
}

int texts_add(struct texts *texts, struct span content, struct text_place *out_place,
              struct err *err)
{
    *out_place = (struct text_place){texts->pack, texts->written_bytes + texts->pending.length};
    buf_append_span(&texts->pending, content);
    return texts->pending.length >= GATHERED_BYTES ? texts_flush(texts, err) : 0;
}

int texts_read(struct texts *texts, struct text_place place, const struct sync_version *version,
               struct buf *out, struct err *err)
{
    if (sync_kind_is_file(version->kind) && version->size == 0)
        return 0;
    if (place.pack == texts->pack && texts_flush(texts, err) < 0)
        return -1;

    size_t size = MIN(version->size, SYNC_MERGE_MAX_BYTES);
    uint8_t *room = buf_reserve(out, size);
    if (!room)
        return err_no_memory(err);
    OWNED_FD fd = sync_path_open(texts->state_fd, name_of(place.pack).text,
                                 O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    ssize_t length = fd < 0 ? -1 : pread(fd, room, size, (off_t)place.offset);
    struct sync_version found = sync_version_of(version->kind, span_of(room, MAX(length, 0)));
    if (length < 0 || !sync_version_equal(&found, version))
        return err_set(err, ERR_NOT_FOUND, "The content of that base is not kept.");
    buf_commit(out, size);
    return 0;
}

int texts_erase(struct texts *texts, struct text_place place, uint64_t size, struct err *err)
{
    if (place.pack == 0)
        return 0;
    if (place.pack == texts->pack && texts_flush(texts, err) < 0)
        return -1;
    size = MIN(size, SYNC_MERGE_MAX_BYTES);
    OWNED uint8_t *zeros = calloc(1, size + 1);
    if (!zeros)
        return err_no_memory(err);
    OWNED_FD fd = sync_path_open(texts->state_fd, name_of(place.pack).text, O_WRONLY, 0);
    if (fd < 0 || lseek(fd, (off_t)place.offset, SEEK_SET) < 0 ||
        fd_write_all(fd, span_of(zeros, size)) < 0)
        return path_explain(SYNC_STATE_FOLDER, "write", errno, err);
    return 0;
}

bool texts_is_wasteful(const struct texts *texts, const struct pack_use *use)
{
    struct stat status;
    return use->pack != texts->pack &&
           fstatat(texts->state_fd, name_of(use->pack).text, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           (uint64_t)status.st_size > 2 * use->used_bytes + WASTE_IGNORED_BYTES;
}

static int compare_pack(const void *pack, const void *use)
{
    uint64_t other = ((const struct pack_use *)use)->pack;
    return compare_u64(pack, &other);
}

void texts_sweep(const struct texts *texts, const struct pack_use *uses, size_t count)
{
    OWNED_DIR *listing = folder_list(texts->state_fd);
    for (const struct dirent *item; listing && (item = folder_next(listing));) {
        uint64_t pack;
        if (span_starts_with(span_of_string(item->d_name), PACK_PREFIX) &&
            text_parse_u64(item->d_name + strlen(PACK_PREFIX), &pack) == 0 && pack != texts->pack &&
            (count == 0 || !bsearch(&pack, uses, count, sizeof(*uses), compare_pack)))
            unlinkat(texts->state_fd, item->d_name, 0);
    }
}
