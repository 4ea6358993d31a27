/* What the files repository*.c share: a repository as it was last read on the host. */
#pragma once

#include <limits.h>

#include "integrations/cli/workspace/repository.h"

/* 40 or 64 hex digits, or "" for none. */
#define OID_SIZE 65
#define REF_MAX_BYTES (4 * KIB)
#define SYMBOLIC_PREFIX "ref: "

struct ref {
    const char *name;
    const char *oid;
    const char *target; /* "" unless it is symbolic */
};

struct repository {
    char *folder;
    char *path;                 /* of the work tree */
    char git_path[PATH_MAX];    /* has HEAD and the index */
    char common_path[PATH_MAX]; /* has the rest, which worktrees share */
    struct sync_hash digest;

    /* Each part has a stamp of the files that it was read from, or 0 to be read again. */
    struct settings {
        uint64_t sources;
        struct buf files;  /* that they came from, each with a NUL */
        struct buf config; /* the sandbox's */
        struct buf excludes_path;
        bool has_credentials;
        bool is_sha256;
        bool is_partial;
    } settings;
    struct buf excludes;

    struct {
        uint64_t sources;
        char *problem;
        struct buf text;
        struct buf list; /* in strcmp()'s order */
        struct buf head; /* as the file has it */
        char head_oid[OID_SIZE];
        struct buf shallow;
    } refs;

    struct {
        uint64_t sources;
        char *problem;
        struct buf text;
        struct buf paths; /* point into the text, in strcmp()'s order */
        uint64_t stamp;
        uint64_t paths_stamp;
    } index;
};

/* repository.c */

/* git_run() on it, and on no other if it is broken. */
int repository_git(const struct repository *repository, const char *const *arguments,
                   struct span input, int code_max, struct buf *out_output, struct err *err);
/* Appends a file in `folder`. One that is missing is empty. */
int repository_read_file(const char *folder, const char *name, struct buf *out, struct err *err);
const struct ref *repository_refs(const struct repository *repository, size_t *out_count);
const struct ref *repository_find_ref(const struct repository *repository, const char *name);

/* repository_objects.c */

/* Appends the OIDs of HEAD and then of its refs, a line each. */
void repository_list_tips(const struct repository *repository, struct buf *out_lines);

/* repository_config.c */

void settings_append_quoted(struct buf *out, struct span text);
void settings_free(struct settings *settings);
/* Appends one to a config. `section` is the heading that `out` ends under, or empty. */
void settings_append(struct buf *out, struct buf *section, const char *key, struct span value);
/* Fills zeroed ones from `git config --list --null --show-origin --show-scope` in `path`. */
int settings_parse(struct span listing, const char *path, struct settings *out, struct err *err);
