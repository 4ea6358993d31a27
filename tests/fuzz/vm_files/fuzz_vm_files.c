/*
 * The input is a run of steps: requests, and saves whose bytes it may damage before they are
 * loaded. All happens in SCRATCH/root, and SCRATCH/outside must stay as it is.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/vm/files/request.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"

#define STEPS_MAX 64
/* Lower steps are opcodes, and higher ones choose among `shapes`. */
#define STEP_RELOAD 63

/* A step is its opcode, its node, how many words and bytes it has, and those. */
static const char first_steps[] = "\1\0\0\2a\0"                      /* look a up: node 4 */
                                  "\1\0\0\2b\0"                      /* b: 5 */
                                  "\1\4\0\2b\0"                      /* a/b: also 5 */
                                  "\1\0\0\2c\0"                      /* c: 6 */
                                  "\1\4\0\2c\0"                      /* a/c: 7 */
                                  "\63\0\4\0\2\200\0\0"              /* a temporary file: 8 */
                                  "\20\10\12\1\0\0\0\0\1\0\0\0\0\0x" /* write to it */
                                  "\1\0\0\2d\0"                      /* d: 9 */
                                  "\16\11\2\0\0\0"                   /* open it to read */
                                  "\12\0\0\2d\0";                    /* delete it */

/* Chance alone hardly ever spells a request whose names exist, let alone a run of them. */
static const struct shape {
    uint8_t opcode, words, names;
} shapes[] = {
    {FUSE_LOOKUP, 0, 1},   {FUSE_FORGET, 2, 0},
    {FUSE_SETATTR, 22, 0}, {FUSE_CREATE, 4, 1},
    {FUSE_MKNOD, 4, 1},    {FUSE_MKDIR, 2, 1},
    {FUSE_SYMLINK, 0, 2},  {FUSE_LINK, 2, 1},
    {FUSE_UNLINK, 0, 1},   {FUSE_RMDIR, 0, 1},
    {FUSE_RENAME, 2, 2},   {FUSE_RENAME2, 4, 2},
    {FUSE_OPEN, 2, 0},     {FUSE_RELEASE, 0, 0},
    {FUSE_READ, 10, 0},    {FUSE_WRITE, 10, 2},
    {FUSE_FSYNC, 4, 0},    {FUSE_FALLOCATE, 8, 0},
    {FUSE_LSEEK, 6, 0},    {FUSE_COPY_FILE_RANGE, 14, 0},
    {FUSE_READDIR, 10, 0}, {FUSE_READDIRPLUS, 10, 0},
    {FUSE_GETXATTR, 2, 1}, {FUSE_SETXATTR, 2, 2},
};

static int scratch_fd = -1;

static void scratch_make(void)
{
    scratch_enter();
    scratch_fd = open(".", O_PATH | O_CLOEXEC);
    FUZZ_REQUIRE(mknodat(scratch_fd, "outside", S_IFREG | 0600, 0) == 0);
    signal(SIGXFSZ, SIG_IGN);
    FUZZ_REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 * MIB, 64 * MIB}) == 0);
}

static void root_make(void)
{
    FUZZ_REQUIRE(mkdirat(scratch_fd, "root", 0700) == 0 &&
                 mkdirat(scratch_fd, "root/a", 0700) == 0 &&
                 mknodat(scratch_fd, "root/b", S_IFREG | 0600, 0) == 0 &&
                 linkat(scratch_fd, "root/b", scratch_fd, "root/a/b", 0) == 0 &&
                 symlinkat("../outside", scratch_fd, "root/c") == 0 &&
                 symlinkat("../..", scratch_fd, "root/a/c") == 0);
    /* Something for a copy to copy. Not every filesystem takes the attribute. */
    OWNED_FD fd = openat(scratch_fd, "root/d", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    FUZZ_REQUIRE(pwrite(fd, "data", 4, 8 * KIB) == 4);
    fsetxattr(fd, "user.a", "value", 5, 0);
}

static struct file_server *start(bool is_private)
{
    struct file_server *server;
    struct err err;
    struct statx status;
    int fd = openat(scratch_fd, "root", O_PATH | O_NOFOLLOW | O_CLOEXEC);
    FUZZ_REQUIRE(status_at(fd, "", &status) == 0 && file_server_new(fd, &server, &err) == 0);
    server->nodes.private_mounts[0] = status.stx_mnt_id;
    server->nodes.private_mount_count = is_private;
    return server;
}

/* Ids can't be guessed, so a number means the node that is at that place among all. */
static uint64_t id_at(const struct file_server *server, uint64_t index)
{
    uint64_t rest = index;
    list_for_each(struct node, node, &server->nodes.all, in_all) {
        if (rest-- == 0)
            return node->id;
    }
    return index;
}

static void mend_id(const struct file_server *server, struct buf *request, size_t offset)
{
    offset += sizeof(struct fuse_in_header);
    if (request->length >= offset + sizeof(uint64_t)) {
        uint64_t id = id_at(server, request->data[offset] % 16);
        memcpy(request->data + offset, &id, sizeof(id));
    }
}

static void ask(struct file_server *server, uint8_t opcode, struct wire *input)
{
    struct fuse_in_header header = {
        .opcode = opcode, .unique = 1, .uid = geteuid(), .gid = getegid()};
    header.nodeid = id_at(server, wire_get_u8(input) % 16);
    /* Most fields mean something only while they are small, so one byte can give four. */
    uint8_t words = wire_get_u8(input) % 24, bytes = wire_get_u8(input) % 96;
    header.len = (uint32_t)(sizeof(header) + words * sizeof(uint32_t) + bytes);
    OWNED_BUF request = {0};
    buf_append(&request, &header, sizeof(header));
    for (uint8_t i = 0; i < words; i++)
        buf_append(&request, &(uint32_t){wire_get_u8(input)}, sizeof(uint32_t));
    buf_append_span(&request, wire_take(input, bytes));
    if (!wire_ok(input))
        return;

    if (opcode == FUSE_LINK || opcode == FUSE_RENAME || opcode == FUSE_RENAME2)
        mend_id(server, &request, 0);
    if (opcode == FUSE_COPY_FILE_RANGE)
        mend_id(server, &request, offsetof(struct fuse_copy_file_range_in, nodeid_out));
    /* Space that is reserved beyond the end would escape RLIMIT_FSIZE. */
    size_t length_end = sizeof(header) + offsetof(struct fuse_fallocate_in, mode);
    if (opcode == FUSE_FALLOCATE && request.length >= length_end)
        memset(request.data + length_end - 6, 0, 6);

    /* Of the exact size, so that ASan sees a read past its end. */
    OWNED uint8_t *exact = malloc(request.length);
    FUZZ_REQUIRE(exact && !request.failed);
    memcpy(exact, request.data, request.length);
    static struct buf reply;
    buf_truncate(&reply, 0);
    FUZZ_REQUIRE(file_server_answer(server, span_of(exact, request.length), &reply) == 0);
    if (opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET || opcode == FUSE_INTERRUPT) {
        FUZZ_REQUIRE(reply.length == 0);
        return;
    }
    const struct fuse_out_header *out = (void *)reply.data;
    FUZZ_REQUIRE(reply.length >= sizeof(*out) && out->len == reply.length);
    FUZZ_REQUIRE(out->len <= FILE_SERVER_MESSAGE_MAX && out->error <= 0 && out->error > -512);
}

static void ask_in_shape(struct file_server *server, struct shape shape, struct wire *input)
{
    uint8_t node = wire_get_u8(input), choices = wire_get_u8(input);
    /* A name is most often in one of the first two folders, and a link may be to any node. */
    uint8_t common = shape.opcode == FUSE_LINK ? node / 16 : choices % 4;
    if (shape.names > 0 && choices >= 64)
        node = node % 2 ? 0 : 4;
    OWNED_BUF step = {0};
    buf_append(&step, (uint8_t[]){node, shape.words, (uint8_t)(2 * shape.names)}, 3);
    /* Every other word is the same small number, which suits flags and sizes. One is anything. */
    for (uint8_t i = 0; i < shape.words; i++)
        buf_append_byte(&step, i % 2 ? 0 : common);
    if (shape.words > 0 && !step.failed) {
        uint8_t *word = step.data + 3 + wire_get_u8(input) % shape.words;
        *word = wire_get_u8(input);
    }
    for (uint8_t i = 0; i < shape.names; i++)
        buf_append(&step, (uint8_t[]){(uint8_t)('a' + (choices >> (2 + 2 * i)) % 4), 0}, 2);
    struct wire wire = wire_of(buf_span(&step));
    ask(server, shape.opcode, &wire);
}

/* What the bookkeeping must keep true between requests. */
static void check_nodes(const struct nodes *nodes)
{
    size_t names = 0, children = 0;
    list_for_each(struct node, node, &nodes->all, in_all) {
        children += node->children;
        list_for_each(struct name, name, &node->names, in_node) {
            names++;
            FUZZ_REQUIRE(name->node == node && !node->removed && S_ISDIR(name->folder->mode));
            FUZZ_REQUIRE(name_find(nodes, name->folder, name->text) == name);
            FUZZ_REQUIRE(!node_is_above(node, name->folder));
        }
        FUZZ_REQUIRE(!S_ISDIR(node->mode) || !node_has_several_names(node));
        FUZZ_REQUIRE(node->fd < 0 || (S_ISREG(node->mode) && (node->opens || !node_name(node))));
        FUZZ_REQUIRE(node->id < NODE_ID_FIRST || node->lookups || node->opens || node->children);
    }
    FUZZ_REQUIRE(names == children);
}

/* Returns false if the state was refused. */
static bool reload(struct file_server **server, struct wire *input)
{
    struct err err;
    uint64_t length;
    OWNED_FD fd = memfd_create("state", MFD_CLOEXEC);
    if (file_server_save(*server, fd, 0, &length, &err) < 0)
        return false;

    uint8_t choice = wire_get_u8(input), changes = choice / 2 % 8;
    for (uint8_t i = 0; i < changes; i++) {
        uint64_t offset = wire_get_u32(input) % length;
        FUZZ_REQUIRE(pwrite(fd, &(uint8_t){wire_get_u8(input)}, 1, (off_t)offset) == 1);
    }
    file_server_free(*server);
    *server = start(choice % 2);
    int result = file_server_load(*server, fd, 0, length, &err);
    FUZZ_REQUIRE(result == 0 || changes > 0 || err.code != ERR_CONFLICT);
    return result == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (scratch_fd < 0)
        scratch_make();
    root_make();
    struct statx before, after;
    FUZZ_REQUIRE(status_at(scratch_fd, "outside", &before) == 0);

    struct wire input = wire_of(span_of(data, size));
    struct file_server *server = start(wire_get_u8(&input) % 2);
    for (struct wire first = wire_of(span_of(first_steps, sizeof(first_steps) - 1));
         first.rest.length > 0;)
        ask(server, wire_get_u8(&first), &first);

    for (int i = 0; i < STEPS_MAX && wire_ok(&input); i++) {
        uint8_t step = wire_get_u8(&input);
        if (step < STEP_RELOAD)
            ask(server, step, &input);
        else if (step > STEP_RELOAD)
            ask_in_shape(server, shapes[step % ARRAY_LENGTH(shapes)], &input);
        else if (!reload(&server, &input))
            break;
        check_nodes(&server->nodes);
    }
    file_server_free(server);

    scratch_remove_at(scratch_fd, "root");
    FUZZ_REQUIRE(status_at(scratch_fd, "outside", &after) == 0);
    FUZZ_REQUIRE(memcmp(&before, &after, sizeof(before)) == 0);
    OWNED_DIR *listing = folder_list(scratch_fd);
    FUZZ_REQUIRE(listing && folder_next(listing) && !folder_next(listing));
    return 0;
}
