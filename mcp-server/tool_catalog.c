#include "mcp-server/call.h"

int tool_snapshot_create(struct call *call UNUSED, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}

int tool_catalog(struct call *call UNUSED, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}

int tool_catalog_delete(struct call *call UNUSED, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}
