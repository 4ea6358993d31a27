#include "mcp-server/asker.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#define RETRY_AFTER_SECONDS 5

struct ask {
    struct list link;
    char name[24];
    json_t *answer;
    struct fiber_queue answered;
};

bool asker_is_key(const char *text)
{
    return text && strlen(text) == WORKSPACE_KEY_LENGTH &&
           strspn(text, "0123456789abcdef") == WORKSPACE_KEY_LENGTH;
}

int asker_new(const json_t *workspace, asker_send *send, void *context, struct asker **out_asker,
              struct err *err)
{
    const char *key = json_get_string(workspace, "key");
    const char *path = json_get_string(workspace, "path");
    if (!asker_is_key(key) || !path || strlen(path) >= PATH_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"workspace\" must have a \"key\" of %d hex digits, and a \"path\".",
                       WORKSPACE_KEY_LENGTH);

    CLEANUP(asker_free) struct asker *asker = malloc(sizeof(*asker));
    if (!asker)
        return err_no_memory(err);
    *asker = (struct asker){json_pack("{s:s, s:s}", "key", key, "path", path), json_object(),
                            json_object(), send, .context = context};
    list_init(&asker->asks);
    if (!asker->project || !asker->announced || !asker->heard)
        return err_no_memory(err);
    *out_asker = TAKE(asker);
    return 0;
}

void asker_free(struct asker **asker)
{
    OWNED struct asker *freed = TAKE(*asker);
    if (!freed)
        return;
    json_decref(freed->project);
    json_decref(freed->announced);
    json_decref(freed->heard);
}

void asker_receive(struct asker *asker, struct span json)
{
    OWNED_JSON *answer = NULL;
    struct err ignored;
    if (json.length > ASKER_ANSWER_MAX_BYTES || json_parse(json, &answer, &ignored) < 0)
        return;
    list_for_each(struct ask, ask, &asker->asks, link) {
        if (!ask->answer && json_member_is(answer, "ask", ask->name)) {
            ask->answer = json_incref(answer);
            fiber_wake_all(&ask->answered);
        }
    }
}

void asker_hang_up(struct asker *asker)
{
    if (!asker)
        return;
    asker->send = NULL;
    list_for_each(struct ask, ask, &asker->asks, link)
        fiber_wake_all(&ask->answered);
}

static int explain_silence(const struct asker *asker, struct err *err)
{
    if (!asker->send)
        return err_set(err, ERR_UNAVAILABLE, "The client that has the workspace is gone.");
    if (fiber_is_cancelled())
        return err_set(err, ERR_UNAVAILABLE, "The call was cancelled.");
    return err_set_retry(err, ERR_UNAVAILABLE, RETRY_AFTER_SECONDS,
                         "Files are still being copied to or from %s. Call again to wait.",
                         json_get_string(asker->project, "path"));
}

int asker_ask(struct asker *asker, json_t *ask, int64_t deadline_ms, json_t **out_answer,
              struct err *err)
{
    OWNED_JSON *members = ask;
    OWNED_BUF line = {0};
    struct ask open = {0};
    snprintf(open.name, sizeof(open.name), "%" PRIu64, ++asker->last_number);
    if (json_object_set_new(members, "ask", json_string(open.name)) < 0)
        return err_no_memory(err);
    json_append(&line, members);
    if (line.failed)
        return err_no_memory(err);

    fiber_queue_init(&open.answered);
    list_append(&asker->asks, &open.link);
    if (asker->send)
        asker->send(asker->context, buf_span(&line));
    while (asker->send && !open.answer && fiber_wait_cancellable(&open.answered, deadline_ms))
        continue;
    list_remove(&open.link);

    OWNED_JSON *answer = open.answer;
    const json_t *error = json_object_get(answer, "error");
    if (!answer)
        return explain_silence(asker, err);
    if (error)
        return json_to_err(error, "The workspace's client failed.", err);
    *out_answer = TAKE(answer);
    return 0;
}
