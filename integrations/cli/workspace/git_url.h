/* The URL of a remote, which may hold a user's token. */
#pragma once

#include "runtime/base/buf.h"

/* Appends it without its secrets; or nothing, if it can't tell where one would end. */
void git_append_clean_url(struct buf *out, const char *url);
