/* The input as a client's stream, as a tool's arguments, and as a policy file. */
#include "runtime/config/policy.h"
#include "runtime/json/lines.h"
#include "runtime/json/schema.h"
#include "tests/fuzz/fuzz.h"

#define LINE_MAX_BYTES 200

/* What passes leniently has come out in its proper types. */
static void check_as_arguments(const json_t *given, const char *file)
{
    const json_t *schema = json_object_get(schema_find(file), "inputSchema");
    OWNED_JSON *value = json_deep_copy(given);
    struct err err;
    if (schema_check(schema, &value, SCHEMA_LENIENT | SCHEMA_DEFAULTS, NULL, &err) == 0)
        FUZZ_REQUIRE(schema_check(schema, &value, 0, NULL, &err) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct err err;
    struct span input = span_of(data, size);
    struct json_lines lines = {.max_bytes = LINE_MAX_BYTES};
    for (enum json_line kind; (kind = json_lines_feed(&lines, &input)) != JSON_LINE_NONE;) {
        OWNED_JSON *id = json_scan_id(&lines.scan);
        FUZZ_REQUIRE(kind == JSON_LINE_TOO_LONG ||
                     (lines.line.length > 0 && lines.line.length <= LINE_MAX_BYTES));
    }
    json_lines_free(&lines);

    OWNED_JSON *value = NULL;
    if (json_parse(span_of(data, size), &value, &err) == 0) {
        check_as_arguments(value, "tools/exec.json");
        check_as_arguments(value, "tools/sandbox_create.json");
    }

    OWNED_JSON *document = NULL;
    if (policy_parse(span_of(data, size), "fuzz.json", &document, &err) < 0) {
        FUZZ_REQUIRE(strncmp(err.message, "fuzz.json", strlen("fuzz.json")) == 0);
        return 0;
    }
    struct policy policy;
    policy_init(&policy, "fuzz", document);
    FUZZ_REQUIRE(policy.limits.cpus > 0 && policy.limits.memory_mb > 0);
    policy_free(&policy);
    return 0;
}
