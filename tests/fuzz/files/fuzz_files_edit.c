/* The input is: flags, the two texts' lengths, the two texts, and the file. */
#include "runtime/init/files/mismatch.h"
#include "tests/fuzz/fuzz.h"

static void check_splices(struct editor *editor, struct span file, bool replace_all)
{
    struct err err;
    struct editor_splice splice;
    size_t count = 0;
    size_t end = 0;
    int found;
    for (; (found = editor_next(editor, &splice, &err)) > 0; count++) {
        FUZZ_REQUIRE(splice.offset >= end);
        end = splice.offset + splice.length;
        FUZZ_REQUIRE(end <= file.length);
    }
    FUZZ_REQUIRE(count <= editor_match_count(editor));
    FUZZ_REQUIRE(found < 0 || !replace_all || count == editor_match_count(editor));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3)
        return 0;
    struct span rest = span_of(data + 3, size - 3);
    struct files_edit edit = {span_slice(rest, 0, data[1]), span_slice(rest, data[1], data[2]),
                              data[0] & 1};
    struct span file = span_slice(rest, (size_t)data[1] + data[2], SIZE_MAX);
    enum charset charset =
        data[0] & 2 ? charset_detect(file, true).charset : (data[0] >> 2) % CHARSET_COUNT;

    struct err err;
    OWNED_EDITOR *editor = NULL;
    if (editor_new(file, charset, &edit, &editor, &err) < 0)
        return 0;

    struct mismatch mismatch = {"file", file, charset, &edit};
    if (editor_match_count(editor) == 0)
        mismatch_explain_none(&mismatch, &err);
    else
        mismatch_explain_several(&mismatch, editor, &err);
    FUZZ_REQUIRE(text_is_utf8(span_of_string(err.message)));
    FUZZ_REQUIRE(strlen(err.message) < ERR_MESSAGE_MAX - 1);

    check_splices(editor, file, edit.replace_all);
    return 0;
}
