/* A search's regular expression, with bounds on the time and memory that one line may take. */
#pragma once

#include "runtime/init/files/protocol.h"

struct pattern;

int pattern_new(const struct files_search *search, struct pattern **out_pattern, struct err *err);
void pattern_free(struct pattern **pattern);
#define OWNED_PATTERN CLEANUP(pattern_free) struct pattern

/* A line, or a piece of a long one. It must be valid UTF-8. */
struct pattern_subject {
    struct span text;
    bool starts_line;
    bool ends_line;
};

enum pattern_outcome {
    PATTERN_ABSENT,
    PATTERN_FOUND,
    PATTERN_TOO_COSTLY,
    PATTERN_LATE,
};

enum pattern_outcome pattern_find(struct pattern *pattern, const struct pattern_subject *subject,
                                  int64_t deadline_ms, size_t *out_offset);
