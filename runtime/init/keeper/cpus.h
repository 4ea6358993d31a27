/*
 * Which CPUs a job may use. A cgroup's quota limits its time, but programs size their worker pools
 * by the affinity mask.
 */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* `count` of the `allowed` CPUs, from `first` on and round to the start. */
cpu_set_t cpus_choose(const cpu_set_t *allowed, unsigned first, uint32_t count);

/*
 * Narrows the caller's mask to `count` CPUs. They start with the one that it runs on, which the
 * scheduler chose for being idle. Returns whether it did; `out_all` is then the mask as it was.
 */
bool cpus_narrow(uint32_t count, cpu_set_t *out_all);
