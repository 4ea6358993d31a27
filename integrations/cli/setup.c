/*
 * paddock setup. Every step looks before it acts, so a run that failed can simply be repeated.
 *
 * Where a package is installed, the programs and the unit are its own, and its scripts call this
 * for the rest.
 */
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/edge_config.h"
#include "integrations/cli/install.h"
#include "integrations/cli/launch.h"
#include "integrations/cli/program.h"
#include "integrations/cli/setup_vm.h"
#include "integrations/cli/shutdown.h"
#include "integrations/cli/systemd.h"
#include "runtime/base/fd.h"

#define UNIT_PATH SYSTEMD_UNIT_FOLDER "/" SYSTEMD_UNIT
#define PROFILE_PATH "/etc/apparmor.d/paddock-launcher"
#define UNIT_TEMPLATE "systemd/" SYSTEMD_UNIT
#define PROFILE_TEMPLATE "apparmor/paddock-launcher"
#define USERNS_RESTRICTION "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"

/*
 * The programs and the group may have been there before us, and then --undo must leave them. So
 * an empty file in the config folder records each, before it is added.
 */
#define ADDED_PROGRAMS ".setup-added-programs"
#define ADDED_GROUP ".setup-added-group"
#define ADDED_LINK ".setup-added-link" /* in place of the programs, once a package has come */

struct setup {
    struct daemon daemon;
    int config_fd;
    char prefix[PATH_MAX];
    bool is_packaged;
    bool for_package; /* a script of the package called, which sees to the start at boot itself */
    bool starts;
    bool changed; /* in a way that a running daemon would not notice */
};

static int record(const struct setup *setup, const char *name, struct err *err)
{
    return file_replace_at(setup->config_fd, name, span_of_string(""), 0644, err);
}

static bool is_recorded(const struct setup *setup, const char *name)
{
    return faccessat(setup->config_fd, name, F_OK, 0) == 0;
}

/* Only once, since what is in INSTALL_PREFIX after that is the operator's. */
static int give_way_to_package(const struct setup *setup, struct err *err)
{
    if (install_remove_programs(err) < 0 || install_link_to_package(err) < 0)
        return -1;
    if (renameat(setup->config_fd, ADDED_PROGRAMS, setup->config_fd, ADDED_LINK) < 0)
        return err_from_errno(err, "rename %s/" ADDED_PROGRAMS, setup->daemon.paths.config);
    return 0;
}

static int add_programs(struct setup *setup, struct err *err)
{
    if (setup->is_packaged) {
        snprintf(setup->prefix, sizeof(setup->prefix), INSTALL_PACKAGE_PREFIX);
        return is_recorded(setup, ADDED_PROGRAMS) ? give_way_to_package(setup, err) : 0;
    }
    if (install_find_prefix(setup->prefix))
        return 0;
    snprintf(setup->prefix, sizeof(setup->prefix), INSTALL_PREFIX);
    if (record(setup, ADDED_PROGRAMS, err) < 0)
        return -1;
    return install_programs(&setup->changed, err);
}

static int add_group(struct setup *setup, struct err *err)
{
    if (getgrnam(DAEMON_GROUP))
        return 0;
    if (record(setup, ADDED_GROUP, err) < 0 ||
        program_run(ARGV("groupadd", "--system", DAEMON_GROUP), err) < 0)
        return -1;
    puts("Created the group " DAEMON_GROUP);
    setup->changed = true;
    return 0;
}

static int add_sudo_user(const struct setup *setup, struct err *err)
{
    const char *name = getenv("SUDO_USER");
    const struct passwd *account = name ? getpwnam(name) : NULL;
    if (!account || account->pw_uid == 0) {
        if (!setup->for_package)
            puts("To let a user in: gpasswd --add USER " DAEMON_GROUP);
        return 0;
    }
    if (daemon_group_lists(name))
        return 0;

    if (program_run(ARGV("gpasswd", "--add", name, DAEMON_GROUP), err) < 0)
        return -1;
    printf("Added %s to the group " DAEMON_GROUP "\n", name);
    return 0;
}

static int add_apparmor_profile(const struct setup *setup, struct err *err)
{
    OWNED_BUF restricted = {0};
    if (file_read_at(AT_FDCWD, USERNS_RESTRICTION, KIB, &restricted, err) < 0 ||
        buf_string(&restricted)[0] == '0')
        return 0;
    if (access(PROFILE_PATH, F_OK) == 0 && !install_wrote(PROFILE_PATH)) {
        puts("Kept your own " PROFILE_PATH);
        return 0;
    }

    /* No reason to restart the service, which is root's and has no need of it. */
    bool changed = false;
    if (install_template(PROFILE_TEMPLATE, setup->prefix, PROFILE_PATH, &changed, err) < 0)
        return -1;
    return program_run(ARGV("apparmor_parser", "--replace", PROFILE_PATH), err);
}

/* A unit from an earlier setup would hide the package's. The operator's own is meant to. */
static int use_packaged_unit(struct setup *setup, struct err *err)
{
    if (!install_wrote(UNIT_PATH))
        return 0;
    setup->changed = true;
    bool was_enabled = program_run(ARGV("systemctl", "is-enabled", SYSTEMD_UNIT), err) == 0;
    if (install_remove(UNIT_PATH, err) < 0)
        return -1;
    return was_enabled ? program_run(ARGV("systemctl", "reenable", SYSTEMD_UNIT), err) : 0;
}

static int add_unit(struct setup *setup, struct err *err)
{
    int placed = setup->is_packaged ? use_packaged_unit(setup, err)
                                    : install_template(UNIT_TEMPLATE, setup->prefix, UNIT_PATH,
                                                       &setup->changed, err);
    if (placed < 0 || program_run(ARGV("systemctl", "daemon-reload"), err) < 0)
        return -1;
    return setup->for_package ? 0 : program_run(ARGV("systemctl", "enable", SYSTEMD_UNIT), err);
}

/* Ends the daemon that runs, under systemd or not. Its sandboxes go on, for the next to find. */
static int retire_daemon(const struct daemon *daemon, struct err *err)
{
    if (systemd_is_running() && program_run(ARGV("systemctl", "stop", SYSTEMD_UNIT), err) < 0)
        return -1;
    if (!daemon_is_listening(&daemon->paths))
        return 0;

    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_hello("status", NULL, &hello, err) < 0 ||
        daemon_open(daemon, hello, 0, &connection, err) < 0)
        return -1;
    return daemon_await_exit(connection.answer, SIGTERM, err);
}

/* A daemon makes its socket as it starts. */
static bool runs_older_programs(const struct setup *setup)
{
    char path[PATH_MAX + sizeof(PATHS_SOCKET_NAME)];
    snprintf(path, sizeof(path), "%s/%s", setup->daemon.paths.run, PATHS_SOCKET_NAME);
    struct stat status;
    return stat(path, &status) == 0 && install_is_newer(setup->prefix, status.st_mtim);
}

static int start_service(const struct setup *setup, struct err *err)
{
    bool has_systemd = systemd_is_running();
    bool is_current =
        !setup->changed && !runs_older_programs(setup) &&
        (!has_systemd || program_run(ARGV("systemctl", "is-active", SYSTEMD_UNIT), err) == 0);
    if (!is_current && retire_daemon(&setup->daemon, err) < 0)
        return -1;

    /* Through the installed command, so that it is the installed launcher that starts. */
    char command[PATH_MAX];
    snprintf(command, sizeof(command), "%s/bin/paddock", setup->prefix);
    if (program_run(ARGV(command, "call", "sandbox_list"), err) < 0)
        return err_wrap(err, "start the service");

    puts(has_systemd ? "The service " SYSTEMD_UNIT " is running"
                     : "This host has no systemd, so the daemon was started directly. To start it "
                       "at boot, have your init system run: paddock serve");
    return 0;
}

static int install(struct setup *setup, struct err *err)
{
    if (folder_make_path(setup->daemon.paths.config, 0755, &setup->config_fd, err) < 0 ||
        add_programs(setup, err) < 0 || add_group(setup, err) < 0 ||
        add_sudo_user(setup, err) < 0 || add_apparmor_profile(setup, err) < 0)
        return -1;

    /* A daemon that runs is not given up for one that can't start. */
    CLEANUP(config_free) struct config config = {0};
    OWNED_FD certificate_fd = -1;
    OWNED_FD key_fd = -1;
    if (launch_load_config(&setup->daemon.paths, &config, err) < 0 ||
        edge_config_export_tls(&config, &setup->daemon.paths, &certificate_fd, &key_fd, err) < 0 ||
        (systemd_is_running() && add_unit(setup, err) < 0))
        return -1;
    if (setup->starts)
        return start_service(setup, err);
    puts("The service was not started or restarted. To do that: sudo paddock setup");
    return 0;
}

static int remove_unit(const struct setup *setup, struct err *err)
{
    if (setup->is_packaged) {
        if (!systemd_is_running())
            return 0;
        return program_run(setup->for_package ? ARGV("systemctl", "stop", SYSTEMD_UNIT)
                                              : ARGV("systemctl", "disable", "--now", SYSTEMD_UNIT),
                           err);
    }
    if (!systemd_is_running() || access(UNIT_PATH, F_OK) < 0)
        return install_remove(UNIT_PATH, err);
    if (program_run(ARGV("systemctl", "disable", "--now", SYSTEMD_UNIT), err) < 0 ||
        install_remove(UNIT_PATH, err) < 0)
        return -1;
    return program_run(ARGV("systemctl", "daemon-reload"), err);
}

static int remove_apparmor_profile(struct err *err)
{
    if (!install_wrote(PROFILE_PATH))
        return 0;
    /* It fails if the profile is not loaded. */
    program_run(ARGV("apparmor_parser", "--remove", PROFILE_PATH), err);
    return install_remove(PROFILE_PATH, err);
}

static int remove_group(struct err *err)
{
    if (!getgrnam(DAEMON_GROUP))
        return 0;
    if (program_run(ARGV("groupdel", DAEMON_GROUP), err) < 0)
        return -1;
    puts("Removed the group " DAEMON_GROUP);
    return 0;
}

static int undo(struct setup *setup, struct err *err)
{
    const struct paths *paths = &setup->daemon.paths;
    setup->config_fd = open(paths->config, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* A package's group, with its members, lasts until it is purged. */
    bool removes_group = !setup->is_packaged && is_recorded(setup, ADDED_GROUP);
    if (shutdown_daemon(&setup->daemon, err) < 0 || remove_unit(setup, err) < 0 ||
        remove_apparmor_profile(err) < 0 || (removes_group && remove_group(err) < 0) ||
        (is_recorded(setup, ADDED_PROGRAMS) && install_remove_programs(err) < 0) ||
        (is_recorded(setup, ADDED_LINK) && install_remove_link(err) < 0))
        return -1;

    if (removes_group)
        unlinkat(setup->config_fd, ADDED_GROUP, 0);
    unlinkat(setup->config_fd, ADDED_PROGRAMS, 0);
    unlinkat(setup->config_fd, ADDED_LINK, 0);
    rmdir(paths->config); /* unless the operator has put something there */
    if (access(paths->state, F_OK) == 0)
        printf("Kept the sandboxes' files in %s\n", paths->state);
    if (setup->is_packaged && !setup->for_package)
        puts("The package is still installed. To remove it: sudo apt remove paddock");
    return 0;
}

static int find_package(struct setup *setup, struct err *err)
{
    setup->is_packaged = systemd_has_packaged_unit();
    if (!setup->is_packaged && setup->for_package)
        return err_set(
            err, ERR_NOT_FOUND,
            "--package is for a package's scripts, but no package has installed " SYSTEMD_UNIT
            ". Leave it out.");
    char self[PATH_MAX];
    if (!setup->is_packaged || (realpath("/proc/self/exe", self) &&
                                strcmp(self, INSTALL_PACKAGE_PREFIX "/bin/paddock") == 0))
        return 0;
    return err_set(err, ERR_CONFLICT,
                   "The service on this host belongs to the package paddock. Run this with "
                   "its " INSTALL_PACKAGE_PREFIX "/bin/paddock, or first: sudo apt remove paddock");
}

static int check_flags(const struct arguments *arguments, struct err *err)
{
    const char *stray;
    if (!arguments_has(arguments, "vm")) {
        stray = arguments_find_stray(arguments, FLAG_NAMES("undo", "no-start", "package"));
        return stray ? err_set(err, ERR_INVALID_ARGUMENT, "--%s needs --vm.", stray) : 0;
    }
    bool undoes = arguments_has(arguments, "undo");
    stray = arguments_find_stray(arguments, undoes ? FLAG_NAMES("vm", "undo")
                                                   : FLAG_NAMES("vm", "kernel", "modules"));
    if (stray)
        return err_set(err, ERR_INVALID_ARGUMENT, "--%s doesn't go with --vm%s.", stray,
                       undoes ? " --undo" : "");
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct given_flag *flag = &arguments->flags[i];
        if (!flag->value[0] && arguments_is_among(flag->name, FLAG_NAMES("kernel", "modules")))
            return err_set(err, ERR_INVALID_ARGUMENT, "--%s needs a path.", flag->name);
    }
    return 0;
}

static int run(const struct arguments *arguments, struct err *err)
{
    if (check_flags(arguments, err) < 0)
        return -1;
    if (arguments_has(arguments, "vm"))
        return setup_vm(arguments, err);

    bool undoes = arguments_has(arguments, "undo");
    if (geteuid() != 0)
        return err_set(err, ERR_DENIED, "This needs root: sudo paddock setup%s",
                       undoes ? " --undo" : "");

    /* It is about the system service, whichever daemon the caller's own commands use. */
    unsetenv("PADDOCK_HOME");
    umask(022);
    setlinebuf(stdout);

    struct setup setup = {.config_fd = -1,
                          .for_package = arguments_has(arguments, "package"),
                          .starts = !arguments_has(arguments, "no-start")};
    if (find_package(&setup, err) < 0 || daemon_choose(&setup.daemon, err) < 0)
        return -1;
    int result = undoes ? undo(&setup, err) : install(&setup, err);
    fd_close(&setup.config_fd);
    return result;
}

static const struct flag flags[] = {
    {"undo", 0, NULL, "Stop the service and remove what setup added. Sandboxes' files are kept"},
    {"no-start", 0, NULL, "Don't start or restart the service now"},
    {"package", 0, NULL, "For a package's scripts: leave it to them whether it starts at boot"},
    {"vm", 0, NULL, "Only prepare qemu and the guest's kernel. With --undo, remove that kernel"},
    {"kernel", 0, "FILE", "With --vm: use this installed kernel, such as /boot/vmlinuz-*"},
    {"modules", 0, "FOLDER", "With --vm: its modules. Default: /lib/modules/RELEASE"},
    {0},
};

const struct command setup_command = {
    .name = "setup",
    .summary = "Install the system service, as root, or prepare for VMs",
    .details = "It copies the programs to /usr/local unless they are installed already, creates "
               "the group paddock and adds the user who ran sudo, installs an AppArmor profile "
               "where rootless use needs one, and starts the systemd service. Run it again to "
               "upgrade: sandboxes keep running. The .deb package runs it for you.\n\n"
               "With --vm it installs no service. It puts a kernel for VMs in the state folder of "
               "the Paddock that you use: the distribution's, which apt only downloads, or on a "
               "host without apt the running one. As root it also has apt install qemu.",
    .syntax = {.flags = flags},
    .run = run,
};
