#include <sys/mman.h>

#include "tests/unit/vm_files/guest.h"

static int file_of(struct span bytes)
{
    int fd = memfd_create("state", MFD_CLOEXEC);
    assert_done(fd_write_all(fd, bytes));
    return fd;
}

static void assert_refused(struct span saved, const char *part)
{
    struct err err;
    OWNED_FD fd = file_of(saved);
    guest_boot(PRIVATE);
    assert_int_equal(file_server_load(guest.server, fd, 0, saved.length, &err), -1);
    assert_int_equal(err.code, ERR_CONFLICT);
    assert_contains(err.message, part);
}

static void test_a_booted_state_loads_over_a_real_root(UNUSED void **state)
{
    host("cd root; mkdir dev proc sys");
    guest_boot(SHARED);
    uint64_t ids[] = {look_up("dev"), look_up("proc"), look_up("sys")};
    assert_errno(ask(FUSE_LOOKUP, ROOT, NOTHING, "usr", NOTHING), ENOENT);
    attributes(ROOT);
    assert_true(!REPLY(fuse_attr_out)->attr_valid && !REPLY(fuse_attr_out)->attr_valid_nsec);

    int saved = guest_save();
    host("rm -r root; mkdir -p root/proc/self root/usr; ln -s usr root/dev");
    guest.ground = PRIVATE;
    guest_load(saved);
    attributes(ROOT);
    assert_true(REPLY(fuse_attr_out)->attr_valid);
    look_up("usr");
    assert_int_equal(look_up("dev"), ids[0]);
    assert_true(S_ISDIR(REPLY(fuse_entry_out)->attr.mode));
    assert_int_equal(look_up("proc"), ids[1]);
    assert_int_equal(look_up("sys"), ids[2]);

    assert_errno(ask_lookup(ids[1], "self"), ENOENT);
    assert_errno(ask_mkdir(ids[1], "new", 0755), EACCES);
    assert_errno(ask_mkdir(ROOT, "sys", 0755), EEXIST);
    assert_errno(ask_unlink(ROOT, "dev"), EBUSY);
    assert_errno(ask_rename(ROOT, "proc", ROOT, "new", 0), EBUSY);
    assert_errno(ask_rename(ROOT, "usr", ROOT, "sys", 0), EBUSY);
}

static void test_a_deleted_file_is_saved_with_its_holes(UNUSED void **state)
{
    guest_boot(PRIVATE);
    uint64_t file = entry_id(ask_create(ROOT, "file", 0640));
    assert_done(ask_write(file, 1024 * MIB, BYTES("data")));
    assert_done(ask_truncate(file, 8192 * MIB));
    assert_done(ask_unlink(ROOT, "file"));
    struct fuse_attr before = attributes(file);

    /* At an offset, and with other bytes around it. */
    struct err err;
    uint64_t length;
    OWNED_FD fd = file_of(BYTES("ram"));
    assert_ok(file_server_save(guest.server, fd, 3, &length, &err), err);
    assert_in_range(length, 4, 4 * MIB);
    assert_int_equal(pwrite(fd, "label", 5, (off_t)(3 + length)), 5);
    guest_boot(PRIVATE);
    assert_ok(file_server_load(guest.server, fd, 3, length, &err), err);

    struct fuse_attr after = attributes(file);
    assert_true(after.size == before.size && after.mode == before.mode && after.nlink == 0);
    assert_true(after.mtime == before.mtime && after.mtimensec == before.mtimensec);
    assert_in_range(after.blocks * 512, 0, 4 * MIB);
    assert_done(ask_read(file, 1024 * MIB, 4));
    assert_string_equal(buf_string(&guest.reply), "data");
    host("test -z \"$(ls -A root)\"");
}

static void test_a_temporary_file_gets_its_name_after_a_fork(UNUSED void **state)
{
    guest_boot(PRIVATE);
    uint64_t file =
        entry_id(ask(FUSE_TMPFILE, ROOT, FIXED(fuse_create_in, .mode = 0640), "/", NOTHING));
    assert_done(ask_write(file, 0, BYTES("one")));
    guest_fork();
    host("test -z \"$(ls -A root)\"; touch root/taken");
    assert_errno(ask_link(file, ROOT, "taken"), EEXIST);
    assert_int_equal(entry_id(ask_link(file, ROOT, "named")), file);
    assert_done(ask_write(file, 3, BYTES("two")));
    host("cd root; rm taken; test $(ls -A)$(cat named)$(stat -c %a named) = namedonetwo640");
}

static void test_a_file_upgraded_since_the_save_is_stale(UNUSED void **state)
{
    host("echo old > root/file");
    guest_boot(PRIVATE);
    uint64_t file = open_path("file", O_RDONLY);
    int saved = guest_save();
    host("echo new > root/file; touch -d @1234 root/file");
    guest_load(saved);
    assert_errno(ask_read(file, 0, 4), ESTALE);
    assert_string_equal(content(open_path("file", O_RDONLY)), "new\n");
}

static void test_a_shared_file_is_open_from_the_load_on(UNUSED void **state)
{
    guest_boot(SHARED);
    uint64_t file = entry_id(ask_create(ROOT, "log", 0644));
    guest_load(guest_save());
    host("mv root/log root/log.1");
    assert_done(ask_write(file, 0, BYTES("line")));
    host("test $(cat root/log.1) = line");
}

static void test_links_are_found_again_in_a_copy(UNUSED void **state)
{
    host("touch root/a; ln root/a root/b");
    guest_boot(PRIVATE);
    uint64_t file = look_up("a");
    guest_fork();
    guest_fork();
    assert_int_equal(look_up("b"), file);
}

static void test_a_listing_survives_forks_and_changes(UNUSED void **state)
{
    host("cd root; touch $(seq 300) $(seq -f gone%g 100)");
    guest_boot(PRIVATE);
    OWNED_BUF names = {0};
    buf_append_byte(&names, '/');
    uint64_t cookie = list_some(ROOT, FUSE_READDIRPLUS, 0, &names);
    host("cd root; rm gone*; touch $(seq -f new%g 100)");
    for (int i = 0; cookie; i++) {
        cookie = list_some(ROOT, i % 2 ? FUSE_READDIR : FUSE_READDIRPLUS, cookie, &names);
        if (i == 1)
            guest_fork();
    }

    assert_true(span_starts_with(buf_span(&names), "/./../"));
    for (int i = 1; i <= 300; i++) {
        char name[16];
        snprintf(name, sizeof(name), "/%d/", i);
        const char *found = strstr(buf_string(&names), name);
        assert_true(found && !strstr(found + 1, name));
    }
}

static void put_node(struct buf *out, uint64_t id, uint64_t stamp, uint32_t mode, uint8_t flags)
{
    wire_put_u64(out, id);
    wire_put_u64(out, 1);
    wire_put_u64(out, S_ISREG(mode));
    wire_put_u64(out, stamp);
    wire_put_u32(out, mode);
    wire_put_u32(out, geteuid());
    wire_put_u32(out, getegid());
    wire_put_u8(out, flags);
}

static void put_name(struct buf *out, uint64_t folder, uint64_t id, const char *text)
{
    wire_put_u64(out, folder);
    wire_put_u64(out, id);
    wire_put_string(out, text);
}

/* Folder 100 with file 101 in it, and the deleted file 102. Never change what this writes. */
static void put_version_1(struct buf *out, uint64_t parent, const char *folder_name)
{
    buf_truncate(out, 0);
    buf_append_span(out, BYTES("PDFS\0\0\0\1\0\0\0\0\0\0\0\4gone\0\0\0\0"));
    put_node(out, 100, 0, S_IFDIR | 0755, 0);
    put_node(out, 101, 0x88c8d553f0266f3bU, S_IFREG | 0644, 0);
    put_node(out, 102, 0, S_IFREG | 0600, 0x0d);
    wire_put_u64(out, 4);
    for (int i = 0; i < 2; i++) {
        wire_put_u64(out, 1234);
        wire_put_u32(out, 0);
    }
    static const uint64_t ends[] = {4, 0, 0, 0}; /* one extent, no more, and no more nodes */
    for (size_t i = 0; i < ARRAY_LENGTH(ends); i++)
        wire_put_u64(out, ends[i]);
    put_name(out, parent, 100, folder_name);
    put_name(out, 100, 101, "file");
    wire_put_u64(out, 0);
}

static void test_version_1_loads(UNUSED void **state)
{
    host("cd root; mkdir folder; echo kept > folder/file; touch -d @1234 folder/file");
    OWNED_BUF saved = {0};
    put_version_1(&saved, ROOT, "folder");
    guest.ground = PRIVATE;
    guest_load(file_of(buf_span(&saved)));
    assert_int_equal(look_up("folder/file"), 101);
    assert_string_equal(content(101), "kept\n");
    assert_string_equal(content(102), "gone");

    /* The saved guest holds these too. */
    assert_int_equal(look_up("proc"), 3);
    OWNED_BUF names = {0};
    assert_int_equal(list_some(100, FUSE_READDIR, 0, &names), 0x26b25b7cd5d17aabU);
}

static void test_a_damaged_or_later_state_is_refused(UNUSED void **state)
{
    OWNED_BUF saved = {0};
    put_version_1(&saved, ROOT, "folder");
    for (size_t length = 0; length < saved.length; length++)
        assert_refused(span_of(saved.data, length), "damaged");
    saved.data[7] = UINT8_MAX;
    assert_refused(buf_span(&saved), "later version");

    static const struct {
        uint64_t parent;
        const char *name;
    } wrong[] = {{ROOT, ".."}, {ROOT, "a/b"}, {ROOT, "proc"}, {3, "a"},
                 {100, "a"},   {101, "a"},    {999, "a"}};
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++) {
        put_version_1(&saved, wrong[i].parent, wrong[i].name);
        assert_refused(buf_span(&saved), "damaged");
    }
}

static void test_a_failed_save_leaves_the_server_working(UNUSED void **state)
{
    guest_boot(PRIVATE);
    uint64_t file = entry_id(ask_create(ROOT, "file", 0644));
    assert_done(ask_write(file, 0, BYTES("data")));
    assert_done(ask_unlink(ROOT, "file"));

    struct err err;
    uint64_t length;
    OWNED_FD full_fd = open("/dev/full", O_WRONLY | O_CLOEXEC);
    assert_int_equal(file_server_save(guest.server, full_fd, 0, &length, &err), -1);
    assert_int_equal(err.code, ERR_LIMIT);
    assert_string_equal(content(file), "data");
}

static void test_deleted_files_cant_fill_the_image(UNUSED void **state)
{
    /* One small file stands for many: the server is made to miss that its links are the same. */
    host("head -c 8M /dev/zero > root/file");
    guest_boot(PRIVATE);
    for (int i = 0; i < 257; i++) {
        assert_done(link("root/file", "root/link"));
        struct node *node = node_find(&guest.server->nodes, open_path("link", O_RDONLY));
        assert_done(ask_unlink(ROOT, "link"));
        node_note(&guest.server->nodes, node, &(struct statx){.stx_mode = S_IFREG});
    }

    struct err err;
    uint64_t length;
    OWNED_FD null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    assert_int_equal(file_server_save(guest.server, null_fd, 0, &length, &err), -1);
    assert_int_equal(err.code, ERR_LIMIT);
    assert_contains(err.message, "2048 MB of deleted files");
}

static void test_a_shared_file_replaced_since_the_save_is_not_written_to(UNUSED void **state)
{
    host("echo old > root/file");
    guest_boot(SHARED);
    uint64_t file = open_path("file", O_RDWR);
    int saved = guest_save();
    host("cd root; echo new > new; mv new file");
    guest_load(saved);
    assert_errno(ask_write(file, 0, BYTES("OLD")), ESTALE);
    assert_string_equal(content(open_path("file", O_RDONLY)), "new\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        guest_test(test_a_booted_state_loads_over_a_real_root),
        guest_test(test_a_deleted_file_is_saved_with_its_holes),
        guest_test(test_a_temporary_file_gets_its_name_after_a_fork),
        guest_test(test_a_file_upgraded_since_the_save_is_stale),
        guest_test(test_a_shared_file_is_open_from_the_load_on),
        guest_test(test_links_are_found_again_in_a_copy),
        guest_test(test_a_listing_survives_forks_and_changes),
        guest_test(test_version_1_loads),
        guest_test(test_a_damaged_or_later_state_is_refused),
        guest_test(test_a_failed_save_leaves_the_server_working),
        guest_test(test_deleted_files_cant_fill_the_image),
        guest_test(test_a_shared_file_replaced_since_the_save_is_not_written_to),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
