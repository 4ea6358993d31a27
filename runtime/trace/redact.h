/* Makes an event fit to keep: without secrets or tokens, and of a bounded size. */
#pragma once

#include "runtime/base/mask.h"
#include "runtime/json/json.h"

/* A token's prefix and digits are shorter than this. */
#define REDACT_TOKEN_BYTES 64

/* Hides whatever looks like a token, a link's or a JWT, but for its start. Returns if there was
 * any. */
bool redact_tokens(uint8_t *data, size_t length);

/* Adds a value, and the forms that it has inside base64. */
void redact_learn(struct mask *mask, struct span value);

struct redaction {
    const struct mask *mask;
    size_t member_bytes; /* about the most that each member takes as JSON */
    const char *large;   /* optional: the member that gets `large_bytes` instead */
    size_t large_bytes;
    /* Optional: the member whose strings were cut before, maybe through a secret or a token. */
    const char *excerpts;
};

/*
 * A new object. If anything is hidden it gains "masked": true. If anything is cut it gains "cut",
 * with the whole length of each such string or list by its path: {"arguments.content": 5000000}.
 */
json_t *redact_members(json_t *members, const struct redaction *redaction);
