/*
 * Both texts and the file are read as tokens (cursor.h). Knuth-Morris-Pratt finds the matches. What
 * the two texts share at either end is context, and stays out of the splice, so its bytes remain
 * whatever they were.
 */
#include "runtime/init/files/editor.h"

struct tokens {
    uint32_t *values;
    size_t count;
};

struct scan {
    struct cursor ahead;
    struct cursor behind; /* is brought up to the start of each match */
    size_t matched;
};

struct editor {
    struct span file;
    enum charset charset;
    enum line_ending usual_ending;

    enum endings match_endings;
    struct tokens pattern;
    uint32_t *borders; /* of each prefix of the pattern */
    size_t match_count;
    struct place places[EDITOR_PLACES_MAX];

    enum endings splice_endings;
    struct tokens old_text;
    struct tokens new_text;
    size_t shared_head;
    size_t shared_tail;

    struct scan scan;
    struct cursor line_end; /* just after the line that the last splice ended in */
    enum line_ending line_ending;
    struct buf replacement;
};

static void tokenize(struct tokens *tokens, struct span text, enum endings endings)
{
    struct cursor cursor = cursor_of(text, CHARSET_UTF8, endings);
    for (tokens->count = 0; !cursor_at_end(&cursor); tokens->count++)
        tokens->values[tokens->count] = cursor_next(&cursor);
}

static enum line_ending most_common_ending(struct span file, enum charset charset)
{
    size_t counts[LINE_ENDING_CR + 1] = {0};
    struct cursor cursor = cursor_of(file, charset, ENDINGS_FOLDED);
    while (!cursor_at_end(&cursor))
        counts[cursor_find_ending(&cursor)]++;

    /* Beside other endings, lone CRs are progress bars or accidents, however many there are. */
    if (counts[LINE_ENDING_CRLF] > counts[LINE_ENDING_LF])
        return LINE_ENDING_CRLF;
    if (counts[LINE_ENDING_LF] > 0)
        return LINE_ENDING_LF;
    return counts[LINE_ENDING_CR] > 0 ? LINE_ENDING_CR : LINE_ENDING_NONE;
}

/* How much of the pattern is matched once `token` follows `matched` tokens of it. */
static size_t extend(const struct editor *editor, size_t matched, uint32_t token)
{
    const uint32_t *pattern = editor->pattern.values;
    while (matched > 0 && token_as_shown(pattern[matched]) != token_as_shown(token))
        matched = editor->borders[matched - 1];
    return matched + (token_as_shown(pattern[matched]) == token_as_shown(token));
}

static struct scan scan_start(const struct editor *editor)
{
    struct cursor start = cursor_of(editor->file, editor->charset, editor->match_endings);
    return (struct scan){.ahead = start, .behind = start};
}

/* Leaves the match between the scan's two cursors. */
static bool scan_next(const struct editor *editor, struct scan *scan, bool overlapping)
{
    size_t length = editor->pattern.count;
    while (!cursor_at_end(&scan->ahead)) {
        scan->matched = extend(editor, scan->matched, cursor_next(&scan->ahead));
        if (scan->matched < length)
            continue;
        scan->matched = overlapping ? editor->borders[length - 1] : 0;
        while (scan->behind.count < scan->ahead.count - length)
            cursor_next(&scan->behind);
        return true;
    }
    return false;
}

static void count_matches(struct editor *editor, const struct files_edit *edit,
                          enum endings endings)
{
    editor->match_endings = endings;
    tokenize(&editor->pattern, edit->old_text, endings);
    for (size_t i = 1; i < editor->pattern.count; i++)
        editor->borders[i] = extend(editor, editor->borders[i - 1], editor->pattern.values[i]);

    struct scan scan = scan_start(editor);
    for (; scan_next(editor, &scan, !edit->replace_all); editor->match_count++)
        if (editor->match_count < EDITOR_PLACES_MAX)
            editor->places[editor->match_count] = scan.behind.place;
}

static bool has_lone_cr(struct span text)
{
    struct cursor cursor = cursor_of(text, CHARSET_UTF8, ENDINGS_LF_FOLDED);
    return cursor_find(&cursor, '\r').length > 0;
}

static void measure_shared(struct editor *editor, const struct files_edit *edit,
                           enum endings old_endings, enum endings new_endings)
{
    const struct tokens *old = &editor->old_text;
    const struct tokens *new = &editor->new_text;
    tokenize(&editor->old_text, edit->old_text, old_endings);
    tokenize(&editor->new_text, edit->new_text, new_endings);

    size_t shorter = MIN(old->count, new->count);
    size_t head = 0;
    size_t tail = 0;
    while (head < shorter && old->values[head] == new->values[head])
        head++;
    while (head + tail < shorter &&
           old->values[old->count - 1 - tail] == new->values[new->count - 1 - tail])
        tail++;
    editor->splice_endings = old_endings;
    editor->shared_head = head;
    editor->shared_tail = tail;
}

static void plan(struct editor *editor, const struct files_edit *edit)
{
    measure_shared(editor, edit, ENDINGS_FOLDED, ENDINGS_FOLDED);
    bool only_endings = editor->shared_head == MAX(editor->old_text.count, editor->new_text.count);

    editor->usual_ending = most_common_ending(editor->file, editor->charset);
    if (only_endings || editor->usual_ending == LINE_ENDING_NONE)
        measure_shared(editor, edit, ENDINGS_EXACT, ENDINGS_EXACT);
    else
        measure_shared(editor, edit, ENDINGS_FOLDED, ENDINGS_LF_FOLDED);

    /* A lone CR is never folded, or removing each "\r" would join all lines of an LF file. */
    if (only_endings || memchr(edit->old_text.data, '\r', edit->old_text.length))
        count_matches(editor, edit, ENDINGS_EXACT);
    if (editor->match_count == 0 && !only_endings && !has_lone_cr(edit->old_text))
        count_matches(editor, edit, ENDINGS_FOLDED);

    editor->scan = scan_start(editor);
    editor->line_end = cursor_of(editor->file, editor->charset, ENDINGS_FOLDED);
}

int editor_new(struct span file, enum charset charset, const struct files_edit *edit,
               struct editor **out_editor, struct err *err)
{
    if (edit->old_text.length == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "old_text is empty. To create a file or add to its end, use file_write.");
    if (span_equal(edit->old_text, edit->new_text))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "old_text and new_text are the same, so there is nothing to change.");

    OWNED_EDITOR *editor = calloc(1, sizeof(*editor));
    if (!editor)
        return err_no_memory(err);
    editor->file = file;
    editor->charset = charset;
    editor->pattern.values = calloc(edit->old_text.length, sizeof(uint32_t));
    editor->borders = calloc(edit->old_text.length, sizeof(uint32_t));
    editor->old_text.values = calloc(edit->old_text.length, sizeof(uint32_t));
    editor->new_text.values = calloc(edit->new_text.length + 1, sizeof(uint32_t));
    if (!editor->pattern.values || !editor->borders || !editor->old_text.values ||
        !editor->new_text.values)
        return err_no_memory(err);

    plan(editor, edit);
    *out_editor = TAKE(editor);
    return 0;
}

void editor_free(struct editor **editor)
{
    if (!*editor)
        return;
    free((*editor)->pattern.values);
    free((*editor)->borders);
    free((*editor)->old_text.values);
    free((*editor)->new_text.values);
    buf_free(&(*editor)->replacement);
    free(TAKE(*editor));
}

size_t editor_match_count(const struct editor *editor)
{
    return editor->match_count;
}

const struct place *editor_places(const struct editor *editor)
{
    return editor->places;
}

/* The ending for lines that are added at `offset`: that of the line that they split. */
static enum line_ending ending_at(struct editor *editor, size_t offset)
{
    if (editor->line_end.place.offset <= offset) {
        editor->line_end.place.offset = offset;
        editor->line_ending = cursor_find_ending(&editor->line_end);
    }
    bool fit = editor->line_ending == LINE_ENDING_LF || editor->line_ending == LINE_ENDING_CRLF;
    return fit ? editor->line_ending : editor->usual_ending;
}

/*
 * Text doesn't say which ending a line had, or which bytes a U+FFFD stood for. So the first of each
 * in the new text takes the bytes of the first in the old, and so on.
 */
static int encode_replacement(struct editor *editor, size_t offset, size_t length, struct err *err)
{
    struct buf *out = &editor->replacement;
    struct cursor endings =
        cursor_of(span_slice(editor->file, offset, length), editor->charset, ENDINGS_FOLDED);
    struct cursor unshown = endings;
    buf_truncate(out, 0);

    for (size_t i = editor->shared_head; i < editor->new_text.count - editor->shared_tail; i++) {
        uint32_t token = editor->new_text.values[i];
        struct span kept;
        int result = 0;
        if (token == '\n' && editor->splice_endings == ENDINGS_FOLDED) {
            enum line_ending ending = cursor_find_ending(&endings);
            if (ending == LINE_ENDING_NONE)
                ending = ending_at(editor, offset + length);
            result = charset_encode_text(editor->charset, span_of_string(line_ending_text(ending)),
                                         out, err);
        } else if (token == TEXT_REPLACEMENT && (kept = cursor_find(&unshown, token)).length > 0) {
            buf_append_span(out, kept);
        } else {
            token = token == TOKEN_LF_AFTER_CR ? '\n' : token;
            result = charset_encode(editor->charset, token, out, err);
        }
        if (result < 0)
            return -1;
    }
    return out->failed ? err_no_memory(err) : 0;
}

int editor_next(struct editor *editor, struct editor_splice *out_splice, struct err *err)
{
    if (editor->match_count == 0 || !scan_next(editor, &editor->scan, false))
        return 0;

    struct span through_match = span_slice(editor->file, 0, editor->scan.ahead.place.offset);
    struct cursor cursor = cursor_of(through_match, editor->charset, editor->splice_endings);
    cursor.place = editor->scan.behind.place;
    while (cursor.count < editor->shared_head)
        cursor_next(&cursor);
    size_t offset = cursor.place.offset;
    while (cursor.count < editor->old_text.count - editor->shared_tail)
        cursor_next(&cursor);
    size_t length = cursor.place.offset - offset;

    if (encode_replacement(editor, offset, length, err) < 0)
        return -1;
    *out_splice = (struct editor_splice){offset, length, buf_span(&editor->replacement)};
    return 1;
}
