/* The one line that the user's own config for ssh gets. */
#pragma once

#include "runtime/base/buf.h"

#define INCLUDE_FOLDER "paddock"
#define INCLUDE_LINE "Include " INCLUDE_FOLDER "/*.conf"

/* Appends `config` with the line in force, or without it. False if it is so already. */
bool include_set(const struct buf *config, bool is_wanted, struct buf *out);
