/* For tests that run on fibers. They assert afterwards, since cmocka can't jump out of one. */
#pragma once

#include "runtime/loop/fiber.h"
#include "tests/unit/unit.h"

static inline struct fiber *start(fiber_main *function, void *context)
{
    struct fiber *fiber = NULL;
    struct err err;
    assert_ok(fiber_start(function, context, &fiber, &err), err);
    return fiber;
}

/* Lets libuv free the handles that were closed. */
static inline void settle_loop(void)
{
    for (int i = 0; i < 2; i++)
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}
