/* The files of VMs' memory images, which the launcher opens for the daemon and never reads. */
#pragma once

#include <stdint.h>

/* In the state folder. */
#define STATE_MEMORIES "memories"

/* Letters, digits and "-". What it means is the daemon's business. */
struct memory_name {
    char text[48];
};

/* What LAUNCHER_MEMORY_LIST gives a row of. */
struct memory_file {
    struct memory_name name;
    int64_t modified_ms; /* since the epoch */
};
