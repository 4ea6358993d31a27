/*
 * The generations of the host image. The images' folder holds:
 *
 *     host-HEX/          a generation, with root/ and usr/
 *     host-HEX/boot      the boot in which it was built
 *     host-HEX/flushed   there once it is certainly on the disk
 *     host.current       a link whose target is "STAMP ID": the last answer, and when it holds
 *     host.draft/        a generation on its way in or out
 *
 * Flushing thousands of new files can take seconds, and more on a busy disk, so a build doesn't
 * wait for it. Until the machine goes down, unflushed files are as good as any. After that, a
 * generation that was never flushed is built again.
 *
 * Changes are made under flock() on the folder.
 */
#include "runtime/image/host_image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/image/host_plan.h"
#include "runtime/image/trust.h"
#include "runtime/storage/tree.h"

/* Raise it when the same plan would be written differently. */
#define LAYOUT_VERSION 1

#define CURRENT_NAME "host.current"
#define DRAFT_NAME "host.draft"
#define BOOT_NAME "boot"
#define FLUSHED_NAME "flushed"

/* By then the kernel has written the files by itself, and flushing is cheap. */
#define FLUSH_AFTER_SECONDS 60
#define RECENT_SECONDS 60

/* One of these changes whenever a package does. */
static const char *const package_databases[] = {
    "var/lib/dpkg/status",
    "var/lib/rpm/rpmdb.sqlite",
    "usr/lib/sysimage/rpm/rpmdb.sqlite",
    "var/lib/pacman/local",
};

/* What a few stats tell of the host. */
struct glance {
    uint64_t packages; /* a hash of their databases' dates, and of the kind of image */
    char boot[64];
    char stamp[24]; /* both, and the dates of the trust files, in short */
};

static int glance_at(int host_fd, int trust_fd, bool rootless, struct glance *out, struct err *err)
{
    OWNED_BUF boot = {0};
    if (file_read_at(host_fd, "proc/sys/kernel/random/boot_id", KIB, &boot, err) < 0)
        return -1;
    snprintf(out->boot, sizeof(out->boot), "%.36s", buf_string(&boot));

    uint32_t kind[] = {LAYOUT_VERSION, rootless};
    out->packages = plan_hash_bytes(0, span_of(kind, sizeof(kind)));
    for (size_t i = 0; i < ARRAY_LENGTH(package_databases); i++)
        out->packages = plan_hash_date(out->packages, host_fd, package_databases[i], 0);

    uint64_t stamp = plan_hash_bytes(out->packages, span_of_string(out->boot));
    snprintf(out->stamp, sizeof(out->stamp), "%016" PRIx64 " ", trust_date(trust_fd, stamp));
    return 0;
}

/* Links hold our short notes, since one call writes or reads one whole. A missing one is "". */
struct note {
    char text[128];
};

static struct note read_note(int dir_fd, const char *name)
{
    struct note note;
    ssize_t length = readlinkat(dir_fd, name, note.text, sizeof(note.text) - 1);
    note.text[MAX(length, 0)] = '\0';
    return note;
}

static int open_generation(int images_fd, const struct image_id *id)
{
    return openat(images_fd, id->text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static bool is_flushed(int generation_fd)
{
    return faccessat(generation_fd, FLUSHED_NAME, F_OK, 0) == 0;
}

static bool is_of_this_boot(int generation_fd, const struct glance *host)
{
    return strcmp(read_note(generation_fd, BOOT_NAME).text, host->boot) == 0;
}

static bool is_usable(int images_fd, const struct image_id *id, const struct glance *host)
{
    OWNED_FD fd = open_generation(images_fd, id);
    return fd >= 0 && (is_flushed(fd) || is_of_this_boot(fd, host));
}

static bool recall_current(int images_fd, const struct glance *host, struct image_id *out_id)
{
    struct image_id id;
    struct note note = read_note(images_fd, CURRENT_NAME);
    if (!span_starts_with(span_of_string(note.text), host->stamp) ||
        image_id_parse(note.text + strlen(host->stamp), &id) < 0 ||
        !is_usable(images_fd, &id, host))
        return false;
    *out_id = id;
    return true;
}

/* A reader that finds it missing just waits for the lock. */
static int record_current(int images_fd, const struct glance *host, const struct image_id *id,
                          struct err *err)
{
    struct note note;
    snprintf(note.text, sizeof(note.text), "%s%s", host->stamp, id->text);
    unlinkat(images_fd, CURRENT_NAME, 0);
    if (symlinkat(note.text, images_fd, CURRENT_NAME) < 0)
        return err_from_errno(err, "write " CURRENT_NAME);
    return 0;
}

bool host_image_is_recent(int images_fd)
{
    struct stat status;
    return fstatat(images_fd, CURRENT_NAME, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           llabs(clock_wall_ms() / 1000 - status.st_mtime) < RECENT_SECONDS;
}

/* On a descriptor of its own, since workers share the open file behind `images_fd`. */
static int lock_images(int images_fd, int *out_fd, struct err *err)
{
    OWNED_FD fd = openat(images_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return err_from_errno(err, "lock the images' folder");
    *out_fd = fd_take(&fd);
    return 0;
}

/* The name goes first, so that half a generation never has one. It leaves no draft either. */
static int remove_generation(int images_fd, const struct image_id *id, struct err *err)
{
    if (tree_remove(images_fd, DRAFT_NAME, err) < 0)
        return -1;
    if (renameat(images_fd, id->text, images_fd, DRAFT_NAME) < 0)
        return errno == ENOENT ? 0 : err_from_errno(err, "remove %s", id->text);
    return tree_remove(images_fd, DRAFT_NAME, err);
}

static int build_generation(const struct plan *plan, int host_fd, const struct glance *host,
                            bool rootless, int images_fd, const struct image_id *id,
                            struct err *err)
{
    OWNED_FD draft_fd = -1;
    if (remove_generation(images_fd, id, err) < 0 ||
        folder_make_at(images_fd, DRAFT_NAME, 0755, &draft_fd, err) < 0)
        return -1;

    if (plan_write(plan, host_fd, rootless, draft_fd, err) < 0) {
        struct err ignored;
        tree_remove(images_fd, DRAFT_NAME, &ignored);
        return -1;
    }
    if (symlinkat(host->boot, draft_fd, BOOT_NAME) < 0 ||
        renameat(images_fd, DRAFT_NAME, images_fd, id->text) < 0)
        return err_from_errno(err, "publish %s", id->text);
    return 0;
}

int host_plan_make(int host_fd, int trust_fd, bool rootless, struct plan *plan, struct err *err)
{
    /* Ours come after the host's, so as to replace them. */
    if (host_plan_copies(host_fd, plan, err) < 0 ||
        host_plan_usr(host_fd, rootless, plan, err) < 0 ||
        host_plan_skeleton(host_fd, plan, err) < 0 || host_plan_accounts(host_fd, plan, err) < 0 ||
        host_plan_trust(host_fd, trust_fd, plan, err) < 0)
        return -1;
    return plan_finish(plan, err);
}

int host_image_refresh_from(int host_fd, int trust_fd, int images_fd, bool rootless, bool thorough,
                            struct image_id *out_id, struct err *err)
{
    /* Before the plan: if packages change meanwhile, the stamp must be the older of the two. */
    struct glance host;
    if (glance_at(host_fd, trust_fd, rootless, &host, err) < 0)
        return -1;
    if (!thorough && recall_current(images_fd, &host, out_id))
        return 0;

    OWNED_FD lock_fd = -1;
    if (lock_images(images_fd, &lock_fd, err) < 0)
        return -1;
    if (!thorough && recall_current(images_fd, &host, out_id))
        return 0; /* whoever had the lock did the work */

    OWNED_PLAN plan = {0};
    if (host_plan_make(host_fd, trust_fd, rootless, &plan, err) < 0)
        return -1;
    struct image_id id = {""};
    snprintf(id.text, sizeof(id.text), IMAGE_ID_PREFIX "%0*" PRIx64, IMAGE_ID_DIGITS,
             plan_hash(&plan, host.packages));

    if (!is_usable(images_fd, &id, &host) &&
        build_generation(&plan, host_fd, &host, rootless, images_fd, &id, err) < 0)
        return err_wrap(err, "build the host image");
    if (record_current(images_fd, &host, &id, err) < 0)
        return -1;
    *out_id = id;
    return 0;
}

static int flush_if_due(int images_fd, const struct image_id *id, const struct glance *host,
                        struct err *err)
{
    struct stat status;
    OWNED_FD fd = open_generation(images_fd, id);
    if (fd < 0 || fstat(fd, &status) < 0)
        return err_from_errno(err, "open %s", id->text);
    if (is_flushed(fd) || !is_of_this_boot(fd, host) ||
        llabs(clock_wall_ms() / 1000 - status.st_mtime) < FLUSH_AFTER_SECONDS)
        return 0;

    if (syncfs(fd) < 0)
        return err_from_errno(err, "flush %s", id->text);
    return file_replace_at(fd, FLUSHED_NAME, span_of_string(""), 0644, err);
}

static bool is_among(const struct image_id *id, const struct image_id *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(id->text, ids[i].text) == 0)
            return true;
    return false;
}

int host_image_prune_from(int host_fd, int images_fd, const struct image_id *keep,
                          size_t keep_count, struct err *err)
{
    struct glance host;
    OWNED_FD lock_fd = -1;
    if (glance_at(host_fd, -1, false, &host, err) < 0 ||
        lock_images(images_fd, &lock_fd, err) < 0 || tree_remove(images_fd, DRAFT_NAME, err) < 0)
        return -1;

    OWNED_DIR *listing = folder_list(images_fd);
    if (!listing)
        return err_from_errno(err, "list the images");
    for (const struct dirent *entry; (entry = folder_next(listing));) {
        struct image_id id;
        if (image_id_parse(entry->d_name, &id) < 0)
            continue;
        if (is_among(&id, keep, keep_count) ? flush_if_due(images_fd, &id, &host, err) < 0
                                            : remove_generation(images_fd, &id, err) < 0)
            return -1;
    }
    return 0;
}

int host_image_refresh(int trust_fd, int images_fd, bool rootless, bool thorough,
                       struct image_id *out_id, struct err *err)
{
    OWNED_FD host_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (host_fd < 0)
        return err_from_errno(err, "open /");
    return host_image_refresh_from(host_fd, trust_fd, images_fd, rootless, thorough, out_id, err);
}

int host_image_prune(int images_fd, const struct image_id *keep, size_t keep_count, struct err *err)
{
    OWNED_FD host_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (host_fd < 0)
        return err_from_errno(err, "open /");
    return host_image_prune_from(host_fd, images_fd, keep, keep_count, err);
}
