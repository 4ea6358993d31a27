/* The calls that concern every runner: each answers for itself, and the results become one. */
#pragma once

#include "mcp-server/front/exchange.h"

/* NULL if one runner can answer that call. */
const struct merge *merge_find(const char *tool, const json_t *arguments);

/* On a fiber, in place of exchange_run(). */
int merge_run(const struct merge *merge, struct exchange *whole, struct err *err);
