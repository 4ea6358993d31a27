/* Inside paddock-vm. */
#pragma once

#include <sys/types.h>

#include "runtime/vm/extent.h"
#include "runtime/vm/link.h"
#include "runtime/vm/protocol.h"

/* control.c: the daemon's two sockets. */

int control_listen(struct err *err);
/* Serves the requests that have come. They turn the loop as they wait, so no callback may. */
void control_serve(void);

/* machine.c: the requests that start and save a guest. */

bool machine_has_guest(void);
struct vm_shape machine_shape(void);
int machine_boot(const struct vm_shape *shape, int image_fd, struct err *err);
int machine_load(const char *name, const struct vm_limits *limits, int image_fd, struct err *err);
int machine_limit(const struct vm_limits *limits, struct err *err);
/* Whether or not it fails, machine_go_on() must follow. */
int machine_save(int image_fd, struct err *err);
void machine_go_on(void);

/* guest.c: our end of the link. */

/* Takes `link_fd`. */
int guest_connect(int link_fd, struct err *err);
void guest_disconnect(void);
/* One turn of the loop. */
void guest_turn(void);
int guest_await_hello(struct err *err);
/* `fields` and `out_result` may be NULL. */
int guest_order(enum link_type type, const struct buf *fields, uint64_t *out_result,
                struct err *err);
/* Sets its clock now, and from time to time. */
int guest_keep_time(struct err *err);

/* files.c: the file server's process. */

/* Serves the files below `root` on `port_fd`. With a `state`, it goes on from that in the image. */
int files_start(const char *root, int port_fd, int image_fd, const struct extent *state,
                struct err *err);
/* Writes at the offset of `state`, and fills in its length. */
int files_save(int image_fd, struct extent *state, struct err *err);
/* Safe to repeat. */
void files_stop(void);

/* initramfs.c */

int initramfs_make(int *out_fd, struct err *err);
/* Of all that a booted guest has from Paddock, and of its kernel's build. */
int initramfs_digest(uint64_t *out_digest, struct err *err);

/* ram.c */

/* Writes what the guest of that qemu, which is stopped, has made of the RAM in `base_fd`. */
int ram_save(pid_t qemu, int base_fd, uint64_t ram_bytes, int image_fd, struct err *err);
