/* What is needed of S3's answers, all of which are two levels of elements. */
#pragma once

#include "runtime/json/json.h"

/*
 * A new object with the text of each of the root's children. One that has children itself becomes
 * an array, with such an object for each of its name. The root's own name is the member "/". NULL
 * for what is not well-formed, or has a DTD.
 */
json_t *s3_xml_parse(struct span text);
