#include "runtime/init/processes.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#define STOP_ROUNDS_MAX 8

/* As proc_pid_stat(5) numbers them. */
enum stat_field {
    FIELD_PARENT = 4,
    FIELD_GROUP = 5,
    FIELD_SESSION = 6,
    FIELD_USER_TICKS = 14,
    FIELD_SYSTEM_TICKS = 15,
    FIELD_REAPED_USER_TICKS = 16,
    FIELD_REAPED_SYSTEM_TICKS = 17,
    FIELD_THREADS = 20,
    FIELD_RESIDENT_PAGES = 24,
    FIELD_COUNT
};

int process_parse(const char *stat, struct process *out_process)
{
    const char *name_end = strrchr(stat, ')');
    if (!name_end || name_end[1] != ' ' || name_end[2] == '\0')
        return -1;
    char state = name_end[2];

    uint64_t fields[FIELD_COUNT];
    const char *rest = name_end + 3;
    for (int field = FIELD_PARENT; field < FIELD_COUNT; field++) {
        char *end;
        fields[field] = strtoull(rest, &end, 10);
        if (end == rest)
            return -1;
        rest = end;
    }

    *out_process = (struct process){
        .pid = (pid_t)strtol(stat, NULL, 10),
        .parent = (pid_t)fields[FIELD_PARENT],
        .group = (pid_t)fields[FIELD_GROUP],
        .session = (pid_t)fields[FIELD_SESSION],
        /* A process whose first thread has exited shows as a zombie too. */
        .dead = (state == 'Z' || state == 'X') && fields[FIELD_THREADS] <= 1,
        .own_ticks = fields[FIELD_USER_TICKS] + fields[FIELD_SYSTEM_TICKS],
        .reaped_ticks = fields[FIELD_REAPED_USER_TICKS] + fields[FIELD_REAPED_SYSTEM_TICKS],
        .resident_pages = fields[FIELD_RESIDENT_PAGES],
    };
    return 0;
}

static int read_process(int proc_fd, const char *pid, struct process *out_process)
{
    char text[1024];
    snprintf(text, sizeof(text), "%s/stat", pid);
    OWNED_FD fd = openat(proc_fd, text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
    if (length <= 0)
        return -1;
    text[length] = '\0';
    return process_parse(text, out_process);
}

int process_table_read(struct process_table *out_table)
{
    *out_table = (struct process_table){0};
    OWNED_DIR *listing = opendir("/proc");
    if (!listing)
        return -1;

    OWNED_BUF items = {0};
    for (const struct dirent *entry; (entry = folder_next(listing));) {
        uint64_t pid;
        struct process process;
        if (text_parse_u64(entry->d_name, &pid) < 0 || pid == 1)
            continue;
        if (read_process(dirfd(listing), entry->d_name, &process) == 0)
            buf_append(&items, &process, sizeof(process));
        else
            out_table->is_partial = true;
    }
    if (items.failed)
        return -1;
    out_table->count = items.length / sizeof(struct process);
    out_table->items = (void *)TAKE(items.data);
    return 0;
}

void process_table_free(struct process_table *table)
{
    free(table->items);
    *table = (struct process_table){0};
}

static int compare_pid(const void *pid, const void *process)
{
    return *(const pid_t *)pid - ((const struct process *)process)->pid;
}

static bool belongs(const struct process_table *table, const struct process *process,
                    struct process_tree tree)
{
    if (tree.keeper > 0 && process->parent == tree.keeper)
        return true;
    if (process->parent == 1)
        return tree.session > 0 && process->session == tree.session;
    const struct process *parent =
        bsearch(&process->parent, table->items, table->count, sizeof(*parent), compare_pid);
    return parent && parent->in_tree;
}

uint32_t process_table_mark(struct process_table *table, struct process_tree tree)
{
    /* Parents come first unless pids have wrapped, so the second pass mostly finds nothing. */
    uint32_t alive = 0;
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < table->count; i++) {
            struct process *process = &table->items[i];
            if (process->in_tree || !belongs(table, process, tree))
                continue;
            process->in_tree = grew = true;
            alive += !process->dead;
        }
    }
    return alive;
}

/*
 * The kernel signals a group at once, with any child that is being born into it. A group lies
 * within one session, so it holds no other job's process. Only a signal that does no harm when it
 * comes twice can be sent both ways.
 */
static uint32_t signal_once(struct process_tree tree, int signal)
{
    CLEANUP(process_table_free) struct process_table table;
    if (process_table_read(&table) < 0)
        return 0;

    uint32_t alive = process_table_mark(&table, tree);
    pid_t last_group = 0;
    for (size_t i = 0; i < table.count; i++) {
        const struct process *process = &table.items[i];
        if (!process->in_tree)
            continue;
        /* Group 1 is init's, which a job leaves just after its birth; and -1 would mean all. */
        if ((signal == SIGKILL || signal == SIGSTOP) && process->group > 1 &&
            process->group != last_group) {
            last_group = process->group;
            kill(-last_group, signal);
        }
        kill(process->pid, signal);
    }
    return alive;
}

uint32_t process_tree_signal(struct process_tree tree, int signal)
{
    if (tree.keeper == 0 && tree.session == 0)
        return 0;

    /* Killing frees pids for a fork bomb's survivors. Stopping doesn't, so it comes first. */
    uint32_t stopped = 0;
    for (int round = 0; signal == SIGKILL && round < STOP_ROUNDS_MAX; round++) {
        uint32_t before = stopped;
        stopped = signal_once(tree, SIGSTOP);
        if (stopped <= before)
            break;
    }
    return signal_once(tree, signal);
}
