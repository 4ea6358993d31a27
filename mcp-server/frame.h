/* The frames of the streams "process" and "file", which docs/local-socket.md describes. */
#pragma once

#include "runtime/base/macros.h"

/* u8 type | u32 length | content, in the encoding of runtime/base/wire.h */
#define FRAME_HEADER_BYTES 5
#define FRAME_MAX_BYTES MIB

enum frame_type {
    FRAME_INPUT = 0,  /* or an upload's bytes. An empty one ends them. */
    FRAME_STDOUT = 1, /* or a download's bytes */
    FRAME_STDERR = 2,
    FRAME_RESIZE = 3,
    FRAME_SIGNAL = 4,
    FRAME_END = 5,
};
