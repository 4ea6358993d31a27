/* The ways by which an image comes: from a registry, from an archive, and again for a bundle. */
#include "runtime/cluster/catalog.h"
#include "runtime/oci/default.h"
#include "runtime/oci/state.h"
#include "runtime/sandbox/sandbox.h"
#include "runtime/sandbox/standing.h"
#include "runtime/template/template.h"

#define NAMES_SHOWN 12

/* It runs on a fiber of its own, for as long as anyone waits. The last to leave frees it. */
struct pull {
    struct list link; /* while others may join */
    struct runtime *runtime;
    struct oci_reference reference;
    char owner[SANDBOX_OWNER_MAX + 1];
    json_t *standing;
    json_t *credentials;
    bool shares;
    bool is_vouched;

    struct fiber *fiber; /* NULL once it has ended */
    struct list waiters;
    struct fiber_queue ended;
    struct image *image; /* held; or NULL, and then there is a failure */
    struct err failure;
};

struct waiter {
    struct list link;
    const struct progress *progress;
};

static void list_names(struct buf *out, struct runtime *runtime, const char *owner)
{
    OWNED_JSON *list = images_list(runtime, owner);
    buf_append_string(out, "host");
    for (size_t i = 0; i < MIN(json_array_size(list), NAMES_SHOWN); i++)
        buf_printf(out, ", %.80s", json_get_string(json_array_get(list, i), "name"));
    if (json_array_size(list) > NAMES_SHOWN)
        buf_append_string(out, ", and more in the catalog");
}

/* The name may be a slip for one that is here. */
static int add_choices(struct runtime *runtime, const char *owner, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_BUF choices = {0};
    buf_append_string(&choices, "The images here: ");
    list_names(&choices, runtime, owner);
    /* A denial ends in a command, which nothing may follow. */
    if (err->code == ERR_DENIED)
        buf_printf(&text, "%.300s. %s", buf_string(&choices), err->message);
    else
        buf_printf(&text, "%.900s %s.", err->message, buf_string(&choices));
    return text.failed || choices.failed ? -1 : err_reword(err, "%s", buf_string(&text));
}

static int check_pull(struct runtime *runtime, const struct image_asker *asker, const char *name,
                      struct oci_reference *out_reference, struct err *err)
{
    if (runtime_check_usable(runtime, err) < 0)
        return -1;
    if (image_name_parse(name, out_reference, err) < 0 ||
        images_check_digits(runtime->images, asker->owner, name, err) < 0 ||
        oci_source_check(runtime, asker->policy, asker->standing, out_reference, err) < 0)
        return add_choices(runtime, asker->owner, err);
    return 0;
}

/* As for an image that is here, NAME@DIGEST goes by its digest. */
static const json_t *find_shared(struct runtime *runtime, const char *owner, const char *name)
{
    const char *at = strchr(name, '@');
    return catalog_find_image(runtime, owner, name)
               ?: at ? catalog_find_image(runtime, owner, at + 1)
                     : NULL;
}

int images_check_pull(struct runtime *runtime, const struct image_asker *asker, const char *name,
                      struct err *err)
{
    struct oci_reference reference;
    return default_image_is_named(runtime, name) || find_shared(runtime, asker->owner, name)
               ? runtime_check_usable(runtime, err)
               : check_pull(runtime, asker, name, &reference, err);
}

static void free_if_done(struct pull *pull)
{
    if (pull->fiber || !list_is_empty(&pull->waiters))
        return;
    image_release(&pull->image);
    json_decref(pull->standing);
    json_decref(pull->credentials);
    free(pull);
}

static void tell_waiters(void *context, const char *text, uint64_t done, uint64_t total)
{
    struct pull *pull = context;
    list_for_each(struct waiter, waiter, &pull->waiters, link)
        progress_report(waiter->progress, text, done, total);
}

/* Only a registry that the operator has named may have a private address. */
static int vouch(const struct pull *pull, struct policy *policy, struct err *err)
{
    struct oci_name pattern = oci_pattern_of(&pull->reference);
    struct oci_reference chosen;
    images_lift_quotas(policy);
    json_decref(policy->images);
    policy->images = json_pack("[s]", pattern.text);
    if (image_name_parse(default_image_name(pull->runtime), &chosen, err) == 0 &&
        oci_pattern_matches(pattern.text, &chosen)) {
        OWNED_JSON *named = TAKE(policy->operator_images);
        policy->operator_images = json_copy(policy->images);
        json_array_extend(policy->operator_images, named);
    }
    return policy->images ? 0 : err_no_memory(err);
}

static int run_pull(struct pull *pull, struct err *err)
{
    struct runtime *runtime = pull->runtime;
    const struct oci_manifest *manifest;
    CLEANUP(policy_free) struct policy policy = {0};
    OWNED_OCI_SOURCE *source = NULL;
    struct image_asker asker = {pull->owner,
                                &policy,
                                pull->standing,
                                pull->credentials,
                                .progress = &(struct progress){tell_waiters, pull},
                                .shares = pull->shares};
    if (standing_resolve(&runtime->config, pull->standing, &policy, NULL, err) < 0 ||
        (pull->is_vouched && vouch(pull, &policy, err) < 0) ||
        oci_source_open_registry(runtime, &policy, pull->standing,
                                 oci_reference_format(&pull->reference).text, pull->credentials,
                                 &source, err) < 0)
        return -1;
    if (oci_source_resolve(source, &manifest, err) < 0)
        return err->code == ERR_NOT_FOUND ? add_choices(runtime, pull->owner, err) : -1;
    if (fill_image(runtime, &asker, source, manifest, &pull->reference, true, &pull->image, err) <
        0)
        return err_wrap(err, "Can't pull %s", oci_reference_format_short(&pull->reference).text);
    return 0;
}

static void pull_main(void *context)
{
    struct pull *pull = context;
    run_pull(pull, &pull->failure);
    list_remove(&pull->link);
    pull->fiber = NULL;
    fiber_wake_all(&pull->ended);
    free_if_done(pull);
}

static bool are_equal(const json_t *a, const json_t *b)
{
    return a == b || json_equal(a, b);
}

/* Other owners must each show that they may have it. They share its layers as those come. */
static struct pull *find_pull(const struct images *images, const struct image_asker *asker,
                              const char *name)
{
    list_for_each(struct pull, pull, &images->pulls, link)
        if (strcmp(pull->owner, asker->owner) == 0 && pull->shares == asker->shares &&
            strcmp(oci_reference_format(&pull->reference).text, name) == 0 &&
            are_equal(pull->standing, asker->standing) &&
            are_equal(pull->credentials, asker->credentials))
            return pull;
    return NULL;
}

static struct pull *start_pull(struct runtime *runtime, const struct image_asker *asker,
                               const struct oci_reference *reference, struct err *err)
{
    OWNED struct pull *pull = calloc(1, sizeof(*pull));
    if (!pull) {
        err_no_memory(err);
        return NULL;
    }
    if (fiber_start(pull_main, pull, &pull->fiber, err) < 0)
        return NULL;
    pull->runtime = runtime;
    pull->reference = *reference;
    snprintf(pull->owner, sizeof(pull->owner), "%s", asker->owner);
    pull->standing = json_incref((json_t *)asker->standing);
    pull->credentials = json_incref((json_t *)asker->credentials);
    pull->shares = asker->shares;
    pull->is_vouched = asker->is_vouched;
    list_init(&pull->waiters);
    fiber_queue_init(&pull->ended);
    list_append(&runtime->images->pulls, &pull->link);
    return TAKE(pull);
}

static int take_result(struct pull *pull, const char *name, json_t **out_pin, struct err *err)
{
    if (pull->fiber)
        return err_set(err, ERR_UNAVAILABLE, "The pull was cancelled.");
    if (!pull->image) {
        *err = pull->failure;
        return -1;
    }
    *out_pin = image_pin(pull->image, pull->owner, name);
    return *out_pin ? 0 : err_no_memory(err);
}

int images_pull_anew(struct runtime *runtime, const struct image_asker *asker, const char *name,
                     json_t **out_pin, struct err *err)
{
    struct oci_reference reference;
    if ((asker->is_vouched ? image_name_parse(name, &reference, err)
                           : check_pull(runtime, asker, name, &reference, err)) < 0)
        return -1;
    struct oci_name canonical = oci_reference_format(&reference);
    struct pull *pull = find_pull(runtime->images, asker, canonical.text)
                            ?: start_pull(runtime, asker, &reference, err);
    if (!pull)
        return -1;

    struct waiter waiter = {.progress = asker->progress};
    list_append(&pull->waiters, &waiter.link);
    fiber_wait_cancellable(&pull->ended, FIBER_FOREVER);
    list_remove(&waiter.link);
    if (pull->fiber && list_is_empty(&pull->waiters)) {
        list_remove(&pull->link);
        fiber_cancel(pull->fiber);
    }
    int result = take_result(pull, canonical.text, out_pin, err);
    free_if_done(pull);
    return result;
}

/* Under the default policy, whose `hosts` may say where the registry is. */
static int pull_default(struct runtime *runtime, const struct progress *progress, const char *name,
                        json_t **out_pin, struct err *err)
{
    OWNED_JSON *standing = json_pack("{s:s, s:b}", "bound", "", "operator", true);
    const struct image_asker asker = {IMAGES_DEFAULT_OWNER, .standing = standing,
                                      .progress = progress, .shares = true, .is_vouched = true};
    if ((standing ? images_pull_anew(runtime, &asker, name, out_pin, err) : err_no_memory(err)) < 0)
        return err_wrap(err, "The default image (\"default_image\" in config.json)");
    return 0;
}

int images_pull(struct runtime *runtime, const struct image_asker *asker, const char *name,
                json_t **out_pin, struct err *err)
{
    const json_t *note = find_shared(runtime, asker->owner, name);
    if (note)
        return catalog_pull_image(runtime, note, asker->progress, out_pin, err);
    if (!default_image_is_named(runtime, name))
        return images_pull_anew(runtime, asker, name, out_pin, err);

    /* A new runner may not know yet that the operator has loaded or pulled it. While the shared
     * place is down, the registry's must do. */
    const struct oci_name canonical = image_name_canonical(name);
    catalog_look(runtime, TEMPLATE_OWNER, err);
    note = find_shared(runtime, asker->owner, canonical.text);
    return note ? catalog_pull_image(runtime, note, asker->progress, out_pin, err)
                : pull_default(runtime, asker->progress, canonical.text, out_pin, err);
}

int images_pull_for_all(struct runtime *runtime, const struct image_asker *asker, const char *name,
                        json_t **out_pin, struct err *err)
{
    OWNED_JSON *pin = NULL;
    if (images_pull_anew(runtime, asker, name, &pin, err) < 0 ||
        catalog_share_image(runtime, asker, image_name_canonical(name).text, pin, err) < 0)
        return -1;
    *out_pin = TAKE(pin);
    return 0;
}

int images_import(struct runtime *runtime, const struct image_asker *asker,
                  struct oci_source *archive, const char *name, json_t **out_pin, struct err *err)
{
    const struct oci_manifest *manifest;
    struct oci_reference reference;
    if (runtime_check_usable(runtime, err) < 0 || oci_source_resolve(archive, &manifest, err) < 0)
        return -1;
    if (!name && !manifest->name)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The archive has no name for its image. Give it one with --name.");
    if (image_name_parse(name ?: manifest->name, &reference, err) < 0)
        return name ? -1 : err_wrap(err, "Pass --name, since the archive's own won't do");
    if (reference.digest.text[0] != '\0' &&
        strcmp(reference.digest.text, manifest->digest.text) != 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The name has a digest, but the archive's image has %s. Name it by a tag.",
                       manifest->digest.text);

    struct image_asker marked = *asker;
    marked.names_for_cluster = catalog_is_shared(runtime) && !asker->names_only_here;
    const struct oci_name canonical = oci_reference_format(&reference);
    OWNED_IMAGE *image = NULL;
    if (fill_image(runtime, &marked, archive, manifest, &reference, false, &image, err) < 0)
        return -1;
    OWNED_JSON *pin = image_pin(image, asker->owner, canonical.text);
    if (!pin)
        return err_no_memory(err);
    if (marked.names_for_cluster &&
        catalog_share_image(runtime, asker, canonical.text, pin, err) < 0)
        return -1;
    *out_pin = TAKE(pin);
    return 0;
}

/* Of the foreign pin, only its digest counts. The name is just what people will see. */
int images_obtain_again(struct runtime *runtime, const struct image_asker *asker,
                        const json_t *foreign_pin, json_t **out_pin, struct err *err)
{
    struct oci_digest digest;
    struct oci_reference reference;
    if (oci_digest_parse(json_get_span(foreign_pin, "digest"), &digest) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "Its image has no valid digest.");
    bool has_name =
        image_name_parse(json_get_string(foreign_pin, "name") ?: "", &reference, err) == 0;
    struct oci_name name = has_name ? oci_reference_format(&reference) : (struct oci_name){""};
    struct oci_name shown = has_name ? oci_reference_format_short(&reference) : name;

    OWNED_IMAGE *copy = NULL;
    if (catalog_obtain_image(runtime, asker->owner, digest.text, &copy, err) < 0)
        return -1;
    struct image *image = image_find(runtime->images, digest.text);
    if (!copy && (!image || !image_is_open_to(image, asker->owner))) {
        if (image_name_parse(json_get_string(foreign_pin, "origin") ?: "", &reference, err) < 0)
            return err_set(err, ERR_NOT_FOUND,
                           "It was made on the image %s@%s, which you don't have, and which came "
                           "from no registry. Load that first, with: paddock image load",
                           shown.text, digest.text);
        reference.tag[0] = '\0';
        reference.digest = digest;
        OWNED_JSON *pin = NULL;
        if (images_pull(runtime, asker, oci_reference_format(&reference).text, &pin, err) < 0)
            return err_wrap(err, "It needs the image %s", oci_reference_format(&reference).text);
        if (strcmp(json_get_string(pin, "digest"), digest.text) != 0)
            return err_set(err, ERR_CONFLICT, "Its digest %s is not that of one image.",
                           digest.text);
        image = image_find(runtime->images, digest.text);
    }
    *out_pin = image_pin(image, asker->owner, has_name ? name.text : NULL);
    return *out_pin ? 0 : err_no_memory(err);
}
