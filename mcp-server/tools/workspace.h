/* What calls do for a connection that has a workspace. Without one, most of these do nothing. */
#pragma once

#include "mcp-server/asker.h"
#include "mcp-server/tools/source.h"
#include "runtime/catalog/catalog.h"

/* Whether the sandbox has the project of the call's connection. */
bool call_shares_workspace(const struct call *call, const struct sandbox *sandbox);

/* workspace_create.c */

/* What a new sandbox's spec points to. Start with a zeroed one. */
struct call_workspace {
    json_t *project;
    json_t *volumes;
    json_t *env;
    json_t *lineage;
    struct catalog_entry *base;
    struct pin files;
};

void call_workspace_free(struct call_workspace *workspace);
#define OWNED_CALL_WORKSPACE CLEANUP(call_workspace_free) struct call_workspace

/* Whether a sandbox with those origins, which may be NULL, gets the connection's project. */
bool call_gives_workspace(const struct call *call, const char *repo,
                          const struct call_source *from);
/* What suits a real build, before the policy has its say. */
struct limits call_workspace_limits(const struct call *call);
/* Has the client check the project, and completes `spec` with it. `arguments` are the call's. */
int call_prepare_workspace(struct call *call, const json_t *arguments, struct sandbox_spec *spec,
                           struct call_workspace *workspace, struct err *err);

/* workspace_pull.c */

/* Before a command or a file tool: brings in the user's edits, or at first their whole project. */
int call_pull_workspace(struct call *call, struct err *err);
/* Before a file is replaced whole: fails if the caller has yet to hear of the user's edit to it. */
int call_check_unpulled(const struct call *call, const char *path, struct err *err);
/* Tells what was left out, pulled or is in conflict: in the result, or else in `failure`. */
void call_report_workspace(struct call *call, struct err *failure);

/* workspace.c */

/* A new sentence if the call names the project by its path on the user's machine, or else NULL. */
json_t *call_point_to_workspace(const struct call *call);
/* Before a deletion: fails if work would be lost, unless the call has `force`. */
int call_check_applied(struct call *call, struct sandbox *sandbox, struct err *err);
/* Adds strings to the array `key` of `object`, up to `max` in all. `strings` may be anything. */
void workspace_add_strings(json_t *object, const char *key, const json_t *strings, size_t max);
/* Appends the first few of `count`, each made printable. */
void workspace_print_strings(struct buf *text, const json_t *strings, uint64_t count, size_t max);
