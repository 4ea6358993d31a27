#include "runtime/sync/version.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

/* Built in, since init is static and `paddock` must start quickly. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/base/fd.h"

#define PIECE_BYTES (64 * KIB)

struct sync_hasher {
    XXH3_state_t state;
};

static struct sync_version version_from(enum sync_kind kind, uint64_t size, XXH128_hash_t hash)
{
    struct sync_version version = {.kind = (uint8_t)kind};
    if (sync_kind_is_file(kind) || kind == SYNC_LINK) {
        XXH128_canonical_t canonical;
        XXH128_canonicalFromHash(&canonical, hash);
        memcpy(&version.hash, &canonical, sizeof(version.hash));
        version.size = size;
    }
    return version;
}

struct sync_version sync_version_of(enum sync_kind kind, struct span content)
{
    return version_from(kind, content.length, XXH3_128bits(content.data, content.length));
}

struct sync_hasher *sync_hasher_new(void)
{
    struct sync_hasher *hasher = aligned_alloc(_Alignof(struct sync_hasher), sizeof(*hasher));
    if (hasher)
        XXH3_128bits_reset(&hasher->state);
    return hasher;
}

void sync_hasher_add(struct sync_hasher *hasher, struct span piece)
{
    XXH3_128bits_update(&hasher->state, piece.data, piece.length);
}

struct sync_version sync_hasher_finish(struct sync_hasher *hasher, enum sync_kind kind)
{
    struct sync_version version =
        version_from(kind, hasher->state.totalLen, XXH3_128bits_digest(&hasher->state));
    XXH3_128bits_reset(&hasher->state);
    return version;
}

void sync_hasher_free(struct sync_hasher **hasher)
{
    free(TAKE(*hasher));
}

int sync_version_of_fd(int fd, struct sync_version *out)
{
    struct stat status;
    struct sync_hasher hasher;
    if (fstat(fd, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode)) {
        *out = (struct sync_version){.kind = S_ISDIR(status.st_mode) ? SYNC_FOLDER : SYNC_OTHER};
        return 0;
    }

    XXH3_128bits_reset(&hasher.state);
    for (off_t offset = 0;;) {
        uint8_t piece[PIECE_BYTES];
        ssize_t length = TEMP_FAILURE_RETRY(pread(fd, piece, sizeof(piece), offset));
        if (length < 0)
            return -1;
        if (length == 0)
            break;
        sync_hasher_add(&hasher, span_of(piece, (size_t)length));
        offset += length;
    }
    *out = sync_hasher_finish(&hasher, status.st_mode & S_IXUSR ? SYNC_PROGRAM : SYNC_FILE);
    return 0;
}

int sync_version_at(int root_fd, const char *path, struct sync_version *out)
{
    /* Opening a device can do things, so its type is known first. */
    struct stat status;
    OWNED_FD path_fd = sync_path_open(root_fd, path, O_PATH | O_NOFOLLOW, 0);
    if (path_fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) {
        *out = (struct sync_version){.kind = errno == ENOENT ? SYNC_NONE : SYNC_OTHER};
        return 0;
    }
    if (path_fd < 0 || fstat(path_fd, &status) < 0)
        return -1;

    if (S_ISLNK(status.st_mode)) {
        char target[SYNC_PATH_MAX];
        ssize_t length = readlinkat(path_fd, "", target, sizeof(target));
        if (length >= 0)
            *out = sync_version_of(SYNC_LINK, span_of(target, (size_t)length));
        return length < 0 ? -1 : 0;
    }
    if (!S_ISREG(status.st_mode))
        return sync_version_of_fd(path_fd, out);
    OWNED_FD fd = sync_path_open(root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    return fd < 0 ? -1 : sync_version_of_fd(fd, out);
}

bool sync_path_is_plain(const char *path)
{
    if (strlen(path) >= SYNC_PATH_MAX)
        return false;
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (*part == '\0')
            return true;
    }
}

bool sync_path_is_gits(const char *path)
{
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length == strlen(".git") && strncasecmp(part, ".git", length) == 0)
            return true;
        part += length;
        if (*part == '\0')
            return false;
    }
}

int sync_path_open(int root_fd, const char *path, int flags, unsigned mode)
{
    return fd_open_resolved(root_fd, path, flags, mode, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}
