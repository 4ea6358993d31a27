/* How a command such as `paddock apply` finds its folder, its daemon and its sandbox. */
#pragma once

#include "integrations/cli/arguments.h"
#include "integrations/cli/workspace/link.h"
#include "integrations/cli/workspace/project.h"

/* Over a span of paths, each with a NUL. */
// NOLINTBEGIN(bugprone-macro-parentheses): `path` makes a declaration
#define for_each_path(path, paths)                      \
    for (const char *path = (const char *)(paths).data; \
         path && path < (const char *)(paths).data + (paths).length; path += strlen(path) + 1)
// NOLINTEND(bugprone-macro-parentheses)

/* Rows for a command's flags. */
#define PLACE_FLAGS                                                                           \
    {"workspace", 0, "DIR",                                                                   \
     "The project. Default: the current folder, or the nearest above it that has a sandbox"}, \
        {"sandbox", 0, "NAME", "Its id or name. Default: the project's default or only one"}, \
        {"policy", 0, "NAME|FILE", "Work under this policy"}, DAEMON_URL_FLAG

/* Start with a zeroed one, and don't move it: `target` points into it. */
struct place {
    struct daemon daemon;
    struct link_target target;
    const char *sandbox; /* the value of --sandbox, or NULL */
    char former_key[33];
    struct project *project; /* open, but not yet refreshed */
};

void place_close(struct place *place);
#define OWNED_PLACE CLEANUP(place_close) struct place

/* It wakes no sandbox. Go on with link_open(&place->target, place->sandbox, ...). */
int place_find(const struct arguments *arguments, struct place *place, struct err *err);

/* Makes an absolute path its folder. False, and no change, if it is "/". */
bool place_go_up(char *path);

/*
 * Appends each operand as a path in the project, with a NUL; "" is all of it. Inside the project,
 * it is relative to the current folder as with git, and elsewhere to its top. It need not exist.
 */
int place_add_operands(const struct place *place, const struct arguments *arguments,
                       struct buf *out_paths, struct err *err);
/* The same for one that is relative to `start`, which is absolute. */
int place_add_path_from(const char *root, const char *start, const char *operand,
                        struct buf *out_paths, struct err *err);
/* Whether `path` is `folder` or below it. All is below "". */
bool place_contains(const char *folder, const char *path);
