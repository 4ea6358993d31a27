/* What of a toolchain's folder is copied. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/workspace/toolchain.h"
#include "runtime/base/fd.h"
#include "runtime/base/wire.h"
#include "runtime/init/files/tar.h"
#include "runtime/sync/version.h"

#define DEPTH_MAX 100
#define FINGERPRINT_DEPTH 3
#define DISK_BLOCK_BYTES (4 * KIB)
#define PIECE_BYTES (256 * KIB)

/* A .git folder's config may have a token, in the URL of a remote. */
static const char *const secret_folders[] = {".ssh",    ".gnupg", ".aws", ".azure",
                                             ".docker", ".kube",  ".git", ".config"};
static const char *const secret_files[] = {
    "credentials",
    "credentials.toml",
    ".credentials*",
    ".git-credentials",
    ".netrc",
    ".env",
    ".env.*",
    "npmrc",
    ".npmrc",
    ".yarnrc*",
    "bunfig.toml",
    ".bunfig.toml",
    "pip.conf",
    ".pypirc",
    "uv.toml",
    "auth.json",
    "auth.toml",
    "condarc",
    ".condarc",
    "gemrc",
    ".gemrc",
    "settings.xml",
    "settings-security.xml",
    "gradle.properties",
    "id_rsa",
    "id_ecdsa",
    "id_ed25519",
};

bool toolchain_name_is_secret(const char *name, bool is_folder)
{
    const char *const *patterns = is_folder ? secret_folders : secret_files;
    size_t count = is_folder ? ARRAY_LENGTH(secret_folders) : ARRAY_LENGTH(secret_files);
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

struct visit {
    int folder_fd;
    const char *name;
    const char *path;
    struct stat status;
};

struct walk {
    int (*visit)(void *context, const struct visit *visit, struct err *err);
    void *context;
    unsigned depth_max;
    struct buf path;
};

static bool is_left_out(const struct visit *visit)
{
    mode_t mode = visit->status.st_mode;
    /* Rust's manual is most of its files, and Cargo's settings may have a token. */
    if (S_ISDIR(mode)
            ? strcmp(visit->path, "share/doc") == 0
            : strcmp(visit->path, "config") == 0 || strcmp(visit->path, "config.toml") == 0)
        return true;
    return !(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode)) ||
           span_starts_with(span_of_string(visit->path), TOOLCHAIN_OWN_PREFIX) ||
           toolchain_name_is_secret(visit->name, S_ISDIR(mode));
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it. */
static int walk_folder(struct walk *walk, int folder_fd, unsigned depth, struct err *err)
{
    size_t length = walk->path.length;
    if (depth > DEPTH_MAX)
        return err_set(err, ERR_LIMIT, "Its folders lie over %d levels deep.", DEPTH_MAX);
    OWNED_DIR *listing = folder_list(folder_fd);
    if (!listing)
        return err_from_errno(err, "list %s", length ? buf_string(&walk->path) : "it");

    for (struct dirent *entry; (entry = folder_next(listing));) {
        buf_truncate(&walk->path, length);
        buf_printf(&walk->path, "%s%s", length ? "/" : "", entry->d_name);
        if (walk->path.failed)
            return err_no_memory(err);
        struct visit visit = {folder_fd, entry->d_name, .path = buf_string(&walk->path)};
        if (fstatat(folder_fd, visit.name, &visit.status, AT_SYMLINK_NOFOLLOW) < 0)
            return err_from_errno(err, "read %s", visit.path);
        if (is_left_out(&visit))
            continue;
        if (walk->visit(walk->context, &visit, err) < 0)
            return -1;
        if (!S_ISDIR(visit.status.st_mode) || depth == walk->depth_max)
            continue;

        /* What the user can't read, their own builds do without. */
        OWNED_FD fd = openat(folder_fd, visit.name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 && errno != EACCES)
            return err_from_errno(err, "list %s", visit.path);
        if (fd >= 0 && walk_folder(walk, fd, depth + 1, err) < 0)
            return -1;
    }
    return 0;
}

static int walk_all(const char *path, struct walk walk, struct err *err)
{
    OWNED_FD fd = open(path, O_DIRECTORY | O_CLOEXEC);
    int result = fd < 0 ? err_from_errno(err, "open it") : walk_folder(&walk, fd, 1, err);
    buf_free(&walk.path);
    return result;
}

/* A sum, so that the order of a listing doesn't matter. */
static int add_fingerprint(void *context, const struct visit *visit, struct err *err)
{
    const struct stat *status = &visit->status;
    OWNED_BUF facts = {0};
    if (strstr(visit->path, "__pycache__"))
        return 0;
    wire_put_string(&facts, visit->path);
    wire_put_u32(&facts, status->st_mode);
    wire_put_u64(&facts, status->st_ino);
    wire_put_u64(&facts, (uint64_t)status->st_size);
    wire_put_u64(&facts, (uint64_t)status->st_mtim.tv_sec);
    wire_put_u64(&facts, (uint64_t)status->st_mtim.tv_nsec);
    if (facts.failed)
        return err_no_memory(err);

    uint64_t part;
    struct sync_version version = sync_version_of(SYNC_FILE, buf_span(&facts));
    memcpy(&part, version.hash.bytes, sizeof(part));
    *(uint64_t *)context += part;
    return 0;
}

int toolchain_fingerprint(const char *path, uint64_t *out_fingerprint, struct err *err)
{
    *out_fingerprint = 0;
    return walk_all(
        path, (struct walk){add_fingerprint, out_fingerprint, .depth_max = FINGERPRINT_DEPTH}, err);
}

static int add_size(void *context, const struct visit *visit, struct err *err UNUSED)
{
    *(uint64_t *)context += (uint64_t)visit->status.st_size + DISK_BLOCK_BYTES;
    return 0;
}

int toolchain_measure(const char *path, uint64_t *out_bytes, struct err *err)
{
    *out_bytes = 0;
    return walk_all(path, (struct walk){add_size, out_bytes, .depth_max = UINT_MAX}, err);
}

struct packer {
    link_sink *sink;
    void *context;
    struct buf pending;
};

static int flush(struct packer *packer, size_t min_bytes, struct err *err)
{
    if (packer->pending.failed)
        return err_no_memory(err);
    if (packer->pending.length < min_bytes)
        return 0;
    int result = packer->sink(packer->context, buf_span(&packer->pending), err);
    buf_truncate(&packer->pending, 0);
    return result;
}

static void put_zeros(struct packer *packer, size_t count)
{
    static const uint8_t zeros[TAR_BLOCK_BYTES];
    buf_append(&packer->pending, zeros, count);
}

static int pack_file(struct packer *packer, const struct visit *visit, struct tar_entry *entry,
                     struct err *err)
{
    OWNED_FD fd = openat(visit->folder_fd, visit->name, O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES ? 0 : err_from_errno(err, "read %s", visit->path);
    entry->type = TAR_FILE;
    entry->size = (uint64_t)visit->status.st_size;
    tar_put_header(&packer->pending, entry);

    for (uint64_t left = entry->size; left > 0;) {
        uint8_t *room = buf_reserve(&packer->pending, MIN(left, PIECE_BYTES));
        if (!room)
            return err_no_memory(err);
        ssize_t length = TEMP_FAILURE_RETRY(read(fd, room, MIN(left, PIECE_BYTES)));
        if (length < 0)
            return err_from_errno(err, "read %s", visit->path);
        if (length == 0)
            return err_set(err, ERR_CONFLICT, "%s changed while it was copied.", visit->path);
        buf_commit(&packer->pending, (size_t)length);
        left -= (uint64_t)length;
        if (flush(packer, PIECE_BYTES, err) < 0)
            return -1;
    }
    put_zeros(packer, tar_padding(entry->size));
    return 0;
}

/* In the copy all is root's, and any user of the sandbox may read it. */
static int pack_entry(void *context, const struct visit *visit, struct err *err)
{
    struct packer *packer = context;
    char target[PATH_MAX] = "";
    mode_t mode = visit->status.st_mode;
    struct tar_entry entry = {
        .type = S_ISDIR(mode) ? TAR_FOLDER : TAR_SYMLINK,
        .path = visit->path,
        .link = target,
        .mode = S_ISDIR(mode) || mode & (S_IXUSR | S_IXGRP | S_IXOTH) ? 0755 : 0644,
        .modified = visit->status.st_mtime,
    };
    if (flush(packer, PIECE_BYTES, err) < 0)
        return -1;
    if (S_ISREG(mode))
        return pack_file(packer, visit, &entry, err);
    if (S_ISLNK(mode) && readlinkat(visit->folder_fd, visit->name, target, sizeof(target) - 1) < 0)
        return err_from_errno(err, "read %s", visit->path);
    tar_put_header(&packer->pending, &entry);
    return 0;
}

int toolchain_pack(const char *path, link_sink *sink, void *context, struct err *err)
{
    struct packer packer = {sink, .context = context};
    int result = walk_all(path, (struct walk){pack_entry, &packer, .depth_max = UINT_MAX}, err);
    if (result == 0) {
        tar_put_header(&packer.pending,
                       &(struct tar_entry){TAR_FILE, TOOLCHAIN_LAST_FILE, "", .mode = 0644});
        put_zeros(&packer, TAR_BLOCK_BYTES);
        put_zeros(&packer, TAR_BLOCK_BYTES);
        result = flush(&packer, 0, err);
    }
    buf_free(&packer.pending);
    return result;
}
