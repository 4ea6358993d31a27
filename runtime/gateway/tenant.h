/* A sandbox, as the gateway knows it. An idle one is this record and three sockets. */
#pragma once

#include "runtime/base/mask.h"
#include "runtime/gateway/egress_map.h"
#include "runtime/gateway/rate.h"
#include "runtime/gateway/record/player.h"
#include "runtime/gateway/secrets/secrets.h"
#include "runtime/gateway/stand_ins.h"
#include "runtime/loop/socket.h"
#include "runtime/network/plan.h"
#include "runtime/network/rules.h"

struct tenant {
    struct list link;
    struct sandbox_id id;
    json_t *instance;
    unsigned references;

    /* Each `set` replaces these, so nothing keeps them across a wait. */
    const struct access *access;
    json_t *owner;
    struct secret_grants grants;

    /* At most one. Once set, it stays. */
    struct recording *recording;
    struct player *player;

    /* With a recording: every exposed value that it was granted, which it may still send. */
    struct mask exposed;
    size_t exposed_count;

    uint64_t fetch_serial; /* of the fetch that brings its sockets, or has; 0 if it needs one */
    struct socket *sockets[PLAN_SOCKET_COUNT];
    struct list connections;
    size_t connection_count;

    struct stand_ins stand_ins;
    struct egress_entries entries;
    struct rate denials;
    struct rate new_names;

    /* traffic.c */
    struct rate reports;
    json_t *merged; /* the events that wait, by what they share */
    bool is_merging;
};

/* All that are served. */
extern struct list tenants;

/* NULL if there is none. */
struct tenant *tenant_find(const char *id);

/* Finds or makes it, and gives it what a `set` request says. After a failure, evict it. */
int tenant_set(const struct sandbox_id *id, const json_t *request, struct tenant **out_tenant,
               struct err *err);

/* Call it whenever the secrets change. */
void tenant_note_exposed(struct tenant *tenant);

/* The list holds one reference, and each connection another. */
void tenant_hold(struct tenant *tenant);
void tenant_release(struct tenant *tenant);
