/*
 * Volumes, and the sandboxes that have them. A sandbox gets its volumes when it is created, and
 * holds each until it is freed, which is after its last process has ended.
 *
 * A request is an array [{name, path, read_only?, disk_mb?}], as in sandbox_create's schema.
 */
#pragma once

#include "runtime/catalog/catalog.h"

struct sandbox_volume {
    struct catalog_entry *entry;
    char path[VOLUME_PATH_MAX + 1];
    bool read_only;
};

/* Borrowed, or NULL. */
struct catalog_entry *volume_find(struct runtime *runtime, const char *owner, const char *name);
/* A new array of the names of the sandboxes that have it. */
json_t *volume_users(const struct catalog_entry *volume);
int volume_check_unused(const struct catalog_entry *volume, struct err *err);

/* Checks a request, which may be NULL, and counts the volumes that it would make. */
int volumes_check(struct runtime *runtime, const char *owner, const struct policy *policy,
                  const json_t *request, uint64_t *out_new_count, struct err *err);
/* For a new sandbox, with no wait since the check. */
int volumes_attach(struct sandbox *sandbox, const struct policy *policy, const json_t *request,
                   struct err *err);
void volumes_detach(struct sandbox *sandbox);

/* A new array [{name, path, read_only}], which is also the request for the same volumes. */
json_t *volumes_describe(const struct sandbox *sandbox);
/* For its record. */
json_t *volumes_encode(const struct sandbox *sandbox);
int volumes_decode(struct sandbox *sandbox, const json_t *encoded);

/* On a fiber: records and makes those that are new, and brings each one's limit up to date. */
int volumes_prepare(struct sandbox *sandbox, struct err *err);
struct volume_mounts volumes_mounts(const struct sandbox *sandbox);
/* On a fiber, by a walk: how far those that it may write to are over their quotas, together. */
int volumes_measure_excess(struct sandbox *sandbox, uint64_t *out_bytes, struct err *err);
