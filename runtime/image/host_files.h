/* Takes the host's files into a plan by pattern, but only those that every user may read. */
#pragma once

#include "runtime/image/plan.h"

enum host_files_way {
    HOST_FILES_SCRUBBED, /* configuration: read now, through scrub_config() */
    HOST_FILES_BULK,     /* databases: read when the image is written, through scrub_urls() */
    HOST_FILES_FOLDERS,  /* just the folders that match, with nothing in them */
};

/*
 * Adds what matches `patterns`, all that is below it, and the folders on the way to it. A pattern
 * is a path from the host's root whose parts may have wildcards, and NULL ends the list. Links are
 * copied and never followed.
 */
int host_files_add(int host_fd, const char *const *patterns, enum host_files_way way,
                   struct plan *plan, struct err *err);

/* Whether a user with no special rights may read it. Devices, sockets and FIFOs never count. */
static inline bool host_files_is_public(mode_t mode)
{
    if (S_ISDIR(mode))
        return (mode & S_IROTH) && (mode & S_IXOTH);
    return S_ISLNK(mode) || (S_ISREG(mode) && (mode & S_IROTH));
}

/* The mode for our copy of a host's folder: the same, but that its owner can fill it. */
static inline mode_t host_files_folder_mode(mode_t mode)
{
    return (mode & 01777) | S_IRWXU;
}
