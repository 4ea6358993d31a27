/*
 * There are two temporary names. The *draft* is only ever ours, and may be partial. Once whole it
 * becomes the *spare*, which trades places with the user's file. So after a crash a draft can be
 * deleted unseen, and a spare that is neither version is an edit of the user's.
 */
#include "integrations/cli/workspace/apply_swap.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define WRITER_WAIT_MS 500
#define WRITER_POLL_MS 5

struct site {
    int folder_fd;
    const char *name;
    char draft[sizeof(SWAP_PREFIX) + 16];
    char spare[sizeof(SWAP_PREFIX) + 16];
};

static void site_close(struct site *site)
{
    fd_close(&site->folder_fd);
}

static int changed(struct err *err)
{
    return err_set(err, ERR_CONFLICT, "it has just changed here");
}

/* What root makes in a user's project must stay theirs to edit. */
static void inherit_owner(int folder_fd, const char *name)
{
    struct stat folder;
    if (geteuid() == 0 && fstat(folder_fd, &folder) == 0)
        (void)!fchownat(folder_fd, name, folder.st_uid, folder.st_gid, AT_SYMLINK_NOFOLLOW);
}

static int site_open(struct site *site, int root_fd, const struct swap *swap, bool makes_parents,
                     struct err *err)
{
    if (!sync_path_is_plain(swap->path))
        return err_set(err, ERR_INVALID_ARGUMENT, "it is not a path in the project");
    snprintf(site->draft, sizeof(site->draft), SWAP_PREFIX "%016" PRIx64, swap->id);
    snprintf(site->spare, sizeof(site->spare), SWAP_PREFIX "%016" PRIx64, swap->id + 1);

    site->name = swap->path;
    site->folder_fd = sync_path_open(root_fd, ".", O_PATH | O_DIRECTORY, 0);
    for (const char *slash; site->folder_fd >= 0 && (slash = strchr(site->name, '/'));) {
        char part[SYNC_PATH_MAX];
        snprintf(part, sizeof(part), "%.*s", (int)(slash - site->name), site->name);
        OWNED_FD parent_fd = fd_take(&site->folder_fd);
        if (makes_parents && mkdirat(parent_fd, part, 0777) == 0)
            inherit_owner(parent_fd, part);
        site->folder_fd = sync_path_open(parent_fd, part, O_PATH | O_DIRECTORY, 0);
        site->name = slash + 1;
    }
    if (site->folder_fd >= 0)
        return 0;
    if (errno == ENOTDIR || errno == ELOOP)
        return err_set(err, ERR_CONFLICT, "a file or a link is where its folder should be");
    return errno == ENOENT && !makes_parents ? changed(err)
                                             : err_from_errno(err, "open its folder");
}

static bool has_version(const struct site *site, const char *name,
                        const struct sync_version *wanted)
{
    struct sync_version found;
    return sync_version_at(site->folder_fd, name, &found) == 0 &&
           sync_version_equal(&found, wanted);
}

int swap_copy(int from_fd, uint64_t offset, uint64_t length, int to_fd)
{
    while (length > 0) {
        uint8_t piece[64 * KIB];
        ssize_t got =
            TEMP_FAILURE_RETRY(pread(from_fd, piece, MIN(length, sizeof(piece)), (off_t)offset));
        if (got == 0)
            errno = ENODATA;
        if (got <= 0 || fd_write_all(to_fd, span_of(piece, (size_t)got)) < 0)
            return -1;
        offset += (uint64_t)got;
        length -= (uint64_t)got;
    }
    return 0;
}

/* ACLs and labels, as far as the user may set them. Privileges don't pass to new content. */
static void copy_attributes(int old_fd, int fd)
{
    static char names[XATTR_LIST_MAX];
    static char value[XATTR_SIZE_MAX];
    ssize_t end = flistxattr(old_fd, names, sizeof(names));
    for (ssize_t at = 0; at < end; at += (ssize_t)strlen(names + at) + 1) {
        const char *name = names + at;
        if (span_starts_with(span_of_string(name), "security.") &&
            strcmp(name, "security.selinux") != 0)
            continue;
        ssize_t length = fgetxattr(old_fd, name, value, sizeof(value));
        if (length >= 0)
            fsetxattr(fd, name, value, (size_t)length, 0);
    }
}

static int inherit_metadata(const struct site *site, const struct swap *swap, int fd)
{
    struct stat old;
    OWNED_FD old_fd = sync_path_open(site->folder_fd, site->name, O_RDONLY | O_NONBLOCK, 0);
    if (old_fd < 0 || fstat(old_fd, &old) < 0)
        return -1;
    if (fchown(fd, old.st_uid, old.st_gid) < 0)
        (void)!fchown(fd, (uid_t)-1, old.st_gid);
    copy_attributes(old_fd, fd);

    mode_t mode = old.st_mode & 0777;
    if (swap->to.kind != swap->from.kind)
        mode = swap->to.kind == SYNC_PROGRAM ? mode | S_IXUSR | (mode & 0044) >> 2 : mode & 0666;
    fchmod(fd, mode); /* some file systems have no modes */
    return 0;
}

static int write_draft(const struct site *site, const struct swap *swap, int content_fd)
{
    if (swap->to.kind == SYNC_LINK) {
        char target[SYNC_PATH_MAX] = "";
        if (pread(content_fd, target, MIN(swap->to.size, sizeof(target) - 1), 0) < 0 ||
            symlinkat(target, site->folder_fd, site->draft) < 0)
            return -1;
        inherit_owner(site->folder_fd, site->draft);
        return 0;
    }

    bool replaces = sync_kind_is_file(swap->from.kind);
    unsigned mode = swap->to.kind == SYNC_PROGRAM ? 0777 : 0666;
    OWNED_FD fd = sync_path_open(site->folder_fd, site->draft, O_WRONLY | O_CREAT | O_EXCL,
                                 replaces || swap->mode != SWAP_USUAL_MODE ? 0600 : mode);
    if (fd < 0 || swap_copy(content_fd, 0, swap->to.size, fd) < 0)
        return -1;
    inherit_owner(site->folder_fd, site->draft);
    if (replaces && inherit_metadata(site, swap, fd) < 0)
        return -1;
    if (swap->mode != SWAP_USUAL_MODE)
        fchmod(fd, swap->mode);
    /* A power cut must not leave an empty file in place of a good one. */
    return replaces && fsync(fd) < 0 ? -1 : close(fd_take(&fd));
}

static bool lacks_rename_flags(void)
{
    return errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP;
}

/* EEXIST if something is at `to`. */
static int move_to_vacancy(const struct site *site, const char *from, const char *to)
{
    int fd = site->folder_fd;
    if (renameat2(fd, from, fd, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (!lacks_rename_flags())
        return -1;
    if (linkat(fd, from, fd, to, 0) == 0)
        return unlinkat(fd, from, 0);
    if (faccessat(fd, to, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        return renameat(fd, from, fd, to);
    errno = EEXIST;
    return -1;
}

static int exchange(const struct site *site)
{
    return renameat2(site->folder_fd, site->spare, site->folder_fd, site->name, RENAME_EXCHANGE);
}

/*
 * One who opened the file before it was displaced could write after it is checked. A read lease is
 * refused while there is such a one, though network file systems refuse it for other reasons too.
 */
static bool keeps_a_writer(const struct site *site)
{
    struct statfs system;
    OWNED_FD fd = sync_path_open(site->folder_fd, site->spare, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0 || fstatfs(fd, &system) < 0 || system.f_type == NFS_SUPER_MAGIC ||
        system.f_type == CIFS_SUPER_MAGIC || system.f_type == SMB2_SUPER_MAGIC)
        return false;
    fcntl(fd, F_SETSIG, SIGURG); /* for a broken lease. SIGIO would end this process. */
    for (int waited_ms = 0; waited_ms < WRITER_WAIT_MS; waited_ms += WRITER_POLL_MS) {
        if (fcntl(fd, F_SETLEASE, F_RDLCK) == 0 || errno != EAGAIN)
            return false;
        usleep(WRITER_POLL_MS * 1000);
    }
    return true;
}

/* Deletes the spare if it is either version, and otherwise gives it a name that the user sees. */
static int retire_spare(const struct site *site, const struct swap *swap, struct err *err)
{
    if (!keeps_a_writer(site) &&
        (has_version(site, site->spare, &swap->to) || has_version(site, site->spare, &swap->from)))
        return unlinkat(site->folder_fd, site->spare, 0) < 0
                   ? err_from_errno(err, "delete %s", site->spare)
                   : 0;

    char saved[NAME_MAX + 1];
    snprintf(saved, sizeof(saved), "%.200s.paddock-saved-%08" PRIx32, site->name,
             (uint32_t)swap->id);
    if (move_to_vacancy(site, site->spare, saved) < 0)
        return err_from_errno(err, "rename %s, which has an edit of yours", site->spare);
    return err_set(err, ERR_CONFLICT, "it has just changed here twice. One version is in %s",
                   saved);
}

static int put_back(const struct site *site, const struct swap *swap, bool may_displace,
                    struct err *err)
{
    if (move_to_vacancy(site, site->spare, site->name) == 0)
        return 0;
    if (may_displace)
        exchange(site);
    return retire_spare(site, swap, err);
}

/* The spare is what was at the path. */
static int check_displaced(const struct site *site, const struct swap *swap, struct err *err)
{
    bool is_open = keeps_a_writer(site);
    if (!is_open && has_version(site, site->spare, &swap->from)) {
        unlinkat(site->folder_fd, site->spare, 0);
        return 0;
    }
    if (put_back(site, swap, has_version(site, site->name, &swap->to), err) < 0)
        return -1;
    return is_open ? err_set(err, ERR_CONFLICT, "a program here has it open for writing")
                   : changed(err);
}

static int delete_file(const struct site *site, const struct swap *swap, struct err *err)
{
    if (!has_version(site, site->name, &swap->from))
        return changed(err);
    if (renameat(site->folder_fd, site->name, site->folder_fd, site->spare) < 0)
        return errno == ENOENT ? changed(err) : err_from_errno(err, "can't delete it");
    return check_displaced(site, swap, err);
}

static int write_file(const struct site *site, const struct swap *swap, int content_fd,
                      struct err *err)
{
    int fd = site->folder_fd;
    int result = write_draft(site, swap, content_fd);
    if (result == 0)
        result = renameat(fd, site->draft, fd, site->spare);

    if (result == 0 && swap->from.kind == SYNC_NONE) {
        result = move_to_vacancy(site, site->spare, site->name);
    } else if (result == 0 && !has_version(site, site->name, &swap->from)) {
        errno = EEXIST;
        result = -1;
    } else if (result == 0) {
        if (exchange(site) == 0)
            return check_displaced(site, swap, err);
        /* Without an exchange, the check just above is the last. */
        result = lacks_rename_flags() ? renameat(fd, site->spare, fd, site->name) : -1;
    }
    if (result == 0)
        return 0;

    result = errno == EEXIST || errno == ENOENT || errno == ELOOP
                 ? changed(err)
                 : err_from_errno(err, "can't write it");
    unlinkat(fd, site->draft, 0);
    unlinkat(fd, site->spare, 0);
    return result;
}

static int make_folder(const struct site *site, const struct swap *swap, struct err *err)
{
    if (mkdirat(site->folder_fd, site->name, swap->mode & 0777) < 0)
        return errno == EEXIST ? changed(err) : err_from_errno(err, "can't create it");
    inherit_owner(site->folder_fd, site->name);
    if (swap->mode != SWAP_USUAL_MODE)
        (void)!fchmodat(site->folder_fd, site->name, swap->mode, AT_SYMLINK_NOFOLLOW);
    return 0;
}

static int delete_folder(const struct site *site, struct err *err)
{
    if (unlinkat(site->folder_fd, site->name, AT_REMOVEDIR) == 0)
        return 0;
    if (errno == ENOTEMPTY || errno == EEXIST)
        return err_set(err, ERR_CONFLICT, "the folder here has other files");
    return errno == ENOENT || errno == ENOTDIR ? changed(err)
                                               : err_from_errno(err, "can't delete it");
}

int swap_run(int root_fd, const struct swap *swap, int content_fd, struct err *err)
{
    CLEANUP(site_close) struct site site = {.folder_fd = -1};
    if (site_open(&site, root_fd, swap, swap->from.kind == SYNC_NONE, err) < 0)
        return -1;
    if (swap->to.kind == SYNC_FOLDER)
        return make_folder(&site, swap, err);
    if (swap->from.kind == SYNC_FOLDER)
        return delete_folder(&site, err);
    return swap->to.kind == SYNC_NONE ? delete_file(&site, swap, err)
                                      : write_file(&site, swap, content_fd, err);
}

int swap_recover(int root_fd, const struct swap *swap, struct err *err)
{
    CLEANUP(site_close) struct site site = {.folder_fd = -1};
    if (site_open(&site, root_fd, swap, false, err) < 0)
        return 0;
    unlinkat(site.folder_fd, site.draft, 0);
    if (faccessat(site.folder_fd, site.spare, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;

    int result;
    if (has_version(&site, site.spare, &swap->from) || has_version(&site, site.spare, &swap->to))
        result = retire_spare(&site, swap, err);
    else
        result = put_back(&site, swap,
                          has_version(&site, site.name, &swap->from) ||
                              has_version(&site, site.name, &swap->to),
                          err);
    return result < 0 && err->code != ERR_CONFLICT ? -1 : 0;
}
