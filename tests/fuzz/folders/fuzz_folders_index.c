/* An index that passes as sound must be safe to follow. The first byte is its number of entries. */
#include "runtime/storage/folders_index.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0 || 1 + data[0] * sizeof(struct tree_entry) > size)
        return 0;
    size_t entries_bytes = data[0] * sizeof(struct tree_entry);
    OWNED_TREE_LIST list = {0};
    buf_append(&list.entries, data + 1, entries_bytes);
    buf_append(&list.names, data + 1 + entries_bytes, size - 1 - entries_bytes);
    if (!folders_index_is_sound(&list))
        return 0;

    /* With no top folder, it builds each path and opens nothing. */
    OWNED_TREE_CURSOR cursor = tree_cursor_of(&list, -1);
    for (uint32_t number = 1; number < tree_list_count(&list); number++) {
        FUZZ_REQUIRE(!strchr(tree_list_name(&list, number), '/'));
        FUZZ_REQUIRE(tree_cursor_enter(&cursor, number) < 0);
    }
    return 0;
}
