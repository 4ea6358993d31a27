/*
 * The outline of a JSON text, for one who passes the text on and needs only its envelope. It costs
 * a small part of what parsing all would. The usual parser reads what is kept, so keys that are
 * escaped or repeated mean here what they will mean there.
 */
#pragma once

#include "runtime/json/json.h"

#define JSON_OUTLINE_MAX (512 * KIB)

/*
 * As json_parse(), but arrays and objects inside `depth` others come out empty, and so do strings
 * that are written with more than `string_bytes`. What is left out is not checked. If more than
 * JSON_OUTLINE_MAX remains, that is ERR_LIMIT.
 */
int json_outline(struct span text, size_t depth, size_t string_bytes, json_t **out_value,
                 struct err *err);
