/* Where an entry of a hostile layer goes, in the root folder. No link is followed on the way. */
#pragma once

#include "runtime/layers/protocol.h"

struct place {
    struct buf path; /* as path_clean() leaves it */
    int folder_fd;
    const char *name; /* in that folder; "." for the root */
};

#define PLACE_NONE ((struct place){.folder_fd = -1})
void place_close(struct place *place);
#define OWNED_PLACE CLEANUP(place_close) struct place

/* Refuses a name that has "..", or is too long or deep. */
int place_check_name(const char *name, struct err *err);
/* Also refuses one whose folder is missing. */
int place_open(struct place *place, const char *name, struct err *err);

/* Removes whatever has that name, if anything does, and all below it. */
int place_remove(int folder_fd, const char *name, struct err *err);
/* Removes all that is in that folder. */
int place_empty(int folder_fd, const char *name, struct err *err);
