/* paddock apply, and paddock apply --undo. */
#include "integrations/cli/workspace/apply.h"

#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/workspace/apply_journal.h"
#include "integrations/cli/workspace/apply_report.h"
#include "integrations/cli/workspace/place.h"

static int exit_code_of(const struct plan *plan)
{
    return plan_count(plan, PLAN_CONFLICT) + plan_count(plan, PLAN_FAILED) > 0 ? EXIT_FAILURE
                                                                               : EXIT_SUCCESS;
}

static int apply(const struct arguments *arguments, struct err *err)
{
    OWNED_PLACE place = {0};
    OWNED_BUF paths = {0};
    if (place_find(arguments, &place, err) < 0 ||
        place_add_operands(&place, arguments, &paths, err) < 0)
        return -1;

    OWNED_LINK *link = NULL;
    OWNED_PLAN plan = {0};
    struct plan_options options = {buf_span(&paths), arguments_has(arguments, "force"),
                                   arguments_has(arguments, "insist")};
    if (link_open(&place.target, place.sandbox, &link, err) < 0 ||
        apply_run(place.project, link, &options, &plan, err) < 0)
        return -1;

    OWNED_BUF text = {0};
    report_append_applied(&text, &plan, false);
    if (!place.sandbox || plan.count == 0)
        report_append_others(&text, link);
    link_close(&link);
    fputs(buf_string(&text), stdout);
    return exit_code_of(&plan);
}

/* The sandbox may be gone, so here it is the journal that marks a project. */
static int open_undone_project(const char *named, struct project **out_project, struct err *err)
{
    char folder[PATH_MAX];
    if (named)
        return project_open(&(struct project_options){.folder = named}, out_project, err);
    if (!getcwd(folder, sizeof(folder)))
        return err_from_errno(err, "find the current folder");
    while (!journal_exists(folder))
        if (!place_go_up(folder))
            return err_set(err, ERR_NOT_FOUND,
                           "There is no apply to undo in this folder or one above it. Name another "
                           "project with --workspace DIR.");
    return project_open(&(struct project_options){.folder = folder}, out_project, err);
}

static int undo(const struct arguments *arguments, struct err *err)
{
    const char *stray = arguments_find_stray(
        arguments, (const char *const[]){"undo", "workspace", "sandbox", "policy", "url", NULL});
    if (stray || arguments->operand_count > 0) {
        print_error("--undo takes back the whole of the last apply, so it takes no %s%s.\n"
                    "See: paddock apply --help",
                    stray ? "--" : "", stray ? stray : "PATH");
        return EXIT_USAGE;
    }

    OWNED_PLACE place = {.target.policy = arguments_value(arguments, "policy")};
    OWNED_PLAN plan = {0};
    OWNED_BUF warning = {0};
    if (daemon_choose_any(arguments_value(arguments, "url"), &place.daemon, err) < 0 ||
        open_undone_project(arguments_value(arguments, "workspace"), &place.project, err) < 0)
        return -1;
    place.target.daemon = &place.daemon;
    place.target.key = project_key(place.project);
    if (apply_undo(place.project, &place.target, arguments_value(arguments, "sandbox"), &plan,
                   &warning, err) < 0)
        return -1;

    OWNED_BUF text = {0};
    size_t taken = plan_count(&plan, PLAN_TAKEN);
    report_append_items(&text, &plan, SIZE_MAX);
    buf_printf(&text, "Undid %zu change%s.\n", taken, report_plural(taken));
    if (plan_count(&plan, PLAN_FAILED) > 0)
        buf_append_string(&text,
                          "The next `paddock apply --undo` tries those that failed again.\n");
    fputs(buf_string(&text), stdout);
    if (warning.length > 0)
        print_error("Warning: %s", buf_string(&warning));
    return exit_code_of(&plan);
}

static int run(const struct arguments *arguments, struct err *err)
{
    return arguments_has(arguments, "undo") ? undo(arguments, err) : apply(arguments, err);
}

static const struct flag flags[] = {
    {"force", 0, NULL, "In a conflict, take the sandbox's version"},
    {"insist", 0, NULL,
     "Also take files that this machine would run: git hooks and config, editor tasks, MCP "
     "configs"},
    {"undo", 0, NULL, "Restore what the last apply replaced. Repeat it to go further back"},
    PLACE_FLAGS,
    {0},
};

const struct command apply_command = {
    .name = "apply",
    .operands = "[PATH...]",
    .summary = "Write a sandbox's changes to your project",
    .details = "They are merged with your own edits. A file in conflict is left alone and listed, "
               "the rest apply, and the exit code is 1. Files that git ignores are skipped. Review "
               "first with `paddock diff`.",
    .syntax = {.flags = flags, .operands_max = SIZE_MAX},
    .run = run,
};
