/* What a repository takes in a sandbox, and what of it stays behind. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "integrations/cli/workspace/repository_state.h"
#include "runtime/base/fd.h"

/* git follows no longer chain of alternates. */
#define ALTERNATES_DEPTH_MAX 5
#define FANOUT 256

/* Of the files in `folder`/`name` whose names end with `suffix`, or with `is_wanted` false don't.
 */
static uint64_t measure(const char *folder, const char *name, const char *suffix, bool is_wanted)
{
    uint64_t bytes = 0;
    OWNED_BUF path = {0};
    buf_printf(&path, "%s/%s", folder, name);
    OWNED_DIR *listing = opendir(buf_string(&path));
    for (const struct dirent *entry; listing && (entry = folder_next(listing));) {
        struct stat status;
        if ((strcmp(strrchr(entry->d_name, '.') ?: "", suffix) == 0) == is_wanted &&
            fstatat(dirfd(listing), entry->d_name, &status, 0) == 0)
            bytes += (uint64_t)status.st_size;
    }
    return bytes;
}

static uint64_t measure_objects(const char *folder, int depth)
{
    uint64_t bytes = measure(folder, "pack", ".pack", true) + measure(folder, "pack", ".idx", true);
    for (unsigned i = 0; i < FANOUT; i++) {
        char name[8];
        snprintf(name, sizeof(name), "%02x", i);
        bytes += measure(folder, name, "", true);
    }

    struct err ignored;
    OWNED_BUF alternates = {0};
    if (depth < ALTERNATES_DEPTH_MAX)
        repository_read_file(folder, "info/alternates", &alternates, &ignored);
    for (char *rest = (char *)alternates.data, *line; (line = strsep(&rest, "\n"));) {
        OWNED_BUF path = {0};
        buf_printf(&path, "%s/%s", line[0] == '/' ? "" : folder, line);
        if (line[0] != '\0' && line[0] != '#')
            bytes += measure_objects(buf_string(&path), depth + 1);
    }
    return bytes;
}

uint64_t repository_size(const struct repository *repository)
{
    OWNED_BUF objects = {0};
    if (repository_problem(repository))
        return 0;
    buf_printf(&objects, "%s/objects", repository->common_path);
    return measure_objects(buf_string(&objects), 0) + repository->index.text.length;
}

static void add(const struct repository *repository, json_t *list, const char *before,
                const char *name)
{
    OWNED_BUF text = {0};
    buf_printf(&text, "%s%s%s.git/%s", before, repository->folder, *repository->folder ? "/" : "",
               name);
    json_array_append_new(list, json_from_bytes(buf_span(&text)));
}

void repository_list_left_out(const struct repository *repository, json_t *list)
{
    if (repository_problem(repository)) {
        add(repository, list, "", "");
        return;
    }
    if (repository->settings.has_credentials)
        add(repository, list, "credentials in ", "config");
    if (measure(repository->common_path, "hooks", ".sample", false) > 0)
        add(repository, list, "", "hooks/");
}
