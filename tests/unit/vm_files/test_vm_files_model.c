/*
 * Seeded random operations, each done through the server and directly in the folder "model". Both
 * must give the same results, and the same files, across forks.
 */
#include "tests/unit/vm_files/guest.h"

#define SEEDS 6
#define STEPS 2500

static unsigned short random_state[3];
static struct handle {
    uint64_t id;
    int model_fd;
    bool writable;
} handles[6];
/* The id that the guest holds for each file of the model, which `model_fd` keeps unique. */
static struct known {
    uint64_t id;
    ino_t inode;
    int model_fd;
} known[400];
static size_t known_count;

static unsigned roll(unsigned count)
{
    return (unsigned)nrand48(random_state) % count;
}

static void learn(uint64_t id, const char *path)
{
    OWNED_FD fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    assert_done(fstat(fd, &status));
    for (size_t i = 0; i < known_count; i++) {
        if (known[i].id == id) {
            assert_int_equal(known[i].inode, status.st_ino);
            return;
        }
        /* Two nodes would be two page caches. */
        assert_false(S_ISREG(status.st_mode) && known[i].inode == status.st_ino);
    }
    assert_in_range(known_count, 0, ARRAY_LENGTH(known) - 1);
    known[known_count++] = (struct known){id, status.st_ino, fd_take(&fd)};
}

struct spot {
    uint64_t folder;
    char name[2];
    char path[64];
    uint64_t id; /* 0 if there is nothing */
    mode_t mode;
};

static struct spot pick(void)
{
    struct spot spot = {.id = ROOT, .path = "model"};
    for (int depth = 0; depth < 4; depth++) {
        spot.folder = spot.id;
        spot.name[0] = (char)('a' + roll(4));
        snprintf(strchr(spot.path, '\0'), 3, "/%s", spot.name);

        struct stat status = {0};
        int result = ask_lookup(spot.folder, spot.name);
        assert_int_equal(result, checked(lstat(spot.path, &status)));
        spot.id = result == 0 ? entry_id(result) : 0;
        spot.mode = status.st_mode;
        if (spot.id)
            learn(spot.id, spot.path);
        if (!S_ISDIR(spot.mode) || roll(4) == 0)
            break;
    }
    return spot;
}

static void compare(uint64_t id, int model_fd)
{
    struct stat status;
    assert_done(fstat(model_fd, &status));
    struct fuse_attr attr = attributes(id);
    assert_int_equal(attr.mode, status.st_mode);
    if (!S_ISREG(status.st_mode))
        return;
    assert_int_equal(attr.size, status.st_size);
    /* A lower layer's count stays as it was. */
    if (guest.ground != OVERLAY)
        assert_int_equal(attr.nlink, status.st_nlink);

    static uint8_t expected[64 * KIB];
    ssize_t length = pread(model_fd, expected, sizeof(expected), 0);
    content(id);
    assert_true(span_equal(buf_span(&guest.reply), span_of(expected, (size_t)length)));
}

static void compare_tree(uint64_t id, const char *path)
{
    OWNED_BUF names = {0};
    uint32_t opcode = roll(2) ? FUSE_READDIR : FUSE_READDIRPLUS;
    for (uint64_t cookie = 0; (cookie = list_some(id, opcode, cookie, &names));)
        continue;

    size_t length = strlen("./../");
    OWNED_DIR *listing = opendir(path);
    for (const struct dirent *entry; (entry = folder_next(listing)); length += strlen("a/")) {
        assert_contains(buf_string(&names), entry->d_name);
        OWNED_BUF below = {0};
        buf_printf(&below, "%s/%s", path, entry->d_name);
        uint64_t child = entry_id(ask_lookup(id, entry->d_name));
        learn(child, buf_string(&below));
        OWNED_FD fd = open(buf_string(&below), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0)
            compare(child, fd);
        if (entry->d_type == DT_DIR)
            compare_tree(child, buf_string(&below));
    }
    assert_int_equal(names.length, length);
}

static void close_handle(struct handle *handle)
{
    if (handle->id) {
        release(handle->id);
        close(handle->model_fd);
    }
    handle->id = 0;
}

static void forget_unused(bool keep_links)
{
    for (size_t i = known_count; i-- > 0;) {
        struct stat status;
        assert_done(fstat(known[i].model_fd, &status));
        bool is_used = keep_links && S_ISREG(status.st_mode) && status.st_nlink > 1;
        for (size_t j = 0; j < ARRAY_LENGTH(handles); j++)
            is_used |= handles[j].id == known[i].id;
        if (!is_used) {
            forget(known[i].id);
            close(known[i].model_fd);
            known[i] = known[--known_count];
        }
    }
}

/* Such a file is saved as a deleted one, and so parts from those names. */
static bool has_only_unknown_names(void)
{
    for (size_t i = 0; i < known_count; i++) {
        struct stat status;
        assert_done(fstat(known[i].model_fd, &status));
        if (status.st_nlink > 0 && node_find(&guest.server->nodes, known[i].id)->removed)
            return true;
    }
    return false;
}

static void step_open(struct handle *handle, struct spot spot)
{
    if (spot.id && !S_ISREG(spot.mode))
        return;
    close_handle(handle);
    static const int choices[] = {O_RDONLY, O_RDONLY, O_RDWR, O_RDWR, O_RDWR | O_TRUNC};
    int flags = spot.id ? choices[roll(ARRAY_LENGTH(choices))] : O_RDWR | O_CREAT;
    if (spot.id)
        assert_done(ask_open(spot.id, (uint32_t)flags));
    else
        spot.id = entry_id(ask_create(spot.folder, spot.name, 0666));
    *handle = (struct handle){spot.id, open(spot.path, flags | O_CLOEXEC, 0666), flags != O_RDONLY};
    learn(spot.id, spot.path);
}

static void step_write(const struct handle *handle)
{
    unsigned offset = roll(20000);
    uint64_t data = (uint64_t)nrand48(random_state);
    if (roll(4) == 0)
        assert_int_equal(ask_truncate(handle->id, offset),
                         checked(ftruncate(handle->model_fd, offset)));
    else
        assert_int_equal(ask_write(handle->id, offset, span_of(&data, sizeof(data))),
                         checked(pwrite(handle->model_fd, &data, sizeof(data), offset)));
}

static void step_rename(struct spot from, struct spot to)
{
    static const uint32_t choices[] = {0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE};
    uint32_t flags = choices[roll(ARRAY_LENGTH(choices))];
    int result = ask_rename(from.folder, from.name, to.folder, to.name, flags);
    if (result == -EXDEV && guest.ground == OVERLAY)
        return; /* a lower layer's folder */
    /* Which of several errors comes first is up to the guest's kernel. */
    assert_int_equal(result < 0, renameat2(AT_FDCWD, from.path, AT_FDCWD, to.path, flags) < 0);
}

static void step(void)
{
    struct handle *handle = &handles[roll(ARRAY_LENGTH(handles))];
    struct spot spot = pick(), other = pick();
    unsigned choice = roll(100);
    int result = -1;
    if (choice < 20)
        step_open(handle, spot);
    else if (choice < 40 && handle->id && handle->writable)
        step_write(handle);
    else if (choice < 42)
        close_handle(handle);
    else if (choice < 48)
        assert_int_equal(result = ask_mkdir(spot.folder, spot.name, 0777),
                         checked(mkdir(spot.path, 0777)));
    else if (choice < 50)
        assert_int_equal(result = ask_symlink(spot.folder, spot.name, "x"),
                         checked(symlink("x", spot.path)));
    else if (choice < 60 && other.id && !S_ISDIR(other.mode))
        assert_int_equal(result = ask_link(other.id, spot.folder, spot.name),
                         checked(link(other.path, spot.path)));
    else if (choice < 72)
        assert_int_equal(ask_unlink(spot.folder, spot.name), checked(unlink(spot.path)));
    else if (choice < 78)
        assert_int_equal(ask_rmdir(spot.folder, spot.name), checked(rmdir(spot.path)));
    else if (choice < 84 && S_ISREG(spot.mode))
        assert_int_equal(ask_chmod(spot.id, spot.mode ^ 011),
                         checked(chmod(spot.path, spot.mode ^ 011)));
    else
        step_rename(spot, other);

    if (result == 0)
        learn(entry_id(result), spot.path);
    if (handle->id)
        compare(handle->id, handle->model_fd);
}

static void run(enum ground ground, unsigned short seed)
{
    memcpy(random_state, (unsigned short[]){seed, ground, 1}, sizeof(random_state));
    host("mkdir model");
    guest_boot(ground);
    size_t descriptors = count_descriptors();
    for (int i = 1; i <= STEPS; i++) {
        step();
        if (i % 100 == 0) {
            /* Without root, overlayfs may give a copied-up file's links different inode numbers. */
            forget_unused(ground == OVERLAY);
            /* Only links that the guest knows outlast a copy-up. */
            if (ground == OVERLAY || i % 500 == 0)
                compare_tree(ROOT, "model");
        }
        if (i % 250 == 0) {
            if (has_only_unknown_names())
                compare_tree(ROOT, "model");
            guest_fork();
        }
    }
    host("diff -r --no-dereference model root");

    compare_tree(ROOT, "model");
    for (size_t i = 0; i < ARRAY_LENGTH(handles); i++)
        close_handle(&handles[i]);
    forget_unused(false);
    assert_int_equal(count_descriptors(), descriptors);
    assert_int_equal(guest.server->nodes.root->children, 3); /* dev, proc and sys */
}

static void run_seeds(enum ground ground)
{
    for (unsigned short seed = 1; seed <= SEEDS; seed++) {
        print_message("seed %u\n", seed);
        memset(handles, 0, sizeof(handles));
        known_count = 0;
        run(ground, seed);
        assert_done(guest_leave(NULL));
        assert_done(guest_enter(NULL));
    }
}

static void test_a_shared_folder_matches_the_model(UNUSED void **state)
{
    run_seeds(SHARED);
}

static void test_a_private_folder_matches_the_model(UNUSED void **state)
{
    run_seeds(PRIVATE);
}

static void test_an_overlay_matches_the_model(UNUSED void **state)
{
    run_seeds(OVERLAY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        guest_test(test_a_shared_folder_matches_the_model),
        guest_test(test_a_private_folder_matches_the_model),
        guest_test(test_an_overlay_matches_the_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
