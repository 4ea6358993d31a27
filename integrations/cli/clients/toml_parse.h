/* A TOML text: its values, and where each header and each pair stands. */
#pragma once

#include "runtime/json/json.h"

enum toml_kind {
    TOML_HEADER,
    TOML_PAIR,       /* on lines of its own */
    TOML_INNER_PAIR, /* between braces */
};

struct toml_item {
    enum toml_kind kind;
    json_t *path;      /* its keys from the top, with a null for each array on the way */
    size_t base_count; /* how many of a pair's keys come from its header or its braces */
    size_t start;
    size_t value_start;
    size_t value_end;
    size_t end;          /* after its line's ending. Not for an inner pair. */
    size_t comma_before; /* these two only for an inner pair; 0 if there is none */
    size_t comma_after;
};

struct toml {
    json_t *root;            /* as `struct format` describes it */
    struct toml_item *items; /* in the order of their ends */
    size_t count;
};

void toml_free(struct toml *toml);
#define OWNED_TOML CLEANUP(toml_free) struct toml

/* Start with a zeroed `toml`, and free it even on failure. */
int toml_parse(struct toml *toml, struct span text, struct err *err);
