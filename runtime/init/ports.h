/* The TCP ports that something in the sandbox listens on. */
#pragma once

#include <stdio.h>

#include "runtime/init/protocol.h"

/* Adds those in a table such as /proc/net/tcp to `status`. If there are too many, the lowest. */
void ports_add_listening(FILE *table, struct init_status *status);
