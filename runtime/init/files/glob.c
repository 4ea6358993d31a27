#include "runtime/init/files/glob.h"

#include "runtime/base/text.h"

#define CHOICES_MAX 256
/* A set of places in a choice, its end included, fits a uint64_t. */
#define PARTS_MAX 63

static bool span_is(struct span span, const char *text)
{
    return span_equal(span, span_of_string(text));
}

/* Takes the next part of a path or a choice. Extra slashes and "." parts mean nothing. */
static bool next_part(const char **rest, struct span *out_part)
{
    do {
        *rest += strspn(*rest, "/");
        *out_part = span_of(*rest, strcspn(*rest, "/"));
        *rest += out_part->length;
    } while (span_is(*out_part, "."));
    return out_part->length > 0;
}

/* The next comma or closing brace of the group that `at` is in, or NULL. */
static const char *find_separator(const char *at)
{
    for (size_t depth = 0; *at != '\0'; at++) {
        if (*at == '\\' && at[1] != '\0')
            at++;
        else if (depth == 0 && (*at == ',' || *at == '}'))
            return at;
        else if (*at == '{')
            depth++;
        else if (*at == '}')
            depth--;
    }
    return NULL;
}

/* The first group with a comma in it. Other braces stand for themselves, as in a shell. */
static const char *find_group(const char *at, const char **out_end)
{
    for (; *at != '\0'; at++) {
        if (*at == '\\' && at[1] != '\0') {
            at++;
        } else if (*at == '{') {
            const char *first = find_separator(at + 1);
            *out_end = first;
            while (*out_end && **out_end == ',')
                *out_end = find_separator(*out_end + 1);
            if (*out_end && *out_end != first)
                return at;
        }
    }
    return NULL;
}

static int add_choice(struct glob *glob, const char *text, size_t *count, struct err *err)
{
    size_t parts = 1;
    struct span part;
    for (const char *rest = text; next_part(&rest, &part);)
        parts++;
    if (parts > PARTS_MAX || ++*count > CHOICES_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "glob has too many folders or {a,b} choices. Use a simpler one.");

    const char *slash = strchr(text, '/');
    if (!slash || slash[1] == '\0')
        buf_append_string(&glob->choices, "**/");
    buf_append(&glob->choices, text, strlen(text) + 1);
    return glob->choices.failed ? err_no_memory(err) : 0;
}

static int expand(struct glob *glob, const char *text, size_t *count, struct err *err)
{
    const char *end;
    const char *group = find_group(text, &end);
    if (!group)
        return add_choice(glob, text, count, err);

    for (const char *at = group; at != end;) {
        const char *next = find_separator(at + 1);
        OWNED_BUF choice = {0};
        buf_append(&choice, text, (size_t)(group - text));
        buf_append(&choice, at + 1, (size_t)(next - at - 1));
        buf_append_string(&choice, end + 1);
        if (choice.failed)
            return err_no_memory(err);
        if (expand(glob, buf_string(&choice), count, err) < 0)
            return -1;
        at = next;
    }
    return 0;
}

int glob_parse(struct glob *glob, const char *text, struct err *err)
{
    if (strlen(text) > GLOB_LENGTH_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT, "glob is longer than %d bytes.", GLOB_LENGTH_MAX);
    if (text[0] == '\0')
        return 0;

    size_t count = 0;
    glob->inverted = text[0] == '!';
    return expand(glob, text + glob->inverted, &count, err);
}

void glob_free(struct glob *glob)
{
    buf_free(&glob->choices);
}

/* A byte that isn't UTF-8 counts as one character, and equals only itself. */
static uint32_t take_character(struct span *text)
{
    uint32_t value = 0xDC00 + text->data[0];
    size_t length = text_decode_utf8(*text, &value);
    *text = span_slice(*text, MAX(length, 1), SIZE_MAX);
    return value;
}

static bool take_byte(struct span *text, char byte)
{
    bool found = text->length > 0 && text->data[0] == (uint8_t)byte;
    *text = span_slice(*text, found, SIZE_MAX);
    return found;
}

static uint32_t take_literal(struct span *pattern)
{
    if (pattern->length > 1)
        take_byte(pattern, '\\');
    return take_character(pattern);
}

/* Takes a set that follows its "[". Returns false, and takes nothing, if it is never closed. */
static bool take_set(struct span *pattern, uint32_t character, bool *out_matches)
{
    struct span rest = *pattern;
    bool inverted = take_byte(&rest, '!') || take_byte(&rest, '^');
    bool found = false;
    while (rest.length > 0) {
        uint32_t low = take_literal(&rest);
        bool range = rest.length > 1 && rest.data[1] != ']' && take_byte(&rest, '-');
        uint32_t high = range ? take_literal(&rest) : low;
        found |= character >= low && character <= high;
        if (take_byte(&rest, ']')) {
            *pattern = rest;
            *out_matches = found != inverted;
            return true;
        }
    }
    return false;
}

static bool take_match(struct span *pattern, uint32_t character)
{
    bool matches;
    if (take_byte(pattern, '?'))
        return true;
    if (take_byte(pattern, '['))
        return take_set(pattern, character, &matches) ? matches : character == '[';
    return pattern->length > 0 && take_literal(pattern) == character;
}

/* On a mismatch only the last star needs to take more, which keeps this from being exponential. */
static bool wildcards_match(struct span pattern, struct span name)
{
    struct span after_star = {0};
    struct span unstarred = {0};
    while (name.length > 0) {
        if (take_byte(&pattern, '*')) {
            after_star = pattern;
            unstarred = name;
        } else if (!take_match(&pattern, take_character(&name))) {
            if (!after_star.data)
                return false;
            take_character(&unstarred);
            pattern = after_star;
            name = unstarred;
        }
    }
    while (take_byte(&pattern, '*'))
        continue;
    return pattern.length == 0;
}

/* Web frameworks name folders "[id]", so a part always matches its own spelling. */
static bool part_matches(struct span pattern, struct span name)
{
    return span_equal(pattern, name) || wildcards_match(pattern, name);
}

enum reach {
    REACH_END = 1 << 0,
    REACH_INSIDE = 1 << 1,
};

/* Follows every way through the choice at once: bit i says that its first i parts are matched. */
static unsigned follow(const char *choice, const char *path)
{
    struct span parts[PARTS_MAX];
    struct span part;
    size_t count = 0;
    while (count < PARTS_MAX && next_part(&choice, &part))
        parts[count++] = part;

    uint64_t places = 1;
    for (struct span name; places != 0 && next_part(&path, &name);) {
        uint64_t next = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t here = places & (uint64_t)1 << i;
            if (here && span_is(parts[i], "**")) {
                places |= here << 1;
                next |= here | (i + 1 == count ? here << 1 : 0);
            } else if (here && part_matches(parts[i], name)) {
                next |= here << 1;
            }
        }
        places = next;
    }

    uint64_t end = (uint64_t)1 << count;
    return (places & end ? REACH_END : 0) | (places & (end - 1) ? REACH_INSIDE : 0);
}

static const char *next_choice(const struct glob *glob, const char *choice)
{
    const char *first = buf_string(&glob->choices);
    choice = choice ? choice + strlen(choice) + 1 : first;
    return choice < first + glob->choices.length ? choice : NULL;
}

static bool any_reaches(const struct glob *glob, const char *path, enum reach reach)
{
    for (const char *choice = NULL; (choice = next_choice(glob, choice));)
        if (follow(choice, path) & reach)
            return true;
    return false;
}

bool glob_matches(const struct glob *glob, const char *path)
{
    return glob->choices.length == 0 || any_reaches(glob, path, REACH_END) != glob->inverted;
}

bool glob_may_match_below(const struct glob *glob, const char *folder)
{
    /* To leave out a folder is to leave out all that is in it. */
    if (glob->inverted)
        return glob_matches(glob, folder);
    return glob->choices.length == 0 || any_reaches(glob, folder, REACH_INSIDE);
}

bool glob_names(const struct glob *glob, const char *name)
{
    struct span part;
    for (const char *choice = NULL; !glob->inverted && (choice = next_choice(glob, choice));)
        for (const char *rest = choice; next_part(&rest, &part);)
            if (span_is(part, name))
                return true;
    return false;
}
