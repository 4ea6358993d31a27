#include "runtime/launcher/rootless.h"

#include <fcntl.h>
#include <pwd.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/launcher/host_files.h"
#include "runtime/namespace/child.h"

bool rootless_is_unneeded(void)
{
    OWNED_BUF map = {0};
    struct err ignored;
    if (geteuid() != 0)
        return false;
    /* A kernel without user namespaces has no such file. */
    return file_read_at(AT_FDCWD, "/proc/self/uid_map", 64 * KIB, &map, &ignored) < 0 ||
           strstr(buf_string(&map), " 4294967295\n");
}

static bool find_subordinates(const char *path, struct id_span *out_span)
{
    OWNED_BUF text = {0};
    struct err ignored;
    if (file_read_at(AT_FDCWD, path, 16 * MIB, &text, &ignored) < 0)
        return false;
    const struct passwd *account = getpwuid(geteuid());
    return host_subordinates((char *)text.data, account ? account->pw_name : NULL, geteuid(),
                             out_span);
}

static int run_mapper(const char *program, pid_t target, uint32_t own, struct id_span span,
                      struct err *err)
{
    const uint32_t numbers[] = {(uint32_t)target, own, own, 1, span.first, span.first, span.count};
    char texts[ARRAY_LENGTH(numbers)][16];
    char *argv[ARRAY_LENGTH(numbers) + 2] = {(char *)program};
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        snprintf(texts[i], sizeof(texts[i]), "%u", numbers[i]);
        argv[i + 1] = texts[i];
    }

    pid_t pid;
    int status;
    if (posix_spawnp(&pid, program, NULL, NULL, argv, (char *[]){NULL}) != 0)
        return err_set(err, ERR_UNSUPPORTED, "Install the uidmap package, which has %s.", program);
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        return err_set(err, ERR_UNSUPPORTED, "%s failed: see the daemon's log.", program);
    return 0;
}

static int map_ids(const struct ids *ids, pid_t pid, struct err *err)
{
    if (ids->scheme == IDS_SHARED) {
        if (run_mapper("newuidmap", pid, geteuid(), ids->subuids, err) < 0)
            return -1;
        return run_mapper("newgidmap", pid, getegid(), ids->subgids, err);
    }

    char path[32];
    snprintf(path, sizeof(path), "/proc/%d", pid);
    OWNED_FD proc_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (file_printf_at(proc_fd, "setgroups", err, "deny") < 0 ||
        file_printf_at(proc_fd, "uid_map", err, "%u %u 1", geteuid(), geteuid()) < 0)
        return -1;
    return file_printf_at(proc_fd, "gid_map", err, "%u %u 1", getegid(), getegid());
}

/* AppArmor lets a namespace be made, and then denies every use of it. So try it in a child. */
static int try_namespaces(int socket_fd, void *context UNUSED, struct err *err)
{
    if (unshare(CLONE_NEWUSER) < 0)
        return err_from_errno(err, "create a user namespace");
    child_signal(socket_fd, 0);
    if (child_await(socket_fd, err) < 0)
        return -1;

    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return err_from_errno(err, "mount in a user namespace");
    child_signal(socket_fd, 0);
    child_hold(socket_fd);
    return 0;
}

static int join_child(const struct ids *ids, const struct child *child, struct err *err)
{
    if (child_await(child->socket_fd, err) < 0 || map_ids(ids, child->pid, err) < 0)
        return -1;
    child_signal(child->socket_fd, 0);
    if (child_await(child->socket_fd, err) < 0)
        return -1;
    if (setns(child->pidfd, CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return err_from_errno(err, "enter a user namespace");
    return 0;
}

static int enter(const struct ids *ids, struct err *err)
{
    struct child child;
    if (child_start(0, try_namespaces, NULL, &child, err) < 0)
        return -1;
    int result = join_child(ids, &child, err);
    child_release(&child);
    waitpid(child.pid, NULL, 0);
    return result;
}

static bool sysctl_is(const char *path, const char *value)
{
    OWNED_BUF text = {0};
    struct err ignored;
    return file_read_at(AT_FDCWD, path, KIB, &text, &ignored) == 0 &&
           span_starts_with(buf_span(&text), value);
}

static int explain_refusal(struct err *err)
{
    const char *fix = "Run `sudo paddock setup`, which installs the system service. In a "
                      "container, run the container with --privileged.";
    if (sysctl_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
        fix = "AppArmor withholds them from programs that have no profile. Run `sudo paddock "
              "setup`, then `paddock shutdown`.";
    else if (sysctl_is("/proc/sys/user/max_user_namespaces", "0\n"))
        fix =
            "Raise the sysctl user.max_user_namespaces, which is 0, and run `sudo paddock setup`.";
    return err_set(err, ERR_UNSUPPORTED, "This host gives this user no user namespaces (%s). %s",
                   err->message, fix);
}

int rootless_enter(struct ids *out_ids, char out_note[LAUNCHER_NOTE_MAX], struct err *err)
{
    /* As under `sudo unshare -r`. A sandbox's root would then be the host's. */
    struct stat kernel_file;
    if (stat("/proc/version", &kernel_file) == 0 && kernel_file.st_uid == 0 && geteuid() == 0)
        return err_set(err, ERR_UNSUPPORTED,
                       "Paddock runs as the host's root inside a user namespace, so it has no "
                       "unprivileged id to give to sandboxes. Run it outside, or as another user "
                       "after `sudo paddock setup`.");

    struct ids ids = {.scheme = IDS_SHARED};
    if (!find_subordinates("/etc/subuid", &ids.subuids) ||
        !find_subordinates("/etc/subgid", &ids.subgids)) {
        err_set(err, ERR_UNSUPPORTED, "Give this user a range in /etc/subuid and /etc/subgid.");
    } else if (enter(&ids, err) == 0) {
        *out_ids = ids;
        return 0;
    }
    snprintf(out_note, LAUNCHER_NOTE_MAX, "%s", err->message);

    ids = (struct ids){.scheme = IDS_SINGLE};
    if (enter(&ids, err) < 0)
        return explain_refusal(err);
    *out_ids = ids;
    return 0;
}
