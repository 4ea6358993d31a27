/* Pictures in results. They come out of a sandbox, and go to a client that decodes them. */
#pragma once

#include "mcp-server/tools/call.h"

/* Of each side. A small file can claim a size that no client could decode. */
#define PICTURE_PIXELS_MAX 8000

struct picture_size {
    uint32_t width;
    uint32_t height;
};

/* What the header of a PNG, JPEG, GIF or WebP claims. Zeroes if it can't be told. */
struct picture_size picture_measure(struct span bytes);

static inline bool picture_is_too_large(struct picture_size size)
{
    return MAX(size.width, size.height) > PICTURE_PIXELS_MAX;
}

/* Adds an image block with these bytes, which files_picture_type() has taken for a picture. */
int call_show_picture(struct call *call, struct span bytes, struct err *err);

/* The same, unless that is no picture, too large or one too many. Returns whether it added it. */
bool call_add_picture(struct call *call, struct span base64);
/* Sets "image_count", and appends to `note` what became of them. */
int call_report_pictures(struct call *call, uint64_t left_out, struct buf *note, struct err *err);
