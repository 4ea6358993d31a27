/* The flags of `paddock mcp` that are about a workspace. */
#pragma once

#include "integrations/cli/arguments.h"
#include "integrations/cli/workspace/sidecar.h"

/* Start with a zeroed one. Without --workspace, `options.folder` stays NULL. */
struct sidecar_flags {
    struct sidecar_options options;
    char key[33];
    struct buf includes;
    struct buf toolchains;
};

/* `folder` is the workspace, or NULL. Also adds it to the daemon's `hello`. */
int sidecar_flags_read(struct sidecar_flags *flags, const char *folder,
                       const struct arguments *arguments, const struct daemon *daemon,
                       json_t *hello, struct err *err);
void sidecar_flags_free(struct sidecar_flags *flags);

/* Whether the folders that they name can be used, as far as that is quick to tell. */
int sidecar_flags_check(const struct sidecar_flags *flags, struct err *err);
