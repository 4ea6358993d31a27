/* Whatever a list and a watch say, each pod is a member once, and in the order of the names. */
#include "mcp-server/front/pods.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/shapes.h"

#define PORT 7433
#define POD(name, phase) \
    "{'metadata': {'name': '" name "'}, 'status': {'phase': '" phase "', 'podIP': '10.0.0.1'}}"

static const char page[] = "{'metadata': {'continue': '', 'resourceVersion': '7'},"
                           " 'items': [" POD("b", "Running") ", " POD("a", "Pending") "]}";
static const char *const events[] = {
    "{'type': 'ADDED', 'object': " POD("c", "Running") "}",
    "{'type': 'MODIFIED', 'object': " POD("a", "Failed") "}",
    "{'type': 'DELETED', 'object': " POD("b", "Running") "}",
};

static void check(const struct pods *pods)
{
    FUZZ_REQUIRE(pods->members.length % sizeof(struct member) == 0);
    const char *last = "";
    for (size_t i = 0; i < members_count(&pods->members); i++) {
        const struct member *member = members_at(&pods->members, i);
        FUZZ_REQUIRE(strcmp(last, member->name) < 0 && member->port == PORT);
        last = member->name;
    }
}

static void put_like(struct buf *out, const char *good, struct wire *input)
{
    OWNED_JSON *document = shape_like(good, input);
    buf_truncate(out, 0);
    json_append(out, document);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    struct pods pods = {.port = PORT};
    OWNED_BUF text = {0};
    OWNED_BUF next = {0};
    OWNED_BUF version = {0};
    pods_take_page(&pods, input.rest, &next, &version);
    pods_take_event(&pods, input.rest);

    put_like(&text, page, &input);
    pods_take_page(&pods, buf_span(&text), &next, &version);
    check(&pods);
    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        put_like(&text, events[i], &input);
        pods_take_event(&pods, buf_span(&text));
        check(&pods);
    }
    FUZZ_REQUIRE(size > 0 || (members_count(&pods.members) == 1 && version.length == 1));
    buf_free(&pods.members);
    return 0;
}
