#include "runtime/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"

void log_line(const char *format, ...)
{
    char message[2 * ERR_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    OWNED_BUF line = {0};
    buf_printf(&line, "%s %s: ", clock_format(clock_wall_ms()).text, program_invocation_short_name);
    text_append_printable(&line, span_of_string(message));
    buf_append_byte(&line, '\n');
    if (!line.failed)
        fd_write_all(STDERR_FILENO, buf_span(&line));
}

void out_of_memory(void)
{
    char line[256];
    snprintf(line, sizeof(line),
             "%s %s: Out of memory, so this process ends. Free some, or raise its limit.\n",
             clock_format(clock_wall_ms()).text, program_invocation_short_name);
    fd_write_all(STDERR_FILENO, span_of_string(line));
    _exit(EXIT_FAILURE);
}
