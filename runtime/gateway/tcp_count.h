/* Apart from the rest, since the kernel's header that this needs clashes with libc's. */
#pragma once

#include <stdint.h>

/* How many bytes have been written to a TCP socket, by whatever call. 0 if it isn't one. */
int64_t tcp_count_written(int fd);
