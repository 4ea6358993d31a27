#include "runtime/gateway/record/player.h"

#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"

#define PLACE_VERSION 1
#define PLACE_BYTES (1 + RECORDING_RESPONSES_MAX)

static int load_place(struct player *player, const struct sandbox_id *sandbox, struct err *err)
{
    player->fd = recordings_open_place(sandbox);
    if (player->fd < 0 || fd_read_all(player->fd, PLACE_BYTES, &player->played) < 0)
        return err_from_errno(err, "read the place of %s in its playback", sandbox->text);
    if (player->played.length == 0) {
        buf_append_byte(&player->played, PLACE_VERSION);
        if (player->played.failed || fd_write_all(player->fd, buf_span(&player->played)) < 0)
            return err_from_errno(err, "start the playback of %s", sandbox->text);
    }
    if (player->played.data[0] != PLACE_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "Another version of Paddock began the playback of %s. Create it again.",
                       sandbox->text);
    return 0;
}

int player_new(const struct sandbox_id *sandbox, const struct sandbox_id *source, const char *owner,
               struct player **out_player, struct err *err)
{
    struct player *player = malloc(sizeof(*player));
    if (!player)
        return err_no_memory(err);
    *player = (struct player){.source = *source, .fd = -1};
    if (load_place(player, sandbox, err) < 0 ||
        (recording_open(source, owner, &player->recording, err) < 0 &&
         err->code != ERR_NOT_FOUND)) {
        player_free(player);
        return -1;
    }
    *out_player = player;
    return 0;
}

void player_free(struct player *player)
{
    if (!player)
        return;
    recording_close(&player->recording);
    fd_close(&player->fd);
    buf_free(&player->played);
    free(player);
}

json_t *player_layers(const struct player *player)
{
    json_t *places = player->recording ? player->recording->places : NULL;
    json_t *rules = json_array();
    const char *place;
    json_t *host;
    json_object_foreach(places, place, host) {
        json_array_append_new(rules, json_string(place));
        json_array_append(rules, host);
    }
    return json_pack("[{s:o}]", "allow", rules);
}

static bool was_played(const struct player *player, size_t index)
{
    return 1 + index < player->played.length && player->played.data[1 + index];
}

static void mark_played(struct player *player, size_t index)
{
    struct buf *played = &player->played;
    while (played->length <= 1 + index && !played->failed)
        buf_append_byte(played, 0);
    if (1 + index < played->length)
        played->data[1 + index] = 1;
    if (pwrite(player->fd, "\1", 1, (off_t)(1 + index)) < 0)
        log_line("keep the place in the playback of %s: %m", player->source.text);
}

bool player_next(struct player *player, const struct request_key *key, uint64_t *out_offset)
{
    if (!player->recording)
        return false;
    const struct recording_entry *entries = (void *)player->recording->entries.data;
    size_t count = player->recording->entries.length / sizeof(*entries);

    bool is_found = false;
    for (size_t i = 0; i < count; i++) {
        if (memcmp(&entries[i].key, key, sizeof(*key)) != 0)
            continue;
        is_found = true;
        *out_offset = entries[i].offset;
        if (!was_played(player, i)) {
            mark_played(player, i);
            break;
        }
    }
    return is_found;
}
