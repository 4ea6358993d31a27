#include "runtime/archiver/s3_xml.h"

#include <expat.h>
#include <limits.h>

struct reading {
    XML_Parser parser;
    unsigned depth;
    json_t *root;
    json_t *child; /* once the root's present child has shown a child of its own */
    struct buf text;
};

static void require(struct reading *reading, bool holds)
{
    if (!holds)
        XML_StopParser(reading->parser, XML_FALSE);
}

static void on_start(void *context, const char *name, const char **attributes UNUSED)
{
    struct reading *reading = context;
    buf_truncate(&reading->text, 0);
    if (++reading->depth == 1)
        require(reading, json_object_set_new(reading->root, "/", json_string(name)) == 0);
    else if (reading->depth == 3 && !reading->child)
        reading->child = json_object();
    require(reading, reading->depth <= JSON_DEPTH_MAX);
}

static void on_end(void *context, const char *name)
{
    struct reading *reading = context;
    unsigned depth = reading->depth--;
    if (depth == 2 && reading->child) {
        if (!json_has(reading->root, name))
            json_object_set_new(reading->root, name, json_array());
        json_t *siblings = json_object_get(reading->root, name);
        require(reading, json_array_append_new(siblings, TAKE(reading->child)) == 0);
    } else if (depth == 2 || depth == 3) {
        json_t *value = json_from_bytes(buf_span(&reading->text));
        require(reading,
                json_object_set_new(depth == 2 ? reading->root : reading->child, name, value) == 0);
    }
}

static void on_text(void *context, const char *text, int length)
{
    struct reading *reading = context;
    buf_append(&reading->text, text, (size_t)length);
    require(reading, !reading->text.failed);
}

static void on_dtd(void *reading, const char *name UNUSED, const char *system_id UNUSED,
                   const char *public_id UNUSED, int has_subset UNUSED)
{
    require(reading, false);
}

json_t *s3_xml_parse(struct span text)
{
    /* S3 sends spaces while it completes an upload, and some servers do so before the prolog. */
    while (text.length > 0 && (text.data[0] == ' ' || text.data[0] == '\n'))
        text = span_slice(text, 1, SIZE_MAX);

    OWNED_JSON *root = json_object();
    XML_Parser parser = root && text.length <= INT_MAX ? XML_ParserCreate(NULL) : NULL;
    if (!parser)
        return NULL;
    struct reading reading = {.parser = parser, .root = root};
    XML_SetUserData(parser, &reading);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetStartDoctypeDeclHandler(parser, on_dtd);
    enum XML_Status status = XML_Parse(parser, (const char *)text.data, (int)text.length, XML_TRUE);
    XML_ParserFree(parser);
    json_decref(reading.child);
    buf_free(&reading.text);
    return status == XML_STATUS_OK ? TAKE(root) : NULL;
}
