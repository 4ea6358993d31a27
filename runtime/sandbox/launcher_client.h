/* The daemon's side of runtime/launcher/protocol.h. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/launcher/protocol.h"

struct launcher_client;

/* Takes the workers' sockets. If a worker goes away the daemon exits, to be started anew. */
int launcher_client_new(int first_fd, struct launcher_client **out_client, struct err *err);

/* On a fiber: waits for a worker that takes this kind of request. Both results are optional. */
int launcher_call(struct launcher_client *client, const struct launcher_request *request,
                  struct launcher_reply *out_reply, int *out_fd, struct err *err);
/* For a request that is answered with a file: appends its content. */
int launcher_fetch(struct launcher_client *client, const struct launcher_request *request,
                   struct buf *out_content, struct err *err);
