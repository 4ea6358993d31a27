/* The stream "image": pulls, loads, lists and deletes the caller's images. */
#include <inttypes.h>

#include "mcp-server/local/frames.h"
#include "runtime/cluster/catalog.h"

/* Each has a process, and a load has a file of any size, for as long as its client likes. */
#define ARRIVALS_MAX 32
#define OWNER_ARRIVALS_MAX 8
#define CREDENTIALS_MAX_BYTES (64 * KIB)

/* An image on its way in. */
struct arrival {
    struct list link;
    struct local_client *client;
    struct runtime *runtime;
    const char *name; /* or NULL */
    struct image_asker asker;
    struct local_frames frames;
    bool is_accepted;
    char shown[PROGRESS_TEXT_MAX];
    struct oci_source *archive;
    uint64_t received_bytes;
    json_t *pin;
};

static struct list arrivals = {&arrivals, &arrivals};

/* A client that reads nothing gets nothing more. */
static void report(void *context, const char *text, uint64_t done, uint64_t total)
{
    struct arrival *arrival = context;
    char line[PROGRESS_TEXT_MAX];
    progress_keep(line, text, done, total);
    if (strcmp(line, arrival->shown) == 0 || stream_queued_bytes(arrival->client->stream) > 0)
        return;
    memcpy(arrival->shown, line, sizeof(line));

    OWNED_BUF content = {0};
    buf_printf(&content, "%s\n", line);
    local_frames_send(&arrival->frames, FRAME_STDOUT, buf_span(&content));
}

static void accept_arrival(struct arrival *arrival)
{
    local_accept(arrival->client, NULL);
    local_frames_open(&arrival->frames, arrival->client);
    arrival->is_accepted = true;
}

static int pull(struct arrival *arrival, struct err *err)
{
    const json_t *credentials = arrival->asker.credentials;
    if (!arrival->name)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"name\" must name an image.");
    if (credentials && (!json_is_object(credentials) ||
                        json_dumpb(credentials, NULL, 0, JSON_COMPACT) > CREDENTIALS_MAX_BYTES))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"credentials\" must be an object of at most 64 KB.");
    if (images_check_pull(arrival->runtime, &arrival->asker, arrival->name, err) < 0)
        return -1;
    accept_arrival(arrival);
    return images_pull_for_all(arrival->runtime, &arrival->asker, arrival->name, &arrival->pin,
                               err);
}

static int write_archive(void *context, struct span bytes, int64_t deadline_ms, struct err *err)
{
    struct arrival *arrival = context;
    char text[64];
    arrival->received_bytes += bytes.length;
    snprintf(text, sizeof(text), "Reading the archive: %" PRIu64 " MB",
             arrival->received_bytes / MIB);
    report(arrival, text, 0, 0);
    return oci_source_write(arrival->archive, bytes, deadline_ms, err);
}

static int load(struct arrival *arrival, struct err *err)
{
    /* Before the upload, which may be long. */
    struct oci_reference reference;
    if (arrival->name && oci_reference_parse(arrival->name, &reference, err) < 0)
        return -1;
    if (oci_source_open_archive(arrival->runtime, arrival->asker.policy->quota_images_mb * MIB,
                                &arrival->archive, err) < 0)
        return -1;
    accept_arrival(arrival);
    if (local_frames_receive_all(&arrival->frames, write_archive, arrival, err) < 0)
        return -1;
    return images_import(arrival->runtime, &arrival->asker, arrival->archive, arrival->name,
                         &arrival->pin, err);
}

static int check_room(const char *owner, struct err *err)
{
    int all = 0;
    int own = 0;
    list_for_each(struct arrival, other, &arrivals, link) {
        all++;
        own += strcmp(other->asker.owner, owner) == 0;
    }
    if (all >= ARRIVALS_MAX || own >= OWNER_ARRIVALS_MAX)
        return err_set(err, ERR_UNAVAILABLE,
                       "Too many pulls and loads are under way. Try again when one has ended.");
    return 0;
}

static int serve_arrival(struct local_client *client, const char *name,
                         int (*obtain)(struct arrival *, struct err *), struct err *err)
{
    const struct caller *caller = &client->caller;
    struct arrival arrival = {.client = client, .runtime = &client->server->runtime, .name = name};
    const struct progress progress = {report, &arrival};
    arrival.asker =
        (struct image_asker){caller->owner,         &caller->policy,
                             caller->standing,      json_object_get(client->hello, "credentials"),
                             .progress = &progress, .shares = caller->is_operator};
    if (runtime_check_usable(arrival.runtime, err) < 0 || check_room(caller->owner, err) < 0)
        return -1;

    list_append(&arrivals, &arrival.link);
    int result = obtain(&arrival, err);
    list_remove(&arrival.link);
    oci_source_close(&arrival.archive);
    if (!arrival.is_accepted)
        return result;

    OWNED_JSON *pin = arrival.pin;
    OWNED_JSON *end = result < 0 ? local_error(err)
                                 : json_pack("{s:O, s:O}", "image", json_object_get(pin, "name"),
                                             "digest", json_object_get(pin, "digest"));
    local_frames_send_end(&arrival.frames, end);
    return 0;
}

static int prune(struct local_client *client, struct err *err)
{
    static const char *const switches[] = {"all", "dry_run"};
    const json_t *hello = client->hello;
    for (size_t i = 0; i < ARRAY_LENGTH(switches); i++)
        if (json_has(hello, switches[i]) && !json_is_boolean(json_object_get(hello, switches[i])))
            return err_set(err, ERR_INVALID_ARGUMENT, "\"%s\" must be true or false.", switches[i]);

    const struct prune_order order = {client->caller.owner, json_get_bool(hello, "all"),
                                      json_get_bool(hello, "dry_run")};
    json_t *outcome;
    if (images_prune(&client->server->runtime, &order, &outcome, err) < 0)
        return -1;
    local_accept(client, outcome);
    return 0;
}

int local_serve_image(struct local_client *client, struct err *err)
{
    struct runtime *runtime = &client->server->runtime;
    const char *owner = client->caller.owner;
    const char *action = json_get_string(client->hello, "action") ?: "";
    const char *name = json_get_string(client->hello, "name");
    if (!name && json_has(client->hello, "name"))
        return err_set(err, ERR_INVALID_ARGUMENT, "\"name\" must name an image.");
    if (name && strcmp(name, "host") == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The image \"host\" is built in. It can't be pulled, replaced or deleted.");

    if (catalog_look_at_all(runtime, owner, err) < 0)
        return -1;
    if (strcmp(action, "pull") == 0)
        return serve_arrival(client, name, pull, err);
    if (strcmp(action, "load") == 0)
        return serve_arrival(client, name, load, err);
    if (strcmp(action, "prune") == 0)
        return prune(client, err);

    if (strcmp(action, "list") == 0)
        local_accept(client, json_pack("{s:o}", "images", images_list(runtime, owner)));
    else if (strcmp(action, "rm") != 0 || !name)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"action\" must be \"pull\", \"load\", \"list\", \"prune\", or \"rm\" with "
                       "a \"name\".");
    else if (images_delete(runtime, owner, name, err) < 0)
        return -1;
    else
        local_accept(client, NULL);
    return 0;
}
