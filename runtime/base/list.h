/* A circular list whose links sit inside its items. The head is a link too. */
#pragma once

#include <stdbool.h>

#include "runtime/base/macros.h"

struct list {
    struct list *previous;
    struct list *next;
};

static inline void list_init(struct list *link)
{
    link->previous = link;
    link->next = link;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline void list_append(struct list *head, struct list *link)
{
    link->previous = head->previous;
    link->next = head;
    head->previous->next = link;
    head->previous = link;
}

/* Safe to repeat, and on a link that was only initialised. */
static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* The first item, or NULL. */
#define list_first(head, type, member) \
    (list_is_empty(head) ? NULL : CONTAINER_OF((head)->next, type, member))

/* Declares `item`. The body may remove that item, but no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` make a declaration
#define list_for_each(type, item, head, member)                                                    \
    for (type *item = NULL, *item##_next = (void *)(head)->next;                                   \
         (void *)item##_next != (const void *)(head) &&                                            \
         (item = CONTAINER_OF(item##_next, type, member), item##_next = (void *)item->member.next, \
         true);)
// NOLINTEND(bugprone-macro-parentheses)
