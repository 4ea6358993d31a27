#include "runtime/sandbox/layers_client.h"

void layers_changes_free(struct layers_changes *changes UNUSED)
{
}

int layers_changes(struct runtime *runtime UNUSED, const struct frozen_id *before UNUSED,
                   const struct frozen_id *after UNUSED, const struct image_id *image UNUSED,
                   const struct layers_options *options UNUSED, struct layers_changes *out UNUSED,
                   struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}
