/* Which of the host's user and group ids a sandbox gets. */
#pragma once

#include <sys/types.h>

#include "runtime/launcher/protocol.h"

#define IDS_PER_SANDBOX 65536U

/*
 * The system service uses the upper part of what systemd sets aside for containers. That is far
 * above the subordinate ids that useradd hands out. Our own processes' ids lie just below.
 */
#define IDS_FIRST 0x40000000U
#define IDS_RANGE_COUNT 12287U
#define IDS_DAEMON (IDS_FIRST - 1)
/* A group that only inits are in. It lets them start jobs in their sandbox's cgroup. */
#define IDS_INIT_GROUP (IDS_FIRST - 2)
#define IDS_GATEWAY (IDS_FIRST - 3)
#define IDS_EDGE (IDS_FIRST - 4)
#define IDS_ARCHIVER (IDS_FIRST - 5)
#define IDS_PULLER (IDS_FIRST - 6)
#define IDS_FETCHER (IDS_FIRST - 7)

struct id_span {
    uint32_t first;
    uint32_t count;
};

struct ids {
    enum id_scheme scheme;
    struct id_span subuids; /* IDS_SHARED */
    struct id_span subgids;
};

/* The ids of one instance. */
struct id_range {
    uid_t root_uid;
    gid_t root_gid;
    int hold_fd; /* IDS_OWN: the range is taken while a copy of this is open; otherwise -1 */
};

/* With IDS_OWN, finds a range that no sandbox of any Paddock on this host has. */
int ids_reserve(const struct ids *ids, struct id_range *out_range, struct err *err);
void id_range_release(struct id_range *range);

/* Writes the maps of the user namespace that `pid` has just made. */
int ids_map(const struct ids *ids, const struct id_range *range, pid_t pid, struct err *err);
