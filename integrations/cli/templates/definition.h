/* What `paddock template add` is to build: from a template's file or a devcontainer.json. */
#pragma once

#include <limits.h>

#include "integrations/cli/arguments.h"
#include "runtime/json/json.h"

/*
 * `path` is a file, or a folder with a devcontainer.json. It applies the flags, and says on stderr
 * what it chose or left out. `out_folder` is where the definition's relative paths start.
 */
int definition_load(const char *path, const struct arguments *arguments, json_t **out_definition,
                    char out_folder[static PATH_MAX], struct err *err);