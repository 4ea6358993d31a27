#include "runtime/init/files/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "runtime/base/clock.h"

#define MATCH_STEPS_MAX 1000000
#define MATCH_MEMORY_MAX (8 * MIB)
/*
 * PCRE2's limit counts anew at each place where a match could start, so it doesn't bound a long
 * line. The clock is read between stretches of this many places.
 */
#define STRETCH_BYTES 512

struct pattern {
    pcre2_code *code;
    pcre2_match_context *context;
    pcre2_match_data *match;
    pcre2_jit_stack *stack;
};

static int compile(struct pattern *pattern, const struct files_search *search, struct err *err)
{
    uint32_t options = PCRE2_UTF | PCRE2_USE_OFFSET_LIMIT;
    options |= search->literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C;
    options |= search->ignore_case ? PCRE2_CASELESS : 0;

    int problem;
    size_t offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)search->pattern, PCRE2_ZERO_TERMINATED, options,
                                  &problem, &offset, NULL);
    if (pattern->code)
        return 0;

    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(problem, reason, sizeof(reason));
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "pattern is not a valid regular expression: %s, at offset %zu. To search for "
                   "it as plain text, set literal.",
                   reason, offset);
}

int pattern_new(const struct files_search *search, struct pattern **out_pattern, struct err *err)
{
    if (strchr(search->pattern, '\n'))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "pattern holds a newline, but each line is searched alone. Search for one "
                       "of its lines, and set context to see the others.");

    OWNED_PATTERN *pattern = calloc(1, sizeof(*pattern));
    if (!pattern)
        return err_no_memory(err);
    if (compile(pattern, search, err) < 0)
        return -1;
    pattern->context = pcre2_match_context_create(NULL);
    pattern->match = pcre2_match_data_create(1, NULL);
    if (!pattern->context || !pattern->match)
        return err_no_memory(err);
    pcre2_set_match_limit(pattern->context, MATCH_STEPS_MAX);
    pcre2_set_heap_limit(pattern->context, MATCH_MEMORY_MAX / KIB);

    /* Where the JIT is refused, the interpreter does the same work. */
    if (pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0) {
        pattern->stack = pcre2_jit_stack_create(32 * KIB, MATCH_MEMORY_MAX, NULL);
        pcre2_jit_stack_assign(pattern->context, NULL, pattern->stack);
    }
    *out_pattern = TAKE(pattern);
    return 0;
}

void pattern_free(struct pattern **pattern)
{
    if (!*pattern)
        return;
    pcre2_jit_stack_free((*pattern)->stack);
    pcre2_match_data_free((*pattern)->match);
    pcre2_match_context_free((*pattern)->context);
    pcre2_code_free((*pattern)->code);
    free(TAKE(*pattern));
}

enum pattern_outcome pattern_find(struct pattern *pattern, const struct pattern_subject *subject,
                                  int64_t deadline_ms, size_t *out_offset)
{
    struct span text = subject->text;
    uint32_t options = PCRE2_NO_UTF_CHECK | (subject->starts_line ? 0 : PCRE2_NOTBOL) |
                       (subject->ends_line ? 0 : PCRE2_NOTEOL);

    /* A later piece begins with text that was searched before, and is only there to be seen. */
    size_t start = subject->starts_line ? 0 : MIN(STRETCH_BYTES, text.length);
    for (;;) {
        start += text_cut_head(span_slice(text, start, 3));
        size_t end = MIN(start + STRETCH_BYTES, text.length);
        pcre2_set_offset_limit(pattern->context, end < text.length ? end : PCRE2_UNSET);
        int result = pcre2_match(pattern->code, text.data, text.length, start, options,
                                 pattern->match, pattern->context);
        if (result >= 0) {
            *out_offset = MIN(pcre2_get_ovector_pointer(pattern->match)[0], text.length);
            return PATTERN_FOUND;
        }
        if (result != PCRE2_ERROR_NOMATCH)
            return PATTERN_TOO_COSTLY;
        if (end == text.length)
            return PATTERN_ABSENT;
        if (clock_monotonic_ms() >= deadline_ms)
            return PATTERN_LATE;
        start = end;
    }
}
