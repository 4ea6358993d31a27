/*
 * A pattern is parts between slashes. "**" is to parts what "*" is to the bytes of one part, and
 * both are matched in the same way: on a mismatch only the latest takes one more, since whatever an
 * earlier one could take, the latest can too. So nothing recurses.
 */
#include "runtime/sync/ignore_pattern.h"

#define MALFORMED SIZE_MAX

/* Each as pairs of a first and a last byte, so that no locale matters. */
static const struct {
    const char *name;
    const char *ranges;
} classes[] = {
    {"alnum", "09AZaz"},   {"alpha", "AZaz"},       {"blank", "  \t\t"}, {"cntrl", "\1\37\177\177"},
    {"digit", "09"},       {"graph", "!~"},         {"lower", "az"},     {"print", " ~"},
    {"punct", "!/:@[`{~"}, {"space", "  \t\n\r\r"}, {"upper", "AZ"},     {"xdigit", "09AFaf"},
};

/* Returns false if there is no such class. */
static bool try_class(struct span name, uint8_t byte, bool *has_byte)
{
    for (size_t i = 0; i < ARRAY_LENGTH(classes); i++) {
        if (!span_equal(name, span_of_string(classes[i].name)))
            continue;
        for (const char *range = classes[i].ranges; *range; range += 2)
            *has_byte |= byte >= (uint8_t)range[0] && byte <= (uint8_t)range[1];
        return true;
    }
    return false;
}

/* Reads a byte that may be escaped. Returns where the next thing starts. */
static size_t read_literal(struct span pattern, size_t at, uint8_t *out_byte)
{
    if (at < pattern.length && pattern.data[at] == '\\')
        at++;
    if (at >= pattern.length)
        return MALFORMED;
    *out_byte = pattern.data[at];
    return at + 1;
}

/* `at` is just after the "[". Returns where the set ends. */
static size_t read_set(struct span pattern, size_t at, uint8_t byte, bool *out_matches)
{
    const uint8_t *text = pattern.data;
    bool is_negated = at < pattern.length && (text[at] == '!' || text[at] == '^');
    bool has_byte = false;
    uint8_t previous = 0; /* where a range may start */
    size_t bracket = 0;   /* the next "]", remembered so that "[:[:[:" is read only once */

    at += is_negated;
    for (size_t first = at; at < pattern.length;) {
        if (text[at] == ']' && at > first) {
            *out_matches = has_byte != is_negated;
            return at + 1;
        }
        if (text[at] == '-' && previous && at + 1 < pattern.length && text[at + 1] != ']') {
            uint8_t last = 0;
            at = read_literal(pattern, at + 1, &last);
            has_byte |= byte >= previous && byte <= last;
            previous = 0;
            continue;
        }
        if (text[at] == '[' && at + 1 < pattern.length && text[at + 1] == ':') {
            for (bracket = MAX(bracket, at + 2); bracket < pattern.length && text[bracket] != ']';)
                bracket++;
            if (bracket < pattern.length && bracket > at + 2 && text[bracket - 1] == ':') {
                if (!try_class(span_slice(pattern, at + 2, bracket - at - 3), byte, &has_byte))
                    return MALFORMED;
                at = bracket + 1;
                previous = 0;
                continue;
            }
        }
        at = read_literal(pattern, at, &previous);
        has_byte |= byte == previous;
    }
    return MALFORMED;
}

/* Tries what is at `at`, which is no star, on one byte. Returns where the next thing starts. */
static size_t read_single(struct span pattern, size_t at, uint8_t byte, bool *out_matches)
{
    *out_matches = pattern.data[at] == '?';
    if (*out_matches)
        return at + 1;
    if (pattern.data[at] == '[')
        return read_set(pattern, at + 1, byte, out_matches);

    uint8_t literal = 0;
    size_t next = read_literal(pattern, at, &literal);
    *out_matches = next != MALFORMED && literal == byte;
    return next;
}

static bool part_matches(struct span part, struct span name)
{
    size_t at = 0;
    size_t after_star = 0;
    size_t star_end = 0; /* in the name */

    for (size_t i = 0; i < name.length;) {
        if (at < part.length && part.data[at] == '*') {
            after_star = ++at;
            star_end = i;
            continue;
        }
        bool matches = false;
        if (at < part.length)
            at = read_single(part, at, name.data[i++], &matches);
        if (matches)
            continue;
        if (after_star == 0)
            return false;
        at = after_star;
        i = ++star_end;
    }
    while (at < part.length && part.data[at] == '*')
        at++;
    return at == part.length;
}

struct part {
    struct span text;
    size_t next; /* beyond the pattern's length after the last one */
    bool is_last;
    bool is_any; /* "**" */
    bool may_be_none;
};

/* A slash in a set doesn't end a part, and an escaped one does. */
static struct part part_at(struct span pattern, size_t start)
{
    size_t at = start;
    size_t stars = 0;
    size_t slash_length = 0;

    while (at < pattern.length && slash_length == 0) {
        bool unused;
        if (pattern.data[at] == '/')
            slash_length = 1;
        else if (pattern.data[at] == '\\' && at + 1 < pattern.length && pattern.data[at + 1] == '/')
            slash_length = 2;
        else if (pattern.data[at] == '*')
            stars++, at++;
        else
            at = read_single(pattern, at, 0, &unused);
    }
    at = MIN(at, pattern.length);
    return (struct part){.text = span_slice(pattern, start, at - start),
                         .next = at + MAX(slash_length, 1),
                         .is_last = slash_length == 0,
                         .is_any = stars >= 2 && stars == at - start,
                         .may_be_none = slash_length == 1};
}

static struct span name_at(struct span path, size_t start)
{
    struct span rest = span_slice(path, start, SIZE_MAX);
    const uint8_t *slash = memchr(rest.data, '/', rest.length);
    return slash ? span_of(rest.data, (size_t)(slash - rest.data)) : rest;
}

bool ignore_pattern_matches(struct span pattern, struct span path)
{
    size_t at = 0;
    size_t after_any = 0;
    size_t any_end = 0; /* in the path */

    for (size_t i = 0; i <= path.length;) {
        struct span name = name_at(path, i);
        if (at <= pattern.length) {
            struct part part = part_at(pattern, at);
            if (part.is_any && part.is_last)
                return true;
            if (part.is_any) {
                at = after_any = part.next;
                i = any_end = part.may_be_none ? i : i + name.length + 1;
                continue;
            }
            if (part_matches(part.text, name)) {
                at = part.next;
                i += name.length + 1;
                continue;
            }
        }
        if (after_any == 0)
            return false;
        at = after_any;
        i = any_end += name_at(path, any_end).length + 1;
    }
    return at > pattern.length;
}

bool ignore_pattern_below(struct span pattern, struct span folder, ignore_pattern_taker *take,
                          void *context)
{
    /* The folder ends after one of the parts, or within a "**". */
    size_t names_left = 1;
    for (size_t i = 0; i < folder.length; i++)
        names_left += folder.data[i] == '/';

    for (size_t at = 0; at <= pattern.length;) {
        struct part part = part_at(pattern, at);
        /* Since a last "**" takes a name or more, this is the case of being within it. */
        bool fits = (part.is_any || !part.is_last) &&
                    ignore_pattern_matches(span_slice(pattern, 0, at + part.text.length), folder);
        if (fits && take(context, span_slice(pattern, part.is_any ? at : part.next, SIZE_MAX)))
            return true;
        if (!(part.is_any && part.may_be_none) && --names_left == 0)
            break;
        at = part.next;
    }
    return false;
}
