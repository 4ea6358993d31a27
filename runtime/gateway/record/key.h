/*
 * What makes two requests the same: the method, scheme, host, port, target, Range and body. Only a
 * SHA-256 of these is kept, so nothing that a sandbox sent is ever in a recording.
 */
#pragma once

#include <openssl/evp.h>

#include "runtime/gateway/record/format.h"
#include "runtime/http/http.h"

/* Start with a zeroed one. It can be used again. */
struct key_maker {
    EVP_MD_CTX *digest;
    bool failed;
};

void key_maker_free(struct key_maker *maker);

/* `requests` has just read a head. */
void key_start(struct key_maker *maker, const struct http_reader *requests,
               const struct host_name *host, uint16_t port);
void key_add_body(struct key_maker *maker, struct span piece);
/* Fails if any of the three did. */
int key_finish(struct key_maker *maker, struct request_key *out_key);
