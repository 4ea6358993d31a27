#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "runtime/storage/tree_walk.h"
#include "tests/unit/storage/scratch.h"

#define EXIT_SKIP 77

static uint64_t bytes_of(int dir_fd, const char *path)
{
    return tree_walk_cost((uint64_t)status_of(dir_fd, path).st_blocks);
}

static uint64_t measure(int dir_fd, const char *name)
{
    struct err err;
    uint64_t bytes = 0;
    assert_ok(tree_measure(dir_fd, name, &bytes, &err), err);
    return bytes;
}

static void assert_removes(int dir_fd, const char *name)
{
    struct err err;
    assert_ok(tree_remove(dir_fd, name, &err), err);
    assert_false(exists(dir_fd, name));
}

/* Bytes that no filesystem compresses or keeps inline. */
static void put_noise(int dir_fd, const char *path)
{
    static uint8_t noise[64 * KIB];
    OWNED_FD random_fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    assert_int_equal(read(random_fd, noise, sizeof(noise)), sizeof(noise));

    put_parents(dir_fd, path);
    OWNED_FD fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    assert_int_equal(fd_write_all(fd, span_of(noise, sizeof(noise))), 0);
    assert_int_equal(fsync(fd), 0);
}

/* Makes `depth` nested folders with a file in the last. Returns the space that they take. */
static uint64_t put_chain(int dir_fd, const char *name, size_t depth)
{
    uint64_t bytes = 0;
    OWNED_FD fd = dup(dir_fd);
    for (size_t level = 0; level < depth; level++, name = "d") {
        assert_int_equal(mkdirat(fd, name, 0755), 0);
        int below_fd = openat(fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        bytes += level > 0 ? bytes_of(fd, ".") : 0;
        fd_close(&fd);
        fd = below_fd;
    }
    put_noise(fd, "file");
    return bytes + bytes_of(fd, ".") + bytes_of(fd, "file");
}

static void test_takes_any_kind_of_entry(void **state)
{
    const struct scratch *scratch = *state;
    put_noise(scratch->fd, "file");
    put_folder(scratch->fd, "empty", 0755);
    put_link(scratch->fd, "link", "missing");
    put_file(scratch->fd, "mixed/a/\n-rf", 0644, "x");
    assert_int_equal(mkfifoat(scratch->fd, "mixed/fifo", 0600), 0);

    assert_int_equal(measure(scratch->fd, "file"), bytes_of(scratch->fd, "file"));
    const char *names[] = {"file", "empty", "link", "mixed", "missing"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        assert_removes(scratch->fd, names[i]);

    struct err err;
    uint64_t bytes;
    assert_int_equal(tree_measure(scratch->fd, "missing", &bytes, &err), -1);
    assert_int_equal(err.code, ERR_NOT_FOUND);
}

static void test_follows_no_link(void **state)
{
    const struct scratch *scratch = *state;
    put_noise(scratch->fd, "outside/canary");
    put_link(scratch->fd, "tree/relative", "../outside");
    put_link(scratch->fd, "tree/absolute", scratch->path);
    put_link(scratch->fd, "top", "outside");

    assert_true(measure(scratch->fd, "outside") >= 64 * KIB);
    assert_true(measure(scratch->fd, "tree") < 64 * KIB);
    assert_true(measure(scratch->fd, "top") < 64 * KIB);
    assert_removes(scratch->fd, "tree");
    assert_removes(scratch->fd, "top");
    assert_true(exists(scratch->fd, "outside/canary"));
}

static void test_counts_hard_links_once_and_holes_not_at_all(void **state)
{
    const struct scratch *scratch = *state;
    put_noise(scratch->fd, "tree/a");
    assert_int_equal(linkat(scratch->fd, "tree/a", scratch->fd, "tree/b", 0), 0);
    OWNED_FD fd = openat(scratch->fd, "tree/sparse", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    assert_int_equal(ftruncate(fd, 100 * MIB), 0);

    assert_int_equal(measure(scratch->fd, "tree"), bytes_of(scratch->fd, "tree") +
                                                       bytes_of(scratch->fd, "tree/a") +
                                                       bytes_of(scratch->fd, "tree/sparse"));
}

static void test_empty_files_and_links_are_not_free(void **state)
{
    const struct scratch *scratch = *state;
    put_file(scratch->fd, "tree/empty", 0644, "");
    put_link(scratch->fd, "tree/link", "empty");
    assert_int_equal(measure(scratch->fd, "tree"), bytes_of(scratch->fd, "tree") + 8 * KIB);
}

static void test_removes_folders_of_any_mode(void **state)
{
    const struct scratch *scratch = *state;
    put_file(scratch->fd, "tree/closed/read-only/file", 0, "x");
    put_folder(scratch->fd, "tree/closed/read-only", 0555);
    put_folder(scratch->fd, "tree/closed", 0);
    put_folder(scratch->fd, "tree", 0);
    assert_removes(scratch->fd, "tree");
}

static void test_keeps_its_place_in_a_wide_folder(void **state)
{
    const struct scratch *scratch = *state;
    uint64_t expected = 0;
    for (int i = 0; i < 1000; i++) {
        char path[64];
        snprintf(path, sizeof(path), "tree/folder-%d/empty", i);
        put_folder(scratch->fd, path, 0755);
        expected += bytes_of(scratch->fd, path);
        *strrchr(path, '/') = '\0';
        expected += bytes_of(scratch->fd, path);
    }
    put_noise(scratch->fd, "tree/file");
    expected += bytes_of(scratch->fd, "tree") + bytes_of(scratch->fd, "tree/file");

    assert_int_equal(measure(scratch->fd, "tree"), expected);
    assert_removes(scratch->fd, "tree");
}

/* Each chain is deeper than the walk remembers, so it has to find its place among them again. */
static void test_goes_to_any_depth_with_few_descriptors(void **state)
{
    const struct scratch *scratch = *state;
    put_folder(scratch->fd, "tree", 0755);
    uint64_t expected = put_chain(scratch->fd, "tree/a", 20000) +
                        put_chain(scratch->fd, "tree/b", 2100) +
                        put_chain(scratch->fd, "tree/c", 2100);
    expected += bytes_of(scratch->fd, "tree");

    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, usual.rlim_max}), 0);
    assert_int_equal(measure(scratch->fd, "tree"), expected);
    assert_removes(scratch->fd, "tree");
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
}

/* With no chroot, as where none can be had. Climbing by depth alone would come out above the top.
 */
static void test_stays_inside_while_folders_move(void **state)
{
    const struct scratch *scratch = *state;
    for (char name[] = "a"; name[0] <= 'z'; name[0]++)
        put_noise(scratch->fd, name);
    put_file(scratch->fd, "tree/a/b/moving/c/d/file", 0644, "");
    OWNED_FD top_fd = openat(scratch->fd, "tree", O_PATH | O_CLOEXEC);

    pid_t mover = fork();
    assert_true(mover >= 0);
    if (mover == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;) {
            renameat(top_fd, "a/b/moving", top_fd, "moving");
            renameat(top_fd, "moving", top_fd, "a/b/moving");
        }
    }

    struct err err;
    uint64_t most_bytes = 0;
    int result = 0;
    for (int i = 0; i < 3000 && result == 0; i++) {
        uint64_t bytes = 0;
        result = tree_walk_measure(top_fd, &bytes, &err);
        most_bytes = MAX(most_bytes, bytes);
    }
    kill(mover, SIGKILL);
    waitpid(mover, NULL, 0);
    assert_ok(result, err);
    assert_true(most_bytes < 8 * (64 * KIB));
}

static int walk_around_a_mount(const char *path)
{
    if (chdir(path) < 0 || (unshare(CLONE_NEWNS) < 0 && unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0) ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("outside", "tree/mounted", NULL, MS_BIND, NULL) < 0)
        return EXIT_SKIP;

    struct err err;
    uint64_t bytes;
    bool kept_out = tree_measure(AT_FDCWD, "tree", &bytes, &err) == 0 && bytes < 64 * KIB &&
                    tree_remove(AT_FDCWD, "tree", &err) < 0 &&
                    tree_remove(AT_FDCWD, "tree/mounted", &err) < 0;
    return kept_out ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void test_enters_no_mount(void **state)
{
    const struct scratch *scratch = *state;
    put_noise(scratch->fd, "outside/canary");
    put_folder(scratch->fd, "tree/mounted", 0755);

    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(walk_around_a_mount(scratch->path));
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIP)
        skip();
    assert_int_equal(status, 0);
    assert_true(exists(scratch->fd, "outside/canary"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_takes_any_kind_of_entry),
        SCRATCH_TEST(test_follows_no_link),
        SCRATCH_TEST(test_counts_hard_links_once_and_holes_not_at_all),
        SCRATCH_TEST(test_empty_files_and_links_are_not_free),
        SCRATCH_TEST(test_removes_folders_of_any_mode),
        SCRATCH_TEST(test_keeps_its_place_in_a_wide_folder),
        SCRATCH_TEST(test_goes_to_any_depth_with_few_descriptors),
        SCRATCH_TEST(test_stays_inside_while_folders_move),
        SCRATCH_TEST(test_enters_no_mount),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
