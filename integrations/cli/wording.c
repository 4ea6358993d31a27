#include "integrations/cli/wording.h"

#include "integrations/cli/print.h"

static const struct {
    const char *theirs;
    const char *ours;
} phrases[] = {
    {"memory_mb with sandbox_update", "--memory, which `paddock update` takes too"},
    {"disk_mb with sandbox_update", "--disk, which `paddock update` takes too"},
    {"pids with sandbox_update", "--pids-limit, which `paddock update` takes too"},
    {"Add it with sandbox_update", "Give the whole list to `paddock update --allow`"},
    {"with sandbox_update", "with `paddock update`"},
    {"Stop it with sandbox_control", "Stop it with `paddock stop`"},
    {"stop it with sandbox_control", "stop it with `paddock stop`"},
    {"Stop some with sandbox_control", "Stop some with `paddock stop`"},
    {"Start it with sandbox_control", "Start it with `paddock start`"},
    {"Stop and start it with sandbox_control", "Stop and start it with `paddock restart`"},
    {"first, with sandbox_control", "first, with `paddock unpause` or `paddock stop`"},
    {"from sandbox_update", "from `paddock update`"},
    {"call sandbox_create", "make one with `paddock create`"},
    {"with sandbox_create", "with `paddock create`"},
    {"to sandbox_create", "to `paddock create`"},
    {"with sandbox_delete or catalog_delete",
     "with `paddock rm`, `paddock snapshot rm` or `paddock volume rm`"},
    {"with catalog_delete or `", "with `"},
    {" To delete it all the same, pass force: true.", ""},
    {"(see sandbox_list)", "(see `paddock ls`)"},
    {"(see catalog)", "(see `paddock snapshot list`)"},
    {"snapshot_create keeps", "`paddock snapshot create` keeps"},
    {"with process_kill", "with `paddock kill`"},
    {"with file_list", "with `paddock exec SANDBOX ls -l`"},
    {"after timeout_seconds", "after its --timeout"},
    {"sandbox_info lists", "`paddock inspect` lists"},
    {"sandbox_list shows", "`paddock ls` shows"},
    {"call snapshot_create", "take one with `paddock snapshot create`"},
    {"another cwd", "another --workdir"},
    {"created with isolation \"vm\"", "created with --isolation vm"},
    {"Leave out \"memory\"", "Leave out --memory"},
    {"Leave out \"to_disk\"", "Leave out --to-disk"},
    {"pass memory: false", "pass --files-only"},
};

void wording_report(const char *message)
{
    OWNED_BUF text = {0};
    for (struct span rest = span_of_string(message); rest.length > 0;) {
        size_t i = 0;
        while (i < ARRAY_LENGTH(phrases) && !span_starts_with(rest, phrases[i].theirs))
            i++;
        bool is_known = i < ARRAY_LENGTH(phrases);
        buf_append_span(&text, is_known ? span_of_string(phrases[i].ours) : span_slice(rest, 0, 1));
        rest = span_slice(rest, is_known ? strlen(phrases[i].theirs) : 1, SIZE_MAX);
    }
    print_error("%s", text.failed ? message : buf_string(&text));
}
