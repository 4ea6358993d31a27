/* The mounts that paddock-layers reads: see runtime/layers/protocol.h. */
#pragma once

#include "runtime/launcher/launcher.h"

struct layers_views {
    const struct launcher *launcher;
    struct frozen_id trees[2]; /* before and after */
    const struct image_id *image;
    const struct id_range *range;
    int user_namespace_fd;
};

/* In a new mount namespace: mounts them, and makes the folder that has them the working folder. */
int layers_views_build(const struct layers_views *views, struct err *err);
/* The same for unpacking, into the empty folder of the later tree's holder. */
int layers_views_build_writable(const struct layers_views *views, struct err *err);
