/* The values of a devcontainer.json, with their ${variables}, and messages about them. */
#include <stdarg.h>
#include <stdio.h>

#include "integrations/cli/templates/devcontainer_state.h"

#define MESSAGE_MAX 512
#define WARNINGS_MAX 100
#define VALUE_MAX_BYTES (128 * KIB)

static void describe(struct buf *out, const struct conversion *conversion,
                     const struct key_path *key, const char *format, va_list arguments)
    PRINTF_LIKE(4, 0);

static void describe(struct buf *out, const struct conversion *conversion,
                     const struct key_path *key, const char *format, va_list arguments)
{
    char message[MESSAGE_MAX];
    vsnprintf(message, sizeof(message), format, arguments);
    buf_printf(out, "%s, line %u: \"", conversion->project->file_name,
               jsonc_line_of(conversion->text, key));
    for (size_t i = 0; i < key->length; i++)
        buf_printf(out, "%s%.200s", i > 0 ? "." : "", key->keys[i]);
    buf_printf(out, "\" %s", message);
}

void conversion_record(struct conversion *conversion, struct key_path key, const char *format, ...)
{
    OWNED_BUF text = {0};
    va_list arguments;
    va_start(arguments, format);
    describe(&text, conversion, &key, format, arguments);
    va_end(arguments);
    err_record(conversion->err, ERR_INVALID_ARGUMENT, "%s", buf_string(&text));
}

int conversion_warn(struct conversion *conversion, struct key_path key, const char *format, ...)
{
    if (json_array_size(conversion->warnings) >= WARNINGS_MAX)
        return conversion_fail(conversion, key, "is one of over %d things that can't be honoured.",
                               WARNINGS_MAX);
    OWNED_BUF text = {0};
    va_list arguments;
    va_start(arguments, format);
    describe(&text, conversion, &key, format, arguments);
    va_end(arguments);
    if (text.failed ||
        json_array_append_new(conversion->warnings, json_from_bytes(buf_span(&text))) < 0)
        return err_no_memory(conversion->err);
    return 0;
}

static bool is_word(struct span text)
{
    return text.length > 0 && text.data[0] == '\0';
}

bool conversion_is_word(const json_t *value, const char *word)
{
    struct span text = json_span(value);
    return is_word(text) && span_equal(span_slice(text, 1, SIZE_MAX), span_of_string(word));
}

json_t *conversion_find(const struct conversion *conversion, struct key_path key)
{
    json_t *value = document_find(conversion->root, &key);
    return conversion_is_word(value, "null") ? NULL : value;
}

int conversion_find_object(struct conversion *conversion, struct key_path key, json_t **out_object)
{
    *out_object = conversion_find(conversion, key);
    if (*out_object && !json_is_object(*out_object))
        return conversion_fail(conversion, key, "must be an object.");
    return 0;
}

/* ${KIND}, ${KIND:NAME} or ${KIND:NAME:FALLBACK} */
struct variable {
    struct span whole;
    const char *kind;
    const char *name;
    const char *fallback;
};

/* A file from anyone's repository could ask for any of the operator's keys. */
static int put_host_variable(struct conversion *conversion, struct key_path key,
                             const struct variable *variable, struct buf *out)
{
    const char *value = json_get_string(conversion->project->host_env, variable->name);
    buf_append_string(out, value ?: variable->fallback ?: "");
    if (value)
        return 0;
    return conversion_warn(conversion, key,
                           "asks for this host's %.100s, and gets %s. To put it in the template, "
                           "for every owner to read, add: --env %.100s",
                           variable->name, variable->fallback ? "the default" : "nothing",
                           variable->name);
}

static int put_container_variable(struct conversion *conversion, struct key_path key,
                                  const struct variable *variable, struct buf *out)
{
    if (!conversion->container_env)
        return conversion_fail(conversion, key,
                               "has ${containerEnv:%.100s}, which works only in \"remoteEnv\".",
                               variable->name);
    /* The image's own are left to the daemon, which knows them. */
    const json_t *value = json_object_get(conversion->container_env, variable->name);
    buf_append_span(out, value ? json_span(value) : variable->whole);
    return 0;
}

static int put_variable(struct conversion *conversion, struct key_path key,
                        const struct variable *variable, struct buf *out)
{
    const struct devcontainer_project *project = conversion->project;
    const char *workdir = buf_string(&conversion->workdir);
    const struct {
        const char *kind;
        const char *value;
    } plain[] = {
        {"containerWorkspaceFolder", workdir},
        {"containerWorkspaceFolderBasename", basename(workdir)},
        {"localWorkspaceFolder", workdir},
        {"localWorkspaceFolderBasename",
         project->inner[0] ? basename(project->inner) : project->repository},
        {"devcontainerId", project->name},
    };

    const char *kind = variable->kind;
    if (variable->name && (strcmp(kind, "localEnv") == 0 || strcmp(kind, "env") == 0))
        return put_host_variable(conversion, key, variable, out);
    if (variable->name && strcmp(kind, "containerEnv") == 0)
        return put_container_variable(conversion, key, variable, out);

    /* Any other is the shell's. */
    struct span value = variable->whole;
    for (size_t i = 0; i < ARRAY_LENGTH(plain); i++)
        if (strcmp(kind, plain[i].kind) == 0)
            value = span_of_string(plain[i].value);
    buf_append_span(out, value);
    if (strcmp(kind, "localWorkspaceFolder") == 0)
        return conversion_warn(conversion, key,
                               "gets %.200s for ${localWorkspaceFolder}: a sandbox sees no folder "
                               "of the host.",
                               workdir);
    return 0;
}

int conversion_expand(struct conversion *conversion, struct key_path key, const json_t *value,
                      struct buf *out)
{
    const char *rest = json_string_value(value);
    size_t skipped = is_word(json_span(value)) ? 1 : 0;
    if (!rest || skipped + strlen(rest + skipped) != json_string_length(value))
        return conversion_fail(conversion, key, "must be a string.");

    rest += skipped;
    for (const char *start, *end; (start = strstr(rest, "${")) && (end = strchr(start, '}'));
         rest = end + 1) {
        OWNED char *inside = strndup(start + 2, (size_t)(end - start) - 2);
        if (!inside)
            return err_no_memory(conversion->err);
        char *parts = inside;
        struct variable variable = {.whole = span_of(start, (size_t)(end - start) + 1)};
        variable.kind = strsep(&parts, ":");
        variable.name = strsep(&parts, ":");
        variable.fallback = parts;

        buf_append(out, rest, (size_t)(start - rest));
        if (put_variable(conversion, key, &variable, out) < 0)
            return -1;
        if (out->length > VALUE_MAX_BYTES)
            return conversion_fail(conversion, key, "is over %d KiB long.",
                                   (int)(VALUE_MAX_BYTES / KIB));
    }
    buf_append_string(out, rest);
    return out->failed ? err_no_memory(conversion->err) : 0;
}

int conversion_copy(struct conversion *conversion, struct key_path key, json_t *object,
                    const char *name)
{
    const json_t *value = conversion_find(conversion, key);
    OWNED_BUF text = {0};
    if (!value)
        return 0;
    if (conversion_expand(conversion, key, value, &text) < 0)
        return -1;
    if (json_object_set_new(object, name, json_from_bytes(buf_span(&text))) < 0)
        return err_no_memory(conversion->err);
    return 0;
}

int conversion_set(struct conversion *conversion, const char *name, json_t *value)
{
    if (json_object_set_new(conversion->definition, name, value) < 0)
        return err_no_memory(conversion->err);
    return 0;
}
