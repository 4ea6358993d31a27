/* A runner answers a front's questions: see mcp-server/front/protocol.h. */
#include "mcp-server/local/local.h"
#include "mcp-server/runner/offer.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/shared.h"
#include "runtime/trace/trace.h"

/* Beyond either, we stop reading. */
#define OPEN_MAX 1024
#define QUEUED_BYTES_MAX (8 * MIB)
/* Anyone can make a proof wait for an issuer's keys, so those must never fill OPEN_MAX. */
#define WAITING_PROOFS_MAX (OPEN_MAX / 2)

#define NAMES_MAX 100

struct hearing {
    struct local_client *client;
    struct json_lines input;
    size_t open_count;
    struct fiber_queue changed;
};

struct question {
    struct hearing *hearing;
    json_t *members;
};

typedef int answerer(struct server *server, json_t *question, json_t **out_answer, struct err *err);

/* Takes `value`. */
static json_t *digest_of(json_t *value)
{
    OWNED_JSON *owned = value;
    OWNED char *text = json_dumps(owned, JSON_COMPACT | JSON_SORT_KEYS);
    return text ? json_string(shared_part(text).text) : NULL;
}

/* They may be large, and change only by being replaced. Holding them keeps their address theirs. */
static json_t *digest_of_policies(const struct config *config)
{
    static json_t *policies;
    static json_t *digest;
    if (policies != config->policies || !digest) {
        json_decref(policies);
        json_decref(digest);
        policies = json_incref(config->policies);
        digest = digest_of(json_pack("[O, O]", config->bindings, policies));
    }
    return json_incref(digest);
}

/* A digest of each, since they go out every second. */
static json_t *describe_settings(const struct config *config)
{
    static const char *const keys[] = {"archive", "public_url", "preview_domain", "default_image",
                                       "oidc"};
    json_t *settings = json_object();
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        json_object_set_new(
            settings, keys[i],
            digest_of(json_pack("[O?]", json_object_get(config->document, keys[i]))));
    json_object_set_new(settings, "policies", digest_of_policies(config));
    return settings;
}

static int answer_state(struct server *server, json_t *question, json_t **out_answer,
                        struct err *err UNUSED)
{
    struct runtime *runtime = &server->runtime;
    if (json_get_bool(question, "gather"))
        cluster_gather(runtime);
    // clang-format off
    *out_answer = json_pack("{s:s, s:s, s:I, s:I, s:b, s:o}",
        "name", runtime->config.cluster.name,
        "version", PADDOCK_VERSION,
        "running", (json_int_t)sandbox_count_running(runtime),
        "capacity", (json_int_t)runtime->config.cluster.max_running,
        "is_draining", cluster_is_draining(runtime),
        "settings", describe_settings(&runtime->config));
    // clang-format on
    return 0;
}

static int prove_token(struct server *server, struct span token, json_t **out_record,
                       struct err *err)
{
    static size_t waiting_count;
    if (token.length > 0 && waiting_count >= WAITING_PROOFS_MAX)
        return err_set_retry(err, ERR_UNAVAILABLE, 1,
                             "Too many tokens wait for the issuer's keys. Try again.");
    waiting_count++;
    int result = credentials_prove(server->credentials, token, out_record, err);
    waiting_count--;
    return result;
}

static int answer_prove(struct server *server, json_t *question, json_t **out_answer,
                        struct err *err)
{
    OWNED_JSON *record =
        json_incref(credentials_find_hash(server->credentials, json_get_span(question, "hash")));
    if (!record && prove_token(server, json_get_span(question, "token"), &record, err) < 0)
        return -1;
    CLEANUP(caller_free) struct caller caller = {0};
    if (caller_assume(&caller, &server->runtime, record, err) < 0)
        return -1;
    *out_answer =
        json_pack("{s:O, s:o}", "credential", record, "greeting", local_greeting(&caller));
    return 0;
}

static int answer_find(struct server *server, json_t *question, json_t **out_answer,
                       struct err *err UNUSED)
{
    const char *owner = json_get_string(question, "owner") ?: "";
    const char *name = json_get_string(question, "sandbox") ?: "";
    struct trace_subject subject;
    bool has = registry_find(&server->runtime, owner, name) != NULL;
    bool had = !has && json_get_bool(question, "traces") &&
               trace_find_deleted(&server->runtime, owner, name, &subject);
    *out_answer = json_pack("{s:b, s:b}", "has", has, "had", had);
    return 0;
}

static int answer_names(struct server *server, json_t *question, json_t **out_answer,
                        struct err *err UNUSED)
{
    *out_answer =
        relayed_list_names(&server->runtime, json_get_string(question, "owner") ?: "", NAMES_MAX);
    return 0;
}

static int assume_caller(struct server *server, json_t *question, struct caller *caller,
                         struct err *err)
{
    const struct runtime *runtime = &server->runtime;
    OWNED_JSON *record = NULL;
    if (relayed_accept(runtime, json_object_get(question, "credential"), &record, err) < 0 ||
        caller_assume(caller, runtime, record, err) < 0)
        return -1;
    return caller_follow_hello(caller, runtime, json_object_get(question, "hello"), err);
}

static int answer_project(struct server *server, json_t *question, json_t **out_answer,
                          struct err *err)
{
    CLEANUP(caller_free) struct caller caller = {0};
    if (assume_caller(server, question, &caller, err) < 0)
        return -1;
    const char *key = json_get_string(json_object_get(question, "hello"), "key");
    json_t *names = json_array();
    bool has = asker_is_key(key) && local_list_project(&server->runtime, &caller, key, names);
    *out_answer = json_pack("{s:b, s:o}", "has", has, "names", names);
    return 0;
}

static int answer_offer(struct server *server, json_t *question, json_t **out_answer,
                        struct err *err)
{
    CLEANUP(caller_free) struct caller caller = {0};
    if (assume_caller(server, question, &caller, err) < 0)
        return -1;
    *out_answer = offer_make(server, &caller, question);
    return 0;
}

static const struct {
    const char *name;
    answerer *answer;
} asks[] = {
    {"state", answer_state}, {"prove", answer_prove},     {"find", answer_find},
    {"names", answer_names}, {"project", answer_project}, {"offer", answer_offer},
};

static int find_answer(struct server *server, json_t *question, json_t **out_answer,
                       struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(asks); i++)
        if (json_member_is(question, "ask", asks[i].name))
            return asks[i].answer(server, question, out_answer, err);
    return err_set(err, ERR_UNSUPPORTED, "This runner (Paddock %s) is older than its front.",
                   PADDOCK_VERSION);
}

static void review(void *context)
{
    struct hearing *hearing = context;
    struct stream *stream = hearing->client->stream;
    stream_pause(stream,
                 hearing->open_count > OPEN_MAX || stream_queued_bytes(stream) > QUEUED_BYTES_MAX);
    if (hearing->client->has_ended)
        fiber_wake_all(&hearing->changed);
}

static void question_main(void *context)
{
    OWNED struct question *question = context;
    OWNED_JSON *members = question->members;
    struct hearing *hearing = question->hearing;
    struct err err;
    json_t *answer = NULL;
    if (find_answer(hearing->client->server, members, &answer, &err) < 0)
        answer = local_error(&err);
    if (cluster_is_draining(&hearing->client->server->runtime))
        json_object_set_new(answer, "is_draining", json_true());
    /* The front would wait for ever. */
    if (json_object_set(answer, "id", json_object_get(members, "id")) < 0)
        stream_break(hearing->client->stream);
    local_send(hearing->client, answer);
    hearing->open_count--;
    review(hearing);
}

static int take_question(struct hearing *hearing, struct span line)
{
    struct err ignored;
    OWNED_JSON *members = NULL;
    OWNED struct question *question = malloc(sizeof(*question));
    if (!question || json_parse(line, &members, &ignored) < 0 ||
        fiber_start(question_main, question, NULL, &ignored) < 0)
        return -1;
    *TAKE(question) = (struct question){hearing, TAKE(members)};
    hearing->open_count++;
    return 0;
}

static void on_data(void *context, struct span data)
{
    struct hearing *hearing = context;
    for (enum json_line kind; (kind = json_lines_feed(&hearing->input, &data)) != JSON_LINE_NONE;)
        if (kind != JSON_LINE_READY || take_question(hearing, buf_span(&hearing->input.line)) < 0)
            stream_break(hearing->client->stream);
    review(hearing);
}

static void on_end(void *context, bool broken UNUSED)
{
    ((struct hearing *)context)->client->has_ended = true;
    review(context);
}

int local_serve_questions(struct local_client *client, struct err *err UNUSED)
{
    static const struct stream_events events = {on_data, on_end, review};
    struct hearing hearing = {.client = client, .input.max_bytes = FRONT_QUESTION_MAX_BYTES};
    fiber_queue_init(&hearing.changed);
    stream_set_events(client->stream, &events, &hearing);
    on_data(&hearing, buf_span(&client->early));
    while (!client->has_ended || hearing.open_count > 0)
        fiber_wait(&hearing.changed, FIBER_FOREVER);
    json_lines_free(&hearing.input);
    return 0;
}
