#include "runtime/launcher/reload.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/sealed.h"
#include "runtime/config/paths.h"
#include "runtime/launcher/program.h"

#define POLICIES_NAME "policies"

/* An editor saves in several steps. */
#define SETTLE_MS 100
/* One that hangs would hold up all later ones. */
#define RUN_MAX_SECONDS 60
#define RETRY_MS 5000
#define LOOK_MS 500
#define PATHS_MAX_BYTES (8 * MIB)
#define PROGRAM_FD 3
#define PATHS_FD_TEXT "4"

/* Not IN_MODIFY: the log may be in the same folder. */
#define CHANGES (IN_CLOSE_WRITE | IN_CREATE | IN_MOVED_TO | IN_DELETE | IN_ONLYDIR)

static void watch(const struct reload *reload, const char *path, int *watch_id)
{
    int id = inotify_add_watch(reload->inotify_fd, path, CHANGES);
    if (id < 0 && errno != ENOENT)
        log_line("watch %s: %s", path, strerror(errno));
    if (*watch_id >= 0 && *watch_id != id)
        inotify_rm_watch(reload->inotify_fd, *watch_id);
    *watch_id = id;
}

/* From the top down, so that a folder that is made meanwhile is either found or reported. */
static void watch_folders(struct reload *reload)
{
    char path[PATH_MAX + sizeof(POLICIES_NAME)];
    const char *config = reload->config_path;
    snprintf(path, sizeof(path), "%.*s", (int)(basename(config) - config), config);
    watch(reload, path, &reload->parent_watch);
    watch(reload, config, &reload->config_watch);
    snprintf(path, sizeof(path), "%s/" POLICIES_NAME, config);
    watch(reload, path, &reload->policies_watch);
}

void reload_open(struct reload *reload, const char *program, const char *config_path)
{
    *reload =
        (struct reload){.program_fd = program ? open(program, O_PATH | O_CLOEXEC) : -1,
                        .inotify_fd = program ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC) : -1,
                        .parent_watch = -1,
                        .config_watch = -1,
                        .policies_watch = -1,
                        .paths_fd = program ? memfd_create("paddock-followed", MFD_CLOEXEC) : -1,
                        .look_ms = INT64_MAX,
                        .due_ms = INT64_MAX};
    /* Once in any case, since the files were read before anything watched them. */
    if (program)
        reload->due_ms = 0;
    snprintf(reload->config_path, sizeof(reload->config_path), "%s", config_path);
    for (char *end = strchr(reload->config_path, '\0') - 1;
         end > reload->config_path && *end == '/'; end--)
        *end = '\0';

    if (reload->inotify_fd >= 0)
        watch_folders(reload);
    else if (program)
        log_line("watch %s: %s. After a change, run `paddock policy reload`.", config_path,
                 strerror(errno));
}

static bool matters(const struct reload *reload, const struct inotify_event *event)
{
    const char *name = event->len > 0 ? event->name : "";
    if (event->mask & IN_Q_OVERFLOW)
        return true;
    /* Kubernetes updates a volume by swapping the link "..data", and last removes "..TIME". */
    bool swapped = strncmp(name, "..", 2) == 0;
    /* A file may be back in a moment, and the shipped policy in its place may allow more. */
    if ((event->mask & IN_DELETE) && !swapped)
        return false;
    if (event->wd == reload->policies_watch)
        return swapped || fnmatch("*.json", name, FNM_PERIOD) == 0;
    if (event->wd == reload->config_watch)
        return swapped || strcmp(name, PATHS_CONFIG_NAME) == 0 || strcmp(name, POLICIES_NAME) == 0;
    return event->wd == reload->parent_watch && strcmp(name, basename(reload->config_path)) == 0;
}

static bool take_changes(const struct reload *reload)
{
    _Alignas(struct inotify_event) char events[4 * KIB];
    bool changed = false;
    for (ssize_t length; (length = read(reload->inotify_fd, events, sizeof(events))) > 0;) {
        for (const char *at = events; at < events + length;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            changed |= matters(reload, event);
            at += sizeof(*event) + event->len;
        }
    }
    return changed;
}

/* Returns whether any of the listed files is not as it was, or the list is another. */
static bool take_stamps(struct reload *reload)
{
    OWNED_BUF paths = {0};
    OWNED_BUF stamps = {0};
    sealed_read(reload->paths_fd, PATHS_MAX_BYTES, &paths);
    for (size_t at = 0; at < paths.length; at += strlen(buf_string(&paths) + at) + 1) {
        struct stat info = {0};
        stat(buf_string(&paths) + at, &info);
        uint64_t stamp[] = {info.st_dev, info.st_ino, (uint64_t)info.st_size,
                            (uint64_t)info.st_ctim.tv_sec, (uint64_t)info.st_ctim.tv_nsec};
        buf_append(&stamps, stamp, sizeof(stamp));
    }
    bool changed = !span_equal(buf_span(&stamps), buf_span(&reload->stamps));
    reload->look_ms = paths.length > 0 ? clock_monotonic_ms() + LOOK_MS : INT64_MAX;
    buf_free(&reload->stamps);
    reload->stamps = stamps;
    stamps = (struct buf){0};
    return changed;
}

static _Noreturn void exec_program(const struct reload *reload, pid_t parent)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    program_die_with(parent);
    alarm(RUN_MAX_SECONDS);

    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    char name[] = "paddock", command[] = "policy", action[] = "reload";
    int fds[] = {null_fd, null_fd, STDERR_FILENO, reload->program_fd, reload->paths_fd};
    if (null_fd >= 0 && fd_arrange(fds, ARRAY_LENGTH(fds)) == 0 &&
        (reload->paths_fd < 0 || setenv(RELOAD_PATHS_VARIABLE, PATHS_FD_TEXT, true) == 0) &&
        fcntl(PROGRAM_FD, F_SETFD, FD_CLOEXEC) == 0)
        fexecve(PROGRAM_FD, (char *[]){name, command, action, NULL}, environ);
    log_line("run paddock policy reload: %s", strerror(errno));
    _exit(EXIT_FAILURE);
}

int64_t reload_tend(struct reload *reload)
{
    if (reload->inotify_fd >= 0 && take_changes(reload)) {
        watch_folders(reload);
        reload->due_ms = clock_monotonic_ms() + SETTLE_MS;
    }
    if (reload->pid > 0)
        return INT64_MAX;
    if (clock_monotonic_ms() >= reload->look_ms && take_stamps(reload))
        reload->due_ms = clock_monotonic_ms() + SETTLE_MS;
    if (clock_monotonic_ms() < reload->due_ms)
        return MIN(reload->due_ms, reload->look_ms);

    pid_t parent = getpid();
    reload->pid = fork();
    if (reload->pid == 0)
        exec_program(reload, parent);
    reload->due_ms = reload->pid > 0 ? INT64_MAX : clock_monotonic_ms() + SETTLE_MS;
    return reload->due_ms;
}

/* One that exits has said what is wrong, and only an edit can mend that. */
void reload_reap(struct reload *reload, pid_t pid, int wait_status)
{
    if (pid != reload->pid)
        return;
    reload->pid = 0;
    reload->look_ms = 0;
    if (WIFSIGNALED(wait_status)) {
        log_line("paddock policy reload was killed by signal %d; trying again",
                 WTERMSIG(wait_status));
        reload->due_ms = MIN(reload->due_ms, clock_monotonic_ms() + RETRY_MS);
    }
}
