/* A policy, as schemas/policy.json describes it: the ceiling on what its holder may have. */
#pragma once

#include <sys/types.h>

#include "runtime/json/json.h"
#include "runtime/network/oci_reference.h"

#define POLICY_FILE_MAX_BYTES (4 * MIB)

/* What one sandbox may use. */
struct limits {
    double cpus;
    uint64_t memory_mb;
    uint64_t disk_mb;
    uint64_t pids;
};

/* Overwrites those that `object` has. */
void limits_read(struct limits *limits, const json_t *object);
void limits_lower_to(struct limits *limits, const struct limits *ceiling);

struct policy {
    char name[128];
    struct limits limits;
    uint64_t quota_running;
    uint64_t quota_stored;
    uint64_t quota_images_mb;
    bool allows_namespace;
    bool allows_vm;
    bool allows_docker;
    json_t *defaults; /* arguments of sandbox_create */
    json_t *network;  /* an object, with its rules in their plain form; empty if there was none */
    json_t *secrets;  /* an array of names */
    json_t *images;   /* an array of patterns, in their plain form */
    /* The same before any narrowing. A registry that these name may have a private address. */
    json_t *operator_images;
};

/* Parses and checks a policy file. An error names `file_name`, the line and the key. */
int policy_parse(struct span text, const char *file_name, json_t **out_document, struct err *err);

/* The same checks, for what policy_parse() returned in another process. */
int policy_check(json_t *document, const char *name, struct err *err);

/* `document` is one that policy_parse() returned. */
void policy_init(struct policy *policy, const char *name, json_t *document);
void policy_free(struct policy *policy);

/*
 * Lowers `policy` to what `other` allows too, and takes on its defaults, less the secrets that
 * are no longer granted. `network` stays as it is:
 * rules are narrowed by laying one set over another.
 */
int policy_narrow(struct policy *policy, const struct policy *other, struct err *err);

bool policy_grants_image(const struct policy *policy, const struct oci_reference *reference);

/* An error names the limit that is too high, and the ceiling. */
int policy_check_limits(const struct policy *policy, const struct limits *limits, struct err *err);
