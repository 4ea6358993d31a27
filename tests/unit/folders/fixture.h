/* A folders back end with one sandbox, and a description of a tree that shares no code with it. */
#pragma once

#include <inttypes.h>
#include <sys/xattr.h>

#include "runtime/storage/storage.h"
#include "tests/unit/storage/scratch.h"

static const struct sandbox_id first = {"sb-0000000001"};
static const struct sandbox_id second = {"sb-0000000002"};

struct fixture {
    void *scratch;
    struct storage *storage;
    int root_fd; /* the first sandbox's layer */
};

static inline void reopen_root(struct fixture *f)
{
    fd_close(&f->root_fd);
    f->root_fd = openat(f->storage->sandboxes_fd, "sb-0000000001/root", O_DIRECTORY | O_CLOEXEC);
}

static inline void fixture_open(struct fixture *f)
{
    struct err err;
    const struct scratch *scratch = f->scratch;
    struct storage_options options = {
        .kind = STORAGE_FOLDERS, .path = scratch->path, .rootless = true};
    assert_ok(storage_open(&options, &f->storage, &err), err);
    put_folder(f->storage->sandboxes_fd, "sb-0000000001/root", 0755);
    put_folder(f->storage->sandboxes_fd, "sb-0000000001/usr", 0755);
    put_file(f->storage->sandboxes_fd, "sb-0000000001/root-work/work/mark", 0600, "");
    reopen_root(f);
}

static inline void fixture_close(struct fixture *f)
{
    fd_close(&f->root_fd);
    storage_free(TAKE(f->storage));
}

static inline int fixture_set_up(void **state)
{
    struct fixture *f = *state = calloc(1, sizeof(*f));
    if (!f || scratch_set_up(&f->scratch) < 0)
        return -1;
    f->root_fd = -1;
    fixture_open(f);
    return 0;
}

static inline int fixture_tear_down(void **state)
{
    OWNED struct fixture *f = *state;
    fixture_close(f);
    return scratch_tear_down(&f->scratch);
}

#define FOLDERS_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_set_up, fixture_tear_down)

/* Returns whether it made a tree. */
static inline bool freeze(struct fixture *f, uint32_t serial, uint32_t previous)
{
    struct err err;
    bool made = false;
    struct frozen_id tree = {first, serial};
    assert_ok(f->storage->backend->freeze(f->storage, &tree, previous, &made, &err), err);
    return made;
}

static inline void thaw(struct fixture *f, struct sandbox_id holder, uint32_t serial)
{
    struct err err;
    assert_ok(f->storage->backend->thaw(f->storage, &(struct frozen_id){holder, serial}, &err),
              err);
    reopen_root(f);
}

static inline void share(struct fixture *f, struct frozen_id source, struct frozen_id target)
{
    struct err err;
    assert_ok(f->storage->backend->share(f->storage, &source, &target, &err), err);
}

static inline void drop(struct fixture *f, struct sandbox_id holder, uint32_t serial)
{
    struct err err;
    assert_ok(f->storage->backend->drop(f->storage, &(struct frozen_id){holder, serial}, &err),
              err);
}

static inline uint64_t usage(struct fixture *f, struct sandbox_id holder)
{
    struct err err;
    uint64_t bytes = 0;
    assert_ok(f->storage->backend->usage(f->storage, &holder, &bytes, &err), err);
    return bytes;
}

struct description {
    struct buf text;
    struct buf inodes; /* ino_t, in the order in which they were met */
};

static inline void description_free(struct description *description)
{
    buf_free(&description->text);
    buf_free(&description->inodes);
}

#define OWNED_DESCRIPTION CLEANUP(description_free) struct description

/* Returns its place, or the number of inodes if it is not there. */
static inline size_t description_find(const struct description *description, ino_t inode)
{
    const ino_t *inodes = (const void *)description->inodes.data;
    size_t place = 0;
    while (place < description->inodes.length / sizeof(inode) && inodes[place] != inode)
        place++;
    return place;
}

static inline uint64_t hash_of(uint64_t hash, const void *data, ssize_t length)
{
    assert_true(length >= 0);
    for (ssize_t i = 0; i < length; i++)
        hash = hash * 1099511628211 + ((const uint8_t *)data)[i] + 1;
    return hash;
}

static inline uint64_t hash_of_content(const char *path, mode_t mode)
{
    char data[4096];
    if (S_ISLNK(mode))
        return hash_of(0, data, readlink(path, data, sizeof(data)));
    if (!S_ISREG(mode))
        return 0;

    uint64_t hash = 0;
    OWNED_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t length; (length = read(fd, data, sizeof(data))) != 0;)
        hash = hash_of(hash, data, length);
    return hash;
}

/* Their order makes no difference. */
static inline uint64_t hash_of_xattrs(const char *path)
{
    char keys[1024];
    char value[1024];
    uint64_t sum = 0;
    ssize_t length = llistxattr(path, keys, sizeof(keys));
    for (const char *key = keys; key < keys + MAX(length, 0); key += strlen(key) + 1)
        sum += hash_of(hash_of(0, key, (ssize_t)strlen(key)), value,
                       lgetxattr(path, key, value, sizeof(value)));
    return sum;
}

// NOLINTNEXTLINE(misc-no-recursion): the tests' own trees are shallow
static inline void describe_folder(const char *folder, int depth, struct description *out)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    assert_true(count >= 2);
    for (int i = 0; i < count; i++) {
        OWNED struct dirent *entry = entries[i];
        if (entry->d_name[0] == '.' || strcmp(entry->d_name, "root-work") == 0)
            continue;
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%.3000s/%s", folder, entry->d_name);
        struct stat s = status_of(AT_FDCWD, path);
        /* On an overlay, a folder may have the same number as a file. */
        size_t place = S_ISDIR(s.st_mode) ? 0 : description_find(out, s.st_ino);
        if (!S_ISDIR(s.st_mode) && place == out->inodes.length / sizeof(s.st_ino))
            buf_append(&out->inodes, &s.st_ino, sizeof(s.st_ino));
        buf_printf(&out->text, "%*s%s #%zu %o %u:%u %ld.%ld %" PRIx64 " %" PRIx64 "\n", depth, "",
                   entry->d_name, place, s.st_mode, s.st_uid, s.st_gid, s.st_mtim.tv_sec,
                   s.st_mtim.tv_nsec, hash_of_content(path, s.st_mode), hash_of_xattrs(path));
        if (S_ISDIR(s.st_mode))
            describe_folder(path, depth + 1, out);
    }
    free((void *)entries);
}

#define LIVE UINT32_MAX

static inline struct description describe(struct fixture *f, struct sandbox_id holder,
                                          uint32_t serial)
{
    char path[PATH_MAX];
    if (serial == LIVE)
        snprintf(path, sizeof(path), "%s/%s", f->storage->sandboxes_path, holder.text);
    else
        snprintf(path, sizeof(path), "%s/%s/%u", f->storage->frozen_path, holder.text, serial);
    struct description description = {0};
    describe_folder(path, 0, &description);
    return description;
}

static inline void assert_holds(struct fixture *f, struct sandbox_id holder, uint32_t serial,
                                const struct description *expected)
{
    OWNED_DESCRIPTION found = describe(f, holder, serial);
    assert_string_equal(buf_string(&found.text), buf_string(&expected->text));
}

/* Equal, with no inode in common. */
static inline void assert_live_is_copy_of(struct fixture *f, struct sandbox_id holder,
                                          uint32_t serial)
{
    OWNED_DESCRIPTION live = describe(f, holder, LIVE);
    OWNED_DESCRIPTION tree = describe(f, holder, serial);
    assert_string_equal(buf_string(&tree.text), buf_string(&live.text));
    size_t count = tree.inodes.length / sizeof(ino_t);
    const ino_t *inodes = (const void *)buf_string(&live.inodes);
    for (size_t i = 0; i < live.inodes.length / sizeof(ino_t); i++)
        assert_int_equal(description_find(&tree, inodes[i]), count);
}
