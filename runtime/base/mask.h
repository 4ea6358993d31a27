/* Hides known values in bytes that come in pieces. Lengths stay the same, so framing holds. */
#pragma once

#include "runtime/base/buf.h"

#define MASK_BYTE '*'

/* Start with a zeroed one. */
struct mask {
    struct buf values;  /* each as wire_put_bytes() writes it */
    struct buf held;    /* the end of the input so far, which may be the start of a value */
    size_t held_hidden; /* how much of that is the end of a whole value too */
};

/* An empty value is ignored. Check `values.failed` afterwards. */
void mask_add(struct mask *mask, struct span value);
/*
 * Adds each line of a value that has several, since a diff or a terminal puts bytes between them.
 * Short lines and PEM's dashed ones are left out: they occur where there is no secret.
 */
void mask_add_lines(struct mask *mask, struct span value);
/* Adds the three forms that a value can have inside longer base64, whatever is around it. */
void mask_add_base64(struct mask *mask, struct span value);
/* Wipes the values. */
void mask_free(struct mask *mask);

/* Appends all that is sure by now. With `is_last`, that is all. */
void mask_feed(struct mask *mask, struct span piece, bool is_last, struct buf *out);
/* For bytes that are complete. Returns whether it hid anything. */
bool mask_apply(const struct mask *mask, uint8_t *data, size_t length);
