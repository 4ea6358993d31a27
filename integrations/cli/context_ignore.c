#include "integrations/cli/context_ignore.h"

#include <ctype.h>

#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/sync/ignore_pattern.h"

#define EXCLUDES '-'
#define INCLUDES '!'

#define for_each_item(rule, rules)                                                             \
    for (const char *(rule) = buf_string(rules); (rule) < buf_string(rules) + (rules)->length; \
         (rule) += strlen(rule) + 1)

static struct span trim(struct span text)
{
    while (text.length > 0 && isspace(text.data[0]))
        text = span_slice(text, 1, SIZE_MAX);
    while (text.length > 0 && isspace(text.data[text.length - 1]))
        text.length--;
    return text;
}

/*
 * Without empty parts, "." and "..". As for Docker, one that climbs out of the context matches
 * nothing, and "**" spans folders also before a name's rest.
 */
static void put_plain(struct buf *plain, struct span pattern)
{
    OWNED_BUF clean = {0};
    const char *top = span_starts_with(pattern, "/") ? "" : "/..";
    buf_append_string(&clean, top);
    path_append(&clean, pattern);
    plain->failed |= clean.failed;
    if (!path_is_within(buf_string(&clean), top))
        return;
    for (struct span rest = span_slice(buf_span(&clean), strlen(top) + 1, SIZE_MAX);
         rest.length > 0;) {
        struct span part = span_split(&rest, '/');
        buf_append_string(plain, plain->length > 0 ? "/" : "");
        buf_append_string(plain, part.length > 2 && span_starts_with(part, "**") ? "**/" : "");
        buf_append_span(plain, part);
    }
}

void context_rules_parse(struct span text, struct buf *out_rules)
{
    for (text = text_skip_bom(text); text.length > 0;) {
        struct span line = span_split(&text, '\n');
        if (span_starts_with(line, "#"))
            continue;
        line = trim(span_split(&line, '\0'));
        bool includes = span_starts_with(line, "!");
        OWNED_BUF plain = {0};
        put_plain(&plain, trim(span_slice(line, includes, SIZE_MAX)));
        out_rules->failed |= plain.failed;
        if (plain.length > 0) {
            buf_append_byte(out_rules, includes ? INCLUDES : EXCLUDES);
            buf_append(out_rules, plain.data, plain.length + 1);
        }
    }
}

static bool matches_or_holds(const char *pattern, const char *path)
{
    for (const char *end = path;; end++) {
        end = strchrnul(end, '/');
        if (ignore_pattern_matches(span_of_string(pattern), span_of(path, (size_t)(end - path))))
            return true;
        if (*end == '\0')
            return false;
    }
}

bool context_rules_exclude(const struct buf *rules, const char *path)
{
    bool is_excluded = false;
    for_each_item(rule, rules)
        if (is_excluded != (rule[0] == EXCLUDES) && matches_or_holds(rule + 1, path))
            is_excluded = !is_excluded;
    return is_excluded;
}

static bool take_any(UNUSED void *context, UNUSED struct span rest)
{
    return true;
}

bool context_rules_reach_below(const struct buf *rules, const char *folder)
{
    for_each_item(rule, rules)
        if (rule[0] == INCLUDES &&
            ignore_pattern_below(span_of_string(rule + 1), span_of_string(folder), take_any, NULL))
            return true;
    return false;
}
