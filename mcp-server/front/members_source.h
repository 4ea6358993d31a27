/* What members.c learns from. Each source has a thread, since resolvers and libcurl block. */
#pragma once

#include "mcp-server/front/members.h"

struct source;

/* From the source's thread. `members` holds all of its own, and `trouble` may be NULL. */
void source_report(struct source *source, struct span members, const char *trouble);
/* The same, for one that can't tell: what it last gave stands. */
void source_fail(struct source *source, const char *trouble);

/* Each `_open` is given its member of "cluster". Each `_follow` is a thread's whole life. */

int listed_open(const json_t *runners, struct err *err);
void listed_follow(struct source *source);

int kubernetes_open(const json_t *given, struct err *err);
void kubernetes_follow(struct source *source);

/* Sources keep their members in a buffer, end to end. Each is zeroed first, so bytes compare. */
static inline size_t members_count(const struct buf *members)
{
    return members->length / sizeof(struct member);
}

static inline struct member *members_at(const struct buf *members, size_t index)
{
    return (struct member *)(void *)members->data + index;
}

static inline struct member *members_find(const struct buf *members, const char *name)
{
    for (size_t i = 0; i < members_count(members); i++)
        if (strcmp(members_at(members, i)->name, name) == 0)
            return members_at(members, i);
    return NULL;
}
