#include "integrations/cli/workspace/place.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/path.h"

void place_close(struct place *place)
{
    project_free(&place->project);
}

bool place_go_up(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash || strcmp(path, "/") == 0)
        return false;
    slash[slash == path ? 1 : 0] = '\0';
    return true;
}

/* ERR_NOT_FOUND if `folder` has no sandbox, or not the one that is asked for. */
static int probe(const struct place *place, const char *folder, struct err *err)
{
    char key[33];
    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (project_key_of(folder, key, err) < 0 ||
        daemon_hello("workspace", place->target.policy, &hello, err) < 0)
        return -1;
    if (json_object_set_new(hello, "key", json_string(key)) < 0 ||
        json_object_set_new(hello, "probe", json_true()) < 0 ||
        (place->sandbox &&
         json_object_set_new(hello, "sandbox", json_from_bytes(span_of_string(place->sandbox))) <
             0))
        return err_no_memory(err);
    return daemon_open(&place->daemon, hello, 0, &connection, err);
}

/* Where the named sandbox's project was, if that was on this machine and is there no more. */
static bool find_former(struct place *place, char out_path[static PATH_MAX])
{
    struct err ignored;
    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (!place->sandbox || daemon_hello("workspace", place->target.policy, &hello, &ignored) < 0 ||
        json_object_set_new(hello, "locate", json_from_bytes(span_of_string(place->sandbox))) < 0 ||
        daemon_open(&place->daemon, hello, 0, &connection, &ignored) < 0)
        return false;
    snprintf(out_path, PATH_MAX, "%s", json_get_string(connection.answer, "path") ?: "");
    return access(out_path, F_OK) < 0 && errno == ENOENT &&
           project_key_of(out_path, place->former_key, &ignored) == 0 &&
           strcmp(place->former_key, json_get_string(connection.answer, "key") ?: "") == 0;
}

static int explain_absence(struct place *place, const char *folder, bool went_up, struct err *err)
{
    char former[PATH_MAX];
    const char *others = went_up ? " or a folder above it" : "";
    if (find_former(place, former))
        return err_set(err, ERR_NOT_FOUND,
                       "Sandbox \"%s\" worked on %s, which is gone. If you have moved that, name "
                       "its new place with --workspace DIR.",
                       place->sandbox, former);
    if (place->sandbox)
        return err_set(err, ERR_NOT_FOUND, "No sandbox \"%s\" works on %s%s. See: paddock ls",
                       place->sandbox, folder, others);
    return err_set(err, ERR_NOT_FOUND,
                   "No sandbox works on %s%s. An agent gets one through `paddock mcp --workspace "
                   "DIR`.\nName another project with --workspace DIR, a remote Paddock with --url "
                   "URL, or the sandbox of a project that has moved with --sandbox NAME.",
                   folder, others);
}

static int open_project(struct place *place, const char *folder, struct err *err)
{
    if (project_open(&(struct project_options){.folder = folder}, &place->project, err) < 0)
        return -1;
    place->target.key = project_key(place->project);
    return 0;
}

static int find_named(struct place *place, const char *named, struct err *err)
{
    if (open_project(place, named, err) < 0)
        return -1;
    const char *folder = project_path(place->project);
    if (probe(place, folder, err) == 0)
        return 0;
    if (err->code != ERR_NOT_FOUND)
        return -1;

    char former[PATH_MAX];
    if (!find_former(place, former))
        return explain_absence(place, folder, false, err);
    place->target.key = place->former_key;
    return 0;
}

static int find_nearest(struct place *place, struct err *err)
{
    char start[PATH_MAX];
    char folder[PATH_MAX];
    if (!getcwd(start, sizeof(start)))
        return err_from_errno(err, "find the current folder");
    memcpy(folder, start, strlen(start) + 1);
    do {
        if (probe(place, folder, err) == 0)
            return open_project(place, folder, err);
        if (err->code != ERR_NOT_FOUND)
            return -1;
    } while (place_go_up(folder));
    return explain_absence(place, start, true, err);
}

int place_find(const struct arguments *arguments, struct place *place, struct err *err)
{
    place->sandbox = arguments_value(arguments, "sandbox");
    place->target.daemon = &place->daemon;
    place->target.policy = arguments_value(arguments, "policy");
    if (daemon_choose_any(arguments_value(arguments, "url"), &place->daemon, err) < 0)
        return -1;
    const char *named = arguments_value(arguments, "workspace");
    return named ? find_named(place, named, err) : find_nearest(place, err);
}

bool place_contains(const char *folder, const char *path)
{
    return folder[0] == '\0' || path_is_within(path, folder);
}

/* A shell's $PWD may reach the project through a link. Returns what follows that, or NULL. */
static const char *skip_other_name(const char *root, char *path)
{
    for (char *end = path; *end;) {
        char real[PATH_MAX];
        end += 1 + strcspn(end + 1, "/");
        char next = *end;
        *end = '\0';
        bool is_root = realpath(path, real) && strcmp(real, root) == 0;
        *end = next;
        if (is_root)
            return end;
    }
    return NULL;
}

int place_add_path_from(const char *root, const char *start, const char *operand,
                        struct buf *out_paths, struct err *err)
{
    if (operand[0] == '\0')
        return err_set(err, ERR_INVALID_ARGUMENT, "A path is empty. For all files, name none.");
    OWNED_BUF path = {0};
    /* By the names alone, since a link at the end is itself what is meant. */
    path_append(&path, span_of_string(operand[0] == '/' ? "" : start));
    path_append(&path, span_of_string(operand));
    if (path.failed)
        return err_no_memory(err);

    const char *rest = NULL;
    if (place_contains(root, buf_string(&path)))
        rest = buf_string(&path) + strlen(root);
    else if (path.length > 0)
        rest = skip_other_name(root, (char *)path.data);
    if (!rest)
        return err_set(err, ERR_INVALID_ARGUMENT, "%s is outside the project, %s.", operand, root);
    rest += rest[0] == '/';
    buf_append(out_paths, rest, strlen(rest) + 1);
    return out_paths->failed ? err_no_memory(err) : 0;
}

int place_add_operands(const struct place *place, const struct arguments *arguments,
                       struct buf *out_paths, struct err *err)
{
    char current[PATH_MAX];
    const char *root = project_path(place->project);
    const char *start =
        getcwd(current, sizeof(current)) && place_contains(root, current) ? current : root;
    for (size_t i = 0; i < arguments->operand_count; i++)
        if (place_add_path_from(root, start, arguments->operands[i], out_paths, err) < 0)
            return -1;
    return 0;
}
