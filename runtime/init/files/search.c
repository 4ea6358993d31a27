/* file_search: the lines of a walk's text files that match, and those around them. */
#include <errno.h>
#include <fcntl.h>

#include "runtime/init/files/path.h"
#include "runtime/init/files/pattern.h"
#include "runtime/init/files/reader.h"
#include "runtime/init/files/walk.h"

/* A longer line is searched in pieces, which overlap so that a match may lie across two. */
#define PIECE_BYTES (256 * KIB)
#define OVERLAP_BYTES (8 * KIB)
#define SHOWN_LINE_BYTES 300

struct search {
    struct walk walk;
    struct pattern *pattern;
    uint32_t context_lines;
    uint32_t match_count;

    struct reader reader;
    struct buf piece;
    struct buf shown[FILES_CONTEXT_MAX + 1]; /* the latest lines, by number, in a ring */
};

static struct buf *shown_line(struct search *search, uint64_t number)
{
    return &search->shown[number % ARRAY_LENGTH(search->shown)];
}

/* Of a long line, the part around `focus`. */
static void show(struct buf *out, const struct pattern_subject *subject, size_t focus)
{
    struct span text = subject->text;
    size_t skip = 0;
    if (text.length > SHOWN_LINE_BYTES && focus > SHOWN_LINE_BYTES / 2)
        skip = focus - SHOWN_LINE_BYTES / 3;
    skip += text_cut_head(span_slice(text, skip, 3));
    struct span part = span_slice(text, skip, SHOWN_LINE_BYTES);
    part.length -= text_cut_tail(part);

    buf_truncate(out, 0);
    buf_append_string(out, skip > 0 || !subject->starts_line ? "..." : "");
    buf_append_span(out, part);
    buf_append_string(out, skip + part.length < text.length || !subject->ends_line ? "..." : "");
}

/* Reads one line, and leaves what to show of it in `out_shown`. */
static enum pattern_outcome search_line(struct search *search, struct buf *out_shown)
{
    struct buf *piece = &search->piece;
    enum pattern_outcome outcome = PATTERN_ABSENT;
    buf_truncate(piece, 0);

    for (struct pattern_subject subject = {.starts_line = true};; subject.starts_line = false) {
        bool replaced = false;
        size_t offset = 0;
        subject.ends_line = reader_take_text(&search->reader, PIECE_BYTES, piece, &replaced);
        subject.text = buf_span(piece);
        if (outcome == PATTERN_ABSENT) {
            outcome =
                pattern_find(search->pattern, &subject, search->walk.job->deadline_ms, &offset);
            if (outcome == PATTERN_FOUND || (subject.starts_line && search->context_lines > 0))
                show(out_shown, &subject, offset);
        }
        if (subject.ends_line || piece->failed || outcome > PATTERN_FOUND ||
            files_job_is_late(search->walk.job))
            break;

        size_t done = piece->length - OVERLAP_BYTES;
        buf_consume(piece, done + text_cut_head(span_slice(subject.text, done, 3)));
    }
    reader_take_ending(&search->reader);
    return outcome;
}

/* Adds lines `first` to `last`, all or none. */
static void add_lines(struct search *search, const char *path, uint64_t first, uint64_t last,
                      bool last_matches)
{
    struct buf *rows = &search->walk.job->data;
    size_t length_before = rows->length;
    for (uint64_t number = first; number <= last; number++)
        files_line_put(rows, &(struct files_line){path, number, last_matches && number == last,
                                                  buf_span(shown_line(search, number))});
    walk_keep_rows(&search->walk, length_before);
}

static void search_lines(struct search *search, const char *path)
{
    struct files_job *job = search->walk.job;
    uint64_t context = search->context_lines;
    uint64_t last_added = 0;
    uint64_t context_end = 0;

    for (uint64_t number = 1; reader_peek(&search->reader).length > 0; number++) {
        enum pattern_outcome outcome = search_line(search, shown_line(search, number));
        if (outcome == PATTERN_TOO_COSTLY) {
            job->reply.walk.cut |= FILES_CUT_PATTERN;
            return;
        }

        if (outcome == PATTERN_FOUND && search->match_count++ >= job->request.search.max_results) {
            job->reply.walk.cut |= FILES_CUT_RESULTS;
        } else if (outcome == PATTERN_FOUND) {
            add_lines(search, path, number - MIN(context, number - last_added - 1), number, true);
            last_added = number;
            context_end = number + context;
        } else if (number <= context_end) {
            add_lines(search, path, number, number, false);
            last_added = number;
        }
        if (search->piece.failed || walk_is_over(&search->walk))
            return;
    }
}

static int open_entry(struct search *search, const struct walk_entry *entry, int *out_fd,
                      struct err *err)
{
    struct stat status;
    if (entry->is_start)
        return path_open_file(entry->path, out_fd, &status, err);
    if (entry->type != DT_REG)
        return 0;

    *out_fd = openat(entry->folder_fd, entry->name,
                     O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    search->walk.job->reply.walk.unreadable += *out_fd < 0 && errno != ENOENT;
    return 0;
}

static int search_entry(struct walk *walk, const struct walk_entry *entry, struct err *err)
{
    struct search *search = CONTAINER_OF(walk, struct search, walk);
    struct files_walk_reply *reply = &walk->job->reply.walk;
    OWNED_FD fd = -1;
    if (open_entry(search, entry, &fd, err) < 0)
        return -1;
    if (fd < 0)
        return 0;

    reader_start(&search->reader, fd);
    if (search->reader.guess.binary && !entry->is_start) {
        reply->skipped_binaries++;
        return 0;
    }
    reader_advance(&search->reader, search->reader.guess.bom_bytes);
    search_lines(search, entry->path);
    reply->unreadable += search->reader.errnum != 0;
    return search->piece.failed ? err_no_memory(err) : 0;
}

static void search_free(struct search *search)
{
    pattern_free(&search->pattern);
    buf_free(&search->piece);
    for (size_t i = 0; i < ARRAY_LENGTH(search->shown); i++)
        buf_free(&search->shown[i]);
}

int files_search(struct files_job *job, struct err *err)
{
    const struct files_search *request = &job->request.search;
    CLEANUP(search_free)
    struct search search = {
        .walk = {.job = job, .verb = "search", .depth = FILES_DEPTH_MAX, .visit = search_entry},
        .context_lines = MIN(request->context_lines, FILES_CONTEXT_MAX),
    };
    if (pattern_new(request, &search.pattern, err) < 0)
        return -1;
    return walk_run(&search.walk, request->glob, err);
}
