/* The keys of the Development Container Specification that a template has a place for. */
#include "integrations/cli/templates/devcontainer_state.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/json/schema.h"

#define WORKSPACES "/workspaces/"
#define FEATURES "ghcr.io/devcontainers/features/"

static void conversion_free(struct conversion *conversion)
{
    json_decref(conversion->root);
    json_decref(conversion->definition);
    json_decref(conversion->container_env);
    buf_free(&conversion->workdir);
}

static int copy(struct conversion *conversion, struct key_path key, const char *name)
{
    return conversion_copy(conversion, key, conversion->definition, name);
}

/* The repository goes where an editor would mount it, unless "workspaceFolder" is elsewhere. */
static int add_workspace(struct conversion *conversion)
{
    const struct devcontainer_project *project = conversion->project;
    struct buf *workdir = &conversion->workdir;
    OWNED_BUF top = {0};
    buf_printf(&top, WORKSPACES "%s", project->repository);
    buf_printf(workdir, "%s%s%s", buf_string(&top), project->inner[0] ? "/" : "", project->inner);

    const json_t *named = conversion_find(conversion, KEY("workspaceFolder"));
    if (named) {
        OWNED_BUF path = {0};
        if (conversion_expand(conversion, KEY("workspaceFolder"), named, &path) < 0)
            return -1;
        while (path.length > 0 && path.data[path.length - 1] == '/')
            buf_truncate(&path, path.length - 1);
        if (buf_string(&path)[0] != '/')
            return conversion_fail(conversion, KEY("workspaceFolder"),
                                   "must be the absolute path of a folder below /.");
        buf_truncate(workdir, 0);
        buf_append_span(workdir, buf_span(&path));
    }
    if (!path_is_within(buf_string(workdir), buf_string(&top))) {
        buf_truncate(&top, 0);
        buf_append_span(&top, buf_span(workdir));
        buf_printf(workdir, "%s%s", project->inner[0] ? "/" : "", project->inner);
    }
    if (top.failed || workdir->failed)
        return err_no_memory(conversion->err);

    if (conversion_set(conversion, "workdir", json_from_bytes(buf_span(workdir))) < 0)
        return -1;
    if (!project->url)
        return 0;
    return conversion_set(conversion, "repos",
                          json_pack("[{s:s, s:s*, s:o}]", "url", project->url, "ref", project->ref,
                                    "path", json_from_bytes(buf_span(&top))));
}

/* Copies each member of the object at `key`, if there is one. */
static int copy_members(struct conversion *conversion, struct key_path key, json_t *into)
{
    json_t *object;
    const char *name;
    json_t *value;
    if (conversion_find_object(conversion, key, &object) < 0)
        return -1;
    json_object_foreach(object, name, value)
        if (conversion_copy(conversion, key_path_with(key, name), into, name) < 0)
            return -1;
    return 0;
}

static int set_unless_empty(struct conversion *conversion, const char *name, json_t *object)
{
    return json_object_size(object) > 0 ? conversion_set(conversion, name, json_incref(object)) : 0;
}

static int add_image(struct conversion *conversion)
{
    /* "dockerFile" and "context" are the older spelling. */
    if (copy(conversion, KEY("dockerFile"), "dockerfile") < 0 ||
        copy(conversion, KEY("build", "dockerfile"), "dockerfile") < 0)
        return -1;
    bool has_image = conversion_find(conversion, KEY("image"));
    bool has_dockerfile = json_has(conversion->definition, "dockerfile");
    if (has_image && has_dockerfile)
        return conversion_fail(conversion, KEY("image"), "doesn't go with a Dockerfile.");
    if (!has_image && !has_dockerfile)
        return err_set(conversion->err, ERR_INVALID_ARGUMENT,
                       "%s needs \"image\" or \"build.dockerfile\".",
                       conversion->project->file_name);
    if (has_image && json_object_size(conversion_find(conversion, KEY("build"))) > 0)
        return conversion_fail(conversion, KEY("build"), "needs a \"dockerfile\".");
    if (has_image)
        return copy(conversion, KEY("image"), "image");

    OWNED_JSON *args = json_object();
    if (conversion_set(conversion, "context", json_string(".")) < 0 ||
        copy(conversion, KEY("context"), "context") < 0 ||
        copy(conversion, KEY("build", "context"), "context") < 0 ||
        copy(conversion, KEY("build", "target"), "build_target") < 0 ||
        copy_members(conversion, KEY("build", "args"), args) < 0)
        return -1;
    return set_unless_empty(conversion, "build_args", args);
}

static int add_env(struct conversion *conversion)
{
    OWNED_JSON *env = json_object();
    if (copy_members(conversion, KEY("containerEnv"), env) < 0)
        return -1;
    if (!(conversion->container_env = json_copy(env)))
        return err_no_memory(conversion->err);
    if (copy_members(conversion, KEY("remoteEnv"), env) < 0)
        return -1;
    json_decref(TAKE(conversion->container_env));

    const char *name;
    json_t *value;
    json_object_foreach(conversion_find(conversion, KEY("remoteEnv")), name, value) {
        if (conversion_is_word(value, "null") && json_object_del(env, name) < 0 &&
            conversion_warn(conversion, KEY("remoteEnv", name),
                            "is left out: a template can't unset a variable of its image.") < 0)
            return -1;
    }
    return set_unless_empty(conversion, "env", env);
}

/* Bytes, with or without a unit such as "gb". */
static int add_size(struct conversion *conversion, struct key_path key, const char *name)
{
    static const char *const units[] = {"", "kb", "mb", "gb", "tb"};
    const json_t *value = conversion_find(conversion, key);
    OWNED_BUF text = {0};
    if (!value || conversion_expand(conversion, key, value, &text) < 0)
        return value ? -1 : 0;

    size_t digits = strspn(buf_string(&text), "0123456789");
    for (unsigned power = 0; power < ARRAY_LENGTH(units); power++) {
        if (strcasecmp(buf_string(&text) + digits, units[power]) != 0)
            continue;
        uint64_t count;
        buf_truncate(&text, digits);
        if (text_parse_u64(buf_string(&text), &count) < 0 ||
            count > (UINT64_MAX / 2) >> (10 * power))
            break;
        uint64_t bytes = count << (10 * power);
        return conversion_set(conversion, name, json_integer((json_int_t)howmany(bytes, MIB)));
    }
    return conversion_fail(conversion, key, "must be a size such as \"4gb\".");
}

static int add_limits(struct conversion *conversion)
{
    struct key_path key = KEY("hostRequirements", "cpus");
    const json_t *value = conversion_find(conversion, key);
    if (value) {
        OWNED_BUF text = {0};
        uint64_t cpus;
        bool is_text = conversion_expand(conversion, key, value, &text) == 0;
        /* To JSON Schema, 2.0 is an integer too. */
        const char *point = strchr(buf_string(&text), '.');
        if (point && point[1 + strspn(point + 1, "0")] == '\0')
            buf_truncate(&text, (size_t)(point - buf_string(&text)));
        if (!is_text || text_parse_u64(buf_string(&text), &cpus) < 0 || cpus > INT32_MAX)
            return conversion_fail(conversion, key, "must be a whole number.");
        if (conversion_set(conversion, "cpus", json_integer((json_int_t)cpus)) < 0)
            return -1;
    }
    if (add_size(conversion, KEY("hostRequirements", "memory"), "memory_mb") < 0)
        return -1;
    return add_size(conversion, KEY("hostRequirements", "storage"), "disk_mb");
}

/* An id may end in a tag or a digest. Early files have just the name. */
static bool is_feature(const char *id, const char *name)
{
    if (strncasecmp(id, FEATURES, strlen(FEATURES)) == 0)
        id += strlen(FEATURES);
    return strncasecmp(id, name, strlen(name)) == 0 && strchr(":@", id[strlen(name)]);
}

static int add_feature(struct conversion *conversion, const char *id, const json_t *options)
{
    struct key_path key = KEY("features", id);
    if (conversion_is_word(options, "false"))
        return 0;
    if (!is_feature(id, "docker-in-docker") && !is_feature(id, "docker-outside-of-docker"))
        return conversion_warn(conversion, key,
                               "is not installed. Put it in the image or in \"onCreateCommand\", "
                               "or use an image that `devcontainer build` has made.");
    if (conversion_set(conversion, "docker", json_true()) < 0)
        return -1;
    return conversion_warn(conversion, key,
                           "becomes \"docker\": true, a daemon of the sandbox's own.%s",
                           json_object_size(options) > 0 ? " Its options are left out." : "");
}

static int add_features(struct conversion *conversion)
{
    json_t *features;
    const char *id;
    json_t *options;
    if (conversion_find_object(conversion, KEY("features"), &features) < 0)
        return -1;
    json_object_foreach(features, id, options)
        if (add_feature(conversion, id, options) < 0)
            return -1;
    return 0;
}

int devcontainer_convert(struct span text, const struct devcontainer_project *project,
                         json_t *warnings, json_t **out_definition, struct err *err)
{
    CLEANUP(conversion_free)
    struct conversion conversion = {.project = project,
                                    .text = text,
                                    .definition = json_pack("{s:i}", "version", 1),
                                    .warnings = warnings,
                                    .err = err};
    if (jsonc_format.parse(text, &conversion.root, err) < 0)
        return err_wrap(err, "%s is not valid JSON", project->file_name);

    if (conversion_check_keys(&conversion) < 0 ||
        conversion_set(&conversion, "name", json_from_bytes(span_of_string(project->name))) < 0 ||
        add_workspace(&conversion) < 0 || copy(&conversion, KEY("name"), "description") < 0 ||
        add_image(&conversion) < 0 || copy(&conversion, KEY("containerUser"), "user") < 0 ||
        copy(&conversion, KEY("remoteUser"), "user") < 0 || add_env(&conversion) < 0 ||
        add_limits(&conversion) < 0 || add_features(&conversion) < 0 ||
        conversion_add_commands(&conversion) < 0)
        return -1;

    if (schema_check(schema_find("template.json"), &conversion.definition, 0, NULL, err) < 0)
        return err_wrap(err, "The template for %s", project->file_name);
    *out_definition = TAKE(conversion.definition);
    return 0;
}
