/*
 * A hostile tar, extracted as an image's layer and unpacked as a bundle's. Its files take no more
 * than was charged, no descriptor is left open, and its marks are clean paths.
 *
 * That code relies on its root folder to hold it in. So each input gets an empty one, on a tmpfs
 * that is mounted nowhere, in namespaces of the fuzzer's own.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/layers/blob.h"
#include "runtime/layers/place.h"
#include "runtime/layers/reply.h"
#include "runtime/layers/tar.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"
#include "tests/fuzz/support/shapes.h"

#define MEMBERS_MAX 12
#define FILES_MAX_BYTES (64 * KIB)

static int outside_fd = -1;
static int tmpfs_fd = -1;

int LLVMFuzzerInitialize(int *argc, char ***argv);
void __asan_on_error(void);
void __ubsan_on_report(void);

static void leave_root(void)
{
    FUZZ_REQUIRE(outside_fd < 0 || (fchdir(outside_fd) == 0 && chroot(".") == 0));
}

/* A report needs the program's file, and the input is to be saved. */
void __asan_on_error(void)
{
    leave_root();
}

void __ubsan_on_report(void)
{
    leave_root();
}

/* Before libFuzzer has a thread, or any descriptor. */
int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
    for (int fd = LAYERS_FD_CONNECTION; fd < LAYERS_FD_COUNT; fd++)
        FUZZ_REQUIRE(dup2(STDERR_FILENO, fd) == fd);

    struct err err;
    unsigned uid = geteuid();
    unsigned gid = getegid();
    FUZZ_REQUIRE(tar_load(&err) == 0 && blob_load(&err) == 0);
    FUZZ_REQUIRE(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
                 file_printf_at(AT_FDCWD, "/proc/self/setgroups", &err, "deny") == 0 &&
                 file_printf_at(AT_FDCWD, "/proc/self/uid_map", &err, "0 %u 1", uid) == 0 &&
                 file_printf_at(AT_FDCWD, "/proc/self/gid_map", &err, "0 %u 1", gid) == 0);

    OWNED_FD context_fd = fsopen("tmpfs", FSOPEN_CLOEXEC);
    FUZZ_REQUIRE(fsconfig(context_fd, FSCONFIG_SET_STRING, "size", "16m", 0) == 0 &&
                 fsconfig(context_fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0);
    tmpfs_fd = fsmount(context_fd, FSMOUNT_CLOEXEC, 0);
    outside_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    FUZZ_REQUIRE(tmpfs_fd >= 0 && outside_fd >= 0);
    return 0;
}

static void enter_root(void)
{
    struct stat tmpfs, above;
    FUZZ_REQUIRE(mkdirat(tmpfs_fd, "root", 0755) == 0 && fchdir(tmpfs_fd) == 0 &&
                 chroot("root") == 0 && chdir("/") == 0);
    FUZZ_REQUIRE(fstat(tmpfs_fd, &tmpfs) == 0 && stat("/../..", &above) == 0 &&
                 above.st_dev == tmpfs.st_dev && above.st_ino != tmpfs.st_ino);
}

static void place_fd(int number, struct span content)
{
    OWNED_FD fd = scratch_fd_of(content);
    FUZZ_REQUIRE(dup2(fd, number) == number);
}

static int lowest_free_fd(void)
{
    OWNED_FD fd = dup(tmpfs_fd);
    return fd;
}

static void check_marks(void)
{
    OWNED_BUF marks = {0};
    FUZZ_REQUIRE(lseek(LAYERS_FD_EXTRA, 0, SEEK_SET) == 0 &&
                 fd_read_all(LAYERS_FD_EXTRA, LAYERS_MARKS_MAX_BYTES, &marks) == 0);
    for (struct span rest = buf_span(&marks); rest.length > 0;) {
        const char *mark = (const char *)span_split(&rest, '\0').data;
        struct err err;
        FUZZ_REQUIRE(mark[0] == LAYERS_MARK_OPAQUE || mark[0] == LAYERS_MARK_WHITEOUTS);
        FUZZ_REQUIRE(mark[1] == '/' && place_check_name(mark + 1, &err) == 0);
    }
}

static int serve(request_handler *handler, uint32_t flags, struct span layer)
{
    struct layers_request request = {
        .flags = flags, .max_bytes = FILES_MAX_BYTES, .input_fd = LAYERS_FD_CONNECTION};
    struct reply reply = {0};
    struct err err;
    place_fd(LAYERS_FD_CONNECTION, layer);
    place_fd(LAYERS_FD_EXTRA, span_of_string(""));
    int free_fd = lowest_free_fd();

    enter_root();
    int result = handler(&request, &reply, &err);
    leave_root();

    struct statfs usage;
    FUZZ_REQUIRE(lowest_free_fd() == free_fd && fstatfs(tmpfs_fd, &usage) == 0);
    FUZZ_REQUIRE((usage.f_blocks - usage.f_bfree) * TAR_BLOCK_BYTES <= reply.end.size_bytes);
    FUZZ_REQUIRE(reply.end.size_bytes <= FILES_MAX_BYTES);
    check_marks();
    FUZZ_REQUIRE(place_remove(tmpfs_fd, "root", &err) == 0);
    return result;
}

/* Of few parts, so that members meet. */
static void put_name(struct buf *out, bool is_target, struct wire *input)
{
    static const char *const parts[] = {
        "a",   "b",    "",           ".",      "..",           ".wh.a",         ".wh.",
        "usr", "proc", "containers", ".wh...", ".wh..wh.plnk", TAR_OPAQUE_NAME,
    };
    /* libarchive's writer reads out of bounds for a name that is all slashes. */
    buf_truncate(out, 0);
    buf_append_string(out, is_target ? "" : "./");
    for (int count = wire_get_u8(input) % 4; count >= 0; count--) {
        size_t choice = wire_get_u8(input) % (ARRAY_LENGTH(parts) + 1);
        buf_append_span(out, choice < ARRAY_LENGTH(parts) ? span_of_string(parts[choice])
                                                          : shape_bytes(input));
        buf_append_string(out, count > 0 ? "/" : "");
    }
}

static void add_member(struct archive *archive, struct wire *input)
{
    static const mode_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFCHR, S_IFBLK};
    static const char *const attributes[] = {"user.a",         "user.overlay.opaque",
                                             "trusted.a",      "security.capability",
                                             TAR_MARK_LITERAL, TAR_MARK_SOCKET};
    OWNED_TAR_ENTRY *entry = archive_entry_new();
    OWNED_BUF name = {0};
    mode_t type = types[wire_get_u8(input) % ARRAY_LENGTH(types)];
    uint8_t traits = wire_get_u8(input);
    archive_entry_set_mode(entry, type | (traits & 1 ? 06000 : 0755));
    archive_entry_set_uid(entry, traits & 2 ? wire_get_u32(input) : 0);
    put_name(&name, false, input);
    archive_entry_copy_pathname(entry, buf_string(&name));
    if (type == S_IFLNK || traits & 4) {
        put_name(&name, true, input);
        (traits & 4 ? archive_entry_copy_hardlink : archive_entry_copy_symlink)(entry,
                                                                                buf_string(&name));
    }
    if (traits & 8)
        archive_entry_xattr_add_entry(
            entry, attributes[wire_get_u8(input) % ARRAY_LENGTH(attributes)], "y", 1);

    /* The writer fills the file up with zeros. */
    la_int64_t size = (la_int64_t)wire_get_u8(input) * 100;
    archive_entry_set_size(entry, size);
    for (la_int64_t at = 0;
         traits & 16 && (at += 1 + wire_get_u8(input) * 50) < size && input->rest.length > 0; at++)
        archive_entry_sparse_add_entry(entry, at, 1);
    archive_write_header(archive, entry);
}

static la_ssize_t append(struct archive *archive UNUSED, void *out, const void *data, size_t length)
{
    buf_append(out, data, length);
    return (la_ssize_t)length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    uint32_t flags = (uint32_t)wire_get_u8(&input) << 1;
    OWNED_BUF layer = {0};
    struct archive *archive = archive_write_new();
    archive_write_set_format_pax(archive);
    archive_write_set_bytes_per_block(archive, 0);
    archive_write_open(archive, &layer, NULL, append, NULL);
    for (int count = wire_get_u8(&input) % MEMBERS_MAX; count >= 0; count--)
        add_member(archive, &input);
    archive_write_free(archive);

    /* What is left of the input cuts the tar short. */
    struct span kept = span_slice(buf_span(&layer), 0, wire_get_u32(&input) ?: SIZE_MAX);
    FUZZ_REQUIRE(serve(extract_serve, flags, kept) == 0 || size > 0);
    FUZZ_REQUIRE(serve(unpack_serve, flags, kept) == 0 || size > 0);
    return 0;
}
