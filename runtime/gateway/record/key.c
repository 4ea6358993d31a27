#include "runtime/gateway/record/key.h"

void key_maker_free(struct key_maker *maker)
{
    EVP_MD_CTX_free(TAKE(maker->digest));
}

void key_start(struct key_maker *maker, const struct http_reader *requests,
               const struct host_name *host, uint16_t port)
{
    const struct http_head *head = &requests->head;
    struct span range = span_of_string("");
    http_find_field(head, "range", &range);

    OWNED_BUF start = {0};
    wire_put_string(&start, head->method);
    wire_put_string(&start, requests->channel->ssl ? "https" : "http");
    wire_put_string(&start, host->text);
    wire_put_u32(&start, port);
    wire_put_bytes(&start, buf_span(&head->text));
    wire_put_bytes(&start, range);

    maker->digest = maker->digest ?: EVP_MD_CTX_new();
    maker->failed =
        start.failed || !maker->digest || !EVP_DigestInit_ex(maker->digest, EVP_sha256(), NULL);
    key_add_body(maker, buf_span(&start));
}

void key_add_body(struct key_maker *maker, struct span piece)
{
    maker->failed = maker->failed || !EVP_DigestUpdate(maker->digest, piece.data, piece.length);
}

int key_finish(struct key_maker *maker, struct request_key *out_key)
{
    return !maker->failed && EVP_DigestFinal_ex(maker->digest, out_key->bytes, NULL) ? 0 : -1;
}
