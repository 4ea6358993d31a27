/*
 * paddock-layers: how it is started, and what the daemon and it say to each other.
 *
 * It serves one request, on a SOCK_SEQPACKET socket, and exits. Its answer is any number of packets
 * and then LAYERS_END or LAYERS_ERROR. The daemon trusts none of them.
 */
#pragma once

#include "runtime/base/wire.h"
#include "runtime/layers/change.h"

#define LAYERS_PROGRAM "paddock-layers"
#define LAYERS_PACKET_MAX (64 * KIB)
#define LAYERS_PATH_MAX 4096 /* with its NUL */
/* A comparison holds four descriptors for each level, and may have as few as 1024. */
#define LAYERS_DEPTH_MAX 200

enum layers_fd {
    LAYERS_FD_CONNECTION = 3,
    LAYERS_FD_HOLD /* its range of ids */,
    /*
     * For LAYERS_EXTRACT, a file to write marks to. For LAYERS_FURNISH, a sealed one with the parts
     * of a struct trust, as wire bytes. For the rest, a sealed one with what `list_touched` in
     * storage.h gives, which is empty if all may differ.
     */
    LAYERS_FD_EXTRA,
    LAYERS_FD_COUNT
};

/*
 * Its working folder has a folder for each tree, and these in each of those. All are read-only.
 * Where neither tree has touched /usr, both views of it are empty.
 *
 * For LAYERS_UNPACK, its working folder is instead a sandbox's / with its /usr, to be written.
 * For LAYERS_EXTRACT it is empty, and for LAYERS_FURNISH it is the / of an OCI image.
 */
#define LAYERS_BEFORE "before"
#define LAYERS_AFTER "after"
#define LAYERS_VIEW_ROOT "root" /* as a sandbox sees / without its mounts */
#define LAYERS_VIEW_USR "usr"   /* as a sandbox sees /usr */
#define LAYERS_RAW "raw"        /* the tree itself, whose layers have those two names too */

/*
 * STORAGE_CONTAINERS, the third layer of a sandbox that makes containers. It is no overlay's, so it
 * has no view. In a bundle, and while one is unpacked, it is at a path where a sandbox can have no
 * files.
 */
#define LAYERS_RAW_CONTAINERS "containers"
#define LAYERS_CONTAINERS_PATH "/proc/containers"

/* A mark is one of these, the absolute path of a folder, and a NUL. The launcher applies them. */
#define LAYERS_MARK_OPAQUE 'o'
#define LAYERS_MARK_WHITEOUTS 'w' /* it has some */
#define LAYERS_MARKS_MAX_BYTES (16 * MIB)

enum layers_operation {
    LAYERS_LIST,    /* -> LAYERS_CHANGES */
    LAYERS_PATCH,   /* -> LAYERS_DATA */
    LAYERS_PACK,    /* -> LAYERS_DATA: a layer */
    LAYERS_UNPACK,  /* the daemon sends a layer in bare packets, and then shuts its side down */
    LAYERS_EXTRACT, /* an image's layer, from the pipe that comes with the request -> its diff_id */
    LAYERS_FURNISH, /* adds what sandboxes need of any image. `path` is its working folder */
    LAYERS_OPERATION_COUNT
};

enum layers_flag {
    LAYERS_ONE_HOLDER = 1 << 0, /* so an inode's number means the same file in both trees */
    LAYERS_HASHES = 1 << 1,
    LAYERS_DIGEST = 1 << 2,
    LAYERS_BINARY = 1 << 3, /* a patch holds binary files too, and fails unless it is whole */
    LAYERS_EXACT =
        1 << 4, /* all that may differ, if only in its times; of a deleted folder, just it */
    LAYERS_USERXATTR = 1 << 5,    /* the overlays keep their marks in user.overlay.* */
    LAYERS_SKIP_HOSTS = 1 << 6,   /* leave out what can't be unpacked since it is the host's */
    LAYERS_OWN_USR = 1 << 7,      /* the image has /usr in its root, like any other folder */
    LAYERS_CONTAINERS = 1 << 8,   /* see LAYERS_ACCESS_WRITE_CONTAINERS */
    LAYERS_ONE_ID = 1 << 9,       /* sandboxes have no id but root's */
    LAYERS_WHOLE_IMAGE = 1 << 10, /* pack all that the later view shows, as a plain tar */
    LAYERS_COMPRESSED = 1 << 11,  /* but in zstd, as any other layer is */
};

/* Paths are absolute and have no slash at their end, so the root is "". */
struct layers_request {
    uint8_t operation;
    uint32_t flags;
    const char *path;   /* only this, and what is below it */
    const char *except; /* but not this. Here "" is nothing */
    const char *base;   /* what a patch's names are relative to: `path`, or a folder above it */
    const char *user;   /* the image's */
    uint32_t max_changes;
    uint64_t max_bytes; /* to hash, pack or unpack, of all content together */
    int input_fd;       /* for LAYERS_EXTRACT: it travels beside the packet */
};

void layers_request_put(struct buf *out, const struct layers_request *request);
int layers_request_get(struct span packet, struct layers_request *out, struct err *err);

/* A packet's first byte. */
enum layers_packet {
    LAYERS_CHANGES, /* one or more */
    LAYERS_DATA,
    LAYERS_END,
    LAYERS_ERROR,
};

struct layers_end {
    uint64_t total;  /* of changes */
    bool is_partial; /* some folders lie too deep to be read; or an image's layer exceeds max_bytes
                      */
    bool has_digest;
    uint8_t digest[CHANGE_HASH_BYTES];
    uint64_t size_bytes;  /* what a layer takes when it is unpacked */
    uint64_t lost_owners; /* in unpacking */
    uint64_t lost_attributes;
    uint64_t lost_entries; /* by LAYERS_SKIP_HOSTS */
};

void layers_change_put(struct buf *out, const struct change *change);
/* The path points into the packet. Returns -1 for what is malformed. */
int layers_change_get(struct wire *wire, struct change *out);
void layers_end_put(struct buf *out, const struct layers_end *end);
int layers_end_get(struct wire *wire, struct layers_end *out);

/* As strcmp(), in the order of a walk: a folder, all that is in it, and then its neighbour. */
int layers_path_compare(const char *a, const char *b);

/* The longest tar for files of `max_bytes`. It also has headers, padding and what is dropped. */
static inline uint64_t layers_tar_max_bytes(uint64_t max_bytes)
{
    return 2 * max_bytes + 64 * MIB;
}
