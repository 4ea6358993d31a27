/*
 * The launcher is the only part of Paddock that is root, on the host or (rootless) in a user
 * namespace. Its first process sets the host up and then only supervises: the gateway, the edge,
 * the daemon, and the workers that make namespaces, mounts and cgroups for that. All are
 * single-threaded, so they can fork freely, and small, so that it is fast.
 *
 * Nothing about a sandbox is kept in memory. Its folder, its cgroup and its init's socket are found
 * by its id, which is why any of these processes may die at any point.
 */
#pragma once

#include "runtime/launcher/cgroup.h"
#include "runtime/launcher/disk.h"
#include "runtime/launcher/edge.h"
#include "runtime/launcher/gateway.h"
#include "runtime/launcher/ids.h"
#include "runtime/launcher/protocol.h"
#include "runtime/launcher/reload.h"
#include "runtime/namespace/steering.h"
#include "runtime/storage/storage.h"

/* In the state folder, which is the launcher's working folder. */
#define STATE_GATEWAY "gateway" /* the gateway's */
#define STATE_GATEWAY_CONTROL "gateway-control.sock"
#define STATE_IMAGES "images"
#define STATE_INSTANCES "instances" /* the inits' sockets */
#define STATE_PORTS "ports"         /* a file: where the edge has listened */
#define STATE_STAGE "stage"         /* empty folders, to mount on while a root is put together */
#define STATE_STEERING "steering"   /* the sockets on which inits hand out the gateway's */
#define STATE_STORAGE "storage"
#define STATE_STORE "store" /* the daemon's */

struct launcher {
    struct launcher_facts facts;
    struct ids ids;
    struct cgroup_tree cgroups;
    struct disk disk;
    struct storage *storage; /* NULL if `facts` has a blocker */
    struct steering steering;
    struct program daemon;
    struct gateway gateway;
    struct edge edge;
    struct reload reload;
    struct {
        struct program program;
        const char *folder; /* NULL for a bucket */
        int config_fd;
    } archiver;
    struct {
        struct program program;
        const char *credentials; /* a path, or NULL */
    } puller;
    struct program fetcher;

    int images_fd;
    int instances_fd;
    int listen_fd;
    int config_fd;
    int init_program_fd; /* a sealed copy, so that no sandbox can reach the real file */
    int layers_program_fd;
};

enum supervisor_end {
    SUPERVISOR_SHUT_DOWN,
    SUPERVISOR_LEFT_RUNNING, /* sandboxes live on */
    SUPERVISOR_FAILED,
};

/* Runs the workers and the daemon, which all start anew if one dies; the gateway; and the edge. */
enum supervisor_end supervisor_run(struct launcher *launcher);

/* Serves requests until the daemon goes away. */
void worker_serve(struct launcher *launcher, int socket_fd);
