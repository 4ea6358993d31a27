/*
 * A temporary bare repository that borrows the user's objects. Packs are made and checked there,
 * since git would otherwise write them into the user's own.
 */
#pragma once

#include "integrations/cli/workspace/repository_state.h"

/* Start with `{.fd = -1}`. */
struct scratch {
    char path[PATH_MAX];
    int fd;
};

void scratch_remove(struct scratch *scratch);
#define OWNED_SCRATCH CLEANUP(scratch_remove) struct scratch

int scratch_make(struct scratch *scratch, const struct repository *repository, struct err *err);
int scratch_write(const struct scratch *scratch, const char *name, struct span content,
                  struct err *err);

#define SCRATCH_ARGV(...) ARGV("--git-dir=.", __VA_ARGS__)
