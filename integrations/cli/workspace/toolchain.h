/* One toolchain: a folder of the user's, and the volume that holds its copy. */
#pragma once

#include "integrations/cli/workspace/toolchains.h"

/* A volume's limits, as sandbox_create has them. */
#define TOOLCHAINS_MAX 8
#define TOOLCHAIN_PATH_SIZE 256
#define TOOLCHAIN_VOLUME_SIZE 64

/* Files at the top of a copy that are ours. */
#define TOOLCHAIN_OWN_PREFIX ".paddock-toolchain-"
#define TOOLCHAIN_LAST_FILE TOOLCHAIN_OWN_PREFIX "end"

struct toolchain {
    const char *language; /* NULL for one that the user named */
    char version[TOOLCHAIN_PATH_SIZE];
    char path[TOOLCHAIN_PATH_SIZE];
    char bin[TOOLCHAIN_PATH_SIZE];
    char volume[TOOLCHAIN_VOLUME_SIZE]; /* FAMILY-FINGERPRINT. A folder's copies are one family. */
};

/* toolchain_managers.c */

/* Fills at most `max`, one for each language, and returns how many. Appends to `warnings`. */
size_t toolchain_search(const char *project_path, const char *home, struct toolchain *out,
                        size_t max, json_t *warnings);

/* toolchain_files.c. All leave out credentials and documentation, and follow no link. */

/* Whether a file or folder of this name commonly holds credentials. */
bool toolchain_name_is_secret(const char *name, bool is_folder);
/* It looks three levels deep, which is where programs and packages are installed. */
int toolchain_fingerprint(const char *path, uint64_t *out_fingerprint, struct err *err);
int toolchain_measure(const char *path, uint64_t *out_bytes, struct err *err);
/* As a tar, whose last entry is an empty TOOLCHAIN_LAST_FILE. */
int toolchain_pack(const char *path, link_sink *sink, void *context, struct err *err);

/* toolchain_volume.c */

int toolchain_name_volume(struct toolchain *toolchain, const struct link_target *target,
                          struct err *err);
/* A mask of those whose copies are whole. In doubt, one is not. */
unsigned toolchain_find_copies(const struct toolchain *list, size_t count,
                               const struct link_target *target);
/* Others may be copying the same one. */
int toolchain_copy(const struct toolchain *toolchain, const struct link_target *target,
                   struct err *err);
/* Deletes, as far as no sandbox has them, the older copies of these and the oldest of others. */
void toolchain_prune(const struct toolchain *list, size_t count, const struct link_target *target);
