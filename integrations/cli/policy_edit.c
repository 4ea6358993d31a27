/* paddock policy allow, remove, grant, revoke: they edit a policy as written, not as checked. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "integrations/cli/mirrors.h"
#include "integrations/cli/policy_command.h"
#include "integrations/cli/secret.h"
#include "runtime/base/fd.h"

struct draft {
    char path[PATH_MAX];
    mode_t mode;
    json_t *original;
    json_t *document;
    struct buf report; /* printed only once the file is written */
};

static void draft_free(struct draft *draft)
{
    json_decref(draft->original);
    json_decref(draft->document);
    buf_free(&draft->report);
}
#define OWNED_DRAFT CLEANUP(draft_free) struct draft

static int draft_open(struct draft *draft, const struct policy_task *task, struct err *err)
{
    OWNED_BUF path = {0};
    if (!policy_task_document(task, err))
        return -1;
    buf_printf(&path, "%s/policies/%s.json", task->daemon.paths.config, task->name);

    /* A link, as into a repository of settings, is followed so that it stays one. */
    struct stat status = {.st_mode = 0644};
    OWNED_BUF text = {0};
    if (realpath(buf_string(&path), draft->path) && stat(draft->path, &status) == 0) {
        if (file_read_at(AT_FDCWD, draft->path, POLICY_FILE_MAX_BYTES, &text, err) < 0)
            return -1;
    } else if (errno == ENOENT) {
        snprintf(draft->path, sizeof(draft->path), "%s", buf_string(&path));
        buf_append_span(&text, config_shipped_policy(strrchr(draft->path, '/') + 1));
    } else {
        return err_from_errno(err, "find %s", buf_string(&path));
    }
    draft->mode = status.st_mode & ACCESSPERMS;

    OWNED_BUF utf8 = {0};
    if (json_parse_file(buf_span(&text), &utf8, &draft->original, err) < 0)
        return err_wrap(err, "%s", draft->path);
    draft->document = json_deep_copy(draft->original);
    return draft->document ? 0 : err_no_memory(err);
}

static int draft_write(const struct draft *draft, struct span text, struct err *err)
{
    const char *name = strrchr(draft->path, '/') + 1;
    OWNED char *folder = strndup(draft->path, (size_t)(name - draft->path - 1));
    OWNED_FD folder_fd = -1;
    if (!folder)
        return err_no_memory(err);
    if (folder_make_path(folder, 0755, &folder_fd, err) < 0 ||
        file_replace_at(folder_fd, name, text, draft->mode, err) < 0)
        return err_wrap(err, "%s", folder);
    return 0;
}

static int draft_save(struct draft *draft, struct policy_task *task, struct err *err)
{
    if (!json_equal(draft->original, draft->document)) {
        OWNED char *dumped =
            json_dumps(draft->document, JSON_INDENT(2) | json_exact_precision(draft->document));
        OWNED_BUF text = {0};
        buf_printf(&text, "%s\n", dumped ?: "");
        if (!dumped || text.failed)
            return err_no_memory(err);

        OWNED_JSON *checked = NULL;
        if (policy_parse(buf_span(&text), "The policy would be invalid", &checked, err) < 0 ||
            draft_write(draft, buf_span(&text), err) < 0)
            return -1;
        if (json_object_set(task->config.policies, task->name, checked) < 0)
            return err_no_memory(err);
        buf_printf(&draft->report, "Wrote %s.\n", draft->path);
    }
    fputs(buf_string(&draft->report), stdout);
    return 0;
}

/* The member of `object`, made with `make` if it is absent or null. */
static json_t *member(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!json_has(object, key) || json_is_null(json_object_get(object, key)))
        json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

/* With `any_port`, the ports are left out of the comparison. */
static bool is_same_rule(const json_t *listed, const struct rule *wanted, bool any_port)
{
    struct rule rule;
    struct err ignored;
    if (rule_parse_json(listed, &rule, &ignored) < 0)
        return false;
    if (any_port)
        rule.first_port = rule.last_port = 0;
    OWNED_JSON *one = rule_to_json(&rule);
    OWNED_JSON *other = rule_to_json(wanted);
    return json_equal(one, other);
}

static void warn_of_localhost(struct buf *out, const struct rule *rule)
{
    if (rule->kind != RULE_NAME || strcmp(rule->name.text, "localhost") != 0)
        return;
    struct rule pinned = *rule;
    snprintf(pinned.name.text, sizeof(pinned.name.text), "host.internal");
    buf_append_string(out, "But a sandbox has its own localhost, so this doesn't reach the host's. "
                           "Pin another name to it in the policy's \"network\", and use that:\n"
                           "  \"allow\": [\"");
    rule_format(out, &pinned);
    buf_printf(out, "\"], \"hosts\": {\"%s\": \"127.0.0.1\"}\n", pinned.name.text);
}

static int allow_one(struct draft *draft, const char *policy, const char *text, struct err *err)
{
    struct rule rule;
    if (rule_parse(text, &rule, err) < 0)
        return -1;

    json_t *network = member(draft->document, "network", json_object);
    json_t *allow = member(network, "allow", json_array);
    bool is_listed = false;
    for (size_t i = 0; i < json_array_size(allow) && !is_listed; i++)
        is_listed = is_same_rule(json_array_get(allow, i), &rule, false);

    OWNED_JSON *plain = rule_to_json(&rule);
    if (!plain || (!is_listed && json_array_append(allow, plain) < 0))
        return err_no_memory(err);
    buf_printf(&draft->report, "Policy \"%s\" %s allows %s.\n", policy,
               is_listed ? "already" : "now", json_string_value(plain));

    warn_of_localhost(&draft->report, &rule);

    const char *deny = policy_find_overlap(json_object_get(network, "deny"), true, &rule);
    if (deny)
        buf_printf(&draft->report,
                   "But the deny rule %s still wins. To lift it, edit \"network.deny\".\n", deny);
    return 0;
}

static ssize_t find_pattern(const json_t *patterns, const struct oci_name *wanted)
{
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *text = json_string_value(json_array_get(patterns, i)) ?: "";
        struct oci_name listed;
        struct err ignored;
        if (oci_pattern_parse(text, &listed, &ignored) == 0 && !strcmp(listed.text, wanted->text))
            return (ssize_t)i;
    }
    return -1;
}

static int set_image(struct draft *draft, const char *policy, const char *text, bool allows,
                     struct err *err)
{
    struct oci_name pattern;
    if (oci_pattern_parse(text, &pattern, err) < 0)
        return -1;
    json_t *patterns = member(draft->document, "images", json_array);
    ssize_t index = find_pattern(patterns, &pattern);
    if (allows) {
        buf_printf(&draft->report, "Policy \"%s\" %s allows pulling %s.\n", policy,
                   index >= 0 ? "already" : "now", pattern.text);
        return index < 0 && json_array_append_new(patterns, json_string(pattern.text)) < 0
                   ? err_no_memory(err)
                   : 0;
    }

    if (index < 0)
        return err_set(err, ERR_NOT_FOUND,
                       "Policy \"%s\" has no pattern %s.\nSee: paddock policy show %s", policy,
                       pattern.text, policy);
    for (; index >= 0; index = find_pattern(patterns, &pattern))
        json_array_remove(patterns, (size_t)index);
    buf_printf(&draft->report, "Removed %s from policy \"%s\". Images that are here stay.\n",
               pattern.text, policy);
    return 0;
}

static int set_docker(struct draft *draft, const char *policy, bool allows, struct err *err)
{
    bool did = json_get_bool(draft->document, "docker");
    if (did != allows && json_object_set_new(draft->document, "docker", json_boolean(allows)) < 0)
        return err_no_memory(err);
    buf_printf(&draft->report, "Policy \"%s\" %s Docker in sandboxes.\n", policy,
               allows ? (did ? "already allows" : "now allows")
                      : (did ? "no longer allows" : "does not allow"));
    return 0;
}

static int set_flagged(struct draft *draft, const struct policy_task *task, bool allows,
                       struct err *err)
{
    for (size_t i = 0; i < task->arguments->flag_count; i++) {
        const struct given_flag *flag = &task->arguments->flags[i];
        if ((strcmp(flag->name, "image") == 0 &&
             set_image(draft, task->name, flag->value, allows, err) < 0) ||
            (strcmp(flag->name, "docker") == 0 && set_docker(draft, task->name, allows, err) < 0))
            return -1;
    }
    return 0;
}

int policy_allow(struct policy_task *task, struct err *err)
{
    OWNED_DRAFT draft = {0};
    if (draft_open(&draft, task, err) < 0 || set_flagged(&draft, task, true, err) < 0)
        return -1;
    for (const char *const *text = task->operands; *text; text++)
        if (allow_one(&draft, task->name, *text, err) < 0)
            return -1;
    return draft_save(&draft, task, err);
}

/* Says so if `network` allows some of `rule` in another way. */
static void report_remainder(struct buf *out, const struct config *config, const json_t *network,
                             const struct rule *rule)
{
    const char *other = policy_find_overlap(json_object_get(network, "allow"), false, rule);
    if (other)
        buf_printf(out, "The rule %s still applies to it.\n", other);
    else if (json_get_bool(network, "package_mirrors") &&
             policy_find_overlap(json_object_get(config->mirrors, "allow"), false, rule))
        buf_append_string(out, "\"package_mirrors\" still applies to it.\n");
    else if (json_get_bool(network, "public"))
        buf_append_string(out, "\"public\" still allows every public host.\n");
}

static int remove_one(struct draft *draft, const struct policy_task *task, const char *text,
                      struct err *err)
{
    struct rule rule;
    if (rule_parse(text, &rule, err) < 0)
        return -1;

    const json_t *network = json_object_get(draft->document, "network");
    json_t *allow = json_object_get(network, "allow");
    size_t count = json_array_size(allow);
    for (size_t i = count; i-- > 0;) {
        const json_t *listed = json_array_get(allow, i);
        if (!is_same_rule(listed, &rule, rule.first_port == 0))
            continue;
        buf_printf(&draft->report, "Removed %s from policy \"%s\".\n", json_string_value(listed),
                   task->name);
        json_array_remove(allow, i);
    }

    OWNED_BUF remainder = {0};
    report_remainder(&remainder, &task->config, network, &rule);
    if (json_array_size(allow) == count)
        return err_set(err, ERR_NOT_FOUND,
                       "Policy \"%s\" has no rule %s.\n%sSee: paddock policy show %s", task->name,
                       text, buf_string(&remainder), task->name);
    buf_append_span(&draft->report, buf_span(&remainder));
    return 0;
}

int policy_remove(struct policy_task *task, struct err *err)
{
    OWNED_DRAFT draft = {0};
    if (draft_open(&draft, task, err) < 0 || set_flagged(&draft, task, false, err) < 0 ||
        mirrors_find(&task->config, &task->daemon.paths, err) < 0)
        return -1;
    for (const char *const *text = task->operands; *text; text++)
        if (remove_one(&draft, task, *text, err) < 0)
            return -1;
    return draft_save(&draft, task, err);
}

static int add_once(json_t *list, json_t *name)
{
    return json_find_element(list, name) >= 0 ? 0 : json_array_append(list, name);
}

static bool has_secret(const json_t *secrets, const json_t *name)
{
    for (size_t i = 0; i < json_array_size(secrets); i++)
        if (json_equal(json_object_get(json_array_get(secrets, i), "name"), name))
            return true;
    return false;
}

int policy_grant(struct policy_task *task, struct err *err)
{
    OWNED_DRAFT draft = {0};
    if (draft_open(&draft, task, err) < 0)
        return -1;

    OWNED_JSON *existing = secret_list_if_reachable(&task->daemon);
    json_t *granted = member(draft.document, "secrets", json_array);
    json_t *given = member(member(draft.document, "defaults", json_object), "secrets", json_array);
    for (const char *const *text = task->operands; *text; text++) {
        OWNED_JSON *name = json_from_bytes(span_of_string(*text));
        if (add_once(granted, name) < 0 || add_once(given, name) < 0)
            return err_no_memory(err);
        buf_printf(&draft.report, "New sandboxes under policy \"%s\" get %s.\n", task->name, *text);
        if (existing && !has_secret(existing, name))
            buf_printf(&draft.report,
                       "But no secret %s is set. Run: paddock secret set %s --host HOST\n", *text,
                       *text);
    }
    buf_append_string(
        &draft.report,
        "An existing sandbox gets a secret only through sandbox_update with \"secrets\".\n");
    return draft_save(&draft, task, err);
}

/* Returns whether it was there. */
static bool remove_all(json_t *list, const json_t *name)
{
    size_t count = json_array_size(list);
    for (ssize_t index; (index = json_find_element(list, name)) >= 0;)
        json_array_remove(list, (size_t)index);
    return json_array_size(list) < count;
}

int policy_revoke(struct policy_task *task, struct err *err)
{
    OWNED_DRAFT draft = {0};
    if (draft_open(&draft, task, err) < 0)
        return -1;

    for (const char *const *text = task->operands; *text; text++) {
        OWNED_JSON *name = json_from_bytes(span_of_string(*text));
        if (!name)
            return err_no_memory(err);
        if (!remove_all(json_object_get(draft.document, "secrets"), name))
            return err_set(err, ERR_NOT_FOUND,
                           "Policy \"%s\" doesn't grant %s.\nSee: paddock policy show %s",
                           task->name, *text, task->name);
        remove_all(json_object_get(json_object_get(draft.document, "defaults"), "secrets"), name);
        buf_printf(&draft.report, "Policy \"%s\" no longer grants %s.\n", task->name, *text);
    }
    return draft_save(&draft, task, err);
}
