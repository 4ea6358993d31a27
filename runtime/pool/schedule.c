/*
 * Shares the builders and the memory between the kinds. Each place in the pool has a rank: its
 * tier, then how recently its kind was used. The empty place of the highest rank is filled first,
 * and may take the memory of lower ones.
 */
#include "runtime/pool/forecast.h"

/* A forecast changes with the time alone, but slowly. */
#define REVIEW_MS MINUTE_MS
/* For how long a sandbox outlasts the demand that it was built for. */
#define LINGER_MS (5 * MINUTE_MS)
/*
 * For how long a kind that had to give way takes from no other of its tier. Two that take turns
 * would otherwise evict each other before each claim.
 */
#define YIELD_MS (5 * MINUTE_MS)

enum tier {
    TIER_SURPLUS,
    TIER_TARGET,
    TIER_MIN
};

struct rank {
    enum tier tier;
    int64_t used_ms;
};

static uint32_t held(const struct stock *stock)
{
    return stock->ready + stock->building;
}

/* Places count from 1. */
static struct rank rank_of(const struct stock *stock, uint32_t place)
{
    enum tier tier = TIER_SURPLUS;
    if (place <= stock->target)
        tier = place <= stock->min ? TIER_MIN : TIER_TARGET;
    return (struct rank){tier, stock->forecast->used_ms};
}

static bool is_below(struct rank a, struct rank b)
{
    return a.tier != b.tier ? a.tier < b.tier : a.used_ms < b.used_ms;
}

static void set_target(struct stock *stock, uint32_t builders, int64_t now_ms)
{
    struct forecast *forecast = stock->forecast;
    forecast_advance(forecast, now_ms);
    forecast->builders = builders;
    stock->target = stock->max;
    if (stock->min < stock->max) {
        uint32_t demand = forecast_demand(forecast, stock->max);
        stock->target = MIN(MAX(MAX(demand, forecast->intent), stock->min), stock->max);
    }
    if (stock->target >= forecast->peak || now_ms >= forecast->peak_until_ms) {
        forecast->peak = stock->target;
        forecast->peak_until_ms = now_ms + LINGER_MS;
    }
}

static bool wants_build(const struct stock *stock, int64_t now_ms)
{
    const struct forecast *forecast = stock->forecast;
    if (forecast->failures > 0 && (now_ms < forecast->retry_ms || stock->building > 0))
        return false;
    return held(stock) < stock->target;
}

/* The stock whose last ready sandbox has the lowest rank, or `count` if none has any. */
static size_t find_lowest(struct stock *const *stocks, size_t count)
{
    size_t lowest = count;
    for (size_t i = 0; i < count; i++) {
        if (stocks[i]->ready == 0 || stocks[i]->memory_bytes == 0)
            continue;
        if (lowest == count || is_below(rank_of(stocks[i], held(stocks[i])),
                                        rank_of(stocks[lowest], held(stocks[lowest]))))
            lowest = i;
    }
    return lowest;
}

/* The memory that the next place of `taker` may take from others. */
static uint64_t memory_below(struct stock *const *stocks, size_t count, const struct stock *taker,
                             int64_t now_ms)
{
    struct rank rank = rank_of(taker, held(taker) + 1);
    /* Or two kinds that are used in turn would each evict the other just before its claim. */
    if (now_ms < taker->forecast->yields_until_ms)
        rank.used_ms = INT64_MIN;

    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const struct stock *stock = stocks[i];
        for (uint32_t place = held(stock);
             place > stock->building && is_below(rank_of(stock, place), rank); place--)
            bytes += stock->memory_bytes;
    }
    return bytes;
}

/* The stock whose next place has the highest rank of those that can be filled, or `count`. */
static size_t find_highest(struct stock *const *stocks, size_t count, uint64_t free_bytes,
                           int64_t now_ms)
{
    size_t highest = count;
    for (size_t i = 0; i < count; i++) {
        const struct stock *stock = stocks[i];
        if (!wants_build(stock, now_ms))
            continue;
        if (highest < count && !is_below(rank_of(stocks[highest], held(stocks[highest]) + 1),
                                         rank_of(stock, held(stock) + 1)))
            continue;
        if (stock->memory_bytes <= free_bytes ||
            stock->memory_bytes - free_bytes <= memory_below(stocks, count, stock, now_ms))
            highest = i;
    }
    return highest;
}

static struct decision give_way(struct stock *const *stocks, size_t index, int64_t now_ms)
{
    if (held(stocks[index]) <= stocks[index]->target)
        stocks[index]->forecast->yields_until_ms = now_ms + YIELD_MS;
    return (struct decision){.action = DECISION_EVICT, .stock = index};
}

static struct decision wait_for_change(struct stock *const *stocks, size_t count, int64_t now_ms)
{
    int64_t until_ms = now_ms + REVIEW_MS;
    for (size_t i = 0; i < count; i++) {
        if (stocks[i]->forecast->retry_ms > now_ms)
            until_ms = MIN(until_ms, stocks[i]->forecast->retry_ms);
    }
    return (struct decision){.action = DECISION_WAIT, .until_ms = until_ms};
}

struct decision schedule_next(struct stock *const *stocks, size_t count,
                              const struct schedule_limits *limits, int64_t now_ms)
{
    uint64_t used_bytes = 0;
    uint32_t building = 0;
    for (size_t i = 0; i < count; i++) {
        set_target(stocks[i], limits->building, now_ms);
        used_bytes += held(stocks[i]) * stocks[i]->memory_bytes;
        building += stocks[i]->building;
    }

    for (size_t i = 0; i < count; i++) {
        if (stocks[i]->ready > MIN(stocks[i]->forecast->peak, stocks[i]->max))
            return (struct decision){.action = DECISION_EVICT, .stock = i};
    }
    if (used_bytes > limits->memory_bytes) {
        size_t lowest = find_lowest(stocks, count);
        if (lowest < count)
            return give_way(stocks, lowest, now_ms);
    } else if (building < limits->building) {
        uint64_t free_bytes = limits->memory_bytes - used_bytes;
        size_t highest = find_highest(stocks, count, free_bytes, now_ms);
        if (highest < count && stocks[highest]->memory_bytes <= free_bytes)
            return (struct decision){.action = DECISION_BUILD, .stock = highest};
        if (highest < count)
            return give_way(stocks, find_lowest(stocks, count), now_ms);
    }
    return wait_for_change(stocks, count, now_ms);
}
