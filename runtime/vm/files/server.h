/*
 * The file server: it shows a guest the sandbox's files, which stay on the host.
 *
 * It speaks the kernel's FUSE protocol (linux/fuse.h) on a byte stream, one request at a time, and
 * distrusts all of it. It has no descriptors that a path couldn't bring back, but for files that
 * are deleted, or that others have moved. Their content is saved. So its state can be saved with
 * the guest's memory, and loaded over a copy of the files.
 *
 * Its process is chrooted to those files, as their root, and has no /proc.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* No request or reply is longer. */
#define FILE_SERVER_DATA_MAX (256 * KIB)
#define FILE_SERVER_MESSAGE_MAX (FILE_SERVER_DATA_MAX + 4 * KIB)
/* The guest mounts it with these, and `fd=`. */
#define FILE_SERVER_MOUNT_OPTIONS \
    "rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions,max_read=262144"

struct file_server;

/* Takes `root_fd`. Its overlays must be mounted by now. */
int file_server_new(int root_fd, struct file_server **out_server, struct err *err);
void file_server_free(struct file_server *server);

/*
 * Serves one whole request, and appends its reply. FUSE_FORGET, FUSE_BATCH_FORGET and
 * FUSE_INTERRUPT get none, nor does a FUSE_RELEASE whose `unique` is 0. Every other gets exactly
 * one. Returns -1 only if it is no request at all, or if `out_reply` can't grow.
 *
 * FUSE_IOCTL is always ENOTTY and FUSE_RELEASEDIR does nothing, so neither has to be sent.
 */
int file_server_answer(struct file_server *server, struct span request, struct buf *out_reply);

/* These write and read from `offset` on. The second distrusts the state, and its `length`. */
int file_server_save(struct file_server *server, int fd, uint64_t offset, uint64_t *out_length,
                     struct err *err);
/*
 * For a new server, whose volumes are mounted. ERR_CONFLICT if the state is damaged, or of a later
 * version. After a failure, the server can only be freed.
 */
int file_server_load(struct file_server *server, int fd, uint64_t offset, uint64_t length,
                     struct err *err);
