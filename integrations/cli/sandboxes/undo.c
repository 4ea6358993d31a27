/* paddock history and undo */
#include <inttypes.h>

#include "integrations/cli/amount.h"
#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/settings.h"
#include "integrations/cli/sandboxes/steps.h"
#include "integrations/cli/table.h"

#define PATHS_SHOWN 20
#define PASSED_SHOWN 5

static const struct column columns[] = {
    {"STEP", COLUMN_RIGHT},   {"WHEN", 0}, {"RESULT", 0}, {"CHANGES", COLUMN_RIGHT},
    {"WHAT", COLUMN_SHRINKS}, {0},
};

static void add_row(struct table *table, const json_t *step)
{
    table_add_json(table, json_object_get(step, "step"));
    table_add(table, "%s", amount_since(json_get_string(step, "time")).text);
    if (json_member_is(step, "status", "exited"))
        table_add(table, "exit %" PRId64, json_get_integer(step, "exit_code"));
    else if (json_has(step, "error"))
        table_add(table, "failed");
    else if (json_member_is(step, "status", "lost"))
        table_add(table, "interrupted");
    else if (json_member_is(step, "status", "timed_out"))
        table_add(table, "timed out");
    else
        table_add_json(table, json_object_get(step, "status"));
    table_add_json(table, json_object_get(step, "changes"));
    table_add_json(table, json_object_get(step, "summary"));
}

static int history(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    OWNED_JSON *options = json_object();
    OWNED_JSON *steps = NULL;
    if (settings_add(arguments, "last", SETTING_COUNT, options, "last", err) < 0)
        return -1;
    if (steps_read(&session, arguments->operands[0], &steps, err) < 0) {
        /* This call's failure suggests the nearest name. */
        if (err->code == ERR_NOT_FOUND)
            session_info(&session, arguments->operands[0], NULL, err);
        return -1;
    }
    while (json_array_size(steps) > ((size_t)json_get_integer(options, "last") ?: SIZE_MAX))
        json_array_remove(steps, 0);
    if (arguments_has(arguments, "json"))
        return print_json_member("steps", steps, err);

    OWNED_TABLE table = {.columns = columns};
    for (size_t i = 0; i < json_array_size(steps); i++)
        add_row(&table, json_array_get(steps, i));
    return table_print(&table, err);
}

static const struct flag history_flags[] = {
    {"last", 'n', "N", "Only the latest N"},
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command history_command = {
    .name = "history",
    .aliases = NAMES("steps"),
    .operands = "SANDBOX",
    .summary = "List the steps that were taken in a sandbox",
    .details = "A step is a call that can change files, and CHANGES counts the paths that it did "
               "change. `paddock undo --to` and `paddock diff --since` take its number.",
    .syntax = {.flags = history_flags, .operands_min = 1, .operands_max = 1},
    .sandboxes = SANDBOX_FIRST,
    .run = history,
};

/* A rollback stands for the step that it returned to, so that each undo goes further back. */
static int64_t see_through(const json_t *steps, int64_t number)
{
    for (;;) {
        const json_t *earlier = json_object_get(steps_find(steps, number), "returned_to");
        if (!earlier || json_integer_value(earlier) >= number)
            return number;
        number = json_integer_value(earlier);
    }
}

/* What an undo is about to do. */
struct plan {
    json_t *info;
    json_t *request; /* for sandbox_rollback */
    json_t *diff;    /* from the state that it returns to, until now; may be NULL */
    struct buf heading;
    json_t *passed; /* a line for each later step */
};

static void plan_free(struct plan *plan)
{
    json_decref(plan->info);
    json_decref(plan->request);
    json_decref(plan->diff);
    json_decref(plan->passed);
    buf_free(&plan->heading);
}

/* Takes over `since`. */
static int compare(struct session *session, struct plan *plan, json_t *since, struct err *err)
{
    json_decref(TAKE(plan->diff));
    json_t *request =
        json_pack("{sO so}", "sandbox", json_object_get(plan->info, "sandbox"), "since", since);
    return session_peek(session, "sandbox_diff", request, &plan->diff, err);
}

static void append_volumes(struct buf *out, const json_t *info)
{
    size_t index;
    const json_t *volume;
    json_array_foreach(json_object_get(info, "volumes"), index, volume)
        if (!json_get_bool(volume, "read_only"))
            buf_printf(out, "%s%s at %s", out->length > 0 ? ", " : "Volumes are never undone: ",
                       json_get_string(volume, "name") ?: "",
                       json_get_string(volume, "path") ?: "");
}

static void pass_over(struct plan *plan, const json_t *steps, int64_t number, const char *why)
{
    const char *summary = json_get_string(steps_find(steps, number), "summary");
    json_array_append_new(plan->passed,
                          json_sprintf("Passed over step %" PRId64 ", which %s%s%s", number, why,
                                       summary ? ": " : ".", summary ?: ""));
}

/* The files decide whether a step changed anything, since a trace may have gaps. */
static int find_last_change(struct session *session, struct plan *plan, const json_t *steps,
                            int64_t *out_number, struct err *err)
{
    OWNED_BUF volumes = {0};
    append_volumes(&volumes, plan->info);
    for (int64_t number = json_get_integer(plan->info, "step"); number > 0; number--) {
        int64_t earlier = see_through(steps, number);
        if (earlier != number)
            pass_over(plan, steps, number, "took back earlier ones");
        number = earlier;
        if (number == 0)
            break;
        if (compare(session, plan, json_sprintf("%" PRId64, number - 1), err) < 0)
            return err_wrap(err, "Step %" PRId64 " can't be undone", number);
        if (json_get_integer(plan->diff, "total") > 0) {
            *out_number = number;
            return 0;
        }
        pass_over(plan, steps, number,
                  volumes.length > 0 ? "changed no file outside volumes" : "changed no file");
    }
    return err_set(err, ERR_NOT_FOUND,
                   "There is nothing to undo: no step's changes are left in %s.\n%s",
                   json_get_string(plan->info, "name") ?: "", buf_string(&volumes));
}

static int aim_at_last(struct session *session, struct plan *plan, bool is_dry, struct err *err)
{
    OWNED_JSON *steps = NULL;
    int64_t number;
    if (steps_read(session, json_get_string(plan->info, "sandbox"), &steps, err) < 0 ||
        find_last_change(session, plan, steps, &number, err) < 0)
        return -1;
    const char *summary = json_get_string(steps_find(steps, number), "summary");
    buf_printf(&plan->heading, "%s step %" PRId64 "%s%s", is_dry ? "Would undo" : "Undid", number,
               summary ? ": " : ".", summary ?: "");
    plan->request = json_pack("{sO sI}", "sandbox", json_object_get(plan->info, "sandbox"), "step",
                              (json_int_t)number - 1);
    return 0;
}

/* Digits alone are a step, as for sandbox_diff. */
static int aim_at(struct session *session, struct plan *plan, const char *target, bool is_dry,
                  struct err *err)
{
    uint64_t number;
    bool is_step = text_parse_u64(target, &number) == 0 && number <= INT64_MAX;
    buf_printf(&plan->heading, "The files %s those of %s %s.", is_dry ? "would be" : "are now",
               is_step ? "step" : "snapshot", target);
    plan->request = json_pack("{sO so}", "sandbox", json_object_get(plan->info, "sandbox"),
                              is_step ? "step" : "snapshot",
                              is_step ? json_integer((json_int_t)number) : json_string(target));
    /* A rollback may be the way out of a state that can't be compared. */
    return compare(session, plan, json_string(target), err) < 0 && is_dry ? -1 : 0;
}

static void print_paths(const json_t *diff)
{
    const json_t *changes = json_object_get(diff, "changes");
    size_t shown = MIN(json_array_size(changes), PATHS_SHOWN);
    for (size_t i = 0; i < shown; i++) {
        const json_t *change = json_array_get(changes, i);
        const char *effect = json_member_is(change, "kind", "added")     ? "removed"
                             : json_member_is(change, "kind", "deleted") ? "restored"
                                                                         : "reverted";
        print_plain("  %-8s  %s%s", effect, json_get_string(change, "path") ?: "",
                    json_member_is(change, "type", "folder") ? "/" : "");
    }
    if (json_get_integer(diff, "total") > (int64_t)shown)
        print_plain("  and %" PRId64 " more", json_get_integer(diff, "total") - (int64_t)shown);
}

static void print_plan(struct plan *plan)
{
    print_plain("%s", buf_string(&plan->heading));
    print_paths(plan->diff);
    size_t count = json_array_size(plan->passed);
    for (size_t i = 0; i < MIN(count, PASSED_SHOWN); i++)
        print_plain("%s", json_string_value(json_array_get(plan->passed, i)));
    if (count > PASSED_SHOWN)
        print_plain("Passed over %zu more. See: paddock history %s", count - PASSED_SHOWN,
                    json_get_string(plan->info, "name") ?: "");

    OWNED_BUF volumes = {0};
    append_volumes(&volumes, plan->info);
    if (volumes.length > 0)
        print_plain("%s", buf_string(&volumes));
}

static int undo(const struct arguments *arguments, struct err *err)
{
    const char *name = arguments->operands[0];
    const char *target = arguments_value(arguments, "to");
    bool is_dry = arguments_has(arguments, "dry-run");
    OWNED_SESSION session = SESSION_OF(arguments);
    CLEANUP(plan_free) struct plan plan = {.passed = json_array()};
    OWNED_JSON *result = NULL;
    if (session_info(&session, name, &plan.info, err) < 0 ||
        (target ? aim_at(&session, &plan, target, is_dry, err)
                : aim_at_last(&session, &plan, is_dry, err)) < 0 ||
        (!is_dry &&
         session_call(&session, "sandbox_rollback", TAKE(plan.request), &result, err) < 0))
        return -1;
    if (arguments_has(arguments, "json"))
        return print_json(is_dry ? plan.diff : result, err);

    print_plan(&plan);
    if (is_dry)
        return 0;
    const json_t *ended = json_object_get(result, "ended");
    for (size_t i = 0; i < json_array_size(ended); i++)
        print_plain("That ended: %s",
                    steps_name_command(json_get_string(json_array_get(ended, i), "command")));
    print_plain("To take this back: paddock undo %s --to %" PRId64, name,
                json_get_integer(result, "undo_step"));
    return 0;
}

static const struct flag undo_flags[] = {
    {"to", 0, "STEP|SNAPSHOT",
     "Put the files back as they were just after this step, or in this snapshot. 0 is the "
     "creation"},
    {"dry-run", 0, NULL, "Only say what it would do"},
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command undo_command = {
    .name = "undo",
    .aliases = NAMES("rollback"),
    .operands = "SANDBOX",
    .summary = "Take back the last step that changed a sandbox's files",
    .details = "Each further undo goes one further back. `paddock history` lists the steps. All "
               "processes end, and volumes stay as they are. An undo can be undone too. "
               "A whole shell or SSH connection is one step.",
    .syntax = {.flags = undo_flags, .operands_min = 1, .operands_max = 1},
    .sandboxes = SANDBOX_FIRST,
    .run = undo,
};
