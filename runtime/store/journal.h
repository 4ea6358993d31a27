/*
 * Changes that LMDB has yet to get. The file is never flushed: it is for the death of a process,
 * which loses nothing that was written. A crash of the host may leave any part of it.
 *
 * Each entry has a number, one higher than the last. LMDB keeps that of the latest which it has,
 * so that none is applied twice, or over a later change.
 */
#pragma once

#include "runtime/store/store.h"

struct journal_entry {
    uint64_t number;
    enum store_table table;
    bool deletes;
    struct span key;
    struct span value;
};

struct journal {
    int fd;
    off_t end;
};

/* False if the disk or the journal is full. */
bool journal_append(struct journal *journal, const struct journal_entry *entry);
/* Once LMDB has all of it. What is left of old entries does no harm. */
void journal_rewind(struct journal *journal);

int journal_read(const struct journal *journal, struct buf *out_content, struct err *err);
/* Takes from `content` the entry that follows number `last`. False if that is not there, whole. */
bool journal_next(struct span *content, uint64_t last, struct journal_entry *out_entry);
/* For entries beyond a gap, whose numbers will be used again. */
int journal_erase(struct journal *journal, struct err *err);
