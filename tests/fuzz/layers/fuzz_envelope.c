/* However its input is cut into pieces, an envelope yields only what would be wrapped to give it.
 */
#include "runtime/layers/envelope.h"
#include "tests/fuzz/fuzz.h"

#define OWNED_ENVELOPE CLEANUP(envelope_free) struct envelope

static void wrap(struct span manifest, struct span layer, struct buf *out)
{
    OWNED_ENVELOPE envelope = {0};
    struct err err;
    FUZZ_REQUIRE(envelope_put_head(&envelope, manifest, out, &err) == 0);
    envelope_add(&envelope, layer);
    buf_append_span(out, layer);
    FUZZ_REQUIRE(envelope_put_tail(&envelope, out, &err) == 0);
}

static bool is_accepted(struct span input, size_t step)
{
    OWNED_ENVELOPE envelope = {0};
    OWNED_BUF layer = {0};
    OWNED_BUF again = {0};
    struct err err;
    for (size_t at = 0; at < input.length; at += step) {
        struct span piece;
        if (envelope_take(&envelope, span_slice(input, at, step), &piece, &err) < 0)
            return false;
        buf_append_span(&layer, piece);
    }
    if (envelope_verify(&envelope, &err) < 0)
        return false;
    wrap(buf_span(&envelope.manifest), buf_span(&layer), &again);
    FUZZ_REQUIRE(span_equal(input, buf_span(&again)));
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    size_t step = (size_t)data[0] + 1;
    struct span input = span_of(data + 2, size - 2);
    is_accepted(input, step);

    OWNED_BUF whole = {0};
    wrap(span_slice(input, 0, data[1]), span_slice(input, data[1], SIZE_MAX), &whole);
    FUZZ_REQUIRE(is_accepted(buf_span(&whole), step));
    /* A cut is whole if the layer holds a true tail, whose hash the fuzzer learns from memcmp. */
    struct span tail_header =
        span_slice(buf_span(&whole), whole.length - ENVELOPE_HASH_BYTES - 8, 8);
    if (!memmem(input.data, input.length, tail_header.data, tail_header.length))
        FUZZ_REQUIRE(!is_accepted(span_slice(buf_span(&whole), 0, size), step));
    whole.data[step * data[1] % whole.length] ^= 1;
    FUZZ_REQUIRE(!is_accepted(buf_span(&whole), step));
    return 0;
}
