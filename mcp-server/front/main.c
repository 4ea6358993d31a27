/* paddock-front: a cluster's way in. See start.h for its processes. */
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "mcp-server/front/router.h"
#include "mcp-server/front/runners.h"
#include "mcp-server/front/start.h"
#include "mcp-server/front/supervisor.h"
#include "mcp-server/link/link.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/sealed.h"
#include "runtime/launcher/program.h"
#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"

#define SETTINGS_MAX_BYTES MIB

static int read_settings(json_t **out_settings, struct err *err)
{
    OWNED_BUF text = {0};
    if (sealed_read(FRONT_FD_SETTINGS, SETTINGS_MAX_BYTES, &text) < 0 ||
        json_parse(buf_span(&text), out_settings, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "This program is started by `paddock front`.");
    return 0;
}

static int supervise(const json_t *settings, struct err *err)
{
    struct listeners_wanted wanted = {.port = (uint16_t)json_get_integer(settings, "port")};
    if (address_parse(json_get_string(settings, "address") ?: "", &wanted.address) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The settings have no address to listen on.");
    return supervisor_run(&wanted, err);
}

static int confine(const json_t *cluster, struct err *err)
{
    const struct landlock_folder account = {
        .path = json_get_string(json_object_get(cluster, "kubernetes"), "account_folder")};
    const struct landlock_rules rules = {.folders = &account,
                                         .folder_count = account.path != NULL,
                                         .may_resolve = true,
                                         .may_use_tcp = true};
    if (landlock_confine(&rules, err) < 0)
        return -1;
    return seccomp_filter_load(SECCOMP_FILTER_FRONT, err);
}

/* Nobody is heard before the loop runs, and by then we are confined. */
static int route(const json_t *settings, struct err *err)
{
    prctl(PR_SET_NAME, "paddock-router");
    /* Large messages go back to the system at once, and small ones cost no system call. */
    mallopt(M_MMAP_THRESHOLD, 512 * KIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    const json_t *cluster = json_object_get(settings, "cluster");
    if (seccomp_filter_before_loop(err) < 0 || link_load_key(FRONT_FD_CLUSTER_KEY, err) < 0)
        return -1;
    close(FRONT_FD_CLUSTER_KEY);
    close(FRONT_FD_SETTINGS);
    if (socket_prepare(err) < 0 || router_start(FRONT_FD_DOOR, err) < 0 ||
        confine(cluster, err) < 0 || members_start(cluster, runners_follow, err) < 0)
        return -1;
    fiber_run_loop();
    return err_set(err, ERR_LIMIT, "The router has stopped.");
}

int main(int argc, char **argv)
{
    struct err err;
    OWNED_JSON *settings = NULL;
    bool is_router = argc == 2 && strcmp(argv[1], FRONT_ROUTER_ARGUMENT) == 0;
    signal(SIGPIPE, SIG_IGN);
    int result = prctl(PR_SET_DUMPABLE, 0) < 0 ? err_from_errno(&err, "refuse debuggers")
                                               : read_settings(&settings, &err);
    if (result == 0 && (is_router ? route : supervise)(settings, &err) == 0)
        return EXIT_SUCCESS;
    log_line("%s", err.message);
    /* Threads may still be inside libraries that exit() would take apart. */
    _exit(is_router && err.code != ERR_LIMIT ? PROGRAM_EXIT_CANT_START : EXIT_FAILURE);
}
