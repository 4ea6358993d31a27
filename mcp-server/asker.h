/* The daemon's end of the asks to a client that has a workspace: see docs/local-socket.md. */
#pragma once

#include "runtime/sandbox/workspace.h"

#define ASKER_ANSWER_MAX_BYTES MIB

/* Sends a line, which lacks its "? ". It can't wait. */
typedef void asker_send(void *context, struct span json);

struct asker {
    json_t *project;   /* {key, path} */
    json_t *announced; /* an object, whose keys are the sandboxes that results have introduced */
    json_t *heard;     /* for each sandbox, the last pull that they have told of */
    asker_send *send;  /* NULL once no answer can come */
    void *context;
    uint64_t last_number;
    struct list asks;
};

/* `workspace` is the member of the hello. */
int asker_new(const json_t *workspace, asker_send *send, void *context, struct asker **out_asker,
              struct err *err);
void asker_free(struct asker **asker);

/* Whether `text` has the form of a project's key. */
bool asker_is_key(const char *text);

static inline const char *asker_key(const struct asker *asker)
{
    return json_get_string(asker->project, "key");
}

/* A line from the client, without its "! ". One that nobody waits for is dropped. */
void asker_receive(struct asker *asker, struct span json);
/* Fails the open asks, and all later ones. Accepts NULL. */
void asker_hang_up(struct asker *asker);

/*
 * On a fiber. Takes `ask`. If the answer is late, the error has `retry_after_seconds`, and the
 * client goes on with its work.
 */
int asker_ask(struct asker *asker, json_t *ask, int64_t deadline_ms, json_t **out_answer,
              struct err *err);
