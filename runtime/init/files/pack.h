/* A folder as a tar, which needs no program of the image. */
#pragma once

#include "runtime/init/files/outflow.h"
#include "runtime/init/files/protocol.h"

/*
 * Sends the folder under the name `top`. It follows no link, and counts as skipped what is neither
 * a file, a folder nor a link. A file that changes meanwhile keeps the size that it first had.
 */
int pack_folder(struct outflow *outflow, int folder_fd, const char *top,
                struct files_transfer_reply *out_reply, struct err *err);
