/* A stretch of a file. */
#pragma once

#include <stdint.h>

struct extent {
    uint64_t offset;
    uint64_t length;
};
