/*
 * A call's way to snapshots and volumes. Each keeps the standing of the sandbox that it came from,
 * and a caller that couldn't work in that sandbox doesn't get at its files this way either.
 */
#pragma once

#include "mcp-server/tools/call.h"
#include "runtime/catalog/catalog.h"

int call_claim_entry(const struct call *call, const struct catalog_entry *entry, struct err *err);

/* The array of what the result will warn of. NULL if memory ran out. */
json_t *call_warnings(struct call *call);
/* In a cluster, gets its files. If that takes too long it fails, and the download goes on. */
int call_fetch_entry(struct call *call, struct catalog_entry *entry, struct err *err);

/* Finds, claims and fetches one. `name` is NAME for its latest version, or NAME:VERSION. */
int call_find_snapshot(struct call *call, const char *name, struct catalog_entry **out_snapshot,
                       struct err *err);
/* Before its files are laid over the image of the call's sandbox. */
int call_check_same_image(const struct call *call, const struct catalog_entry *snapshot,
                          struct err *err);

/* Before a snapshot is made under that name. */
int call_claim_snapshot_name(const struct call *call, const char *name, struct err *err);

/* Claims each volume of a request that exists. */
int call_claim_volumes(const struct call *call, const json_t *request, struct err *err);
