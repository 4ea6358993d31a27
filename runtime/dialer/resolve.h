/* Looks names up with the host's own resolver. Nothing is cached, since addresses change. */
#pragma once

#include "runtime/base/id.h"
#include "runtime/network/address.h"

#define RESOLVE_ADDRESSES_MAX 8

/* In the order to try them in. */
struct address_list {
    struct address items[RESOLVE_ADDRESSES_MAX];
    size_t count;
};

/* Once, while the process has one thread. */
int resolve_open(struct err *err);

/*
 * On a fiber, whose cancellation ends the wait. It finds at least one address, or fails. Each
 * sandbox has a share of the threads, so its slow names keep only itself waiting.
 */
int resolve(const struct sandbox_id *asker, const char *name, int64_t deadline_ms,
            struct address_list *out_addresses, struct err *err);
