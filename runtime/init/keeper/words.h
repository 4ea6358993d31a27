/* A list of strings as exec takes it: arguments, or an environment. */
#pragma once

#include "runtime/base/buf.h"

/* A zeroed list is empty. It holds copies. As with a buf, `failed` is checked once, at the end. */
struct words {
    char **items; /* a NULL follows them, unless there are none */
    size_t count;
    size_t capacity;
    bool failed;
};

void words_free(struct words *words);
void words_add(struct words *words, const char *word);

/* For lists of NAME=value. */

/* The value, or NULL. */
const char *words_get(const struct words *words, const char *name);
/* These replace a variable of the same name. */
void words_put(struct words *words, const char *variable);
void words_set(struct words *words, const char *name, const char *value);
/* This doesn't. */
void words_set_default(struct words *words, const char *name, const char *value);
