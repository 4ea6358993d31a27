/* What the daemon takes from paddock-layers has a clean path, and survives a round trip. */
#include "runtime/base/path.h"
#include "runtime/layers/protocol.h"
#include "tests/fuzz/fuzz.h"

static void check_change(const struct change *change)
{
    FUZZ_REQUIRE(change->path[0] == '/' && !strstr(change->path, "//") &&
                 !strstr(change->path, "/../"));
    FUZZ_REQUIRE(change_kind_name(change->kind) && change_type_name(change->type));

    OWNED_BUF bytes = {0};
    layers_change_put(&bytes, change);
    struct wire wire = wire_of(buf_span(&bytes));
    struct change again;
    FUZZ_REQUIRE(layers_change_get(&wire, &again) == 0 && wire.rest.length == 0);
    FUZZ_REQUIRE(layers_path_compare(change->path, again.path) == 0 && again.size == change->size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire wire = wire_of(span_of(data, size));
    for (struct change change; layers_change_get(&wire, &change) == 0;)
        check_change(&change);

    wire = wire_of(span_of(data, size));
    layers_end_get(&wire, &(struct layers_end){0});
    layers_request_get(span_of(data, size), &(struct layers_request){0}, &(struct err){0});

    OWNED char *path = size > 0 ? strndup((const char *)data, size) : NULL;
    OWNED_BUF once = {0};
    OWNED_BUF twice = {0};
    path_clean(&once, "/workspace", path ?: "");
    path_clean(&twice, "", buf_string(&once));
    FUZZ_REQUIRE(span_equal(buf_span(&once), buf_span(&twice)));
    return 0;
}
