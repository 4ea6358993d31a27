/* Large objects, on their way to and from the shared place. */
#include <inttypes.h>
#include <nettle/sha2.h>
#include <stdio.h>

#include "runtime/archive/client.h"
#include "runtime/base/text.h"
#include "runtime/cluster/catalog_state.h"

struct tally {
    struct sha256_ctx hash;
    uint64_t bytes;
};

static void tally_add(struct tally *tally, struct span piece)
{
    sha256_update(&tally->hash, piece.length, piece.data);
    tally->bytes += piece.length;
}

static json_t *tally_describe(struct tally *tally, const char *name)
{
    uint8_t sum[SHA256_DIGEST_SIZE];
    struct oci_digest digest = {"sha256:"};
    sha256_digest(&tally->hash, sizeof(sum), sum);
    text_encode_hex(digest.text + strlen(digest.text), span_of(sum, sizeof(sum)));
    return json_pack("{s:s, s:s, s:I}", "name", name, "hash", digest.text, "bytes",
                     (json_int_t)tally->bytes);
}

int object_upload(const struct object_order *order, const char *name, object_source *source,
                  void *context, json_t **out_object, struct err *err)
{
    struct runtime *runtime = order->view->runtime;
    OWNED_ARCHIVER *archiver = NULL;
    if (archiver_open_path(runtime, ARCHIVER_PUT, view_path(order->view, name).text, FIBER_FOREVER,
                           &archiver, err) < 0)
        return -1;

    struct tally tally = {0};
    struct span piece;
    sha256_init(&tally.hash);
    do {
        char line[PROGRESS_TEXT_MAX];
        snprintf(line, sizeof(line), "%s: %" PRIu64 " MB", order->title, tally.bytes / MIB);
        if (runtime_check_usable(runtime, err) < 0 || source(context, &piece, err) < 0 ||
            archiver_write(archiver, piece, err) < 0)
            return -1;
        /* Some keep each report as a line of a log. */
        if (tally.bytes == 0 ||
            (tally.bytes + piece.length) / (32 * MIB) > tally.bytes / (32 * MIB))
            progress_report(order->progress, line, 0, 0);
        tally_add(&tally, piece);
    } while (piece.length > 0);
    if (archiver_commit(archiver, err) < 0)
        return -1;
    *out_object = tally_describe(&tally, name);
    return *out_object ? 0 : err_no_memory(err);
}

/* This runner's view was out of date, and must not lead the next call astray too. */
static int explain_absence(struct view *view, const json_t *object, struct err *err)
{
    struct err ignored;
    if (view_read(view, &ignored) < 0 || json_has(view->listed, note_text(object, "name")))
        return -1;
    return err_set(err, ERR_NOT_FOUND, "It has just been deleted.");
}

/* A sink finds damaged bytes malformed, where the hash tells the cause. So it reads on. */
int object_download(const struct object_order *order, const json_t *object, object_sink *sink,
                    void *context, struct err *err)
{
    struct runtime *runtime = order->view->runtime;
    const struct view_path path = view_path(order->view, note_text(object, "name"));
    uint64_t size_bytes = (uint64_t)json_get_integer(object, "bytes");
    OWNED_ARCHIVER *archiver = NULL;
    if (archiver_open_path(runtime, ARCHIVER_GET, path.text, FIBER_FOREVER, &archiver, err) < 0)
        return -1;

    struct tally tally = {0};
    struct span piece;
    int result = 0;
    sha256_init(&tally.hash);
    do {
        progress_report(order->progress, order->title, tally.bytes, size_bytes);
        if (runtime->disk_low)
            return err_set(err, ERR_LIMIT,
                           "The runner's disk, or its storage pool, is almost full. Delete "
                           "sandboxes, or have the operator free some space.");
        if (runtime_check_usable(runtime, err) < 0)
            return -1;
        if (archiver_read(archiver, ARCHIVER_DATA, &piece, err) < 0)
            return err->code == ERR_NOT_FOUND ? explain_absence(order->view, object, err) : -1;
        tally_add(&tally, piece);
        if (result == 0 && piece.length > 0)
            result = sink(context, piece, err);
        if (result < 0 && err->code != ERR_INVALID_ARGUMENT)
            return -1;
    } while (piece.length > 0 && tally.bytes <= size_bytes);

    OWNED_JSON *found = tally_describe(&tally, note_text(object, "name"));
    if (!json_equal(found, object))
        return err_set(err, ERR_CONFLICT,
                       "%s in the shared place is damaged: its hash is not that of what was "
                       "written. Make it again.",
                       path.text);
    return result;
}
