/* file_list: a row for each entry of a walk. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/init/files/walk.h"

struct listing {
    struct walk walk;
    uint32_t count;
};

static int add_entry(struct walk *walk, const struct walk_entry *entry, UNUSED struct err *err)
{
    struct listing *listing = CONTAINER_OF(walk, struct listing, walk);
    struct files_job *job = walk->job;
    struct stat status;
    if (fstatat(entry->folder_fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        job->reply.walk.unreadable += errno != ENOENT;
        return 0;
    }
    if (listing->count++ >= job->request.list.max_results) {
        job->reply.walk.cut |= FILES_CUT_RESULTS;
        return 0;
    }

    char target[PATH_MAX];
    ssize_t length = 0;
    if (S_ISLNK(status.st_mode))
        length = readlinkat(entry->folder_fd, entry->name, target, sizeof(target) - 1);
    target[MAX(length, 0)] = '\0';

    size_t length_before = job->data.length;
    files_entry_put(&job->data, &(struct files_entry){entry->path, status.st_mode,
                                                      (uint64_t)status.st_size, target});
    walk_keep_rows(walk, length_before);
    return 0;
}

int files_list(struct files_job *job, struct err *err)
{
    struct listing listing = {
        .walk = {.job = job, .verb = "list", .depth = job->request.list.depth, .visit = add_entry},
    };
    return walk_run(&listing.walk, job->request.list.glob, err);
}
