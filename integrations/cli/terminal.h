/* The user's terminal, while a command in a sandbox has the use of it. */
#pragma once

#include <stdbool.h>
#include <sys/ioctl.h>
#include <termios.h>

struct terminal {
    bool is_raw;
    struct termios saved;
};

/* Passes keys on as they are, Ctrl-C too. Does nothing if stdin is no terminal. */
void terminal_make_raw(struct terminal *terminal);
/* Safe to repeat, and on a zeroed one. */
void terminal_restore(struct terminal *terminal);

/* 24 by 80 if there is no terminal. */
struct winsize terminal_size(void);
