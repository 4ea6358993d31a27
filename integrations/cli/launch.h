/* Turns the config into the launcher's command line, and runs it. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/config/paths.h"

/* Reads the config in `paths`. An error names the file, the line and the key. */
int launch_load_config(const struct paths *paths, struct config *out_config, struct err *err);

/* Opens the state folder, which is made if it is missing. */
int launch_make_state(const struct paths *paths, int *out_fd, struct err *err);

/* Makes this process the launcher, and returns only on failure. */
int launch_here(const struct paths *paths, bool in_new_scope, struct err *err);

/*
 * Starts the daemon in the background, and waits until its socket listens. It is no failure if
 * another launcher has got there first, though that one may not listen yet, or no longer.
 */
int launch_detached(const struct paths *paths, struct err *err);
