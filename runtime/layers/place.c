#include "runtime/layers/place.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/path.h"

void place_close(struct place *place)
{
    buf_free(&place->path);
    fd_close(&place->folder_fd);
}

static bool is_acceptable(const char *name)
{
    if (!name || name[0] == '\0' || strlen(name) >= LAYERS_PATH_MAX + NAME_MAX)
        return false;
    for (unsigned depth = 0; *name != '\0'; depth++) {
        size_t length = strcspn(name, "/");
        if (depth > LAYERS_DEPTH_MAX || span_equal(span_of(name, length), span_of_string("..")))
            return false;
        name += length + (name[length] == '/');
    }
    return true;
}

int place_check_name(const char *name, struct err *err)
{
    if (!is_acceptable(name))
        return err_set(err, ERR_INVALID_ARGUMENT, "The name is empty, too long, or has \"..\".");
    return 0;
}

int place_open(struct place *place, const char *name, struct err *err)
{
    if (place_check_name(name, err) < 0)
        return -1;
    path_clean(&place->path, "", name);
    const char *path = buf_string(&place->path);
    place->name = path[0] == '\0' ? "." : basename(path);
    OWNED char *folder =
        path[0] == '\0' ? strdup("/") : strndup(path, (size_t)(place->name - path));
    if (!folder || place->path.failed)
        return err_no_memory(err);

    place->folder_fd =
        fd_open_resolved(AT_FDCWD, folder, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    if (place->folder_fd >= 0)
        return 0;
    return errno == ELOOP || errno == ENOTDIR || errno == ENOENT
               ? err_set(err, ERR_INVALID_ARGUMENT, "Its folder is missing, or is a link.")
               : err_from_errno(err, "open its folder");
}

/* Names have a greatest depth, so this has too. */
int place_empty(int folder_fd, const char *name, struct err *err)
{
    OWNED_FD fd = openat(folder_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
    if (!listing)
        return err_from_errno(err, "empty it");
    for (const struct dirent *entry; errno = 0, (entry = folder_next(listing));)
        if (place_remove(fd, entry->d_name, err) < 0)
            return -1;
    return errno != 0 ? err_from_errno(err, "empty it") : 0;
}

int place_remove(int folder_fd, const char *name, struct err *err)
{
    if (name[0] == '\0' || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "It would remove a folder that it lies in.");
    if (unlinkat(folder_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return err_from_errno(err, "remove it");
    if (place_empty(folder_fd, name, err) < 0)
        return -1;
    return unlinkat(folder_fd, name, AT_REMOVEDIR) < 0 ? err_from_errno(err, "remove it") : 0;
}
