/* A key that is accepted is safe as a file name and in a URL, and S3's answers may be anything. */
#include "runtime/archiver/protocol.h"
#include "runtime/archiver/s3_xml.h"
#include "tests/fuzz/fuzz.h"

static void check_key(struct span text)
{
    struct object_entry entry = {0};
    struct object_origin origin;
    if (object_key_parse(text, &entry.key, &origin) < 0)
        return;
    FUZZ_REQUIRE(span_equal(text, span_of_string(entry.key.text)));
    FUZZ_REQUIRE(!strpbrk(entry.key.text, "/?#%& \r\n") && origin.name[0] != '\0');

    OWNED_BUF packet = {0};
    object_entry_put(&packet, &entry);
    FUZZ_REQUIRE(object_entry_get(buf_span(&packet), &entry) == 0);
}

static void check_path(struct span text)
{
    if (!object_path_is_sound(text))
        return;
    OWNED_BUF path = {0};
    buf_printf(&path, "/%.*s/", (int)text.length, (const char *)text.data);
    FUZZ_REQUIRE(path.length == text.length + 2 && text.data[0] != '/');
    FUZZ_REQUIRE(!strpbrk(buf_string(&path), "?#%&~ \r\n") && !strstr(buf_string(&path), "/../"));
}

static void check_xml(struct span text)
{
    OWNED_JSON *document = s3_xml_parse(text);
    FUZZ_REQUIRE(!document || json_has(document, "/"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = span_of(data, size);
    OWNED_BUF framed = {0};
    buf_append_string(&framed, "sb-0123456789.0123456789abcdef.");
    buf_append_span(&framed, input);
    buf_append_string(&framed, ".paddock");
    check_path(input);
    check_key(input);
    check_key(buf_span(&framed));
    object_entry_get(input, &(struct object_entry){0});

    buf_truncate(&framed, 0);
    buf_append_string(&framed, "<Result>");
    buf_append_span(&framed, input);
    buf_append_string(&framed, "</Result>");
    check_xml(input);
    check_xml(buf_span(&framed));
    return 0;
}
