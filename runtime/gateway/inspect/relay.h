/*
 * HTTP between a sandbox and one host. One fiber passes requests up while another passes responses
 * down, so bodies stream both ways at once, and each waits for no more than its own receiver.
 */
#pragma once

#include "runtime/gateway/inspect/inspect.h"
#include "runtime/gateway/inspect/sieve.h"
#include "runtime/gateway/record/key.h"
#include "runtime/http/http.h"

#define RELAY_PIPELINE_MAX 32

/* What a response's reader has to know about its request. */
struct exchange {
    bool is_head;
    bool takes_chunks;
    bool is_last;
    bool is_sending; /* the request's body */
    bool wants_upgrade;
    bool wants_websocket;
    bool has_key; /* only for a recording, and once all of the request has been read */
    struct request_key key;
};

struct relay {
    const struct inspection *inspection;
    struct channel *client;
    struct channel *upstream;
    bool injects; /* and masks */
    struct http_reader requests;
    struct http_reader responses;
    struct sieve sieve;     /* leads to the client */
    struct mask proxy_mask; /* the proxy's credentials, which its error pages may quote */
    struct key_maker key_maker;
    unsigned basic_count; /* distinct Basic credentials that the sieve has learned */

    /* Request n is at n % RELAY_PIPELINE_MAX, from when it is sent until it is answered. */
    struct exchange exchanges[RELAY_PIPELINE_MAX];
    uint64_t sent;
    uint64_t answered;

    struct buf refusal; /* the last response, once all that were sent are answered */
    bool carried_secret;
    bool is_upgraded;
    bool requests_ended;
    bool responses_ended;
    bool client_ended;
    struct fiber_queue changed; /* any of the above */
};

/* Returns once the connection is over. With `injects`, `upstream` must be verified. */
void relay_run(const struct inspection *inspection, struct channel *client,
               struct channel *upstream, bool injects);
/* Answers the first request with a 502, for want of an upstream. */
void relay_refuse(struct channel *client, const char *message);
/* After the last response: ends the connection so that the client is sure to get all of it. */
void relay_hang_up(struct channel *client);

/* The two directions. Each returns -1 if it had to break off. */
int request_pass_all(struct relay *relay);
int response_pass_all(struct relay *relay);
