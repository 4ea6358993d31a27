/* The parts of the image that are ours rather than the host's. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "runtime/image/host_plan.h"
#include "runtime/network/plan.h"

/* A row for plan_add(). A table ends with a NULL path. */
struct fixture {
    enum plan_kind kind;
    mode_t mode;
    const char *path;
    const char *data;
};

static const struct fixture on_every_host[] = {
    {PLAN_FOLDER, 0755, "dev", ""},
    {PLAN_FOLDER, 0755, "etc", ""},
    {PLAN_FOLDER, 0755, "etc/profile.d", ""},
    {PLAN_FOLDER, 0755, "etc/security", ""},
    {PLAN_FOLDER, 0755, "etc/skel", ""},
    {PLAN_FOLDER, 0755, "etc/ssl", ""},
    {PLAN_FOLDER, 0700, "etc/ssl/private", ""},
    {PLAN_FOLDER, 0755, "etc/sudoers.d", ""},
    {PLAN_FOLDER, 0755, "home", ""},
    {PLAN_HOME, 0755, "home/user", ""},
    {PLAN_FOLDER, 0755, "media", ""},
    {PLAN_FOLDER, 0755, "mnt", ""},
    {PLAN_FOLDER, 0755, "opt", ""},
    {PLAN_FOLDER, 0755, "proc", ""},
    {PLAN_FOLDER, 0700, "root", ""},
    {PLAN_FOLDER, 0755, "run", ""},
    {PLAN_FOLDER, 01777, "run/lock", ""},
    {PLAN_FOLDER, 0755, "srv", ""},
    {PLAN_FOLDER, 0755, "sys", ""},
    {PLAN_FOLDER, 01777, "tmp", ""},
    {PLAN_FOLDER, 0755, "usr", ""},
    {PLAN_FOLDER, 0755, "var", ""},
    {PLAN_FOLDER, 0755, "var/backups", ""},
    {PLAN_FOLDER, 0755, "var/cache", ""},
    {PLAN_FOLDER, 0755, "var/lib", ""},
    {PLAN_FOLDER, 0755, "var/lib/misc", ""},
    {PLAN_FOLDER, 0755, "var/local", ""},
    {PLAN_FOLDER, 0755, "var/log", ""},
    {PLAN_FOLDER, 0755, "var/mail", ""},
    {PLAN_FOLDER, 0755, "var/opt", ""},
    {PLAN_FOLDER, 0755, "var/spool", ""},
    {PLAN_FOLDER, 01777, "var/tmp", ""},
    {PLAN_FOLDER, 0777, "workspace", ""}, /* every user's commands start there */

    {PLAN_LINK, 0, "etc/mtab", "../proc/self/mounts"},
    {PLAN_LINK, 0, "var/lock", "../run/lock"},
    {PLAN_LINK, 0, "var/run", "../run"},

    {PLAN_FILE, 0644, "etc/environment", ""},
    {PLAN_FILE, 0644, "etc/fstab", ""},
    {PLAN_FILE, 0644, "etc/machine-id", ""},
    {PLAN_FILE, 0644, "etc/security/pam_env.conf", ""},

    /* Each sandbox has a name of its own, which the launcher puts in these two. */
    {PLAN_FILE, 0644, "etc/hostname", "localhost\n"},
    {PLAN_FILE, 0644, "etc/hosts",
     "127.0.0.1\tlocalhost\n"
     "::1\tlocalhost ip6-localhost ip6-loopback\n"},

    {PLAN_FILE, 0644, "etc/resolv.conf", "nameserver " PLAN_RESOLVER_TEXT "\n"},
    {PLAN_FILE, 0644, "etc/nsswitch.conf",
     "passwd: files\n"
     "group: files\n"
     "shadow: files\n"
     "gshadow: files\n"
     "hosts: files dns\n"
     "networks: files\n"
     "protocols: files\n"
     "services: files\n"
     "ethers: files\n"
     "rpc: files\n"},

    {PLAN_FILE, 0644, "etc/profile",
     "for script in /etc/profile.d/*.sh; do\n"
     "    if [ -r \"$script\" ]; then . \"$script\"; fi\n"
     "done\n"
     "unset script\n"},
    {PLAN_FILE, 0440, "etc/sudoers",
     "Defaults !fqdn\n"
     "Defaults secure_path=\"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\"\n"
     "root ALL=(ALL:ALL) ALL\n"
     "@includedir /etc/sudoers.d\n"},

    /* pip reads this as well as /etc/pip.conf, which is the host's. */
    {PLAN_FOLDER, 0755, "etc/xdg", ""},
    {PLAN_FOLDER, 0755, "etc/xdg/pip", ""},
    {PLAN_FILE, 0644, "etc/xdg/pip/pip.conf",
     "[global]\n"
     "break-system-packages = true\n"
     "root-user-action = ignore\n"},
    {0},
};

static const struct fixture with_dpkg[] = {
    {PLAN_FOLDER, 0755, "etc/dpkg", ""},
    {PLAN_FOLDER, 0755, "etc/dpkg/dpkg.cfg.d", ""},
    {PLAN_FOLDER, 0755, "var/cache/apt", ""},
    {PLAN_FOLDER, 0755, "var/cache/apt/archives", ""},
    {PLAN_FOLDER, 0700, "var/cache/apt/archives/partial", ""},
    {PLAN_FOLDER, 0755, "var/cache/debconf", ""},
    {PLAN_FOLDER, 0755, "var/lib/apt", ""},
    {PLAN_FOLDER, 0755, "var/lib/apt/lists", ""},
    {PLAN_FOLDER, 0700, "var/lib/apt/lists/partial", ""},
    {PLAN_FOLDER, 0755, "var/lib/dpkg", ""},
    {PLAN_FOLDER, 0755, "var/lib/dpkg/parts", ""},
    {PLAN_FOLDER, 0755, "var/lib/dpkg/updates", ""},
    {PLAN_FOLDER, 0755, "var/log/apt", ""},
    {PLAN_FILE, 0644, "var/lib/dpkg/available", ""},

    /* dpkg refuses to run if this names an account that is missing. */
    {PLAN_FILE, 0644, "var/lib/dpkg/statoverride", ""},

    /* Most packages' files in /etc are missing or scrubbed, and an upgrade would ask about each. */
    {PLAN_FILE, 0644, "etc/dpkg/dpkg.cfg.d/paddock",
     "force-confdef\n"
     "force-confold\n"},

    {0},
};

static void add_fixtures(struct plan *plan, const struct fixture *table)
{
    for (; table->path; table++)
        plan_add(plan, table->kind, table->path, table->mode, span_of_string(table->data));
}

static void add_dpkg(int host_fd, struct plan *plan)
{
    add_fixtures(plan, with_dpkg);
    /* Installing a package starts no service. */
    if (host_plan_usr_folder(host_fd, plan, "usr/sbin"))
        plan_add(plan, PLAN_FILE, "usr/sbin/policy-rc.d", 0755,
                 span_of_string("#!/bin/sh\nexit 101\n"));
}

/* /usr is all that a sandbox gets of the host's programs, so these must be links into it. */
static int add_usr_links(int host_fd, struct plan *plan, struct err *err)
{
    static const char *const names[] = {"bin", "sbin", "lib", "lib32", "lib64", "libx32"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        char target[PATH_MAX];
        ssize_t length = readlinkat(host_fd, names[i], target, sizeof(target));
        if (length >= 0)
            plan_add(plan, PLAN_LINK, names[i], 0, span_of(target, (size_t)length));
        else if (errno == EINVAL)
            return err_set(err, ERR_UNSUPPORTED,
                           "The host image needs a merged /usr, but this host's /%s is not a link "
                           "into /usr. On Debian and Ubuntu, install the package usrmerge.",
                           names[i]);
        else if (errno != ENOENT)
            return err_from_errno(err, "read the host's /%s", names[i]);
    }
    return 0;
}

int host_plan_skeleton(int host_fd, struct plan *plan, struct err *err)
{
    add_fixtures(plan, on_every_host);
    if (faccessat(host_fd, "var/lib/dpkg/status", F_OK, 0) == 0)
        add_dpkg(host_fd, plan);
    return add_usr_links(host_fd, plan, err);
}
