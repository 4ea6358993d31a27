/*
 * The nearest text is looked for with all white space taken out, since that is the usual slip:
 * first as it stands, then as the stretch that shares the most pairs of neighbouring bytes.
 */
#include "runtime/init/files/mismatch.h"

#include "runtime/init/files/path.h"

#define SEARCHED_BYTES_MAX (8 * MIB)
#define SHOWN_LINE_BYTES 160
#define SHOWN_LINES_MAX 15
/* Leaves room in an error for one more line, and for the advice. */
#define SHOWN_BYTES_MAX (ERR_MESSAGE_MAX - 3 * SHOWN_LINE_BYTES)
/* Shorter text turns up by chance. */
#define TELLING_BYTES_MIN 12

struct range {
    size_t start;
    size_t end;
};

/* Appends UTF-8 with LF endings, until `out` holds about `max_bytes`. */
static void decode(struct span bytes, enum charset charset, size_t max_bytes, struct buf *out)
{
    struct cursor cursor = cursor_of(bytes, charset, ENDINGS_FOLDED);
    while (!cursor_at_end(&cursor) && out->length < max_bytes && !out->failed) {
        uint32_t token = token_as_shown(cursor_next(&cursor));
        if (token != 0xFEFF || cursor.count > 1)
            text_encode_utf8(out, token);
    }
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\n';
}

static void squeeze(struct span text, struct buf *out)
{
    for (size_t i = 0; i < text.length; i++)
        if (!is_blank(text.data[i]))
            buf_append_byte(out, text.data[i]);
}

/* Where a range of the squeezed text lies in the text. */
static struct range unsqueeze(struct span text, struct range squeezed)
{
    struct range range = {0};
    for (size_t kept = 0; range.end < text.length && kept < squeezed.end; range.end++)
        if (!is_blank(text.data[range.end]) && kept++ == squeezed.start)
            range.start = range.end;
    return range;
}

static size_t pair_at(struct span text, size_t at)
{
    return (size_t)text.data[at] << 8 | text.data[at + 1];
}

static bool find_similar(struct span text, struct span wanted, struct range *out_range)
{
    OWNED int32_t *lacking = calloc(UINT16_MAX + 1, sizeof(*lacking));
    if (!lacking || wanted.length < 2 || text.length < 2)
        return false;
    size_t pairs = wanted.length - 1;
    for (size_t at = 0; at < pairs; at++)
        lacking[pair_at(wanted, at)]++;

    size_t score = 0;
    size_t best_score = 0;
    struct range best = {0}; /* the first run of pairs at which a best stretch ends */
    for (size_t at = 0; at + 1 < text.length; at++) {
        if (at >= pairs && ++lacking[pair_at(text, at - pairs)] > 0)
            score--;
        if (lacking[pair_at(text, at)]-- > 0)
            score++;

        if (score > best_score)
            best = (struct range){at, at};
        else if (score == best_score && best.end + 1 == at)
            best.end = at;
        best_score = MAX(best_score, score);
    }

    /* What the stretches of that run have in common is the part that is alike. */
    out_range->end = best.start + 2;
    out_range->start = MIN(best.end + 1 > pairs ? best.end + 1 - pairs : 0, best.start);
    return best_score * 3 >= pairs;
}

static size_t line_start(struct span text, size_t at)
{
    const uint8_t *newline = memrchr(text.data, '\n', at);
    return newline ? (size_t)(newline + 1 - text.data) : 0;
}

static size_t line_end(struct span text, size_t at)
{
    const uint8_t *newline = memchr(text.data + at, '\n', text.length - at);
    return newline ? (size_t)(newline - text.data) : text.length;
}

static size_t line_number(struct span text, size_t at)
{
    size_t number = 1;
    for (size_t i = 0; i < at; i++)
        number += text.data[i] == '\n';
    return number;
}

/* Where the text stops following `wanted`, if it does for a while: a long range shows that part. */
static size_t find_difference(struct span text, struct range range, struct span wanted)
{
    size_t opening = MIN(MAX(line_end(wanted, 0), TELLING_BYTES_MIN), SHOWN_LINE_BYTES);
    struct span region = span_slice(text, range.start, range.end - range.start);
    const uint8_t *found =
        memmem(region.data, region.length, wanted.data, MIN(opening, wanted.length));
    if (!found)
        return range.start;

    size_t at = (size_t)(found - text.data);
    for (size_t i = 0; i < wanted.length && at < range.end && text.data[at] == wanted.data[i]; i++)
        at++;
    return at;
}

/* Of a long line, the part around `focus`. */
static void show_line(struct buf *out, size_t number, struct span line, size_t focus)
{
    size_t skip = 0;
    if (line.length > SHOWN_LINE_BYTES && focus > SHOWN_LINE_BYTES / 2 && focus <= line.length)
        skip = focus - SHOWN_LINE_BYTES / 2;
    skip += text_cut_head(span_slice(line, skip, 3));
    struct span shown = span_slice(line, skip, SHOWN_LINE_BYTES);
    shown.length -= text_cut_tail(shown);

    buf_printf(out, "\n%zu|%s%.*s%s", number, skip > 0 ? "..." : "", (int)shown.length, shown.data,
               skip + shown.length < line.length ? "..." : "");
}

static void show_range(struct buf *out, struct span text, struct range range, struct span wanted)
{
    size_t first = line_start(text, range.start);
    size_t last = line_end(text, range.end);
    size_t focus = find_difference(text, (struct range){first, last}, wanted);
    focus = MAX(focus, range.start);

    size_t at = line_start(text, focus);
    for (size_t back = 0; back < SHOWN_LINES_MAX / 3 && at > first; back++)
        at = line_start(text, at - 1);

    size_t number = line_number(text, at);
    for (size_t count = 0; at <= last && count < SHOWN_LINES_MAX && out->length < SHOWN_BYTES_MAX;
         count++) {
        size_t end = line_end(text, at);
        show_line(out, number + count, span_slice(text, at, end - at), focus > at ? focus - at : 0);
        at = end + 1;
    }
    if (at <= last)
        buf_printf(out, "\n(and so on to line %zu)", line_number(text, last));
}

static void show_nearest(struct buf *out, struct span text, struct span wanted)
{
    OWNED_BUF squeezed_text = {0};
    OWNED_BUF squeezed_wanted = {0};
    squeeze(text, &squeezed_text);
    squeeze(wanted, &squeezed_wanted);
    struct span haystack = buf_span(&squeezed_text);
    struct span needle = buf_span(&squeezed_wanted);

    struct range range;
    const uint8_t *found = memmem(haystack.data, haystack.length, needle.data, needle.length);
    if (found && needle.length > 0) {
        range.start = (size_t)(found - haystack.data);
        range.end = range.start + needle.length;
        buf_append_string(out, " This differs from it only in white space or indentation:");
    } else if (find_similar(haystack, needle, &range)) {
        buf_append_string(out, " The nearest text is:");
    } else {
        buf_append_string(out, " Nothing like it was found: read the file again with file_read.");
        return;
    }
    show_range(out, text, unsqueeze(text, range), wanted);
    buf_append_string(out, "\nCopy old_text exactly, without the line numbers.");
}

int mismatch_explain_none(const struct mismatch *mismatch, struct err *err)
{
    if (mismatch->file.length == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "old_text was not found: %s is empty. Fill it with file_write.",
                       path_show(mismatch->path).text);

    OWNED_BUF text = {0};
    OWNED_BUF old_text = {0};
    OWNED_BUF new_text = {0};
    decode(mismatch->file, mismatch->charset, SEARCHED_BYTES_MAX, &text);
    decode(mismatch->edit->old_text, CHARSET_UTF8, SIZE_MAX, &old_text);
    decode(mismatch->edit->new_text, CHARSET_UTF8, SIZE_MAX, &new_text);
    struct span file = buf_span(&text);

    OWNED_BUF message = {0};
    buf_printf(&message, "old_text was not found in %s.", path_show(mismatch->path).text);
    const uint8_t *done = memmem(file.data, file.length, buf_string(&new_text), new_text.length);
    if (done && new_text.length >= TELLING_BYTES_MIN)
        buf_printf(&message, " new_text is already at line %zu.",
                   line_number(file, (size_t)(done - file.data)));

    show_nearest(&message, file, buf_span(&old_text));
    return err_set(err, ERR_INVALID_ARGUMENT, "%s", buf_string(&message));
}

int mismatch_explain_several(const struct mismatch *mismatch, const struct editor *editor,
                             struct err *err)
{
    size_t count = editor_match_count(editor);
    OWNED_BUF message = {0};
    buf_printf(&message,
               "old_text matches %zu places in %s. Add the lines around the one that you mean, or "
               "set replace_all. %s at:",
               count, path_show(mismatch->path).text,
               count > EDITOR_PLACES_MAX ? "The first start" : "They start");

    for (size_t i = 0; i < MIN(count, EDITOR_PLACES_MAX); i++) {
        const struct place *place = &editor_places(editor)[i];
        bool far = place->offset - place->line_offset > SHOWN_LINE_BYTES / 2;
        OWNED_BUF text = {0};
        buf_append_string(&text, far ? "..." : "");
        decode(span_slice(mismatch->file, far ? place->offset : place->line_offset, SIZE_MAX),
               mismatch->charset, SHOWN_LINE_BYTES + 1, &text);
        show_line(&message, place->line,
                  span_slice(buf_span(&text), 0, line_end(buf_span(&text), 0)), 0);
    }
    return err_set(err, ERR_INVALID_ARGUMENT, "%s", buf_string(&message));
}
