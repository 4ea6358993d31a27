/*
 * Answers the edge's door as a daemon would (mcp-server/edge/protocol.h), by asking the runners.
 *
 * passes.c checks who a client is. calls.c and streams.c say what each request is aimed at, and
 * errand.c finds the runner for that. protocol.h has what is said to the runners.
 */
#include "mcp-server/front/router.h"

#include "mcp-server/access/credentials.h"
#include "mcp-server/front/client.h"
#include "mcp-server/rpc/listener.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/base/clock.h"

#define START_WAIT_MS 15000
#define HEALTH_WAIT_MS 1000
/* Fewer than the door lets in: a client that is gone stays connected until its calls have ended. */
#define OWNER_SEATS_MAX 10240

int client_take_seat(const struct client *client, struct claim *out_seat, struct err *err)
{
    *out_seat = (struct claim){.account = client->account, .budget = BUDGET_SEATS};
    if (claim_try(out_seat, 1))
        return 0;
    return err_set_retry(err, ERR_LIMIT, 1,
                         "You have %d calls and connections open on this front. Let some end.",
                         OWNER_SEATS_MAX);
}

static int refuse_to_operate(struct client *client, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED,
                   "\"%s\" is for one machine, and this is a cluster's front. Run the command on a "
                   "runner.",
                   json_get_string(client->hello, "open"));
}

/* The runners judge who may open what, and refuse what they don't know. */
static client_service *find_service(const struct client *client)
{
    static const struct {
        const char *name;
        client_service *serve;
        bool is_for_owners; /* anyone else's goes to a runner, to be refused */
    } services[] = {
        {"mcp", client_serve_mcp, false},        {"status", client_serve_status, true},
        {"metrics", client_serve_metrics, true}, {"tokens", client_serve_tokens, true},
        {"shutdown", refuse_to_operate, false},  {"drain", refuse_to_operate, false},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(services); i++)
        if (json_member_is(client->hello, "open", services[i].name) &&
            !(services[i].is_for_owners && pass_is_bound(client->pass)))
            return services[i].serve;
    return client_serve_stream;
}

static int admit(struct client *client, const json_t *proof, struct err *err)
{
    bool is_link = json_has(proof, "link");
    client->holder.stream = client->stream;
    if (pass_take(&client->holder, json_get_span(proof, is_link ? "link" : "token"), err) < 0)
        return -1;
    client->pass = client->holder.pass;
    if (credential_is_link(client->pass->credential) != is_link)
        return err_set(err, ERR_DENIED, "A link is no token, and a token no link.");

    client->account = account_of(span_of_string(pass_owner(client->pass)));
    if (!client->account)
        return err_no_memory(err);
    /* The edge limits links by themselves, so that one who was given some can't use up these. */
    if (!is_link && client_take_seat(client, &client->seat, err) < 0)
        return -1;
    client->reader.claim = (struct claim){.account = client->account, .budget = BUDGET_MESSAGES};
    hello_send(client->stream, json_incref(client->pass->greeting));
    return 0;
}

/* A front without runners still counts as healthy: it can tell its clients what is wrong. */
static int serve(struct client *client, const json_t *proof, struct err *err)
{
    bool is_probe = json_object_size(proof) == 0;
    if (!runners_await_start(clock_monotonic_ms() + (is_probe ? HEALTH_WAIT_MS : START_WAIT_MS)))
        return err_set(err, ERR_UNAVAILABLE, "This front is still looking for its runners.");
    if (is_probe) {
        hello_send(client->stream, json_pack("{s:b}", "ok", true));
        return 0;
    }
    if (admit(client, proof, err) < 0 || hello_read(&client->reader, &client->hello, err) < 0)
        return -1;
    json_object_del(client->hello, "front");
    return find_service(client)(client, err);
}

static void serve_connection(void *context UNUSED, int fd, json_t *proof)
{
    struct client client = {.reader = {.early = &client.early, .has_ended = &client.has_ended}};
    struct err err;
    if (hello_listen(&client.reader, fd, &err) == 0) {
        client.stream = client.reader.stream;
        if (serve(&client, proof, &err) < 0)
            hello_send(client.stream, local_error(&err));
    }
    pass_put_back(&client.holder);
    hello_part(&client.reader);
    claim_set(&client.seat, 0);
    json_decref(client.hello);
    json_decref(client.default_sandbox);
}

int router_start(int door_fd, struct err *err)
{
    static bool has_edge = true;
    budget_set_share(BUDGET_SEATS, OWNER_SEATS_MAX);
    return listener_open_door(door_fd, serve_connection, NULL, &has_edge, err);
}
