#include "mcp-server/rpc/refusal.h"

static json_t *retry_of(const struct err *err)
{
    return err->retry_after_seconds ? json_integer(err->retry_after_seconds) : NULL;
}

json_t *local_error(const struct err *err)
{
    return json_pack("{s:o}", "error", json_from_err(err));
}

int local_error_read(const json_t *refusal, struct err *err)
{
    const json_t *error = json_object_get(refusal, "error");
    return json_to_err(error, "The daemon refused, and gave no reason.", err);
}

json_t *tool_error_result(const struct err *err)
{
    // clang-format off
    return json_pack("{s:[{s:s, s:o}], s:b, s:{s:{s:s, s:o*}}}",
        "content", "type", "text", "text", json_from_bytes(span_of_string(err->message)),
        "isError", true,
        "_meta", "paddock/error",
            "code", err_code_name(err->code),
            "retry_after_seconds", retry_of(err));
    // clang-format on
}
