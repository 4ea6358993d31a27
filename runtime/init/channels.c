#include "runtime/init/channels.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80

static int duplicate(int fd, int *out_fd)
{
    *out_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *out_fd;
}

int channels_resize(int terminal_fd, uint32_t rows, uint32_t columns)
{
    struct winsize size;
    if (ioctl(terminal_fd, TIOCGWINSZ, &size) < 0)
        return -1;
    size.ws_row = rows ? (unsigned short)rows : size.ws_row;
    size.ws_col = columns ? (unsigned short)columns : size.ws_col;
    return ioctl(terminal_fd, TIOCSWINSZ, &size);
}

static int configure_terminal(int fd, const struct init_start *start)
{
    struct termios modes;
    if (tcgetattr(fd, &modes) < 0)
        return -1;
    modes.c_iflag |= IUTF8;
    if (tcsetattr(fd, TCSANOW, &modes) < 0)
        return -1;
    return channels_resize(fd, start->rows ? start->rows : DEFAULT_ROWS,
                           start->columns ? start->columns : DEFAULT_COLUMNS);
}

static int open_terminal(const struct init_start *start, struct channels *channels, struct err *err)
{
    /* A job could replace /dev/ptmx, but nothing on this path. */
    int master_fd = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    channels->input_fd = master_fd;
    if (master_fd < 0 && errno == ENOSPC)
        return err_set(err, ERR_LIMIT,
                       "No terminal is free. End a command that has one with process_kill, or run "
                       "this one without tty.");
    if (master_fd < 0 || unlockpt(master_fd) < 0)
        return err_from_errno(err, "open a terminal");

    int *job_fds = channels->job_fds;
    job_fds[STDIN_FILENO] = ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (job_fds[STDIN_FILENO] < 0 || configure_terminal(job_fds[STDIN_FILENO], start) < 0 ||
        duplicate(job_fds[STDIN_FILENO], &job_fds[STDOUT_FILENO]) < 0 ||
        duplicate(job_fds[STDIN_FILENO], &job_fds[STDERR_FILENO]) < 0 ||
        duplicate(master_fd, &channels->output_fds[STREAM_OUT]) < 0)
        return err_from_errno(err, "set up a terminal");
    return 0;
}

static int open_pipe(bool job_reads, int *out_init_fd, int *out_job_fd)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *out_init_fd = ends[job_reads ? 1 : 0];
    *out_job_fd = ends[job_reads ? 0 : 1];
    return fcntl(*out_init_fd, F_SETFL, O_NONBLOCK);
}

static int open_pipes(const struct init_start *start, struct channels *channels, struct err *err)
{
    /* Init's own stdin is /dev/null. Given a pipe, some programs would search that, not files. */
    bool has_input = start->input.length > 0 || !(start->flags & INIT_START_CLOSE_INPUT);
    int *job_fds = channels->job_fds;
    if ((has_input ? open_pipe(true, &channels->input_fd, &job_fds[STDIN_FILENO])
                   : duplicate(STDIN_FILENO, &job_fds[STDIN_FILENO])) < 0 ||
        open_pipe(false, &channels->output_fds[STREAM_OUT], &job_fds[STDOUT_FILENO]) < 0 ||
        open_pipe(false, &channels->output_fds[STREAM_ERR], &job_fds[STDERR_FILENO]) < 0)
        return err_from_errno(err, "create pipes for the command");
    return 0;
}

int channels_open(const struct init_start *start, struct channels *out_channels, struct err *err)
{
    *out_channels = (struct channels){-1, {-1, -1}, {-1, -1, -1}};
    return start->flags & INIT_START_TTY ? open_terminal(start, out_channels, err)
                                         : open_pipes(start, out_channels, err);
}

void channels_close(struct channels *channels)
{
    fd_close(&channels->input_fd);
    for (size_t i = 0; i < ARRAY_LENGTH(channels->output_fds); i++)
        fd_close(&channels->output_fds[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(channels->job_fds); i++)
        fd_close(&channels->job_fds[i]);
}
