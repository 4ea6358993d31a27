/* cmocka, with the headers that it needs in front. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define assert_contains(text, part)                      \
    do {                                                 \
        if (!strstr(text, part))                         \
            fail_msg("\"%s\" lacks \"%s\"", text, part); \
    } while (0)

/* For a call that fills `err` when it fails. */
#define assert_ok(call, err)               \
    do {                                   \
        if ((call) < 0)                    \
            fail_msg("%s", (err).message); \
    } while (0)
