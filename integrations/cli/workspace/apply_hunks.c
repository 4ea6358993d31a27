/*
 * Myers' greedy algorithm. Where that takes over EDITS_MAX edits, it settles for the path that got
 * furthest, and starts afresh from there. So the diff may not be the shortest, but comes quickly.
 */
#include "integrations/cli/workspace/apply_hunks.h"

#define CONTEXT_LINES 3
#define EDITS_MAX 1024
#define UNREACHED (-1)

struct line {
    struct span text; /* with its newline */
    bool is_changed;
};

struct side {
    struct line *lines;
    long count;
};

static int split(struct span text, struct buf *storage, struct side *out)
{
    while (text.length > 0) {
        const uint8_t *end = memchr(text.data, '\n', text.length);
        struct line line = {
            .text = span_slice(text, 0, end ? (size_t)(end - text.data) + 1 : SIZE_MAX)};
        buf_append(storage, &line, sizeof(line));
        text = span_slice(text, line.text.length, SIZE_MAX);
    }
    if (!buf_reserve(storage, 0) || !storage->data)
        return -1;
    *out =
        (struct side){(struct line *)storage->data, (long)(storage->length / sizeof(struct line))};
    return 0;
}

/* How many old lines are passed after so many edits, of which so many are deletions. */
static long *reach(long *table, long edits, long deletions)
{
    return &table[edits * (edits + 1) / 2 + deletions];
}

/* Where the last edit ends, before the equal lines that follow it. */
static long arrive(long *table, struct side old, struct side new, long edits, long deletions,
                   bool *out_deletes)
{
    long by_deleting = deletions > 0 ? *reach(table, edits - 1, deletions - 1) : UNREACHED;
    long by_adding = deletions < edits ? *reach(table, edits - 1, deletions) : UNREACHED;
    by_deleting =
        by_deleting == UNREACHED || by_deleting == old.count ? UNREACHED : by_deleting + 1;
    if (by_adding + edits - 2 * deletions > new.count)
        by_adding = UNREACHED;
    *out_deletes = by_deleting > by_adding;
    return MAX(by_deleting, by_adding);
}

/* Marks the changed lines of a first part of both sides, and takes that part off. */
static void mark_some(long *table, struct side *old, struct side *new)
{
    bool deletes;
    long best_edits = 0;
    long best_deletions = 0;
    long best_sum = -1;
    long passed = 0;
    for (long edits = 0; edits <= EDITS_MAX && best_sum < old->count + new->count; edits++) {
        for (long deletions = 0; deletions <= edits; deletions++) {
            long x = edits == 0 ? 0 : arrive(table, *old, *new, edits, deletions, &deletes);
            long y = x + edits - 2 * deletions;
            for (; x != UNREACHED && x < old->count &&
                   y < new->count &&span_equal(old->lines[x].text, new->lines[y].text);
                 y++)
                x++;
            *reach(table, edits, deletions) = x;
            if (x != UNREACHED && x + y > best_sum) {
                best_sum = x + y;
                passed = x;
                best_edits = edits;
                best_deletions = deletions;
            }
        }
    }

    for (long edits = best_edits, deletions = best_deletions; edits > 0; edits--) {
        long x = arrive(table, *old, *new, edits, deletions, &deletes);
        (deletes ? &old->lines[x - 1] : &new->lines[x + edits - 2 * deletions - 1])->is_changed =
            true;
        deletions -= deletes;
    }
    *old = (struct side){old->lines + passed, old->count - passed};
    *new = (struct side){new->lines + (best_sum - passed), new->count - (best_sum - passed)};
}

static int mark(struct side old, struct side new)
{
    OWNED long *table = malloc((EDITS_MAX + 1) * (EDITS_MAX + 2) / 2 * sizeof(*table));
    if (!table)
        return -1;
    while (old.count > 0 && new.count > 0 &&
           span_equal(old.lines[old.count - 1].text, new.lines[new.count - 1].text)) {
        old.count--;
        new.count--;
    }
    while (old.count > 0 && new.count > 0)
        mark_some(table, &old, &new);
    for (long i = 0; i < old.count; i++)
        old.lines[i].is_changed = true;
    for (long i = 0; i < new.count; i++)
        new.lines[i].is_changed = true;
    return 0;
}

static bool is_changed(struct side side, long at)
{
    return at < side.count && side.lines[at].is_changed;
}

/* How many lines from there on both sides share. */
static long count_equal(struct side old, struct side new, long x, long y)
{
    long count = 0;
    while (x + count < old.count && !is_changed(old, x + count) && !is_changed(new, y + count))
        count++;
    return count;
}

static void append_line(struct buf *out, char sign, struct span text)
{
    buf_append_byte(out, (uint8_t)sign);
    buf_append_span(out, text);
    if (text.data[text.length - 1] != '\n')
        buf_append_string(out, "\n\\ No newline at end of file\n");
}

static void append_range(struct buf *out, char sign, long start, long end)
{
    buf_printf(out, " %c%ld", sign, start + (end > start));
    if (end - start != 1)
        buf_printf(out, ",%ld", end - start);
}

static void append_hunk(struct buf *out, struct side old, struct side new, long x, long y,
                        long x_end, long y_end)
{
    buf_append_string(out, "@@");
    append_range(out, '-', x, x_end);
    append_range(out, '+', y, y_end);
    buf_append_string(out, " @@\n");
    while (x < x_end || y < y_end) {
        if (x < x_end && is_changed(old, x)) {
            append_line(out, '-', old.lines[x++].text);
        } else if (is_changed(new, y)) {
            append_line(out, '+', new.lines[y++].text);
        } else {
            append_line(out, ' ', old.lines[x++].text);
            y++;
        }
    }
}

void hunks_append(struct buf *out, struct span old_text, struct span new_text)
{
    OWNED_BUF old_storage = {0};
    OWNED_BUF new_storage = {0};
    struct side old;
    struct side new;
    if (split(old_text, &old_storage, &old) < 0 || split(new_text, &new_storage, &new) < 0 ||
        mark(old, new) < 0) {
        out->failed = true;
        return;
    }

    long gap = count_equal(old, new, 0, 0);
    for (long x = gap, y = gap; x < old.count || y < new.count;) {
        long before = MIN(gap, CONTEXT_LINES);
        long x_start = x - before;
        long y_start = y - before;
        do {
            while (is_changed(old, x))
                x++;
            while (is_changed(new, y))
                y++;
            gap = count_equal(old, new, x, y);
            x += gap;
            y += gap;
        } while (gap <= 2L * CONTEXT_LINES && (x < old.count || y < new.count));
        long unshown = gap - MIN(gap, CONTEXT_LINES);
        append_hunk(out, old, new, x_start, y_start, x - unshown, y - unshown);
    }
}
