/* The one loop device of a file. */
#pragma once

#include "runtime/base/err.h"

/* The device detaches itself once `fd` is closed and nothing has it mounted. */
struct loop_device {
    int fd;
    char path[32];
};

void loop_device_close(struct loop_device *device);
#define OWNED_LOOP_DEVICE CLEANUP(loop_device_close) struct loop_device

/* ERR_UNSUPPORTED, with the fix, if this host gives no loop devices. */
int loop_device_probe(struct err *err);

/* Opens the device that has the file attached, and attaches it to a free one if none has. */
int loop_device_open(int dir_fd, const char *name, struct loop_device *out_device, struct err *err);

/* Makes the device as large as its file now is. */
int loop_device_resize(const struct loop_device *device, struct err *err);
