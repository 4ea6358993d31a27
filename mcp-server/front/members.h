/* Which runners there should be: those that the config lists, and those that Kubernetes does. */
#pragma once

#include "runtime/json/json.h"
#include "runtime/network/address.h"

struct member {
    char name[HOST_NAME_BYTES + sizeof("[]:65535")]; /* a pod's name, or the config's HOST:PORT */
    /* Without one it counts as down: a pod that has yet to start, or a name that isn't found. */
    bool has_address;
    struct address address;
    uint16_t port;
};

/*
 * Called on the loop with all members: first when each source has been tried once, and then at each
 * change. A source that fails keeps the members that it last gave. `trouble` says why, or is NULL.
 * `is_complete` is false while some source has never answered.
 */
typedef void members_changed(const struct member *members, size_t count, bool is_complete,
                             const char *trouble);

/*
 * `cluster` is that member of config.json, and must last. Its "kubernetes" also has "api", the
 * server's URL, and an absolute "account_folder". This starts threads.
 */
int members_start(const json_t *cluster, members_changed *changed, struct err *err);
