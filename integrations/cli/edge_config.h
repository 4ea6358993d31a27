/* What the edge is started with. It can open no file, so its files are read here. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/config/paths.h"

/* Copies the files of "tls" into memory. Without that key, the outputs are left as they are. */
int edge_config_export_tls(const struct config *config, const struct paths *paths,
                           int *out_certificate_fd, int *out_key_fd, struct err *err);

/* The same for "cluster.key_file", which must be set. */
int edge_config_export_cluster_key(const struct config *config, const struct paths *paths,
                                   int *out_fd, struct err *err);
