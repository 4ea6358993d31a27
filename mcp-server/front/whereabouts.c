#include "mcp-server/front/whereabouts.h"

#include <stdio.h>

#include "mcp-server/front/poll.h"
#include "runtime/base/clock.h"

/* When `recent` is full it takes the place of `older`, so what is in use stays. */
#define GENERATION_MAX 200000
/* The names are only for an error's message. */
#define LIST_WAIT_MS 2000

static json_t *recent;
static json_t *older;

struct key {
    char text[256];
};

static struct key key_of(const char *owner, const char *name)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), "%.100s %.100s", owner, name);
    return key;
}

void whereabouts_note(const char *owner, const char *name, const struct runner *runner)
{
    struct key key = key_of(owner, name);
    json_object_del(older, key.text);
    if (!runner) {
        json_object_del(recent, key.text);
        return;
    }
    if (!recent || json_object_size(recent) >= GENERATION_MAX) {
        json_decref(older);
        older = recent;
        recent = json_object();
    }
    json_object_set_new_nocheck(recent, key.text, json_integer((json_int_t)runner->serial));
}

struct runner *whereabouts_recall(const char *owner, const char *name)
{
    struct key key = key_of(owner, name);
    int64_t serial = json_get_integer(recent, key.text);
    struct runner *runner = runners_find((uint64_t)(serial ?: json_get_integer(older, key.text)));
    if (runner && serial == 0)
        whereabouts_note(owner, name, runner);
    return runner;
}

int whereabouts_find(const char *owner, const char *name, bool wants_trace,
                     struct runner **out_runner, json_t **out_unheard, struct err *err)
{
    OWNED_POLL poll = {0};
    if (poll_start(&poll,
                   json_pack("{s:s, s:s, s:s, s:b}", "ask", "find", "owner", owner, "sandbox", name,
                             "traces", wants_trace),
                   err) < 0)
        return -1;

    struct runner *former = NULL;
    for (struct ballot *ballot; (ballot = poll_next(&poll, FIBER_FOREVER));) {
        if (json_get_bool(ballot->answer, "has")) {
            whereabouts_note(owner, name, ballot->runner);
            *out_runner = runner_hold(ballot->runner);
            return 1;
        }
        if (json_get_bool(ballot->answer, "had"))
            former = ballot->runner;
    }
    *out_runner = runner_hold(former);
    if (out_unheard && poll.unheard[0] != '\0')
        *out_unheard = json_string(poll.unheard);
    return 0;
}

json_t *whereabouts_list(const char *owner)
{
    OWNED_POLL poll = {0};
    struct err ignored;
    if (poll_start(&poll, json_pack("{s:s, s:s}", "ask", "names", "owner", owner), &ignored) < 0)
        return NULL;

    json_t *names = json_array();
    json_int_t count = 0;
    int64_t deadline_ms = clock_monotonic_ms() + LIST_WAIT_MS;
    for (struct ballot *ballot; (ballot = poll_next(&poll, deadline_ms));) {
        json_array_extend(names, json_object_get(ballot->answer, "names"));
        count += (uint32_t)json_get_integer(ballot->answer, "count");
    }
    return json_pack("{s:o, s:I}", "names", names, "count", count);
}
