/*
 * The sandbox's bases go back before the files do, and its link stays open throughout. Otherwise a
 * pull would take the undo for the user's edit, and undo the agent's work in the sandbox too.
 */
#include <unistd.h>

#include "integrations/cli/workspace/apply.h"
#include "integrations/cli/workspace/apply_journal.h"
#include "integrations/cli/workspace/apply_report.h"
#include "runtime/base/id.h"

/* Other applies may come in while the lock is given up for a link. */
#define ATTEMPTS_MAX 10

struct undoer {
    struct project *project;
    struct link *link; /* may be NULL */
    struct journal *journal;
    struct record record;
};

static void release(struct undoer *self)
{
    record_close(&self->record);
    journal_close(&self->journal);
}

static void undoer_free(struct undoer *self)
{
    release(self);
    link_close(&self->link);
}

static void reach_sandbox(struct undoer *self, const struct link_target *target, const char *id,
                          struct buf *out_warning)
{
    struct err why;
    link_close(&self->link);
    buf_truncate(out_warning, 0);
    if (link_open(target, id, &self->link, &why) < 0 && why.code != ERR_NOT_FOUND)
        buf_printf(out_warning,
                   "Sandbox %s can't be reached, so it will take the restored files for edits of "
                   "yours. A rollback there brings its own versions back.\n%s",
                   id, why.message);
}

/* Only the record says which link is needed, and a link must be opened before the journal. */
static int open_both(struct undoer *self, const struct link_target *target, struct buf *out_warning,
                     struct err *err)
{
    struct sandbox_id reached = {0};
    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        if (journal_open(self->project, &self->journal, err) < 0)
            return -1;
        if (journal_load_newest(self->journal, &self->record, err) < 0)
            return err->code != ERR_NOT_FOUND
                       ? -1
                       : err_set(err, ERR_NOT_FOUND,
                                 "There is no apply to undo in %s. Name another project with "
                                 "--workspace DIR.",
                                 project_path(self->project));
        if (strcmp(reached.text, self->record.sandbox) == 0 ||
            sandbox_id_parse(self->record.sandbox, &reached) < 0)
            return 0;
        release(self);
        reach_sandbox(self, target, reached.text, out_warning);
    }
    return err_set(err, ERR_UNAVAILABLE, "Other applies keep coming in. Try again later.");
}

static bool host_has(const struct undoer *self, const char *path, const struct sync_version *wanted)
{
    struct sync_version found;
    if (sync_version_at(project_fd(self->project), path, &found) < 0)
        return false;
    /* Where a file was deleted, later steps may have put a folder, or a file for its parent. */
    if (wanted->kind == SYNC_NONE && (found.kind == SYNC_FOLDER || found.kind == SYNC_OTHER))
        return true;
    return sync_version_equal(&found, wanted);
}

/* A file takes a folder's place in two steps, of which only the second has set a base. */
static uint8_t kind_before(const struct record *record, const struct record_step *step)
{
    bool is_second = step > record->steps && step[-1].from.kind == SYNC_FOLDER &&
                     strcmp(step[-1].path, step->path) == 0;
    return is_second ? SYNC_FOLDER : step->from.kind;
}

/*
 * A base vouches that the sandbox has seen that version. So one that has moved since, as by a
 * rollback, stays. And what was forced gets none, which brings its conflict back.
 */
static int reset_base(struct undoer *self, const struct record_step *step, struct err *err)
{
    static const struct sync_version nothing;
    const struct sync_entry *entry = link_find(self->link, step->path);
    if ((step->flags & (RECORD_VOID | RECORD_PARENT)) || sync_path_is_gits(step->path) ||
        (entry && entry->has_conflict) ||
        !sync_version_equal(entry ? &entry->base : &nothing, &step->to) ||
        !host_has(self, step->path, &step->to))
        return 0;

    char target[SYNC_PATH_MAX];
    int spool_fd = journal_spool_fd(self->journal);
    struct link_put put = {step->path, LINK_SETS_BASE, .content = span_of("", 0), .content_fd = -1};
    put.kind = step->flags & RECORD_FORCED ? SYNC_NONE : kind_before(&self->record, step);
    if (record_extract(&self->record, step, spool_fd, err) < 0)
        return 0; /* and so will restoring it */
    if (sync_kind_is_file(put.kind))
        put.content_fd = spool_fd;
    if (put.kind == SYNC_LINK) {
        ssize_t length = pread(spool_fd, target, sizeof(target), 0);
        put.content = span_of(target, (size_t)MAX(length, 0));
    }
    return link_put(self->link, &put, err);
}

static int reset_bases(struct undoer *self, struct err *err)
{
    size_t count;
    const struct sync_change *refused;
    for (size_t i = self->record.count; i-- > 0;)
        if (reset_base(self, &self->record.steps[i], err) < 0)
            return -1;
    return link_commit(self->link, &refused, &count, err);
}

/* The record goes, so the user gets a copy of what is not restored. */
static int leave_alone(struct undoer *self, const struct record_step *step, struct plan_item *item,
                       struct err *err)
{
    OWNED_BUF copy = {0};
    if (step->from.size > 0 && journal_export(self->journal, &self->record, step, &copy, err) < 0)
        return -1;
    plan_refuse(item, PLAN_CONFLICT, "changed since the apply%s%s",
                copy.length > 0 ? ". What it had before is in " : "", buf_string(&copy));
    return 0;
}

/* A step that fails for another reason than an edit stays in the record, for another try. */
static int undo_step(struct undoer *self, struct record_step *step, struct plan *plan,
                     struct err *err)
{
    struct err why;
    int spool_fd = journal_spool_fd(self->journal);
    struct swap swap = record_swap_back(&self->record, step);
    int result = record_extract(&self->record, step, spool_fd, &why);
    if (result == 0)
        result = swap_run(project_fd(self->project), &swap, spool_fd, &why);

    bool is_moot = result < 0 && why.code == ERR_CONFLICT &&
                   (step->from.kind == SYNC_FOLDER || host_has(self, step->path, &step->from));
    if (!is_moot && !(step->flags & RECORD_PARENT)) {
        struct plan_item *item = plan_add(plan, step->path);
        if (!item)
            return err_no_memory(err);
        item->from = swap.from;
        item->to = swap.to;
        if (result < 0 && (why.code != ERR_CONFLICT || leave_alone(self, step, item, &why) < 0)) {
            plan_refuse(item, PLAN_FAILED, "%s", why.message);
            if (why.code != ERR_INVALID_ARGUMENT)
                return 0;
        }
    }
    record_void(&self->record, step);
    return 0;
}

int apply_undo(struct project *project, const struct link_target *target, const char *sandbox,
               struct plan *out_plan, struct buf *out_warning, struct err *err)
{
    CLEANUP(undoer_free) struct undoer self = {.project = project, .record.fd = -1};
    if (open_both(&self, target, out_warning, err) < 0)
        return -1;
    if (sandbox && strcmp(sandbox, self.record.sandbox) != 0 &&
        !(self.link && strcmp(sandbox, link_sandbox_name(self.link) ?: "") == 0))
        return err_set(err, ERR_CONFLICT,
                       "The last apply came from sandbox %s. To undo that, leave out --sandbox.",
                       self.record.sandbox);
    if (self.link && reset_bases(&self, err) < 0)
        return err_wrap(err, "Nothing was undone. Try again");

    if (record_set_open(&self.record, true, err) < 0)
        return -1;
    for (size_t i = self.record.count; i-- > 0;)
        if (!(self.record.steps[i].flags & RECORD_VOID) &&
            undo_step(&self, &self.record.steps[i], out_plan, err) < 0)
            return -1;
    if (journal_finish(self.journal, &self.record, err) < 0)
        return -1;
    plan_sort(out_plan);

    /* It is done. To report a failure would invite another undo. */
    struct err ignored;
    OWNED_JSON *event = report_event(out_plan, "undo");
    if (self.link)
        link_finish(self.link, "", event, &ignored);
    return 0;
}
