/* The command line of options.h, once it is read. */
#pragma once

#include "runtime/launcher/edge.h"
#include "runtime/storage/storage.h"

/* A descriptor or an id that was not given is -1. */
struct arguments {
    enum storage_kind storage;
    uint64_t pool_mb;
    uint64_t total_memory_mb;
    gid_t socket_gid;
    int config_fd;
    int ready_fd;
    int archiver_config_fd;
    const char *archive_folder;       /* or NULL */
    const char *registry_credentials; /* or NULL */
    int gateway_config_fd;
    int secrets_fd;
    const char *reload_with;
    struct edge_options edge;
};

int arguments_parse(int argc, char **argv, struct arguments *out, struct err *err);
