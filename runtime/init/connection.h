/* The stream to the daemon: frames in, answers out. A new connection replaces the old. */
#pragma once

#include "runtime/init/protocol.h"

struct connection_handlers {
    void (*on_frame)(const struct init_frame *frame); /* borrows it */
    void (*on_lost)(void);
};

int connection_listen(int listen_fd, const struct connection_handlers *handlers, struct err *err);

/* These queue an answer. A payload that has `failed` becomes an error. */
void connection_answer(uint32_t tag, const struct buf *payload);
void connection_answer_empty(uint32_t tag);
void connection_answer_u32(uint32_t tag, uint32_t value);
void connection_answer_error(uint32_t tag, const struct err *err);
/* Takes `fd`. It fails, and has not answered, if too many wait to be sent. */
int connection_answer_descriptor(uint32_t tag, int fd, struct err *err);

/* Sends as much of the queue as the socket takes. */
void connection_flush(void);
/* Whether so much is queued that large answers should wait. */
bool connection_is_congested(void);

/* For a child of init, which would otherwise keep a copy of them for as long as it lives. */
void connection_free_buffers(void);
