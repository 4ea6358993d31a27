#include "integrations/cli/workspace/held.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "integrations/cli/workspace/git.h"
#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/repository.h"
#include "runtime/base/fd.h"

#define LINKS_MAX 40 /* as in the kernel */

#define GIT_HOOK "a git hook"
#define GIT_CONFIG "git's config"
#define GIT_FOLDER "part of a git folder"
#define GIT_RUNS "git's config runs it"
#define ON_ENTERING "a shell runs it on entering the folder"
#define EDITOR "an editor's tasks or settings"
#define AGENT "an agent's or MCP config"

/* All below a folder of such a name is held too, and so is a link in its place. */
static const struct {
    const char *pattern;
    const char *reason;
} names[] = {
    {".git", GIT_FOLDER},
    {"git~1", GIT_FOLDER}, /* its short name on a Windows drive */
    {".gitconfig", GIT_CONFIG},
    {".gitmodules", GIT_CONFIG},
    {".lfsconfig", GIT_CONFIG},
    {".githooks", GIT_HOOK},
    {".husky", GIT_HOOK},
    {".huskyrc*", GIT_HOOK},
    {".lefthook*", GIT_HOOK},
    {"lefthook.*", GIT_HOOK},
    {"lefthook-local.*", GIT_HOOK},
    {".pre-commit-config.y*ml", GIT_HOOK},
    {".hg", "Mercurial's hooks or config"},
    {".jj", "Jujutsu's config"},
    {".envrc", ON_ENTERING},
    {".envrc.local", ON_ENTERING},
    {".direnv", ON_ENTERING},
    {".mise", ON_ENTERING},
    {".mise.*toml", ON_ENTERING},
    {"mise.*toml", ON_ENTERING},
    {".vscode", EDITOR},
    {"*.code-workspace", EDITOR},
    {".idea", EDITOR},
    {".run", EDITOR},
    {".zed", EDITOR},
    {".helix", EDITOR},
    {".exrc", EDITOR},
    {".nvimrc", EDITOR},
    {".nvim.lua", EDITOR},
    {".lazy.lua", EDITOR},
    {".dir-locals*.el", EDITOR},
    {".devcontainer", "a dev container's config"},
    {".devcontainer.json", "a dev container's config"},
    {".mcp.json", AGENT},
    {".claude", AGENT},
    {".claude.json", AGENT},
    {".cursor", AGENT},
    {".codex", AGENT},
    {".gemini", AGENT},
    {".opencode", AGENT},
    {"opencode.json", AGENT},
    {"opencode.jsonc", AGENT},
    {".windsurf", AGENT},
    {".continue", AGENT},
    {".roo", AGENT},
    {".kiro", AGENT},
};

/* The keys of git's config whose values are command lines. */
static const char *const command_keys[] = {
    "core.fsmonitor", "core.editor",        "core.pager",     "core.sshcommand", "core.askpass",
    "filter.*",       "diff.external",      "diff.*.command", "diff.*.textconv", "merge.*.driver",
    "hook.*.command", "credential*.helper", "gpg*.program",   "sequence.editor", "pager.*",
};

struct held_place {
    char *path;
    const char *reason;
};

#define for_each_place(place, held)                                           \
    for (struct held_place *place = (struct held_place *)(held)->places.data; \
         place && (uint8_t *)place < (held)->places.data + (held)->places.length; place++)

void held_free(struct held *held)
{
    for_each_place(place, held) free(place->path);
    buf_free(&held->places);
}

static const char *reason_of_name(const char *path)
{
    for (const char *part = path; *part; part += strspn(part, "/")) {
        /* A Windows drive drops dots and spaces at the end. */
        char name[SYNC_PATH_MAX];
        size_t length = strcspn(part, "/");
        size_t kept = length;
        while (kept > 0 && (part[kept - 1] == '.' || part[kept - 1] == ' '))
            kept--;
        snprintf(name, sizeof(name), "%.*s", (int)kept, part);
        part += length;

        if (strcasecmp(name, ".git") == 0 && strncasecmp(part, "/hooks", strlen("/hooks")) == 0)
            return GIT_HOOK;
        if (strcasecmp(name, ".git") == 0 && strcasecmp(part, "/config") == 0)
            return GIT_CONFIG;
        /* With it, git takes any folder for a repository, and obeys the "config" there. */
        if (strcmp(name, "HEAD") == 0 && *part == '\0')
            return GIT_FOLDER;
        for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
            if (fnmatch(names[i].pattern, name, FNM_CASEFOLD) == 0)
                return names[i].reason;
    }
    return NULL;
}

static bool contains_in_any_case(const char *folder, const char *path)
{
    size_t length = strlen(folder);
    return strncasecmp(folder, path, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

const char *held_reason(const struct held *held, const char *path)
{
    /* A link in the place of a parent would lead elsewhere. Of the top, only its own files count.
     */
    const char *reason = reason_of_name(path);
    for_each_place(place, held) if (!reason && (place->path[0] == '\0'
                                                    ? !strchr(path, '/')
                                                    : contains_in_any_case(place->path, path) ||
                                                          contains_in_any_case(path, place->path)))
        reason = place->reason;
    return reason;
}

static void add_place(struct held *held, const char *root, const char *absolute, const char *reason)
{
    if (!held || !place_contains(root, absolute))
        return;
    const char *path = absolute + strlen(root);
    struct held_place place = {strdup(path + (path[0] == '/')), reason};
    held->places.failed |= !place.path;
    buf_append(&held->places, &place, sizeof(place));
    if (held->places.failed)
        free(place.path);
}

/*
 * Resolves `path` from the folder `start` like realpath(), but it need not exist. Each link on the
 * way is added to `held`, which may be NULL, and so is the end. Returns whether that is in `root`.
 */
static bool follow(struct held *held, const char *root, const char *start, const char *path,
                   const char *reason)
{
    OWNED_BUF done = {0};
    OWNED_BUF rest = {0};
    buf_printf(&rest, "%s/%s", path[0] == '/' ? "" : start, path);
    for (int links = 0; rest.length > 0 && links <= LINKS_MAX;) {
        char target[PATH_MAX];
        struct span part = span_of(rest.data, strcspn(buf_string(&rest), "/"));
        size_t parent_length = done.length;
        ssize_t length = -1;
        if (span_equal(part, span_of_string(".."))) {
            const char *slash = strrchr(buf_string(&done), '/');
            buf_truncate(&done, slash ? (size_t)(slash - buf_string(&done)) : 0);
        } else if (part.length > 0 && !span_equal(part, span_of_string("."))) {
            buf_append_byte(&done, '/');
            buf_append_span(&done, part);
            length = readlink(buf_string(&done), target, sizeof(target));
        }
        buf_consume(&rest, MIN(part.length + 1, rest.length));
        if (length <= 0)
            continue;

        links++;
        add_place(held, root, buf_string(&done), reason);
        buf_truncate(&done, target[0] == '/' ? 0 : parent_length);
        OWNED_BUF old = rest;
        rest = (struct buf){.failed = old.failed};
        buf_printf(&rest, "%.*s/%s", (int)length, target, buf_string(&old));
    }
    if (held)
        held->places.failed |= done.failed || rest.failed;
    add_place(held, root, buf_string(&done), reason);
    return !done.failed && !rest.failed && rest.length == 0 &&
           place_contains(root, buf_string(&done));
}

bool held_link_leaves(const char *root, const char *path, const char *target)
{
    /* After a name, ".." depends on what that name is, which a later apply could change. */
    size_t depth = 0;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        depth++;
    for (const char *part = target; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 0)
            return true;
        if (length == 2 && strncmp(part, "..", 2) == 0) {
            if (depth-- == 0)
                return true;
        } else if (length > 1 || part[0] != '.') {
            depth = 0;
        }
        part += length;
    }

    OWNED_BUF start = {0};
    const char *slash = strrchr(path, '/');
    buf_printf(&start, "%s/%.*s", root, slash ? (int)(slash - path) : 0, path);
    return start.failed || !follow(NULL, root, buf_string(&start), target, NULL);
}

static void follow_value(struct held *held, const char *root, const char *start, const char *value,
                         const char *reason)
{
    const char *home = getenv("HOME");
    if (home && strncmp(value, "~/", 2) == 0)
        follow(held, root, home, value + 2, reason);
    else if (value[0] != '\0')
        follow(held, root, start, value, reason);
}

/* A hook is often a link to a script that is checked in. */
static void learn_hooks(struct held *held, const char *root, const char *start, const char *path)
{
    OWNED_BUF folder = {0};
    follow_value(held, root, start, path, GIT_HOOK);
    if (strncmp(path, "~/", 2) == 0)
        buf_printf(&folder, "%s%s", getenv("HOME") ?: "", path + 1);
    else
        buf_printf(&folder, "%s/%s", path[0] == '/' ? "" : start, path);
    OWNED_DIR *listing = opendir(buf_string(&folder));
    for (const struct dirent *entry; listing && (entry = folder_next(listing));)
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            follow(held, root, buf_string(&folder), entry->d_name, GIT_HOOK);
}

static void learn_command(struct held *held, const char *root, const char *top, char *command)
{
    for (const char *word; (word = strsep(&command, " \t\n\"'!;&|=()"));) {
        char path[PATH_MAX];
        struct stat status;
        bool exists = snprintf(path, sizeof(path), "%s/%s", word[0] == '/' ? "" : top, word) <
                          (int)sizeof(path) &&
                      stat(path, &status) == 0;
        if (exists ? !S_ISDIR(status.st_mode) : strchr(word, '/') != NULL)
            follow_value(held, root, top, word, GIT_RUNS);
    }
}

/* `origin` is the file that has the setting, which is "KEY\nVALUE". */
static void learn_setting(struct held *held, const char *root, const char *top, const char *origin,
                          char *setting)
{
    const char *key = strsep(&setting, "\n");
    follow(held, root, top, origin, GIT_CONFIG);
    if (!setting || setting[0] == '\0')
        return;

    if (strcmp(key, "core.hookspath") == 0) {
        learn_hooks(held, root, top, setting);
    } else if (fnmatch("include*.path", key, 0) == 0) {
        OWNED_BUF folder = {0};
        buf_printf(&folder, "%s/%s", origin[0] == '/' ? "" : top, origin);
        if (!folder.failed && place_go_up((char *)folder.data))
            follow_value(held, root, buf_string(&folder), setting, GIT_CONFIG);
    } else {
        for (size_t i = 0; i < ARRAY_LENGTH(command_keys); i++)
            if (fnmatch(command_keys[i], key, 0) == 0)
                learn_command(held, root, top, setting);
    }
}

/* `folder` may be anywhere in a work tree, or in none. */
static int learn_repository(struct held *held, const char *root, const char *folder,
                            struct err *err)
{
    OWNED_BUF lines = {0};
    int code = git_run(folder, ARGV("rev-parse", "--show-cdup", "--git-common-dir"),
                       span_of_string(""), 128, &lines, err);
    if (code < 0 && err->code != ERR_UNSUPPORTED)
        return -1;

    char *common = (char *)lines.data;
    const char *up = strsep(&common, "\n");
    OWNED_BUF top = {0};
    OWNED_BUF git_folder = {0};
    buf_printf(&top, "%s/%s", folder, code == 0 && up ? up : "");
    if (code == 0 && common && *common)
        buf_printf(&git_folder, "%s/%.*s", common[0] == '/' ? "" : folder, (int)strlen(common) - 1,
                   common);
    else
        buf_printf(&git_folder, "%s/.git", folder);
    learn_hooks(held, root, buf_string(&git_folder), "hooks");
    follow(held, root, buf_string(&git_folder), ".", GIT_FOLDER);
    if (code < 0)
        return 0;

    OWNED_BUF settings = {0};
    if (git_run(buf_string(&top), ARGV("config", "--list", "--includes", "--show-origin", "-z"),
                span_of_string(""), 0, &settings, err) < 0)
        return err_wrap(err, "find out which files git would run in %s", folder);
    for (size_t at = 0; at < settings.length;) {
        const char *origin = (char *)settings.data + at;
        at = MIN(at + strlen(origin) + 1, settings.length);
        char *setting = (char *)settings.data + at;
        at += strlen(setting) + 1;
        if (span_starts_with(span_of_string(origin), "file:"))
            learn_setting(held, root, buf_string(&top), origin + strlen("file:"), setting);
    }
    return top.failed || git_folder.failed ? err_no_memory(err) : 0;
}

int held_learn(struct held *held, struct project *project, struct err *err)
{
    const char *root = project_path(project);
    size_t count;
    struct repository *const *repositories = project_repositories(project, &count);
    if (learn_repository(held, root, root, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        OWNED_BUF folder = {0};
        const char *below = repository_folder(repositories[i]);
        buf_printf(&folder, "%s/%s", root, below);
        if (below[0] != '\0' && learn_repository(held, root, buf_string(&folder), err) < 0)
            return -1;
    }

    /* An ignored link, such as a private .envrc, can lead to a file that is not ignored. */
    OWNED_JSON *left_out = project_left_out(project);
    for (size_t i = 0; i < json_array_size(left_out); i++) {
        const char *path = json_string_value(json_array_get(left_out, i));
        const char *reason = path ? held_reason(held, path) : NULL;
        if (reason)
            follow(held, root, root, path, reason);
    }

    /* A link may lead to a folder that has more links. */
    const struct project_file *files = project_files(project, &count);
    OWNED bool *is_followed = calloc(count + 1, sizeof(*is_followed));
    for (size_t known = SIZE_MAX; is_followed && known != held->places.length;) {
        known = held->places.length;
        for (size_t i = 0; i < count; i++) {
            const char *reason = files[i].kind == SYNC_LINK && !is_followed[i]
                                     ? held_reason(held, files[i].path)
                                     : NULL;
            if (reason) {
                is_followed[i] = true;
                follow(held, root, root, files[i].path, reason);
            }
        }
    }
    return !is_followed || held->places.failed ? err_no_memory(err) : 0;
}
