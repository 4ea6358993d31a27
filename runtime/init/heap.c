#include "runtime/init/heap.h"

#include <malloc.h>
#include <stdbool.h>

#include "runtime/pid1/events.h"

#define LARGE_FRAME_BYTES (32 * KIB)
/* Left to itself, malloc raises its limits after the first large block, and for good. */
#define LEAN_BYTES (128 * KIB)
#define AMPLE_BYTES (2 * MIB)
#define QUIET_MS 100

static struct timer quiet;
static bool is_ample;

static void set_limits(int bytes)
{
    mallopt(M_MMAP_THRESHOLD, bytes);
    mallopt(M_TRIM_THRESHOLD, bytes);
}

static void on_quiet(UNUSED struct timer *timer)
{
    heap_shrink();
}

void heap_open(void)
{
    set_limits(LEAN_BYTES);
    timer_init(&quiet, on_quiet);
}

void heap_note_frame(size_t bytes)
{
    if (bytes < LARGE_FRAME_BYTES)
        return;
    if (!is_ample)
        set_limits(AMPLE_BYTES);
    is_ample = true;
    timer_start(&quiet, QUIET_MS);
}

void heap_shrink(void)
{
    if (!is_ample)
        return;
    is_ample = false;
    set_limits(LEAN_BYTES);
    heap_trim();
}

void heap_trim(void)
{
    malloc_trim(0);
}
