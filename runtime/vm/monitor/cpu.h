/* The host's CPU, as far as a guest depends on it. */
#pragma once

#include <stdbool.h>

#include "runtime/base/macros.h"

/* Its name, and how guests run on it. Under KVM they use its features, so those are told apart. */
void cpu_describe(bool has_kvm, char *out, size_t size);

/* The rate of its time stamp counter. It takes a moment. */
unsigned cpu_measure_khz(void);
