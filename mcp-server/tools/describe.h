/* A sandbox in words and in JSON, for the tools that show one. */
#pragma once

#include "mcp-server/tools/call.h"
#include "runtime/sandbox/sandbox.h"

/* web (sb-...): started */
void describe_briefly(struct buf *text, const struct sandbox *sandbox);

/* Adds the call's sandbox, with its settings, to the result and the text. */
int describe_settings(struct call *call, struct err *err);
