/*
 * What a front and a runner's daemon say to each other, over links (mcp-server/link/link.h).
 *
 * A front keeps nothing that it can't ask for again, and no runner relies on its guesses: one that
 * lacks a sandbox says so, and the front looks further. Either side ignores members that it doesn't
 * know, so the two may be of different releases.
 *
 * A link that opens with {} carries questions, one a line, and their answers in any order. Both
 * have the same "id". A refusal is an answer with "error". Any answer has "is_draining" while
 * that is so, since what a runner lacks may have left it after its last "state".
 *
 *     ask "state"     -> "name", "version", "running", "capacity", "is_draining",
 *                        "settings": those that all runners should agree on
 *                     With "gather": some runner is draining.
 *     ask "prove"     "hash" of a token or a link, or an issuer's "token"
 *                     -> "credential": its record, "greeting": see mcp-server/edge/protocol.h
 *     ask "find"      "owner", "sandbox" (an id or a name), "traces"?
 *                     -> "has", or with "traces" "had": it is deleted, and its trace is here
 *     ask "names"     "owner" -> "names" of its first sandboxes, and their "count" in all
 *     ask "project"   "credential", "hello" of the stream "workspace"
 *                     -> "names" of the project's sandboxes, and "has" if the default one is here
 *     ask "offer"     "credential", "hello", "arguments" of sandbox_create, "ticket"?, "key"?
 *                     -> "has": that very request, or a volume that it names
 *                        "is_repeat", "load" (0 to 1), "nearness" (0 to 2)
 *                        "refusal"?: why it is full
 *                        "running", "stored": what the owner has here
 *
 * A link that opens with {"credential": RECORD} is a client's connection, as in
 * docs/local-socket.md. The front vouches for the record. A hello may have "front": TERMS, and a
 * refusal of it "front": NOTE. In "mcp" the link carries one call at a time, with a line "@ TERMS"
 * before the call, and perhaps a line "@ NOTE" before its reply.
 *
 *     TERMS   "has_created"        the client's session has called sandbox_create
 *             "default"            what another runner has called the client's default sandbox
 *             "unclaimed"          no runner that is up has this sandbox: look in the shared place,
 *                                  and then create it or fail as a single machine would
 *             "absent"             the name of a runner that is down
 *             "running", "stored"  what the owner has on the other runners
 *             "names"              of the owner's sandboxes on all runners, and "count" of them
 *             "knows_volumes"      the front has chosen this runner with all volumes in mind
 *     NOTE    "missing"            it did nothing, since it lacks this sandbox
 *             "is_default"         that is the client's default sandbox
 *             "is_full"            it did nothing, since it has no room
 *             "volumes"            it did nothing, since it lacks some of these, which a workspace
 * adds "wants_names"        it did nothing, and would list the choices in its error "made" [id,
 * name] of a new sandbox "listed"             [microseconds of creation, line of text] of each in a
 * listing
 */
#pragma once

#define FRONT_NOTE_MARK "@"

#define FRONT_QUESTION_MAX_BYTES MIB

/* A front words a listing of all runners as each does its own. */
#define SANDBOX_LIST_PAGE 100
#define SANDBOX_LIST_MORE "There are more: call again with cursor \"%" PRIu64 "\"."
#define SANDBOX_LIST_NONE "No sandboxes."
