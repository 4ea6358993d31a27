/*
 * paddock-edge: how it is started, and how it reaches the daemon.
 *
 * The launcher starts it with the daemon, under an id of its own, and starts it again if it dies.
 * It can open no file and dial no socket, and it holds no authority: all that it does for a client,
 * it does with that client's own token, which only the daemon can check.
 *
 * The door is a pair of packet sockets that the launcher keeps open, so either side may restart.
 * For each connection, the edge makes a pair of stream sockets and sends one of them through the
 * door, in a packet that holds one of these:
 *
 *     {"token": TEXT}    an owner's token
 *     {"link": TEXT}     the token of a preview link or a file link
 *     {"front": OBJECT}  on a runner: what a front has said first on a link
 * (mcp-server/link/link.h)
 *     {}                 nothing: the greeting shows that the daemon is alive, and the end follows
 *
 * The daemon's first line there is the greeting, or {"error": {"code", "message"}} and the end. The
 * code is "denied" only if the token is unknown, expired or revoked, or with EDGE_NO_ACCESS.
 *
 *     token   {"ok": true, "id", "owner", "operator", "sandbox"?: the only one that it may use}
 *     link    {"ok": true, "id", "owner", "kind", "sandbox", "expires_ms", and what its kind adds}
 *
 * After that it is the protocol of docs/local-socket.md. The edge needn't wait for the greeting
 * before it sends the hello. The daemon hangs up as soon as the token ends, and when it dies: to
 * tell which, connect again.
 *
 * A link of the kind "preview" adds "port". It can open two things:
 *
 *     "port"      Wakes the sandbox, and dials. The answer {"ok": true} comes with a descriptor, a
 *                 non-blocking stream socket whose peer is the app, and the end follows. If nothing
 *                 listens, the error is "not_found", and beside it stands "ports": those that do.
 *     "preview"   A lease, which lasts as long as the link. After the answer, any bytes from the
 *                 edge count as activity, and a byte from the daemon says that the sandbox has
 *                 paused or stopped: the next request must dial, so as to wake it.
 *
 * Links of the kinds "download" and "upload" can open "file".
 */
#pragma once

#define EDGE_PROGRAM "paddock-edge"
/* Asks it to finish what is under way, and to exit. Block it before the start. */
#define EDGE_LEAVE_SIGNAL SIGUSR1

#define EDGE_PACKET_MAX 16384
/* How a denial's message starts if the token is good. Signing in again helps only with a scope. */
#define EDGE_NO_ACCESS "This token gives no access: "
#define EDGE_NO_SCOPE EDGE_NO_ACCESS "it lacks the scope "

/* A preview link is ORIGIN/PATH?paddock_token=TOKEN, and a file link is ORIGIN/files/TOKEN/NAME. */
#define EDGE_PREVIEW_PARAMETER "paddock_token"
#define EDGE_FILES_PATH "/files/"

/* It starts with these. Those that don't apply are closed. */
enum edge_fd {
    EDGE_FD_DOOR = 3,
    EDGE_FD_SITE,        /* what site_export() wrote */
    EDGE_FD_CERTIFICATE, /* a file in memory, to read by offset: the chain, in PEM */
    EDGE_FD_KEY,         /* the same for its key; on a runner, for the cluster's key */
    EDGE_FD_LISTEN,
    EDGE_FD_LISTEN_TWIN, /* [::1] beside 127.0.0.1, since browsers try that first for localhost */
    EDGE_FD_COUNT
};
