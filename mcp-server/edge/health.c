/* /healthz: whether the daemon is there. It needs no token, and tells nothing else. */
#include "mcp-server/edge/routes.h"

void health_serve(struct request *request)
{
    if (request_check_reads(request) < 0)
        return;

    struct err err;
    OWNED_DOOR door = {0};
    int result = door_open(&door, DOOR_NOTHING, span_of("", 0), NULL, &err);
    door_close(&door);
    if (result < 0)
        request_refuse(request, 503, &err);
    else
        request_reply(request, 200, "application/json", span_of_string("{\"ok\":true}\n"));
}
