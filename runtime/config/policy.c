#include "runtime/config/policy.h"

#include <stdio.h>

#include "runtime/base/text.h"
#include "runtime/config/policy_network.h"
#include "runtime/json/schema.h"

/* The policy's schema, with sandbox_create's own in the place of `defaults`. */
static const json_t *policy_schema(void)
{
    json_t *schema = schema_find("policy.json");
    json_t *defaults = json_object_get(json_object_get(schema, "properties"), "defaults");
    json_t *arguments = json_object_get(schema_find("tools/sandbox_create.json"), "inputSchema");
    return json_object_update(defaults, arguments) == 0 ? schema : NULL;
}

/* In UTF-8 or UTF-16. */
static bool is_blank(struct span text)
{
    bool is_utf16 = span_starts_with(text, "\xFE\xFF") || span_starts_with(text, "\xFF\xFE");
    text = is_utf16 ? span_slice(text, 2, SIZE_MAX) : text_skip_bom(text);
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] != '\0' && !strchr(" \t\r\n", text.data[i]))
            return false;
    return true;
}

static int check_default_secrets(const json_t *document, struct span text, const char *file_name,
                                 struct err *err)
{
    const json_t *given = json_object_get(json_object_get(document, "defaults"), "secrets");
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *name = json_array_get(given, i);
        if (json_find_element(json_object_get(document, "secrets"), name) >= 0)
            continue;
        err_record(err, ERR_INVALID_ARGUMENT,
                   "%.100s is not in \"secrets\". Add it there, or take it out here.",
                   json_string_value(name));
        return policy_blame(text, file_name, "defaults", "secrets", name, err);
    }
    return 0;
}

int policy_parse(struct span text, const char *file_name, json_t **out_document, struct err *err)
{
    /* An editor may truncate a file before it writes it, and that must withdraw nothing. */
    if (is_blank(text))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s is empty; write {} for one that grants nothing.", file_name);

    OWNED_JSON *document = NULL;
    if (schema_load_file(policy_schema(), text, file_name, &document, err) < 0 ||
        policy_network_settle(document, text, file_name, err) < 0 ||
        check_default_secrets(document, text, file_name, err) < 0)
        return -1;
    *out_document = TAKE(document);
    return 0;
}

int policy_check(json_t *document, const char *name, struct err *err)
{
    OWNED_JSON *checked = json_incref(document);
    if (schema_check(policy_schema(), &checked, SCHEMA_DEFAULTS, NULL, err) < 0)
        return err_wrap(err, "%s", name);
    return policy_network_settle(checked, span_of_string(""), name, err);
}

void policy_init(struct policy *policy, const char *name, json_t *document)
{
    const json_t *limits = json_object_get(document, "limits");
    const json_t *quota = json_object_get(document, "quota");
    *policy = (struct policy){
        .limits.cpus = json_get_number(limits, "cpus"),
        .limits.memory_mb = (uint64_t)json_get_integer(limits, "memory_mb"),
        .limits.disk_mb = (uint64_t)json_get_integer(limits, "disk_mb"),
        .limits.pids = (uint64_t)json_get_integer(limits, "pids"),
        .quota_running = (uint64_t)json_get_integer(quota, "running"),
        .quota_stored = (uint64_t)json_get_integer(quota, "stored"),
        .quota_images_mb = (uint64_t)json_get_integer(quota, "images_mb"),
        .allows_docker = json_get_bool(document, "docker"),
        .defaults = json_incref(json_object_get(document, "defaults")),
        .network = json_incref(json_object_get(document, "network")),
        .secrets = json_incref(json_object_get(document, "secrets")),
        .images = json_incref(json_object_get(document, "images")),
        .operator_images = json_incref(json_object_get(document, "images")),
    };
    snprintf(policy->name, sizeof(policy->name), "%s", name);

    size_t index;
    const json_t *kind;
    json_array_foreach(json_object_get(document, "isolation"), index, kind) {
        policy->allows_namespace |= strcmp(json_string_value(kind), "namespace") == 0;
        policy->allows_vm |= strcmp(json_string_value(kind), "vm") == 0;
    }
}

void policy_free(struct policy *policy)
{
    json_decref(TAKE(policy->defaults));
    json_decref(TAKE(policy->network));
    json_decref(TAKE(policy->secrets));
    json_decref(TAKE(policy->images));
    json_decref(TAKE(policy->operator_images));
}

void limits_read(struct limits *limits, const json_t *object)
{
    if (json_has(object, "cpus"))
        limits->cpus = json_get_number(object, "cpus");
    if (json_has(object, "memory_mb"))
        limits->memory_mb = (uint64_t)json_get_integer(object, "memory_mb");
    if (json_has(object, "disk_mb"))
        limits->disk_mb = (uint64_t)json_get_integer(object, "disk_mb");
    if (json_has(object, "pids"))
        limits->pids = (uint64_t)json_get_integer(object, "pids");
}

void limits_lower_to(struct limits *limits, const struct limits *ceiling)
{
    limits->cpus = MIN(limits->cpus, ceiling->cpus);
    limits->memory_mb = MIN(limits->memory_mb, ceiling->memory_mb);
    limits->disk_mb = MIN(limits->disk_mb, ceiling->disk_mb);
    limits->pids = MIN(limits->pids, ceiling->pids);
}

/* A new array of the members of `names` that `others` has too. */
static json_t *intersect(const json_t *names, const json_t *others)
{
    OWNED_JSON *common = json_array();
    size_t index;
    json_t *name;
    json_array_foreach(names, index, name) {
        if (json_find_element(others, name) >= 0 && json_array_append(common, name) < 0)
            return NULL;
    }
    return TAKE(common);
}

/* A new array of patterns for the images that both arrays grant. */
static json_t *intersect_images(const json_t *patterns, const json_t *others)
{
    OWNED_JSON *common = json_object();
    for (size_t i = 0; i < json_array_size(patterns); i++)
        for (size_t k = 0; k < json_array_size(others); k++) {
            struct oci_name both;
            if (oci_pattern_intersect(json_string_value(json_array_get(patterns, i)),
                                      json_string_value(json_array_get(others, k)), &both) &&
                json_object_set_new(common, both.text, json_null()) < 0)
                return NULL;
        }
    return json_keys(common);
}

int policy_narrow(struct policy *policy, const struct policy *other, struct err *err)
{
    OWNED_JSON *defaults = json_copy(policy->defaults);
    OWNED_JSON *secrets = intersect(policy->secrets, other->secrets);
    OWNED_JSON *images = intersect_images(policy->images, other->images);
    if (!secrets || !images || json_object_update(defaults, other->defaults) < 0)
        return err_no_memory(err);
    const json_t *given = json_object_get(defaults, "secrets");
    if (given && json_object_set_new(defaults, "secrets", intersect(given, secrets)) < 0)
        return err_no_memory(err);
    json_decref(policy->secrets);
    policy->secrets = TAKE(secrets);
    json_decref(policy->images);
    policy->images = TAKE(images);
    json_decref(policy->defaults);
    policy->defaults = TAKE(defaults);

    limits_lower_to(&policy->limits, &other->limits);
    policy->quota_running = MIN(policy->quota_running, other->quota_running);
    policy->quota_stored = MIN(policy->quota_stored, other->quota_stored);
    policy->quota_images_mb = MIN(policy->quota_images_mb, other->quota_images_mb);
    policy->allows_namespace &= other->allows_namespace;
    policy->allows_vm &= other->allows_vm;
    policy->allows_docker &= other->allows_docker;

    if (strcmp(policy->name, other->name) != 0) {
        size_t length = strlen(policy->name);
        snprintf(policy->name + length, sizeof(policy->name) - length, " + %s", other->name);
    }
    return 0;
}

bool policy_grants_image(const struct policy *policy, const struct oci_reference *reference)
{
    for (size_t i = 0; i < json_array_size(policy->images); i++)
        if (oci_pattern_matches(json_string_value(json_array_get(policy->images, i)), reference))
            return true;
    return false;
}

int policy_check_limits(const struct policy *policy, const struct limits *limits, struct err *err)
{
    const struct {
        const char *name;
        double wanted;
        double ceiling;
    } rows[] = {
        {"cpus", limits->cpus, policy->limits.cpus},
        {"memory_mb", (double)limits->memory_mb, (double)policy->limits.memory_mb},
        {"disk_mb", (double)limits->disk_mb, (double)policy->limits.disk_mb},
        {"pids", (double)limits->pids, (double)policy->limits.pids},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++)
        if (rows[i].wanted > rows[i].ceiling)
            return err_set(
                err, ERR_LIMIT,
                "%s %.15g is above the %.15g that policy \"%s\" allows. Ask for less, or "
                "have the operator raise limits.%s there.",
                rows[i].name, rows[i].wanted, rows[i].ceiling, policy->name, rows[i].name);
    return 0;
}
