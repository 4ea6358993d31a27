#include "integrations/cli/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "integrations/cli/archive_config.h"
#include "integrations/cli/daemon.h"
#include "integrations/cli/daemon_log.h"
#include "integrations/cli/edge_config.h"
#include "integrations/cli/followed.h"
#include "integrations/cli/gateway_config.h"
#include "integrations/cli/image_login.h"
#include "integrations/cli/mirrors.h"
#include "integrations/cli/program.h"
#include "integrations/cli/systemd.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/config/site.h"
#include "runtime/launcher/options.h"

#define READY_WAIT_MS 45000
#define EXIT_WAIT_MS 5000
#define UNIT_POLL_US 10000

enum {
    CONFIG_FD = 3,
    READY_FD,
    GATEWAY_CONFIG_FD,
    SECRETS_FD,
    ARCHIVER_CONFIG_FD,
    SITE_FD,
    CERTIFICATE_FD,
    KEY_FD,
    FD_COUNT
};

/* What the launcher is to be given. */
struct launch {
    char program[PATH_MAX];
    char own_program[PATH_MAX];
    struct config config;
    struct site site;
    struct archive_config archive;
    struct buf registry_credentials; /* a path, or empty */
    int ready_fd;                    /* or -1 */
    bool in_new_scope;
};

struct decimal {
    char text[24];
};

static struct decimal decimal(uint64_t number)
{
    struct decimal out;
    snprintf(out.text, sizeof(out.text), "%" PRIu64, number);
    return out;
}

static void launch_free(struct launch *launch)
{
    archive_config_free(&launch->archive);
    buf_free(&launch->registry_credentials);
    site_free(&launch->site);
    config_free(&launch->config);
}

int launch_load_config(const struct paths *paths, struct config *out_config, struct err *err)
{
    return followed_load_config(paths, NULL, out_config, err);
}

int launch_make_state(const struct paths *paths, int *out_fd, struct err *err)
{
    return folder_make_path(paths->state, geteuid() == 0 ? 0711 : 0700, out_fd, err);
}

static int check_runner(const struct config *config, struct err *err)
{
    if (config->cluster.is_joined && !json_has(config->document, "archive"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "With \"cluster\", config.json needs an \"archive\" that all runners share: "
                       "s3://BUCKET/PREFIX, or a folder that each of them mounts.");
    return 0;
}

static int launch_init(struct launch *launch, const struct paths *paths, struct err *err)
{
    if (launch_load_config(paths, &launch->config, err) < 0 ||
        followed_load(launch->config.document, paths, &launch->config.files, err) < 0 ||
        check_runner(&launch->config, err) < 0 ||
        site_from_config(launch->config.document, &launch->site, err) < 0 ||
        archive_config_load(&launch->config, paths, &launch->archive, err) < 0 ||
        image_login_find_operators(&launch->config, paths, &launch->registry_credentials, err) < 0)
        return -1;
    if (readlink("/proc/self/exe", launch->own_program, sizeof(launch->own_program) - 1) < 0)
        return err_from_errno(err, "find this program through /proc/self/exe");
    return paths_program(LAUNCHER_PROGRAM, launch->program, err);
}

/* Leaves the launcher nothing of ours but stdio and its own descriptors. */
static int clean_process(const struct launch *launch, const struct paths *paths, struct err *err)
{
    const struct config *config = &launch->config;
    int fds[FD_COUNT] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
    fds[READY_FD] = launch->ready_fd;
    fds[CERTIFICATE_FD] = fds[KEY_FD] = -1;
    if (config_export(config, &fds[CONFIG_FD], err) < 0 ||
        gateway_config_export(config, &fds[GATEWAY_CONFIG_FD], err) < 0 ||
        followed_export_secrets(config->document, paths, &fds[SECRETS_FD], err) < 0 ||
        archive_config_export(&launch->archive, &fds[ARCHIVER_CONFIG_FD], err) < 0 ||
        site_export(config->document, &fds[SITE_FD], err) < 0 ||
        (launch->site.is_runner
             ? edge_config_export_cluster_key(config, paths, &fds[KEY_FD], err)
             : edge_config_export_tls(config, paths, &fds[CERTIFICATE_FD], &fds[KEY_FD], err)) < 0)
        return -1;
    if (fd_arrange(fds, ARRAY_LENGTH(fds)) < 0)
        return err_from_errno(err, "pass on descriptors");

    /* It may have been relative to the folder that we now leave. */
    if (paths->kind == PATHS_HOME && setenv("PADDOCK_HOME", paths->config, 1) < 0)
        return err_no_memory(err);
    if (chdir("/") < 0)
        return err_from_errno(err, "change to /");
    umask(022);
    return 0;
}

static int launch_exec(struct launch *launch, const struct paths *paths, struct err *err)
{
    const struct config *config = &launch->config;
    const struct site *site = &launch->site;
    const struct {
        const char *name;
        struct decimal value;
        bool is_given;
    } numbers[] = {
        {"--pool-mb", decimal(config->pool_mb), true},
        {"--total-memory-mb", decimal(config->total_memory_mb), true},
        {"--config-fd", decimal(CONFIG_FD), true},
        {"--gateway-config-fd", decimal(GATEWAY_CONFIG_FD), true},
        {"--secrets-fd", decimal(SECRETS_FD), true},
        {"--archiver-config-fd", decimal(ARCHIVER_CONFIG_FD), true},
        {"--site-fd", decimal(SITE_FD), true},
        {"--port", decimal(site->port), true},
        {"--may-move", decimal(site->may_move), true},
        {"--certificate-fd", decimal(CERTIFICATE_FD), site->has_tls},
        {"--key-fd", decimal(KEY_FD), site->has_tls || site->is_runner},
        {"--socket-gid", decimal(config->socket_gid), config->socket_gid != (gid_t)-1},
        {"--ready-fd", decimal(READY_FD), launch->ready_fd >= 0},
    };
    struct address_text address = address_format(&site->address);
    const char *argv[12 + 2 * ARRAY_LENGTH(numbers)] = {
        launch->program,     "--storage", config->storage, "--reload-with",
        launch->own_program, "--address", address.text};
    size_t count = 7;
    if (launch->archive.folder.length > 0) {
        argv[count++] = "--archive-folder";
        argv[count++] = buf_string(&launch->archive.folder);
    }
    if (launch->registry_credentials.length > 0) {
        argv[count++] = "--registry-credentials";
        argv[count++] = buf_string(&launch->registry_credentials);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        if (numbers[i].is_given) {
            argv[count++] = numbers[i].name;
            argv[count++] = numbers[i].value.text;
        }
    }

    OWNED_FD state_fd = -1;
    if (launch_make_state(paths, &state_fd, err) < 0)
        return -1;
    fd_close(&state_fd);
    if (mirrors_find(&launch->config, paths, err) < 0 || clean_process(launch, paths, err) < 0)
        return -1;
    if (systemd_owns_cgroups() && (launch->in_new_scope || !systemd_has_delegated())) {
        systemd_exec_in_scope(argv, err);
        log_line("going on without a cgroup from systemd: %s", err->message);
    }
    return program_exec(launch->program, argv, err);
}

int launch_here(const struct paths *paths, bool in_new_scope, struct err *err)
{
    CLEANUP(launch_free) struct launch launch = {.ready_fd = -1, .in_new_scope = in_new_scope};
    if (launch_init(&launch, paths, err) < 0)
        return -1;
    return launch_exec(&launch, paths, err);
}

static bool becomes_readable(int fd, int wait_ms)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, wait_ms)) > 0;
}

/*
 * Runs in a child that lives only while the launcher starts. So the launcher is left as nobody's
 * descendant, which saves it from an editor that kills the whole tree of its MCP server, and yet
 * we learn how it ended if it ends early.
 */
static int watch_start(struct launch *launch, const struct paths *paths, int log_fd,
                       struct err *err)
{
    int ready[2];
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null_fd < 0 || fd_arrange((int[]){null_fd, null_fd, log_fd}, 3) < 0 || setsid() < 0 ||
        pipe2(ready, O_CLOEXEC) < 0)
        return err_from_errno(err, "detach");

    pid_t pid = fork();
    if (pid < 0)
        return err_from_errno(err, "fork");
    if (pid == 0) {
        launch->ready_fd = ready[1];
        return launch_exec(launch, paths, err);
    }

    close(ready[1]);
    if (!becomes_readable(ready[0], READY_WAIT_MS))
        return err_set(err, ERR_UNAVAILABLE, "the launcher is not ready after %d s",
                       READY_WAIT_MS / 1000);
    if (daemon_is_listening(paths))
        return 0;

    int status = 0;
    OWNED_FD pid_fd = pidfd_open(pid, 0);
    if (pid_fd >= 0 && !becomes_readable(pid_fd, EXIT_WAIT_MS))
        return 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_from_errno(err, "wait for the launcher");
    if (WIFSIGNALED(status))
        return err_set(err, ERR_INTERNAL, "the launcher died: %s", strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == LAUNCHER_EXIT_BUSY ? 0 : WEXITSTATUS(status);
}

static int start_unit(const struct paths *paths, struct err *err)
{
    if (systemd_start_unit(err) < 0)
        return -1;

    int64_t deadline_ms = clock_monotonic_ms() + DAEMON_RETRY_MS;
    while (!daemon_is_listening(paths)) {
        if (clock_monotonic_ms() > deadline_ms)
            return err_set(err, ERR_UNAVAILABLE,
                           "The system service did not start. See: " SYSTEMD_LOG_COMMAND);
        usleep(UNIT_POLL_US);
    }
    return 0;
}

int launch_detached(const struct paths *paths, struct err *err)
{
    /* This comes first even for systemd, so that the user is the one who sees a config error. */
    CLEANUP(launch_free) struct launch launch = {.ready_fd = -1};
    if (launch_init(&launch, paths, err) < 0)
        return -1;
    if (paths->kind == PATHS_SYSTEM && systemd_is_running() && systemd_has_unit())
        return start_unit(paths, err);

    OWNED_FD log_fd = -1;
    if (daemon_log_open(paths, &log_fd, err) < 0)
        return err_wrap(err, "The daemon is not running, and this user can't start it");
    off_t log_start = lseek(log_fd, 0, SEEK_END);

    pid_t pid = fork();
    if (pid == 0) {
        int code = watch_start(&launch, paths, log_fd, err);
        if (code < 0)
            log_line("%s", err->message);
        _exit(code == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    }

    int status = 0;
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_from_errno(err, "start the daemon");
    if (status == 0)
        return 0;

    OWNED_BUF said = {0};
    daemon_log_tail(log_fd, log_start, &said);
    return err_set(err, ERR_UNAVAILABLE, "The daemon failed to start. From %s/%s:\n%s",
                   paths->state, PATHS_LOG_NAME, buf_string(&said));
}
