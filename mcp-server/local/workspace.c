/* The stream "workspace": joins a client to the workspace job. See docs/local-socket.md. */
#include <stdio.h>

#include "mcp-server/local/file_carrier.h"
#include "mcp-server/tools/workspace.h"
#include "runtime/base/clock.h"
#include "runtime/sandbox/standing.h"
#include "runtime/trace/trace.h"

#define LISTED_MAX 100
#define CHOICES_MAX 20
/* For a job whose client has left, to record what it has done. */
#define WIND_UP_MS 10000

/* The connection's fiber carries the input, and another the output. */
struct stream_state {
    struct transfer transfer;
    struct carrier carrier;
    struct fiber *input_fiber; /* NULL once it has ended */
    struct fiber *output_fiber;
    int64_t active_ms;
    bool is_abandoned;
    int output_result;
    struct err output_err;
    struct fiber_queue output_ended;
    json_t *last; /* the client's last frame */
};

static bool is_candidate(const struct caller *caller, const struct sandbox *sandbox,
                         const char *key)
{
    return strcmp(sandbox->owner, caller->owner) == 0 && strcmp(workspace_key(sandbox), key) == 0 &&
           standing_oversees(caller->standing, sandbox->standing);
}

bool local_list_project(const struct runtime *runtime, const struct caller *caller, const char *key,
                        json_t *names)
{
    bool has_default = false;
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link) {
        if (!is_candidate(caller, sandbox, key))
            continue;
        has_default |= caller_has_as_default(caller, sandbox);
        if (json_array_size(names) < CHOICES_MAX)
            json_array_append_new(names, json_string(sandbox->name));
    }
    return has_default;
}

/* `out_others` gets the names of the project's further sandboxes. */
static int choose_sandbox(struct call *call, const json_t *hello, json_t *out_others,
                          struct err *err)
{
    const char *key = json_get_string(hello, "key");
    const char *name = json_get_string(hello, "sandbox");
    if (!asker_is_key(key) || (!name && json_has(hello, "sandbox")))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"key\" must be a workspace's, and \"sandbox\" an id or a name.");

    OWNED_SANDBOX *named = NULL;
    if (name && call_locate(call, name, &named, err) < 0)
        return -1;
    struct sandbox *chosen = named;
    struct sandbox *only = NULL;
    size_t count = 0;
    list_for_each(struct sandbox, sandbox, &call->runtime->sandboxes, link) {
        if (!is_candidate(call->caller, sandbox, key))
            continue;
        only = ++count == 1 ? sandbox : NULL;
        if (!name && caller_has_as_default(call->caller, sandbox))
            chosen = sandbox;
        else if (sandbox != chosen && json_array_size(out_others) < CHOICES_MAX)
            json_array_append_new(out_others, json_string(sandbox->name));
    }
    if (!name && only) {
        chosen = only;
        json_array_clear(out_others);
    }
    if (chosen && is_candidate(call->caller, chosen, key)) {
        call->sandbox = sandbox_hold(chosen);
        return 0;
    }
    if (name || count == 0)
        return err_set(err, ERR_NOT_FOUND, "The project has no such sandbox.");

    OWNED_BUF names = {0};
    workspace_print_strings(&names, out_others, count, CHOICES_MAX);
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "The project has several sandboxes. Name one with --sandbox: %s.",
                   buf_string(&names));
}

static int carry_output(struct stream_state *self, struct err *err)
{
    struct carrier *carrier = &self->carrier;
    struct local_frames *frames = &self->transfer.frames;
    for (;;) {
        if (!self->is_abandoned)
            local_frames_send(frames, FRAME_STDOUT, carrier->data);
        if (carrier->has_ended)
            return carrier_take_end(carrier, err);
        if (!self->is_abandoned &&
            local_frames_await_room(frames, transfer_stall_deadline_ms(), err))
            return -1;

        /* The job says nothing for as long as an import lasts. */
        while (carrier_read(carrier, TRANSFER_STALL_MS, err) < 0)
            if (!carrier->is_silent || clock_monotonic_ms() - self->active_ms >= TRANSFER_STALL_MS)
                return -1;
        self->active_ms = clock_monotonic_ms();
    }
}

static void output_main(void *context)
{
    struct stream_state *self = context;
    self->output_result = carry_output(self, &self->output_err);
    self->output_fiber = NULL;
    if (self->input_fiber)
        fiber_cancel(self->input_fiber);
    fiber_wake_all(&self->output_ended);
}

/* Makes pieces of the frames that are here. */
static int gather(struct stream_state *self, struct buf *pieces, struct err *err)
{
    uint8_t type;
    struct span content;
    while (!self->last && pieces->length < TRANSFER_CHUNK_BYTES &&
           local_frames_take(&self->transfer.frames, &type, &content)) {
        if (type == FRAME_END && json_parse(content, &self->last, err) < 0)
            return err_wrap(err, "The last frame is not valid JSON");
        if (type != FRAME_END && type != FRAME_INPUT)
            return err_set(err, ERR_INVALID_ARGUMENT, "A workspace has frames of type 0 and 5.");
        if (type == FRAME_END || content.length > 0)
            wire_put_bytes(pieces, type == FRAME_END ? span_of("", 0) : content);
    }
    return pieces->failed ? err_no_memory(err) : 0;
}

static int carry_input(struct stream_state *self, struct err *err)
{
    OWNED_BUF pieces = {0};
    while (!self->last) {
        buf_truncate(&pieces, 0);
        while (local_frames_await_frame(&self->transfer.frames, self->active_ms + TRANSFER_STALL_MS,
                                        err) < 0)
            if (fiber_is_cancelled() || clock_monotonic_ms() - self->active_ms >= TRANSFER_STALL_MS)
                return -1;
        self->active_ms = clock_monotonic_ms();
        if (gather(self, &pieces, err) < 0)
            return -1;
        /* A job that takes no more has failed, and its end says why. */
        if (carrier_write(&self->carrier, buf_span(&pieces), err) < 0)
            return err->code == ERR_CONFLICT ? 0 : -1;
    }
    return 0;
}

static void await_output(struct stream_state *self, int64_t deadline_ms)
{
    while (self->output_fiber && fiber_wait(&self->output_ended, deadline_ms))
        continue;
    if (self->output_fiber)
        fiber_cancel(self->output_fiber);
    while (self->output_fiber)
        fiber_wait(&self->output_ended, FIBER_FOREVER);
}

static int carry(struct stream_state *self, struct err *err)
{
    self->active_ms = clock_monotonic_ms();
    self->input_fiber = fiber_self();
    fiber_queue_init(&self->output_ended);
    if (fiber_start(output_main, self, &self->output_fiber, err) < 0)
        return -1;

    int result = carry_input(self, err);
    self->input_fiber = NULL;
    if (result < 0 && self->output_fiber) {
        size_t taken;
        struct err ignored;
        const struct init_write end = {.request = request_id_new(), .close = true};
        self->is_abandoned = true;
        job_write(&self->transfer.job, end, &taken, &ignored);
        await_output(self, clock_monotonic_ms() + WIND_UP_MS);
        return -1;
    }

    await_output(self, FIBER_FOREVER);
    *err = self->output_err;
    return self->output_result ?: self->last ? 0 : init_link_garbled(err);
}

static void trace_action(struct sandbox *sandbox, const char *action, const json_t *paths,
                         int64_t total)
{
    json_t *members = json_pack("{s:o, s:I}", "action",
                                json_from_bytes(span_slice(span_of_string(action), 0, 32)), "total",
                                (json_int_t)MAX(total, (int64_t)json_array_size(paths)));
    workspace_add_strings(members, "paths", paths, LISTED_MAX);
    trace_add(sandbox, history_last_step(sandbox), "workspace", members);
}

static void conclude(struct sandbox *sandbox, const json_t *last)
{
    const json_t *event = json_object_get(last, "event");
    news_add(&sandbox->workspace.news, json_object_get(last, "pulled"),
             json_get_integer(last, "pulled_count"), json_get_bool(last, "moved_head"),
             json_object_get(last, "warnings"));
    if (json_get_integer(last, "pulled_count") > 0 || json_get_bool(last, "moved_head"))
        trace_action(sandbox, "pull", json_object_get(last, "pulled"),
                     json_get_integer(last, "pulled_count"));
    if (json_get_string(event, "action"))
        trace_action(sandbox, json_get_string(event, "action"), json_object_get(event, "paths"),
                     json_get_integer(event, "total"));
}

/* With the history held, so that no checkpoint has files without the bases that go with them. */
static int run_job(struct stream_state *self, json_t *description, struct err *err)
{
    struct sandbox *sandbox = self->transfer.call.sandbox;
    struct sandbox_workspace *workspace = &sandbox->workspace;
    struct carrier *carrier = &self->carrier;
    struct files_stat_reply unused;
    /* The disk's limit holds as for any job. This only ends a runaway early. */
    const struct files_sync sync = {workspace->is_fresh,
                                    2 * sandbox->settings.limits.disk_mb * MIB};
    workspace->digest[0] = '\0';
    if (carrier_begin(carrier, (struct files_request){FILES_SYNC, .sync = sync}, &unused, err) < 0)
        return -1;
    json_object_set_new(description, "fresh", json_boolean(workspace->is_fresh));
    transfer_accept(&self->transfer, json_incref(description));
    if (carry(self, err) < 0)
        return -1;

    const char *digest = json_get_string(self->last, "digest") ?: "";
    if (strlen(digest) <= WORKSPACE_DIGEST_MAX)
        memcpy(workspace->digest, digest, strlen(digest) + 1);
    if (!workspace->is_fresh)
        conclude(sandbox, self->last);
    return 0;
}

static int serve_locked(struct stream_state *self, json_t *description, struct err *err)
{
    struct call *call = &self->transfer.call;
    struct sandbox *sandbox = call->sandbox;
    if (sandbox_wake(sandbox, &call->caller->policy, &call->restarted, err) < 0 ||
        history_hold(sandbox, err) < 0)
        return -1;
    int result = run_job(self, description, err);
    carrier_free(&self->carrier);
    history_let_go(sandbox);
    if (result < 0 || !sandbox->workspace.is_fresh)
        return result;
    if (workspace_end_import(sandbox, sandbox->workspace.digest, true, err) == 0)
        return 0;
    sandbox->workspace.digest[0] = '\0';
    return -1;
}

static int serve(struct stream_state *self, json_t *description, struct err *err)
{
    struct sandbox *sandbox = self->transfer.call.sandbox;
    if (call_claim_sandbox(&self->transfer.call, err) < 0)
        return -1;
    if (!fiber_lock(&sandbox->workspace.lock, transfer_stall_deadline_ms()))
        return err_set(err, ERR_UNAVAILABLE,
                       "Another pull or apply is under way in sandbox \"%s\". Try again.",
                       sandbox->name);
    watch_call_begin(sandbox);
    int result = serve_locked(self, description, err);
    watch_call_end(sandbox);
    fiber_unlock(&sandbox->workspace.lock);
    return result;
}

/* For a client whose project has moved. */
static int locate(struct local_client *client, const char *name, struct err *err)
{
    OWNED_SANDBOX *sandbox = NULL;
    if (call_locate(&(struct call){.runtime = &client->server->runtime, .caller = &client->caller},
                    name, &sandbox, err) < 0)
        return -1;
    if (!sandbox || !sandbox->workspace.project ||
        !is_candidate(&client->caller, sandbox, workspace_key(sandbox)))
        return err_set(err, ERR_NOT_FOUND, "No such sandbox has a project.");
    local_accept(client, json_pack("{s:s, s:O}", "key", workspace_key(sandbox), "path",
                                   json_object_get(sandbox->workspace.project, "path")));
    return 0;
}

int local_serve_workspace(struct local_client *client, struct err *err)
{
    if (json_get_string(client->hello, "locate"))
        return locate(client, json_get_string(client->hello, "locate"), err);

    struct stream_state self = {.transfer.client = client, .carrier.transfer = &self.transfer};
    struct call *call = &self.transfer.call;
    *call = (struct call){
        .runtime = &client->server->runtime, .caller = &client->caller, .id = request_id_new()};

    OWNED_JSON *others = json_array();
    OWNED_JSON *description = NULL;
    int result = choose_sandbox(call, client->hello, others, err);
    if (result == 0) {
        description = json_pack("{s:s, s:s, s:O}", "sandbox", call->sandbox->id.text, "name",
                                call->sandbox->name, "others", others);
        if (json_get_bool(client->hello, "probe"))
            local_accept(client, json_incref(description));
        else
            result = serve(&self, description, err);
    }

    OWNED_JSON *end = result < 0 ? local_error(err) : json_object();
    if (self.transfer.is_accepted)
        local_frames_send_end(&self.transfer.frames, end);
    json_decref(self.transfer.end);
    json_decref(self.last);
    job_release(&self.transfer.job);
    call_free(call);
    return self.transfer.is_accepted ? 0 : result;
}
