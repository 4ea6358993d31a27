/* The edge's connections to the daemon, as protocol.h describes them. These run on fibers. */
#pragma once

#include "mcp-server/rpc/budget.h"
#include "runtime/json/json.h"
#include "runtime/loop/socket.h"

enum door_key {
    DOOR_NOTHING,
    DOOR_TOKEN,
    DOOR_LINK,
};

/* Start with a zeroed one. One fiber may read while another writes to `socket`. */
struct door {
    struct socket *socket;
    json_t *greeting;
    json_t *answer;        /* to the hello; also if that is an error */
    struct buf received;   /* read, and not yet taken */
    size_t line_bytes;     /* of `received`: the last line, which the next read drops */
    size_t scanned_bytes;  /* of `received`: known to hold no newline */
    struct socket *passed; /* what came with the answer, if anything. TAKE() it. */
};

/* Once, at the start. Takes `fd`, which is EDGE_FD_DOOR. */
int door_attach(int fd, struct err *err);

/* Leaves it zeroed. Safe to repeat. */
void door_close(struct door *door);
#define OWNED_DOOR CLEANUP(door_close) struct door

/*
 * Connects, and reads the greeting. It rides out a restart of the daemon, and gives ERR_UNAVAILABLE
 * if that takes too long. After ERR_DENIED, `door->greeting` is NULL if it was the token that was
 * refused.
 *
 * If `hello` is not NULL, it is sent next, and its answer is read too. "version" is added.
 */
int door_open(struct door *door, enum door_key key, struct span token, json_t *hello,
              struct err *err);
/* Only connects, with `packet` as it is. The greeting is left unread. */
int door_knock(struct door *door, struct span packet, struct err *err);
/* That of the owner whom the greeting names. NULL without memory. */
struct account *door_account(const struct door *door);
/* Sends the hello that door_open() was not given, and reads its answer. */
int door_ask(struct door *door, json_t *hello, struct err *err);

/*
 * Returns 1 with a line that lacks its newline and holds until the next read, 0 at the end, or -1
 * with errno set. After ETIMEDOUT it may be called again.
 */
int door_read_line(struct door *door, int64_t deadline_ms, struct span *out_line);
/* As socket_read(), but it starts with what was received beyond the last line. */
ssize_t door_read(struct door *door, void *out, size_t size, int64_t deadline_ms);
