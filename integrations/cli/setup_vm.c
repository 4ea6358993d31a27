/* setup_vm.sh fills a new folder beside the kernel's, and one rename puts that in its place. */
#include "integrations/cli/setup_vm.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "integrations/cli/daemon.h"
#include "integrations/cli/launch.h"
#include "integrations/cli/program.h"
#include "runtime/base/embedded.h"
#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/vm/kernel.h"

#define NEW_FOLDER VM_KERNEL_FOLDER ".new"
#define KVM_PATH "/dev/kvm"

extern const struct embedded setup_files[];

#define SCRIPT (const char *)embedded_find(setup_files, "cli/setup_vm.sh").data
#define SCRIPT_ARGV(...) ARGV("sh", "-c", SCRIPT, "paddock", __VA_ARGS__)

struct place {
    struct paths paths;
    int state_fd; /* locked */
    char folder[PATH_MAX + sizeof(VM_KERNEL_FOLDER)];
    char new_folder[64]; /* by way of `state_fd`, since others may own a folder on the path */
};

struct release {
    char name[sizeof((struct utsname){0}.release)]; /* empty if there is none */
};

/* Its progress, and what its tools say, go straight to the user. */
static int run_script(const char *const *argv, struct err *err)
{
    OWNED_FD reason_fd = memfd_create("reason", MFD_CLOEXEC);
    pid_t pid = reason_fd < 0 ? -1 : fork();
    if (pid == 0) {
        if (fd_arrange((int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, reason_fd}, 4) == 0) {
            program_exec("/bin/sh", argv, err);
            fputs(err->message, stderr);
        }
        _exit(EXIT_FAILURE);
    }

    int status = 0;
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_from_errno(err, "run /bin/sh");
    if (status == 0)
        return 0;
    OWNED_BUF reason = {0};
    if (sealed_read(reason_fd, ERR_MESSAGE_MAX, &reason) < 0 || !*buf_string(&reason))
        return err_set(err, ERR_UNAVAILABLE, "Setup did not finish, and can be run again.");
    return err_set(err, ERR_UNAVAILABLE, "%s", buf_string(&reason));
}

static struct release read_release(const struct place *place)
{
    struct err ignored;
    struct release release = {0};
    OWNED_BUF text = {0};
    if (file_read_at(place->state_fd, VM_KERNEL_FOLDER "/" VM_KERNEL_RELEASE, KIB, &text,
                     &ignored) == 0) {
        const char *line = strchrnul(buf_string(&text), '\n');
        line += *line != '\0';
        snprintf(release.name, sizeof(release.name), "%.*s", (int)strcspn(line, "\n"), line);
    }
    return release;
}

static bool holds(const struct place *place, const char *name)
{
    return faccessat(place->state_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int clear_new_folder(const struct place *place, struct err *err)
{
    return holds(place, NEW_FOLDER) ? program_run(ARGV("rm", "-rf", place->new_folder), err) : 0;
}

/* What was in its place is the new folder afterwards. */
static int publish(const struct place *place, struct err *err)
{
    unsigned flags = holds(place, VM_KERNEL_FOLDER) ? RENAME_EXCHANGE : 0;
    if (syncfs(place->state_fd) < 0 ||
        renameat2(place->state_fd, NEW_FOLDER, place->state_fd, VM_KERNEL_FOLDER, flags) < 0)
        return err_from_errno(err, "replace %s", place->folder);
    return 0;
}

static int add_kernel(const struct place *place, const struct arguments *arguments, struct err *err)
{
    char format[16];
    snprintf(format, sizeof(format), "%d", VM_KERNEL_FORMAT);
    struct release before = read_release(place);
    if (run_script(SCRIPT_ARGV("kernel", place->folder, place->new_folder, format,
                               arguments_value(arguments, "kernel") ?: "",
                               arguments_value(arguments, "modules") ?: "", VM_KERNEL_NEEDS),
                   err) < 0)
        return -1;
    if (!holds(place, NEW_FOLDER)) {
        printf("The guest's kernel %s is already in %s\n", before.name, place->folder);
        return 0;
    }
    if (publish(place, err) < 0)
        return -1;

    struct release after = read_release(place);
    printf("Put the guest's kernel %s in %s\n", after.name, place->folder);
    if (before.name[0] && strcmp(before.name, after.name) != 0)
        printf("Memory that was saved under the kernel %s, by a snapshot or a pause to disk, will "
               "be refused. The files still open.\n",
               before.name);
    return 0;
}

/* It only looks, since opening the device is for the launcher. */
static void report_accelerator(const struct place *place, const struct config *config)
{
    struct stat status;
    bool is_there = stat(KVM_PATH, &status) == 0 && S_ISCHR(status.st_mode);
    bool is_usable = is_there && faccessat(AT_FDCWD, KVM_PATH, R_OK | W_OK, AT_EACCESS) == 0;

    if (is_usable)
        puts(KVM_PATH " is there, and you may use it.");
    else if (is_there)
        puts(KVM_PATH " is there, but you may not use it. Root can add you to its group, as a "
                      "rule with: gpasswd --add USER kvm");
    else
        puts("This host has no " KVM_PATH ". Switch virtualization on in its firmware, or nested "
             "virtualization if it is a VM itself.");

    if (config->emulates_vms)
        printf("VMs will be emulated, as vm.accelerator says in %s/" PATHS_CONFIG_NAME ".\n",
               place->paths.config);
    else if (!is_usable)
        printf("Until then, VMs are refused. To emulate them instead, which is many times slower, "
               "put this in %s/" PATHS_CONFIG_NAME " and restart the daemon:\n"
               "  \"vm\": {\"accelerator\": \"emulation\"}\n",
               place->paths.config);
}

static int add(const struct place *place, const struct arguments *arguments, struct err *err)
{
    CLEANUP(config_free) struct config config = {0};
    if (launch_load_config(&place->paths, &config, err) < 0)
        return -1;

    struct err ignored;
    int added = add_kernel(place, arguments, err);
    if (clear_new_folder(place, added < 0 ? &ignored : err) < 0 || added < 0)
        return -1;
    /* Last, so that a wrong flag installs nothing on the host. */
    if (access(VM_QEMU_PATH, X_OK) < 0 && run_script(SCRIPT_ARGV("qemu", VM_QEMU_PATH), err) < 0)
        return -1;
    report_accelerator(place, &config);
    return 0;
}

static int undo(const struct place *place, struct err *err)
{
    if (!holds(place, VM_KERNEL_FOLDER)) {
        printf("There is no guest's kernel in %s\n", place->paths.state);
        return 0;
    }
    if (renameat(place->state_fd, VM_KERNEL_FOLDER, place->state_fd, NEW_FOLDER) < 0)
        return err_from_errno(err, "remove %s", place->folder);
    if (clear_new_folder(place, err) < 0)
        return -1;
    printf("Removed %s. The sandboxes' files and qemu stay.\n", place->folder);
    return 0;
}

static int open_place(struct place *place, struct err *err)
{
    struct daemon daemon;
    if (daemon_choose(&daemon, err) < 0)
        return -1;
    if (daemon.choice == DAEMON_MEMBER)
        return err_set(err, ERR_DENIED,
                       "Your commands use the system service, so run this with sudo.");

    place->paths = daemon.paths;
    snprintf(place->folder, sizeof(place->folder), "%s/" VM_KERNEL_FOLDER, daemon.paths.state);
    if (launch_make_state(&daemon.paths, &place->state_fd, err) < 0 ||
        paths_check_own(place->state_fd, daemon.paths.state, geteuid() != 0, err) < 0)
        return -1;
    snprintf(place->new_folder, sizeof(place->new_folder), "/proc/%d/fd/%d/" NEW_FOLDER, getpid(),
             place->state_fd);
    if (flock(place->state_fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? err_set(err, ERR_CONFLICT, "Another `paddock setup --vm` is at work in %s.",
                             daemon.paths.state)
                   : err_from_errno(err, "lock %s", daemon.paths.state);
    return clear_new_folder(place, err);
}

int setup_vm(const struct arguments *arguments, struct err *err)
{
    struct utsname host;
    if (uname(&host) == 0 && strcmp(host.machine, "x86_64") != 0)
        return err_set(err, ERR_UNSUPPORTED, "VMs need an x86-64 host, and this one is %s.",
                       host.machine);
    umask(022);
    setlinebuf(stdout);

    struct place place = {.state_fd = -1};
    int result = open_place(&place, err);
    if (result == 0)
        result = arguments_has(arguments, "undo") ? undo(&place, err) : add(&place, arguments, err);
    fd_close(&place.state_fd);
    return result;
}
