/* One request in a worker, checked as its row in worker.c says, and the reply to it. */
#pragma once

#include "runtime/launcher/launcher.h"
#include "runtime/namespace/child.h"

struct exchange {
    struct launcher *launcher;
    struct storage *storage;
    struct launcher_request request;
    struct launcher_reply reply;
    int reply_fd;
};

typedef int exchange_handler(struct exchange *x, struct err *err);

/* Replies with a file that holds `content`. */
int exchange_reply_with_file(struct exchange *x, const struct buf *content, struct err *err);
/* Replies with the connection to a new child of the supervisor. `flags` are further clone flags. */
int exchange_reply_with_child(struct exchange *x, unsigned long flags, child_main *run,
                              void *context, struct err *err);

/* archiver.c */
exchange_handler archiver_serve;
/* fetcher.c */
exchange_handler fetcher_serve;
/* Only `oidc` needs that program, so only fetcher_serve() fails if it is missing. */
void fetcher_prepare(struct launcher *launcher);
/* images.c */
exchange_handler images_serve, images_serve_trust_date;
/* layers.c */
exchange_handler layers_serve;
/* memories.c */
exchange_handler memories_serve_list, memories_serve_make, memories_serve_open,
    memories_serve_rename, memories_serve_remove;
/* puller.c */
exchange_handler puller_serve;
/* traces.c */
exchange_handler traces_serve_open, traces_serve_remove, traces_serve_list;
