/* paddock top */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/amount.h"
#include "integrations/cli/cells.h"
#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/session.h"
#include "integrations/cli/sandboxes/steps.h"
#include "integrations/cli/table.h"
#include "integrations/cli/terminal.h"
#include "runtime/base/clock.h"

#define REFRESH_MS 1000
/* A share of the CPU takes two looks. */
#define FIRST_LOOK_MS 250

#define ENTER_SCREEN "\x1b[?1049h\x1b[?25l"
#define LEAVE_SCREEN "\x1b[?25h\x1b[?1049l"
#define GO_HOME "\x1b[H"
#define ERASE_LINE "\x1b[K"
#define ERASE_BELOW "\x1b[J"

struct top {
    struct session session;
    const char *const *names; /* none for all */
    json_t *sandboxes;        /* what sandbox_info gave for each, with usage.cpu_percent */
    int64_t looked_ms;
    struct terminal terminal;
    bool has_screen;
};

static void top_free(struct top *top)
{
    if (top->has_screen)
        fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    terminal_restore(&top->terminal);
    session_close(&top->session);
    json_decref(top->sandboxes);
}

static void add_cpu_percent(const struct top *top, json_t *info, int64_t now_ms)
{
    json_t *usage = json_object_get(info, "usage");
    size_t index;
    const json_t *former;
    json_array_foreach(top->sandboxes, index, former) {
        const json_t *before = json_object_get(json_object_get(former, "usage"), "cpu_seconds");
        if (!before || !json_has(usage, "cpu_seconds") ||
            !json_member_is(former, "sandbox", json_get_string(info, "sandbox")))
            continue;
        double seconds = MAX(json_get_number(usage, "cpu_seconds") - json_number_value(before), 0);
        double percent = 100 * seconds * 1000 / (double)MAX(now_ms - top->looked_ms, 1);
        json_object_set_new(usage, "cpu_percent", json_integer((json_int_t)(percent + 0.5)));
    }
}

/* One that has gone since it was listed, or since the first look, is left out. */
static int look_at(struct top *top, const char *name, int64_t now_ms, json_t *out, struct err *err)
{
    OWNED_JSON *info = NULL;
    if (session_info(&top->session, name, &info, err) < 0)
        return err->code == ERR_NOT_FOUND && (top->sandboxes || !top->names[0]) ? 0 : -1;
    add_cpu_percent(top, info, now_ms);
    return json_array_append(out, info) < 0 ? err_no_memory(err) : 0;
}

static int look(struct top *top, struct err *err)
{
    int64_t now_ms = clock_monotonic_ms();
    OWNED_JSON *listed = json_array();
    OWNED_JSON *seen = json_array();
    if (session_check(&top->session, err) < 0 ||
        (!top->names[0] && session_peek_all(&top->session, "sandbox_list", json_object(),
                                            "sandboxes", listed, err) < 0))
        return -1;
    for (const char *const *name = top->names; *name; name++)
        if (look_at(top, *name, now_ms, seen, err) < 0)
            return -1;

    size_t index;
    const json_t *entry;
    json_array_foreach(listed, index, entry) {
        bool has_processes =
            json_member_is(entry, "state", "started") || json_member_is(entry, "state", "paused");
        /* One that works under another policy is listed, but not ours to look at. */
        if (has_processes &&
            look_at(top, json_get_string(entry, "sandbox"), now_ms, seen, err) < 0 &&
            err->code != ERR_DENIED)
            return -1;
    }
    json_decref(top->sandboxes);
    top->sandboxes = TAKE(seen);
    top->looked_ms = now_ms;
    return 0;
}

static void add_share(struct table *table, const json_t *info, const char *key)
{
    const json_t *used = json_object_get(json_object_get(info, "usage"), key);
    table_add(table, "%s / %s", used ? amount_of_bytes(json_number_value(used) * MIB).text : "-",
              amount_of_bytes(json_get_number(json_object_get(info, "limits"), key) * MIB).text);
}

static void append_usage(const struct top *top, size_t width, struct buf *out)
{
    static const struct column columns[] = {
        {"NAME", COLUMN_SHRINKS},
        {"STATE", 0},
        {"CPU", COLUMN_RIGHT},
        {"MEMORY", COLUMN_RIGHT},
        {"DISK", COLUMN_RIGHT},
        {"PIDS", COLUMN_RIGHT},
        {"PORTS", COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {0},
    };
    OWNED_TABLE table = {.columns = columns};
    size_t index;
    const json_t *info;
    json_array_foreach(top->sandboxes, index, info) {
        const json_t *usage = json_object_get(info, "usage");
        table_add_json(&table, json_object_get(info, "name"));
        table_add_json(&table, json_object_get(info, "state"));
        if (json_has(usage, "cpu_percent"))
            table_add(&table, "%" PRId64 "%%", json_get_integer(usage, "cpu_percent"));
        else
            table_add_json(&table, NULL);
        add_share(&table, info, "memory_mb");
        add_share(&table, info, "disk_mb");
        table_add_json(&table, json_object_get(usage, "processes"));
        table_add_json(&table, json_object_get(info, "ports"));
    }
    table_render(&table, width, out);
}

static void append_commands(const struct top *top, size_t width, struct buf *out)
{
    static const struct column columns[] = {
        {"SANDBOX", COLUMN_SHRINKS},
        {"PROCESS", 0},
        {"TIME", COLUMN_RIGHT},
        {"COMMAND", COLUMN_SHRINKS},
        {0},
    };
    OWNED_TABLE table = {.columns = columns};
    size_t index;
    const json_t *info;
    json_array_foreach(top->sandboxes, index, info) {
        size_t place;
        const json_t *process;
        json_array_foreach(json_object_get(info, "processes"), place, process) {
            if (!json_member_is(process, "status", "running"))
                continue;
            table_add_json(&table, json_object_get(info, "name"));
            table_add_json(&table, json_object_get(process, "process"));
            table_add(&table, "%s", amount_of_ms(json_get_integer(process, "duration_ms")).text);
            table_add(&table, "%s", steps_name_command(json_get_string(process, "command")));
        }
    }
    if (table.cells.length > 0) {
        buf_append_byte(out, '\n');
        table_render(&table, width, out);
    }
}

static int render(const struct top *top, struct buf *out, struct err *err)
{
    size_t width = terminal_columns(STDOUT_FILENO);
    append_usage(top, width, out);
    append_commands(top, width, out);
    return out->failed ? err_no_memory(err) : 0;
}

static int show_once(struct top *top, struct err *err)
{
    if (json_array_size(top->sandboxes) > 0) {
        poll(NULL, 0, FIRST_LOOK_MS);
        if (look(top, err) < 0)
            return -1;
    }
    if (arguments_has(top->session.arguments, "json"))
        return print_json_member("sandboxes", top->sandboxes, err);
    OWNED_BUF text = {0};
    if (json_array_size(top->sandboxes) == 0)
        print_error("No sandbox runs. See: paddock ls");
    else if (render(top, &text, err) < 0)
        return -1;
    fputs(buf_string(&text), stdout);
    return 0;
}

/* No line wraps and none is too many, so the screen never scrolls. The last row is ours. */
static int draw(const struct top *top, struct err *err)
{
    struct winsize size = terminal_size();
    OWNED_BUF text = {0};
    OWNED_BUF screen = {0};
    if (render(top, &text, err) < 0)
        return -1;
    buf_append_string(&screen, GO_HOME);
    const char *line = buf_string(&text);
    for (int row = 1; row < size.ws_row && *line; row++) {
        size_t length = strcspn(line, "\n");
        buf_append_string(&screen, ERASE_LINE);
        cells_append_cut(&screen, span_of(line, length), size.ws_col);
        buf_append_string(&screen, "\r\n");
        line += length + 1;
    }
    const char *hint = *line ? "There is more than fits. Press q to quit."
                       : json_array_size(top->sandboxes) > 0 ? "Press q to quit."
                                                             : "No sandbox runs. Press q to quit.";
    buf_printf(&screen, ERASE_BELOW "\x1b[%dH%.*s", size.ws_row, size.ws_col - 1, hint);
    fputs(buf_string(&screen), stdout);
    return print_flush(err);
}

static void interrupt(int number UNUSED)
{
}

/* Returns whether to go on. A new size of the window cuts the wait short. */
static bool await_refresh(const struct top *top, int wait_ms)
{
    struct pollfd fds[] = {{.fd = top->session.cancel_fd, .events = POLLIN},
                           {.fd = top->terminal.is_raw ? STDIN_FILENO : -1, .events = POLLIN}};
    char key = '\0';
    if (poll(fds, ARRAY_LENGTH(fds), wait_ms) <= 0)
        return true;
    return !fds[0].revents && read(STDIN_FILENO, &key, 1) == 1 && key != 'q' && key != 'Q';
}

static int show_live(struct top *top, struct err *err)
{
    sigaction(SIGWINCH, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
    terminal_take_keys(&top->terminal);
    fputs(ENTER_SCREEN, stdout);
    top->has_screen = true;
    for (int64_t due_ms = top->looked_ms + FIRST_LOOK_MS;;) {
        if (draw(top, err) < 0)
            return -1;
        if (!await_refresh(top, (int)MAX(due_ms - clock_monotonic_ms(), 0)))
            return 0;
        if (clock_monotonic_ms() < due_ms)
            continue;
        if (look(top, err) < 0)
            return -1;
        due_ms = clock_monotonic_ms() + REFRESH_MS;
    }
}

static int watch(const struct arguments *arguments, struct err *err)
{
    CLEANUP(top_free) struct top top = {SESSION_OF(arguments), .names = arguments->operands};
    bool is_live = terminal_is_capable(STDOUT_FILENO) && !arguments_has(arguments, "once") &&
                   !arguments_has(arguments, "json");
    if ((is_live && tool_catch_cancel(&top.session.cancel_fd, err) < 0) || look(&top, err) < 0)
        return -1;
    return is_live ? show_live(&top, err) : show_once(&top, err);
}

static int run(const struct arguments *arguments, struct err *err)
{
    int result = watch(arguments, err);
    tool_die_if_cancelled();
    return result;
}

static const struct flag flags[] = {
    {"once", 0, NULL, "Print it once, even on a terminal"},
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command top_command = {
    .name = "top",
    .aliases = NAMES("stats"),
    .operands = "[SANDBOX...]",
    .summary = "Watch what sandboxes use, and the commands that they run",
    .details =
        "By default it shows all that are started or paused. It is live on a terminal, and "
        "otherwise printed once. A CPU of 100% is one core. Watching keeps no sandbox awake.",
    .syntax = {.flags = flags, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = run,
};
