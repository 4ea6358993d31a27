/*
 * paddock-archiver: how it is started, and what the daemon and it say to each other.
 *
 * It serves one request, on a SOCK_SEQPACKET socket, and exits. Its answer ends with ARCHIVER_END
 * or ARCHIVER_ERROR. It talks to the network, so the daemon trusts none of its packets.
 */
#pragma once

#include "runtime/base/id.h"
#include "runtime/base/wire.h"

#define ARCHIVER_PROGRAM "paddock-archiver"
#define ARCHIVER_PACKET_MAX (64 * KIB)
/* Where the objects are, below the operator's folder or prefix. */
#define ARCHIVER_FOLDER "sandboxes"

/* For a folder, it starts in ARCHIVER_FOLDER. The two files are sealed, and hold JSON. */
enum archiver_fd {
    ARCHIVER_FD_CONNECTION = 3,
    /* {} for a folder, or {endpoint, bucket, prefix, region, key_id?, secret?, token?} */
    ARCHIVER_FD_CONFIG,
    ARCHIVER_FD_NETWORK, /* {trust, proxy?, no_proxy?}, as the gateway has it */
    ARCHIVER_FD_COUNT
};

/* A packet's first byte. A request is the first packet, and the rest of it is the key. */
enum archiver_packet {
    /* DATA follows, and then END. The object appears whole, and only if the answer is heard. */
    ARCHIVER_PUT,
    ARCHIVER_GET,    /* -> DATA */
    ARCHIVER_DELETE, /* also what a put has left half done. Safe to repeat */
    ARCHIVER_LIST,   /* has no key -> OBJECT */

    ARCHIVER_DATA,
    ARCHIVER_OBJECT,
    ARCHIVER_END,
    ARCHIVER_ERROR,
};

/* ID.RANDOM.NAME.paddock, which is safe as a file name and in a URL. No two puts have the same. */
#define OBJECT_NAME_MAX 63
struct object_key {
    char text[128];
};

struct object_origin {
    struct sandbox_id id;
    char name[OBJECT_NAME_MAX + 1];
};

struct object_key object_key_new(const struct sandbox_id *id, const char *name);
/* Returns -1 unless `text` has exactly that form. `out_origin` is optional. */
int object_key_parse(struct span text, struct object_key *out_key,
                     struct object_origin *out_origin);

struct object_entry {
    struct object_key key;
    uint64_t size_bytes;
    uint64_t modified_ms; /* since the epoch */
};

void object_entry_put(struct buf *out, const struct object_entry *entry);
int object_entry_get(struct span body, struct object_entry *out);

/* These block. */
int archiver_send(int connection_fd, enum archiver_packet kind, struct span body, struct err *err);
void archiver_send_error(int connection_fd, const struct err *err);
