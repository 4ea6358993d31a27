/*
 * What the daemon may ask of the launcher.
 *
 * The launcher starts the daemon, so the two are always of one build, and a message is a plain
 * struct in one packet. Each worker has a socket of its own, and serves one request at a time. A
 * request holds only ids, numbers, the paths of volumes inside a sandbox and the names of memory
 * images, and the launcher checks them all.
 */
#pragma once

#include "runtime/image/host_image.h"
#include "runtime/launcher/memories.h"
#include "runtime/launcher/volume_mounts.h"
#include "runtime/storage/frozen_id.h"

#define LAUNCHER_WORKERS 14

/* The daemon starts in its own folder, with these descriptors. */
enum daemon_fd {
    DAEMON_FD_LISTEN = 3,
    DAEMON_FD_CONFIG,  /* what config_export() wrote */
    DAEMON_FD_DENIALS, /* the ring of ebpf/egress.h, only to be polled; closed if there is none */
    DAEMON_FD_DOOR,    /* see mcp-server/edge/protocol.h. It is at its end if there is no edge */
    DAEMON_FD_SITE,    /* what site_export() wrote */
    DAEMON_FD_WORKERS,
    DAEMON_FD_COUNT = DAEMON_FD_WORKERS + LAUNCHER_WORKERS
};

/* Any other end of the daemon makes the launcher start it again. */
enum daemon_exit {
    DAEMON_EXIT_SHUT_DOWN = 0, /* no sandbox runs any more */
    DAEMON_EXIT_CANT_START = 78,
};

/* Whether a refresh of the host image walks all of /usr, even if the host seems unchanged. */
enum launcher_look {
    LAUNCHER_LOOK_QUICK,
    LAUNCHER_LOOK_THOROUGH,
    LAUNCHER_LOOK_THOROUGH_UNLESS_RECENT,
};

enum launcher_op {
    LAUNCHER_FACTS,         /* -> facts */
    LAUNCHER_LIST,          /* -> a file of the struct sandbox_ids that have anything on the host */
    LAUNCHER_IMAGE_REFRESH, /* flag: enum launcher_look -> image */
    LAUNCHER_IMAGE_PRUNE,   /* images: those to keep */
    LAUNCHER_FLUSH,
    LAUNCHER_TIDY,
    LAUNCHER_SPACE, /* -> space */
    /* -> a connection to its control socket, which waits while none runs. If it turns out that none
     * can start, that connection is reset, and from then on the answer is ERR_UNSUPPORTED. */
    LAUNCHER_GATEWAY,
    LAUNCHER_ARCHIVER,   /* flag: enum archiver_start -> a connection to a new paddock-archiver */
    LAUNCHER_PULLER,     /* -> a connection to a new paddock-puller */
    LAUNCHER_FETCHER,    /* -> a connection to a new paddock-fetcher */
    LAUNCHER_TRACE_LIST, /* -> a file that lists the traces' files */
    LAUNCHER_TRUST_DATE, /* -> date: it changes when the gateway's certificates do */
    /* flag: LAUNCHER_START_KVM or 0. ERR_UNSUPPORTED, with the fix, unless a VM can start now. */
    LAUNCHER_VM_CHECK,

    /* The files of OCI images: see runtime/image/oci_store.h. images[0] is a draft or a stack. */
    LAUNCHER_OCI_LIST,    /* -> a file of the names there */
    LAUNCHER_OCI_UNPACK,  /* images[0] -> a new paddock-layers's connection, for LAYERS_EXTRACT */
    LAUNCHER_OCI_PUBLISH, /* images[0], layers: the one that it is */
    LAUNCHER_OCI_STACK,   /* images[0], layers -> such a connection, for LAYERS_FURNISH */
    LAUNCHER_OCI_REMOVE_LAYER, /* layers: one */
    LAUNCHER_OCI_REMOVE_DRAFT, /* images[0] */
    LAUNCHER_OCI_FLUSH,

    /* The files of VMs' memory images, by memories[0]: see runtime/launcher/memories.h. */
    LAUNCHER_MEMORY_LIST,   /* -> a file that lists them */
    LAUNCHER_MEMORY_MAKE,   /* -> a new, empty one, to write */
    LAUNCHER_MEMORY_OPEN,   /* -> that one, to read */
    LAUNCHER_MEMORY_RENAME, /* memories[1]: its new name */
    LAUNCHER_MEMORY_REMOVE,

    /* These name a sandbox. */
    /* images[0], limits, volumes; flag: enum launcher_start -> usr_access, and a link to init */
    LAUNCHER_START,
    LAUNCHER_ATTACH,       /* -> a connection to its init; ERR_NOT_FOUND if none runs */
    LAUNCHER_VM_ATTACH,    /* -> one to its paddock-vm: see runtime/vm/protocol.h */
    LAUNCHER_SET_LIMITS,   /* limits, for one that runs */
    LAUNCHER_FREEZE,       /* flag: frozen or not */
    LAUNCHER_MEMORY,       /* -> bytes */
    LAUNCHER_DISK,         /* -> bytes: all that its limit counts */
    LAUNCHER_MEASURE,      /* -> bytes: its present files */
    LAUNCHER_SET_DISK,     /* limits.disk_bytes; flag: it is a volume, to be made if need be */
    LAUNCHER_STOP,         /* kills it, and keeps its files; flag: a thaw is to follow */
    LAUNCHER_REMOVE,       /* kills it, and removes its files; flag: only if it has written none */
    LAUNCHER_TRACE_OPEN,   /* serial; flag: to append -> that file of its trace */
    LAUNCHER_TRACE_REMOVE, /* serial */
    LAUNCHER_TREE_LIST,    /* -> a file of its frozen trees' serials */
    LAUNCHER_TREE_RECLAIM,

    /* These name a frozen tree, by `sandbox` and `serial`: see runtime/storage/storage.h. */
    LAUNCHER_TREE_FREEZE, /* other: the previous -> made */
    LAUNCHER_TREE_SHARE,  /* other: the source */
    LAUNCHER_TREE_THAW,   /* kills its holder first */
    LAUNCHER_TREE_DROP,
    /* other: the older; images[0]; flag: an enum layers_access -> a new paddock-layers's connection
     */
    LAUNCHER_LAYERS,
    LAUNCHER_OP_COUNT
};

enum launcher_start {
    LAUNCHER_START_NESTS = 1 << 0, /* it may make containers */
    LAUNCHER_START_VM = 1 << 1,  /* its PID 1 is paddock-vm. The limits are those around the VM. */
    LAUNCHER_START_KVM = 1 << 2, /* with that: not under emulation */
};

enum layers_access {
    LAYERS_ACCESS_READ,
    LAYERS_ACCESS_WRITE,            /* to unpack into the sandbox's folder */
    LAYERS_ACCESS_WRITE_CONTAINERS, /* also into what it keeps of containers */
};

struct launcher_limits {
    uint64_t millicpus;
    uint64_t memory_bytes;
    uint64_t disk_bytes;
    uint64_t pids;
};

/* How much of the host's memory all sandboxes may have, unless the config says. */
#define LAUNCHER_MEMORY_PERCENT 90
#define LAUNCHER_IMAGES_MAX 32

struct launcher_request {
    uint32_t op;
    uint32_t flag;
    struct sandbox_id sandbox;
    uint32_t serial;
    struct frozen_id other;
    struct launcher_limits limits;
    uint32_t image_count;
    struct image_id images[LAUNCHER_IMAGES_MAX];
    union {
        struct volume_mounts volumes;
        struct layer_ids layers;
        struct memory_name memories[2];
    };
};

enum id_scheme {
    IDS_OWN,    /* 65,536 for each sandbox */
    IDS_SHARED, /* the user's id, and its subordinate ones */
    IDS_SINGLE, /* the user's id alone */
};

/* What a sandbox may do to the host's /usr, in its own view. */
enum usr_access {
    USR_WRITABLE,
    USR_ADD_ONLY, /* its files belong to nobody in there, so they can't be replaced */
    USR_READ_ONLY,
    USR_UNUSED, /* its image has its own */
};

#define LAUNCHER_NOTE_MAX 512

/* The first whose overlays take idmapped layers. Some distributions' older kernels do too. */
#define LAUNCHER_OLDEST_LINUX "5.19"

/* What the host gives. Each note says why something is missing, and the fix. */
struct launcher_facts {
    bool rootless;
    uint32_t pid;
    char boot_id[40];
    char kernel_release[72];
    uint16_t edge_port; /* 0 if there is no edge */
    /* Why there is none; or that the default port was taken, and which is used instead. */
    char edge_note[LAUNCHER_NOTE_MAX];
    char blocker[ERR_MESSAGE_MAX]; /* why no sandbox can be made; the rest holds only if it is empty
                                    */

    enum id_scheme ids;
    char ids_note[LAUNCHER_NOTE_MAX];

    bool has_lost_writes; /* the pool failed since the last daemon, and all instances were ended */
    bool btrfs;
    bool limits_disk;
    bool freezes_trees_slowly;
    char storage_note[LAUNCHER_NOTE_MAX];

    unsigned cgroup_version; /* of the controllers; 0 if there are none */
    bool limits_cpu;
    bool limits_memory;
    bool limits_pids;
    uint64_t memory_mb; /* the host's, or a container's lower limit; 0 without limits_memory */
    bool leaves_swap;   /* the host has swap, which the memory limit doesn't count */
    bool freezes;
    char cgroup_note[LAUNCHER_NOTE_MAX];

    bool steers; /* sandboxes' connections reach the gateway; if not, they have only loopback */
    char steering_note[LAUNCHER_NOTE_MAX];
    bool has_landlock; /* which keeps the gateway from the host's files */
    bool filters;      /* by eBPF too */
    char filter_note[LAUNCHER_NOTE_MAX];
};

struct launcher_reply {
    bool failed;
    union {
        struct err err;
        struct launcher_facts facts;
        struct image_id image;
        enum usr_access usr_access;
        uint64_t bytes;
        uint64_t date;
        bool made;
        struct {
            uint64_t pool_free_bytes;
            uint64_t host_free_bytes;
            uint64_t memory_used_bytes; /* by all sandboxes, if the flag asks and a cgroup says */
        } space;
    };
};
