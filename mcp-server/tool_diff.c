#include "mcp-server/call.h"

int tool_sandbox_diff(struct call *call UNUSED, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}
