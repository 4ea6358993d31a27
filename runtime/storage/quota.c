#include "runtime/storage/quota.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/btrfs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#ifndef BTRFS_QUOTA_CTL_ENABLE_SIMPLE_QUOTA /* headers before Linux 6.7 */
#define BTRFS_QUOTA_CTL_ENABLE_SIMPLE_QUOTA 4
#endif

#define QGROUP_LEVEL_SHIFT 48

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

static int read_counter(int qgroups_fd, uint64_t qgroup, const char *counter, uint64_t *out_value,
                        struct err *err)
{
    char name[64];
    uint64_t level = qgroup >> QGROUP_LEVEL_SHIFT;
    snprintf(name, sizeof(name), "%" PRIu64 "_%" PRIu64 "/%s", level,
             qgroup - (level << QGROUP_LEVEL_SHIFT), counter);

    OWNED_BUF text = {0};
    if (file_read_at(qgroups_fd, name, 64, &text, err) < 0)
        return -1;
    buf_truncate(&text, strcspn(buf_string(&text), "\n"));
    if (text_parse_u64(buf_string(&text), out_value) < 0)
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
    if (read_counter(qgroups_fd, qgroup, "rsv_data", &reserved, err) < 0 ||
        read_counter(qgroups_fd, qgroup, "referenced", &referenced, err) < 0)
        return -1;
    *out_bytes = reserved + referenced;
    return 0;
}

int quota_destroy(int fs_fd, uint64_t qgroup, struct err *err)
{
    struct btrfs_ioctl_qgroup_create_args destroy = {.create = 0, .qgroupid = qgroup};
    if (ioctl(fs_fd, BTRFS_IOC_QGROUP_CREATE, &destroy) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove qgroup %" PRIu64, qgroup);
    return 0;
}
