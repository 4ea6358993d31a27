#include "runtime/config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/config/paths.h"
#include "runtime/config/site.h"
#include "runtime/json/scan.h"
#include "runtime/json/schema.h"

#define FILE_MAX_BYTES (4 * MIB)
#define DEFAULT_POLICY "standard"
#define DEFAULT_GROUP "paddock"
#define DEFAULT_RECORDING_SANDBOX_MB 1024
#define DEFAULT_RECORDING_TOTAL_MB 4096
#define DEFAULT_MAX_RUNNING 2000
#define DEFAULT_TRACE_SANDBOX_MB 64
#define DEFAULT_TRACE_TOTAL_MB 1024
#define DEFAULT_TRACE_KEEP_DAYS 30
#define NO_ID ((uint32_t)-1)

/* The shipped policies. */
extern const struct embedded policy_files[];

/* config.json, for errors about what only its meaning shows. */
struct source {
    char path[PATH_MAX + sizeof(PATHS_CONFIG_NAME)];
    struct buf text;
};

static int add_policy(struct config *config, const char *file_name, struct span text,
                      const char *shown_path, struct err *err)
{
    json_t *document;
    if (policy_parse(text, shown_path, &document, err) < 0)
        return -1;
    if (json_object_setn_new(config->policies, file_name, strlen(file_name) - strlen(".json"),
                             document) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The name of %s is not UTF-8.", shown_path);
    return 0;
}

/* As Notepad names it. Passing it over would leave a looser policy in force. */
static const char *find_wrong_ending(const char *file_name)
{
    const char *ending = strrchr(file_name, '.');
    return strcasestr(file_name, ".json.txt")
               ?: (ending && strcmp(ending, ".JSON") == 0 ? ending : NULL);
}

static int load_policy(struct config *config, int policies_fd, const char *dir_path,
                       const char *file_name, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_BUF path = {0};
    buf_printf(&path, "%s/policies/%s", dir_path, file_name);
    if (find_wrong_ending(file_name))
        return err_set(err, ERR_INVALID_ARGUMENT, "Rename %s so that it ends in .json.",
                       buf_string(&path));
    if (file_read_at(policies_fd, file_name, POLICY_FILE_MAX_BYTES, &text, err) < 0)
        return err_wrap(err, "%s/policies", dir_path);
    return add_policy(config, file_name, buf_span(&text), buf_string(&path), err);
}

static bool has_value(json_t *object, const char *wanted)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (json_is_string(value) && strcmp(json_string_value(value), wanted) == 0)
            return true;
    }
    return false;
}

/* Whether a policy is bound or shipped, so that the config can't do without it. */
static bool is_needed(const struct config *config, const char *name)
{
    char file_name[NAME_MAX + sizeof(".json")];
    snprintf(file_name, sizeof(file_name), "%s.json", name);
    json_t *bound = json_object_get(config->document, "policies");
    return config_shipped_policy(file_name).length > 0 || has_value(bound, name) ||
           has_value(json_object_get(bound, "users"), name) ||
           has_value(json_object_get(bound, "groups"), name);
}

static int load_policies(struct config *config, int dir_fd, const char *dir_path, json_t *left_out,
                         struct err *err)
{
    for (const struct embedded *file = policy_files; file->name; file++)
        if (add_policy(config, file->name, embedded_span(file), file->name, err) < 0)
            return -1;
    if (dir_fd < 0)
        return 0;

    OWNED_FD policies_fd = openat(dir_fd, "policies", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    OWNED_DIR *listing = policies_fd < 0 ? NULL : folder_list(policies_fd);
    if (!listing)
        return errno == ENOENT ? 0 : err_from_errno(err, "open %s/policies", dir_path);

    for (const struct dirent *entry; (entry = folder_next(listing));) {
        const char *file_name = entry->d_name;
        const char *wrong_ending = find_wrong_ending(file_name);
        const char *ending = wrong_ending ?: strrchr(file_name, '.');
        if (!wrong_ending && (file_name[0] == '.' || !ending || strcmp(ending, ".json") != 0))
            continue;
        if (load_policy(config, policies_fd, dir_path, file_name, err) == 0)
            continue;

        char name[NAME_MAX + 1];
        snprintf(name, sizeof(name), "%.*s", (int)(ending - file_name), file_name);
        if (!left_out || is_needed(config, name))
            return -1;
        json_t *message = json_from_bytes(span_of_string(err->message));
        if (json_object_set_new_nocheck(left_out, name, message) < 0)
            return err_no_memory(err);
    }

    /* A misnamed file may be meant to replace the valid one beside it. */
    const char *name;
    json_t *message;
    json_object_foreach(left_out, name, message) {
        json_object_del(config->policies, name);
    }
    return 0;
}

/* Puts the file, the line and the key in front. `keys` ends with NULL. */
static int blame(const struct source *source, const char *const *keys, struct err *err)
{
    OWNED_BUF dotted = {0};
    size_t count = 0;
    for (; keys[count]; count++)
        buf_printf(&dotted, "%s%s", count > 0 ? "." : "", keys[count]);

    OWNED_BUF utf8 = {0};
    OWNED_JSON *parsed = NULL;
    struct err ignored;
    json_parse_file(buf_span(&source->text), &utf8, &parsed, &ignored);
    return err_wrap(err, "%s, line %u: \"%s\"", source->path,
                    json_scan_line_of(buf_span(&utf8), keys, count), buf_string(&dotted));
}

static int resolve_id(const char *name, bool is_group, uint32_t *out_id, struct err *err)
{
    uint64_t number;
    if (text_parse_u64(name, &number) == 0 && number < NO_ID) {
        *out_id = (uint32_t)number;
        return 0;
    }

    const struct group *group = is_group ? getgrnam(name) : NULL;
    const struct passwd *user = is_group ? NULL : getpwnam(name);
    if (!group && !user)
        return err_set(err, ERR_INVALID_ARGUMENT, "This host has no %s named \"%s\".",
                       is_group ? "group" : "user", name);
    *out_id = group ? group->gr_gid : user->pw_uid;
    return 0;
}

static int bind_policy(struct config *config, const char *holder, const char *name, struct err *err)
{
    CLEANUP(policy_free) struct policy policy = {0};
    if (config_policy(config, name, &policy, err) < 0)
        return -1;
    if (json_object_set_new(config->bindings, holder, json_string(name)) < 0)
        return err_no_memory(err);
    return 0;
}

static int bind_accounts(struct config *config, const struct source *source, bool is_group,
                         struct err *err)
{
    const char *kind = is_group ? "groups" : "users";
    const char *account;
    json_t *name;
    json_object_foreach(json_object_get(json_object_get(config->document, "policies"), kind),
                        account, name) {
        const char *const keys[] = {"policies", kind, account, NULL};
        uint32_t id;
        char holder[32];
        if (resolve_id(account, is_group, &id, err) < 0)
            return blame(source, keys, err);
        snprintf(holder, sizeof(holder), "%s:%u", is_group ? "gid" : "uid", id);
        if (bind_policy(config, holder, json_string_value(name), err) < 0)
            return blame(source, keys, err);
    }
    return 0;
}

static int resolve_names(struct config *config, const struct source *source, struct err *err)
{
    const char *group = json_get_string(config->document, "socket_group");
    config->socket_gid = NO_ID;
    if (resolve_id(group ?: DEFAULT_GROUP, true, &config->socket_gid, err) < 0 && group)
        return blame(source, (const char *const[]){"socket_group", NULL}, err);

    struct oci_reference image;
    if (oci_reference_parse(json_get_string(config->document, "default_image") ?: "", &image, err) <
        0)
        return blame(source, (const char *const[]){"default_image", NULL}, err);

    const char *name = json_get_string(json_object_get(config->document, "policies"), "default");
    if (bind_policy(config, "default", name ?: DEFAULT_POLICY, err) < 0)
        return blame(source, (const char *const[]){"policies", "default", NULL}, err);
    if (bind_accounts(config, source, false, err) < 0)
        return -1;
    return bind_accounts(config, source, true, err);
}

static void read_settings(struct config *config)
{
    config->spares = (unsigned)json_get_integer(config->document, "spares");
    config->storage = json_get_string(config->document, "storage");
    config->pool_mb = (uint64_t)json_get_integer(config->document, "pool_mb");
    config->total_memory_mb = (uint64_t)json_get_integer(config->document, "total_memory_mb");

    const char *accelerator =
        json_get_string(json_object_get(config->document, "vm"), "accelerator");
    config->emulates_vms = accelerator && strcmp(accelerator, "emulation") == 0;

    const json_t *cluster = json_object_get(config->document, "cluster");
    config->cluster.is_joined = cluster != NULL;
    config->cluster.max_running =
        (uint64_t)json_get_integer(cluster, "max_running") ?: DEFAULT_MAX_RUNNING;
    snprintf(config->cluster.name, sizeof(config->cluster.name), "%s",
             json_get_string(cluster, "name") ?: "");

    const json_t *traces = json_object_get(config->document, "traces");
    config->traces = (struct trace_limits){
        .sandbox_mb = (uint64_t)json_get_integer(traces, "sandbox_mb") ?: DEFAULT_TRACE_SANDBOX_MB,
        .total_mb = (uint64_t)json_get_integer(traces, "total_mb") ?: DEFAULT_TRACE_TOTAL_MB,
        .keep_days = json_has(traces, "keep_days") ? json_get_number(traces, "keep_days")
                                                   : DEFAULT_TRACE_KEEP_DAYS,
    };

    const json_t *recordings = json_object_get(config->document, "recordings");
    config->recordings.sandbox_mb =
        (uint64_t)json_get_integer(recordings, "sandbox_mb") ?: DEFAULT_RECORDING_SANDBOX_MB;
    config->recordings.total_mb =
        (uint64_t)json_get_integer(recordings, "total_mb") ?: DEFAULT_RECORDING_TOTAL_MB;
}

/* Here, since the daemon can't ask. */
static int name_runner(json_t *cluster, struct err *err)
{
    struct utsname host;
    if (!cluster || json_has(cluster, "name"))
        return 0;
    if (uname(&host) < 0 || host.nodename[0] == '\0' ||
        json_object_set_new(cluster, "name", json_sprintf("%.63s", host.nodename)) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "This host has no usable name. Set \"name\".");
    return 0;
}

static int load(struct config *config, struct source *source, int dir_fd, const char *dir_path,
                json_t *left_out, struct err *err)
{
    if (!config->mirrors || !config->bindings || !config->policies)
        return err_no_memory(err);

    snprintf(source->path, sizeof(source->path), "%s/%s", dir_path, PATHS_CONFIG_NAME);
    if (dir_fd >= 0 &&
        file_read_at(dir_fd, PATHS_CONFIG_NAME, FILE_MAX_BYTES, &source->text, err) < 0 &&
        err->errnum != ENOENT)
        return err_wrap(err, "%s", dir_path);
    if (schema_load_file(schema_find("config.json"), buf_span(&source->text), source->path,
                         &config->document, err) < 0)
        return -1;

    if (name_runner(json_object_get(config->document, "cluster"), err) < 0)
        return blame(source, (const char *const[]){"cluster", NULL}, err);
    read_settings(config);
    const char *key;
    if (site_check(config->document, &key, err) < 0)
        return blame(source, (const char *const[]){key, NULL}, err);

    if (load_policies(config, dir_fd, dir_path, left_out, err) < 0)
        return -1;
    return resolve_names(config, source, err);
}

int config_load(int dir_fd, const char *dir_path, struct config *out_config, struct err *err)
{
    return config_load_usable(dir_fd, dir_path, NULL, out_config, err);
}

int config_load_usable(int dir_fd, const char *dir_path, json_t *left_out,
                       struct config *out_config, struct err *err)
{
    struct config config = {
        .mirrors = json_pack("{s[] s{}}", "allow", "env"),
        .bindings = json_object(),
        .policies = json_object(),
    };
    struct source source = {0};
    int result = load(&config, &source, dir_fd, dir_path, left_out, err);
    buf_free(&source.text);
    if (result < 0)
        config_free(&config);
    else
        *out_config = config;
    return result;
}

void config_free(struct config *config)
{
    json_decref(config->document);
    json_decref(config->mirrors);
    json_decref(config->bindings);
    json_decref(config->policies);
    json_decref(config->files);
    *config = (struct config){0};
}

json_t *config_to_json(const struct config *config)
{
    /* The proxy's URL may hold a password, and is only the gateway's business. */
    OWNED_JSON *document = json_copy(config->document);
    json_object_del(document, "proxy");
    return json_pack("{sO sO sO sO sO*}", "settings", document, "mirrors", config->mirrors,
                     "bindings", config->bindings, "policies", config->policies, "files",
                     config->files);
}

int config_from_json(json_t *whole, struct config *out_config, struct err *err)
{
    CLEANUP(config_free)
    struct config config = {
        .socket_gid = NO_ID,
        .document = json_incref(json_object_get(whole, "settings")),
        .mirrors = json_incref(json_object_get(whole, "mirrors")),
        .bindings = json_incref(json_object_get(whole, "bindings")),
        .policies = json_incref(json_object_get(whole, "policies")),
        .files = json_incref(json_object_get(whole, "files")),
    };
    const char *fallback = json_get_string(config.bindings, "default");
    if (!config.document || !json_is_object(config.mirrors) || !fallback ||
        !json_has(config.policies, fallback))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The config needs settings, mirrors, bindings and the default policy.");
    if (schema_check(schema_find("config.json"), &config.document, SCHEMA_DEFAULTS, NULL, err) < 0)
        return -1;

    /* The sender may be of another version, whose policies say what this one can't enforce. */
    const char *name;
    json_t *document;
    json_object_foreach(config.policies, name, document) {
        if (policy_check(document, name, err) < 0)
            return -1;
    }

    read_settings(&config);
    *out_config = config;
    config = (struct config){0};
    return 0;
}

json_t *config_network_layer(const struct config *config, json_t *network)
{
    if (!json_get_bool(network, "package_mirrors"))
        return json_incref(network);

    OWNED_JSON *layer = json_copy(network);
    OWNED_JSON *allow = json_copy(json_object_get(network, "allow")) ?: json_array();
    json_t *mirrors = json_object_get(config->mirrors, "allow");
    if ((mirrors && json_array_extend(allow, mirrors) < 0) ||
        json_object_set(layer, "allow", allow) < 0)
        return NULL;
    return TAKE(layer);
}

struct span config_shipped_policy(const char *file_name)
{
    return embedded_find(policy_files, file_name);
}

int config_policy(const struct config *config, const char *name, struct policy *out_policy,
                  struct err *err)
{
    json_t *document = json_object_get(config->policies, name);
    if (document) {
        policy_init(out_policy, name, document);
        return 0;
    }

    OWNED_BUF known = {0};
    const char *other;
    json_object_foreach(config->policies, other, document) {
        buf_printf(&known, "%s%s", known.length > 0 ? ", " : "", other);
    }
    return err_set(err, ERR_NOT_FOUND, "No policy named \"%.100s\". Existing: %s.", name,
                   buf_string(&known));
}

static bool names_one_of(const char *holder, const gid_t *groups, size_t group_count)
{
    uint64_t gid;
    if (strncmp(holder, "gid:", 4) != 0 || text_parse_u64(holder + 4, &gid) < 0)
        return false;
    for (size_t i = 0; i < group_count; i++)
        if (groups[i] == gid)
            return true;
    return false;
}

int config_policy_of(const struct config *config, uid_t uid, const gid_t *groups,
                     size_t group_count, struct policy *out_policy, struct err *err)
{
    char user[32];
    snprintf(user, sizeof(user), "uid:%u", uid);
    const char *name = json_get_string(config->bindings, user);

    const char *holder;
    json_t *bound;
    json_object_foreach(config->bindings, holder, bound) {
        if (!name && names_one_of(holder, groups, group_count))
            name = json_string_value(bound);
    }
    return config_policy(config, name ?: json_get_string(config->bindings, "default"), out_policy,
                         err);
}
