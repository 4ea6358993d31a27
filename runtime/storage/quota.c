#include "runtime/storage/quota.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/btrfs.h>
#include <linux/btrfs_tree.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#ifndef BTRFS_QUOTA_CTL_ENABLE_SIMPLE_QUOTA /* headers before Linux 6.7 */
#define BTRFS_QUOTA_CTL_ENABLE_SIMPLE_QUOTA 4
#endif

int quota_enable(int fs_fd, struct err *err)
{
    struct btrfs_ioctl_quota_ctl_args simple = {.cmd = BTRFS_QUOTA_CTL_ENABLE_SIMPLE_QUOTA};
    if (ioctl(fs_fd, BTRFS_IOC_QUOTA_CTL, &simple) == 0)
        return 0;

    struct btrfs_ioctl_quota_ctl_args classic = {.cmd = BTRFS_QUOTA_CTL_ENABLE};
    if (errno != EINVAL || ioctl(fs_fd, BTRFS_IOC_QUOTA_CTL, &classic) < 0 ||
        TEMP_FAILURE_RETRY(ioctl(fs_fd, BTRFS_IOC_QUOTA_RESCAN_WAIT)) < 0)
        return err_from_errno(err, "switch on btrfs quotas");
    return 0;
}

int quota_open(int fs_fd, int *out_qgroups_fd, struct err *err)
{
    struct statfs filesystem;
    struct btrfs_ioctl_fs_info_args info = {0};
    if (fstatfs(fs_fd, &filesystem) < 0)
        return err_from_errno(err, "identify the filesystem");
    if (filesystem.f_type != BTRFS_SUPER_MAGIC)
        return err_set(err, ERR_UNSUPPORTED, "the filesystem is not btrfs");
    if (ioctl(fs_fd, BTRFS_IOC_FS_INFO, &info) < 0)
        return err_from_errno(err, "read the filesystem's UUID");

    char hex[2 * sizeof(info.fsid) + 1];
    char path[128];
    text_encode_hex(hex, span_of(info.fsid, sizeof(info.fsid)));
    snprintf(path, sizeof(path), "/sys/fs/btrfs/%.8s-%.4s-%.4s-%.4s-%.12s/qgroups", hex, hex + 8,
             hex + 12, hex + 16, hex + 20);

    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return err_set(err, ERR_UNSUPPORTED,
                       "btrfs quotas are off (there is no %s). Switch them on with: btrfs quota "
                       "enable FOLDER",
                       path);
    if (fd < 0)
        return err_from_errno(err, "open %s", path);
    *out_qgroups_fd = fd;
    return 0;
}

bool quota_is_simple(int qgroups_fd)
{
    OWNED_BUF mode = {0};
    struct err ignored;
    return file_read_at(qgroups_fd, "mode", 64, &mode, &ignored) == 0 &&
           strcmp(buf_string(&mode), "squota\n") == 0;
}

int quota_create(int fs_fd, uint64_t qgroup, struct err *err)
{
    struct btrfs_ioctl_qgroup_create_args create = {.create = 1, .qgroupid = qgroup};
    if (ioctl(fs_fd, BTRFS_IOC_QGROUP_CREATE, &create) < 0 && errno != EEXIST)
        return err_from_errno(err, "create a btrfs qgroup");
    return 0;
}

int quota_assign(int fs_fd, uint64_t member, uint64_t parent, struct err *err)
{
    struct btrfs_ioctl_qgroup_assign_args assign = {.assign = 1, .src = member, .dst = parent};
    if (ioctl(fs_fd, BTRFS_IOC_QGROUP_ASSIGN, &assign) < 0 && errno != EEXIST)
        return err_from_errno(err, "put subvolume %" PRIu64 " under its quota", member);
    return 0;
}

/* A relation is an item with no body, kept in both directions. Members sort below their parent. */
int quota_list_members(int fs_fd, uint64_t parent, struct buf *out_members, struct err *err)
{
    for (uint64_t next = 0; next < parent;) {
        struct btrfs_ioctl_search_args search = {
            .key.tree_id = BTRFS_QUOTA_TREE_OBJECTID,
            .key.min_objectid = parent,
            .key.max_objectid = parent,
            .key.min_type = BTRFS_QGROUP_RELATION_KEY,
            .key.max_type = BTRFS_QGROUP_RELATION_KEY,
            .key.min_offset = next,
            .key.max_offset = parent,
            .key.max_transid = UINT64_MAX,
            .key.nr_items = UINT32_MAX, /* as many as fit */
        };
        if (ioctl(fs_fd, BTRFS_IOC_TREE_SEARCH, &search) < 0)
            return err_from_errno(err, "list the members of a btrfs qgroup");
        if (search.key.nr_items == 0)
            break;

        for (size_t i = 0; i < search.key.nr_items; i++) {
            struct btrfs_ioctl_search_header header;
            memcpy(&header, search.buf + i * sizeof(header), sizeof(header));
            buf_append(out_members, &header.offset, sizeof(uint64_t));
            next = header.offset + 1;
        }
    }
    return out_members->failed ? err_no_memory(err) : 0;
}

int quota_set_limit(int fs_fd, uint64_t qgroup, uint64_t bytes, struct err *err)
{
    struct btrfs_ioctl_qgroup_limit_args limit = {
        .qgroupid = qgroup,
        .lim = {.flags = BTRFS_QGROUP_LIMIT_MAX_RFER, .max_rfer = bytes},
    };
    if (ioctl(fs_fd, BTRFS_IOC_QGROUP_LIMIT, &limit) < 0)
        return err_from_errno(err, "set the btrfs quota");
    return 0;
}

int quota_read(int qgroups_fd, uint64_t qgroup, const char *counter, uint64_t *out_value,
               struct err *err)
{
    char name[64];
    uint64_t level = qgroup >> QUOTA_LEVEL_SHIFT;
    snprintf(name, sizeof(name), "%" PRIu64 "_%" PRIu64 "/%s", level,
             qgroup - (level << QUOTA_LEVEL_SHIFT), counter);

    /* This is on every command's way, and sysfs gives all of a value in one read. */
    char text[32] = "";
    OWNED_FD fd = openat(qgroups_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
        return err_from_errno(err, "read the qgroup counter %s", name);
    text[strcspn(text, "\n")] = '\0';
    if (text_parse_u64(text, out_value) < 0)
        return err_set(err, ERR_INTERNAL, "the qgroup counter %s is not a number", name);
    return 0;
}

/*
 * Data is reserved when it is written, and moves to "referenced" when the filesystem commits. The
 * reservations for metadata are left out: they are worst cases, many times what gets used.
 */
int quota_usage(int qgroups_fd, uint64_t qgroup, uint64_t *out_bytes, struct err *err)
{
    uint64_t reserved;
    uint64_t referenced;
    if (quota_read(qgroups_fd, qgroup, "rsv_data", &reserved, err) < 0 ||
        quota_read(qgroups_fd, qgroup, "referenced", &referenced, err) < 0)
        return -1;
    *out_bytes = reserved + referenced;
    return 0;
}

/* sysfs has this only from Linux 6.1. */
static int has_lost_count(int fs_fd, bool *out_lost, struct err *err)
{
    struct btrfs_ioctl_search_args search = {
        .key.tree_id = BTRFS_QUOTA_TREE_OBJECTID,
        .key.min_type = BTRFS_QGROUP_STATUS_KEY,
        .key.max_type = BTRFS_QGROUP_STATUS_KEY,
        .key.max_transid = UINT64_MAX,
        .key.nr_items = 1,
    };
    if (ioctl(fs_fd, BTRFS_IOC_TREE_SEARCH, &search) < 0)
        return err_from_errno(err, "read the state of the btrfs quotas");

    struct btrfs_qgroup_status_item status;
    memcpy(&status, search.buf + sizeof(struct btrfs_ioctl_search_header), sizeof(status));
    *out_lost = (le64toh(status.flags) & BTRFS_QGROUP_STATUS_FLAG_INCONSISTENT) != 0;
    return 0;
}

/* A count that is under way may be one that our snapshot has cancelled, so ours comes after it. */
int quota_recount(int fs_fd, struct err *err)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        bool is_lost;
        if (has_lost_count(fs_fd, &is_lost, err) < 0)
            return -1;
        if (!is_lost)
            return 0;

        struct btrfs_ioctl_quota_rescan_args rescan = {0};
        bool is_ours = ioctl(fs_fd, BTRFS_IOC_QUOTA_RESCAN, &rescan) == 0;
        if ((!is_ours && errno != EINPROGRESS) ||
            TEMP_FAILURE_RETRY(ioctl(fs_fd, BTRFS_IOC_QUOTA_RESCAN_WAIT)) < 0)
            return err_from_errno(err, "recount the btrfs quotas");
        if (is_ours)
            return 0;
    }
    return 0;
}

int quota_destroy(int fs_fd, uint64_t qgroup, struct err *err)
{
    struct btrfs_ioctl_qgroup_create_args destroy = {.create = 0, .qgroupid = qgroup};
    if (ioctl(fs_fd, BTRFS_IOC_QGROUP_CREATE, &destroy) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove qgroup %" PRIu64, qgroup);
    return 0;
}
