#include "mcp-server/local/file.h"

#include <limits.h>

/* Each holds a megabyte or two outside the sandbox's limits. */
#define SANDBOX_TRANSFERS_MAX 32

static struct list transfers = {&transfers, &transfers};

void transfer_accept(struct transfer *transfer, json_t *description)
{
    json_object_set_new(description, "sandbox", json_string(transfer->call.sandbox->id.text));
    local_accept(transfer->client, description);
    local_frames_open(&transfer->frames, transfer->client);
    transfer->is_accepted = true;
}

static bool is_neighbour(const struct transfer *transfer, const struct transfer *other)
{
    return other != transfer && other->call.sandbox == transfer->call.sandbox;
}

uint64_t transfer_others_bytes(const struct transfer *transfer)
{
    uint64_t bytes = transfer->overtaken_bytes;
    list_for_each(struct transfer, other, &transfers, link)
        if (is_neighbour(transfer, other))
            bytes += other->staked_bytes;
    return bytes;
}

bool transfer_is_other_unpacking(const struct transfer *transfer)
{
    list_for_each(struct transfer, other, &transfers, link)
        if (is_neighbour(transfer, other) && other->is_unpacking)
            return true;
    return false;
}

static void leave(struct transfer *transfer, bool has_succeeded)
{
    list_remove(&transfer->link);
    list_for_each(struct transfer, other, &transfers, link)
        if (has_succeeded && is_neighbour(transfer, other))
            other->overtaken_bytes += transfer->staked_bytes;
}

static int check_types(const json_t *hello, struct err *err)
{
    static const char *const texts[] = {"direction", "path", "process", "since", "name"};
    static const char *const counts[] = {"offset", "last", "length", "size"};
    static const char *const switches[] = {"probe", "follow", "extract"};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        if (json_has(hello, texts[i]) && (!json_get_string(hello, texts[i]) ||
                                          json_get_span(hello, texts[i]).length >= PATH_MAX))
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "\"%s\" must be a string without NULs, of under %d bytes.", texts[i],
                           PATH_MAX);
    for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
        const json_t *value = json_object_get(hello, counts[i]);
        if (value && (!json_is_integer(value) || json_integer_value(value) < 0))
            return err_set(err, ERR_INVALID_ARGUMENT, "\"%s\" must be a number of bytes.",
                           counts[i]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(switches); i++)
        if (json_has(hello, switches[i]) && !json_is_boolean(json_object_get(hello, switches[i])))
            return err_set(err, ERR_INVALID_ARGUMENT, "\"%s\" must be true or false.", switches[i]);
    return 0;
}

/* A link says what is moved, and which way. Its holder's hello has no say in that. */
static int choose_subject(struct transfer *transfer, const json_t *link, struct err *err)
{
    const json_t *source = link ?: transfer->client->hello;
    const char *direction = json_get_string(source, link ? "kind" : "direction") ?: "download";
    if (strcmp(direction, "download") != 0 && strcmp(direction, "upload") != 0)
        return link ? err_set(err, ERR_DENIED, "This is no file link's token.")
                    : err_set(err, ERR_INVALID_ARGUMENT,
                              "\"direction\" must be download or upload.");

    json_t *subject = json_pack(
        "{s:s, s:O*, s:O*, s:O*}", "direction", direction, "path", json_object_get(source, "path"),
        "process", json_object_get(source, "process"), "since", json_object_get(source, "since"));
    if (json_object_update_new(transfer->call.arguments, subject) < 0)
        return err_no_memory(err);
    if (!link && tool_files_check_right(&transfer->call, err) < 0)
        return -1;
    return tool_files_check_subject(&transfer->call, err);
}

static int check_room(const struct sandbox *sandbox, struct err *err)
{
    int count = 0;
    list_for_each(struct transfer, other, &transfers, link)
        count += other->call.sandbox == sandbox;
    if (count >= SANDBOX_TRANSFERS_MAX)
        return err_set(err, ERR_UNAVAILABLE,
                       "The sandbox has %d transfers under way. Try again when one has ended.",
                       count);
    return 0;
}

static int run(struct transfer *transfer, struct err *err)
{
    struct call *call = &transfer->call;
    if (json_has(call->arguments, "since"))
        return transfer_patch(transfer, err);
    if (call_wake_sandbox(call, err) < 0)
        return -1;

    if (json_get_bool(transfer->client->hello, "probe")) {
        json_t *description;
        if (tool_files_describe(call, &description, err) < 0)
            return -1;
        transfer_accept(transfer, description);
        transfer->end = json_pack("{s:i}", "bytes", 0);
        return 0;
    }
    if (json_has(call->arguments, "process"))
        return transfer_log(transfer, err);
    if (!tool_files_is_upload(call))
        return transfer_download(transfer, err);
    int result = call_begin_step(call, err) ?: transfer_upload(transfer, err);
    call_end_step(call);
    return result;
}

/* The usual message names what lies beside the file, which is not for whoever holds a link. */
static void hide_neighbours(const struct call *call, struct err *err)
{
    if (err->code == ERR_NOT_FOUND && !json_has(call->arguments, "process"))
        err_set(err, ERR_NOT_FOUND,
                "What this link leads to is no longer there. Ask for a new link.");
}

int local_serve_file(struct local_client *client, struct err *err)
{
    const json_t *link = json_object_get(client->caller.credential, "details");
    struct transfer transfer = {.client = client};
    struct call *call = &transfer.call;
    int result = -1;
    if (check_types(client->hello, err) == 0 && local_find_sandbox(client, call, err) == 0 &&
        choose_subject(&transfer, link, err) == 0 && check_room(call->sandbox, err) == 0) {
        list_append(&transfers, &transfer.link);
        watch_call_begin(call->sandbox);
        result = run(&transfer, err);
        watch_call_end(call->sandbox);
        leave(&transfer, result == 0);
    }

    if (result < 0 && link)
        hide_neighbours(call, err);
    call_trace_transfer(call, client->hello, transfer.end, result < 0 ? err : NULL);
    OWNED_JSON *end = result < 0 ? local_error(err) : transfer.end;
    if (transfer.is_accepted)
        local_frames_send_end(&transfer.frames, end);
    job_release(&transfer.job);
    call_free(call);
    return transfer.is_accepted ? 0 : result;
}
