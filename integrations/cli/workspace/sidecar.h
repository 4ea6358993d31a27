/*
 * A child of the bridge that watches the workspace, and answers the daemon's asks one at a time. It
 * is apart so that its work may block, while the bridge goes on carrying messages. If it dies, its
 * ask fails and the next one starts another.
 *
 * The owner runs the loop: sidecar_poll(), poll(), sidecar_step().
 */
#pragma once

#include "integrations/cli/relay.h"
#include "integrations/cli/workspace/link.h"

/* All of it must outlive the sidecar. The lists end with NULL. */
struct sidecar_options {
    struct link_target target;
    const char *folder;
    const char *const *includes;
    const char *const *toolchains;
    bool finds_toolchains;
    bool allows_apply;
};

/* Start with `{.options = ..., .fd = -1}`. */
struct sidecar {
    const struct sidecar_options *options;
    int fd;
    pid_t pid;
    struct buf ask;      /* the one that it is at, or empty */
    struct buf answer;   /* the start of its line */
    unsigned loss_count; /* the relay's, when it was asked */
};

/* Starts it now, rather than at the first ask. */
int sidecar_start(struct sidecar *sidecar, struct err *err);
void sidecar_free(struct sidecar *sidecar);

struct pollfd sidecar_poll(const struct sidecar *sidecar);
/* Takes asks from the relay, and gives it their answers. */
int sidecar_step(struct sidecar *sidecar, struct relay *relay, short revents, struct err *err);

/* Appends the answer that fails an ask, without a newline. */
void sidecar_append_error(struct buf *out, struct span ask, const struct err *why);
