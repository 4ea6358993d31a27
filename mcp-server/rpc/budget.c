#include "mcp-server/rpc/budget.h"

#include <search.h>

/* An owner's share holds three of the largest messages. */
#define EDGE_BYTES .max = 256 * MIB, .share = 96 * MIB, .assured = BUDGET_ASSURED_BYTES

static struct {
    size_t max;
    size_t share;
    size_t assured; /* for each claim */
    size_t used;
} budgets[BUDGET_COUNT] = {
    [BUDGET_SEATS] = {.max = SIZE_MAX},
    [BUDGET_LINK_SEATS] = {.max = SIZE_MAX},
    [BUDGET_BODIES] = {EDGE_BYTES},
    [BUDGET_FRAGMENTS] = {EDGE_BYTES},
    [BUDGET_UNANSWERED] = {EDGE_BYTES},
    /* More than rpc/mcp_lines.c lets one connection have open, which is therefore only slowed. */
    [BUDGET_MESSAGES] = {.max = SIZE_MAX, .share = 192 * MIB, .assured = BUDGET_ASSURED_BYTES},
};

struct account {
    struct span owner;
    size_t used[BUDGET_COUNT];
    uint8_t owner_bytes[];
};

static void *accounts;

void budget_set_share(enum budget budget, size_t share)
{
    budgets[budget].share = share;
}

size_t budget_used(enum budget budget)
{
    return budgets[budget].used;
}

static int compare(const void *a, const void *b)
{
    struct span one = ((const struct account *)a)->owner;
    struct span other = ((const struct account *)b)->owner;
    if (one.length != other.length)
        return one.length < other.length ? -1 : 1;
    return one.length > 0 ? memcmp(one.data, other.data, one.length) : 0;
}

struct account *account_of(struct span owner)
{
    struct account **found = tfind(&(struct account){.owner = owner}, &accounts, compare);
    if (found)
        return *found;

    OWNED struct account *account = calloc(1, sizeof(*account) + owner.length);
    if (!account)
        return NULL;
    if (owner.length > 0)
        memcpy(account->owner_bytes, owner.data, owner.length);
    account->owner = span_of(account->owner_bytes, owner.length);
    return tsearch(account, &accounts, compare) ? TAKE(account) : NULL;
}

size_t account_used(const struct account *account, enum budget budget)
{
    return account->used[budget];
}

bool claim_fits(const struct claim *claim, size_t amount)
{
    enum budget budget = claim->budget;
    if (!claim->account || amount <= MAX(claim->amount, budgets[budget].assured))
        return true;
    size_t more = amount - claim->amount;
    return claim->account->used[budget] + more <= budgets[budget].share &&
           budgets[budget].used + more <= budgets[budget].max;
}

void claim_set(struct claim *claim, size_t amount)
{
    if (!claim->account)
        return;
    claim->account->used[claim->budget] += amount - claim->amount;
    budgets[claim->budget].used += amount - claim->amount;
    claim->amount = amount;
}

bool claim_try(struct claim *claim, size_t amount)
{
    bool fits = claim_fits(claim, amount);
    if (fits)
        claim_set(claim, amount);
    return fits;
}
