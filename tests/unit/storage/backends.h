/*
 * Set-ups that give a test a new storage of each kind. Those for btrfs need root, and mount only in
 * a mount namespace of the test's own.
 */
#pragma once

#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/xattr.h>

/* After <sys/mount.h>, which some versions of glibc insist on. */
#include <linux/btrfs.h>

#include "runtime/storage/pool.h"
#include "runtime/storage/quota.h"
#include "tests/unit/storage/scratch.h"

#define TEST_POOL_MB 1024

struct fixture {
    struct scratch *scratch;
    char path[PATH_MAX + 32]; /* of the storage */
    enum storage_kind kind;
    struct storage *storage; /* NULL if this host can't have the kind */
};

static inline void unmount_pool(const char *storage_path)
{
    OWNED_BUF pool = {0};
    buf_printf(&pool, "%s/" POOL_MOUNT_NAME, storage_path);
    umount2(buf_string(&pool), MNT_DETACH);
}

/* As when the launcher ends. */
static inline void fixture_close(struct fixture *fixture)
{
    storage_free(TAKE(fixture->storage));
    unmount_pool(fixture->path);
}

static inline void fixture_reopen(struct fixture *fixture)
{
    struct err err;
    struct storage_options options = {.kind = fixture->kind,
                                      .path = fixture->path,
                                      .rootless = geteuid() != 0,
                                      .pool_mb = TEST_POOL_MB};
    fixture_close(fixture);
    assert_ok(storage_open(&options, &fixture->storage, &err), err);
}

/* On a btrfs with quotas, storage would make no pool, and the tests would use the host's qgroups.
 */
static inline bool can_make_pool(int scratch_fd)
{
    struct err ignored;
    OWNED_FD qgroups_fd = -1;
    return geteuid() == 0 && quota_open(scratch_fd, &qgroups_fd, &ignored) < 0 &&
           unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           pool_probe(&ignored) == 0;
}

/* tmpfs has none before Linux 6.6. */
static inline bool has_user_attributes(int scratch_fd)
{
    return fsetxattr(scratch_fd, "user.probe", "", 0, 0) == 0;
}

static inline int set_up_kind(void **state, enum storage_kind kind)
{
    void *scratch;
    struct fixture *fixture = *state = calloc(1, sizeof(*fixture));
    if (!fixture || scratch_set_up(&scratch) < 0)
        return -1;
    fixture->scratch = scratch;
    fixture->kind = kind;
    snprintf(fixture->path, sizeof(fixture->path), "%s", fixture->scratch->path);
    int fd = fixture->scratch->fd;
    if (kind == STORAGE_FOLDERS ? has_user_attributes(fd) : can_make_pool(fd))
        fixture_reopen(fixture);
    return 0;
}

static inline int set_up_folders(void **state)
{
    return set_up_kind(state, STORAGE_FOLDERS);
}

static inline int set_up_btrfs(void **state)
{
    return set_up_kind(state, STORAGE_BTRFS);
}

/* A pool is given classic qgroups, as before Linux 6.7, and plays the operator's own btrfs. */
static inline int set_up_classic(void **state)
{
    if (set_up_btrfs(state) < 0)
        return -1;
    struct fixture *fixture = *state;
    if (!fixture->storage)
        return 0;

    int fd = fixture->storage->sandboxes_fd;
    struct btrfs_ioctl_quota_ctl_args off = {.cmd = BTRFS_QUOTA_CTL_DISABLE};
    struct btrfs_ioctl_quota_ctl_args on = {.cmd = BTRFS_QUOTA_CTL_ENABLE};
    if (ioctl(fd, BTRFS_IOC_QUOTA_CTL, &off) < 0 || ioctl(fd, BTRFS_IOC_QUOTA_CTL, &on) < 0 ||
        ioctl(fd, BTRFS_IOC_QUOTA_RESCAN_WAIT) < 0)
        return -1;

    snprintf(fixture->path, sizeof(fixture->path), "%s/" POOL_MOUNT_NAME "/state",
             fixture->scratch->path);
    put_folder(AT_FDCWD, fixture->path, 0700);
    fixture_reopen(fixture);
    return fixture->storage->freezes_slowly ? 0 : -1;
}

static inline int tear_down_storage(void **state)
{
    OWNED struct fixture *fixture = *state;
    fixture_close(fixture);
    unmount_pool(fixture->scratch->path);
    return scratch_tear_down(&(void *){fixture->scratch});
}

static inline struct storage *storage_or_skip(void **state)
{
    const struct fixture *fixture = *state;
    if (!fixture->storage)
        skip();
    return fixture->storage;
}

#define ON(kind, test) \
    ((struct CMUnitTest){#test " (" #kind ")", test, set_up_##kind, tear_down_storage, NULL})
#define ON_BTRFS(test) ON(btrfs, test), ON(classic, test)
#define ON_ALL(test) ON(folders, test), ON_BTRFS(test)

/* Short ways to call the table, which fail the test if the call does. */

static const struct sandbox_id first = {"sb-1111111111"};
static const struct sandbox_id second = {"sb-2222222222"};
static const struct sandbox_id third = {"sb-3333333333"};

static inline int open_folder(struct storage *storage, struct sandbox_id id)
{
    int fd = openat(storage->sandboxes_fd, id.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    assert_true(fd >= 0);
    return fd;
}

/* Makes the folder as a first start would, and opens it. */
static inline int start(struct storage *storage, struct sandbox_id id)
{
    struct err err;
    assert_ok(storage->backend->create(storage, &id, &err), err);
    int fd = open_folder(storage, id);
    put_folder(fd, "root", 0755);
    put_folder(fd, "usr", 0755);
    put_folder(fd, "root-work/work", 0700);
    return fd;
}

/* Returns whether it made the tree. */
static inline bool freeze(struct storage *storage, struct sandbox_id id, uint32_t serial,
                          uint32_t previous)
{
    struct err err;
    bool made = false;
    struct frozen_id tree = {id, serial};
    assert_ok(storage->backend->freeze(storage, &tree, previous, &made, &err), err);
    return made;
}

static inline void share(struct storage *storage, struct sandbox_id from, uint32_t from_serial,
                         struct sandbox_id to, uint32_t to_serial)
{
    struct err err;
    struct frozen_id source = {from, from_serial};
    struct frozen_id target = {to, to_serial};
    assert_ok(storage->backend->share(storage, &source, &target, &err), err);
}

/* Puts the new folder in `*folder_fd`. */
static inline void thaw(struct storage *storage, struct sandbox_id id, uint32_t serial,
                        int *folder_fd)
{
    struct err err;
    fd_close(folder_fd);
    assert_ok(storage->backend->thaw(storage, &(struct frozen_id){id, serial}, &err), err);
    *folder_fd = open_folder(storage, id);
}

static inline void drop(struct storage *storage, struct sandbox_id id, uint32_t serial)
{
    struct err err;
    assert_ok(storage->backend->drop(storage, &(struct frozen_id){id, serial}, &err), err);
}

static inline void remove_holder(struct storage *storage, struct sandbox_id id)
{
    struct err err;
    assert_ok(storage->backend->remove(storage, &id, &err), err);
}

/* Once all is written out and reclaimed, to the nearest MiB. */
static inline uint64_t usage_mb(struct storage *storage, struct sandbox_id id)
{
    struct err err;
    uint64_t bytes = 0;
    if (storage->backend->kind == STORAGE_BTRFS)
        assert_ok(storage_flush(storage, &err), err);
    assert_ok(storage->backend->reclaim(storage, &id, &err), err);
    assert_ok(storage->backend->usage(storage, &id, &bytes, &err), err);
    return (bytes + MIB / 2) / MIB;
}

/* Writes a new file. Returns 0, or the errno that stopped it. */
static inline int fill(int dir_fd, const char *path, size_t size_mb)
{
    static uint8_t block[64 * KIB];
    memset(block, 'x', sizeof(block));
    OWNED_FD fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    for (size_t done = 0; done < size_mb * MIB; done += sizeof(block))
        if (fd < 0 || fd_write_all(fd, span_of(block, sizeof(block))) < 0)
            return errno;
    return 0;
}

static inline void assert_holds(int dir_fd, const char *path, const char *expected)
{
    struct err err;
    OWNED_BUF text = {0};
    assert_ok(file_read_at(dir_fd, path, MIB, &text, &err), err);
    assert_string_equal(buf_string(&text), expected);
}
