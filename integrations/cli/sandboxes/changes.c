#include "integrations/cli/sandboxes/changes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/print.h"
#include "integrations/cli/pump.h"
#include "integrations/cli/table.h"
#include "integrations/cli/terminal.h"
#include "integrations/cli/workspace/apply_report.h"
#include "integrations/cli/workspace/place.h"

/* The most that sandbox_diff takes. */
#define DIFF_BYTES 3000000

static const char *colour_of(struct span line, bool *is_in_hunk)
{
    if (span_starts_with(line, "diff "))
        *is_in_hunk = false;
    if (span_starts_with(line, "@@")) {
        *is_in_hunk = true;
        return "36";
    }
    if (!*is_in_hunk)
        return "1";
    return span_starts_with(line, "+") ? "32" : span_starts_with(line, "-") ? "31" : "0";
}

void changes_append_visible(struct buf *out, const char *prefix, struct span patch)
{
    bool has_colour = terminal_has_colour(STDOUT_FILENO);
    for (bool is_in_hunk = false; patch.length > 0;) {
        struct span line = span_split(&patch, '\n');
        buf_append_string(out, prefix);
        if (has_colour)
            buf_printf(out, "\033[%sm", colour_of(line, &is_in_hunk));
        report_append_visible(out, line);
        buf_append_string(out, has_colour ? "\033[m\n" : "\n");
    }
}

static int print_list(const json_t *diff, struct err *err)
{
    static const struct column columns[] = {{"CHANGE", 0}, {"PATH", 0}, {0}};
    OWNED_TABLE table = {.columns = columns};
    const json_t *changes = json_object_get(diff, "changes");
    size_t index;
    const json_t *change;
    json_array_foreach(changes, index, change) {
        table_add_json(&table, json_object_get(change, "kind"));
        table_add(&table, "%s%s", json_get_string(change, "path") ?: "",
                  json_member_is(change, "type", "folder") ? "/" : "");
    }
    if (table_print(&table, err) < 0)
        return -1;
    if ((size_t)json_get_integer(diff, "total") > json_array_size(changes))
        print_error("These are %zu of %" PRId64 " changes. Name a path for the others.",
                    json_array_size(changes), json_get_integer(diff, "total"));
    return 0;
}

static int print_patch(const json_t *diff, struct err *err)
{
    OWNED_BUF text = {0};
    changes_append_visible(&text, "", json_get_span(diff, "patch"));
    if (text.failed)
        return err_no_memory(err);
    fputs(buf_string(&text), stdout);
    if (print_flush(err) < 0)
        return -1;
    if (json_get_bool(diff, "truncated"))
        print_error("That may not be all. Name a path, or redirect it for the whole patch.");
    return 0;
}

/* The tool's patch has a limit, and only names binary files. */
static int download_patch(struct session *session, json_t *request, struct err *err)
{
    OWNED_CONNECTION connection = {.fd = -1};
    OWNED_JSON *end = NULL;
    if (session_open_file(session, request, &connection, err) < 0 ||
        pump_run(connection.fd, -1, STDOUT_FILENO, &end, err) < 0)
        return err->errnum == EPIPE ? 0 : -1;
    return 0;
}

static void report_outside(const json_t *diff, const char *sandbox)
{
    const char *root = json_get_string(diff, "patch_root") ?: "/";
    size_t count = 0;
    size_t index;
    const json_t *change;
    json_array_foreach(json_object_get(diff, "changes"), index, change)
        count +=
            strcmp(root, "/") != 0 && !place_contains(root, json_get_string(change, "path") ?: "");
    if (count > 0)
        print_error("There %s outside %s too. See: paddock diff --stat %s",
                    count == 1 ? "is a change" : "are changes", root, sandbox);
}

int changes_show(struct session *session, const char *sandbox, const char *path, struct err *err)
{
    const struct arguments *arguments = session->arguments;
    OWNED_JSON *diff = NULL;
    OWNED_JSON *subject = json_pack("{ss ss ss*}", "sandbox", sandbox, "since",
                                    arguments_value(arguments, "since") ?: "0", "path", path);
    json_t *request = json_copy(subject);
    json_object_set_new(request, "max_bytes", json_integer(DIFF_BYTES));
    if (session_call(session, "sandbox_diff", request, &diff, err) < 0)
        return -1;
    if (arguments_has(arguments, "json"))
        return print_json(diff, err);
    if (json_get_integer(diff, "total") == 0) {
        print_error("No changes.");
        return 0;
    }
    if (arguments_has(arguments, "stat"))
        return print_list(diff, err);

    if ((isatty(STDOUT_FILENO) ? print_patch(diff, err)
                               : download_patch(session, TAKE(subject), err)) < 0)
        return -1;
    report_outside(diff, sandbox);
    return 0;
}
