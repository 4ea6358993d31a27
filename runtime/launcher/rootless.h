/* How a launcher that is not root gets the rights that it needs. */
#pragma once

#include "runtime/launcher/ids.h"

/* Whether this process is root, with all of the host's ids at its disposal. */
bool rootless_is_unneeded(void);

/*
 * Moves this process into a new user and mount namespace, where it has every capability. Ids keep
 * their numbers there. Sandboxes' namespaces nest in that one, so newuidmap runs only once.
 *
 * `out_note` says why there is only one id. On failure, the process is where it was.
 */
int rootless_enter(struct ids *out_ids, char out_note[LAUNCHER_NOTE_MAX], struct err *err);
