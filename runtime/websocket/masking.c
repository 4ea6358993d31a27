#include "runtime/websocket/masking.h"

#define MASKED 0x80
#define LENGTH_16_BITS 126
#define LENGTH_64_BITS 127
#define SHORT_HEADER_BYTES 2
#define KEY_BYTES 4

static void take_header_byte(struct masking *masking, uint8_t byte)
{
    if (++masking->header_bytes == SHORT_HEADER_BYTES) {
        uint8_t length = byte & ~MASKED;
        masking->length_bytes = length == LENGTH_64_BITS   ? sizeof(uint64_t)
                                : length == LENGTH_16_BITS ? sizeof(uint16_t)
                                                           : 0;
        masking->length = masking->length_bytes > 0 ? 0 : length;
    } else {
        masking->length = masking->length << 8 | byte;
    }
    if (masking->header_bytes == SHORT_HEADER_BYTES + masking->length_bytes) {
        masking->skipped_bytes =
            MIN(masking->length, (uint64_t)INT64_MAX) + (masking->is_wanted ? KEY_BYTES : 0);
        masking->header_bytes = 0;
    }
}

size_t masking_check(struct masking *masking, struct span input)
{
    for (size_t at = 0;; at++) {
        size_t skipped = MIN(masking->skipped_bytes, input.length - at);
        masking->skipped_bytes -= skipped;
        at += skipped;
        if (at == input.length ||
            (masking->header_bytes == 1 && (bool)(input.data[at] & MASKED) != masking->is_wanted))
            return at;
        take_header_byte(masking, input.data[at]);
    }
}
