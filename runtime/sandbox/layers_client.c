#include "runtime/sandbox/layers_client.h"

#include "runtime/base/path.h"
#include "runtime/sandbox/layers_link.h"

#define LISTED_PATHS_MAX_BYTES (4 * MIB)

static int start(struct runtime *runtime, const struct frozen_id *before,
                 const struct frozen_id *after, const struct image_id *image,
                 struct layers_request request, struct layers_reader **out_reader, struct err *err)
{
    bool has_one_holder = strcmp(before->holder.text, after->holder.text) == 0;
    if (before->serial == after->serial && (has_one_holder || after->serial == FROZEN_EMPTY)) {
        struct layers_reader *reader = calloc(1, sizeof(*reader));
        if (!reader)
            return err_no_memory(err);
        reader->has_ended = reader->end.has_digest = true;
        *out_reader = reader;
        return 0;
    }

    const struct launcher_request order = {.op = LAUNCHER_LAYERS,
                                           .sandbox = after->holder,
                                           .serial = after->serial,
                                           .other = *before,
                                           .image_count = 1,
                                           .images = {*image}};
    request.flags |= has_one_holder ? LAYERS_ONE_HOLDER : 0;
    return layers_link_start(runtime, request.flags & LAYERS_BINARY ? LANE_DOWNLOADS : LANE_CALLS,
                             &order, &request, out_reader, err);
}

void layers_changes_free(struct layers_changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        free(changes->items[i].path);
    free(changes->items);
    *changes = (struct layers_changes){0};
}

static int collect(struct layers_reader *reader, size_t max_changes, struct layers_changes *changes,
                   struct err *err)
{
    size_t received = 0;
    size_t path_bytes = 0;
    for (struct wire body; !reader->has_ended;) {
        if (layers_link_receive(reader, LAYERS_CHANGES, &body, err) < 0)
            return -1;
        while (body.rest.length > 0) {
            struct change change;
            if (layers_change_get(&body, &change) < 0 || received++ == max_changes ||
                (changes->count > 0 &&
                 layers_path_compare(changes->items[changes->count - 1].path, change.path) >= 0))
                return layers_link_garbled(err);
            path_bytes += strlen(change.path);
            if (path_bytes > LISTED_PATHS_MAX_BYTES)
                continue;
            change.path = strdup(change.path);
            if (!change.path)
                return err_no_memory(err);
            changes->items[changes->count++] = change;
        }
    }
    return reader->end.total < received ? layers_link_garbled(err) : 0;
}

int layers_changes(struct runtime *runtime, const struct frozen_id *before,
                   const struct frozen_id *after, const struct image_id *image,
                   const struct layers_options *options, struct layers_changes *out,
                   struct err *err)
{
    OWNED_BUF path = {0};
    path_clean(&path, "", options->path ?: "");
    const struct layers_request request = {
        .operation = LAYERS_LIST,
        .flags = (options->hashes ? LAYERS_HASHES : 0) | (options->digest ? LAYERS_DIGEST : 0),
        .path = buf_string(&path),
        .except = options->except,
        .max_changes = (uint32_t)MIN(options->max_changes, LAYERS_LIST_MAX),
        .max_bytes = options->hash_max_bytes ?: UINT64_MAX,
    };
    OWNED_READER *reader = NULL;
    OWNED_CHANGES changes = {.items = calloc(request.max_changes + 1, sizeof(struct change))};
    if (!changes.items || path.failed)
        return err_no_memory(err);
    if (start(runtime, before, after, image, request, &reader, err) < 0 ||
        collect(reader, request.max_changes, &changes, err) < 0)
        return -1;

    changes.total = reader->end.total;
    changes.is_partial = reader->end.is_partial;
    changes.has_digest = options->digest && reader->end.has_digest;
    memcpy(changes.digest, reader->end.digest, sizeof(changes.digest));
    *out = changes;
    changes = (struct layers_changes){0};
    return 0;
}

int layers_patch_open(struct runtime *runtime, const struct frozen_id *before,
                      const struct frozen_id *after, const struct image_id *image,
                      const struct layers_patch_options *options, struct layers_reader **out_reader,
                      struct err *err)
{
    const struct layers_request request = {.operation = LAYERS_PATCH,
                                           .flags = options->is_whole ? LAYERS_BINARY : 0,
                                           .path = options->path,
                                           .base = options->base};
    return start(runtime, before, after, image, request, out_reader, err);
}

int layers_patch_read(struct layers_reader *reader, int64_t deadline_ms, struct span *out_piece,
                      struct err *err)
{
    struct wire body;
    reader->deadline_ms = deadline_ms;
    if (layers_link_receive(reader, LAYERS_DATA, &body, err) < 0)
        return -1;
    *out_piece = body.rest;
    return 0;
}
