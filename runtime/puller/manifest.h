/* What an image is made of. */
#pragma once

#include "runtime/json/json.h"
#include "runtime/network/oci_reference.h"

#define OCI_LAYERS_MAX 127

struct oci_layer {
    struct oci_digest digest;  /* of the blob: a tar, plain or in gzip or zstd */
    struct oci_digest diff_id; /* of the plain tar, as the config claims */
    uint64_t size_bytes;       /* of the blob */
};

/* One image for this host's platform. */
struct oci_manifest {
    struct oci_digest digest; /* of its manifest; for a `docker save` archive, of its config */
    json_t *config;           /* {env: {NAME: value}, workdir, user}; "" where it has none */
    const char *name;         /* what an archive calls it, or NULL */
    size_t layer_count;
    struct oci_layer layers[OCI_LAYERS_MAX]; /* the lowest first */
};

/* {"digest", "config", "name"?, "layers": [{"digest", "diff_id", "size"}]} */
json_t *oci_manifest_to_json(const struct oci_manifest *manifest);
/* Checks all of it. `out_manifest` borrows from `object`. */
int oci_manifest_from_json(const json_t *object, struct oci_manifest *out_manifest);
