/* Small macros that every file uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN and MAX */

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)

#define PRINTF_LIKE(format_index, first) __attribute__((format(printf, format_index, first)))
#define UNUSED __attribute__((unused))

/* Calls `function(&variable)` when the variable leaves its scope. */
#define CLEANUP(function) __attribute__((cleanup(function), unused))

/* For qsort() and bsearch(). */
static inline int compare_u64(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static inline void owned_free(void *variable)
{
    free(*(void **)variable);
}

/* A heap pointer that is freed when it leaves its scope: `OWNED char *name = strdup(...)`. */
#define OWNED CLEANUP(owned_free)

/* Moves a pointer out of a variable that would otherwise free it. */
#define TAKE(variable)                      \
    ({                                      \
        typeof(variable) taken_ = variable; \
        (variable) = NULL;                  \
        taken_;                             \
    })
