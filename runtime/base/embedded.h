/* Files that are built into a program. cmake/Embed.cmake makes the tables. */
#pragma once

#include "runtime/base/buf.h"

/* A table ends with a row whose name is NULL. A NUL follows each file's data. */
struct embedded {
    const char *name;
    const uint8_t *start;
    const uint8_t *end;
};

static inline struct span embedded_span(const struct embedded *file)
{
    return span_of(file->start, (size_t)(file->end - file->start));
}

/* The file's data, or a span whose `data` is NULL. */
static inline struct span embedded_find(const struct embedded *table, const char *name)
{
    for (; table->name; table++)
        if (strcmp(table->name, name) == 0)
            return embedded_span(table);
    return span_of(NULL, 0);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `symbol` is being declared
#define EMBEDDED_BLOB(symbol, path)                                                         \
    __asm__(".pushsection .rodata\n.balign 8\n" #symbol ":\n.incbin \"" path "\"\n" #symbol \
            "_end:\n.byte 0\n.popsection");                                                 \
    extern const uint8_t symbol[] __attribute__((visibility("hidden")));                    \
    extern const uint8_t symbol##_end[] __attribute__((visibility("hidden")))
// NOLINTEND(bugprone-macro-parentheses)
