#include "tests/unit/vm_files/guest.h"

#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>

struct guest guest;
static char scratch[PATH_MAX];
static bool is_mounted;
static unsigned layer_count;

void host(const char *script)
{
    char *arguments[] = {(char *)"sh", (char *)"-ec", (char *)script, NULL};
    pid_t pid;
    int status;
    assert_done(posix_spawnp(&pid, "sh", NULL, NULL, arguments, environ));
    assert_int_equal(waitpid(pid, &status, 0), pid);
    if (status != 0)
        fail_msg("Failed on the host: %s", script);
}

int guest_enter(UNUSED void **state)
{
    const char *base = getenv("TMPDIR");
    snprintf(scratch, sizeof(scratch), "%s/paddock-vm-files-XXXXXX", base ? base : "/tmp");
    umask(022);
    layer_count = 0;
    if (!mkdtemp(scratch) || chdir(scratch) < 0)
        return -1;
    return mkdir("root", 0755) | mkdir("lower", 0755);
}

static void stop(void)
{
    file_server_free(TAKE(guest.server));
    if (is_mounted)
        assert_done(umount2("root", MNT_DETACH));
    is_mounted = false;
}

int guest_leave(UNUSED void **state)
{
    stop();
    buf_free(&guest.reply);
    if (chdir(scratch) < 0)
        return -1;
    host("chmod -R u+rwx .; rm -rf ./*");
    return chdir("/") | rmdir(scratch);
}

static bool own_mounts(void)
{
    struct err err;
    OWNED_BUF uids = {0};
    OWNED_BUF gids = {0};
    buf_printf(&uids, "0 %u 1", geteuid());
    buf_printf(&gids, "0 %u 1", getegid());
    bool is_own = unshare(CLONE_NEWNS) == 0;
    if (!is_own && unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0)
        is_own = !file_printf_at(AT_FDCWD, "/proc/self/setgroups", &err, "deny") &&
                 !file_printf_at(AT_FDCWD, "/proc/self/gid_map", &err, "%s", buf_string(&gids)) &&
                 !file_printf_at(AT_FDCWD, "/proc/self/uid_map", &err, "%s", buf_string(&uids));
    return is_own && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
}

static void start(enum ground ground)
{
    stop();
    if (ground == OVERLAY) {
        host("mkdir -p upper work");
        OWNED_BUF options = {0};
        buf_printf(&options,
                   "upperdir=upper,workdir=work,index=off,metacopy=off,userxattr,lowerdir=");
        for (unsigned layer = layer_count; layer > 0; layer--)
            buf_printf(&options, "%u:", layer);
        buf_printf(&options, "lower");
        is_mounted = own_mounts() && mount("overlay", "root", "overlay", 0, options.data) == 0;
        buf_free(&options); /* a skip jumps past its clean-up */
        if (!is_mounted)
            skip();
    }

    struct err err;
    assert_ok(file_server_new(open("root", O_PATH | O_CLOEXEC), &guest.server, &err), err);
    struct nodes *nodes = &guest.server->nodes;
    struct statx status;
    assert_done(status_at(nodes->root_fd, "", &status));
    if (ground != OVERLAY) {
        nodes->private_mounts[0] = status.stx_mnt_id;
        nodes->private_mount_count = ground == PRIVATE;
    }
    guest.ground = ground;
    guest.uid = geteuid();
    guest.gid = getegid();
}

void guest_boot(enum ground ground)
{
    start(ground);
    assert_done(ask(FUSE_INIT, 0, FIXED(fuse_init_in, .major = 7, .minor = 37, .flags = ~0U), NULL,
                    NOTHING));
}

int guest_save(void)
{
    struct err err;
    uint64_t length;
    int fd = memfd_create("state", MFD_CLOEXEC);
    assert_ok(file_server_save(guest.server, fd, 0, &length, &err), err);
    assert_int_equal(lseek(fd, 0, SEEK_END), length);
    return fd;
}

void guest_load(int fd)
{
    struct err err;
    start(guest.ground);
    assert_ok(file_server_load(guest.server, fd, 0, (uint64_t)lseek(fd, 0, SEEK_END), &err), err);
    close(fd);
}

void guest_fork(void)
{
    int fd = guest_save();
    stop();
    if (guest.ground == OVERLAY) {
        char layer[16];
        snprintf(layer, sizeof(layer), "%u", ++layer_count);
        assert_done(rename("upper", layer));
    } else if (guest.ground == PRIVATE) {
        host("cp -a root copy; rm -rf root; mv copy root");
    }
    guest_load(fd);
}

size_t count_descriptors(void)
{
    OWNED_DIR *listing = opendir("/proc/self/fd");
    size_t count = 0;
    while (folder_next(listing))
        count++;
    return count;
}

void spare_descriptors(int count)
{
    static struct rlimit usual;
    if (usual.rlim_max == 0)
        assert_done(getrlimit(RLIMIT_NOFILE, &usual));
    int end = 0;
    for (int left = count; left > 0; end++)
        left -= fcntl(end, F_GETFD) < 0;
    struct rlimit few = {(rlim_t)end, usual.rlim_max};
    assert_done(setrlimit(RLIMIT_NOFILE, count < 0 ? &usual : &few));
}

int ask(uint32_t opcode, uint64_t id, struct span fixed, const char *name, struct span rest)
{
    static uint64_t unique;
    size_t name_size = name ? strlen(name) + 1 : 0;
    struct fuse_in_header header = {
        .opcode = opcode, .unique = ++unique, .nodeid = id, .uid = guest.uid, .gid = guest.gid};
    header.len = (uint32_t)(sizeof(header) + fixed.length + name_size + rest.length);
    OWNED_BUF request = {0};
    buf_append(&request, &header, sizeof(header));
    buf_append_span(&request, fixed);
    buf_append(&request, name ? name : "", name_size);
    buf_append_span(&request, rest);

    buf_truncate(&guest.reply, 0);
    assert_done(file_server_answer(guest.server, buf_span(&request), &guest.reply));
    if (opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET || opcode == FUSE_INTERRUPT) {
        assert_int_equal(guest.reply.length, 0);
        return 0;
    }
    struct fuse_out_header out = *REPLY(fuse_out_header);
    assert_int_equal(out.unique, unique);
    assert_int_equal(out.len, guest.reply.length);
    buf_consume(&guest.reply, sizeof(out));
    assert_true(out.error == 0 || guest.reply.length == 0);
    return out.error;
}

int ask_lookup(uint64_t folder, const char *name)
{
    int result = ask(FUSE_LOOKUP, folder, NOTHING, name, NOTHING);
    return result == 0 && REPLY(fuse_entry_out)->nodeid == 0 ? -ENOENT : result;
}

int ask_getattr(uint64_t id)
{
    return ask(FUSE_GETATTR, id, FIXED(fuse_getattr_in, 0), NULL, NOTHING);
}

int ask_open(uint64_t id, uint32_t flags)
{
    return ask(FUSE_OPEN, id, FIXED(fuse_open_in, .flags = flags), NULL, NOTHING);
}

int ask_create(uint64_t folder, const char *name, uint32_t mode)
{
    return ask(FUSE_CREATE, folder,
               FIXED(fuse_create_in, .flags = O_RDWR | O_EXCL, .mode = mode, .umask = 022), name,
               NOTHING);
}

int ask_mkdir(uint64_t folder, const char *name, uint32_t mode)
{
    return ask(FUSE_MKDIR, folder, FIXED(fuse_mkdir_in, mode, 022), name, NOTHING);
}

int ask_symlink(uint64_t folder, const char *name, const char *target)
{
    return ask(FUSE_SYMLINK, folder, NOTHING, name, span_of(target, strlen(target) + 1));
}

int ask_link(uint64_t id, uint64_t folder, const char *name)
{
    return ask(FUSE_LINK, folder, FIXED(fuse_link_in, id), name, NOTHING);
}

int ask_unlink(uint64_t folder, const char *name)
{
    return ask(FUSE_UNLINK, folder, NOTHING, name, NOTHING);
}

int ask_rmdir(uint64_t folder, const char *name)
{
    return ask(FUSE_RMDIR, folder, NOTHING, name, NOTHING);
}

int ask_rename(uint64_t from, const char *old, uint64_t to, const char *new, uint32_t flags)
{
    struct span rest = span_of(new, strlen(new) + 1);
    if (flags == 0)
        return ask(FUSE_RENAME, from, FIXED(fuse_rename_in, to), old, rest);
    return ask(FUSE_RENAME2, from, FIXED(fuse_rename2_in, .newdir = to, .flags = flags), old, rest);
}

int ask_read(uint64_t id, uint64_t offset, uint32_t size)
{
    return ask(FUSE_READ, id, FIXED(fuse_read_in, .offset = offset, .size = size), NULL, NOTHING);
}

int ask_write(uint64_t id, uint64_t offset, struct span data)
{
    int result =
        ask(FUSE_WRITE, id, FIXED(fuse_write_in, .offset = offset, .size = (uint32_t)data.length),
            NULL, data);
    assert_true(result < 0 || REPLY(fuse_write_out)->size == data.length);
    return result;
}

int ask_chmod(uint64_t id, uint32_t mode)
{
    return ask(FUSE_SETATTR, id, FIXED(fuse_setattr_in, .valid = FATTR_MODE, .mode = mode), NULL,
               NOTHING);
}

int ask_truncate(uint64_t id, uint64_t size)
{
    return ask(FUSE_SETATTR, id, FIXED(fuse_setattr_in, .valid = FATTR_SIZE, .size = size), NULL,
               NOTHING);
}

uint64_t entry_id(int result)
{
    assert_done(result);
    assert_int_equal(REPLY(fuse_entry_out)->attr.ino, REPLY(fuse_entry_out)->nodeid);
    return REPLY(fuse_entry_out)->nodeid;
}

uint64_t look_up(const char *path)
{
    OWNED char *copy = strdup(path);
    uint64_t id = ROOT;
    for (char *rest = copy; rest;)
        id = entry_id(ask_lookup(id, strsep(&rest, "/")));
    return id;
}

uint64_t open_path(const char *path, uint32_t flags)
{
    uint64_t id = look_up(path);
    assert_done(ask_open(id, flags));
    return id;
}

struct fuse_attr attributes(uint64_t id)
{
    assert_done(ask_getattr(id));
    return REPLY(fuse_attr_out)->attr;
}

const char *content(uint64_t id)
{
    assert_done(ask_read(id, 0, FILE_SERVER_DATA_MAX));
    return buf_string(&guest.reply);
}

void release(uint64_t id)
{
    assert_done(ask(FUSE_RELEASE, id, FIXED(fuse_release_in, 0), NULL, NOTHING));
}

void forget(uint64_t id)
{
    ask(FUSE_FORGET, id, FIXED(fuse_forget_in, UINT64_MAX), NULL, NOTHING);
}

uint64_t list_some(uint64_t id, uint32_t opcode, uint64_t cookie, struct buf *out_names)
{
    assert_done(
        ask(opcode, id, FIXED(fuse_read_in, .offset = cookie, .size = 4096), NULL, NOTHING));
    assert_in_range(guest.reply.length, 0, 4096);

    uint64_t last = 0;
    for (struct wire wire = wire_of(buf_span(&guest.reply)); wire.rest.length > 0;) {
        struct fuse_entry_out entry = {0};
        struct fuse_dirent dirent;
        wire_get_raw(&wire, &entry, opcode == FUSE_READDIRPLUS ? sizeof(entry) : 0);
        wire_get_raw(&wire, &dirent, FUSE_NAME_OFFSET);
        struct span name = wire_take(&wire, FUSE_DIRENT_ALIGN(dirent.namelen));
        assert_true(wire_ok(&wire));
        assert_in_range(dirent.off, MAX(last, cookie) + 1, INT64_MAX);
        assert_true(entry.nodeid == 0 || entry.nodeid == dirent.ino);
        buf_printf(out_names, "%.*s/", (int)dirent.namelen, name.data);
        last = dirent.off;
    }
    return last;
}
