/* held_learn(): what one project's git config and links make the host run. */
#include <fnmatch.h>
#include <stdio.h>

#include "integrations/cli/workspace/git.h"
#include "integrations/cli/workspace/held.h"
#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/repository.h"
#include "runtime/base/fd.h"

/* The keys of git's config whose values are command lines. */
static const char *const command_keys[] = {
    "core.fsmonitor", "core.editor",        "core.pager",     "core.sshcommand", "core.askpass",
    "filter.*",       "diff.external",      "diff.*.command", "diff.*.textconv", "merge.*.driver",
    "hook.*.command", "credential*.helper", "gpg*.program",   "sequence.editor", "pager.*",
};

static void follow_value(struct held *held, const char *root, const char *start, const char *value,
                         const char *reason)
{
    const char *home = getenv("HOME");
    if (home && strncmp(value, "~/", 2) == 0)
        held_follow(held, root, home, value + 2, reason);
    else if (value[0] != '\0')
        held_follow(held, root, start, value, reason);
}

/* A hook is often a link to a script that is checked in. */
static void learn_hooks(struct held *held, const char *root, const char *start, const char *path)
{
    OWNED_BUF folder = {0};
    follow_value(held, root, start, path, HELD_GIT_HOOK);
    if (strncmp(path, "~/", 2) == 0)
        buf_printf(&folder, "%s%s", getenv("HOME") ?: "", path + 1);
    else
        buf_printf(&folder, "%s/%s", path[0] == '/' ? "" : start, path);
    OWNED_DIR *listing = opendir(buf_string(&folder));
    for (const struct dirent *entry; listing && (entry = folder_next(listing));)
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            held_follow(held, root, buf_string(&folder), entry->d_name, HELD_GIT_HOOK);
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
            follow_value(held, root, top, word, HELD_GIT_RUNS);
    }
}

/* `origin` is the file that has the setting, which is "KEY\nVALUE". */
static void learn_setting(struct held *held, const char *root, const char *top, const char *origin,
                          char *setting)
{
    const char *key = strsep(&setting, "\n");
    held_follow(held, root, top, origin, HELD_GIT_CONFIG);
    if (!setting || setting[0] == '\0')
        return;

    if (strcmp(key, "core.hookspath") == 0) {
        learn_hooks(held, root, top, setting);
    } else if (strcmp(key, "core.excludesfile") == 0) {
        follow_value(held, root, top, setting, HELD_GIT_CONFIG);
    } else if (fnmatch("include*.path", key, 0) == 0) {
        OWNED_BUF folder = {0};
        buf_printf(&folder, "%s/%s", origin[0] == '/' ? "" : top, origin);
        if (!folder.failed && place_go_up((char *)folder.data))
            follow_value(held, root, buf_string(&folder), setting, HELD_GIT_CONFIG);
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
    held_follow(held, root, buf_string(&git_folder), ".", HELD_GIT_FOLDER);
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
    OWNED_BUF withheld = {0};
    project_list_withheld(project, &withheld);
    for_each_path(path, buf_span(&withheld)) {
        const char *reason = held_reason(held, path);
        if (reason)
            held_follow(held, root, root, path, reason);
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
                held_follow(held, root, root, files[i].path, reason);
            }
        }
    }
    return !is_followed || withheld.failed || held->places.failed ? err_no_memory(err) : 0;
}
