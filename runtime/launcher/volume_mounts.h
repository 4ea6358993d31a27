/* Which volumes an instance gets, and where. The daemon and the launcher both check the paths. */
#pragma once

#include <string.h>

#include "runtime/base/id.h"
#include "runtime/base/path.h"

#define VOLUMES_MAX 8
#define VOLUME_PATH_MAX 255

struct volume_mount {
    struct sandbox_id volume;
    uint8_t read_only;
    char path[VOLUME_PATH_MAX + 1];
};

struct volume_mounts {
    uint32_t count;
    struct volume_mount items[VOLUMES_MAX];
};

/* Whether two plain paths are the same, or one is below the other. */
static inline bool volume_paths_overlap(const char *a, const char *b)
{
    return path_is_within(a, b) || path_is_within(b, a);
}

/* Why no volume can be there, or NULL for a plain path. */
static inline const char *volume_path_problem(const char *path)
{
    if (path[0] != '/' || path[1] == '\0')
        return "give an absolute path below the root, such as /data";
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/')) {
        size_t length = strcspn(slash + 1, "/");
        if (length <= 2 && strspn(slash + 1, ".") == length)
            return "write the path without \"//\", \".\" and \"..\"";
    }
    if (volume_paths_overlap(path, "/proc") || volume_paths_overlap(path, "/sys") ||
        volume_paths_overlap(path, "/dev"))
        return "/proc, /sys and /dev are the kernel's";
    return NULL;
}
