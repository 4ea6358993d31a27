/*
 * What all owners draw on, and each one's share of it. The edge and the daemon each count what
 * they hold themselves.
 */
#pragma once

#include "runtime/base/buf.h"

enum budget {
    /* The edge's, in connections. seats.c sets their shares. */
    BUDGET_SEATS,
    BUDGET_LINK_SEATS,
    /* The edge's, in bytes. */
    BUDGET_BODIES,
    BUDGET_FRAGMENTS,  /* websocket messages that are still arriving */
    BUDGET_UNANSWERED, /* messages that are kept until the daemon has answered */
    /* The daemon's, in bytes: partial lines, open messages and unread replies. */
    BUDGET_MESSAGES,
    BUDGET_COUNT
};

/* So much of a budget of bytes is never refused. The caps on connections bound the sum of that. */
#define BUDGET_ASSURED_BYTES (64 * KIB)

void budget_set_share(enum budget budget, size_t share);
/* By all owners. */
size_t budget_used(enum budget budget);

/*
 * One owner's, or NULL without memory. It lasts for good: it takes about 200 bytes, and only the
 * operator or their OIDC issuer makes owners.
 */
struct account *account_of(struct span owner);
size_t account_used(const struct account *account, enum budget budget);

/* What one holder has. Start with `{.account = ..., .budget = ...}`, and end by setting it to 0. */
struct claim {
    struct account *account; /* without one, nothing is counted or refused */
    enum budget budget;
    size_t amount;
};

/* Whether the owner's share, and the whole budget, let it become `amount`. */
bool claim_fits(const struct claim *claim, size_t amount);
/* Whether or not it fits. */
void claim_set(struct claim *claim, size_t amount);
/* Sets it if it fits, and returns whether it does. */
bool claim_try(struct claim *claim, size_t amount);
