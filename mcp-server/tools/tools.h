/* The tools: their list, and a call's way from its arguments to MCP's result. */
#pragma once

#include "mcp-server/rpc/refusal.h"
#include "mcp-server/tools/call.h"

struct tool;

/* Parses the schemas. */
int tools_load(struct err *err);

/* What tools/list returns. Borrowed. */
json_t *tools_listing(bool core_only, bool is_limited);

/* The error names the nearest. */
const struct tool *tool_find(const char *name, bool core_only, struct err *err);
const char *tool_name(const struct tool *tool);
bool tool_changes(const struct tool *tool);

/* Returns the arguments in their proper types, with the defaults. `given` may be NULL. */
int tool_check_arguments(const struct tool *tool, json_t *given, json_t **out_arguments,
                         struct err *err);

/* On a fiber. Returns a CallToolResult, or -1 with the error to make one from. */
int tool_run(const struct tool *tool, struct call *call, json_t **out_result, struct err *err);
