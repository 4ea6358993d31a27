/* Identifiers that cross between our processes. */
#pragma once

#include <stdbool.h>

#include "runtime/base/macros.h"

/* Fills `out` from the kernel's generator, which can't fail on the kernels that we run on. */
void id_random_bytes(void *out, size_t length);

/* "sb-" and ten characters of [a-z0-9]. It is safe as a file name and as a host name. */
#define SANDBOX_ID_PREFIX "sb-"
#define SANDBOX_ID_LENGTH 13

struct sandbox_id {
    char text[SANDBOX_ID_LENGTH + 1];
};

struct sandbox_id sandbox_id_new(void);
/* Returns -1 unless `text` has exactly that form. */
int sandbox_id_parse(const char *text, struct sandbox_id *out_id);

/* Names one request, so that the place where it takes effect can recognise a repeat. */
struct request_id {
    uint8_t bytes[16];
};

struct request_id request_id_new(void);
bool request_id_equal(const struct request_id *a, const struct request_id *b);
