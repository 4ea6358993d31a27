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
/* Below the operator's folder or prefix: where objects with a key are, and those with a path. */
#define ARCHIVER_FOLDER "sandboxes"
#define ARCHIVER_SHARED_FOLDER "shared"
#define ARCHIVER_NOTE_MAX_BYTES (4 * MIB)

/* LAUNCHER_ARCHIVER's flag. */
enum archiver_start {
    ARCHIVER_START_SHARED = 1 << 0, /* the request will have a path */
    ARCHIVER_START_JOINED = 1 << 1, /* other runners use the folder too */
};

/* For a folder, it starts in one of those two. The two files are sealed, and hold JSON. */
enum archiver_fd {
    ARCHIVER_FD_CONNECTION = 3,
    /* {} for a folder, or {endpoint, bucket, prefix, region, key_id?, secret?, token?} */
    ARCHIVER_FD_CONFIG,
    ARCHIVER_FD_NETWORK, /* {trust, proxy?, no_proxy?}, as the gateway has it */
    ARCHIVER_FD_COUNT
};

/* A packet's first byte. A request is the first packet, and the rest of it a key or a path. */
enum archiver_packet {
    /* DATA follows, and then END. The object appears whole; under a key, only if that is heard. */
    ARCHIVER_PUT,
    ARCHIVER_GET,    /* -> DATA */
    ARCHIVER_DELETE, /* also what a put has left half done. Safe to repeat */
    ARCHIVER_LIST,   /* has no key -> OBJECT */

    /* These take only a path, and give up within seconds. All but two are followed by a note. */
    ARCHIVER_NOTE_GET,    /* not this one -> DATA */
    ARCHIVER_NAMES,       /* nor this, whose path is a folder's and a slash -> OBJECT: a name */
    ARCHIVER_NOTE_PUT,    /* as DATA, and then END */
    ARCHIVER_NOTE_CREATE, /* only if there is none -> DATA: the one that is there, if it differs */
    ARCHIVER_NOTE_DELETE, /* only if it is that one; whichever it is, for an empty one */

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

/* FOLDER/.../NAME or FOLDER/.../, of letters, digits and "._-". No part is only dots. */
#define OBJECT_PATH_MAX 255
#define OBJECT_PART_MAX 200
bool object_path_is_sound(struct span text);
bool object_part_is_sound(struct span text);

struct object_entry {
    struct object_key key;
    uint64_t size_bytes;
    uint64_t modified_ms; /* since the epoch */
};

void object_entry_put(struct buf *out, const struct object_entry *entry);
int object_entry_get(struct span body, struct object_entry *out);
