/* JSON with comments and trailing commas. What is added follows the layout of what is there. */
#include "integrations/cli/clients/document.h"
#include "integrations/cli/clients/scanner.h"

#define BLANKS " \t\r\n"
#define WORD_BYTES "0123456789+-.Eeaflnrstu"
#define WORD_PATTERN "^(true|false|null|-?(0|[1-9][0-9]*)(\\.[0-9]+)?([eE][-+]?[0-9]+)?)$"

/* Offsets in the text. A member that isn't there has only zeroes. */
struct member {
    size_t start;
    size_t value_start;
    size_t value_end;
    size_t comma; /* the one after it, or 0 */
};

/* Where the parts of one object or array are. */
struct outline {
    const char *key; /* the one to look for, in an object */
    size_t index;    /* the same in an array */
    size_t open;
    size_t close;
    struct member found; /* the last of that name, which is the one that counts */
    struct member before_found;
    struct member last;
};

/* --- Reading --------------------------------------------------------------------------------- */

static int read_value(struct scanner *scanner, json_t **out_value);

static int skip_blanks(struct scanner *scanner)
{
    for (;;) {
        scanner_take_any(scanner, BLANKS);
        if (scanner_take(scanner, "//")) {
            scanner_skip_line(scanner);
        } else if (scanner_take(scanner, "/*")) {
            struct span rest = span_slice(scanner->text, scanner->at, SIZE_MAX);
            const uint8_t *end = memmem(rest.data, rest.length, "*/", 2);
            if (!end)
                return scanner_fail(scanner, "a comment has no end");
            scanner->at += (size_t)(end - rest.data) + 2;
        } else {
            return 0;
        }
    }
}

static int read_string(struct scanner *scanner, json_t **out_value)
{
    size_t start = scanner->at++;
    while (!scanner_take(scanner, "\"")) {
        scanner_take(scanner, "\\");
        if (scanner_peek(scanner) == SCANNER_END || scanner_peek(scanner) == '\n')
            return scanner_fail(scanner, "a string has no end");
        scanner->at++;
    }
    struct span quoted = span_slice(scanner->text, start, scanner->at - start);
    if (json_parse(quoted, out_value, scanner->err) < 0)
        return scanner_fail(scanner, "a string has a bad escape or byte");
    return 0;
}

/* After a member or an element: moves past its comma, or up to `close`. */
static int read_comma(struct scanner *scanner, const char *close, size_t *out_comma)
{
    if (skip_blanks(scanner) < 0)
        return -1;
    *out_comma = scanner_sees(scanner, ",") ? scanner->at++ : 0;
    if (!*out_comma && !scanner_sees(scanner, close))
        return scanner_fail(scanner, *close == '}' ? "expected , or }" : "expected , or ]");
    return skip_blanks(scanner);
}

static void note_member(struct outline *outline, struct member member, bool is_wanted)
{
    if (is_wanted) {
        outline->before_found = outline->last;
        outline->found = member;
    }
    outline->last = member;
}

static int read_member(struct scanner *scanner, json_t *object, struct outline *outline)
{
    OWNED_JSON *key = NULL;
    OWNED_JSON *value = NULL;
    struct member member = {.start = scanner->at};
    if (scanner_peek(scanner) != '"')
        return scanner_fail(scanner, "expected a key in double quotes, or }");
    if (read_string(scanner, &key) < 0 || skip_blanks(scanner) < 0)
        return -1;
    if (!scanner_take(scanner, ":"))
        return scanner_fail(scanner, "expected : after a key");
    if (skip_blanks(scanner) < 0)
        return -1;

    member.value_start = scanner->at;
    if (read_value(scanner, &value) < 0)
        return -1;
    member.value_end = scanner->at;
    if (read_comma(scanner, "}", &member.comma) < 0)
        return -1;

    struct span name = json_span(key);
    note_member(outline, member, outline->key && span_equal(name, span_of_string(outline->key)));
    if (json_object_setn(object, (const char *)name.data, name.length, value) < 0)
        return err_no_memory(scanner->err);
    return 0;
}

static int read_object(struct scanner *scanner, json_t *object, struct outline *outline)
{
    outline->open = scanner->at++;
    if (skip_blanks(scanner) < 0)
        return -1;
    while (!scanner_sees(scanner, "}"))
        if (read_member(scanner, object, outline) < 0)
            return -1;
    outline->close = scanner->at++;
    return 0;
}

static int read_array(struct scanner *scanner, json_t *array, struct outline *outline)
{
    outline->open = scanner->at++;
    if (skip_blanks(scanner) < 0)
        return -1;
    while (!scanner_sees(scanner, "]")) {
        OWNED_JSON *element = NULL;
        struct member member = {.start = scanner->at, .value_start = scanner->at};
        if (read_value(scanner, &element) < 0)
            return -1;
        member.value_end = scanner->at;
        if (read_comma(scanner, "]", &member.comma) < 0)
            return -1;
        note_member(outline, member, json_array_size(array) == outline->index);
        if (json_array_append(array, element) < 0)
            return err_no_memory(scanner->err);
    }
    outline->close = scanner->at++;
    return 0;
}

static int read_value(struct scanner *scanner, json_t **out_value)
{
    int first = scanner_peek(scanner);
    if (first == '"')
        return read_string(scanner, out_value);
    if (first != '{' && first != '[')
        return scanner_read_word(scanner, WORD_BYTES, WORD_PATTERN, out_value);

    OWNED_JSON *value = first == '{' ? json_object() : json_array();
    if (!value)
        return err_no_memory(scanner->err);
    if (++scanner->depth > JSON_DEPTH_MAX)
        return scanner_fail(scanner, "values are nested too deeply");
    if ((first == '{' ? read_object : read_array)(scanner, value, &(struct outline){0}) < 0)
        return -1;
    scanner->depth--;
    *out_value = TAKE(value);
    return 0;
}

static int parse(struct span text, json_t **out_root, struct err *err)
{
    struct scanner scanner = scanner_of(text, err);
    OWNED_JSON *root = NULL;
    if (span_starts_with(text, "\xFF\xFE") || span_starts_with(text, "\xFE\xFF"))
        return scanner_fail(&scanner, "it is in UTF-16, and must be saved as UTF-8");
    if (skip_blanks(&scanner) < 0)
        return -1;
    if (scanner_peek(&scanner) == SCANNER_END)
        return (*out_root = json_object()) ? 0 : err_no_memory(err);
    if (scanner_peek(&scanner) != '{')
        return scanner_fail(&scanner, "expected {");
    if (read_value(&scanner, &root) < 0 || skip_blanks(&scanner) < 0)
        return -1;
    if (scanner_peek(&scanner) != SCANNER_END)
        return scanner_fail(&scanner, "there is more after the last }");
    *out_root = TAKE(root);
    return 0;
}

/* --- Editing --------------------------------------------------------------------------------- */

/* That of the object which holds the last key of `path`. Its `close` is 0 if the text has none. */
static int find_outline(struct span text, const struct key_path *path, struct outline *out_outline,
                        struct err *err)
{
    struct scanner scanner = scanner_of(text, err);
    *out_outline = (struct outline){0};
    if (skip_blanks(&scanner) < 0)
        return -1;
    for (size_t i = 0; i < path->length && scanner_peek(&scanner) == '{'; i++) {
        OWNED_JSON *object = json_object();
        *out_outline = (struct outline){.key = path->keys[i]};
        if (read_object(&scanner, object, out_outline) < 0)
            return -1;
        scanner.at = out_outline->found.value_start;
    }
    return 0;
}

unsigned jsonc_line_of(struct span text, const struct key_path *path)
{
    struct err ignored;
    struct outline outline;
    unsigned line = 1;
    if (find_outline(text, path, &outline, &ignored) == 0)
        for (size_t at = 0; at < outline.found.start; at++)
            line += text.data[at] == '\n';
    return line;
}

struct layout {
    const char *ending; /* NULL keeps all on one line */
    struct span margin; /* of the line where the value starts */
    struct span step;
};

static struct layout find_layout(struct span text, const struct outline *outline)
{
    struct layout layout = {lines_ending(text), {0}, span_of_string("  ")};
    struct span outer = lines_indent(text, outline->open);
    size_t model = outline->found.start ?: outline->last.start;
    if (model) {
        layout.margin = lines_indent(text, model);
        if (layout.margin.length > outer.length)
            layout.step = span_slice(layout.margin, outer.length, SIZE_MAX);
        if (!lines_starts_at(text, model))
            layout.ending = NULL;
    } else {
        layout.margin = outer;
        if (span_starts_with(outer, "\t"))
            layout.step = span_of_string("\t");
    }
    return layout;
}

static void write_break(struct buf *out, const struct layout *layout, unsigned depth)
{
    buf_append_string(out, layout->ending);
    buf_append_span(out, layout->margin);
    while (depth-- > 0)
        buf_append_span(out, layout->step);
}

static void write_value(struct buf *out, json_t *value, const struct layout *layout, unsigned depth)
{
    if (!layout->ending || json_object_size(value) == 0) {
        OWNED char *line = json_dumps(value, JSON_ENCODE_ANY);
        buf_append_string(out, line ?: "");
        out->failed |= !line;
        return;
    }

    const char *key;
    json_t *inner;
    uint8_t separator = '{';
    json_object_foreach(value, key, inner) {
        buf_append_byte(out, separator);
        write_break(out, layout, depth + 1);
        buf_printf(out, "\"%s\": ", key);
        write_value(out, inner, layout, depth + 1);
        separator = ',';
    }
    write_break(out, layout, depth);
    buf_append_byte(out, '}');
}

static void replace_member(struct buf *text, const struct outline *outline, json_t *value)
{
    struct layout layout = find_layout(buf_span(text), outline);
    OWNED_BUF written = {0};
    write_value(&written, value, &layout, 0);
    lines_splice(text, outline->found.value_start, outline->found.value_end, &written);
}

static void add_member(struct buf *text, const struct outline *outline, json_t *value)
{
    const struct member *last = &outline->last;
    struct layout layout = find_layout(buf_span(text), outline);
    unsigned depth = last->start ? 0 : 1;

    /* It goes after the comments that follow the last member, since those are that member's. */
    size_t at = lines_back_over(buf_span(text), outline->close, BLANKS);
    struct scanner rest = {.text = span_slice(buf_span(text), 0, outline->close), .at = at};
    scanner_skip_line(&rest);
    bool closes_later = rest.at < outline->close;
    if (closes_later)
        at = rest.at;
    if (closes_later && !layout.ending)
        layout.ending = lines_ending(buf_span(text));

    OWNED_BUF added = {0};
    if (layout.ending)
        write_break(&added, &layout, depth);
    else
        buf_append_byte(&added, ' ');
    if (outline->key)
        buf_printf(&added, "\"%s\": ", outline->key);
    write_value(&added, value, &layout, depth);
    if (last->comma)
        buf_append_byte(&added, ',');
    if (!last->start && !closes_later)
        write_break(&added, &layout, 0);
    lines_splice(text, at, at, &added);

    if (last->start && !last->comma) {
        OWNED_BUF comma = {0};
        buf_append_byte(&comma, ',');
        lines_splice(text, last->value_end, last->value_end, &comma);
    }
}

/* The cuts go from back to front, so that the offsets hold. */
static void remove_member(struct buf *text, const struct outline *outline)
{
    const struct member *member = &outline->found;
    if (member->comma)
        lines_cut(text, member->comma, member->comma + 1);

    struct scanner after = {.text = buf_span(text), .at = member->value_end};
    size_t start = lines_back_over(after.text, member->start, " \t");
    size_t end = member->value_end;
    scanner_take_any(&after, " \t");
    if (lines_starts_at(after.text, start)) {
        if (scanner_take(&after, "\n") || scanner_take(&after, "\r\n"))
            end = after.at;
        else
            start = member->start;
    }

    /* One that is left with nothing but blanks closes up. */
    scanner_take_any(&after, BLANKS);
    if (scanner_sees(&after, outline->key ? "}" : "]") &&
        lines_back_over(after.text, start, BLANKS) == outline->open + 1) {
        start = outline->open + 1;
        end = after.at;
    }
    lines_cut(text, start, end);

    if (!member->comma && outline->before_found.comma)
        lines_cut(text, outline->before_found.comma, outline->before_found.comma + 1);
}

static int edit(struct buf *text, const struct key_path *path, json_t *value, struct err *err)
{
    /* It goes round again after giving an empty text an object, and while a key is repeated. */
    while (!text->failed) {
        struct outline outline;
        if (find_outline(buf_span(text), path, &outline, err) < 0)
            return -1;

        if (!outline.close) {
            const char *ending = lines_ending(buf_span(text));
            bool is_on_new_line = lines_starts_at(buf_span(text), text->length);
            buf_printf(text, "%s{}%s", is_on_new_line ? "" : ending, ending);
        } else if (!value && outline.found.start) {
            remove_member(text, &outline);
        } else {
            if (value)
                (outline.found.start ? replace_member : add_member)(text, &outline, value);
            break;
        }
    }
    return 0;
}

int jsonc_edit_array(struct buf *text, const struct key_path *path, size_t index, json_t *value,
                     struct err *err)
{
    struct outline parent;
    if (find_outline(buf_span(text), path, &parent, err) < 0)
        return -1;
    struct scanner scanner = {.text = buf_span(text), .at = parent.found.value_start, .err = err};
    struct outline outline = {.index = index};
    OWNED_JSON *array = json_array();
    if (read_array(&scanner, array, &outline) < 0)
        return -1;
    if (!value)
        remove_member(text, &outline);
    else
        (outline.found.start ? replace_member : add_member)(text, &outline, value);
    return text->failed ? err_no_memory(err) : 0;
}

const struct format jsonc_format = {parse, edit};
