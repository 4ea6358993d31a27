#include "runtime/puller/documents.h"

#define INDEX_DEPTH_MAX 4
#define PLATFORMS_SHOWN_MAX_BYTES 400
#define SETTINGS_MAX_BYTES (96 * KIB)

/* The variants are those that every processor of the kind can run. */
#if defined(__x86_64__)
static const char *const architectures[] = {"amd64", "x86_64", NULL};
static const char *const variants[] = {"", "v1", NULL};
#elif defined(__aarch64__)
static const char *const architectures[] = {"arm64", "aarch64", NULL};
static const char *const variants[] = {"", "v8", "8", "v8.0", NULL};
#endif

static const char *const entry_types[] = {
    "",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v1+prettyjws",
    NULL};
static const char *const config_types[] = {"application/vnd.oci.image.config.v1+json",
                                           "application/vnd.docker.container.image.v1+json", NULL};
static const char *const layer_types[] = {"application/vnd.oci.image.layer.v1.tar",
                                          "application/vnd.oci.image.layer.v1.tar+gzip",
                                          "application/vnd.oci.image.layer.v1.tar+zstd",
                                          "application/vnd.docker.image.rootfs.diff.tar",
                                          "application/vnd.docker.image.rootfs.diff.tar.gzip",
                                          "application/vnd.docker.image.rootfs.diff.tar.zstd",
                                          NULL};

static const char *text_of(const json_t *object, const char *key)
{
    return json_get_string(object, key) ?: "";
}

static bool is_one_of(const char *text, const char *const *choices)
{
    while (*choices && strcmp(text, *choices) != 0)
        choices++;
    return *choices != NULL;
}

static int malformed(struct err *err, const char *why)
{
    return err_set(err, ERR_INVALID_ARGUMENT, "The image is malformed: %s. Have it built anew.",
                   why);
}

int documents_parse(struct span text, const char *what, json_t **out_value, struct err *err)
{
    /* A parser's message could quote a server that has echoed a credential. */
    if (json_parse(text, out_value, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "%s is not JSON, so this is no image.", what);
    return 0;
}

static int read_descriptor(const json_t *descriptor, struct blob *out, struct err *err)
{
    const json_t *size = json_object_get(descriptor, "size");
    if (oci_digest_parse(json_get_span(descriptor, "digest"), &out->digest) < 0)
        return malformed(err, "it has a digest that is not SHA-256");
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return malformed(err, "a part of it has no size");
    out->size_bytes = (uint64_t)json_integer_value(size);
    return 0;
}

static int follow(const json_t *descriptor, enum document_kind kind, document_reader *read,
                  struct buf *out, struct err *err)
{
    struct blob blob;
    if (read_descriptor(descriptor, &blob, err) < 0)
        return -1;
    if (blob.size_bytes > DOCUMENT_MAX_BYTES)
        return malformed(err, "its manifest or its config is larger than 4 MB");
    buf_truncate(out, 0);
    return read(kind, &blob, out, err);
}

static bool is_our_kind(const json_t *platform)
{
    return strcmp(text_of(platform, "os"), "linux") == 0 &&
           is_one_of(text_of(platform, "architecture"), architectures);
}

static void describe_platform(struct buf *out, const json_t *platform)
{
    const char *variant = text_of(platform, "variant");
    buf_printf(out, "%s%.20s/%.20s%s%.20s", out->length > 0 ? ", " : "", text_of(platform, "os"),
               text_of(platform, "architecture"), *variant ? "/" : "", variant);
}

static int foreign_platform(const struct buf *platforms, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED,
                   "The image is for a foreign architecture: %s. This host is linux/%s. Use an "
                   "image that was built for that.",
                   buf_string(platforms), architectures[0]);
}

/* An attestation, a signature or the like. An entry of an unknown type must cause no error. */
static bool is_attachment(const json_t *entry)
{
    const char *type = text_of(entry, "artifactType");
    return !is_one_of(text_of(entry, "mediaType"), entry_types) ||
           json_has(json_object_get(entry, "annotations"), "vnd.docker.reference.type") ||
           strcmp(text_of(json_object_get(entry, "platform"), "os"), "unknown") == 0 ||
           (*type && !is_one_of(type, config_types));
}

bool documents_may_fit(const json_t *entry)
{
    const json_t *platform = json_object_get(entry, "platform");
    return !is_attachment(entry) &&
           (!json_is_object(platform) ||
            (is_our_kind(platform) && is_one_of(text_of(platform, "variant"), variants)));
}

/* The first that says it is for us, or else the first that doesn't say. */
static int choose(const json_t *entries, const json_t **out_entry, struct err *err)
{
    OWNED_BUF others = {0};
    const json_t *chosen = NULL;
    for (size_t i = 0; i < json_array_size(entries) && !json_has(chosen, "platform"); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (documents_may_fit(entry) && (!chosen || json_has(entry, "platform")))
            chosen = entry;
        else if (!is_attachment(entry) && others.length < PLATFORMS_SHOWN_MAX_BYTES)
            describe_platform(&others, json_object_get(entry, "platform"));
    }
    *out_entry = chosen;
    if (chosen)
        return 0;
    return others.length > 0 ? foreign_platform(&others, err)
                             : malformed(err, "its index lists no image");
}

int documents_check_layer_count(size_t count, struct err *err)
{
    if (count == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The image has no layers, and so no files.");
    if (count > OCI_LAYERS_MAX)
        return err_set(err, ERR_LIMIT,
                       "The image has %zu layers, and the most is %d. Build it with fewer steps.",
                       count, OCI_LAYERS_MAX);
    return 0;
}

static int artifact(const char *type, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED,
                   "It is an artifact of type \"%.100s\", and no container image.", type);
}

/* Its "urls" are only further sources, and are never asked (CVE-2020-15157). */
static int read_layer(const json_t *descriptor, struct oci_layer *out, struct err *err)
{
    const char *type = text_of(descriptor, "mediaType");
    if (strstr(type, ".foreign.") || strstr(type, ".nondistributable."))
        return err_set(err, ERR_UNSUPPORTED,
                       "The image has a foreign layer, which is kept outside its registry. Push a "
                       "copy that holds all its layers.");
    if (strstr(type, "+encrypted"))
        return err_set(err, ERR_UNSUPPORTED, "The image is encrypted. Use a decrypted copy.");
    if (!is_one_of(type, layer_types))
        return artifact(type, err);

    struct blob blob;
    if (read_descriptor(descriptor, &blob, err) < 0)
        return -1;
    *out = (struct oci_layer){.digest = blob.digest, .size_bytes = blob.size_bytes};
    return 0;
}

static int read_manifest(const json_t *document, document_reader *read, struct oci_manifest *out,
                         struct err *err)
{
    const json_t *config = json_object_get(document, "config");
    const json_t *layers = json_object_get(document, "layers");
    if (json_get_integer(document, "schemaVersion") == 1)
        return err_set(err, ERR_UNSUPPORTED,
                       "The image has Docker's schema 1, which has been obsolete since 2017. Use a "
                       "newer tag, or convert it with `skopeo copy --format oci`.");
    if (json_get_integer(document, "schemaVersion") != 2 || !json_is_object(config))
        return json_has(document, "artifactType")
                   ? artifact(text_of(document, "artifactType"), err)
                   : malformed(err, "its manifest is of no known kind");
    if (!is_one_of(text_of(config, "mediaType"), config_types))
        return artifact(json_get_string(document, "artifactType") ?: text_of(config, "mediaType"),
                        err);

    if (documents_check_layer_count(json_array_size(layers), err) < 0)
        return -1;
    out->layer_count = json_array_size(layers);
    for (size_t i = 0; i < out->layer_count; i++)
        if (read_layer(json_array_get(layers, i), &out->layers[i], err) < 0)
            return -1;

    OWNED_BUF text = {0};
    if (follow(config, DOCUMENT_CONFIG, read, &text, err) < 0)
        return -1;
    return documents_read_config(buf_span(&text), out, err);
}

int documents_resolve(struct span top, document_reader *read, struct oci_manifest *out_manifest,
                      struct err *err)
{
    OWNED_BUF next = {0};
    struct span text = top;
    for (int depth = 0; depth <= INDEX_DEPTH_MAX; depth++, text = buf_span(&next)) {
        OWNED_JSON *document = NULL;
        if (documents_parse(text, "The manifest", &document, err) < 0)
            return -1;
        if (!json_has(document, "manifests")) {
            out_manifest->digest = blob_digest_of(text);
            return read_manifest(document, read, out_manifest, err);
        }
        /* Or one digest would mean different images to different programs (CVE-2021-41190). */
        if (json_has(document, "layers") || json_has(document, "config"))
            return malformed(err, "it is an index and a manifest at once");

        const json_t *entry;
        if (choose(json_object_get(document, "manifests"), &entry, err) < 0 ||
            follow(entry, DOCUMENT_MANIFEST, read, &next, err) < 0)
            return -1;
    }
    return malformed(err, "its indexes nest too deeply");
}

/* As in Docker, the last of a name counts, and one without a value is left out. */
static int read_env(const json_t *lines, json_t *env, struct err *err)
{
    for (size_t i = 0; i < json_array_size(lines); i++) {
        struct span line = json_span(json_array_get(lines, i));
        const char *text = (const char *)line.data;
        size_t name_length = strcspn(text, "=");
        if (strlen(text) != line.length)
            return malformed(err, "its ENV holds a NUL");
        if (name_length > 0 && name_length < line.length &&
            json_object_setn_new(env, text, name_length, json_string(text + name_length + 1)) < 0)
            return err_no_memory(err);
    }
    return 0;
}

static int read_settings(const json_t *settings, json_t **out_config, struct err *err)
{
    /* Taking a USER that we can't read for none would run the image as root. */
    const json_t *user = json_object_get(settings, "User");
    if (user && !json_is_null(user) && !json_get_string(settings, "User"))
        return malformed(err, "its USER is no name");

    OWNED_JSON *config =
        json_pack("{s:{}, s:s, s:s}", "env", "workdir", text_of(settings, "WorkingDir"), "user",
                  text_of(settings, "User"));
    if (!config)
        return err_no_memory(err);
    if (read_env(json_object_get(settings, "Env"), json_object_get(config, "env"), err) < 0)
        return -1;
    if (json_dumpb(config, NULL, 0, JSON_COMPACT) > SETTINGS_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "The image's ENV is larger than %d KB.",
                       (int)(SETTINGS_MAX_BYTES / KIB));
    *out_config = TAKE(config);
    return 0;
}

int documents_read_config(struct span text, struct oci_manifest *manifest, struct err *err)
{
    OWNED_JSON *document = NULL;
    if (documents_parse(text, "The config", &document, err) < 0)
        return -1;
    if (!json_get_string(document, "os") || !json_get_string(document, "architecture"))
        return malformed(err, "its config names no platform");
    if (!is_our_kind(document)) {
        OWNED_BUF platform = {0};
        describe_platform(&platform, document);
        return foreign_platform(&platform, err);
    }

    const json_t *rootfs = json_object_get(document, "rootfs");
    const json_t *ids = json_object_get(rootfs, "diff_ids");
    if (json_has(rootfs, "type") && strcmp(text_of(rootfs, "type"), "layers") != 0)
        return malformed(err, "its config has a root of another type than layers");
    if (json_array_size(ids) != manifest->layer_count)
        return malformed(err, "its manifest and its config differ on how many layers it has");
    for (size_t i = 0; i < manifest->layer_count; i++)
        if (oci_digest_parse(json_span(json_array_get(ids, i)), &manifest->layers[i].diff_id) < 0)
            return malformed(err, "it has a digest that is not SHA-256");
    return read_settings(json_object_get(document, "config"), &manifest->config, err);
}
