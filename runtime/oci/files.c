#include "runtime/oci/files.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/oci/images.h"
#include "runtime/sandbox/layers_link.h"

/* So that the two programs seldom wait for each other. */
#define PIPE_BYTES MIB

static_assert(OCI_LAYERS_MAX <= IMAGE_LAYERS_MAX, "a stack must hold any image");

static int add_layer(struct layer_ids *layers, const char *digest, struct err *err)
{
    if (layers->count == IMAGE_LAYERS_MAX ||
        layer_id_parse(files_layer_name(digest ?: ""), &layers->items[layers->count++]) < 0)
        return err_set(err, ERR_INTERNAL, "The image's record is damaged. Pull it again.");
    return 0;
}

static int await_end(struct layers_reader *program, int64_t deadline_ms, struct err *err)
{
    struct wire body;
    program->deadline_ms = deadline_ms;
    if (layers_link_receive(program, LAYERS_END, &body, err) < 0)
        return -1;
    return layers_link_await_exit(program, err);
}

static int check_diff_id(const struct layers_end *end, const struct oci_digest *claimed,
                         struct err *err)
{
    char hex[2 * sizeof(end->digest) + 1];
    text_encode_hex(hex, span_of(end->digest, sizeof(end->digest)));
    if (end->has_digest && strcmp(hex, files_layer_name(claimed->text)) == 0)
        return 0;
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "Its tar has the digest sha256:%s, but the image's config gives the diff_id %s. "
                   "The image is damaged: build it again.",
                   hex, claimed->text);
}

/* It has a fiber of its own, so that it can be ended once the program has had enough. */
struct fetch {
    struct oci_source *source;
    size_t index;
    int fd;
    const struct progress *progress;
    struct fiber *fiber; /* NULL once it has ended */
    struct fiber_queue ended;
    int result;
    struct err failure;
};

static void fetch_main(void *context)
{
    struct fetch *fetch = context;
    fetch->result =
        oci_source_fetch(fetch->source, fetch->index, fetch->fd, fetch->progress, &fetch->failure);
    fetch->fiber = NULL;
    fiber_wake_all(&fetch->ended);
}

static void await_fetch(struct fetch *fetch, bool is_wanted)
{
    if (fetch->fiber && is_wanted)
        fiber_wait_cancellable(&fetch->ended, FIBER_FOREVER);
    if (!fetch->fiber)
        return;
    fiber_cancel(fetch->fiber);
    fiber_wait(&fetch->ended, FIBER_FOREVER);
}

static int await_extraction(struct layers_reader *program, struct err *err)
{
    if (await_end(program, FIBER_FOREVER, err) < 0)
        return -1;
    if (!program->end.is_partial)
        return 0;
    err_record(err, ERR_LIMIT, "It is too large.");
    err->errnum = EFBIG;
    return -1;
}

int files_extract(struct runtime *runtime, struct oci_source *source,
                  const struct oci_manifest *manifest, size_t index, const struct image_id *draft,
                  uint64_t max_bytes, const struct progress *progress, uint64_t *out_bytes,
                  struct err *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return err_from_errno(err, "create a pipe");
    OWNED_FD read_fd = ends[0];
    OWNED_FD write_fd = ends[1];
    fcntl(write_fd, F_SETPIPE_SZ, (int)PIPE_BYTES);

    const struct launcher_request order = {
        .op = LAUNCHER_OCI_UNPACK, .image_count = 1, .images = {*draft}};
    const struct layers_request request = {
        .operation = LAYERS_EXTRACT, .max_bytes = max_bytes, .input_fd = read_fd};
    OWNED_READER *program = NULL;
    if (layers_link_start(runtime, LANE_IMAGES, &order, &request, &program, err) < 0)
        return -1;
    fd_close(&read_fd);

    struct fetch fetch = {source, index, write_fd, progress, .result = -1};
    fiber_queue_init(&fetch.ended);
    if (fiber_start(fetch_main, &fetch, &fetch.fiber, err) < 0)
        return -1;
    fd_take(&write_fd);

    /* The program finds a damaged or cut blob malformed, where the source knows the cause. */
    int result = await_extraction(program, err);
    bool asks_source = result == 0 || err->code == ERR_INVALID_ARGUMENT;
    await_fetch(&fetch, asks_source);
    if (asks_source && fetch.result < 0) {
        *err = fetch.failure;
        return -1;
    }
    if (result < 0 || (oci_source_knows_diff_ids(source) &&
                       check_diff_id(&program->end, &manifest->layers[index].diff_id, err) < 0))
        return -1;
    *out_bytes = MIN(program->end.size_bytes, max_bytes);
    return 0;
}

int files_publish(struct runtime *runtime, const struct image_id *draft,
                  const struct oci_digest *layer, struct err *err)
{
    struct launcher_request request = {
        .op = LAUNCHER_OCI_PUBLISH, .image_count = 1, .images = {*draft}};
    if (add_layer(&request.layers, layer->text, err) < 0)
        return -1;
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

int files_stack(struct runtime *runtime, const json_t *record, const struct image_id *stack,
                struct err *err)
{
    struct launcher_request order = {
        .op = LAUNCHER_OCI_STACK, .image_count = 1, .images = {*stack}};
    size_t i;
    json_t *layer;
    json_array_foreach(json_object_get(record, "layers"), i, layer) {
        if (add_layer(&order.layers, json_get_string(layer, "digest"), err) < 0)
            return -1;
    }

    const json_t *config = json_object_get(record, "config");
    const struct layers_request request = {
        .operation = LAYERS_FURNISH,
        .flags = runtime->facts.ids == IDS_SINGLE ? LAYERS_ONE_ID : 0,
        .path = json_get_string(config, "workdir"),
        .user = json_get_string(config, "user"),
    };
    OWNED_READER *program = NULL;
    if (layers_link_start(runtime, LANE_STACKS, &order, &request, &program, err) < 0)
        return -1;
    return await_end(program, clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS, err);
}

int files_start_packing(struct runtime *runtime, const json_t *pin, uint32_t flags,
                        struct layers_reader **out_packer, struct err *err)
{
    const struct sandbox_id nobody = sandbox_id_new();
    struct launcher_request order = {.op = LAUNCHER_LAYERS,
                                     .sandbox = nobody,
                                     .serial = FROZEN_EMPTY,
                                     .other = {nobody, FROZEN_EMPTY},
                                     .image_count = 1};
    const struct layers_request request = {
        .operation = LAYERS_PACK, .flags = LAYERS_WHOLE_IMAGE | flags, .max_bytes = UINT64_MAX};
    if (images_mountable(runtime, pin, &order.images[0], err) < 0)
        return -1;
    return layers_link_start(runtime, LANE_BASES, &order, &request, out_packer, err);
}
