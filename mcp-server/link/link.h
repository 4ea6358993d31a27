/*
 * A link: one connection from a front to a runner's edge. It starts as an HTTP upgrade, and goes on
 * in TLS 1.3 under the cluster's key, which proves each side to the other.
 *
 * The front's first line there is a JSON object. The edge sends it through its door as
 * {"front": OBJECT}, and from then on only carries bytes, and the end of either side's. So a link
 * is one connection to the runner's daemon: see mcp-server/front/protocol.h.
 */
#pragma once

#include "runtime/http/channel.h"
#include "runtime/network/address.h"

#define LINK_PATH "/v1/link"
#define LINK_PROTOCOL "paddock-link/1"

/* Once, before the program confines itself. Reads the file by offset, and leaves `fd` open. */
int link_load_key(int fd, struct err *err);

/*
 * On a fiber. The caller closes `out_channel->socket`, after channel_free(). The channel has no
 * time limits. The error is ERR_DENIED if the runner has another key, and else ERR_UNAVAILABLE.
 */
int link_dial(const struct address *address, uint16_t port, int64_t deadline_ms,
              struct channel *out_channel, struct err *err);

/* The runner's side, once it has agreed to the upgrade. */
int link_accept(struct channel *channel, struct err *err);
