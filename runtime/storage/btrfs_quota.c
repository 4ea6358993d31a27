/*
 * A holder's qgroup has level 1 and a random id. Its record is the link frozen/ID/qgroup, whose
 * text is that id, and which is made first. When the holder is removed, the link moves to removed/.
 * The records say which qgroups are ours: on the operator's own filesystem, others may be there.
 *
 * A removed subvolume's own qgroup has to stay until the kernel has freed the subvolume and, with
 * simple quotas, until no other has data that it wrote. Kernels mostly leave it for good then.
 */
#include "runtime/storage/btrfs_quota.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/storage/quota.h"
#include "runtime/storage/subvolume.h"

#define LEVEL_ONE ((uint64_t)1 << QUOTA_LEVEL_SHIFT)
#define RECLAIM_WAIT_MS 5000
#define RECLAIM_POLL_US 500
/* A subvolume that is still open when the cleaner looks has to wait for its next round. */
#define RECLAIM_WAKE_MS 100

struct name {
    char text[32];
};

static struct name record_of(const struct sandbox_id *holder)
{
    struct name path;
    snprintf(path.text, sizeof(path.text), "%s/" HOLDER_QUOTA_NAME, holder->text);
    return path;
}

static struct name name_of(uint64_t qgroup)
{
    struct name name;
    snprintf(name.text, sizeof(name.text), "%" PRIu64, qgroup);
    return name;
}

static uint64_t id_at(const struct buf *ids, size_t index)
{
    uint64_t id;
    memcpy(&id, ids->data + index * sizeof(id), sizeof(id));
    return id;
}

static size_t count_of(const struct buf *ids)
{
    return ids->length / sizeof(uint64_t);
}

int holder_quota_find(struct storage *storage, const struct sandbox_id *holder,
                      uint64_t *out_qgroup, struct err *err)
{
    struct name name = {""};
    struct name record = record_of(holder);
    if (readlinkat(storage->frozen_fd, record.text, name.text, sizeof(name.text) - 1) < 0)
        return errno == ENOENT ? err_set(err, ERR_NOT_FOUND, "%s has no folder", holder->text)
                               : err_from_errno(err, "read %s", record.text);
    if (text_parse_u64(name.text, out_qgroup) < 0 || *out_qgroup >> QUOTA_LEVEL_SHIFT != 1)
        return err_set(err, ERR_INTERNAL, "%s/%s is damaged", storage->frozen_path, record.text);
    return 0;
}

int holder_quota_make(struct storage *storage, const struct sandbox_id *holder,
                      uint64_t *out_qgroup, struct err *err)
{
    if (holder_quota_find(storage, holder, out_qgroup, err) < 0) {
        if (err->code != ERR_NOT_FOUND)
            return -1;

        uint64_t random;
        id_random_bytes(&random, sizeof(random));
        struct name name = name_of(LEVEL_ONE + random % LEVEL_ONE);
        if ((mkdirat(storage->frozen_fd, holder->text, 0700) < 0 && errno != EEXIST) ||
            (symlinkat(name.text, storage->frozen_fd, record_of(holder).text) < 0 &&
             errno != EEXIST))
            return err_from_errno(err, "record the quota of %s", holder->text);
        if (holder_quota_find(storage, holder, out_qgroup, err) < 0)
            return -1;
    }
    return quota_create(storage->frozen_fd, *out_qgroup, err);
}

/* On a full filesystem the move may fail, and that is when removing matters most. */
void holder_quota_retire(struct storage *storage, const struct sandbox_id *holder)
{
    uint64_t qgroup;
    struct err ignored;
    struct name record = record_of(holder);
    if (holder_quota_find(storage, holder, &qgroup, &ignored) < 0 ||
        renameat(storage->frozen_fd, record.text, storage_private_of(storage)->removed_fd,
                 name_of(qgroup).text) < 0)
        unlinkat(storage->frozen_fd, record.text, 0);
}

void holder_quota_retire_stray(struct storage *storage, uint64_t subvolume)
{
    mknodat(storage_private_of(storage)->removed_fd, name_of(subvolume).text, S_IFREG | 0600, 0);
}

int holder_quota_settle(struct storage *storage, struct err *err)
{
    return storage->freezes_slowly ? quota_recount(storage->frozen_fd, err) : 0;
}

int holder_quota_reclaim(struct storage *storage, uint64_t qgroup, struct err *err)
{
    int fs_fd = storage_private_of(storage)->removed_fd;
    OWNED_BUF members = {0};
    if (quota_list_members(fs_fd, qgroup, &members, err) < 0)
        return -1;

    int64_t wake_ms = clock_monotonic_ms();
    int64_t deadline_ms = wake_ms + RECLAIM_WAIT_MS;
    for (size_t i = 0; i < count_of(&members) && clock_monotonic_ms() < deadline_ms;) {
        enum subvolume_state state;
        if (subvolume_state(fs_fd, id_at(&members, i), &state, err) < 0)
            return -1;
        if (state != SUBVOLUME_REMOVED) {
            i++;
        } else if (clock_monotonic_ms() < wake_ms) {
            usleep(RECLAIM_POLL_US);
        } else {
            if (subvolume_commit(fs_fd, err) < 0)
                return -1;
            wake_ms = clock_monotonic_ms() + RECLAIM_WAKE_MS;
        }
    }

    /* What the cleaner has freed leaves the count with the next commit. */
    return subvolume_commit(fs_fd, err) < 0 ? -1 : holder_quota_settle(storage, err);
}

/*
 * Some kernels would destroy a simple qgroup that still counts data. They lose that count, and may
 * give up on the filesystem when the data is freed.
 */
static bool is_spent(struct storage *storage, uint64_t member)
{
    struct err err;
    enum subvolume_state state;
    uint64_t bytes;
    if (subvolume_state(storage->frozen_fd, member, &state, &err) < 0 || state != SUBVOLUME_FREED)
        return false;
    if (storage->freezes_slowly)
        return true;
    if (quota_usage(storage_private_of(storage)->qgroups_fd, member, &bytes, &err) < 0)
        return err.errnum == ENOENT;
    return bytes == 0;
}

static int find_spent(struct storage *storage, uint64_t qgroup, struct buf *spent, struct err *err)
{
    OWNED_BUF members = {0};
    if (quota_list_members(storage->frozen_fd, qgroup, &members, err) < 0)
        return -1;
    for (size_t i = 0; i < count_of(&members); i++)
        if (is_spent(storage, id_at(&members, i)))
            buf_append(spent, &(uint64_t){id_at(&members, i)}, sizeof(uint64_t));
    return spent->failed ? err_no_memory(err) : 0;
}

static int list_qgroups(struct storage *storage, struct buf *out_held, struct buf *out_retired,
                        struct err *err)
{
    OWNED_DIR *holders = folder_list(storage->frozen_fd);
    OWNED_DIR *retired = folder_list(storage_private_of(storage)->removed_fd);
    if (!holders || !retired)
        return err_from_errno(err, "list the records of the quotas");

    uint64_t qgroup;
    struct sandbox_id holder;
    for (const struct dirent *entry; (entry = folder_next(holders));)
        if (sandbox_id_parse(entry->d_name, &holder) == 0 &&
            holder_quota_find(storage, &holder, &qgroup, err) == 0)
            buf_append(out_held, &qgroup, sizeof(qgroup));
    for (const struct dirent *entry; (entry = folder_next(retired));)
        if (text_parse_u64(entry->d_name, &qgroup) == 0)
            buf_append(out_retired, &qgroup, sizeof(qgroup));
    return out_held->failed || out_retired->failed ? err_no_memory(err) : 0;
}

int holder_quota_sweep(struct storage *storage, struct err *err)
{
    int removed_fd = storage_private_of(storage)->removed_fd;
    OWNED_BUF parents = {0};
    OWNED_BUF retired = {0};
    OWNED_BUF spent = {0};
    if (list_qgroups(storage, &parents, &retired, err) < 0)
        return -1;
    buf_append(&parents, retired.data, retired.length);
    for (size_t i = 0; i < count_of(&parents); i++)
        if (find_spent(storage, id_at(&parents, i), &spent, err) < 0)
            return -1;

    /* A subvolume that is being made has its qgroup first. A commit waits until it is whole. */
    if (spent.length > 0 && subvolume_commit(removed_fd, err) < 0)
        return -1;
    for (size_t i = 0; i < count_of(&spent); i++)
        if (is_spent(storage, id_at(&spent, i)) &&
            quota_destroy(removed_fd, id_at(&spent, i), err) < 0 && err->errnum != EBUSY)
            return -1;

    for (size_t i = 0; i < count_of(&retired); i++) {
        uint64_t qgroup = id_at(&retired, i);
        if (qgroup < LEVEL_ONE && !is_spent(storage, qgroup))
            continue;
        if (quota_destroy(removed_fd, qgroup, err) == 0)
            unlinkat(removed_fd, name_of(qgroup).text, 0);
        else if (err->errnum != EBUSY)
            return -1;
    }
    return holder_quota_settle(storage, err);
}
