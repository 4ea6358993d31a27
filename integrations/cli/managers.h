/* The host's package managers: how to ask each for its mirrors, and how to read the answer. */
#pragma once

#include "runtime/json/json.h"

/* A setting whose URLs are mirrors or proxies. */
struct manager_setting {
    const char *key;      /* a pattern; "" is for lines that have no key */
    const char *variable; /* that sets it in a sandbox, or NULL. The key takes a "*"'s place. */
    bool replaces_defaults;
};

/* Each list ends with NULL, or with a row of zeros. */
struct manager {
    const char *name;
    const char *const *programs; /* the first that is installed is asked */
    /* NULL if it has no way to be asked. Then `files` are read as its answer. */
    const char *const *arguments;

    /* What can change its answer, as patterns. "~" is the home, and "@" the program's folder. */
    const char *const *files;
    const char *const *variables;

    const struct manager_setting *settings; /* of two with one variable, the first wins */
    const char *separator;                  /* between the values in a variable */
    /* What it uses out of the box. With these, it needs no asking while its inputs hold no URL. */
    const char *const *defaults;
};

#define MANAGER_COUNT 6
extern const struct manager managers[MANAGER_COUNT];

/* {"allow": [rules], "env": {variables}}, without credentials. NULL if memory ran out. */
json_t *manager_read_answer(const struct manager *manager, struct span answer);
