/* The operator's log: one line on stderr for each event. */
#pragma once

#include "runtime/base/macros.h"

/* Adds the time and the program's name. Control characters are shown as text. */
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);

/* Logs that, and ends the process, which whoever started it can survive: see architecture.md. */
_Noreturn void out_of_memory(void);
