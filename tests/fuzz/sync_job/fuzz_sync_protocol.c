/* Any bytes as a sandbox's rows, or as a client's put. No path that is accepted may leave the top.
 */
#include "runtime/sync/protocol.h"
#include "tests/fuzz/fuzz.h"

static void check_path(const char *path)
{
    OWNED_BUF framed = {0};
    buf_printf(&framed, "/%s/", path);
    FUZZ_REQUIRE(strlen(path) < SYNC_PATH_MAX && !strstr(buf_string(&framed), "//") &&
                 !strstr(buf_string(&framed), "/./") && !strstr(buf_string(&framed), "/../"));
}

static void check_entries(struct span rows)
{
    OWNED_BUF entries = {0};
    OWNED_BUF again = {0};
    if (sync_entries_parse(rows, &entries) < 0)
        return;
    const struct sync_entry *entry = (const struct sync_entry *)entries.data;
    for (size_t i = 0; i < entries.length / sizeof(*entry); i++) {
        check_path(entry[i].path);
        FUZZ_REQUIRE(i == 0 || strcmp(entry[i - 1].path, entry[i].path) < 0);
        sync_entry_put(&again, &entry[i]);
    }
    FUZZ_REQUIRE(again.length == rows.length);
}

static void check_changes(struct span rows)
{
    OWNED_BUF changes = {0};
    OWNED_BUF again = {0};
    if (sync_changes_parse(rows, false, &changes) < 0)
        return;
    const struct sync_change *change = (const struct sync_change *)changes.data;
    for (size_t i = 0; i < changes.length / sizeof(*change); i++) {
        check_path(change[i].path);
        FUZZ_REQUIRE(change[i].version.kind < SYNC_KIND_COUNT);
        sync_change_put(&again, &change[i]);
    }
    FUZZ_REQUIRE(span_equal(buf_span(&again), rows));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire wire = wire_of(span_of(data, size));
    struct sync_put put = sync_put_get(&wire);
    if (wire_ok(&wire))
        check_path(put.path);
    check_entries(span_of(data, size));
    check_changes(span_of(data, size));
    return 0;
}
