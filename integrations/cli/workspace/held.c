#include "integrations/cli/workspace/held.h"

#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "integrations/cli/workspace/place.h"
#include "runtime/sync/ignore.h"

#define LINKS_MAX 40 /* as in the kernel */

#define ON_ENTERING "a shell runs it on entering the folder"
#define EDITOR "an editor's tasks or settings"
#define AGENT "an agent's or MCP config"

/* All below a folder of such a name is held too, and so is a link in its place. */
static const struct {
    const char *pattern;
    const char *reason;
} names[] = {
    {".git", HELD_GIT_FOLDER},
    {"git~1", HELD_GIT_FOLDER}, /* its short name on a Windows drive */
    {".gitconfig", HELD_GIT_CONFIG},
    {".gitmodules", HELD_GIT_CONFIG},
    {".lfsconfig", HELD_GIT_CONFIG},
    {".githooks", HELD_GIT_HOOK},
    {".husky", HELD_GIT_HOOK},
    {".huskyrc*", HELD_GIT_HOOK},
    {".lefthook*", HELD_GIT_HOOK},
    {"lefthook.*", HELD_GIT_HOOK},
    {"lefthook-local.*", HELD_GIT_HOOK},
    {".pre-commit-config.y*ml", HELD_GIT_HOOK},
    {".hg", "Mercurial's hooks or config"},
    {".jj", "Jujutsu's config"},
    {".envrc", ON_ENTERING},
    {".envrc.local", ON_ENTERING},
    {".direnv", ON_ENTERING},
    {".mise", ON_ENTERING},
    {".mise.*toml", ON_ENTERING},
    {"mise.*toml", ON_ENTERING},
    {"mise", ON_ENTERING},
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
    {".kilocode", AGENT},
    {".amazonq", AGENT},
    {".qwen", AGENT},
    {".aider.conf.yml", AGENT},
};

struct held_place {
    char *path;
    const char *reason;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `place` makes a declaration
#define for_each_place(place, held)                                           \
    for (struct held_place *place = (struct held_place *)(held)->places.data; \
         place && (uint8_t *)place < (held)->places.data + (held)->places.length; place++)
// NOLINTEND(bugprone-macro-parentheses)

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
            return HELD_GIT_HOOK;
        if (strcasecmp(name, ".git") == 0 && strcasecmp(part, "/config") == 0)
            return HELD_GIT_CONFIG;
        if (strcasecmp(name, ".github") == 0 && strncasecmp(part, "/hooks", strlen("/hooks")) == 0)
            return AGENT;
        /* Where case doesn't count it has rules, which apply_ignores.c would not check. */
        if (strcasecmp(name, IGNORE_FILE_NAME) == 0 &&
            strcmp(basename(path), IGNORE_FILE_NAME) != 0)
            return HELD_GIT_CONFIG;
        /* With it, git takes any folder for a repository, and obeys the "config" there. */
        if (strcmp(name, "HEAD") == 0 && *part == '\0')
            return HELD_GIT_FOLDER;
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

bool held_follow(struct held *held, const char *root, const char *start, const char *path,
                 const char *reason)
{
    OWNED_BUF done = {0};
    OWNED_BUF rest = {0};
    buf_printf(&rest, "%s/%s", path[0] == '/' ? "" : start, path);
    for (int links = 0; rest.length > 0 && links <= LINKS_MAX;) {
        char target[PATH_MAX];
        struct span part = span_of(buf_string(&rest), strcspn(buf_string(&rest), "/"));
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
    return start.failed || !held_follow(NULL, root, buf_string(&start), target, NULL);
}
