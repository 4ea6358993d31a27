/* What Kubernetes says of pods, as a source's members. */
#pragma once

#include "mcp-server/front/members_source.h"

/* Start with `{.port = ...}`. */
struct pods {
    uint16_t port;
    struct buf members; /* in the order of their names */
};

/* A page of a list. `out_next` gets what asks for the next one, and stays empty after the last. */
int pods_take_page(struct pods *pods, struct span text, struct buf *out_next,
                   struct buf *out_version);
/* A line of a watch. Anything but a pod's change fails: it says that our version is too old, say.
 */
int pods_take_event(struct pods *pods, struct span line);
