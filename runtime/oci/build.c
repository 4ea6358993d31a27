/*
 * Only buildah reads the Dockerfile, and it pulls nothing. When it stops for lack of an image, it
 * is given that and runs again. Its cache then has the steps that are done, so each runs once.
 */
#include "runtime/oci/build.h"

#include "runtime/base/clock.h"
#include "runtime/cluster/catalog.h"
#include "runtime/oci/build_base.h"
#include "runtime/oci/build_context.h"
#include "runtime/oci/build_log.h"
#include "runtime/oci/build_step.h"
#include "runtime/oci/state.h"
#include "runtime/sandbox/egress.h"

#define STALL_MS 600000
/* An image may have several names, and each may be missed twice. */
#define PASSES_MAX (4 * BUILD_BASES_MAX)
#define OPTIONS_MAX_BYTES (512 * KIB)

struct image_build {
    struct list link;
    struct oci_name name; /* as people write it */
    const struct image_asker *asker;
    json_t *options;
    struct sandbox *sandbox;
    struct build_step context; /* from its first byte on */
    struct build_bases bases;
    json_t *aliases; /* {an image as the Dockerfile names it: as buildah does} */
    json_t *renamed; /* the same, for the names that have a tag there, and for the digests */
};

void image_build_close(struct image_build **place)
{
    OWNED struct image_build *build = TAKE(*place);
    struct err ignored;
    if (!build)
        return;
    list_remove(&build->link);
    build_step_release(&build->context);
    if (build->sandbox)
        sandbox_delete(build->sandbox, &ignored);
    sandbox_release(&build->sandbox);
    build_bases_release(&build->bases);
    json_decref(build->options);
    json_decref(build->aliases);
    json_decref(build->renamed);
}

static json_t *new_machine(void)
{
    return json_pack("{s:b}", "builder", true);
}

static int check_builder(struct runtime *runtime, const struct image_asker *asker, struct err *err)
{
    OWNED_JSON *machine = new_machine();
    if (!machine)
        return err_no_memory(err);
    if (runtime_check_usable(runtime, err) < 0 ||
        machine_choose_isolation(&machine, NULL, asker->policy, err) < 0)
        return -1;
    if (machine_check(runtime, machine, asker->policy, asker->standing, err) < 0)
        return err_wrap(err, "A build runs its steps in containers");
    return 0;
}

int image_build_check(struct runtime *runtime, const struct image_asker *asker, const char *name,
                      struct err *err)
{
    struct oci_reference reference;
    if (image_name_parse(name, &reference, err) < 0)
        return -1;
    if (reference.digest.text[0] != '\0')
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A new image has no digest yet. Name it by a tag, as in app:1.");
    return check_builder(runtime, asker, err);
}

int image_build_check_not_awaited(struct runtime *runtime, const char *owner, const char *name,
                                  struct err *err)
{
    struct oci_reference reference;
    if (oci_reference_parse(name, &reference, err) < 0)
        return 0;
    struct oci_name wanted = oci_reference_format_short(&reference);
    list_for_each(struct image_build, build, &runtime->images->builds, link)
        if (strcmp(build->name.text, wanted.text) == 0 &&
            (strcmp(build->asker->owner, owner) == 0 || image_asker_shares(build->asker)))
            return err_set(err, ERR_CONFLICT,
                           "The image \"%s\" is still building. Try again when that has ended. If "
                           "image_build began it, that tool waits when given only the name.",
                           wanted.text);
    return 0;
}

static int check_options(json_t *options, struct err *err)
{
    static const char *const strings[] = {"text", "dockerfile", "target"};
    if (!json_is_object(options) || json_dumpb(options, NULL, 0, JSON_COMPACT) > OPTIONS_MAX_BYTES)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A build's options must be an object of at most 512 KB.");
    for (size_t i = 0; i < ARRAY_LENGTH(strings); i++)
        if (json_has(options, strings[i]) && !json_get_string(options, strings[i]))
            return err_set(err, ERR_INVALID_ARGUMENT, "\"%s\" must be a string without NULs.",
                           strings[i]);

    json_t *args = json_object_get(options, "args");
    bool is_fine = !args || json_is_object(args);
    const char *name;
    const json_t *value;
    json_object_foreach(args, name, value) {
        is_fine &= name[0] != '\0' && !strchr(name, '=') && json_get_string(args, name);
    }
    return is_fine ? 0
                   : err_set(err, ERR_INVALID_ARGUMENT,
                             "Each build argument needs a name without \"=\", and a string.");
}

/* It has no secrets, which would end up in the image. Nobody can size it, so it gets the most. */
static int create_sandbox(struct runtime *runtime, struct image_build *build, struct err *err)
{
    const struct image_asker *asker = build->asker;
    OWNED_JSON *machine = new_machine();
    OWNED_JSON *standing = json_incref((json_t *)asker->standing);
    OWNED_JSON *labels = json_pack("{s:s}", "paddock/building", "image");
    OWNED_JSON *env = json_object();
    if (!machine || !labels || !env)
        return err_no_memory(err);
    const struct sandbox_spec spec = {
        .owner = asker->owner,
        .policy = asker->policy,
        .request = request_id_new(),
        .ephemeral = true,
        .machine = machine,
        .settings = {.limits = asker->policy->limits, .labels = labels},
        .env = env,
        .standing = standing,
    };
    if (sandbox_create(runtime, &spec, &build->sandbox, err) < 0)
        return -1;
    return sandbox_await_creation(build->sandbox, FIBER_FOREVER, err);
}

/* Where the package mirrors are, as NAME=value in JSON strings, each with a comma. */
static void put_variables(struct buf *out, const struct sandbox *sandbox)
{
    OWNED_JSON *env = egress_env(sandbox);
    OWNED_JSON *trust = egress_trust_env();
    const char *name;
    const json_t *value;
    json_object_foreach(env, name, value) {
        OWNED_JSON *variable = json_sprintf("%s=%s", name, json_string_value(value));
        if (variable && !json_has(trust, name)) {
            json_append(out, variable);
            buf_append_byte(out, ',');
        }
        out->failed |= !variable;
    }
    out->failed |= !env || !trust;
}

static int prepare(struct image_build *build, struct err *err)
{
    OWNED_BUF variables = {0};
    put_variables(&variables, build->sandbox);
    if (variables.failed)
        return err_no_memory(err);
    if (build_step_run(build->sandbox, BUILD_WORDS("prepare", buf_string(&variables)),
                       span_of("", 0), err) == 0)
        return 0;
    if (err->code == ERR_INVALID_ARGUMENT)
        err->code = ERR_UNSUPPORTED;
    return -1;
}

int image_build_open(struct runtime *runtime, const struct image_asker *asker, const char *name,
                     const json_t *options, struct image_build **out_build, struct err *err)
{
    struct oci_reference reference;
    if (image_name_parse(name, &reference, err) < 0)
        return -1;
    OWNED_IMAGE_BUILD *build = calloc(1, sizeof(*build));
    if (!build)
        return err_no_memory(err);
    list_append(&runtime->images->builds, &build->link);
    build->name = oci_reference_format_short(&reference);
    build->asker = asker;
    build->options = options ? json_deep_copy(options) : json_object();
    build->aliases = json_object();
    build->renamed = json_object();
    if (!build->options || !build->aliases || !build->renamed)
        return err_no_memory(err);
    if (check_options(build->options, err) < 0 || check_builder(runtime, asker, err) < 0 ||
        catalog_look_at_all(runtime, asker->owner, err) < 0 ||
        create_sandbox(runtime, build, err) < 0 || prepare(build, err) < 0)
        return -1;
    *out_build = TAKE(build);
    return 0;
}

int image_build_write(struct image_build *build, struct span bytes, int64_t deadline_ms,
                      struct err *err)
{
    const char *depth = json_get_bool(build->options, "wrapped") ? "1" : "0";
    if ((!build->context.job.init && build_step_start(build->sandbox, BUILD_WORDS("context", depth),
                                                      NULL, &build->context, err) < 0) ||
        build_step_write(&build->context, bytes, deadline_ms, err) < 0)
        return err_wrap(err, "Can't unpack the build's context");
    return 0;
}

static int complete_context(struct image_build *build, struct err *err)
{
    if (build->context.job.init && build_step_finish(&build->context, NULL, NULL, err) < 0)
        return err_wrap(err, "Can't unpack the build's context");

    const char *path = json_get_string(build->options, "dockerfile");
    const char *words[] = {path ? "dockerfile_at" : "dockerfile_usual", path ?: BUILD_DOCKERFILE,
                           NULL};
    if (json_has(build->options, "text"))
        words[0] = "dockerfile_given";
    return build_step_run(build->sandbox, words, json_get_span(build->options, "text"), err);
}

/* A bare word may also be a stage's name, which such a flag would override. */
static bool goes_by_flag(const char *name)
{
    return strpbrk(name, "/:") && !strchr(name, '@');
}

static void put_flags(struct buf *out, const struct image_build *build)
{
    OWNED_JSON *trust = egress_trust_env();
    const char *name;
    const json_t *value;
    json_object_foreach(trust, name, value) {
        buf_printf(out, "%s ", name);
    }
    buf_append_byte(out, '\0');
    out->failed |= !trust;

    if (json_has(build->options, "target"))
        buf_printf(out, "--target=%s%c", json_get_string(build->options, "target"), '\0');
    json_object_foreach(json_object_get(build->options, "args"), name, value) {
        const char *text = json_string_value(value);
        const char *at = strrchr(text, '@');
        const char *alias = at ? json_get_string(build->renamed, at + 1) : NULL;
        buf_printf(out, "--build-arg=%s=%s%c", name, alias ?: text, '\0');
    }
    json_object_foreach(build->aliases, name, value) {
        if (goes_by_flag(name))
            buf_printf(out, "--build-context=%s=container-image://%s%c", name,
                       json_string_value(value), '\0');
    }
}

static int feed_log(void *log, struct span bytes, struct err *err UNUSED)
{
    build_log_feed(log, bytes);
    return 0;
}

static int run_buildah(struct image_build *build, struct build_log *log, struct err *err)
{
    OWNED_BUF flags = {0};
    OWNED_BUILD_STEP step = {0};
    put_flags(&flags, build);
    int result = build_step_start(build->sandbox, BUILD_WORDS("build"), &flags, &step, err)
                     ?: build_step_finish(&step, feed_log, log, err);
    build_log_end(log);
    return result;
}

/*
 * A flag tells buildah exactly which image a name means, but only if no ARG has a part in the name.
 * Failing that, the image gets a tag. No tag can hold a digest, so such a name is replaced.
 */
static int rename_base(struct image_build *build, const char *name,
                       const struct oci_reference *reference, struct err *err)
{
    const char *alias = json_get_string(build->aliases, name);
    const char *digest = reference->digest.text;
    const char *key = digest[0] != '\0' ? digest : name;
    if (json_has(build->renamed, key))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "buildah can't use the image %.400s. A digest must be written in one piece "
                       "with its name, and --platform must be this host's.",
                       name);
    if (json_object_set_new(build->renamed, key, json_string(alias)) < 0)
        return err_no_memory(err);

    struct oci_name whole = oci_reference_format(reference);
    return build_step_run(build->sandbox,
                          digest[0] != '\0' ? BUILD_WORDS("replace", digest, alias)
                                            : BUILD_WORDS("tag", alias, whole.text),
                          span_of("", 0), err);
}

static int supply_base(struct image_build *build, const char *name, struct err *err)
{
    struct oci_reference reference;
    if (oci_reference_parse(name, &reference, err) < 0)
        return -1;
    if (json_has(build->aliases, name))
        return rename_base(build, name, &reference, err);

    const struct build_base *base;
    struct image_asker asker = *build->asker;
    asker.shares = false;
    asker.credentials =
        json_object_get(json_object_get(build->options, "logins"), reference.registry.text);
    if (build_bases_supply(&build->bases, build->sandbox, &asker, name, &base, err) < 0)
        return -1;
    if (json_object_set_new(build->aliases, name, json_string(base->alias)) < 0)
        return err_no_memory(err);
    return goes_by_flag(name) ? 0 : rename_base(build, name, &reference, err);
}

/* buildah takes a word that names no stage for an image's name. */
static int supply_missing(struct image_build *build, const struct build_log *log, struct err *err)
{
    struct runtime *runtime = build->sandbox->runtime;
    const char *owner = build->asker->owner;
    const char *name = buf_string(&log->missing);
    struct oci_reference reference;
    OWNED_JSON *pin = images_find(runtime, owner, name);
    /* A build may start from the registry's image of its own name. */
    bool may_be_awaited =
        !pin && oci_reference_parse(name, &reference, err) == 0 &&
        strcmp(oci_reference_format_short(&reference).text, build->name.text) != 0;
    if (may_be_awaited && image_build_check_not_awaited(runtime, owner, name, err) < 0)
        return -1;
    if (supply_base(build, name, err) == 0)
        return 0;
    if (!pin && !strpbrk(name, "/:@") && strcmp(name, "host") != 0)
        err_prepend(
            err,
            "\"%.200s\" is neither an earlier stage nor an image that is here, and can't be pulled",
            name);
    return log->step.length > 0 ? err_wrap(err, "The build failed at %s", buf_string(&log->step))
                                : -1;
}

static int explain_failure(struct image_build *build, const struct build_log *log, int64_t began_ms,
                           struct err *err)
{
    if (build_log_trips_on_here_document(log))
        return err_set(
            err, ERR_UNSUPPORTED,
            "The build failed at %s\nThe host's buildah has no here-documents, and takes "
            "their lines for instructions. Join the commands with &&, or COPY a file "
            "from the context.",
            buf_string(&log->here_step));

    OWNED_BUF words = {0};
    if (build_log_lacks_space(log))
        err_record(err, ERR_LIMIT, BUILD_DISK_FULL);
    buf_append_string(&words, "The build failed");
    if (log->step.length > 0)
        buf_printf(&words, " at %s", buf_string(&log->step));
    if (err->message[0] != '\0')
        buf_printf(&words, "\n%.200s", err->message);
    if (build_log_lacks_source(log))
        buf_append_string(&words,
                          "\nThe context has no such file, or .dockerignore leaves it out.");
    if (log->tail.length > 0)
        buf_printf(&words, "\nIts log ends:\n%s", buf_string(&log->tail));
    OWNED_JSON *blocked = denials_report(build->sandbox, began_ms, &words);
    return err_set(err, json_array_size(blocked) > 0 ? ERR_DENIED : err->code, "%s",
                   buf_string(&words));
}

static int run_passes(struct image_build *build, struct err *err)
{
    for (int pass = 0; pass < PASSES_MAX; pass++) {
        int64_t began_ms = clock_monotonic_ms();
        OWNED_BUILD_LOG log = {.progress = build->asker->progress};
        if (run_buildah(build, &log, err) == 0)
            return 0;
        if (fiber_is_cancelled())
            return -1;
        if (err->code != ERR_INVALID_ARGUMENT || log.missing.length == 0)
            return explain_failure(build, &log, began_ms, err);
        if (supply_missing(build, &log, err) < 0)
            return -1;
    }
    return err_set(err, ERR_LIMIT, "The Dockerfile names too many images.");
}

static int feed_archive(void *archive, struct span bytes, struct err *err)
{
    return oci_source_write(archive, bytes, clock_monotonic_ms() + STALL_MS, err);
}

/* The Dockerfile's commands may have written anything there, so it is read as any archive is. */
static int take_image(struct image_build *build, json_t **out_pin, struct err *err)
{
    struct runtime *runtime = build->sandbox->runtime;
    OWNED_OCI_SOURCE *archive = NULL;
    OWNED_BUILD_STEP step = {0};
    struct err ignored;
    if (oci_source_open_archive(runtime, build->asker->policy->quota_images_mb * MIB, &archive,
                                err) < 0 ||
        build_step_start(build->sandbox, BUILD_WORDS("save"), NULL, &step, err) < 0 ||
        build_step_finish(&step, feed_archive, archive, err) < 0 ||
        build_bases_restore(&build->bases, archive, err) < 0)
        return err_wrap(err, "Can't save the image");

    /* Now, since the new pin must be in use before the next wait. */
    sandbox_delete(build->sandbox, &ignored);
    sandbox_release(&build->sandbox);
    return images_import(runtime, build->asker, archive, build->name.text, out_pin, err);
}

int image_build_finish(struct image_build *build, json_t **out_pin, struct err *err)
{
    if (complete_context(build, err) < 0 || run_passes(build, err) < 0)
        return -1;
    return take_image(build, out_pin, err);
}
