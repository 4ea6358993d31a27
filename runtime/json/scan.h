/*
 * Looks over JSON text without building anything, so that a message can be refused before it costs
 * memory, and the refusal can still carry its id. It takes any bytes, in pieces of any size.
 */
#pragma once

#include "runtime/json/json.h"

#define JSON_SCAN_ID_MAX 256

/* Start with a zeroed one. */
struct json_scan {
    size_t depth;
    size_t deepest;
    size_t values; /* at least as many as a parser would build, less one */

    bool in_string;
    bool escaped;
    bool in_id;
    uint32_t recent; /* the last four bytes of the top level, but for white space */
    size_t id_length;
    char id[JSON_SCAN_ID_MAX];
};

void json_scan_feed(struct json_scan *scan, struct span text);

/* A new reference to the top level's "id" if it is a string or an integer; otherwise NULL. */
json_t *json_scan_id(const struct json_scan *scan);

/* The line, from 1, of the key at `path` ("limits", "cpus"), or of as much of it as exists. */
unsigned json_scan_line_of(struct span text, const char *const *path, size_t path_length);
