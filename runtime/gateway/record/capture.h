/* One response on its way into a recording. Whatever goes wrong, the sandbox still gets it. */
#pragma once

#include "runtime/base/mask.h"
#include "runtime/gateway/record/recording.h"
#include "runtime/http/http.h"

/* Start with a zeroed one, which ignores what it is given. */
struct capture {
    struct mask mask; /* for the caller to fill first: what is not to be kept */

    struct recording *recording;
    const char *failure;
    uint8_t flags;
    uint64_t length;
    struct buf head;
    struct buf trailers;
    struct buf pending; /* less than a piece */
    struct buf pieces;
};

void capture_free(struct capture *capture);

/* `text` is the head as the sandbox gets it, up to the framing, which `sent` has. */
void capture_start(struct capture *capture, struct recording *recording, struct span text,
                   const struct http_head *sent, bool has_body);
void capture_add_body(struct capture *capture, struct span data);
void capture_add_trailers(struct capture *capture, struct span lines);

/* Returns NULL once it is kept, or an UNRECORDED_* of runtime/gateway/protocol.h. */
const char *capture_finish(struct capture *capture, const struct request_key *key,
                           const struct host_name *host, uint16_t port);
