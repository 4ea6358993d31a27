#include "mcp-server/edge/mcp/envelope.h"

#include <stdio.h>

#include "mcp-server/rpc/revisions.h"
#include "runtime/base/text.h"
#include "runtime/json/outline.h"

/* Down to the members of params._meta, or in a batch to those of params. */
#define OUTLINE_DEPTH 3
#define OUTLINE_STRING_BYTES (4 * KIB)
/* A longer reply is a result. */
#define ERROR_BYTES_MAX (16 * KIB)

#define BASE64_PREFIX "=?base64?"
#define BASE64_SUFFIX "?="

void envelope_free(struct envelope *envelope)
{
    json_decref(TAKE(envelope->messages));
    json_decref(TAKE(envelope->open_ids));
    json_decref(TAKE(envelope->id));
}

void envelope_put_error(const struct envelope *envelope, enum rpc_code code, const char *message,
                        json_t *data, struct buf *out)
{
    OWNED_JSON *reply =
        json_pack("{s:s, s:O?, s:{s:i, s:o, s:o*}}", "jsonrpc", "2.0", "id", envelope->id, "error",
                  "code", code, "message", json_from_bytes(span_of_string(message)), "data", data);
    json_append(out, reply);
}

static int refuse(const struct envelope *envelope, struct request *request, unsigned status,
                  enum rpc_code code, const char *message, json_t *data)
{
    OWNED_BUF reply = {0};
    envelope_put_error(envelope, code, message, data, &reply);
    request_reply(request, status, "application/json",
                  reply.failed ? span_of_string("") : buf_span(&reply));
    return -1;
}

void envelope_refuse(const struct envelope *envelope, struct request *request, unsigned status,
                     enum rpc_code code, const char *message)
{
    refuse(envelope, request, status, code, message, NULL);
}

static int refuse_revision(const struct envelope *envelope, struct request *request,
                           struct span name)
{
    return refuse(
        envelope, request, 400, RPC_UNSUPPORTED_VERSION, "Unsupported protocol version.",
        json_pack("{s:o, s:o}", "supported", revisions_list(), "requested", json_from_bytes(name)));
}

/* Only Mcp-Name may be written so. */
static bool equals_in_base64(struct span field, struct span wanted)
{
    size_t marks = strlen(BASE64_PREFIX BASE64_SUFFIX);
    if (field.length < marks || !span_starts_with(field, BASE64_PREFIX) ||
        !span_starts_with(span_slice(field, field.length - strlen(BASE64_SUFFIX), SIZE_MAX),
                          BASE64_SUFFIX))
        return false;

    OWNED_BUF encoded = {0};
    text_encode_base64(&encoded, wanted);
    return !encoded.failed &&
           span_equal(span_slice(field, strlen(BASE64_PREFIX), field.length - marks),
                      buf_span(&encoded));
}

/* A proxy may have let the request through by that field, so the body must say the same. */
static int check_mirror(const struct envelope *envelope, struct request *request, const char *name,
                        struct span wanted)
{
    struct span field = request_field(request, name);
    if (field.data && (span_equal(field, wanted) ||
                       (strcmp(name, "Mcp-Name") == 0 && equals_in_base64(field, wanted))))
        return 0;

    char message[256];
    snprintf(message, sizeof(message), "The header %s %s. By the body, it must be: %.*s", name,
             field.data ? "is wrong" : "is missing or repeated", (int)MIN(wanted.length, 100),
             wanted.data);
    return refuse(envelope, request, 400, RPC_HEADER_MISMATCH, message, NULL);
}

static const json_t *meta_of(const json_t *message)
{
    return json_object_get(json_object_get(message, "params"), "_meta");
}

static bool has_method(const json_t *message, const char *method)
{
    return json_member_is(message, "method", method);
}

static int check_stateless(struct envelope *envelope, struct request *request,
                           const json_t *message)
{
    const json_t *meta = meta_of(message);
    struct span revision = json_get_span(meta, META_VERSION);
    if (!json_is_string(json_object_get(meta, META_VERSION)))
        return refuse(envelope, request, 400, RPC_INVALID_PARAMS,
                      "params._meta lacks " META_VERSION ", as a string.", NULL);
    if (check_mirror(envelope, request, ENVELOPE_VERSION_FIELD, revision) < 0)
        return -1;
    if (revision_find(revision) < 0)
        return refuse_revision(envelope, request, revision);
    if (!json_is_object(json_object_get(meta, META_CAPABILITIES)))
        return refuse(envelope, request, 400, RPC_INVALID_PARAMS,
                      "params._meta lacks " META_CAPABILITIES ".", NULL);
    if (check_mirror(envelope, request, "Mcp-Method", json_get_span(message, "method")) < 0)
        return -1;

    const json_t *params = json_object_get(message, "params");
    if (has_method(message, "tools/call") && json_is_string(json_object_get(params, "name")) &&
        check_mirror(envelope, request, "Mcp-Name", json_get_span(params, "name")) < 0)
        return -1;
    envelope->is_stateless = true;
    envelope->has_request_key = json_is_string(json_object_get(meta, META_REQUEST_KEY));
    return 0;
}

static int check_revision(struct envelope *envelope, struct request *request, const json_t *body)
{
    struct span field;
    size_t field_count = http_find_field(request->head, ENVELOPE_VERSION_FIELD, &field);
    if (field_count > 1)
        return refuse(envelope, request, 400, RPC_HEADER_MISMATCH,
                      "The header " ENVELOPE_VERSION_FIELD " is repeated.", NULL);
    bool field_is_stateless = field_count > 0 && revision_find(field) == REVISION_STATELESS;
    if (field_is_stateless && json_is_array(body))
        return refuse(envelope, request, 400, RPC_INVALID_REQUEST,
                      "This revision has no batches. Send each request in a POST of its own.",
                      NULL);

    const json_t *meta = meta_of(body);
    bool names_no_handshake =
        json_has(meta, META_VERSION) &&
        revision_find(json_get_span(meta, META_VERSION)) <= REVISION_STATELESS;
    if (envelope->id && envelope->has_requests && (field_is_stateless || names_no_handshake))
        return check_stateless(envelope, request, body);

    /* `initialize` is where a client learns that its revision is unknown here. */
    envelope->is_initialize = envelope->id && has_method(body, "initialize");
    if (field_count > 0 && revision_find(field) < 0 && !envelope->is_initialize)
        return refuse_revision(envelope, request, field);
    return 0;
}

static json_t *id_of(const json_t *message)
{
    json_t *id = json_object_get(message, "id");
    return json_is_string(id) || json_is_integer(id) ? id : NULL;
}

static int gather_ids(struct envelope *envelope)
{
    envelope->open_ids = json_array();
    size_t index;
    const json_t *message;
    json_array_foreach(envelope->messages, index, message) {
        if (!json_has(message, "id") || !json_is_string(json_object_get(message, "method")))
            continue;
        envelope->has_requests = true;
        if (id_of(message) && json_array_append(envelope->open_ids, id_of(message)) < 0)
            return -1;
    }
    return 0;
}

int envelope_read(struct envelope *envelope, struct request *request, struct span body)
{
    struct err err;
    OWNED_JSON *outline = NULL;
    if (json_outline(body, OUTLINE_DEPTH, OUTLINE_STRING_BYTES, &outline, &err) < 0) {
        bool is_limit = err.code == ERR_LIMIT;
        err_prepend(&err, is_limit ? "The message is refused" : "The message is not valid JSON");
        return refuse(envelope, request, 400, is_limit ? RPC_INVALID_REQUEST : RPC_PARSE_ERROR,
                      err.message, NULL);
    }
    if (json_array_size(outline) > RPC_BATCH_MAX)
        return refuse(envelope, request, 400, RPC_INVALID_REQUEST, RPC_BATCH_RULE, NULL);
    envelope->messages = json_is_array(outline) ? json_incref(outline) : json_pack("[O]", outline);
    if (!envelope->messages || gather_ids(envelope) < 0)
        return refuse(envelope, request, 503, RPC_INTERNAL_ERROR, "Out of memory.", NULL);
    envelope->id = json_incref(id_of(outline));
    return check_revision(envelope, request, outline);
}

unsigned envelope_status(const struct envelope *envelope, struct span reply)
{
    struct err ignored;
    OWNED_JSON *outline = NULL;
    if (reply.length > ERROR_BYTES_MAX || json_outline(reply, 2, 8, &outline, &ignored) < 0)
        return 200;

    switch (json_get_integer(json_object_get(outline, "error"), "code")) {
    case RPC_PARSE_ERROR:
    case RPC_INVALID_REQUEST:
    case RPC_UNSUPPORTED_VERSION:
        return 400;
    case RPC_METHOD_NOT_FOUND:
        /* To an older client, 404 means that its session has ended. */
        return envelope->is_stateless ? 404 : 200;
    default:
        return 200;
    }
}
