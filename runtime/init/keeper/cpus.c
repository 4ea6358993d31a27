#include "runtime/init/keeper/cpus.h"

cpu_set_t cpus_choose(const cpu_set_t *allowed, unsigned first, uint32_t count)
{
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    for (unsigned i = 0; i < CPU_SETSIZE && count > 0; i++) {
        unsigned cpu = (first + i) % CPU_SETSIZE;
        if (CPU_ISSET(cpu, allowed)) {
            CPU_SET(cpu, &chosen);
            count--;
        }
    }
    return chosen;
}

bool cpus_narrow(uint32_t count, cpu_set_t *out_all)
{
    unsigned current;
    if (count == 0 || sched_getaffinity(0, sizeof(*out_all), out_all) < 0 ||
        count >= (uint32_t)CPU_COUNT(out_all) || getcpu(&current, NULL) < 0)
        return false;

    cpu_set_t chosen = cpus_choose(out_all, current, count);
    return sched_setaffinity(0, sizeof(chosen), &chosen) == 0;
}
