#include "mcp-server/runner/luggage.h"

#include "mcp-server/server.h"

static bool is_for(const json_t *record, const void *id)
{
    return json_member_is(record, "sandbox", id);
}

static json_t *pack(struct sandbox *sandbox)
{
    struct server *server = server_of(sandbox->runtime);
    return json_pack("{s:o, s:o}", "credentials",
                     credentials_select(server->credentials, is_for, sandbox->id.text), "results",
                     request_keys_pack(server->request_keys, &sandbox->id));
}

static int adopt(struct sandbox *sandbox, const json_t *records, bool links, struct err *err)
{
    size_t index;
    json_t *record;
    json_array_foreach(records, index, record) {
        if (credential_is_link(record) == links && is_for(record, sandbox->id.text) &&
            credentials_adopt(server_of(sandbox->runtime)->credentials, record, err) < 0)
            return -1;
    }
    return 0;
}

/* Tokens first, since a link ends if the token that made it is missing. */
static int unpack(struct sandbox *sandbox, const json_t *packed, struct err *err)
{
    const json_t *records = json_object_get(packed, "credentials");
    if (adopt(sandbox, records, false, err) < 0 || adopt(sandbox, records, true, err) < 0)
        return -1;
    return request_keys_unpack(server_of(sandbox->runtime)->request_keys, &sandbox->id,
                               json_object_get(packed, "results"), err);
}

const struct cluster_luggage luggage = {pack, unpack};
