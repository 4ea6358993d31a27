/*
 * paddock-remote: one connection to the /v1/stream of a remote Paddock. It is a program of its own
 * so that `paddock` needn't link TLS and websockets.
 *
 * Its argument is the URL, the token is in its environment, and its stdin is a stream socket. Its
 * first line there is {"ok": true}, or {"error": {"code", "message"}} and the end. Only after the
 * code "unavailable" is it worth trying again. From then on the socket is as good as the daemon's
 * local one, and the program ends when either side does.
 */
#pragma once

#define REMOTE_PROGRAM "paddock-remote"

#define REMOTE_URL_VARIABLE "PADDOCK_URL"
#define REMOTE_TOKEN_VARIABLE "PADDOCK_TOKEN"
#define REMOTE_CLEARTEXT_VARIABLE "PADDOCK_ALLOW_CLEARTEXT"
