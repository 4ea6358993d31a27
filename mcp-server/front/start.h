/*
 * paddock-front: how it is started. `paddock front` reads the config and the keys, and becomes it.
 *
 * That first process is the supervisor, which hears nobody. It opens the listeners, and keeps two
 * children running: paddock-edge, and the router, which is this program again. Both are confined,
 * and die with it. Only the router gets the cluster's key, and only the edge the TLS key.
 */
#pragma once

#define FRONT_PROGRAM "paddock-front"
#define FRONT_ROUTER_ARGUMENT "--route"

/* Files in memory, to read by offset. Those that don't apply are closed. */
enum front_fd {
    FRONT_FD_SETTINGS = 3, /* {"address", "port": to listen on, "cluster": for members_start()} */
    FRONT_FD_CLUSTER_KEY,
    FRONT_FD_SITE, /* these three are for the edge: see enum edge_fd */
    FRONT_FD_CERTIFICATE,
    FRONT_FD_KEY,
    FRONT_FD_DOOR, /* the router's end, which the supervisor adds */
    FRONT_FD_COUNT
};
