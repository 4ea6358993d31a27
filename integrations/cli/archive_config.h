/* Where archives go, and with which credentials: for paddock-archiver alone. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/config/paths.h"

/* Start with a zeroed one. */
struct archive_config {
    struct buf folder; /* absolute; empty for a bucket */
    json_t *settings;  /* see ARCHIVER_FD_CONFIG */
};

int archive_config_load(const struct config *config, const struct paths *paths,
                        struct archive_config *out, struct err *err);
void archive_config_free(struct archive_config *archive);

/* Makes the archiver's file, and takes the credentials out of our environment. */
int archive_config_export(const struct archive_config *archive, int *out_fd, struct err *err);
