/*
 * Init's memory counts for every idle sandbox, so large blocks go back to the kernel at once. But
 * faulting them in again for each frame would be most of a transfer's time, so they are kept while
 * large frames flow.
 */
#pragma once

#include <stddef.h>

void heap_open(void);
/* For each frame that comes or goes. */
void heap_note_frame(size_t bytes);
/* Gives back what was kept. It follows by itself when the large frames stop. */
void heap_shrink(void);
/* Gives back every free page. */
void heap_trim(void);
