/* A cpio archive in the "newc" format, which is what the kernel unpacks. */
#include "runtime/vm/initramfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/vm/kernel.h"
#include "runtime/vm/monitor/monitor.h"
#include "runtime/vm/start.h"

#define FILE_MAX (64 * MIB)
/* They name its build. A distribution may mend a kernel and keep its release. */
#define KERNEL_HEAD_BYTES (32 * KIB)

static const char *const programs[][2] = {
    {VM_ROOT_PROGRAMS "/" VM_GUEST_PROGRAM, INITRAMFS_GUEST},
    {VM_ROOT_PROGRAMS "/paddock-init", INITRAMFS_INIT},
};

static void align(struct buf *archive)
{
    buf_append(archive, "\0\0\0", -archive->length % 4);
}

/* Its header has thirteen numbers, of which only these and the count of links matter. */
static void add(struct buf *archive, const char *name, mode_t mode, struct span content)
{
    buf_printf(archive, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x", 0, mode, 0, 1, 0,
               content.length, 0, strlen(name) + 1, 0);
    buf_append(archive, name, strlen(name) + 1);
    align(archive);
    buf_append_span(archive, content);
    align(archive);
}

static int add_file(struct buf *archive, int dir_fd, const char *source, const char *name,
                    struct err *err)
{
    OWNED_BUF content = {0};
    if (file_read_at(dir_fd, source, FILE_MAX, &content, err) < 0)
        return -1;
    add(archive, name, S_IFREG | 0755, buf_span(&content));
    return 0;
}

static int add_modules(struct buf *archive, struct err *err)
{
    OWNED_FD fd = open(VM_ROOT_KERNEL "/" VM_KERNEL_MODULES, O_DIRECTORY | O_CLOEXEC);
    OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
    if (!listing)
        return err_from_errno(err, "list the guest kernel's modules");

    add(archive, INITRAMFS_MODULES, S_IFDIR | 0755, span_of("", 0));
    for (const struct dirent *entry; (entry = folder_next(listing));) {
        char name[sizeof(INITRAMFS_MODULES "/") + NAME_MAX];
        snprintf(name, sizeof(name), INITRAMFS_MODULES "/%s", entry->d_name);
        if (add_file(archive, fd, entry->d_name, name, err) < 0)
            return -1;
    }
    return 0;
}

int initramfs_make(int *out_fd, struct err *err)
{
    OWNED_BUF archive = {0};
    OWNED_BUF steering = {0};
    uint8_t seed[GUEST_ENTROPY_BYTES];
    id_random_bytes(seed, sizeof(seed));
    if (sealed_read(VM_FD_STEERING, FILE_MAX, &steering) < 0)
        return err_from_errno(err, "read the network's rules");
    add(&archive, INITRAMFS_STEERING, S_IFREG | 0600, buf_span(&steering));
    add(&archive, INITRAMFS_SEED, S_IFREG | 0600, span_of(seed, sizeof(seed)));

    for (size_t i = 0; i < ARRAY_LENGTH(programs); i++)
        if (add_file(&archive, AT_FDCWD, programs[i][0], programs[i][1], err) < 0)
            return -1;
    if (add_modules(&archive, err) < 0)
        return -1;
    add(&archive, "TRAILER!!!", 0, span_of("", 0));
    if (archive.failed)
        return err_no_memory(err);
    *out_fd = sealed_make("initramfs", buf_span(&archive));
    return *out_fd < 0 ? err_from_errno(err, "write the guest's first root") : 0;
}

/* Of its size, and its first `max_bytes`. */
static int digest_file(int fd, size_t max_bytes, uint64_t *digest)
{
    struct stat info;
    if (fd < 0 || fstat(fd, &info) < 0)
        return -1;
    size_t length = MIN((size_t)info.st_size, max_bytes);
    void *bytes = mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return -1;
    *digest = XXH3_64bits_withSeed(bytes, length, *digest + (uint64_t)info.st_size);
    return munmap(bytes, length);
}

static int digest_path(const char *path, size_t max_bytes, uint64_t *digest, struct err *err)
{
    OWNED_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    return digest_file(fd, max_bytes, digest) < 0 ? err_from_errno(err, "read %s", path) : 0;
}

int initramfs_digest(uint64_t *out_digest, struct err *err)
{
    *out_digest = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(programs); i++)
        if (digest_path(programs[i][0], FILE_MAX, out_digest, err) < 0)
            return -1;
    /* This program gives a guest its machine, its kernel's arguments and the terms of its mount. */
    if (digest_path(VM_ROOT_PROGRAMS "/" VM_PROGRAM, FILE_MAX, out_digest, err) < 0 ||
        digest_path(VM_ROOT_KERNEL "/" VM_KERNEL_IMAGE, KERNEL_HEAD_BYTES, out_digest, err) < 0)
        return -1;
    return digest_file(VM_FD_STEERING, FILE_MAX, out_digest) < 0
               ? err_from_errno(err, "read the network's rules")
               : 0;
}
