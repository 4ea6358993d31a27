/* The sandbox's processes, as /proc shows them, and signalling a whole tree of them. */
#pragma once

#include <sys/types.h>

#include "runtime/base/buf.h"

struct process {
    pid_t pid;
    pid_t parent;
    pid_t group;
    pid_t session;
    bool dead; /* only waiting to be reaped */
    bool in_tree;
    uint64_t own_ticks;
    uint64_t reaped_ticks; /* of the descendants that it has waited for */
    uint64_t resident_pages;
};

/* Reads /proc/PID/stat, whose second field is whatever the process calls itself. */
int process_parse(const char *stat, struct process *out_process);

/* All but init, by ascending pid. It is no snapshot: processes come and go while it is read. */
struct process_table {
    struct process *items;
    size_t count;
    bool is_partial; /* one was listed, and then couldn't be read */
};

int process_table_read(struct process_table *out_table);
void process_table_free(struct process_table *table);

/*
 * A job's processes: all below its keeper. If a job has killed the keeper, they are those in the
 * job's session that init has inherited, and all below them.
 */
struct process_tree {
    pid_t keeper;  /* or 0 */
    pid_t session; /* or 0 */
};

/* Sets `in_tree`, and returns how many of those are alive. */
uint32_t process_table_mark(struct process_table *table, struct process_tree tree);

/* Returns how many processes got the signal. Even SIGKILL may miss some that fork meanwhile. */
uint32_t process_tree_signal(struct process_tree tree, int signal);
