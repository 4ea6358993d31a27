/* What the daemon asks of the launcher, and of paddock-layers, for the files of images. */
#pragma once

#include "runtime/oci/source.h"

/*
 * Unpacks one of the source's layers into a new draft, as it comes. Success means that the source
 * has vouched for the blob, and that the tar has its diff_id. Whatever happens, the draft may be
 * there. Files of more than `max_bytes` are ERR_LIMIT, with an `errnum` of EFBIG.
 */
int files_extract(struct runtime *runtime, struct oci_source *source,
                  const struct oci_manifest *manifest, size_t index, const struct image_id *draft,
                  uint64_t max_bytes, const struct progress *progress, uint64_t *out_bytes,
                  struct err *err);
int files_publish(struct runtime *runtime, const struct image_id *draft,
                  const struct oci_digest *layer, struct err *err);

/* Makes a stack for an image's record. Whatever happens, it may be there. */
int files_stack(struct runtime *runtime, const json_t *record, const struct image_id *stack,
                struct err *err);

/* Begins a tar of all that a sandbox on the image sees. `flags` is 0 or LAYERS_COMPRESSED. */
struct layers_reader;
int files_start_packing(struct runtime *runtime, const json_t *pin, uint32_t flags,
                        struct layers_reader **out_packer, struct err *err);

/* The name of a layer's folder. */
static inline const char *files_layer_name(const char *digest)
{
    return digest + MIN(strlen(digest), strlen("sha256:"));
}
