/*
 * The `host` image: the host's own /usr under a skeleton of a root folder, so that a first run
 * downloads nothing. Only the launcher builds it.
 *
 * Each generation is a folder in the images' folder, named after the host's fingerprint, and never
 * changes once it has that name. It holds two layers:
 *
 *     root/  the lower layer of /, with /etc, /var, /workspace, and empty /usr, /proc, /sys, /dev
 *     usr/   the layer over the host's /usr. For the system service it has whiteouts for all that
 *            is not world-readable, which idmapping would expose. Rootless, it also has the folders
 *            where packages get installed, since the host's own can't be written to.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/err.h"
#include "runtime/image/image_id.h"

/*
 * Returns the generation that matches the host as it is now, and builds it if there is none.
 * It walks all of /usr if `thorough`, or if the host's packages or the trust files changed; else it
 * takes a few stats. `trust_fd` is the gateway's folder, which may have no trust files, or -1.
 */
int host_image_refresh(int trust_fd, int images_fd, bool rootless, bool thorough,
                       struct image_id *out_id, struct err *err);
/* Whether the last such walk ended within a minute. */
bool host_image_is_recent(int images_fd);

/*
 * Removes every generation but those in `keep`, and what an interrupted build left. Call it now and
 * then even with nothing to remove: it also flushes new generations, which a reboot would otherwise
 * cause to be built again.
 */
int host_image_prune(int images_fd, const struct image_id *keep, size_t keep_count,
                     struct err *err);
