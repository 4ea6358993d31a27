/* A non-blocking socket that fibers use as if it blocked. One may read while another writes. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/loop/fiber.h"

struct socket;

/* What the first socket would set up, for a program that confines itself before that. */
int socket_prepare(struct err *err);

/* Takes `fd`, also on failure. */
int socket_new(int fd, struct socket **out_socket, struct err *err);
/* The same, but first makes `fd` non-blocking. */
int socket_adopt(int fd, struct socket **out_socket, struct err *err);
/* No fiber may be waiting on it. Accepts a NULL socket. */
void socket_close(struct socket **socket);
#define OWNED_SOCKET CLEANUP(socket_close) struct socket

int socket_fd(const struct socket *socket);

/* From any fiber or callback: makes all waits on it fail with ECONNABORTED, now and later. */
void socket_abort(struct socket *socket);
bool socket_is_aborted(const struct socket *socket);

/*
 * From now on, a read that leaves room in its buffer is taken to have emptied the socket, so the
 * next waits first. Not for packets, nor where descriptors are passed: those end a read early.
 */
void socket_skip_empty_reads(struct socket *socket);

/* The rest return -1 with errno set, which is ETIMEDOUT at the deadline. */

/* Only after a call on the descriptor has failed with EAGAIN. They may return early. */
int socket_await_readable(struct socket *socket, int64_t deadline_ms);
int socket_await_writable(struct socket *socket, int64_t deadline_ms);

/* Returns how many bytes it read, which is 0 only at the end. */
ssize_t socket_read(struct socket *socket, void *out, size_t size, int64_t deadline_ms);
int socket_write_all(struct socket *socket, struct span data, int64_t deadline_ms);

/* These three also fail, with ECANCELED, once the fiber is cancelled. */

int socket_await_writable_cancellable(struct socket *socket, int64_t deadline_ms);
/* For helper programs: as fd_send() and fd_receive(). `fd` may be -1, and `out_fd` NULL. */
int socket_send_packet(struct socket *socket, struct span packet, int fd, int64_t deadline_ms);
ssize_t socket_receive_packet(struct socket *socket, void *out, size_t size, int *out_fd,
                              int64_t deadline_ms);

/*
 * Aborts `other` once the peer has stopped sending or is gone, or `socket` is aborted: at once, if
 * the loop has seen that already. With NULL it stops, which it must before `other` is closed. It is
 * apart from socket_watch(), and makes no system call for a socket that has been waited on.
 */
int socket_abort_on_hangup(struct socket *socket, struct socket *other);

/*
 * For what needs no fiber: `changed` is called from the loop with the EPOLL* bits that hold, each
 * time that more can be read or written than before. It can't wait, and may close any socket.
 * Asking again reports what holds by the loop's next turn, which is how to leave work for later.
 * With NULL the calls stop. socket_abort() calls it too, with EPOLLERR.
 */
typedef void socket_changed(void *context, uint32_t events);
int socket_watch(struct socket *socket, socket_changed *changed, void *context);
