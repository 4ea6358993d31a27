/*
 * Where an image comes from: a registry, or an archive that is streamed in. A paddock-puller reads
 * either, and has checked each size and digest that it reports. These run on fibers, and their
 * waits end if the fiber is cancelled.
 */
#pragma once

#include "runtime/base/progress.h"
#include "runtime/puller/manifest.h"
#include "runtime/sandbox/runtime.h"

/* Closing ends the program. Accepts NULL. */
struct oci_source;
void oci_source_close(struct oci_source **place);
#define OWNED_OCI_SOURCE CLEANUP(oci_source_close) struct oci_source

/* Fails unless the policy's `images` grants it, and says how the operator can. It doesn't wait. */
int oci_source_check(const struct runtime *runtime, const struct policy *policy,
                     const json_t *standing, const struct oci_reference *reference,
                     struct err *err);

/*
 * Makes that check too.
 * `credentials` is optional: the caller's own for that registry, in place of the operator's.
 */
int oci_source_open_registry(struct runtime *runtime, const struct policy *policy,
                             const json_t *standing, const char *reference,
                             const json_t *credentials, struct oci_source **out_source,
                             struct err *err);

/* An OCI or `docker save` archive of at most `max_bytes`. Write all of it, and then resolve it. */
int oci_source_open_archive(struct runtime *runtime, uint64_t max_bytes,
                            struct oci_source **out_source, struct err *err);
int oci_source_write(struct oci_source *source, struct span bytes, int64_t deadline_ms,
                     struct err *err);

/*
 * An image of one layer, as oci_manifest_to_json() describes it. `fetch` writes its blob to `fd`,
 * which it takes, and checks its digest. The tar's own is not known.
 */
typedef int oci_layer_fetch(void *context, int fd, struct err *err);
int oci_source_open_layer(json_t *manifest, oci_layer_fetch *fetch, void *context,
                          struct oci_source **out_source, struct err *err);
bool oci_source_knows_diff_ids(const struct oci_source *source);

/* The manifest lasts as long as the source. */
int oci_source_resolve(struct oci_source *source, const struct oci_manifest **out_manifest,
                       struct err *err);

/*
 * Once, after that: puts these in the place of the manifest's lowest layer. They can't be fetched.
 */
int oci_source_replace_lowest(struct oci_source *source, const struct oci_layer *layers,
                              size_t count, struct err *err);

/*
 * Writes a layer's blob to `fd`, a pipe or a stream socket, and closes that. It takes `fd`, also on
 * failure. The bytes flow as they come, and only success vouches for them. Several fibers may fetch
 * at once. `progress` counts this blob's bytes. If the reader goes away, it goes on unless it is
 * cancelled, so that a wrong digest is named as such.
 */
int oci_source_fetch(struct oci_source *source, size_t layer, int fd,
                     const struct progress *progress, struct err *err);
