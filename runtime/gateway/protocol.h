/*
 * paddock-gateway: how it is started, and what the daemon and the operator say to it.
 *
 * The launcher starts it with the daemon, under an id of its own and in a folder of its own, and
 * starts it again if it dies. It outlives a daemon, and a daemon outlives it.
 *
 * Both of its sockets carry JSON, one object a line. Each request is answered, in order, with
 * {"ok": true, ...} or {"error": {"code", "message"}}.
 *
 * CONTROL is the daemon's. A new connection replaces the old one, and the sandboxes stay.
 *
 *   {"op": "set", "sandbox", "instance", "owner", "layers": [...], "secrets": [names]}
 *       Serves a sandbox, or changes what it may reach: see access_new(). It is answered once the
 *       kernel's map agrees, and the connections that are no longer allowed have been ended. With
 *       another `instance` than before, its sockets are fetched anew. If it fails, the sandbox
 *       is not served until the next one succeeds.
 *       With "record": {"sandbox_mb", "total_mb"}, its HTTP responses are kept: see record/. With
 *       "playback": an id, that sandbox's recording takes the place of `layers` and the network.
 *   {"op": "remove", "sandbox"}              Ends its connections, and forgets it. Safe to repeat.
 *                                            With "keep_stand_ins", a later "set" finds those.
 *   {"op": "keep_only", "sandboxes": [ids]}  Removes all others, also what an earlier gateway left.
 *   {"op": "ping", "sandbox"?}               Answered once all denials so far have been sent, and
 *                                            all other events of that sandbox.
 *   {"op": "find_recording", "sandbox", "owner"}  Fails if there is none.
 *   {"op": "remove_recording", "sandbox"}    Also its place in a playback. Safe to repeat.
 *
 * Events come between the answers:
 *
 *   {"event": "secrets", "pid", "secrets": [{"name", "owner"?, "hosts", "exposed", "value"}]}
 *       First of all, once the trust files are written; and after each change, before the operator
 *       is answered. `value` is for the sandbox's variable: the placeholder, unless it is exposed.
 *       `pid` is the gateway's.
 *   {"event": "recordings", "sandboxes": [ids]}
 *       Next, on a new connection: all for which "remove_recording" would remove something.
 *   {"event": "denied", "sandbox", "host", "port", "reason", "detail"?}
 *       Sent before the sandbox can see the refusal, and before the ring's record is consumed.
 *       `host` is a name or an address, and `port` is 0 for a look-up. `reason` is a
 *       verdict_name(), or one of those below, which come with a sentence in `detail`.
 *   {"event": "connection", "sandbox", "host", "port", "count", "sent_bytes", "received_bytes"}
 *       Once an allowed connection has ended.
 *   {"event": "secret", "sandbox", "name", "host", "port", "method", "count"}
 *       For each request that a secret is put into.
 *   {"event": "unrecorded", "sandbox", "host"?, "port"?, "reason", "count"}
 *       For what its recording lacks. `reason` is an UNRECORDED_*.
 *   {"event": "dropped", "sandbox", "reason", "of": "denied", "count"}
 *       For the denials beyond a rate. Beyond a rate these four come up to a second late, merged
 *       with their likes. If even those are many, the rest lose their host, port and method.
 *
 * ADMIN is the operator's, so that no secret's value passes through the daemon.
 *
 *   {"op": "set", "name", "value" (base64), "hosts", "owner"?, "methods"?, "paths"?, "expose"?}
 *   {"op": "remove", "name", "owner"?}
 *   {"op": "list"} -> "secrets": all but the values, and "in_file" for those of "follow"
 *   {"op": "follow", "secrets"?: [each as for "set"]} -> "refused"?: an index, and "why"
 *       Replaces those of the config's secrets_file: all, or none. They are never stored, and go
 *       before a stored one of the same name and owner.
 */
#pragma once

#define GATEWAY_PROGRAM "paddock-gateway"
/* Beside the daemon's socket, with mode 0600. */
#define GATEWAY_ADMIN_SOCKET_NAME "gateway.sock"

#define DENIAL_PROTOCOL "protocol" /* not TCP, or not what the port is for */
#define DENIAL_MISMATCH "mismatch" /* SNI or Host names another site than was dialled */
#define DENIAL_SECRET "secret"     /* a placeholder where its secret may not go */
#define DENIAL_LIMIT "limit"       /* too many connections or names */
#define DENIAL_UPSTREAM "upstream" /* allowed, but it can't be resolved, reached or verified */
#define DENIAL_PLAYBACK "playback" /* the network is off, and the recording lacks it */

#define UNRECORDED_TOO_LARGE "too_large"       /* for what is left of the sandbox's limit */
#define UNRECORDED_NO_ROOM "no_room"           /* all recordings together are at theirs */
#define UNRECORDED_EVICTED "evicted"           /* all of it went, to make room for another */
#define UNRECORDED_WRITE_FAILED "write_failed" /* a full disk, for example */
#define UNRECORDED_CUT "cut"                   /* one side left before the response's end */
#define UNRECORDED_EARLY "early_answer"        /* the response ended before the request did */
#define UNRECORDED_UPGRADE "upgrade"           /* a websocket, for example */
#define UNRECORDED_NOT_HTTP "not_http"
#define UNRECORDED_ADDRESS "address"     /* the sandbox dialled no name */
#define UNRECORDED_HANDSHAKE "handshake" /* the client didn't take our certificate, or HTTP/1.1 */

/* It starts with these. Those that the host can't give are closed. */
enum gateway_fd {
    GATEWAY_FD_CONTROL = 3, /* listens */
    GATEWAY_FD_ADMIN,       /* listens */
    /* A file to read from its start: {"trust": PEM certificates, "proxy"?: URL, "no_proxy"?: text}
     */
    GATEWAY_FD_CONFIG,
    GATEWAY_FD_SANDBOXES, /* a folder: see runtime/network/plan.h */
    GATEWAY_FD_CGROUPS,   /* the cgroup v2 folder that has one for each sandbox's id */
    GATEWAY_FD_MAP,       /* ebpf/egress.h; it may hold an earlier gateway's entries */
    GATEWAY_FD_RING,
    GATEWAY_FD_SECRETS, /* see runtime/base/handover.h: the latest "follow" */
    GATEWAY_FD_COUNT
};

/* In its folder. The launcher copies these into the image, so that sandboxes trust its CA. */
#define GATEWAY_TRUST_CA "trust-ca.pem"
#define GATEWAY_TRUST_BUNDLE "trust-bundle.pem" /* the host's certificates, and the CA */
#define GATEWAY_TRUST_JAVA "trust-cacerts"      /* the same, as Java's default key store */

/* Of that store's format, which paddock-layers reads too. */
#define JKS_MAGIC 0xFEEDFEEDU
#define JKS_VERSION 2
/* What the checksum starts with: Java's usual password in UTF-16, and the format's own salt. */
#define JKS_SEAL "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"
