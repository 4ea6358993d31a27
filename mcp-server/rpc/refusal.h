/* An error in the two forms that clients see. */
#pragma once

#include "runtime/json/json.h"

/* On the local socket: {"error": {"code", "message", "retry_after_seconds"?}} */
json_t *local_error(const struct err *err);
/* The other way round. It always fails, and takes anything else for an internal error. */
int local_error_read(const json_t *refusal, struct err *err);

/* MCP's CallToolResult. */
json_t *tool_error_result(const struct err *err);
