/* /v1/openapi.json: the openapi.json beside this, with a path and two schemas for each of
 * schemas/tools/.
 */
#include <ctype.h>

#include "mcp-server/edge/routes.h"
#include "runtime/json/schema.h"

#define TOOLS_FOLDER "tools/"
#define POSIX_CONTROLS "[:cntrl:]"

extern const struct embedded openapi_files[];

/* Ours are POSIX's, and JSON Schema's are JavaScript's. */
static json_t *convert_pattern(const char *pattern)
{
    OWNED_BUF text = {0};
    for (const char *found; (found = strstr(pattern, POSIX_CONTROLS));
         pattern = found + strlen(POSIX_CONTROLS))
        buf_printf(&text, "%.*s\\x00-\\x1f\\x7f", (int)(found - pattern), pattern);
    buf_append_string(&text, pattern);
    return json_string(buf_string(&text));
}

/* A copy without our own keywords. With `is_map`, it is a schema's "properties". */
static json_t *convert(json_t *schema, bool is_map)
{
    if (!json_is_object(schema))
        return json_incref(schema);

    OWNED_JSON *copy = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(schema, key, value) {
        if (!is_map && span_starts_with(span_of_string(key), "x-"))
            continue;
        json_t *converted = !is_map && strcmp(key, "pattern") == 0
                                ? convert_pattern(json_string_value(value))
                                : convert(value, !is_map && strcmp(key, "properties") == 0);
        if (json_object_set_new(copy, key, converted) < 0)
            return NULL;
    }
    return TAKE(copy);
}

static json_t *refer(const char *kind, const char *name)
{
    return json_pack("{s:o}", "$ref", json_sprintf("#/components/%s/%s", kind, name));
}

/* Adds a schema to the document, as "FileReadResult" or the like. Returns content that has it. */
static json_t *add_schema(json_t *document, const char *tool_name, const char *suffix,
                          json_t *schema)
{
    OWNED_BUF name = {0};
    for (const char *at = tool_name; *at; at++)
        if (*at != '_')
            buf_append_byte(&name,
                            (uint8_t)(at == tool_name || at[-1] == '_' ? toupper(*at) : *at));
    buf_append_string(&name, suffix);

    json_t *schemas = json_object_get(json_object_get(document, "components"), "schemas");
    if (json_object_set_new(schemas, buf_string(&name), schema) < 0 || name.failed)
        return NULL;
    return json_pack("{s:{s:o}}", "application/json", "schema",
                     refer("schemas", buf_string(&name)));
}

static int add_tool(json_t *document, json_t *tool)
{
    const char *name = json_get_string(tool, "name");
    if (!name)
        return -1;
    json_t *input = json_object_get(tool, "inputSchema");
    json_t *output = convert(json_object_get(tool, "outputSchema"), false);
    json_t *properties = json_object_get(output, "properties");
    if (json_get_bool(tool, "x-image"))
        json_object_set_new(properties, "image", refer("schemas", "Image"));
    if (json_has(properties, "image_count"))
        json_object_set_new(
            properties, "images",
            json_pack("{s:s, s:o}", "type", "array", "items", refer("schemas", "Image")));
    bool changes = !json_get_bool(json_object_get(tool, "annotations"), "readOnlyHint");

    // clang-format off
    json_t *item = json_pack("{s:{s:s, s:O, s:O, s:[o, o*], s:{s:b, s:o}, s:{s:{s:s, s:o}, s:o}}}",
        "post",
            "operationId", name,
            "summary", json_object_get(tool, "title"),
            "description", json_object_get(tool, "description"),
            "parameters",
                refer("parameters", "Policy"),
                refer("parameters", changes ? "IdempotencyKey" : "Peek"),
            "requestBody",
                "required", json_array_size(json_object_get(input, "required")) > 0,
                "content", add_schema(document, name, "Arguments", convert(input, false)),
            "responses",
                "200",
                    "description", "The tool's result",
                    "content", add_schema(document, name, "Result", output),
                "default", refer("responses", "Error"));
    // clang-format on
    OWNED_JSON *path = json_sprintf("/v1/tools/%s", name);
    return json_object_set_new(json_object_get(document, "paths"), json_string_value(path), item);
}

static json_t *build_document(void)
{
    OWNED_JSON *document = json_loads((const char *)openapi_files[0].start, 0, NULL);
    if (json_object_set_new(json_object_get(document, "info"), "version",
                            json_string(PADDOCK_VERSION)) < 0)
        return NULL;
    for (const struct embedded *file = schema_files; file->name; file++)
        if (span_starts_with(span_of_string(file->name), TOOLS_FOLDER) &&
            add_tool(document, schema_find(file->name)) < 0)
            return NULL;
    return TAKE(document);
}

void api_serve_openapi(struct request *request)
{
    if (request_check_reads(request) < 0)
        return;
    static json_t *shared;
    if (!shared)
        shared = build_document();

    OWNED_BUF origin = {0};
    site_origin_put(&origin, &request->origin);
    OWNED_JSON *document = json_copy(shared);
    if (json_object_set_new(document, "servers",
                            json_pack("[{s:s}]", "url", buf_string(&origin))) ||
        origin.failed) {
        struct err err;
        (void)err_no_memory(&err);
        request_fail(request, &err);
        return;
    }
    request_reply_json(request, 200, document);
}
