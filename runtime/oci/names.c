/* Finding and listing images, by their names and digests. */
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/cluster/catalog.h"
#include "runtime/oci/claims.h"

#define DIGEST_PREFIX "sha256:"
#define SUGGESTED_MAX_BYTES 200
#define DIGITS_MIN 12 /* as many as a list shows */

struct origin origin_of(const struct oci_reference *reference)
{
    struct origin origin;
    snprintf(origin.text, sizeof(origin.text), "%s/%s", reference->registry.text,
             reference->repository);
    return origin;
}

int image_name_parse(const char *text, struct oci_reference *out_reference, struct err *err)
{
    struct oci_digest digest;
    if (oci_digest_parse(span_of_string(text), &digest) == 0)
        return err_set(err, ERR_NOT_FOUND,
                       "You have no image with the digest %s, and a digest alone is no name. Write "
                       "it as NAME@DIGEST.",
                       digest.text);
    if (oci_reference_parse(text, out_reference, err) < 0)
        return -1;
    if (strcmp(oci_reference_format_short(out_reference).text, "host") == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The image \"host\" is built in. Choose another name.");
    return 0;
}

struct oci_name image_name_canonical(const char *name)
{
    struct err ignored;
    struct oci_reference reference;
    return image_name_parse(name, &reference, &ignored) < 0 ? (struct oci_name){""}
                                                            : oci_reference_format(&reference);
}

struct oci_name image_name_shorten(const char *name)
{
    struct err ignored;
    struct oci_reference reference;
    if (oci_reference_parse(name, &reference, &ignored) < 0)
        return (struct oci_name){""};
    return oci_reference_format_short(&reference);
}

json_t *image_pin(struct image *image, const char *owner, const char *name)
{
    const char *origin = NULL;
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (is_open_to(claim, owner) && (!origin || strcmp(name_of(claim), name ?: "") == 0))
            origin = json_get_string(claim, "origin") ?: origin;

    image->used_ms = clock_wall_ms();
    OWNED_JSON *pin = json_pack("{s:s, s:s, s:s*}", "name",
                                name ? image_name_shorten(name).text : image->digest.text, "digest",
                                image->digest.text, "origin", origin);
    return json_object_update(pin, json_object_get(image->record, "config")) < 0 ? NULL : TAKE(pin);
}

/* The owner's own comes before the operator's. Of two that a crash has left, the later counts. */
static struct image *find_named(const struct images *images, const char *owner, const char *name,
                                const json_t **out_claim)
{
    struct image *found = NULL;
    const json_t *best = NULL;
    list_for_each(struct image, image, &images->all, link) {
        const json_t *claim;
        for_each_item(claim, claims_of(image)) {
            if (!is_open_to(claim, owner) || strcmp(name_of(claim), name) != 0)
                continue;
            int order = best ? is_own(claim, owner) - is_own(best, owner) : 1;
            if (order > 0 || (order == 0 && json_get_integer(claim, "named_ms") >
                                                json_get_integer(best, "named_ms"))) {
                found = image;
                best = claim;
            }
        }
    }
    if (out_claim)
        *out_claim = best;
    return found;
}

static struct image *find_by_digest(const struct images *images, const char *owner,
                                    const char *digest)
{
    struct image *image = image_find(images, digest);
    return image && image_is_open_to(image, owner) ? image : NULL;
}

bool image_digest_begins(const char *digest, const char *digits)
{
    return span_starts_with(span_of_string(image_digits_of(digest) ?: ""), digits);
}

const char *image_digits_of(const char *text)
{
    if (span_starts_with(span_of_string(text), DIGEST_PREFIX))
        text += strlen(DIGEST_PREFIX);
    size_t count = strspn(text, "0123456789abcdef");
    return count >= DIGITS_MIN && text[count] == '\0' ? text : NULL;
}

/* NULL unless there is just one. `out_count` is optional. */
static struct image *find_by_digits(const struct images *images, const char *owner,
                                    const char *text, size_t *out_count)
{
    const char *digits = image_digits_of(text);
    struct image *found = NULL;
    size_t count = 0;
    list_for_each(struct image, image, &images->all, link) {
        if (digits && image_is_open_to(image, owner) &&
            image_digest_begins(image->digest.text, digits)) {
            found = image;
            count++;
        }
    }
    if (out_count)
        *out_count = count;
    return count == 1 ? found : NULL;
}

int images_check_digits(const struct images *images, const char *owner, const char *text,
                        struct err *err)
{
    size_t count;
    if (!image_digits_of(text) || find_by_digits(images, owner, text, &count))
        return 0;
    if (count > 1)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The digests of %zu images begin with %s. Give more digits, or a name.",
                       count, text);
    return err_set(err, ERR_NOT_FOUND, "You have no image whose digest begins with %.80s.", text);
}

struct image *images_look_up(const struct images *images, const char *owner, const char *text,
                             struct oci_name *out_name)
{
    struct err ignored;
    struct oci_reference reference;
    if (image_name_parse(text, &reference, &ignored) == 0) {
        *out_name = oci_reference_format(&reference);
        struct image *image = find_named(images, owner, out_name->text, NULL);
        if (image)
            return image;
    }
    out_name->text[0] = '\0';
    return find_by_digits(images, owner, text, NULL);
}

json_t *images_find(struct runtime *runtime, const char *owner, const char *name)
{
    struct oci_name canonical;
    struct image *image = images_look_up(runtime->images, owner, name, &canonical);
    const json_t *shared = json_object_get(catalog_find_image(runtime, owner, name), "image");
    if (shared && (!image || strcmp(image->digest.text, json_get_string(shared, "digest")) != 0))
        return NULL;
    if (image)
        return image_pin(image, owner, canonical.text[0] != '\0' ? canonical.text : NULL);

    struct err ignored;
    struct oci_reference reference;
    if (image_name_parse(name, &reference, &ignored) < 0)
        return NULL;
    image = find_by_digest(runtime->images, owner, reference.digest.text);
    return image ? image_pin(image, owner, oci_reference_format(&reference).text) : NULL;
}

static int insert_by_name(json_t *list, json_t *item)
{
    size_t at = 0;
    while (at < json_array_size(list) &&
           strcmp(name_of(json_array_get(list, at)), name_of(item)) < 0)
        at++;
    return json_array_insert_new(list, at, item);
}

/* `claim` may be the note of a name in a cluster, and then the image may be absent. */
static json_t *describe(struct runtime *runtime, const char *owner, const json_t *claim,
                        const json_t *record)
{
    const char *digest = json_get_string(record, "digest") ?: "";
    const struct image *image = image_find(runtime->images, digest);
    // clang-format off
    return json_pack("{s:s, s:s, s:I, s:I, s:b, s:b}",
        "name", image_name_shorten(name_of(claim)).text,
        "digest", digest,
        "size_bytes", (json_int_t)image_size_bytes(record),
        "used_ms", (json_int_t)(image ? image->used_ms : json_get_integer(claim, "created_ms")),
        "in_use", image && image_is_needed_by(runtime, image, owner),
        "shared", json_get_bool(claim, "shared"));
    // clang-format on
}

json_t *images_list(struct runtime *runtime, const char *owner)
{
    OWNED_JSON *list = json_array();
    OWNED_JSON *shared = catalog_list_images(runtime, owner);
    const json_t *note;
    for_each_item(note, shared)
        if (insert_by_name(list, describe(runtime, owner, note, json_object_get(note, "image"))) <
            0)
            return NULL;
    list_for_each(struct image, image, &runtime->images->all, link) {
        const json_t *claim;
        for_each_item(claim, claims_of(image)) {
            const json_t *in_force = NULL;
            if (name_of(claim)[0] != '\0' && is_open_to(claim, owner))
                find_named(runtime->images, owner, name_of(claim), &in_force);
            if (claim == in_force && !catalog_find_image(runtime, owner, name_of(claim)) &&
                insert_by_name(list, describe(runtime, owner, claim, image->record)) < 0)
                return NULL;
        }
    }
    return TAKE(list);
}

/* Its other tags, or else the nearest name. */
void images_suggest(struct buf *out, struct runtime *runtime, const char *owner, const char *name)
{
    struct err ignored;
    struct oci_reference wanted;
    struct oci_reference other;
    bool is_name = oci_reference_parse(name, &wanted, &ignored) == 0;
    OWNED_JSON *list = images_list(runtime, owner);
    OWNED_BUF names = {0};
    struct text_nearest nearest = {.wanted = name};
    const json_t *item;
    for_each_item(item, list) {
        text_nearest_offer(&nearest, name_of(item));
        if (is_name && names.length < SUGGESTED_MAX_BYTES &&
            oci_reference_parse(name_of(item), &other, &ignored) == 0 &&
            strcmp(origin_of(&wanted).text, origin_of(&other).text) == 0)
            buf_printf(&names, "%s%s", names.length > 0 ? "\" or \"" : "", name_of(item));
    }
    if (names.length > 0 || nearest.best)
        buf_printf(out, " Did you mean \"%s\"?",
                   names.length > 0 ? buf_string(&names) : nearest.best);
}
