/* The stream "template": the operator adds, lists and removes templates. */
#include <ctype.h>

#include "mcp-server/local/file.h"
#include "runtime/cluster/catalog.h"
#include "runtime/oci/build.h"
#include "runtime/sandbox/egress.h"
#include "runtime/template/template.h"

struct adding {
    struct local_frames frames;
    struct mask mask;
    char last_progress[PROGRESS_TEXT_MAX];
};

static void adding_free(struct adding *adding)
{
    mask_free(&adding->mask);
}

static void send_masked(struct adding *adding, struct span text, bool is_last)
{
    OWNED_BUF sure = {0};
    mask_feed(&adding->mask, text, is_last, &sure);
    local_frames_send(&adding->frames, FRAME_STDOUT, buf_span(&sure));
}

static int print(void *context, struct span text, struct err *err)
{
    struct adding *adding = context;
    send_masked(adding, text, false);
    return local_frames_await_room(&adding->frames, transfer_stall_deadline_ms(), err);
}

static void report(void *context, const char *text, uint64_t done UNUSED, uint64_t total UNUSED)
{
    struct adding *adding = context;
    if (strncmp(text, adding->last_progress, sizeof(adding->last_progress) - 1) == 0)
        return;
    snprintf(adding->last_progress, sizeof(adding->last_progress), "%s", text);
    send_masked(adding, span_of_string(text), false);
    send_masked(adding, span_of_string("\n"), false);
}

static int write_context(void *build, struct span bytes, int64_t deadline_ms, struct err *err)
{
    return image_build_write(build, bytes, deadline_ms, err);
}

/* The image has a name of its own, so that it can be looked at when a later step fails. */
static int build_image(struct adding *adding, const struct image_asker *asker, const char *template,
                       json_t **out_pin, struct err *err)
{
    struct local_client *client = adding->frames.client;
    OWNED_IMAGE_BUILD *build = NULL;
    OWNED_BUF name = {0};
    buf_append_string(&name, "template/");
    for (const char *at = template; *at; at++)
        buf_append_byte(&name, isalnum((unsigned char)*at) ? (uint8_t)tolower(*at) : '-');
    while (name.length > 0 && name.data[name.length - 1] == '-')
        buf_truncate(&name, name.length - 1);
    if (image_build_open(&client->server->runtime, asker, buf_string(&name),
                         json_object_get(client->hello, "build"), &build, err) < 0 ||
        local_frames_receive_all(&adding->frames, write_context, build, err) < 0)
        return -1;
    return image_build_finish(build, out_pin, err);
}

static int build(struct adding *adding, const json_t *definition,
                 struct catalog_entry **out_template, struct err *err)
{
    struct local_client *client = adding->frames.client;
    const struct caller *caller = &client->caller;
    struct progress progress = {report, adding};
    struct image_asker asker = {caller->owner, &caller->policy, caller->standing,
                                json_object_get(client->hello, "credentials"),
                                .progress = &progress};
    /* The template takes its image along. */
    struct image_asker builder = asker;
    builder.names_only_here = true;
    OWNED_JSON *image = NULL;
    if (json_has(client->hello, "build") &&
        build_image(adding, &builder, json_get_string(definition, "name"), &image, err) < 0)
        return -1;
    struct template_order order = {&asker, definition, image, print, adding};
    return template_build(&client->server->runtime, &order, out_template, err);
}

static void explain_failure(struct runtime *runtime, const char *name, struct err *err)
{
    OWNED_ENTRY *last = NULL;
    struct err ignored;
    if (template_find(runtime, name, &last, &ignored) == 0)
        err_prepend(err, "Nothing was added, and %s stays in use", entry_label(last).text);
}

static int add(struct local_client *client, struct err *err)
{
    struct runtime *runtime = &client->server->runtime;
    OWNED_JSON *definition = json_deep_copy(json_object_get(client->hello, "definition"));
    if (!definition)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"definition\" must be a template.");
    if (template_check(&definition, json_has(client->hello, "build"), err) < 0 ||
        runtime_check_usable(runtime, err) < 0)
        return -1;

    CLEANUP(adding_free) struct adding adding = {0};
    secrets_add_to_mask(&adding.mask, runtime, client->caller.owner,
                        json_object_get(definition, "secrets"));
    if (adding.mask.values.failed)
        return err_no_memory(err);
    local_accept(client, NULL);
    local_frames_open(&adding.frames, client);

    OWNED_ENTRY *template = NULL;
    if (build(&adding, definition, &template, err) < 0) {
        explain_failure(runtime, json_get_string(definition, "name"), err);
        mask_apply(&adding.mask, (uint8_t *)err->message, strlen(err->message));
    }
    send_masked(&adding, span_of_string(""), true);
    OWNED_JSON *end =
        template ? json_pack("{s:s}", "template", entry_label(template).text) : local_error(err);
    local_frames_send_end(&adding.frames, end);
    return 0;
}

int local_serve_template(struct local_client *client, struct err *err)
{
    struct runtime *runtime = &client->server->runtime;
    const char *action = json_get_string(client->hello, "action") ?: "";
    const char *name = json_get_string(client->hello, "name");
    if (catalog_look(runtime, TEMPLATE_OWNER, err) < 0)
        return -1;
    if (strcmp(action, "add") == 0)
        return add(client, err);

    json_t *removed = NULL;
    if (strcmp(action, "list") == 0)
        local_accept(client, json_pack("{s:o}", "templates", templates_describe(runtime)));
    else if (strcmp(action, "remove") != 0 || !name)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"action\" must be \"add\", \"list\", or \"remove\" with a \"name\".");
    else if (template_remove(runtime, name, &removed, err) < 0)
        return -1;
    else
        local_accept(client, json_pack("{s:o}", "removed", removed));
    return 0;
}
