/* The files that `paddock setup` puts on the host. Each change is reported on stdout. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define INSTALL_PREFIX "/usr/local"

/*
 * Whether the programs run from PREFIX/bin and PREFIX/libexec, where only root can change them.
 * A service must not run anything else as root.
 */
bool install_find_prefix(char out_prefix[PATH_MAX]);

/* Both set `*changed` if they had something to do, and otherwise leave it alone. */

/* Copies the programs to INSTALL_PREFIX. */
int install_programs(bool *changed, struct err *err);
/* Writes the file `name` of integrations/ to `path`, with `prefix` for each @PREFIX@. */
int install_template(const char *name, const char *prefix, const char *path, bool *changed,
                     struct err *err);

/* What is gone already is no error. */
int install_remove_programs(struct err *err);
int install_remove(const char *path, struct err *err);
