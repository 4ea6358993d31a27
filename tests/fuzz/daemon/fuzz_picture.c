/* Any bytes as a picture that a sandbox shows. */
#include "mcp-server/tools/picture.h"
#include "runtime/base/text.h"
#include "runtime/init/files/protocol.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span bytes = span_of(data, size);
    struct picture_size claimed = picture_measure(bytes);
    FUZZ_REQUIRE(files_picture_type(bytes) || (claimed.width == 0 && claimed.height == 0));

    OWNED_BUF base64 = {0};
    struct call call = {0};
    text_encode_base64(&base64, bytes);
    FUZZ_REQUIRE(call_add_picture(&call, buf_span(&base64)) ==
                 (files_picture_type(bytes) && !picture_is_too_large(claimed)));
    json_decref(call.images);
    return 0;
}
