#include "mcp-server/front/sessions.h"

#include "mcp-server/rpc/mcp_lines.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/base/clock.h"

/* Of one pass on one runner. They count against the owner's connections there. */
#define IDLE_MAX 128

struct idle {
    struct list link;
    struct line *line;
    json_t *hello;
    const struct client *client; /* if it is that one's alone */
    int64_t since_ms;
};

/* A session with a workspace remembers what it has told its client. */
static const struct client *sole_user(const struct client *client)
{
    return json_has(client->hello, "workspace") ? client : NULL;
}

static struct line *remove_idle(struct idle *idle)
{
    struct line *line = idle->line;
    list_remove(&idle->link);
    json_decref(idle->hello);
    free(idle);
    return line;
}

static int open_session(struct client *client, struct runner *runner, struct line **out_line,
                        struct err *err)
{
    OWNED_LINE *line = NULL;
    OWNED_JSON *answer = NULL;
    if (line_open(runner, client->pass->credential, &line, err) < 0 ||
        line_say_hello(line, client->hello, &answer, err) < 0)
        return -1;
    if (!json_get_bool(answer, "ok"))
        return local_error_read(answer, err);
    *out_line = TAKE(line);
    return 0;
}

int sessions_borrow(struct client *client, struct runner *runner, struct line **out_line,
                    struct err *err)
{
    list_for_each(struct idle, idle, &client->pass->idle, link) {
        if (idle->line->runner != runner || idle->client != sole_user(client) ||
            !json_equal(idle->hello, client->hello))
            continue;
        OWNED_LINE *line = remove_idle(idle);
        /* One that was busy when the token's standing changed may still have the old one. */
        if (line->credential == client->pass->credential && line_is_quiet(line)) {
            *out_line = TAKE(line);
            return 0;
        }
    }

    /* Each call that is opening a session holds a copy of the hello, which may be large. */
    struct claim copy = {.account = client->account, .budget = BUDGET_MESSAGES};
    if (!claim_try(&copy, client->reader.claim.amount))
        return err_set(err, ERR_LIMIT, MCP_LINES_NO_ROOM);
    int result = open_session(client, runner, out_line, err);
    claim_set(&copy, 0);
    return result;
}

void sessions_give_back(struct client *client, struct line **line)
{
    OWNED_LINE *returned = TAKE(*line);
    struct list *all = &client->pass->idle;
    size_t count = 0;
    list_for_each(struct idle, idle, all, link) {
        if (idle->line->runner == returned->runner && ++count >= IDLE_MAX) {
            OWNED_LINE *oldest = remove_idle(idle);
        }
    }

    struct idle *idle = malloc(sizeof(*idle));
    if (!idle)
        return;
    line_rest(returned);
    *idle = (struct idle){.line = TAKE(returned),
                          .hello = json_incref(client->hello),
                          .client = sole_user(client),
                          .since_ms = clock_monotonic_ms()};
    /* In front, so that a few are used again and again, and the others expire. */
    list_append(all->next, &idle->link);
}

void sessions_close_idle(struct pass *pass, const struct client *client, int64_t before_ms)
{
    list_for_each(struct idle, idle, &pass->idle, link) {
        bool is_kept = idle->client && before_ms != INT64_MAX;
        if (client ? idle->client == client : idle->since_ms < before_ms && !is_kept) {
            OWNED_LINE *line = remove_idle(idle);
        }
    }
}
