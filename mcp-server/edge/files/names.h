/* Files' names in URLs and in headers, and the ranges that clients ask for. */
#pragma once

#include "runtime/base/buf.h"

/* Undoes the escapes in a part of a URL's path. Returns -1 unless the result is UTF-8 without NULs.
 */
int names_unescape(struct buf *out, struct span text);

/* The line Content-Disposition, with its CRLF, for a download under a name that is UTF-8. */
void names_put_disposition(struct buf *out, struct span name);

struct byte_range {
    bool from_end; /* then it is the last `length` bytes */
    uint64_t offset;
    uint64_t length; /* at most INT64_MAX, which is all that there is */
};

/* Whether the value of Range is one range of bytes. A server may ignore any other, and we do. */
bool names_parse_range(struct span text, struct byte_range *out_range);
