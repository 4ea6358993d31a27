/*
 * The records of a project's last applies, in the user's state folder. Having it open is the lock
 * on applying to the project. One who needs a link too opens that first.
 */
#pragma once

#include <limits.h>

#include "integrations/cli/workspace/apply_record.h"
#include "integrations/cli/workspace/project.h"

/* The newest record is kept whatever its size. */
#define JOURNAL_RECORDS_MAX 50
#define JOURNAL_MAX_BYTES (1024 * MIB)

struct journal;
void journal_close(struct journal **journal);
#define OWNED_JOURNAL CLEANUP(journal_close) struct journal

/* Whether anything was ever applied to that folder, whose path is absolute. */
bool journal_exists(const char *folder);

/* Waits for the lock, and then tidies up after an apply or an undo that was cut short. */
int journal_open(const struct project *project, struct journal **out_journal, struct err *err);
/* A nameless file that nothing else writes, for one content at a time. */
int journal_spool_fd(const struct journal *journal);

/* Begins a record, and seals it as the newest. */
int journal_begin(struct journal *journal, const char *sandbox, struct record *record,
                  struct err *err);
int journal_seal(struct journal *journal, struct record *record, struct err *err);
/* ERR_NOT_FOUND if there is none. */
int journal_load_newest(struct journal *journal, struct record *record, struct err *err);
/* Ends the work on the newest. It is dropped if it is void, and so are those beyond the bounds. */
int journal_finish(struct journal *journal, struct record *record, struct err *err);

/* Saves what a step of the newest replaced, as a plain file that ages like a record. */
int journal_export(struct journal *journal, const struct record *record,
                   const struct record_step *step, struct buf *out_path, struct err *err);
