/*
 * The workspace job in a sandbox: the table of bases, which any command may have rewritten, and a
 * run of the client's messages. Nothing may be written beside the project.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/files/job.h"
#include "runtime/init/files/sync/bases.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"
#include "tests/fuzz/support/shapes.h"

#define MESSAGES_MAX 24

typeof(bases_load) __real_bases_load, __wrap_bases_load;

/* All of the job's state is reached through the folder that this opens. */
int __wrap_bases_load(struct bases *bases, const char *folder UNUSED, bool to_change,
                      struct err *err)
{
    return __real_bases_load(bases, "state", to_change, err);
}

static const char *choose_path(struct wire *input)
{
    static const char *const paths[] = {"a",
                                        "a/b",
                                        "b",
                                        "out",
                                        "out/a",
                                        ".gitignore",
                                        ".git/HEAD",
                                        ".git/packed-refs",
                                        ".git/refs/heads/a"};
    return paths[wire_get_u8(input) % ARRAY_LENGTH(paths)];
}

/* With the right checksum, and one sound row before the input's. */
static void write_table(struct wire *input)
{
    OWNED_BUF rest = {0};
    OWNED_BUF file = {0};
    wire_put_u32(&rest, wire_get_u8(input));
    wire_put_bytes(&rest, shape_bytes(input));
    sync_entry_put(&rest, &(struct sync_entry){.path = choose_path(input),
                                               .base = sync_version_of(SYNC_FILE, span_of("", 0))});
    buf_append_span(&rest, shape_bytes(input));
    struct sync_version sum = sync_version_of(SYNC_FILE, buf_span(&rest));
    wire_put_u32(&file, 1);
    sync_version_put(&file, &sum);
    buf_append_span(&file, buf_span(&rest));
    scratch_write("state/bases", buf_span(&file));
}

static void put_message(struct buf *out, struct wire *input)
{
    uint8_t choice = wire_get_u8(input);
    enum sync_message type = choice % (SYNC_EXCLUDES + 1);
    size_t start = sync_message_begin(out, type);
    bool is_guided = choice < UINT8_MAX - 32;
    if (is_guided && type == SYNC_PUT) {
        struct sync_put put = {.path = choose_path(input)};
        put.effects = wire_get_u8(input) % 8;
        put.flags = wire_get_u8(input) % 8;
        put.kind = wire_get_u8(input) % SYNC_KIND_COUNT;
        put.has_expected = wire_get_u8(input) == 1;
        put.has_more = wire_get_u8(input) == 1;
        sync_put_put(out, &put);
    } else if (is_guided && (type == SYNC_READ || type == SYNC_RESTAMP || type == SYNC_RESOLVE)) {
        wire_put_string(out, choose_path(input));
    }
    buf_append_span(out, shape_bytes(input));
    sync_message_end(out, start);
}

static void run(int (*operation)(struct files_job *, struct err *), struct span sent)
{
    OWNED_FD input_fd = scratch_fd_of(sent);
    OWNED_FD output_fd = scratch_fd_of(span_of_string(""));
    struct files_job job = {.request = {.path = "project", .sync.room_bytes = MIB},
                            .deadline_ms = INT64_MAX,
                            .input_fd = input_fd,
                            .output_fd = output_fd};
    struct err err;
    operation(&job, &err);
    buf_free(&job.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    scratch_enter();
    FUZZ_REQUIRE(mkdir("state", 0700) == 0 && mkdir("project", 0700) == 0 &&
                 mkdir("outside", 0700) == 0 && symlink("../outside", "project/out") == 0);
    if (wire_get_u8(&input) % 2)
        write_table(&input);

    OWNED_BUF messages = {0};
    OWNED_BUF pieces = {0};
    for (int i = 0; i < MESSAGES_MAX && input.rest.length > 0; i++)
        put_message(&messages, &input);
    wire_put_bytes(&pieces, buf_span(&messages));
    wire_put_u32(&pieces, 0);
    run(files_sync, buf_span(&pieces));
    run(files_unapplied, span_of_string(""));
    FUZZ_REQUIRE(rmdir("outside") == 0);
    return 0;
}
