/*
 * One sandbox's place in another's recording. It is kept in a file, so it outlasts a stop of the
 * sandbox and of the gateway: a byte with the version, and one for each response that was played.
 */
#pragma once

#include "runtime/gateway/record/recording.h"

struct player {
    struct sandbox_id source;
    struct recording *recording; /* NULL if it is gone, which leaves nothing to play */
    int fd;
    struct buf played; /* as in the file */
};

int player_new(const struct sandbox_id *sandbox, const struct sandbox_id *source, const char *owner,
               struct player **out_player, struct err *err);
/* Accepts NULL. */
void player_free(struct player *player);

/* A new array for access_new(): the recording's hosts, on their own ports and on the web's. */
json_t *player_layers(const struct player *player);

/* The first response to that request that wasn't played yet, or else the last. */
bool player_next(struct player *player, const struct request_key *key, uint64_t *out_offset);
