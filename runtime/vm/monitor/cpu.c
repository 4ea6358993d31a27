#include "runtime/vm/monitor/cpu.h"

#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BRAND_LEAF 0x80000002U
#define MEASURE_US 20000
#define SAMPLES 8

/* The launcher starts no VM elsewhere. */
#ifdef __x86_64__
#include <cpuid.h>
#define read_counter() __builtin_ia32_rdtsc()
#else
#define __get_cpuid_count(leaf, subleaf, a, b, c, d) (void)(leaf), (void)(subleaf)
#define read_counter() 0
#endif

struct registers {
    unsigned a, b, c, d;
};

static struct registers identify(unsigned leaf)
{
    struct registers out = {0};
    __get_cpuid_count(leaf, 0, &out.a, &out.b, &out.c, &out.d);
    return out;
}

void cpu_describe(bool has_kvm, char *out, size_t size)
{
    struct registers brand[] = {
        identify(BRAND_LEAF), identify(BRAND_LEAF + 1), identify(BRAND_LEAF + 2), {0}};
    const char *name = (const char *)brand;
    name += strspn(name, " ");
    int length = (int)strlen(name);
    while (length > 0 && name[length - 1] == ' ')
        length--;

    struct registers basic = identify(1);
    struct registers extended = identify(7);
    if (has_kvm)
        snprintf(out, size, "%.*s under KVM, model %x, features %x-%x-%x-%x-%x", length, name,
                 basic.a, basic.c, basic.d, extended.b, extended.c, extended.d);
    else
        snprintf(out, size, "%.*s under emulation", length, name);
}

struct moment {
    int64_t time_ns;
    uint64_t ticks;
};

/* Of several, the one that was interrupted least. */
static struct moment take_moment(void)
{
    struct moment best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (int i = 0; i < SAMPLES; i++) {
        struct timespec now;
        uint64_t before = read_counter();
        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t width = read_counter() - before;
        if (width < narrowest)
            best = (struct moment){now.tv_sec * 1000000000 + now.tv_nsec, before + width / 2};
        narrowest = MIN(narrowest, width);
    }
    return best;
}

unsigned cpu_measure_khz(void)
{
    struct moment start = take_moment();
    usleep(MEASURE_US);
    struct moment end = take_moment();
    return (unsigned)((double)(end.ticks - start.ticks) * 1e6 /
                      (double)(end.time_ns - start.time_ns));
}
