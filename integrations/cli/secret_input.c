#include "integrations/cli/secret_input.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define INPUT_BYTES_MAX (64 * KIB) /* the gateway has the exact limit */
#define TERMINAL_LINE_BYTES 4096   /* Linux drops the rest of a longer line without a word */

static struct termios saved;

static void restore_and_die(int signal_number)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved);
    raise(signal_number);
}

static int prompt(const char *name, struct buf *out, struct err *err)
{
    if (tcgetattr(STDIN_FILENO, &saved) < 0)
        return err_from_errno(err, "read the terminal's settings");
    static const int signals[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = restore_and_die, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++)
        sigaction(signals[i], &action, NULL);

    struct termios quiet = saved;
    quiet.c_lflag = (quiet.c_lflag & ~(tcflag_t)ECHO) | ECHONL | ICANON;
    if (tcsetattr(STDIN_FILENO, TCSANOW, &quiet) < 0)
        return err_from_errno(err, "turn off the terminal's echo");
    fprintf(stderr, "Value of %s (not shown): ", name);

    char line[TERMINAL_LINE_BYTES];
    ssize_t length = read(STDIN_FILENO, line, sizeof(line));
    int errnum = errno;
    /* This also drops further lines of a paste, which the shell would otherwise run. */
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved);
    errno = errnum;
    if (length < 0)
        return err_from_errno(err, "read the value");
    if ((size_t)length == sizeof(line))
        return err_set(err, ERR_LIMIT, "The value is too long for a terminal. Pipe it in.");
    buf_append(out, line, (size_t)length);
    return 0;
}

static bool drop_last(struct buf *text, uint8_t last)
{
    if (text->length == 0 || text->data[text->length - 1] != last)
        return false;
    buf_truncate(text, text->length - 1);
    return true;
}

int secret_input_read(const char *name, struct buf *out_value, struct err *err)
{
    if (isatty(STDIN_FILENO)) {
        if (prompt(name, out_value, err) < 0)
            return -1;
    } else if (fd_read_all(STDIN_FILENO, INPUT_BYTES_MAX, out_value) < 0) {
        return errno == EFBIG ? err_set(err, ERR_LIMIT, "The value is too long for a secret.")
                              : err_from_errno(err, "read the value from stdin");
    }

    if (drop_last(out_value, '\n'))
        drop_last(out_value, '\r');
    return out_value->failed ? err_no_memory(err) : 0;
}
