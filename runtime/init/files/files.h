/*
 * The file tools' work. It runs inside the sandbox, in a process of its own that already has the
 * job's limits, user and working folder, so paths and links resolve as they do for a command.
 */
#pragma once

/* Reads one request from stdin and writes one reply to stdout. Returns the exit code. */
int files_main(void);

/*
 * The same on any descriptors. A transfer's last reply goes to `end_fd`. Returns -1 only if the
 * reply couldn't be written.
 */
int files_serve(int input_fd, int output_fd, int end_fd);
