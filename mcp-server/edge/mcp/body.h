/* The body of a POST to /mcp or /v1/tools. */
#pragma once

#include "mcp-server/edge/mcp/conversation.h"

/* Nothing has been sent yet, so there is no event to lose. It notices that the token has ended. */
static inline int body_check_token(struct request *request, void *conversation)
{
    struct err err;
    struct conversation_event none;
    if (conversation_receive(conversation, 0, &none, &err) >= 0)
        return 0;
    conversation_refuse(conversation, request, &err);
    return -1;
}

/*
 * request_read_body(), for JSON. Content-Type is not looked at, since `curl -d` gets it wrong. It
 * is Origin that keeps other sites' forms out.
 */
static inline int body_read(struct request *request, struct conversation *conversation,
                            size_t max_bytes, struct buf *out_body)
{
    struct span coding;
    if (http_find_field(request->head, "Content-Encoding", &coding) == 0 ||
        http_is(coding, "identity"))
        return request_read_body(request, max_bytes, body_check_token, conversation, out_body);

    struct err err;
    err_record(&err, ERR_UNSUPPORTED, "Send the body as plain JSON, without Content-Encoding.");
    request_refuse(request, 415, &err);
    return -1;
}
