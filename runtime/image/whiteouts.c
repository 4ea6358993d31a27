/*
 * Finds all in the host's /usr that is not world-readable.
 *
 * That takes a stat of every file: a chmod leaves no mark on the folder, so nothing can be cached.
 * The time is all the kernel's, so the work is split among a few children. Each walks all folders
 * near the top, and below them only the entries whose path hashes to its share.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/mount.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/wire.h"
#include "runtime/image/host_files.h"
#include "runtime/image/host_plan.h"

#define SHARES_MAX 8
/* Such as /usr/lib/python3/dist-packages/NAME. Higher up, a few folders hold most of the files. */
#define SPLIT_DEPTH 4
/* Each level holds a descriptor. A folder deeper than this is hidden rather than walked. */
#define DEPTH_MAX 128
#define REPORT_MAX_BYTES (256 * MIB)

struct usr_walk {
    unsigned share;
    unsigned share_count;
    struct buf found; /* for each entry of the plan: its kind, mode and path */
    struct err err;

    char path[PATH_MAX]; /* of the entry in hand */
    size_t depth;
    struct {
        size_t path_length;
        mode_t mode;
    } parents[DEPTH_MAX]; /* the folders on the way to it, from /usr down */
};

static void report(struct usr_walk *walk, enum plan_kind kind, mode_t mode)
{
    wire_put_u8(&walk->found, (uint8_t)kind);
    wire_put_u32(&walk->found, mode);
    wire_put_string(&walk->found, walk->path);
}

static void hide(struct usr_walk *walk)
{
    for (size_t i = 1; i < walk->depth; i++) {
        char *slash = &walk->path[walk->parents[i].path_length];
        *slash = '\0';
        report(walk, PLAN_FOLDER, host_files_folder_mode(walk->parents[i].mode));
        *slash = '/';
    }
    report(walk, PLAN_WHITEOUT, 0);
}

static bool is_in_share(const struct usr_walk *walk, unsigned char type)
{
    bool may_be_folder = type == DT_DIR || type == DT_UNKNOWN;
    if (walk->depth > SPLIT_DEPTH || (walk->depth < SPLIT_DEPTH && may_be_folder))
        return true;
    return (plan_hash_bytes(0, span_of_string(walk->path)) >> 32) % walk->share_count ==
           walk->share;
}

static bool has_room_below(const struct usr_walk *walk)
{
    return walk->depth < DEPTH_MAX && strlen(walk->path) + 1 + NAME_MAX < sizeof(walk->path);
}

static int walk_folder(struct usr_walk *walk, int parent_fd, const char *name, mode_t mode);

static int walk_entry(struct usr_walk *walk, int dir_fd, const char *name)
{
    struct stat status;
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0)
        return errno == ENOENT ? 0 : err_from_errno(&walk->err, "look at /%s", walk->path);

    bool is_folder = S_ISDIR(status.st_mode);
    if (!host_files_is_public(status.st_mode) || (is_folder && !has_room_below(walk))) {
        hide(walk);
        return 0;
    }
    return is_folder ? walk_folder(walk, dir_fd, name, status.st_mode) : 0;
}

/* An entry that is missed would be exposed, so every error ends the walk. */
static int walk_folder(struct usr_walk *walk, int parent_fd, const char *name, mode_t mode)
{
    OWNED_FD fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    OWNED_DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        return errno == ENOENT ? 0 : err_from_errno(&walk->err, "list /%s", walk->path);
    fd_take(&fd);

    size_t length = strlen(walk->path);
    walk->parents[walk->depth].path_length = length;
    walk->parents[walk->depth++].mode = mode;
    walk->path[length] = '/';

    for (const struct dirent *entry; errno = 0, (entry = folder_next(listing));) {
        memcpy(walk->path + length + 1, entry->d_name, strlen(entry->d_name) + 1);
        if (entry->d_type != DT_LNK && is_in_share(walk, entry->d_type) &&
            walk_entry(walk, dirfd(listing), entry->d_name) < 0)
            return -1;
    }

    walk->path[length] = '\0';
    walk->depth--;
    return errno == 0 ? 0 : err_from_errno(&walk->err, "list /%s", walk->path);
}

/* A child writes what it found and exits with 0, or writes the error and exits with 1. */
struct walker {
    pid_t pid;
    int report_fd;
};

static int run_walker(int usr_fd, unsigned share, unsigned share_count, int report_fd)
{
    struct usr_walk walk = {.share = share, .share_count = share_count, .path = "usr"};
    int result = walk_folder(&walk, usr_fd, ".", 0);
    if (result == 0 && walk.found.failed)
        result = err_no_memory(&walk.err);
    if (result < 0) {
        buf_free(&walk.found);
        wire_put_err(&walk.found, &walk.err);
    }
    return fd_write_all(report_fd, buf_span(&walk.found)) < 0 ? -1 : result;
}

static int start_walker(int usr_fd, unsigned share, unsigned share_count, struct walker *out_walker,
                        struct err *err)
{
    OWNED_FD report_fd = memfd_create("whiteouts", MFD_CLOEXEC);
    pid_t pid = report_fd < 0 ? -1 : fork();
    if (pid < 0)
        return err_from_errno(err, "start a walk of /usr");
    if (pid == 0)
        _exit(run_walker(usr_fd, share, share_count, report_fd) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);

    *out_walker = (struct walker){pid, fd_take(&report_fd)};
    return 0;
}

static int finish_walker(struct walker walker, struct plan *plan, struct err *err)
{
    OWNED_FD report_fd = walker.report_fd;
    OWNED_BUF found = {0};
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(walker.pid, &status, 0)) < 0 ||
        lseek(report_fd, 0, SEEK_SET) < 0 || fd_read_all(report_fd, REPORT_MAX_BYTES, &found) < 0)
        return err_from_errno(err, "wait for a walk of /usr");
    if (WIFSIGNALED(status))
        return err_set(err, ERR_UNAVAILABLE, "a walk of /usr was ended by signal %d",
                       WTERMSIG(status));

    struct wire wire = wire_of(buf_span(&found));
    if (WEXITSTATUS(status) != EXIT_SUCCESS)
        return wire_get_err(&wire, err);
    while (wire.rest.length > 0 && wire_ok(&wire)) {
        enum plan_kind kind = wire_get_u8(&wire);
        mode_t mode = wire_get_u32(&wire);
        plan_add(plan, kind, wire_get_string(&wire), mode, span_of_string(""));
    }
    return wire_ok(&wire) ? 0 : err_set(err, ERR_INTERNAL, "a walk of /usr gave a broken report");
}

static unsigned count_shares(void)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return SHARES_MAX; /* there are more than the set holds */
    return (unsigned)MIN(CPU_COUNT(&cpus), SHARES_MAX);
}

int host_plan_whiteouts(int host_fd, struct plan *plan, struct err *err)
{
    /*
     * An overlay shows what lies under the mounts in its layers, not what is mounted. So does a
     * clone of the one mount. A caller that may not clone it can't mount the overlay either.
     */
    OWNED_FD fd = (int)syscall(SYS_open_tree, host_fd, "usr", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (fd < 0)
        fd = openat(host_fd, "usr", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "open the host's /usr");

    struct walker walkers[SHARES_MAX];
    unsigned count = count_shares();
    unsigned started = 0;
    while (started < count && start_walker(fd, started, count, &walkers[started], err) == 0)
        started++;

    /* Each is waited for, whatever became of the others. */
    int result = started == count ? 0 : -1;
    for (unsigned i = 0; i < started; i++)
        if (finish_walker(walkers[i], plan, err) < 0)
            result = -1;
    return result;
}
