#include "integrations/cli/workspace/toolchains.h"

#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/workspace/toolchain.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"

struct toolchains {
    struct toolchain list[TOOLCHAINS_MAX];
    size_t count;
    json_t *warnings;
};

void toolchains_free(struct toolchains **toolchains)
{
    if (*toolchains)
        json_decref((*toolchains)->warnings);
    free(TAKE(*toolchains));
}

static bool holds(const char *folder, const char *path)
{
    return strcmp(folder, "/") == 0 || path_is_within(path, folder);
}

static bool holds_home(const char *folder, const char *home)
{
    char real[PATH_MAX];
    return home && realpath(home, real) && holds(folder, real);
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool fits_in_path_variable(const char *path)
{
    for (const char *at = path; *at; at++)
        if (*at == ':' || (unsigned char)*at < ' ' || *at == '\x7f')
            return false;
    return text_is_utf8(span_of_string(path));
}

/* Why it can't be offered, or NULL. */
static const char *find_objection(const struct toolchain *toolchain, const char *project_path)
{
    static const char *const reserved[] = {"/proc", "/sys", "/dev", "/workspace"};
    char real[PATH_MAX];
    if (!realpath(toolchain->path, real) || !is_folder(real))
        return "it is not a folder";

    const struct passwd *user = getpwuid(getuid());
    if (holds_home(real, getenv("HOME")) || holds_home(real, user ? user->pw_dir : NULL) ||
        holds(real, "/home") || (holds("/home", real) && !strchr(real + strlen("/home/"), '/')))
        return "it is a home folder, or holds one";
    if (holds(real, project_path))
        return "it holds the project";
    if (toolchain_name_is_secret(basename(real), true))
        return "it is a folder for credentials";
    for (size_t i = 0; i < ARRAY_LENGTH(reserved); i++)
        if (holds(reserved[i], toolchain->path))
            return "a sandbox has something else at that path";
    if (!fits_in_path_variable(toolchain->bin))
        return "its path has a colon, a control character or invalid UTF-8";
    return NULL;
}

static const struct toolchain *find_overlap(const struct toolchains *self, const char *path)
{
    for (size_t i = 0; i < self->count; i++)
        if (holds(self->list[i].path, path) || holds(path, self->list[i].path))
            return &self->list[i];
    return NULL;
}

static int resolve(const char *named, struct toolchain *out, struct err *err)
{
    char real[PATH_MAX];
    OWNED_BUF path = {0};
    /* A client's config goes through no shell. */
    bool is_from_home = holds("~", named) && getenv("HOME");
    buf_printf(&path, "%s%s", is_from_home ? getenv("HOME") : "", named + is_from_home);
    if (!realpath(buf_string(&path), real))
        return err_from_errno(err, "--toolchain %s", named);
    if (snprintf(out->bin, sizeof(out->bin), "%s/bin", real) >= (int)sizeof(out->bin))
        return err_set(err, ERR_INVALID_ARGUMENT, "--toolchain %s: its path is too long.", named);

    memcpy(out->path, real, strlen(real) + 1);
    if (!is_folder(out->bin))
        memcpy(out->bin, out->path, sizeof(out->bin));
    return 0;
}

static int add_named(struct toolchains *self, const char *named, const char *project_path,
                     struct err *err)
{
    struct toolchain toolchain = {0};
    if (resolve(named, &toolchain, err) < 0)
        return -1;
    const char *objection = find_objection(&toolchain, project_path);
    if (objection)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "--toolchain %s is refused, since %s. Name the folder of one toolchain, "
                       "such as ~/sdk/go1.22.",
                       named, objection);

    const struct toolchain *other = find_overlap(self, toolchain.path);
    if (other && strcmp(other->path, toolchain.path) == 0)
        return 0;
    if (other)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The toolchains %s and %s lie one inside the other. Name only one.",
                       other->path, toolchain.path);
    if (self->count == TOOLCHAINS_MAX)
        return err_set(err, ERR_LIMIT, "There can be at most %d toolchains.", TOOLCHAINS_MAX);
    self->list[self->count++] = toolchain;
    return 0;
}

static void warn_of_lack(json_t *warnings, const struct toolchain *toolchain, const char *why)
{
    OWNED_BUF text = {0};
    buf_printf(&text, "The user's toolchain %s is not in the sandbox: %s", toolchain->path, why);
    json_array_append_new(warnings, json_from_bytes(buf_span(&text)));
}

static void add_found(struct toolchains *self, const char *project_path)
{
    const char *home = getenv("HOME");
    struct toolchain found[TOOLCHAINS_MAX];
    if (!home || home[0] != '/')
        return;
    size_t count =
        toolchain_search(project_path, home, found, TOOLCHAINS_MAX - self->count, self->warnings);
    for (size_t i = 0; i < count; i++) {
        const char *objection = find_objection(&found[i], project_path);
        if (objection)
            warn_of_lack(self->warnings, &found[i], objection);
        else if (!find_overlap(self, found[i].path))
            self->list[self->count++] = found[i];
    }
}

int toolchains_find(const char *project_path, const char *const *named, bool finds_others,
                    struct toolchains **out_toolchains, struct err *err)
{
    CLEANUP(toolchains_free) struct toolchains *self = calloc(1, sizeof(*self));
    if (!self || !(self->warnings = json_array()))
        return err_no_memory(err);
    for (; named && *named; named++)
        if (add_named(self, *named, project_path, err) < 0)
            return -1;
    if (finds_others)
        add_found(self, project_path);
    *out_toolchains = TAKE(self);
    return 0;
}

static json_t *name_of(const struct toolchain *toolchain)
{
    return toolchain->language ? json_sprintf("%s %s in %s", toolchain->language,
                                              toolchain->version, toolchain->path)
                               : json_string(toolchain->path);
}

json_t *toolchains_list_missing(const struct toolchains *toolchains, const json_t *had)
{
    json_t *missing = json_array();
    for (size_t i = 0; i < toolchains->count; i++) {
        OWNED_JSON *name = name_of(&toolchains->list[i]);
        if (json_find_element(had, name) < 0)
            json_array_append(missing, name);
    }
    return missing;
}

static void describe(const struct toolchain *toolchain, json_t *answer)
{
    json_array_append_new(json_object_get(answer, "volumes"),
                          json_pack("{ss ss sb}", "name", toolchain->volume, "path",
                                    toolchain->path, "read_only", true));
    json_array_append_new(json_object_get(answer, "path"), json_string(toolchain->bin));
    json_array_append_new(json_object_get(answer, "toolchains"), name_of(toolchain));

    /* `npm install -g` would write beside node. pip finds another place by itself. */
    if (toolchain->language && strcmp(toolchain->language, "node") == 0)
        json_object_set_new(json_object_get(answer, "env"), "npm_config_prefix",
                            json_string("/usr/local"));
}

int toolchains_offer(struct toolchains *toolchains, const struct link_target *target,
                     json_t *answer, struct err *err)
{
    json_t *warnings = json_object_get(answer, "warnings");
    json_t *members = json_pack("{s[] s[] s{} s[]}", "volumes", "path", "env", "toolchains");
    if (json_object_update_new(answer, members) < 0)
        return err_no_memory(err);
    json_array_extend(warnings, toolchains->warnings);

    struct err why;
    struct toolchain list[TOOLCHAINS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < toolchains->count; i++) {
        list[count] = toolchains->list[i];
        if (toolchain_name_volume(&list[count], target, &why) < 0)
            warn_of_lack(warnings, &list[count], why.message);
        else
            count++;
    }
    if (count == 0)
        return 0;

    unsigned whole = toolchain_find_copies(list, count, target);
    if (whole != (1U << count) - 1)
        toolchain_prune(list, count, target);
    for (size_t i = 0; i < count; i++) {
        if (whole & (1U << i) || toolchain_copy(&list[i], target, &why) == 0)
            describe(&list[i], answer);
        else
            warn_of_lack(warnings, &list[i], why.message);
    }
    return 0;
}
