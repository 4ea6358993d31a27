/*
 * How the edge leaves, at EDGE_LEAVE_SIGNAL: it takes no new connection, closes each that it has
 * after its answer, and stops the loop once nothing is under way. The sender bounds that time.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/err.h"

/* Before the edge is confined. */
int departure_open(struct err *err);
bool departure_has_begun(void);

/* Counts the requests that it waits for. It also waits for MCP's unanswered messages. */
void departure_adjust(int change);
