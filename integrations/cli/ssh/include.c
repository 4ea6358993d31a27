#include "integrations/cli/ssh/include.h"

#include <regex.h>

#include "integrations/cli/ssh/stanza.h"

static bool line_matches(struct span line, const char *pattern)
{
    OWNED char *text = strndup((const char *)line.data, line.length);
    regex_t regex;
    if (!text || regcomp(&regex, pattern, REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0)
        return false;
    bool matches = regexec(&regex, text, 0, NULL, 0) == 0;
    regfree(&regex);
    return matches;
}

struct include {
    struct span line; /* with its end. Its `data` is NULL if there is none. */
    bool is_in_force; /* false in a block for other hosts, such as a tool puts at the top */
};

static struct include find_include(const struct buf *config)
{
    bool is_in_force = true;
    for (const char *rest = buf_string(config); *rest;) {
        size_t length = strcspn(rest, "\n");
        struct span line = span_of(rest, length + (rest[length] == '\n'));
        const char *word = rest + strspn(rest, " \t");
        if (strncmp(word, INCLUDE_LINE, strlen(INCLUDE_LINE)) == 0 &&
            strchr("\r\n", word[strlen(INCLUDE_LINE)]))
            return (struct include){line, is_in_force};
        if (line_matches(line, "^\\s*(host|match)(\\s|=)"))
            is_in_force = line_matches(line, "^\\s*(host(\\s|=)+\\*|match(\\s|=)+all)\\s*(#|$)") ||
                          line_matches(line, "\\*\\." STANZA_DOMAIN);
        rest += line.length;
    }
    return (struct include){0};
}

/* It goes first: there it is in no Host block, and its options win over those of `Host *`. */
bool include_set(const struct buf *config, bool is_wanted, struct buf *out)
{
    struct span old = buf_span(config);
    struct include found = find_include(config);
    if (is_wanted ? found.is_in_force : !found.line.data)
        return false;

    size_t start = found.line.data ? (size_t)(found.line.data - old.data) : 0;
    buf_append_string(out, is_wanted ? INCLUDE_LINE "\n" : "");
    buf_append_span(out, span_slice(old, 0, start));
    buf_append_span(out, span_slice(old, start + found.line.length, SIZE_MAX));
    return true;
}
