/*
 * An image on its way between runners. Only unpacked layers are kept, so it travels as one layer
 * with all its files, and keeps its digest. One that a registry has is pulled by that digest.
 */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/cluster/catalog_state.h"
#include "runtime/oci/claims.h"
#include "runtime/oci/files.h"
#include "runtime/sandbox/layers_link.h"
#include "runtime/template/template.h"

int layer_describe(struct runtime *runtime, const json_t *pin, json_t **out_image, struct err *err)
{
    const struct image *image = image_find(runtime->images, note_text(pin, "digest"));
    if (!image)
        return err_set(err, ERR_NOT_FOUND, "The image \"%s\" is no longer on this runner.",
                       note_text(pin, "name"));
    // clang-format off
    *out_image = json_pack("{s:s, s:O, s:O, s:O*}",
        "digest", image->digest.text,
        "config", json_object_get(image->record, "config"),
        "layers", image_original_layers(image->record),
        "origin", json_object_get(pin, "origin"));
    // clang-format on
    return *out_image ? 0 : err_no_memory(err);
}

static int read_layer(void *context, struct span *out_piece, struct err *err)
{
    struct layers_reader *packer = context;
    struct wire body;
    packer->deadline_ms = clock_monotonic_ms() + STALL_MS;
    if (layers_link_receive(packer, LAYERS_DATA, &body, err) < 0)
        return -1;
    *out_piece = body.rest;
    return 0;
}

int layer_upload(const struct offering *offering, const char *name, json_t **out_object,
                 struct err *err)
{
    char title[PROGRESS_TEXT_MAX];
    snprintf(title, sizeof(title), "Uploading the image %.150s", note_text(offering->pin, "name"));
    const struct object_order order = {offering->order.view, title, offering->order.progress};
    OWNED_READER *packer = NULL;
    if (files_start_packing(order.view->runtime, offering->pin, LAYERS_COMPRESSED, &packer, err) <
        0)
        return -1;
    return object_upload(&order, name, read_layer, packer, out_object, err);
}

/* A reader that has gone says why itself. */
static int write_pipe(void *pipe, struct span piece, struct err *err)
{
    while (piece.length > 0) {
        ssize_t length = write(socket_fd(pipe), piece.data, piece.length);
        if (length >= 0)
            piece = span_slice(piece, (size_t)length, SIZE_MAX);
        else if (errno == EPIPE)
            break;
        else if (errno != EAGAIN || socket_await_writable_cancellable(pipe, FIBER_FOREVER) < 0)
            return errno == ECANCELED
                       ? err_set(err, ERR_CONFLICT, "Nobody waits for the image any more.")
                       : err_from_errno(err, "pass the image on");
    }
    return 0;
}

static int fetch_layer(void *context, int fd, struct err *err)
{
    const struct errand *errand = context;
    const struct object_order order = {errand->view, "Downloading the image", &errand->progress};
    OWNED_SOCKET *pipe = NULL;
    if (socket_adopt(fd, &pipe, err) < 0)
        return -1;
    return object_download(&order, note_layer(errand->note), write_pipe, pipe, err);
}

static const char *digest_of(const struct errand *errand)
{
    return note_text(note_image(errand->note), "digest");
}

static int unpack(struct errand *errand, const char *copier, struct err *err)
{
    const json_t *described = note_image(errand->note);
    json_t *hash = json_object_get(note_layer(errand->note), "hash");
    // clang-format off
    OWNED_JSON *flat = json_pack("{s:O, s:O, s:[{s:O, s:O, s:O}]}",
        "digest", json_object_get(described, "digest"),
        "config", json_object_get(described, "config"),
        "layers",
            "digest", hash,
            "diff_id", hash,
            "size", json_object_get(note_layer(errand->note), "bytes"));
    // clang-format on
    struct policy policy = {0};
    const struct image_asker asker = {copier, &policy,
                                      .original_layers = json_object_get(described, "layers")};
    struct oci_reference name;
    char text[sizeof("copy@") + sizeof(struct oci_digest)];
    const struct oci_manifest *manifest;
    OWNED_OCI_SOURCE *source = NULL;
    images_lift_quotas(&policy);
    snprintf(text, sizeof(text), "copy@%s", digest_of(errand));
    if (oci_reference_parse(text, &name, err) < 0 ||
        oci_source_open_layer(flat, fetch_layer, errand, &source, err) < 0 ||
        oci_source_resolve(source, &manifest, err) < 0)
        return -1;
    return fill_image(errand->runtime, &asker, source, manifest, &name, false, &errand->image, err);
}

/* Its maker has shown that they may have it. Their policy still says where the registry is. */
static int pull(struct errand *errand, const char *copier, struct err *err)
{
    const struct image_asker asker = {copier, .standing = json_object_get(errand->note, "standing"),
                                      .progress = &errand->progress, .is_vouched = true};
    OWNED_BUF name = {0};
    OWNED_JSON *pin = NULL;
    buf_printf(&name, "%s@%s", note_text(note_image(errand->note), "origin"), digest_of(errand));
    if (images_pull_anew(errand->runtime, &asker, buf_string(&name), &pin, err) < 0)
        return -1;
    errand->image = image_find(errand->runtime->images, digest_of(errand));
    if (!errand->image)
        return err_set(err, ERR_CONFLICT, "Its digest %s is not that of one image.",
                       digest_of(errand));
    errand->image->holders++;
    return 0;
}

/*
 * A note that has its layer, or else that of a name or a template: its registry may want a login
 * or a policy that the maker of a snapshot didn't need.
 */
static const json_t *find_best(struct view **view, const char *digest)
{
    struct view *views[] = {*view, view_of((*view)->runtime, TEMPLATE_OWNER)};
    const json_t *best = NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(views) && views[i]; i++) {
        const char *name;
        const json_t *note;
        json_object_foreach(views[i]->live, name, note) {
            if (json_member_is(note_image(note), "digest", digest) && !note_layer(best) &&
                (note_layer(note) || !json_member_is(note, "kind", "snapshot"))) {
                *view = views[i];
                best = note;
            }
        }
    }
    return best;
}

bool layer_is_needed(struct view *view, const json_t *pin)
{
    return !json_has(pin, "origin") || note_layer(find_best(&view, note_text(pin, "digest")));
}

static int choose_note(struct errand *errand, struct err *err)
{
    if (note_layer(errand->note))
        return 0;
    /* The note at hand may do, so a failure is for later to show. */
    catalog_look(errand->runtime, TEMPLATE_OWNER, err);
    json_t *best = json_incref((json_t *)find_best(&errand->view, digest_of(errand)));
    if (best) {
        json_decref(errand->note);
        errand->note = best;
    }
    if (note_layer(errand->note) || json_has(note_image(errand->note), "origin"))
        return 0;
    return err_set(err, ERR_NOT_FOUND,
                   "The image %s is neither on this runner nor in the shared place. Load it again, "
                   "with: paddock image load",
                   digest_of(errand));
}

/* The image has needed a name only to get here. From now on it stays for as long as it is used. */
static int obtain(struct errand *errand, struct err *err)
{
    struct runtime *runtime = errand->runtime;
    if (choose_note(errand, err) < 0)
        return -1;
    /* One for each folder, so that owners share neither their turns nor their right to a layer. */
    char copier[sizeof(IMAGES_COPY_PREFIX) + sizeof(errand->view->folder)];
    snprintf(copier, sizeof(copier), IMAGES_COPY_PREFIX "%s", errand->view->folder);
    if ((note_layer(errand->note) ? unpack(errand, copier, err) : pull(errand, copier, err)) < 0)
        return -1;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    int result = image_take_name(runtime, errand->image, copier, NULL, err);
    fiber_unlock(&runtime->images->records_lock);
    return result;
}

static struct errand *begin(struct view *view, const char *key, const json_t *note, struct err *err)
{
    struct errand *errand = errand_begin(view->runtime, key, obtain, err);
    if (errand) {
        errand->view = view;
        errand->note = json_incref((json_t *)note);
    }
    return errand;
}

int layer_obtain(struct view *view, const json_t *note, const struct catalog_wait *wait,
                 struct image **out_image, struct err *err)
{
    if (!view)
        return err_no_memory(err);
    const json_t *described = note_image(note);
    /* No owner waits for another's source, or learns why that has failed. */
    char key[ERRAND_KEY_SIZE];
    snprintf(key, sizeof(key), "%s %.80s", view->folder, note_text(described, "digest"));
    struct errand *errand = errand_find(view->runtime, key);
    struct image *image = image_find(view->runtime->images, note_text(described, "digest"));
    if (errand || !image) {
        errand = errand ?: begin(view, key, note, err);
        return errand ? errand_await(errand, wait, out_image, err) : -1;
    }
    if (json_has(described, "layers") && !image_has_same_content(image->record, described))
        return err_set(err, ERR_CONFLICT, "Another image has the digest %s.", image->digest.text);
    image->holders++;
    *out_image = image;
    return 0;
}

int catalog_obtain_image(struct runtime *runtime, const char *owner, const char *digest,
                         struct image **out_image, struct err *err)
{
    struct view *view = catalog_is_shared(runtime) ? view_of(runtime, owner) : NULL;
    const json_t *note = view ? find_best(&view, digest) : NULL;
    return note ? layer_obtain(view, note, &(struct catalog_wait){FIBER_FOREVER, NULL}, out_image,
                               err)
                : 0;
}
