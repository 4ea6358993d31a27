/* The mount calls that build a sandbox's root, with errors that name their paths. */
#pragma once

#include <sys/mount.h>

#include "runtime/base/err.h"

#define MOUNT_AS_IT_IS ((struct mount_attr){0})
#define MOUNT_READ_ONLY ((struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID})

int mount_new(const char *type, const char *target, unsigned long flags, const char *options,
              struct err *err);

/* `tree_flags` is 0, or AT_RECURSIVE for the mounts below `source` too. */
int mount_bind(const char *source, const char *target, unsigned tree_flags,
               struct mount_attr attributes, struct err *err);

/* Makes `path` a plain folder, in place of whatever else the image or the sandbox put there. */
int mount_point_make(const char *path, struct err *err);
