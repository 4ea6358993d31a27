#include "runtime/launcher/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/launcher/host_files.h"

#define MOUNT_PATH "/sys/fs/cgroup"
#define SERVICE "service"

/* A line with the format's version, then one for each hierarchy: its path, or nothing. */
#define RECORD_NAME "cgroups"
#define RECORD_VERSION "1"

#define TOTAL_PIDS_PERCENT 60

const char *hierarchy_name(int hierarchy)
{
    static const char *const names[HIERARCHY_COUNT] = {"memory",  "cpu", "pids",
                                                       "freezer", "",    "devices"};
    return names[hierarchy];
}

static bool is_mount_of(const char *path, long magic)
{
    struct statfs info;
    return statfs(path, &info) == 0 && info.f_type == magic;
}

static bool find_mount(int hierarchy, char out_path[PATH_MAX])
{
    if (hierarchy != HIERARCHY_V2) {
        snprintf(out_path, PATH_MAX, MOUNT_PATH "/%s", hierarchy_name(hierarchy));
        return is_mount_of(out_path, CGROUP_SUPER_MAGIC);
    }
    snprintf(out_path, PATH_MAX, "%s",
             is_mount_of(MOUNT_PATH, CGROUP2_SUPER_MAGIC) ? MOUNT_PATH : MOUNT_PATH "/unified");
    return is_mount_of(out_path, CGROUP2_SUPER_MAGIC);
}

/*
 * The part of the cgroup `path` that lies below `mount`, or "". A container may be shown only its
 * own part of a hierarchy.
 */
static const char *path_in_mount(const char *mount, const char *path)
{
    char real[PATH_MAX];
    OWNED_BUF text = {0};
    struct err ignored;
    if (realpath(mount, real))
        file_read_at(AT_FDCWD, "/proc/self/mountinfo", 64 * MIB, &text, &ignored);

    const char *root = host_mount_root((char *)text.data, real);
    size_t length = strlen(root);
    bool is_below = strncmp(path, root, length) == 0 && strchr("/", path[length]);
    return is_below ? path + length : path;
}

/* `name` below this process's own cgroup, or "". */
static void path_below_own(int hierarchy, const char *name, char out_path[PATH_MAX])
{
    char mount[PATH_MAX];
    OWNED_BUF text = {0};
    struct err ignored;
    out_path[0] = '\0';
    if (!find_mount(hierarchy, mount) ||
        file_read_at(AT_FDCWD, "/proc/self/cgroup", MIB, &text, &ignored) < 0)
        return;

    const char *own = host_own_cgroup((char *)text.data, hierarchy_name(hierarchy));
    if (own)
        snprintf(out_path, PATH_MAX, "%s%s/%s", mount, path_in_mount(mount, own), name);
}

/* Keeps each recorded path that still exists, and records the others before they are made. */
static int choose_paths(struct cgroup_tree *tree, const char *state_path, struct err *err)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (const char *at = state_path; *at != '\0'; at++)
        hash = (hash ^ (uint8_t)*at) * 0x100000001b3;
    char name[32];
    snprintf(name, sizeof(name), "paddock-%012" PRIx64, hash >> 16);

    OWNED_BUF old = {0};
    struct err ignored;
    file_read_at(AT_FDCWD, RECORD_NAME, MIB, &old, &ignored);
    char *rest = (char *)old.data;
    /*
     * As a container's first process, we have no sandboxes from before. The last container's cgroup
     * may linger, though, and is neither under our limits nor ours to stay in.
     */
    if (getpid() == 1 || (rest && strcmp(strsep(&rest, "\n"), RECORD_VERSION) != 0))
        rest = NULL;

    OWNED_BUF record = {0};
    buf_append_string(&record, RECORD_VERSION "\n");
    for (int index = 0; index < HIERARCHY_COUNT; index++) {
        char *path = tree->hierarchies[index].path;
        const char *recorded = strsep(&rest, "\n");
        if (recorded && strcmp(basename(recorded), name) == 0 && access(recorded, F_OK) == 0)
            snprintf(path, PATH_MAX, "%s", recorded);
        else
            path_below_own(index, name, path);
        buf_printf(&record, "%s\n", path);
    }
    if (record.failed)
        return err_no_memory(err);

    /* So that Paddock can start on a full disk: what the old one frees is enough for the new. */
    if (file_replace_at(AT_FDCWD, RECORD_NAME, buf_span(&record), 0600, err) == 0)
        return 0;
    if (err->errnum != ENOSPC || unlink(RECORD_NAME) < 0)
        return -1;
    return file_replace_at(AT_FDCWD, RECORD_NAME, buf_span(&record), 0600, err);
}

static bool file_has_word(int dir_fd, const char *name, const char *word)
{
    OWNED_BUF text = {0};
    struct err ignored;
    return file_read_at(dir_fd, name, 64 * KIB, &text, &ignored) == 0 &&
           host_list_has(buf_string(&text), word);
}

/* A v2 cgroup can't hand controllers down while it holds a process, unless it is the root. */
static bool parent_is_ours_alone(int dir_fd)
{
    OWNED_BUF processes = {0};
    struct err ignored;
    return faccessat(dir_fd, "../cgroup.type", F_OK, 0) < 0 ||
           (file_read_at(dir_fd, "../cgroup.procs", MIB, &processes, &ignored) == 0 &&
            processes.length == 0);
}

/*
 * For a container's first process: takes along whatever else was started in the container, as by
 * `kubectl exec`. A process of another pid namespace is listed as 0, which means ourselves.
 */
static void empty_parent(int dir_fd)
{
    OWNED_BUF processes = {0};
    struct err ignored;
    file_read_at(dir_fd, "../cgroup.procs", MIB, &processes, &ignored);
    char *rest = (char *)processes.data;
    for (const char *pid; (pid = strsep(&rest, "\n")) && pid[0] != '\0';)
        file_printf_at(dir_fd, SERVICE "/cgroup.procs", &ignored, "%s", pid);
}

static int enable_controller(int dir_fd, const char *name, struct err *err)
{
    if (!file_has_word(dir_fd, "cgroup.controllers", name)) {
        if (!file_has_word(dir_fd, "../cgroup.controllers", name))
            return err_set(err, ERR_UNSUPPORTED, "the %s controller is not delegated to it", name);
        if (getpid() == 1 && !parent_is_ours_alone(dir_fd))
            empty_parent(dir_fd);
        if (!parent_is_ours_alone(dir_fd))
            return err_set(err, ERR_UNSUPPORTED, "other processes share the cgroup it started in");
        if (file_printf_at(dir_fd, "../cgroup.subtree_control", err, "+%s", name) < 0)
            return -1;
    }
    if (file_printf_at(dir_fd, "cgroup.subtree_control", err, "+%s", name) < 0)
        return -1;
    return file_printf_at(dir_fd, CGROUP_SANDBOXES "/cgroup.subtree_control", err, "+%s", name);
}

static int enter_service(int dir_fd, bool rootless, struct err *err)
{
    OWNED_FD service_fd = -1;
    if (folder_make_at(dir_fd, SERVICE, 0755, &service_fd, err) < 0 ||
        file_printf_at(service_fd, "cgroup.procs", err, "0") < 0)
        return -1;

    /* To start a job in its cgroup, init needs this right in the ancestor that both share. */
    if (!rootless && (fchownat(dir_fd, "cgroup.procs", 0, IDS_INIT_GROUP, 0) < 0 ||
                      fchmodat(dir_fd, "cgroup.procs", 0664, 0) < 0))
        return err_from_errno(err, "let inits use cgroup.procs");
    return 0;
}

static void remove_hierarchy(struct cgroup_hierarchy *hierarchy)
{
    fd_close(&hierarchy->sandboxes_fd);
    OWNED_FD dir_fd = open(hierarchy->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return;
    unlinkat(dir_fd, CGROUP_SANDBOXES, AT_REMOVEDIR);
    unlinkat(dir_fd, SERVICE, AT_REMOVEDIR);
    rmdir(hierarchy->path);
}

static int open_hierarchy(struct cgroup_tree *tree, int index, bool rootless, struct err *err)
{
    struct cgroup_hierarchy *hierarchy = &tree->hierarchies[index];
    OWNED_FD dir_fd = -1;
    if (folder_make_at(AT_FDCWD, hierarchy->path, 0755, &dir_fd, err) < 0 ||
        folder_make_at(dir_fd, CGROUP_SANDBOXES, 0755, &hierarchy->sandboxes_fd, err) < 0 ||
        (index == HIERARCHY_V2 && enter_service(dir_fd, rootless, err) < 0)) {
        remove_hierarchy(hierarchy);
        return -1;
    }
    if (index < CONTROLLER_COUNT)
        tree->home[index] = index;
    if (index != HIERARCHY_V2)
        return 0;

    int result = 0;
    tree->home[CONTROLLER_FREEZER] = HIERARCHY_V2;
    for (enum controller controller = 0; controller < CONTROLLER_FREEZER; controller++) {
        if (enable_controller(dir_fd, hierarchy_name((int)controller), err) == 0)
            tree->home[controller] = HIERARCHY_V2;
        else
            result = -1;
    }
    return result;
}

static void describe(const struct cgroup_tree *tree, const char *problem,
                     struct launcher_facts *facts)
{
    facts->limits_cpu = tree->home[CONTROLLER_CPU] != HIERARCHY_NONE;
    facts->limits_memory = tree->home[CONTROLLER_MEMORY] != HIERARCHY_NONE;
    facts->limits_pids = tree->home[CONTROLLER_PIDS] != HIERARCHY_NONE;
    facts->freezes = tree->home[CONTROLLER_FREEZER] != HIERARCHY_NONE;
    for (enum controller controller = 0; controller < CONTROLLER_FREEZER; controller++)
        if (tree->home[controller] != HIERARCHY_NONE)
            facts->cgroup_version = tree->home[controller] == HIERARCHY_V2 ? 2 : 1;
    if (!facts->limits_cpu || !facts->limits_memory || !facts->limits_pids)
        snprintf(facts->cgroup_note, sizeof(facts->cgroup_note), "%s", problem);
}

/* The rest is for the host's own processes. */
static int limit_total_pids(const struct cgroup_tree *tree, struct err *err)
{
    static const char *const paths[] = {"/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"};
    uint64_t most = UINT32_MAX;
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        OWNED_BUF text = {0};
        if (file_read_at(AT_FDCWD, paths[i], KIB, &text, err) < 0)
            return -1;
        most = MIN(most, strtoull(buf_string(&text), NULL, 10));
    }
    return file_printf_at(tree->hierarchies[tree->home[CONTROLLER_PIDS]].sandboxes_fd, "pids.max",
                          err, "%" PRIu64, most * TOTAL_PIDS_PERCENT / 100);
}

/* The lowest limit of the cgroups above ours, such as a container's, or else UINT64_MAX. */
static uint64_t inherited_memory_bytes(const struct cgroup_tree *tree)
{
    int home = tree->home[CONTROLLER_MEMORY];
    const char *name = home == HIERARCHY_V2 ? "memory.max" : "memory.limit_in_bytes";
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s", tree->hierarchies[home].path);

    uint64_t lowest = UINT64_MAX;
    for (char *slash; (slash = strrchr(path, '/')) && slash >= path + strlen(MOUNT_PATH);) {
        *slash = '\0';
        OWNED_FD dir_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        OWNED_BUF text = {0};
        struct err ignored;
        if (file_read_at(dir_fd, name, KIB, &text, &ignored) == 0) /* a number, or "max" */
            lowest = MIN(lowest, strtoull(buf_string(&text), NULL, 10) ?: UINT64_MAX);
    }
    return lowest;
}

static int limit_total_memory(const struct cgroup_tree *tree, uint64_t total_memory_mb,
                              struct launcher_facts *facts, struct err *err)
{
    int dir_fd = tree->hierarchies[tree->home[CONTROLLER_MEMORY]].sandboxes_fd;
    struct sysinfo host;
    if (sysinfo(&host) < 0)
        return err_from_errno(err, "ask for the host's memory");
    facts->leaves_swap = host.totalswap > 0 && faccessat(dir_fd, "memory.swap.max", F_OK, 0) < 0 &&
                         faccessat(dir_fd, "memory.memsw.limit_in_bytes", F_OK, 0) < 0;

    uint64_t bytes = MIN((uint64_t)host.totalram * host.mem_unit, inherited_memory_bytes(tree));
    facts->memory_mb = bytes / MIB;
    uint64_t share = bytes / 100 * LAUNCHER_MEMORY_PERCENT;
    return cgroup_set_memory(tree, dir_fd, ".", total_memory_mb * MIB ?: share, err);
}

int cgroup_tree_open(struct cgroup_tree *tree, const char *state_path, uint64_t total_memory_mb,
                     struct launcher_facts *facts, struct err *err)
{
    for (int index = 0; index < HIERARCHY_COUNT; index++)
        tree->hierarchies[index].sandboxes_fd = -1;
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
        tree->home[controller] = HIERARCHY_NONE;
    if (choose_paths(tree, state_path, err) < 0)
        return -1;

    /* v2 first, so that its freezer spares us v1's. */
    struct err problem;
    err_set(&problem, ERR_UNSUPPORTED, "no cgroups are mounted at " MOUNT_PATH);
    for (int index = HIERARCHY_V2; index >= 0; index--)
        if (tree->hierarchies[index].path[0] != '\0' &&
            (index == HIERARCHY_V2 || tree->home[index] == HIERARCHY_NONE))
            open_hierarchy(tree, index, facts->rootless, &problem);
    describe(tree, problem.message, facts);
    if (facts->cgroup_version == 1 && tree->hierarchies[HIERARCHY_DEVICES].path[0] != '\0' &&
        open_hierarchy(tree, HIERARCHY_DEVICES, facts->rootless, &problem) < 0)
        log_line("containers in sandboxes get no cgroups: %s", problem.message);

    if (facts->limits_pids && limit_total_pids(tree, err) < 0)
        return -1;
    return facts->limits_memory ? limit_total_memory(tree, total_memory_mb, facts, err) : 0;
}

/* Back to where we started. If that refuses, it was ours alone, and we gave it controllers. */
static int leave_service(const struct cgroup_hierarchy *hierarchy, struct err *err)
{
    static const char none[] = "-memory -cpu -pids";
    OWNED_FD dir_fd = open(hierarchy->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    unlinkat(dir_fd, CGROUP_SANDBOXES, AT_REMOVEDIR);
    if (file_printf_at(dir_fd, "../cgroup.procs", err, "0") == 0)
        return 0;
    if (err->errnum != EBUSY || file_printf_at(dir_fd, "cgroup.subtree_control", err, none) < 0 ||
        file_printf_at(dir_fd, "../cgroup.subtree_control", err, none) < 0)
        return -1;
    return file_printf_at(dir_fd, "../cgroup.procs", err, "0");
}

void cgroup_tree_remove(struct cgroup_tree *tree)
{
    for (int index = 0; index < HIERARCHY_COUNT; index++) {
        struct cgroup_hierarchy *hierarchy = &tree->hierarchies[index];
        struct err err;
        if (hierarchy->sandboxes_fd < 0)
            continue;
        if (index == HIERARCHY_V2 && leave_service(hierarchy, &err) < 0)
            log_line("leave %s: %s", hierarchy->path, err.message);
        remove_hierarchy(hierarchy);
    }
}
