/* Exporting and importing snapshots, as bundles. These run on fibers. */
#pragma once

#include "runtime/catalog/catalog.h"
#include "runtime/sandbox/layers_bundle.h"

/* The caller holds the snapshot until it closes the reader. */
int snapshot_export(const struct catalog_entry *snapshot, struct bundle_reader **out_reader,
                    struct err *err);

/* For one whose folder has been filled from a bundle: makes that its tree, on the disk. */
int snapshot_freeze(struct catalog_entry *snapshot, struct err *err);

/* Start with a zeroed one, and call these in order. Unless the last succeeds, nothing is left. */
struct snapshot_import {
    struct catalog_entry *snapshot;
    const struct policy *policy; /* the caller's */
    struct bundle_writer *writer;
    struct bundle_result result; /* once it is verified */
};

void snapshot_import_free(struct snapshot_import *import);

/* The snapshot counts against the quota from here on. Its files may take the policy's disk_mb. */
int snapshot_import_begin(struct snapshot_import *import, struct runtime *runtime,
                          const char *owner, const struct policy *policy, json_t *standing,
                          struct err *err);
/* It may have to pull the image that the bundle was made on. */
int snapshot_import_write(struct snapshot_import *import, struct span bytes, int64_t deadline_ms,
                          struct err *err);
/* Checks the bundle, and puts its files on the disk. */
int snapshot_import_verify(struct snapshot_import *import, int64_t deadline_ms, struct err *err);
/* The description offers "name" and "env", which the caller has checked. `env` may be NULL. */
int snapshot_import_publish(struct snapshot_import *import, const char *name, json_t *env,
                            struct err *err);
