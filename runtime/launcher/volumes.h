/*
 * A volume's files are in one folder inside its holder's, which stays closed to all but the
 * launcher. They are mounted as they are, with no overlay, so several sandboxes can share them.
 */
#pragma once

#include "runtime/launcher/rootfs.h"

/* For a request as it came. */
bool volumes_are_well_formed(const struct volume_mounts *mounts);

bool volume_exists(const struct storage *storage, const struct sandbox_id *holder);
/* In a holder that has its folder. Safe to repeat. */
int volume_make(const struct storage *storage, const struct sandbox_id *holder, struct err *err);

/* The working folder is the new root, with all else of its own mounted. */
int volumes_mount(const struct rootfs *rootfs, struct err *err);
