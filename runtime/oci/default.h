/*
 * The config's `default_image`: what a sandbox or a template gets that names none. It is
 * everyone's, needs no grant, counts against no quota, and is never evicted. None of these waits.
 */
#pragma once

#include "runtime/oci/images.h"

/* As the config has it, which may be "host". */
const char *default_image_name(const struct runtime *runtime);
bool default_image_is_host(const struct runtime *runtime);
/* Whether that is one of its spellings. */
bool default_image_is_named(const struct runtime *runtime, const char *name);

/* A new pin. NULL for "host", and until it is here: images_pull() then joins the pull. */
json_t *default_image_find(struct runtime *runtime);

/* Has it pulled in the background: once after each start or change, and whenever it is missing. */
void default_image_review(struct runtime *runtime);
