/*
 * The daemon pulls a base, so the policy's `images` applies and no credential enters the sandbox.
 *
 * Only unpacked layers are kept, which buildah can't take. It gets a stand-in: an image with the
 * base's settings and one all but empty layer, whose folder is then filled with the files that a
 * sandbox on the base would see, its certificates included. buildah writes a layer out as it was
 * given, so only the stand-in comes back, and the new image shares the base's real layers.
 */
#include "runtime/oci/build_base.h"

#include <nettle/sha2.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/oci/build_context.h"
#include "runtime/oci/build_step.h"
#include "runtime/oci/files.h"
#include "runtime/oci/state.h"
#include "runtime/sandbox/layers_link.h"

#define STALL_MS 600000
#define PIECE_BYTES (512 * KIB)

#ifdef __aarch64__
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "amd64"
#endif

void build_bases_release(struct build_bases *bases)
{
    while (bases->count > 0)
        image_release(&bases->items[--bases->count].image);
}

static struct oci_digest digest_of(struct span bytes)
{
    uint8_t sum[SHA256_DIGEST_SIZE];
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, bytes.length, bytes.data);
    sha256_digest(&hash, sizeof(sum), sum);

    struct oci_digest digest = {"sha256:"};
    text_encode_hex(digest.text + strlen(digest.text), span_of(sum, sizeof(sum)));
    return digest;
}

/* It names the base, so that the digest of a built image depends on all that is in it. */
static void put_layer(struct buf *out, const struct image *image)
{
    tar_put_header(out, &(struct tar_entry){TAR_FOLDER, "dev", image->digest.text, .mode = 0755});
    build_put_end(out);
}

static json_t *new_config(const struct build_base *base)
{
    const json_t *config = json_object_get(base->image->record, "config");
    OWNED_JSON *env = json_array();
    const char *name;
    const json_t *value;
    json_object_foreach(json_object_get(config, "env"), name, value) {
        if (json_array_append_new(env, json_sprintf("%s=%s", name, json_string_value(value))) < 0)
            return NULL;
    }
    // clang-format off
    return json_pack("{s:s, s:s, s:{s:O, s:O, s:O}, s:{s:s, s:[s]}, s:[{s:s}]}",
        "architecture", ARCHITECTURE,
        "os", "linux",
        "config",
            "Env", env,
            "WorkingDir", json_object_get(config, "workdir"),
            "User", json_object_get(config, "user"),
        "rootfs", "type", "layers", "diff_ids", base->diff_id.text,
        "history", "created", "1970-01-01T00:00:00Z");
    // clang-format on
}

/* Takes `document`. */
static void put_document(struct buf *out, const char *name, json_t *document)
{
    OWNED_JSON *owned = document;
    OWNED_BUF text = {0};
    json_append(&text, owned);
    build_put_file(out, name, buf_span(&text));
    out->failed |= !owned || text.failed;
}

/* As `docker save` would write it. */
static int send_stand_in(struct build_base *base, struct sandbox *builder, struct err *err)
{
    OWNED_BUF layer = {0};
    OWNED_BUF archive = {0};
    put_layer(&layer, base->image);
    base->diff_id = digest_of(buf_span(&layer));
    snprintf(base->alias, sizeof(base->alias), "localhost/base:%s",
             files_layer_name(base->image->digest.text));

    build_put_file(&archive, "layer.tar", buf_span(&layer));
    put_document(&archive, "config.json", new_config(base));
    put_document(&archive, "manifest.json",
                 json_pack("[{s:s, s:[s], s:[s]}]", "Config", "config.json", "RepoTags",
                           base->alias, "Layers", "layer.tar"));
    build_put_end(&archive);
    if (layer.failed || archive.failed)
        return err_no_memory(err);
    return build_step_run(builder, BUILD_WORDS("stand_in"), buf_span(&archive), err);
}

static int pass_on(struct layers_reader *packer, struct build_step *step, struct err *err)
{
    for (OWNED_BUF piece = {0}; !packer->has_ended; buf_truncate(&piece, 0)) {
        packer->deadline_ms = clock_monotonic_ms() + STALL_MS;
        for (struct wire body; !packer->has_ended && piece.length < PIECE_BYTES;) {
            if (layers_link_receive(packer, LAYERS_DATA, &body, err) < 0)
                return -1;
            buf_append_span(&piece, body.rest);
        }
        if (piece.failed)
            return err_no_memory(err);
        if (build_step_write(step, buf_span(&piece), packer->deadline_ms, err) < 0)
            return -1;
    }
    return build_step_finish(step, NULL, NULL, err);
}

static int send_files(const struct build_base *base, const json_t *pin, struct sandbox *builder,
                      struct err *err)
{
    OWNED_READER *packer = NULL;
    OWNED_BUILD_STEP step = {0};
    if (build_step_start(builder, BUILD_WORDS("fill", files_layer_name(base->diff_id.text)), NULL,
                         &step, err) < 0 ||
        files_start_packing(builder->runtime, pin, 0, &packer, err) < 0)
        return -1;
    return pass_on(packer, &step, err);
}

int build_bases_supply(struct build_bases *bases, struct sandbox *builder,
                       const struct image_asker *asker, const char *name,
                       const struct build_base **out_base, struct err *err)
{
    struct runtime *runtime = builder->runtime;
    if (strcmp(name, "host") == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A Dockerfile can't start from the image \"host\". To add to that, use "
                       "snapshot_create, or a template's \"setup\".");
    OWNED_JSON *pin = images_find(runtime, asker->owner, name);
    if (!pin && images_pull(runtime, asker, name, &pin, err) < 0)
        return -1;
    struct image *image = image_find(runtime->images, json_get_string(pin, "digest"));
    if (!image)
        return err_set(err, ERR_CONFLICT, "The image has just been deleted. Try again.");

    struct build_base *base = bases->items;
    while (base < bases->items + bases->count && base->image != image)
        base++;
    *out_base = base;
    if (base < bases->items + bases->count)
        return 0;
    if (bases->count == BUILD_BASES_MAX)
        return err_set(err, ERR_LIMIT, "A build may use at most %d images.", BUILD_BASES_MAX);
    bases->count++;
    base->image = image;
    image->holders++;
    if (send_stand_in(base, builder, err) < 0 || send_files(base, pin, builder, err) < 0)
        return err_wrap(err, "Can't give the image %.200s to buildah", name);
    return 0;
}

static int restore(const struct image *image, struct oci_source *archive, struct err *err)
{
    const json_t *stored = json_object_get(image->record, "layers");
    OWNED struct oci_layer *layers = calloc(json_array_size(stored) + 1, sizeof(*layers));
    if (!layers)
        return err_no_memory(err);
    size_t i;
    const json_t *layer;
    json_array_foreach(stored, i, layer) {
        if (oci_digest_parse(json_get_span(layer, "digest"), &layers[i].digest) < 0 ||
            oci_digest_parse(json_get_span(layer, "diff_id"), &layers[i].diff_id) < 0)
            return err_set(err, ERR_INTERNAL, "The base image's record is damaged. Pull it again.");
    }
    return oci_source_replace_lowest(archive, layers, json_array_size(stored), err);
}

int build_bases_restore(const struct build_bases *bases, struct oci_source *archive,
                        struct err *err)
{
    const struct oci_manifest *manifest;
    if (oci_source_resolve(archive, &manifest, err) < 0)
        return -1;
    for (size_t i = 0; i < bases->count && manifest->layer_count > 0; i++)
        if (strcmp(bases->items[i].diff_id.text, manifest->layers[0].diff_id.text) == 0)
            return restore(bases->items[i].image, archive, err);
    return 0;
}
