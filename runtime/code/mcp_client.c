#include "runtime/code/mcp_client.h"

#include "runtime/base/clock.h"
#include "runtime/base/text.h"

#define JOB_KIND "mcp server"
#define CALL_SEPARATOR '/'
#define GREETING_ID "paddock-initialize"
/* The latest that has a handshake, and the first that has none. */
#define REVISION_WITH_HANDSHAKE "2025-11-25"
#define REVISION_WITHOUT "2026-07-28"
#define META_PREFIX "io.modelcontextprotocol/"
#define METHOD_NOT_FOUND (-32601)
#define INVALID_PARAMS (-32602)
#define DISCOVERY_WAIT_MS 2000
#define END_WAIT_MS 1000

/* What the server's own messages are heard for. */
struct hearing {
    struct mcp_client *client;
    const char *id;
};

void mcp_client_close(struct mcp_client *client)
{
    talk_close(&client->talk);
    json_decref(client->greeting);
    buf_free(&client->earlier_end);
}

/* We offer no capabilities, so only a ping has a result. Every caller sees it, and one answers. */
static void answer_request(struct talk *talk, const json_t *request)
{
    json_t *id = json_object_get(request, "id");
    json_t *answer = json_member_is(request, "method", "ping")
                         ? json_pack("{s:O, s:{}}", "id", id, "result")
                         : json_pack("{s:O, s:{s:i, s:s}}", "id", id, "error", "code",
                                     METHOD_NOT_FOUND, "message", "Paddock doesn't offer that.");
    OWNED_BUF name = {0};
    json_append(&name, id);
    struct request_id once = job_request_named("answer", buf_string(&name));
    struct err ignored;
    talk_send(talk, &once, answer, &ignored);
}

static void hear(struct talk *talk, const json_t *message, void *context)
{
    const struct hearing *hearing = context;
    const json_t *params = json_object_get(message, "params");
    if (json_has(message, "id")) {
        answer_request(talk, message);
    } else if (json_member_is(params, "progressToken", hearing->id)) {
        OWNED_BUF text = {0};
        text_append_printable(&text, span_slice(json_get_span(params, "message"), 0, 150));
        double total = json_get_number(params, "total");
        double share = total > 0 ? json_get_number(params, "progress") / total : 0;
        progress_report(hearing->client->progress, text.length > 0 ? buf_string(&text) : "Working",
                        (uint64_t)(100 * MIN(MAX(share, 0), 1)), total > 0 ? 100 : 0);
    }
}

static json_t *describe_ourselves(void)
{
    return json_pack("{s:s, s:s}", "name", "paddock", "version", PADDOCK_VERSION);
}

/* What takes the handshake's place in each request. */
static json_t *new_stateless_meta(void)
{
    return json_pack("{s:s, s:{}, s:o}", META_PREFIX "protocolVersion", REVISION_WITHOUT,
                     META_PREFIX "clientCapabilities", META_PREFIX "clientInfo",
                     describe_ourselves());
}

/* `initialize` is the job's first input, so it is sent exactly once, whoever starts the job. */
static int open_server(struct mcp_client *client, struct err *err)
{
    json_t *definition =
        json_object_get(machine_template(client->sandbox->machine, "mcp_servers"), client->name);
    OWNED_BUF argv = {0};
    OWNED_BUF env = {0};
    OWNED_BUF input = {0};
    init_strings_add(&argv, json_get_string(definition, "command") ?: "");
    size_t index;
    const json_t *word;
    json_array_foreach(json_object_get(definition, "args"), index, word) {
        init_strings_add(&argv, json_string_value(word) ?: "");
    }
    job_pack_env(&env, json_object_get(definition, "env"));
    // clang-format off
    OWNED_JSON *hello = json_pack("{s:s, s:s, s:s, s:{s:s, s:{}, s:o}}",
        "jsonrpc", "2.0", "id", GREETING_ID, "method", "initialize",
        "params",
            "protocolVersion", REVISION_WITH_HANDSHAKE,
            "capabilities",
            "clientInfo", describe_ourselves());
    // clang-format on
    json_append(&input, hello);
    buf_append_byte(&input, '\n');
    if (argv.failed || env.failed || input.failed)
        return err_no_memory(err);

    struct init_start start = {.cwd = json_get_string(definition, "cwd"),
                               .argv.packed = buf_span(&argv),
                               .overrides.packed = buf_span(&env),
                               .input = buf_span(&input)};
    if (talk_open(&client->talk, client->sandbox, JOB_KIND, client->name, start, err) < 0)
        return err_wrap(err, "start the MCP server \"%s\"", client->name);
    return 0;
}

static void describe_end(struct mcp_client *client, struct buf *out)
{
    OWNED_BUF reply = {0};
    struct init_output end = {0};
    struct err ignored;
    struct init_read read = {.flags = INIT_READ_PEEK, .wait_ms = END_WAIT_MS};
    job_read(&client->talk.job, read, &reply, &end, &ignored);
    if (end.state == INIT_JOB_OUT_OF_MEMORY || end.saw_oom_kill)
        buf_append_string(out, "ran out of memory: raise memory_mb with sandbox_update.");
    else if (end.state == INIT_JOB_RUNNING)
        buf_append_string(out, "closed its input.");
    else if (end.signal != 0)
        buf_printf(out, "was killed by signal %u.", end.signal);
    else
        buf_printf(out, "exited with %u.", end.exit_code);
    talk_describe_noise(&client->talk, out);
}

static int fail_ended(struct mcp_client *client, struct err *err)
{
    OWNED_BUF how = {0};
    describe_end(client, &how);
    return err_set(err, ERR_UNAVAILABLE,
                   "The MCP server \"%s\" gave no answer, and the next call starts it again. It %s",
                   client->name, buf_string(&how));
}

/* Only a server that needs no handshake knows this method. One that is busy leaves it at `guess`.
 */
static int ask_if_stateless(struct mcp_client *client, bool guess, struct err *err)
{
    struct request_id request = request_id_new();
    struct talk_id id = talk_id_of(&request);
    bool is_known;
    if (talk_seek(&client->talk, id.text, 0, &is_known, err) < 0 ||
        talk_send(&client->talk, &request,
                  json_pack("{s:s, s:s, s:{s:o}}", "id", id.text, "method", "server/discover",
                            "params", "_meta", new_stateless_meta()),
                  err) < 0)
        return -1;
    OWNED_JSON *answer = NULL;
    int64_t deadline_ms = MIN(clock_monotonic_ms() + DISCOVERY_WAIT_MS, client->ready_deadline_ms);
    int news = talk_await(&client->talk, id.text, deadline_ms, hear,
                          &(struct hearing){client, id.text}, &answer, err);
    client->is_stateless = news == TALK_LATE ? guess : json_has(answer, "result");
    return news < 0 ? -1 : 0;
}

static int check_greeting(struct mcp_client *client, const json_t *answer, struct err *err)
{
    const json_t *error = json_object_get(answer, "error");
    const json_t *supported = json_object_get(json_object_get(error, "data"), "supported");
    OWNED_JSON *newer = json_string(REVISION_WITHOUT);
    client->greeting = json_incref(json_object_get(answer, "result"));
    client->is_stateless = json_get_integer(error, "code") == METHOD_NOT_FOUND ||
                           json_find_element(supported, newer) >= 0;
    /* How a server without a handshake refuses one is its own choice. */
    if (error && !client->is_stateless && ask_if_stateless(client, true, err) < 0 &&
        err->code != ERR_CONFLICT)
        return -1;
    if (client->is_stateless)
        return 0;
    if (error) {
        talk_end(&client->talk);
        return err_set(err, ERR_UNAVAILABLE, "The MCP server \"%s\" refused to initialise: %.1000s",
                       client->name, json_get_string(error, "message") ?: "");
    }

    /* If it has ended since, the request that follows will find out. */
    struct request_id once = job_request_named("initialized", "");
    json_t *message = json_pack("{s:s}", "method", "notifications/initialized");
    return talk_send(&client->talk, &once, message, err) < 0 && err->code != ERR_CONFLICT ? -1 : 0;
}

/* Its greeting is at the start of its log, unless it has been talking for so long that it went. */
static int connect_server(struct mcp_client *client, struct err *err)
{
    struct talk *talk = &client->talk;
    OWNED_JSON *answer = NULL;
    if (open_server(client, err) < 0)
        return -1;
    bool is_kept;
    if (talk_rewind(talk, &is_kept, err) < 0)
        return -1;
    if (!is_kept)
        return ask_if_stateless(client, false, err);

    int news = talk_await(talk, GREETING_ID, client->ready_deadline_ms, hear,
                          &(struct hearing){client, GREETING_ID}, &answer, err);
    if (news == TALK_ANSWERED)
        return check_greeting(client, answer, err);
    if (news == TALK_ENDED) {
        fail_ended(client, err);
        talk_end(talk);
    } else if (news == TALK_LATE) {
        OWNED_BUF noise = {0};
        talk_describe_noise(talk, &noise);
        err_record_retry(
            err, ERR_UNAVAILABLE, 1,
            "The MCP server \"%s\" has not answered `initialize` yet, so nothing was asked of "
            "it. It goes on starting: call again, or end it "
            "with process_kill: it is %s.%s",
            client->name, job_name(client->sandbox, talk->job.instance, talk->job.number).text,
            buf_string(&noise));
    }
    return -1;
}

static int await_result(struct mcp_client *client, const char *id, json_t **out_result,
                        struct err *err)
{
    OWNED_JSON *answer = NULL;
    int news = talk_await(&client->talk, id, client->deadline_ms, hear,
                          &(struct hearing){client, id}, &answer, err);
    if (fiber_is_cancelled()) {
        talk_cancel(&client->talk, id);
        return err_set(err, ERR_UNAVAILABLE, "The call was cancelled.");
    }
    if (news < 0)
        return err_wrap(err, "The MCP server \"%s\"", client->name);
    if (news != TALK_ANSWERED)
        return news == TALK_ENDED ? fail_ended(client, err) : 0;

    const json_t *error = json_object_get(answer, "error");
    int64_t code = json_get_integer(error, "code");
    const char *type = json_get_string(json_object_get(answer, "result"), "resultType");
    if (type && strcmp(type, "complete") != 0)
        return err_set(err, ERR_UNSUPPORTED,
                       "The MCP server \"%s\" has not finished the call: its result is of the type "
                       "\"%.100s\". Paddock can't answer a server's questions.",
                       client->name, type);
    if (json_is_object(json_object_get(answer, "result"))) {
        *out_result = json_incref(json_object_get(answer, "result"));
        return 0;
    }
    return err_set(err,
                   code == INVALID_PARAMS     ? ERR_INVALID_ARGUMENT
                   : code == METHOD_NOT_FOUND ? ERR_UNSUPPORTED
                                              : ERR_UNAVAILABLE,
                   "The MCP server \"%s\" says: %.1500s", client->name,
                   json_get_string(error, "message") ?: "neither a result nor an error");
}

static int deliver(struct mcp_client *client, const struct request_id *request, const char *method,
                   json_t *params, struct err *err)
{
    struct talk_id id = talk_id_of(request);
    bool is_repeat;
    if ((!client->talk.job.init && connect_server(client, err) < 0) ||
        talk_seek(&client->talk, id.text, TALK_RECENT_BYTES, &is_repeat, err) < 0)
        return -1;
    if (is_repeat)
        return 0;

    json_t *meta = json_pack("{s:s}", "progressToken", id.text);
    if (client->is_stateless)
        json_object_update_new(meta, new_stateless_meta());
    if (json_object_set_new(params, "_meta", meta) < 0)
        return err_no_memory(err);
    return talk_send(
        &client->talk, request,
        json_pack("{s:s, s:s, s:O}", "id", id.text, "method", method, "params", params), err);
}

int mcp_client_request(struct mcp_client *client, const struct request_id *id, const char *method,
                       json_t *params, json_t **out_result, struct err *err)
{
    OWNED_JSON *owned = params;
    int result = deliver(client, id, method, owned, err);
    if (result < 0 && err->code == ERR_CONFLICT && client->earlier_end.length == 0) {
        describe_end(client, &client->earlier_end);
        talk_end(&client->talk);
        json_decref(TAKE(client->greeting));
        result = deliver(client, id, method, owned, err);
    }
    if (result < 0)
        return err->code == ERR_CONFLICT ? fail_ended(client, err) : -1;
    return await_result(client, talk_id_of(id).text, out_result, err);
}

void mcp_client_name_call(const struct mcp_client *client, const struct request_id *id,
                          struct buf *out)
{
    const struct job *job = &client->talk.job;
    buf_printf(out, "%s%c%s", job_name(client->sandbox, job->instance, job->number).text,
               CALL_SEPARATOR, talk_id_of(id).text);
}

int mcp_client_resume(struct mcp_client *client, const char *call, json_t **out_result,
                      struct err *err)
{
    const char *id = strchrnul(call, CALL_SEPARATOR);
    struct job_name process;
    snprintf(process.text, sizeof(process.text), "%.*s", (int)(id - call), call);
    id += *id != '\0';

    bool is_known;
    if (job_find(client->sandbox, process.text, &client->talk.job, err) == 0 &&
        talk_seek(&client->talk, id, INIT_OUTPUT_MAX, &is_known, err) == 0)
        return await_result(client, id, out_result, err);
    if (err->code != ERR_NOT_FOUND)
        return -1;
    return err_set(err, ERR_NOT_FOUND,
                   "That call is lost: the MCP server that had it has ended since, or is another "
                   "sandbox's. Check what the tool has done, and then call it again.");
}
