#include "mcp-server/front/merges.h"

#include <inttypes.h>

#include "mcp-server/front/protocol.h"
#include "mcp-server/front/rounds.h"

struct merge {
    const char *tool;
    bool (*applies)(const json_t *arguments); /* NULL if always */
    /* Changes one runner's result into that of all, and words it. */
    int (*join)(const struct round *round, json_t *result, struct buf *text);
    const char *left_out; /* what a runner that is down means for it */
};

static json_t *result_of(const struct round_part *part)
{
    return json_object_get(json_object_get(part->answer, "result"), "structuredContent");
}

static const char *text_of(const struct round_part *part)
{
    const json_t *content = json_object_get(json_object_get(part->answer, "result"), "content");
    return json_get_string(json_array_get(content, 0), "text") ?: "";
}

/* A new array of the items that all have under `key`, each once if `is_set`. */
static json_t *concatenate(const struct round *round, const char *key, bool is_set)
{
    json_t *all = json_array();
    for (size_t i = 0; i < round->count; i++) {
        size_t index;
        json_t *item;
        json_array_foreach(json_object_get(result_of(&round->parts[i]), key), index, item) {
            if (!is_set || json_find_element(all, item) < 0)
                json_array_append(all, item);
        }
    }
    return all;
}

struct entry {
    uint64_t created_us;
    json_t *sandbox;
    struct span line;
};

static int compare_entries(const void *a, const void *b)
{
    uint64_t first = ((const struct entry *)a)->created_us;
    uint64_t second = ((const struct entry *)b)->created_us;
    return (first > second) - (first < second);
}

/* Each runner's page starts at the same cursor, so the first of them all are among those. */
static int join_listings(const struct round *round, json_t *result, struct buf *text)
{
    OWNED struct entry *entries = calloc(round->count * SANDBOX_LIST_PAGE, sizeof(*entries));
    OWNED_JSON *page = json_array();
    OWNED_JSON *seen = json_object();
    if (!entries)
        return -1;
    size_t count = 0;
    bool has_more = false;
    for (const struct round_part *part = round->parts; part < round->parts + round->count; part++) {
        const json_t *sandboxes = json_object_get(result_of(part), "sandboxes");
        has_more |= json_has(result_of(part), "cursor");
        for (size_t i = 0; i < MIN(json_array_size(sandboxes), SANDBOX_LIST_PAGE); i++) {
            const json_t *listed = json_array_get(json_object_get(part->note, "listed"), i);
            entries[count++] =
                (struct entry){(uint64_t)json_integer_value(json_array_get(listed, 0)),
                               json_array_get(sandboxes, i), json_span(json_array_get(listed, 1))};
        }
    }
    qsort(entries, count, sizeof(*entries), compare_entries);

    /* A page can't end between two of one microsecond. One that moves may be in two listings. */
    size_t at = 0;
    for (; at < count && (json_array_size(page) < SANDBOX_LIST_PAGE ||
                          entries[at].created_us == entries[at - 1].created_us);
         at++) {
        const char *id = json_get_string(entries[at].sandbox, "sandbox") ?: "";
        if (json_has(seen, id))
            continue;
        if (json_object_set_new(seen, id, json_true()) < 0 ||
            json_array_append(page, entries[at].sandbox) < 0)
            return -1;
        buf_append_span(text, entries[at].line);
        buf_append_byte(text, '\n');
    }

    json_object_del(result, "cursor");
    if (at == 0) {
        buf_append_string(text, SANDBOX_LIST_NONE);
    } else if (has_more || at < count) {
        uint64_t cursor = entries[at - 1].created_us;
        buf_printf(text, SANDBOX_LIST_MORE, cursor);
        if (json_object_set_new(result, "cursor", json_sprintf("%" PRIu64, cursor)) < 0)
            return -1;
    }
    return json_object_set(result, "sandboxes", page);
}

static void tell_deletions(const struct round *round, struct buf *text)
{
    for (size_t i = 0; i < round->count; i++)
        if (json_array_size(json_object_get(result_of(&round->parts[i]), "deleted")) > 0)
            buf_printf(text, "%s%s", text->length > 0 ? " " : "", text_of(&round->parts[i]));
}

static int join_deletions(const struct round *round, json_t *result, struct buf *text)
{
    tell_deletions(round, text);
    for (size_t i = 0; i < round->count && text->length == 0; i++)
        buf_append_string(text, text_of(&round->parts[i]));
    return json_object_set_new(result, "deleted", concatenate(round, "deleted", false));
}

/* All else in a catalog is the same on every runner. */
static int join_catalogs(const struct round *round, json_t *result, struct buf *text)
{
    if (json_object_set_new(result, "volumes", concatenate(round, "volumes", false)) < 0)
        return -1;
    const char *key;
    json_t *value;
    json_object_foreach(result, key, value) {
        if (strcmp(key, "warnings") == 0)
            continue;
        buf_printf(text, "%s%s: ", text->length > 0 ? "\n" : "", key);
        json_append(text, value);
    }
    return 0;
}

static int join_stocks(const struct round *round, json_t *result, struct buf *text)
{
    json_int_t ready = 0;
    json_int_t expected = 0;
    bool is_pulling = false;
    for (const struct round_part *part = round->parts; part < round->parts + round->count; part++) {
        ready += (uint32_t)json_get_integer(result_of(part), "ready");
        expected += (uint32_t)json_get_integer(result_of(part), "expected");
        is_pulling |= json_get_bool(result_of(part), "pulling");
    }
    buf_printf(text,
               "%lld ready now. For the next minutes, the runners aim to have %lld or more.%s",
               ready, expected, is_pulling ? " The image is being pulled." : "");
    return json_object_update_new(result, json_pack("{s:I, s:I, s:b}", "ready", ready, "expected",
                                                    expected, "pulling", is_pulling));
}

static bool is_by_labels(const json_t *arguments)
{
    const json_t *name = json_object_get(arguments, "sandbox");
    return json_has(arguments, "labels") && !json_is_number(name) && json_string_length(name) == 0;
}

static bool is_of_volume(const json_t *arguments)
{
    return strcasecmp(json_get_string(arguments, "kind") ?: "", "volume") == 0;
}

static const struct merge merges[] = {
    {"sandbox_list", NULL, join_listings, "its sandboxes are not listed"},
    {"sandbox_delete", is_by_labels, join_deletions, "its sandboxes may be left. Call again later"},
    {"catalog", NULL, join_catalogs, "its volumes are not listed"},
    {"catalog_delete", is_of_volume, join_deletions, "the volume may be left. Call again later"},
    {"sandbox_prewarm", NULL, join_stocks, "it keeps none ready"},
};

const struct merge *merge_find(const char *tool, const json_t *arguments)
{
    for (const struct merge *merge = merges; merge < merges + ARRAY_LENGTH(merges); merge++)
        if (strcmp(merge->tool, tool) == 0 && (!merge->applies || merge->applies(arguments)))
            return merge;
    return NULL;
}

/* Each runner gets its share of the count that is asked for. */
static int divide_count(struct span request, size_t parts, struct buf *out_request, struct err *err)
{
    OWNED_JSON *message = NULL;
    if (json_parse(request, &message, err) < 0)
        return -1;
    json_t *count =
        json_object_get(json_object_get(json_object_get(message, "params"), "arguments"), "count");
    if (json_integer_value(count) > 1)
        json_integer_set(count, (json_integer_value(count) - 1) / (json_int_t)parts + 1);
    json_append(out_request, message);
    return out_request->failed ? err_no_memory(err) : 0;
}

struct merging {
    const struct merge *merge;
    const struct exchange *whole;
};

static int ask_one(struct round_part *part, struct err *err)
{
    const struct merging *merging = part->round->context;
    const struct exchange *whole = merging->whole;
    OWNED_BUF own = {0};
    if (merging->merge->join == join_stocks &&
        divide_count(whole->text, part->round->count, &own, err) < 0)
        return -1;

    struct exchange exchange = {.errand = {.aim = AIM_RUNNER, .runner = part->runner},
                                .audience = whole->audience,
                                .id = whole->id,
                                .ticket = whole->ticket,
                                .text = own.length > 0 ? buf_span(&own) : whole->text};
    exchange_open(&exchange);
    exchange.is_cancelled = whole->is_cancelled;
    int result =
        exchange_run(&exchange, err) ?: json_parse(buf_span(&exchange.reply), &part->answer, err);
    part->note = json_incref(exchange.note);
    exchange_close(&exchange);
    return result;
}

static int set_text(json_t *reply, const struct buf *text)
{
    json_t *content = json_object_get(json_object_get(reply, "result"), "content");
    return text->failed ? -1
                        : json_object_set_new(json_array_get(content, 0), "text",
                                              json_from_bytes(buf_span(text)));
}

static int join(const struct merge *merge, const struct round *round, const struct round_part *base)
{
    OWNED_BUF text = {0};
    OWNED_JSON *warnings = concatenate(round, "warnings", true);
    OWNED_JSON *result = json_copy(result_of(base));
    if (!result || merge->join(round, result, &text) < 0)
        return -1;
    if (round->absent.length > 0 &&
        json_array_append_new(warnings, json_sprintf("Runner %s doesn't answer, so %s.",
                                                     buf_string(&round->absent), merge->left_out)) <
            0)
        return -1;

    size_t index;
    const json_t *warning;
    json_array_foreach(warnings, index, warning) {
        buf_printf(&text, "\nWarning: %s", json_string_value(warning) ?: "");
    }
    if (json_array_size(warnings) > 0 && json_object_set(result, "warnings", warnings) < 0)
        return -1;
    return set_text(base->answer, &text)
               ?: json_object_set(json_object_get(base->answer, "result"), "structuredContent",
                                  result);
}

/* One runner's refusal is the answer, but what the others did must not go unsaid. */
static int word_refusal(const struct round *round, const struct round_part *refused)
{
    OWNED_BUF done = {0};
    OWNED_BUF text = {0};
    tell_deletions(round, &done);
    if (done.length == 0 || !json_has(refused->answer, "result"))
        return 0;
    buf_printf(&text, "%s But on runner %s: %s", buf_string(&done), refused->runner->member.name,
               text_of(refused));
    return set_text(refused->answer, &text);
}

int merge_run(const struct merge *merge, struct exchange *whole, struct err *err)
{
    OWNED_ROUND round = {.task = ask_one, .context = &(struct merging){merge, whole}};
    if (round_run(&round, err) < 0)
        return -1;

    const struct round_part *base = round.parts;
    for (const struct round_part *part = round.parts; part < round.parts + round.count; part++)
        if (part->answer && (!base->answer || (result_of(base) && !result_of(part))))
            base = part;
    if ((result_of(base) ? join(merge, &round, base) : word_refusal(&round, base)) < 0)
        return err_no_memory(err);
    json_append(&whole->reply, base->answer);
    return whole->reply.failed ? err_no_memory(err) : 0;
}
