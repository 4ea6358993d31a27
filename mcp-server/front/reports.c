/* The streams that ask about the whole cluster: `status`, `metrics` and `tokens`. */
#include "mcp-server/front/rounds.h"
#include "mcp-server/front/streams.h"
#include "mcp-server/rpc/refusal.h"

static int ask_one(struct round_part *part, struct err *err)
{
    OWNED_OPENING opening = {
        .errand = {.client = part->round->context, .aim = AIM_RUNNER, .runner = part->runner}};
    if (opening_run(&opening, err) < 0)
        return -1;
    part->answer = TAKE(opening.answer);
    return 0;
}

/* The first that is no refusal, or else the first of those. */
static json_t *leading_answer(const struct round *round)
{
    json_t *leading = NULL;
    for (size_t i = 0; i < round->count; i++) {
        json_t *answer = round->parts[i].answer;
        if (!leading || (json_get_bool(answer, "ok") && !json_get_bool(leading, "ok")))
            leading = answer;
    }
    return leading;
}

static json_t *describe_runner(const struct runner *runner)
{
    const json_t *state = runner->state;
    const char *own_name = json_get_string(state, "name") ?: runner->member.name;
    const char *fix = NULL;
    OWNED_BUF detail = {0};
    buf_append_string(&detail, runner->member.name);
    if (strcmp(own_name, runner->member.name) != 0)
        buf_printf(&detail, " (\"%s\")", own_name);

    if (!runner->is_up) {
        buf_printf(&detail, " is down, so its sandboxes are unavailable. %s",
                   runner->trouble.message);
    } else {
        buf_printf(&detail, " %s %lld of at most %lld sandboxes, with Paddock %s. ",
                   runner_is_draining(runner) ? "is draining, and runs" : "runs",
                   (long long)json_get_integer(state, "running"),
                   (long long)json_get_integer(state, "capacity"),
                   json_get_string(state, "version") ?: "?");
        if (runner_put_differences(runner, &detail))
            fix = "Give all runners the same. With two archives, names aren't unique and snapshots "
                  "aren't shared.";
        else
            buf_truncate(&detail, detail.length - 1);
    }
    return json_pack("{s:s, s:s, s:o, s:s*}", "name", "runner", "status",
                     runner->is_up && !fix ? "ok" : "warning", "detail",
                     json_from_bytes(buf_span(&detail)), "fix", fix);
}

/* One runner's checks stand for all, but for what another has to complain of. */
static void add_complaints(json_t *checks, const struct round_part *part, const json_t *leading)
{
    size_t index;
    json_t *check;
    json_array_foreach(json_object_get(part->answer, "checks"), index, check) {
        if (json_member_is(check, "status", "ok") ||
            json_find_element(json_object_get(leading, "checks"), check) >= 0)
            continue;
        json_object_set_new(check, "detail",
                            json_sprintf("On %s: %s", part->runner->member.name,
                                         json_get_string(check, "detail") ?: ""));
        json_array_append(checks, check);
    }
}

int client_serve_status(struct client *client, struct err *err)
{
    OWNED_ROUND round = {.task = ask_one, .context = client};
    if (round_run(&round, err) < 0)
        return -1;
    json_t *status = leading_answer(&round);
    if (!json_get_bool(status, "ok"))
        return local_error_read(status, err);

    json_t *checks = json_copy(json_object_get(status, "checks"));
    json_int_t sandboxes = 0;
    json_int_t spares = 0;
    for (const struct round_part *part = round.parts; part < round.parts + round.count; part++) {
        sandboxes += (uint32_t)json_get_integer(part->answer, "sandboxes");
        spares += (uint32_t)json_get_integer(part->answer, "spares");
        add_complaints(checks, part, status);
    }
    list_for_each(struct runner, runner, &runners, link)
        if (!runner->is_up || json_get_bool(client->pass->greeting, "operator"))
            json_array_append_new(checks, describe_runner(runner));
    if (runners_list_trouble())
        json_array_append_new(
            checks, json_pack("{s:s, s:s, s:o, s:s}", "name", "runners", "status", "warning",
                              "detail", json_from_bytes(span_of_string(runners_list_trouble())),
                              "fix", "The front goes on with the runners that it last heard of."));
    json_object_del(status, "listen");
    if (json_object_update_new(status, json_pack("{s:I, s:I, s:o}", "sandboxes", sandboxes,
                                                 "spares", spares, "checks", checks)) < 0)
        return err_no_memory(err);
    hello_send(client->stream, json_incref(status));
    return 0;
}

static void put_runners(struct buf *text, const char *name, const char *help,
                        int64_t (*value)(const struct runner *))
{
    buf_printf(text, "# HELP paddock_runner_%s %s\n# TYPE paddock_runner_%s gauge\n", name, help,
               name);
    list_for_each(struct runner, runner, &runners, link)
        buf_printf(text, "paddock_runner_%s{runner=\"%s\"} %lld\n", name, runner->member.name,
                   (long long)value(runner));
}

static int64_t is_up(const struct runner *runner)
{
    return runner->is_up;
}

static int64_t running(const struct runner *runner)
{
    return runner->is_up ? json_get_integer(runner->state, "running") : 0;
}

static int64_t capacity(const struct runner *runner)
{
    return runner->is_up && !runner_is_draining(runner)
               ? json_get_integer(runner->state, "capacity")
               : 0;
}

int client_serve_metrics(struct client *client, struct err *err)
{
    OWNED_BUF text = {0};
    buf_append_string(&text, "# HELP paddock_build_info Always 1.\n"
                             "# TYPE paddock_build_info gauge\n"
                             "paddock_build_info{version=\"" PADDOCK_VERSION "\"} 1\n");
    if (json_get_bool(client->pass->greeting, "operator")) {
        put_runners(&text, "up", "1 if the runner answers this front.", is_up);
        put_runners(&text, "running", "Sandboxes that run there.", running);
        put_runners(&text, "capacity", "How many may.", capacity);
    }
    if (text.failed)
        return err_no_memory(err);
    hello_send(client->stream, json_pack("{s:b, s:s}", "ok", true, "text", buf_string(&text)));
    return 0;
}

/* Tokens for one sandbox, and sessions of the console, are each on one runner. */
int client_serve_tokens(struct client *client, struct err *err)
{
    if (json_member_is(client->hello, "action", "create"))
        return client_serve_stream(client, err);
    OWNED_ROUND round = {.task = ask_one, .context = client};
    if (round_run(&round, err) < 0)
        return -1;
    json_t *answer = leading_answer(&round);
    if (round.absent.length > 0 && !json_get_bool(answer, "ok"))
        return err_set(err, ERR_UNAVAILABLE, "Runner %s doesn't answer, and may have that token.",
                       buf_string(&round.absent));

    json_t *all = json_object_get(answer, "tokens");
    for (size_t i = 0; i < round.count && all; i++) {
        size_t index;
        json_t *token;
        json_array_foreach(json_object_get(round.parts[i].answer, "tokens"), index, token) {
            if (json_find_element(all, token) < 0 && json_array_append(all, token) < 0)
                return err_no_memory(err);
        }
    }
    hello_send(client->stream, json_incref(answer));
    return 0;
}
