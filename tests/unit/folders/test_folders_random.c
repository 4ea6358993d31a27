/* Random trees through random mixes of freeze, thaw, share and drop. An argument sets how many. */
#include <linux/magic.h>
#include <sys/vfs.h>

#include "tests/unit/folders/fixture.h"

#define ROUNDS 40

static unsigned seed_count = 3;

struct run {
    struct fixture *f;
    unsigned short random[3];
    struct description trees[ROUNDS + 2]; /* by serial; empty for one that doesn't exist */
    uint32_t last;
    uint32_t current;
};

static unsigned pick(struct run *run, unsigned count)
{
    return (unsigned)(nrand48(run->random) >> 8) % count;
}

/* Few names, so that they often meet. */
static void pick_path(struct run *run, char *out)
{
    for (unsigned depth = 1 + pick(run, 3); depth > 0; depth--) {
        *out++ = (char)('a' + pick(run, 4));
        *out++ = depth > 1 ? '/' : '\0';
    }
}

static void write_somewhere(struct run *run, const char *path)
{
    mode_t type = status_of(run->f->root_fd, path).st_mode & S_IFMT;
    OWNED_FD fd = type != 0 && type != S_IFREG
                      ? -1
                      : openat(run->f->root_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    long data = nrand48(run->random);
    if (fd >= 0)
        assert_int_equal(pwrite(fd, &data, sizeof(data), (off_t)pick(run, 3) * 9000), sizeof(data));
}

/* Many of these fail, as when a parent is no folder, which does no harm. Returns -1 then. */
static int change(struct run *run)
{
    int root = run->f->root_fd;
    char path[8];
    char other[8];
    char full[64];
    struct err ignored;
    pick_path(run, path);
    pick_path(run, other);
    snprintf(full, sizeof(full), "/proc/self/fd/%d/%s", root, path);
    if (pick(run, 2))
        put_parents(root, path);

    switch (pick(run, 12)) {
    case 0:
        return tree_remove(root, path, &ignored);
    case 1:
        return renameat(root, other, root, path);
    case 2:
        return renameat2(root, other, root, path, RENAME_EXCHANGE);
    case 3:
    case 4:
        return linkat(root, other, root, path, 0);
    case 5:
        return symlinkat("nowhere/at/all", root, path);
    case 6:
        return mknodat(root, path, pick(run, 2) ? S_IFIFO | 0644 : S_IFCHR, 0);
    case 7:
        return fchmodat(root, path, 0700 | pick(run, 010000), 0);
    case 8:
        return lsetxattr(full, pick(run, 2) ? "user.a" : "user.b", other, strlen(other), 0);
    default:
        write_somewhere(run, path);
        return 0;
    }
}

static void take_checkpoint(struct run *run)
{
    if (freeze(run->f, run->last + 1, run->current)) {
        run->current = ++run->last;
        run->trees[run->current] = describe(run->f, first, LIVE);
    }
    assert_live_is_copy_of(run->f, first, run->current);
    assert_false(freeze(run->f, run->last + 1, run->current));
}

static void play_round(struct run *run)
{
    for (unsigned count = pick(run, 12); count > 0; count--)
        change(run);

    uint32_t serial = 1 + pick(run, run->last);
    switch (run->trees[serial].text.length == 0 ? 0 : pick(run, 6)) {
    case 1:
        thaw(run->f, first, run->current = serial);
        assert_holds(run->f, first, LIVE, &run->trees[serial]);
        assert_live_is_copy_of(run->f, first, serial);
        break;
    case 2:
        share(run->f, (struct frozen_id){first, serial}, (struct frozen_id){second, 1});
        share(run->f, (struct frozen_id){second, 1}, (struct frozen_id){first, ++run->last});
        buf_append_span(&run->trees[run->last].text, buf_span(&run->trees[serial].text));
        break;
    case 3:
        drop(run->f, first, serial);
        description_free(&run->trees[serial]);
        break;
    default:
        take_checkpoint(run);
    }

    uint64_t counted = usage(run->f, first);
    assert_int_equal(unlinkat(run->f->storage->frozen_fd, "sb-0000000001/count", 0), 0);
    assert_int_equal(usage(run->f, first), counted);
}

/* Storage is never on an overlay, where a folder and a file can have one inode number. */
static bool is_on_overlay(void)
{
    void *fixture;
    struct statfs filesystem;
    if (fixture_set_up(&fixture) < 0)
        abort();
    assert_int_equal(fstatfs(((struct fixture *)fixture)->root_fd, &filesystem), 0);
    fixture_tear_down(&fixture);
    return filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
}

static void test_random_trees_come_back_as_they_were(UNUSED void **state)
{
    if (is_on_overlay()) {
        print_message("needs a temporary folder that is not on an overlay\n");
        skip();
    }
    for (unsigned seed = 0; seed < seed_count; seed++) {
        void *fixture;
        if (fixture_set_up(&fixture) < 0)
            abort();
        struct run run = {fixture, {0x330e, (unsigned short)seed, 1}, .current = FROZEN_EMPTY};
        put_file(run.f->root_fd, "a/a", 0644, "first");
        take_checkpoint(&run);
        for (unsigned round = 0; round < ROUNDS; round++)
            play_round(&run);

        for (uint32_t serial = 1; serial <= run.last; serial++) {
            if (run.trees[serial].text.length > 0)
                assert_holds(run.f, first, serial, &run.trees[serial]);
            description_free(&run.trees[serial]);
        }
        assert_int_equal(fixture_tear_down(&fixture), 0);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        seed_count = (unsigned)strtoul(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_trees_come_back_as_they_were)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
