#include "mcp-server/budget.h"

#include "runtime/base/list.h"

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
    /* More than local_mcp.c lets one connection have open, which is therefore only slowed. */
    [BUDGET_MESSAGES] = {.max = SIZE_MAX, .share = 192 * MIB, .assured = BUDGET_ASSURED_BYTES},
};

struct account {
    struct list link;
    size_t used[BUDGET_COUNT];
    size_t owner_length;
    uint8_t owner[];
};

static struct list accounts = {&accounts, &accounts};

void budget_set_share(enum budget budget, size_t share)
{
    budgets[budget].share = share;
}

size_t budget_used(enum budget budget)
{
    return budgets[budget].used;
}

struct account *account_of(struct span owner)
{
    list_for_each(struct account, account, &accounts, link)
        if (span_equal(owner, span_of(account->owner, account->owner_length)))
            return account;

    struct account *account = calloc(1, sizeof(*account) + owner.length);
    if (!account)
        return NULL;
    account->owner_length = owner.length;
    if (owner.length > 0)
        memcpy(account->owner, owner.data, owner.length);
    list_append(&accounts, &account->link);
    return account;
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
