/* The revisions of MCP that Paddock speaks, and what a request's _meta says. */
#pragma once

#include "runtime/json/json.h"

#define META_VERSION "io.modelcontextprotocol/protocolVersion"
#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"
#define META_SERVER "io.modelcontextprotocol/serverInfo"
#define META_REQUEST_KEY "paddock/request_key"
#define META_PEEK "paddock/peek"

/* The stateless revision, then those with a handshake, newest first. */
static const char *const revisions[] = {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26",
                                        "2024-11-05"};
#define REVISION_STATELESS 0

/* Its index in `revisions`, or -1. */
static inline int revision_find(struct span name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(revisions); i++)
        if (span_equal(name, span_of_string(revisions[i])))
            return (int)i;
    return -1;
}

static inline json_t *revisions_list(void)
{
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_LENGTH(revisions); i++)
        json_array_append_new(list, json_string(revisions[i]));
    return list;
}
