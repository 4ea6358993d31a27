/* config.json, as schemas/config.json describes it. */
#pragma once

#include "runtime/config/policy.h"

struct config {
    unsigned spares;
    const char *storage;      /* "auto", "btrfs" or "folders" */
    uint64_t pool_mb;         /* 0 for the default */
    uint64_t total_memory_mb; /* 0 for the default */
    gid_t socket_gid;         /* (gid_t)-1 if only the operator may connect */
    bool emulates_vms;        /* in place of KVM */
    struct trace_limits {
        uint64_t sandbox_mb;
        uint64_t total_mb;
        double keep_days;
    } traces;
    struct {
        uint64_t sandbox_mb;
        uint64_t total_mb;
    } recordings;
    struct {
        bool is_joined; /* this is a runner */
        char name[64];
        uint64_t max_running;
    } cluster;
    json_t *document;
    /* The host's package mirrors: {"allow": [rules], "env": {what points a sandbox at them}} */
    json_t *mirrors;
    json_t *bindings; /* "default", "uid:N" and "gid:N" to the names of policies */
    json_t *policies; /* by name: the shipped ones, and the operator's */
    /*
     * What the files that config.json names last held, when they were sound. config_load() leaves
     * it NULL, and a member is null if there is no such file.
     *
     *     "tokens"     {SHA-256 in hex: {"owner", "policy": a name or "", "admin", "expires_ms"?}}
     *     "jwks"       what jwks_parse() gives
     *     "problems"   {a file's key or name: why the latest reload passed it over}
     *     "left_out"   as config_load_usable() gave it then
     *     "oidc_waits" there if `document` keeps an older "oidc" until the next start
     */
    json_t *files;
};

/*
 * Reads and checks config.json, which may be missing, and every policy in policies/. `dir_fd` is
 * their folder, or -1 if there is none, and `dir_path` is its name for messages. User and group
 * names are resolved now. `mirrors` is left empty.
 */
int config_load(int dir_fd, const char *dir_path, struct config *out_config, struct err *err);
/*
 * The same, but a broken or misnamed policy that is neither bound nor shipped is left out, and
 * its error's message is put in the object `left_out` under its name. NULL leaves none out.
 */
int config_load_usable(int dir_fd, const char *dir_path, json_t *left_out,
                       struct config *out_config, struct err *err);
void config_free(struct config *config);

/*
 * The daemon can open no file and look up no name, so it gets the config as JSON: in a file in
 * memory at its start, and in the `reload` hello later.
 */
json_t *config_to_json(const struct config *config);
int config_from_json(json_t *whole, struct config *out_config, struct err *err);

/* Makes that file, which stays open across exec. */
int config_export(const struct config *config, int *out_fd, struct err *err);
/* Puts a newer config there for the next daemon. A crash leaves the old or the new one whole. */
int config_export_again(const struct config *config, int fd, struct err *err);
int config_import(int fd, struct config *out_config, struct err *err);

/* A policy's `network` as a layer for access_new(): with the mirrors' rules, if it wants those. */
json_t *config_network_layer(const struct config *config, json_t *network);

/* The text of a shipped policy, such as "standard.json". Empty if there is none. */
struct span config_shipped_policy(const char *file_name);

/* A policy by its name. The error lists those that exist. */
int config_policy(const struct config *config, const char *name, struct policy *out_policy,
                  struct err *err);

/* The policy that is bound to a user, or else to the first of its groups, or else the default. */
int config_policy_of(const struct config *config, uid_t uid, const gid_t *groups,
                     size_t group_count, struct policy *out_policy, struct err *err);
