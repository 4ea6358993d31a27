/*
 * What pulls have done to a sandbox, kept so that each connection hears of it once. It is bounded,
 * and lasts only as long as the daemon.
 */
#pragma once

#include "runtime/json/json.h"

/* Start with a zeroed one. Pulls are numbered from 1. */
struct news {
    json_t *paths;    /* each with the last pull that changed it, oldest first */
    json_t *warnings; /* the same */
    json_t *unlisted; /* of the last pulls that had more paths than are kept: how many more */
    int64_t last_pull;
    int64_t moved_pull; /* the last that moved git's HEAD */
    int64_t told_pull;  /* the last that anyone has heard of */
};

void news_free(struct news *news);

/* Begins a pull. `paths` and `warnings` are what a client says, and `count` how many paths it had.
 */
void news_add(struct news *news, const json_t *paths, int64_t count, bool has_moved_head,
              const json_t *warnings);

/* The rest is about the pulls after the one that was `heard`. */

/* A new array of the first `max`. */
json_t *news_paths(const struct news *news, int64_t heard, size_t max, uint64_t *out_count);
json_t *news_warnings(const struct news *news, int64_t heard);
/* Also true if so many have changed that it can't be told. */
bool news_may_have_changed(const struct news *news, int64_t heard, const char *path);
