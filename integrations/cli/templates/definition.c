#include "integrations/cli/templates/definition.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/print.h"
#include "integrations/cli/templates/devcontainer.h"
#include "integrations/cli/templates/origin.h"
#include "integrations/cli/workspace/place.h"
#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/json/scan.h"
#include "runtime/json/schema.h"

#define FILE_MAX_BYTES (512 * KIB)
#define NAME_MAX_BYTES 63
#define DEVCONTAINER_FOLDER ".devcontainer"
#define DEVCONTAINER_FILE "devcontainer.json"

struct source {
    char path[PATH_MAX];
    char folder[PATH_MAX]; /* absolute */
    struct buf text;
};

static void source_free(struct source *source)
{
    buf_free(&source->text);
}

static bool try_file(struct source *source, const char *folder, const char *name)
{
    snprintf(source->path, sizeof(source->path), "%s/%s", folder, name);
    return access(source->path, F_OK) == 0;
}

/* The specification's three places, in its order. The last may hold several, to choose from. */
static int find_in_folder(struct source *source, const char *folder, struct err *err)
{
    if (try_file(source, folder, DEVCONTAINER_FOLDER "/" DEVCONTAINER_FILE) ||
        try_file(source, folder, "." DEVCONTAINER_FILE) ||
        try_file(source, folder, DEVCONTAINER_FILE))
        return 0;

    OWNED_DIR *listing =
        try_file(source, folder, DEVCONTAINER_FOLDER) ? opendir(source->path) : NULL;
    OWNED_BUF found = {0};
    size_t count = 0;
    for (const struct dirent *entry; listing && (entry = folder_next(listing));) {
        char name[PATH_MAX];
        snprintf(name, sizeof(name), DEVCONTAINER_FOLDER "/%s/" DEVCONTAINER_FILE, entry->d_name);
        if (try_file(source, folder, name))
            buf_printf(&found, "%s%s", count++ > 0 ? ", " : "", source->path);
    }
    if (count == 0)
        return err_set(err, ERR_NOT_FOUND,
                       "%s has no " DEVCONTAINER_FILE ". Name one, or a template's file.", folder);
    if (count > 1)
        return err_set(err, ERR_INVALID_ARGUMENT, "Name one of these: %s", buf_string(&found));
    snprintf(source->path, sizeof(source->path), "%s", buf_string(&found));
    return 0;
}

static int read_source(struct source *source, const char *path, struct err *err)
{
    struct stat status;
    snprintf(source->path, sizeof(source->path), "%s", path);
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
        find_in_folder(source, path, err) < 0)
        return -1;

    OWNED_FD fd = open(source->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fd_read_all(fd, FILE_MAX_BYTES, &source->text) < 0)
        return err_from_errno(err, "read %s", source->path);

    char folder[PATH_MAX];
    int length = (int)(basename(source->path) - source->path);
    snprintf(folder, sizeof(folder), "%.*s.", length, source->path);
    return realpath(folder, source->folder) ? 0 : err_from_errno(err, "find %s", folder);
}

static bool is_devcontainer(const struct source *source)
{
    const char *name = basename(source->path);
    return strcmp(name + (name[0] == '.'), DEVCONTAINER_FILE) == 0;
}

/* The folder that has .devcontainer, or else the file's own. */
static void find_project(const struct source *source, char out_path[static PATH_MAX])
{
    snprintf(out_path, PATH_MAX, "%s", source->folder);
    for (int up = 0; up < 2; up++) {
        bool is_it = strcmp(basename(out_path), DEVCONTAINER_FOLDER) == 0;
        if (place_go_up(out_path) && is_it)
            return;
    }
    snprintf(out_path, PATH_MAX, "%s", source->folder);
}

static void name_after(const char *folder, char out_name[static NAME_MAX_BYTES + 1])
{
    size_t length = 0;
    for (const char *at = basename(folder); *at && length < NAME_MAX_BYTES; at++) {
        if (isalnum((unsigned char)*at))
            out_name[length++] = *at;
        else if (length > 0 && out_name[length - 1] != '-')
            out_name[length++] = (char)(strchr("._", *at) ? *at : '-');
    }
    out_name[length] = '\0';
}

static int read_host_env(const struct arguments *arguments, json_t *env, struct err *err)
{
    for (size_t i = 0; i < arguments->flag_count; i++) {
        if (strcmp(arguments->flags[i].name, "env") != 0)
            continue;
        const char *given = arguments->flags[i].value;
        size_t length = strcspn(given, "=");
        const char *value = given[length] ? given + length + 1 : getenv(given);
        if (!value)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "--env %s: it is not set here. Give NAME=VALUE.", given);
        if (json_object_setn_new_nocheck(env, given, length,
                                         json_from_bytes(span_of_string(value))) < 0)
            return err_no_memory(err);
    }
    return 0;
}

static int choose_repository(struct devcontainer_project *project, const struct origin *origin,
                             const struct arguments *arguments, struct err *err)
{
    project->url = arguments_value(arguments, "repo");
    project->ref = arguments_value(arguments, "ref");
    if (!text_is_utf8(span_of_string(project->url)) || !text_is_utf8(span_of_string(project->ref)))
        return err_set(err, ERR_INVALID_ARGUMENT, "--repo and --ref must be UTF-8.");

    if (project->url && strcmp(project->url, "none") == 0) {
        project->url = NULL;
    } else if (!project->url && origin->url.length > 0) {
        project->url = buf_string(&origin->url);
        if (!project->ref && origin->ref.length > 0)
            project->ref = buf_string(&origin->ref);
        print_error("The project is cloned from %s, at %s. What you haven't pushed is not in it. "
                    "--repo and --ref choose another.",
                    project->url, project->ref ?: "its default branch");
    } else if (!project->url) {
        print_error("Warning: the project has no git remote that a sandbox could reach, so its "
                    "folder starts empty. Name one with --repo URL.");
    }
    if (project->ref && !project->url)
        return err_set(err, ERR_INVALID_ARGUMENT, "--ref needs a repository: add --repo URL.");
    return 0;
}

/* The file may be anyone's, and every owner can read what a build has copied. */
static int check_within(const struct source *source, const json_t *definition, const char *key,
                        const char *top, struct err *err)
{
    OWNED_BUF path = {0};
    char real[PATH_MAX];
    if (!json_has(definition, key))
        return 0;
    path_join(&path, source->folder, json_get_string(definition, key));
    if (path.failed)
        return err_no_memory(err);
    /* What isn't there is reported when it is read. */
    if (!realpath(buf_string(&path), real) || place_contains(top, real))
        return 0;
    return err_set(err, ERR_DENIED,
                   "%s: its %s leads to %s, outside the project. If you mean to send that, write a "
                   "template's file that names it.",
                   source->path, key, real);
}

static int load_devcontainer(const struct source *source, const struct arguments *arguments,
                             json_t **out_definition, struct err *err)
{
    char folder[PATH_MAX];
    char name[NAME_MAX_BYTES + 1];
    find_project(source, folder);
    name_after(folder, name);

    OWNED_ORIGIN origin = {0};
    OWNED_JSON *host_env = json_object();
    if (origin_find(&origin, folder, err) < 0 || read_host_env(arguments, host_env, err) < 0)
        return -1;
    const char *top = origin.top.length > 0 ? buf_string(&origin.top) : folder;
    struct devcontainer_project project = {
        .file_name = source->path,
        .name = arguments_value(arguments, "name") ?: name,
        .repository = basename(top),
        .inner = buf_string(&origin.inner),
        .host_env = host_env,
    };
    if (!project.name[0])
        return err_set(err, ERR_INVALID_ARGUMENT, "Give the template a name: --name NAME");

    OWNED_JSON *warnings = json_array();
    if (choose_repository(&project, &origin, arguments, err) < 0 ||
        devcontainer_convert(buf_span(&source->text), &project, warnings, out_definition, err) <
            0 ||
        check_within(source, *out_definition, "dockerfile", top, err) < 0 ||
        check_within(source, *out_definition, "context", top, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(warnings); i++)
        print_error("Warning: %s", json_string_value(json_array_get(warnings, i)));
    return 0;
}

static int refuse_key(const struct source *source, const char *key, const char *why,
                      struct err *err)
{
    return err_set(err, ERR_INVALID_ARGUMENT, "%s, line %u: \"%s\" %s", source->path,
                   json_scan_line_of(buf_span(&source->text), &key, 1), key, why);
}

static int load_template(const struct source *source, const struct arguments *arguments,
                         json_t **out_definition, struct err *err)
{
    static const char *const flags[] = {"name", "secret", "print", "policy", "url", NULL};
    static const char *const build_keys[] = {"context", "build_args", "build_target"};
    const char *stray = arguments_find_stray(arguments, flags);
    if (stray)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "--%s is for a " DEVCONTAINER_FILE ". A template's file says that itself.",
                       stray);

    if (strstr(basename(source->path), "Dockerfile") && !strstr(source->path, ".json"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s is no template. Name it in one, as in {\"name\": \"app\", "
                       "\"dockerfile\": \"Dockerfile\"}.",
                       source->path);

    OWNED_JSON *definition = NULL;
    if (schema_load_file(schema_find("template.json"), buf_span(&source->text), source->path,
                         &definition, err) < 0)
        return -1;
    bool has_dockerfile = json_has(definition, "dockerfile");
    if (has_dockerfile && json_has(definition, "image"))
        return refuse_key(source, "image", "doesn't go with \"dockerfile\". Keep one.", err);
    for (size_t i = 0; i < ARRAY_LENGTH(build_keys); i++)
        if (!has_dockerfile && json_has(definition, build_keys[i]))
            return refuse_key(source, build_keys[i], "needs a \"dockerfile\".", err);
    *out_definition = TAKE(definition);
    return 0;
}

static int apply_flags(json_t **definition, const struct arguments *arguments, struct err *err)
{
    int status = 0;
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct given_flag *flag = &arguments->flags[i];
        OWNED_JSON *value = json_from_bytes(span_of_string(flag->value));
        if (strcmp(flag->name, "name") == 0)
            status |= json_object_set(*definition, "name", value);
        if (strcmp(flag->name, "secret") != 0)
            continue;
        if (!json_has(*definition, "secrets"))
            status |= json_object_set_new(*definition, "secrets", json_array());
        status |= json_array_append(json_object_get(*definition, "secrets"), value);
    }
    if (status < 0)
        return err_no_memory(err);
    return schema_check(schema_find("template.json"), definition, 0, NULL, err);
}

int definition_load(const char *path, const struct arguments *arguments, json_t **out_definition,
                    char out_folder[static PATH_MAX], struct err *err)
{
    CLEANUP(source_free) struct source source = {0};
    OWNED_JSON *definition = NULL;
    if (read_source(&source, path, err) < 0 ||
        (is_devcontainer(&source) ? load_devcontainer : load_template)(&source, arguments,
                                                                       &definition, err) < 0 ||
        apply_flags(&definition, arguments, err) < 0)
        return -1;
    memcpy(out_folder, source.folder, PATH_MAX);
    *out_definition = TAKE(definition);
    return 0;
}
