/*
 * One sandbox's stand-ins: the addresses that its look-ups get, and the names behind them.
 *
 * An address follows from a hash of its name, so it is nearly always the same in every sandbox.
 * Each table is kept in a file, since a program may use an address long after it has asked.
 */
#pragma once

#include "runtime/base/id.h"
#include "runtime/network/address.h"

#define STAND_INS_MAX 1024

struct stand_in {
    uint32_t v4; /* in the host's byte order */
    uint32_t hash;
    unsigned connections; /* for the caller to count. While it has any, it is not given up. */
    uint64_t last_use;
    struct host_name name;
};

/* Start with a zeroed one. A stand-in stays where it is in memory until it is given up. */
struct stand_ins {
    struct stand_in **items;
    size_t count;
    uint64_t uses;
};

/* Once: opens the files' folder, in the working folder. */
int stand_ins_open(struct err *err);
/* Removes the files of the sandboxes that aren't wanted. */
void stand_ins_sweep(bool (*is_wanted)(const char *sandbox, const void *context),
                     const void *context);
void stand_ins_remove_file(const struct sandbox_id *sandbox);

/* Takes what is sound of the sandbox's file, if there is one. */
void stand_ins_load(struct stand_ins *table, const struct sandbox_id *sandbox);
void stand_ins_free(struct stand_ins *table);

/* Both count as a use. They return NULL if there is none. */
struct stand_in *stand_ins_find_name(struct stand_ins *table, const struct host_name *name);
struct stand_in *stand_ins_find_address(struct stand_ins *table, uint32_t v4);

/*
 * For a name that has none. A full table gives up its longest-idle one, whose address is then in
 * `out_given_up`, which is otherwise 0. Returns NULL if there is no room.
 */
struct stand_in *stand_ins_add(struct stand_ins *table, const struct sandbox_id *sandbox,
                               const struct host_name *name, uint32_t *out_given_up);

struct address stand_in_address(uint32_t v4);
struct address stand_in_twin(uint32_t v4);
/* Whether it is of the sandbox's own network (see plan.h), in either form. */
bool stand_in_parse(const struct address *address, uint32_t *out_v4);
