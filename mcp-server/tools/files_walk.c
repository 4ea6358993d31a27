/* file_list and file_search. Their text reads like that of find and grep, with one line a row. */
#include <inttypes.h>
#include <sys/stat.h>

#include "mcp-server/tools/files.h"

static const char *type_name(uint32_t mode)
{
    return S_ISREG(mode)   ? "file"
           : S_ISDIR(mode) ? "directory"
           : S_ISLNK(mode) ? "symlink"
                           : "other";
}

static int malformed(struct err *err)
{
    return err_set(err, ERR_INTERNAL, "The sandbox's reply can't be read.");
}

static void note_count(struct buf *note, uint32_t count, const char *noun, const char *rest)
{
    if (count == 0)
        return;
    buf_printf(next_sentence(note), "Skipped %u %s%s%s.", count, noun, tool_files_plural(count),
               rest);
}

static int finish(struct call *call, const char *key, json_t *rows,
                  const struct files_walk_reply *reply, struct err *err)
{
    static const struct {
        enum files_cut cut;
        const char *sentence;
    } reasons[] = {
        {FILES_CUT_RESULTS, "Truncated at max_results: raise it, or narrow path or glob."},
        {FILES_CUT_BYTES, "Truncated, since the result is too large: narrow path or glob."},
        {FILES_CUT_TIME, "Truncated, since it took too long: narrow path or glob."},
        {FILES_CUT_DEPTH, "Truncated: some folders lie too deep. Give one as path."},
        {FILES_CUT_NAMES, "Truncated: a folder has too many entries. Narrow it with glob."},
        {FILES_CUT_PATTERN, "Truncated: the pattern backtracks too much on some lines, and the "
                            "rest of their files was left out. Simplify it."},
    };

    OWNED_BUF note = {0};
    if (json_array_size(rows) == 0)
        buf_printf(&note, "No %s.", key);
    for (size_t i = 0; i < ARRAY_LENGTH(reasons); i++) {
        if (reply->cut & reasons[i].cut) {
            buf_append_string(next_sentence(&note), reasons[i].sentence);
        }
    }
    note_count(&note, reply->skipped_folders, "folder",
               " such as .git, node_modules or /proc; give one as path to look inside");
    note_count(&note, reply->skipped_binaries, "binary file", "");
    note_count(&note, reply->unreadable, "unreadable path", "");

    if (call_set(call, err, "{s:O,s:b}", key, rows, "truncated", reply->cut != 0) < 0)
        return -1;
    return tool_files_add_note(call, &note, err);
}

static int add_entry(struct buf *text, json_t *entries, const struct files_entry *entry)
{
    const char *type = type_name(entry->mode);
    bool is_file = S_ISREG(entry->mode);
    bool is_link = S_ISLNK(entry->mode);

    text_append_printable(text, span_of_string(entry->path));
    if (is_file) {
        buf_printf(text, " (%" PRIu64 " B)", entry->size);
    } else if (is_link) {
        buf_append_string(text, " -> ");
        text_append_printable(text, span_of_string(entry->target));
    } else {
        buf_append_string(text, S_ISDIR(entry->mode) ? "/" : " (special file)");
    }
    buf_append_byte(text, '\n');

    return json_array_append_new(
        entries,
        json_pack("{s:o,s:s,s:o*,s:o*}", "path", json_from_bytes(span_of_string(entry->path)),
                  "type", type, "size", is_file ? json_integer((json_int_t)entry->size) : NULL,
                  "target", is_link ? json_from_bytes(span_of_string(entry->target)) : NULL));
}

int tool_file_list(struct call *call, struct err *err)
{
    struct files_request request = {.operation = FILES_LIST};
    request.list.glob = json_get_string(call->arguments, "glob");
    request.list.max_results = (uint32_t)json_get_integer(call->arguments, "max_results");
    request.list.depth = (uint32_t)json_get_integer(call->arguments, "depth");
    if (request.list.depth == 0)
        request.list.depth = span_of_string(request.list.glob).length > 0 ? FILES_DEPTH_MAX : 1;

    OWNED_BUF bytes = {0};
    struct files_reply reply;
    if (tool_files_run(call, &request, span_of("", 0), &bytes, &reply, err) < 0)
        return -1;

    OWNED_JSON *entries = json_array();
    struct wire rows = wire_of(reply.walk.rows);
    for (struct files_entry entry; files_entry_next(&rows, &entry);)
        if (add_entry(&call->text, entries, &entry) < 0)
            return err_no_memory(err);
    return wire_ok(&rows) ? finish(call, "entries", entries, &reply.walk, err) : malformed(err);
}

/* Sorts the rows of context into the `before` and `after` of their matches. */
struct grouping {
    uint32_t context_lines;
    json_t *matches;
    json_t *before;             /* for the match that is to come */
    json_t *match;              /* the last one; `matches` owns it */
    struct files_line matched;  /* and its row */
    struct files_line previous; /* `path` is NULL at first */
};

static void grouping_free(struct grouping *grouping)
{
    json_decref(grouping->matches);
    json_decref(grouping->before);
}

static int append_to(json_t **array, json_t *value)
{
    if (!*array)
        *array = json_array();
    return json_array_append_new(*array, value);
}

static int group_line(struct grouping *grouping, const struct files_line *line)
{
    if (line->matches) {
        grouping->matched = *line;
        grouping->match =
            json_pack("{s:o,s:I,s:o,s:o*}", "path", json_from_bytes(span_of_string(line->path)),
                      "line", (json_int_t)line->number, "text", json_from_bytes(line->text),
                      "before", TAKE(grouping->before));
        return json_array_append_new(grouping->matches, grouping->match);
    }

    if (!grouping->match || strcmp(line->path, grouping->matched.path) != 0 ||
        line->number - grouping->matched.number > grouping->context_lines)
        return append_to(&grouping->before, json_from_bytes(line->text));

    if (!json_has(grouping->match, "after"))
        json_object_set_new(grouping->match, "after", json_array());
    return json_array_append_new(json_object_get(grouping->match, "after"),
                                 json_from_bytes(line->text));
}

static void print_line(struct buf *text, struct grouping *grouping, const struct files_line *line)
{
    const struct files_line *previous = &grouping->previous;
    if (grouping->context_lines > 0 && previous->path &&
        (line->number != previous->number + 1 || strcmp(line->path, previous->path) != 0))
        buf_append_string(text, "--\n");
    grouping->previous = *line;

    char mark = line->matches ? ':' : '-';
    text_append_printable(text, span_of_string(line->path));
    buf_printf(text, "%c%" PRIu64 "%c", mark, line->number, mark);
    text_append_valid(text, line->text);
    buf_append_byte(text, '\n');
}

int tool_file_search(struct call *call, struct err *err)
{
    struct files_request request = {.operation = FILES_SEARCH};
    request.search = (struct files_search){
        .glob = json_get_string(call->arguments, "glob"),
        .pattern = json_get_string(call->arguments, "pattern"),
        .ignore_case = json_get_bool(call->arguments, "ignore_case"),
        .literal = json_get_bool(call->arguments, "literal"),
        .context_lines = (uint32_t)json_get_integer(call->arguments, "context"),
        .max_results = (uint32_t)json_get_integer(call->arguments, "max_results"),
    };

    OWNED_BUF bytes = {0};
    struct files_reply reply;
    if (tool_files_run(call, &request, span_of("", 0), &bytes, &reply, err) < 0)
        return -1;

    CLEANUP(grouping_free)
    struct grouping grouping = {request.search.context_lines, .matches = json_array()};
    struct wire rows = wire_of(reply.walk.rows);
    for (struct files_line line; files_line_next(&rows, &line);) {
        print_line(&call->text, &grouping, &line);
        if (group_line(&grouping, &line) < 0)
            return err_no_memory(err);
    }
    return wire_ok(&rows) ? finish(call, "matches", grouping.matches, &reply.walk, err)
                          : malformed(err);
}
