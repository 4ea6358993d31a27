/* Tells which of many sets of folders and files may have changed, by inotify. */
#pragma once

#include "runtime/base/buf.h"

/* Start with `{.fd = -1}`. One that is not started sees nothing, so all its sets are blind. */
struct watch {
    int fd;
    struct buf fired;
    bool has_overflowed;
    const char *obstacle; /* why a set is blind, for a warning; or NULL */
};

/* A zeroed one is empty. Sets may overlap. */
struct watch_set {
    struct buf ids;
    bool is_blind; /* it may change unseen */
};

void watch_start(struct watch *watch);
void watch_free(struct watch *watch);

/* Add a thing before reading it. For a folder, that covers its names and its files' contents. */
void watch_add_fd(struct watch *watch, struct watch_set *set, int fd);
/* Links are followed, and for what is missing, its arrival is watched. */
void watch_add_path(struct watch *watch, struct watch_set *set, const char *path);
void watch_set_clear(struct watch_set *set);

/* Takes all events so far, and returns whether there were any. Without any, it is one read(). */
bool watch_collect(struct watch *watch);
bool watch_has_fired(struct watch *watch, const struct watch_set *set);
/* After asking for every set: drops the watches that fired and are in none. */
void watch_sweep(struct watch *watch);
