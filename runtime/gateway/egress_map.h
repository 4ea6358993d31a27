/* Keeps the eBPF map of ebpf/egress.h in step. Where there is none, these do nothing. */
#pragma once

#include "runtime/gateway/stand_ins.h"
#include "runtime/network/rules.h"

/* What one sandbox has in the map. Start with a zeroed one. */
struct egress_entries {
    uint64_t cgroup;
    struct buf keys; /* of struct egress_key */
};

/* An earlier gateway's entries stay, so that their sandboxes' connections wait and don't fail. */
int egress_map_open(int map_fd, int cgroups_fd, struct err *err);
/* Removes those of them that are not for one of these sandboxes, an array of ids. */
void egress_map_sweep(const json_t *sandboxes);

/* Makes the sandbox's entries those that its rules and stand-ins call for. */
int egress_map_sync(struct egress_entries *entries, const struct sandbox_id *sandbox,
                    const struct access *access, const struct stand_ins *stand_ins,
                    struct err *err);
void egress_map_clear(struct egress_entries *entries);

/* Safe to repeat. */
int egress_map_add_stand_in(struct egress_entries *entries, const struct access *access,
                            const struct stand_in *stand_in, struct err *err);
void egress_map_remove_stand_in(struct egress_entries *entries, uint32_t v4);
