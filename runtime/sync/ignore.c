#include "runtime/sync/ignore.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/sync/ignore_pattern.h"

/* No sensible rule is longer than a path, and the cap bounds the work on a senseless one. */
#define RULE_MAX_BYTES (8 * KIB)

struct rule {
    struct span pattern;
    bool is_negated;
    bool needs_folder;
    bool is_anchored; /* it is for the whole path below its file's folder, not for the last name */
    /* What a match must start and end with, or 0. Nearly all rules fail by these alone. */
    uint8_t first_byte;
    uint8_t last_byte;
};

struct level {
    struct buf bytes; /* the folder with a slash, or nothing for the top; then the text */
    size_t prefix_length;
    struct buf rules;
};

static struct span take_line(struct span *text)
{
    struct span line = span_split(text, '\n');
    if (line.length > 0 && line.data[line.length - 1] == '\r')
        line.length--;
    line.length = strnlen((const char *)line.data, line.length);

    /* Spaces at the end count only if they are escaped. */
    size_t end = 0;
    for (size_t i = 0; i < line.length; i++) {
        if (line.data[i] == ' ')
            continue;
        i += line.data[i] == '\\';
        end = i + 1;
    }
    return span_slice(line, 0, end);
}

static uint8_t byte_if_plain(uint8_t byte)
{
    return strchr("*?[]\\", byte) ? 0 : byte;
}

/* Returns false at the end of the text. */
static bool take_rule(struct span *text, struct rule *out)
{
    while (text->length > 0) {
        struct span line = take_line(text);
        if (line.length == 0 || line.length > RULE_MAX_BYTES || line.data[0] == '#')
            continue;

        struct rule rule = {.is_negated = line.data[0] == '!',
                            .needs_folder = line.data[line.length - 1] == '/'};
        line = span_slice(line, rule.is_negated, line.length - rule.is_negated - rule.needs_folder);
        rule.is_anchored = memchr(line.data, '/', line.length) != NULL;
        rule.pattern = span_slice(line, span_starts_with(line, "/"), SIZE_MAX);
        if (rule.pattern.length == 0)
            continue;
        rule.first_byte = byte_if_plain(rule.pattern.data[0]);
        rule.last_byte = byte_if_plain(rule.pattern.data[rule.pattern.length - 1]);
        *out = rule;
        return true;
    }
    return false;
}

static struct level *levels_of(const struct ignore *ignore, size_t *out_count)
{
    *out_count = ignore->levels.length / sizeof(struct level);
    return (struct level *)ignore->levels.data;
}

static const struct rule *rules_of(const struct level *level, size_t *out_count)
{
    *out_count = level->rules.length / sizeof(struct rule);
    return (const struct rule *)level->rules.data;
}

static void level_free(struct level *level)
{
    buf_free(&level->bytes);
    buf_free(&level->rules);
}

void ignore_free(struct ignore *ignore)
{
    while (ignore->levels.length > 0)
        ignore_pop(ignore);
    buf_free(&ignore->levels);
}

int ignore_push(struct ignore *ignore, const char *folder, struct span text, struct err *err)
{
    struct level level = {0};
    if (text.length > 0) {
        buf_printf(&level.bytes, "%s%s", folder, *folder ? "/" : "");
        level.prefix_length = level.bytes.length;
        buf_append_span(&level.bytes, text_skip_bom(text));
    }

    struct span rest = span_slice(buf_span(&level.bytes), level.prefix_length, SIZE_MAX);
    for (struct rule rule; take_rule(&rest, &rule);)
        buf_append(&level.rules, &rule, sizeof(rule));

    if (level.bytes.failed || level.rules.failed || !buf_reserve(&ignore->levels, sizeof(level))) {
        level_free(&level);
        return err_no_memory(err);
    }
    buf_append(&ignore->levels, &level, sizeof(level));
    return 0;
}

int ignore_read_at(const char *folder, int folder_fd, struct buf *out_text, struct err *err)
{
    const char *slash = *folder ? "/" : "";
    struct stat status;

    /* Opening a device can do things, so its type is known first. */
    int result = fstatat(folder_fd, IGNORE_FILE_NAME, &status, AT_SYMLINK_NOFOLLOW);
    if (result == 0 && S_ISREG(status.st_mode)) {
        OWNED_FD fd = openat(folder_fd, IGNORE_FILE_NAME,
                             O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        result = fd < 0 ? -1 : fd_read_all(fd, IGNORE_FILE_MAX_BYTES, out_text);
    }
    if (result == 0 || errno == ENOENT || errno == ELOOP)
        return 0;
    if (errno == EFBIG)
        return err_set(err, ERR_LIMIT, "%s%s" IGNORE_FILE_NAME " is over 1 MiB. Shorten it.",
                       folder, slash);
    return err_from_errno(err, "read %s%s" IGNORE_FILE_NAME, folder, slash);
}

int ignore_push_at(struct ignore *ignore, const char *folder, int folder_fd, struct err *err)
{
    OWNED_BUF text = {0};
    if (ignore_read_at(folder, folder_fd, &text, err) < 0)
        return -1;
    return ignore_push(ignore, folder, buf_span(&text), err);
}

void ignore_pop(struct ignore *ignore)
{
    size_t count;
    struct level *levels = levels_of(ignore, &count);
    if (count == 0)
        return;
    level_free(&levels[count - 1]);
    buf_truncate(&ignore->levels, (count - 1) * sizeof(*levels));
}

/* The rest of a path below the level's folder. It is empty for any other. */
static struct span path_within(const struct level *level, struct span path)
{
    size_t length = level->prefix_length;
    bool is_below = span_equal(span_slice(path, 0, length), span_of(level->bytes.data, length));
    return span_slice(path, is_below ? length : SIZE_MAX, SIZE_MAX);
}

bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder)
{
    const char *slash = strrchr(path, '/');
    struct span name = span_of_string(slash ? slash + 1 : path);
    struct span whole = span_of_string(path);
    if (name.length == 0)
        return false;

    size_t level_count;
    const struct level *levels = levels_of(ignore, &level_count);
    while (level_count-- > 0) {
        size_t count;
        const struct rule *rules = rules_of(&levels[level_count], &count);
        struct span within = path_within(&levels[level_count], whole);
        while (within.length > 0 && count-- > 0) {
            const struct rule *rule = &rules[count];
            struct span subject = rule->is_anchored ? within : name;
            if ((rule->needs_folder && !is_folder) ||
                (rule->last_byte && rule->last_byte != name.data[name.length - 1]) ||
                (rule->first_byte && rule->first_byte != subject.data[0]))
                continue;
            if (ignore_pattern_matches(rule->pattern, subject))
                return !rule->is_negated;
        }
    }
    return false;
}

static bool take_any(UNUSED void *context, UNUSED struct span rest)
{
    return true;
}

bool ignore_reaches_below(const struct ignore *ignore, const char *folder)
{
    size_t level_count;
    const struct level *levels = levels_of(ignore, &level_count);
    while (level_count-- > 0) {
        size_t count;
        const struct rule *rules = rules_of(&levels[level_count], &count);
        struct span within = path_within(&levels[level_count], span_of_string(folder));
        while (within.length > 0 && count-- > 0)
            if (rules[count].is_anchored &&
                ignore_pattern_below(rules[count].pattern, within, take_any, NULL))
                return true;
    }
    return false;
}

struct rebasing {
    struct rule rule;
    struct buf *out;
};

static bool write_rule(void *context, struct span pattern)
{
    const struct rebasing *rebasing = context;
    const struct rule *rule = &rebasing->rule;
    if (pattern.length == 0)
        return false;

    /* With "**" in front, no first byte of a name can be taken for a comment or a negation. */
    bool needs_guard = pattern.data[0] == '#' || pattern.data[0] == '!' || pattern.data[0] >= 0x80;
    buf_append_string(rebasing->out, rule->is_negated ? "!" : "");
    buf_append_string(rebasing->out, rule->is_anchored ? "/" : needs_guard ? "**/" : "");
    buf_append_span(rebasing->out, pattern);
    buf_append_string(rebasing->out, rule->needs_folder ? "/" : "");
    /* Reading takes one CR off a line. */
    buf_append_string(rebasing->out, pattern.data[pattern.length - 1] == '\r' ? "\r\n" : "\n");
    return false;
}

void ignore_rebase(struct span text, const char *folder, struct buf *out_text)
{
    struct rebasing rebasing = {.out = out_text};
    for (text = text_skip_bom(text); take_rule(&text, &rebasing.rule);) {
        if (rebasing.rule.is_anchored)
            ignore_pattern_below(rebasing.rule.pattern, span_of_string(folder), write_rule,
                                 &rebasing);
        else
            write_rule(&rebasing, rebasing.rule.pattern);
    }
}
