/* The stream "build": a context comes in, and the log goes out. It ends if its client goes away. */
#include "runtime/oci/build.h"
#include "mcp-server/local/frames.h"

/* A build doesn't wait for a client that reads too slowly. */
#define UNREAD_MAX_BYTES (4 * MIB)

struct audience {
    struct local_frames frames;
    char counted[PROGRESS_TEXT_MAX]; /* the last report that had a count */
    bool has_missed;
};

static void report(void *context, const char *text, uint64_t done UNUSED, uint64_t total)
{
    struct audience *audience = context;
    if (total > 0 && strncmp(text, audience->counted, sizeof(audience->counted) - 1) == 0)
        return;
    if (total > 0)
        snprintf(audience->counted, sizeof(audience->counted), "%s", text);
    if (stream_queued_bytes(audience->frames.client->stream) > UNREAD_MAX_BYTES) {
        audience->has_missed = true;
        return;
    }

    OWNED_BUF line = {0};
    buf_printf(&line, "%s%s\n", audience->has_missed ? "[Lines are left out here.]\n" : "", text);
    audience->has_missed = false;
    local_frames_send(&audience->frames, FRAME_STDOUT, buf_span(&line));
}

static int write_context(void *build, struct span bytes, int64_t deadline_ms, struct err *err)
{
    return image_build_write(build, bytes, deadline_ms, err);
}

int local_serve_build(struct local_client *client, struct err *err)
{
    struct runtime *runtime = &client->server->runtime;
    const struct caller *caller = &client->caller;
    const char *name = json_get_string(client->hello, "name");
    struct audience audience = {0};
    const struct progress progress = {report, &audience};
    const struct image_asker asker = {caller->owner, &caller->policy, caller->standing,
                                      .progress = &progress, .shares = caller->is_operator};
    if (!name)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"name\" must name an image.");

    OWNED_IMAGE_BUILD *build = NULL;
    if (image_build_check(runtime, &asker, name, err) < 0 ||
        image_build_open(runtime, &asker, name, json_object_get(client->hello, "build"), &build,
                         err) < 0)
        return -1;
    local_accept(client, NULL);
    local_frames_open(&audience.frames, client);

    OWNED_JSON *pin = NULL;
    int result = local_frames_receive_all(&audience.frames, write_context, build, err)
                     ?: image_build_finish(build, &pin, err);
    image_build_close(&build);
    OWNED_JSON *end = result < 0 ? local_error(err)
                                 : json_pack("{s:O, s:O}", "image", json_object_get(pin, "name"),
                                             "digest", json_object_get(pin, "digest"));
    local_frames_send_end(&audience.frames, end);
    return 0;
}
