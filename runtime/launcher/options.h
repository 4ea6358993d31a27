/*
 * How `paddock-launcher` is run. `paddock serve` reads the config and passes on what the launcher
 * needs of it, so that the root process parses no JSON. Its folders are those of paths_own().
 *
 *     --storage auto|btrfs|folders
 *     --pool-mb N, --total-memory-mb N   0 for the default
 *     --config-fd N                      what config_export() wrote, for the daemon
 *     --gateway-config-fd N              for the gateway: see GATEWAY_FD_CONFIG
 *     --secrets-fd N                     for the gateway: see GATEWAY_FD_SECRETS
 *     --archiver-config-fd N             see ARCHIVER_FD_CONFIG
 *     --archive-folder PATH              absolute; left out for a bucket
 *     --registry-credentials PATH        absolute; see PULLER_FD_CREDENTIALS
 *     --site-fd N                        what site_export() wrote, for the edge and the daemon
 *     --address A, --port N              for the edge to listen on; port 0 for any
 *     --may-move 0|1                     whether another port will do if that one is taken
 *     --certificate-fd N, --key-fd N     for the edge, if it serves TLS; a runner's gets the
 *                                        cluster's key
 *     --reload-with PATH                 run as `PATH policy reload` when a policy's file changes
 *     --socket-gid N                     the group that may connect
 *     --ready-fd N                       closed once the socket listens, or on failure
 *
 * It stays in the foreground and logs to stderr. SIGINT stops the sandboxes too, as `paddock
 * shutdown` does. SIGTERM leaves them running, for the next launcher to find.
 *
 * Its cgroups go below the one it starts in, unless those of an earlier launcher still exist: then
 * it moves in with them. On cgroup v2 it gets limits only if no other process shares that cgroup.
 */
#pragma once

#define LAUNCHER_PROGRAM "paddock-launcher"

/* In the state folder. It is held with flock() until the launcher and its workers are all gone. */
#define LAUNCHER_LOCK_NAME "lock"

/* The exit code when another launcher holds the lock. That one may be starting, or going away. */
#define LAUNCHER_EXIT_BUSY 3
