#include "runtime/base/clock.h"
#include "runtime/vm/channels.h"
#include "runtime/vm/guest/guest.h"

#define US_PER_SECOND 1000000

static bool is_paused;

struct order {
    struct wire wire;
    uint64_t result;
};

static int set_clock(int64_t time_us, struct err *err)
{
    struct timespec time = {time_us / US_PER_SECOND, time_us % US_PER_SECOND * 1000};
    return clock_settime(CLOCK_REALTIME, &time) < 0 ? err_from_errno(err, "set the clock") : 0;
}

/* The host's time has aged on its way here, so it is only ever a reason to go forward. */
static int catch_up(struct order *order, struct err *err)
{
    int64_t time_us = (int64_t)wire_get_u64(&order->wire);
    return time_us > clock_read_us(CLOCK_REALTIME) ? set_clock(time_us, err) : 0;
}

static int obey_clock(struct order *order, struct err *err)
{
    int64_t ahead_us = (int64_t)wire_get_u64(&order->wire);
    if ((ahead_us > 0 && set_clock(clock_read_us(CLOCK_REALTIME) - ahead_us, err) < 0) ||
        catch_up(order, err) < 0)
        return -1;
    order->result = (uint64_t)clock_read_us(CLOCK_REALTIME);
    return 0;
}

static int obey_hold(struct order *order, struct err *err)
{
    if (limits_freeze(true, err) < 0 || mount_flush(err) < 0 ||
        limits_measure_memory(&order->result, err) < 0)
        return -1;
    mount_set_held(true);
    return 0;
}

static int obey_go_on(struct order *order, struct err *err)
{
    link_uncork(false);
    mount_set_held(false);
    int result = catch_up(order, err);
    return limits_freeze(is_paused, err) ?: result;
}

/* No job runs before it has what makes it differ from the other copies. */
static int obey_wake(struct order *order, struct err *err)
{
    link_uncork(true);
    mount_set_held(false);
    channels_drop_all();
    resolver_doubt_all();

    int64_t time_us = (int64_t)wire_get_u64(&order->wire);
    const char *name = wire_get_string(&order->wire);
    struct span entropy = wire_get_bytes(&order->wire);
    struct vm_limits limits = vm_limits_get(&order->wire);
    if (set_clock(time_us, err) < 0 || boot_reseed(entropy, err) < 0 ||
        inside_rename(name, err) < 0 || limits_set(&limits, err) < 0)
        return -1;
    is_paused = false;
    return limits_freeze(false, err);
}

static int obey_limit(struct order *order, struct err *err)
{
    struct vm_limits limits = vm_limits_get(&order->wire);
    return limits_set(&limits, err);
}

static int obey_freeze(struct order *order, struct err *err)
{
    is_paused = wire_get_u8(&order->wire);
    return limits_freeze(is_paused, err);
}

static int obey_flush(UNUSED struct order *order, struct err *err)
{
    return mount_flush(err);
}

static int obey_memory(struct order *order, struct err *err)
{
    return limits_measure_memory(&order->result, err);
}

static const struct {
    enum link_type type;
    int (*obey)(struct order *order, struct err *err);
} orders[] = {
    {LINK_HOLD, obey_hold},     {LINK_GO_ON, obey_go_on},   {LINK_WAKE, obey_wake},
    {LINK_LIMIT, obey_limit},   {LINK_FREEZE, obey_freeze}, {LINK_FLUSH, obey_flush},
    {LINK_MEMORY, obey_memory}, {LINK_CLOCK, obey_clock},
};

static int dispatch(uint8_t type, struct order *order, struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(orders); i++)
        if (orders[i].type == type)
            return orders[i].obey(order, err);
    return err_set(err, ERR_UNSUPPORTED, GUEST_IS_OLDER);
}

void orders_obey(const struct init_frame *frame)
{
    struct order order = {.wire = wire_of(frame->payload)};
    struct err err;
    OWNED_BUF answer = {0};
    bool is_done = dispatch(frame->type, &order, &err) == 0;
    if (is_done)
        wire_put_u64(&answer, order.result);
    else
        wire_put_err(&answer, &err);
    link_send_buf(is_done ? LINK_DONE : LINK_FAILED, frame->tag, &answer);
    if (is_done && frame->type == LINK_HOLD)
        link_cork();
}
