/* The parts of the image that are ours rather than the host's. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "runtime/image/host_plan.h"

/* A row for plan_add(). A table ends with a NULL path. */
struct fixture {
    enum plan_kind kind;
    const char *path;
    mode_t mode;
    const char *data;
};

static const struct fixture on_every_host[] = {
    {PLAN_FOLDER, "dev", 0755, ""},
    {PLAN_FOLDER, "etc", 0755, ""},
    {PLAN_FOLDER, "etc/profile.d", 0755, ""},
    {PLAN_FOLDER, "etc/security", 0755, ""},
    {PLAN_FOLDER, "etc/skel", 0755, ""},
    {PLAN_FOLDER, "etc/ssl", 0755, ""},
    {PLAN_FOLDER, "etc/ssl/private", 0700, ""},
    {PLAN_FOLDER, "etc/sudoers.d", 0755, ""},
    {PLAN_FOLDER, "home", 0755, ""},
    {PLAN_HOME, "home/user", 0755, ""},
    {PLAN_FOLDER, "media", 0755, ""},
    {PLAN_FOLDER, "mnt", 0755, ""},
    {PLAN_FOLDER, "opt", 0755, ""},
    {PLAN_FOLDER, "proc", 0755, ""},
    {PLAN_FOLDER, "root", 0700, ""},
    {PLAN_FOLDER, "run", 0755, ""},
    {PLAN_FOLDER, "run/lock", 01777, ""},
    {PLAN_FOLDER, "srv", 0755, ""},
    {PLAN_FOLDER, "sys", 0755, ""},
    {PLAN_FOLDER, "tmp", 01777, ""},
    {PLAN_FOLDER, "usr", 0755, ""},
    {PLAN_FOLDER, "var", 0755, ""},
    {PLAN_FOLDER, "var/backups", 0755, ""},
    {PLAN_FOLDER, "var/cache", 0755, ""},
    {PLAN_FOLDER, "var/lib", 0755, ""},
    {PLAN_FOLDER, "var/lib/misc", 0755, ""},
    {PLAN_FOLDER, "var/local", 0755, ""},
    {PLAN_FOLDER, "var/log", 0755, ""},
    {PLAN_FOLDER, "var/mail", 0755, ""},
    {PLAN_FOLDER, "var/opt", 0755, ""},
    {PLAN_FOLDER, "var/spool", 0755, ""},
    {PLAN_FOLDER, "var/tmp", 01777, ""},
    {PLAN_FOLDER, "workspace", 0755, ""},

    {PLAN_LINK, "etc/mtab", 0, "../proc/self/mounts"},
    {PLAN_LINK, "var/lock", 0, "../run/lock"},
    {PLAN_LINK, "var/run", 0, "../run"},

    {PLAN_FILE, "etc/environment", 0644, ""},
    {PLAN_FILE, "etc/fstab", 0644, ""},
    {PLAN_FILE, "etc/machine-id", 0644, ""},
    {PLAN_FILE, "etc/security/pam_env.conf", 0644, ""},

    /* Each sandbox has a name of its own, which the launcher puts in these two. */
    {PLAN_FILE, "etc/hostname", 0644, "localhost\n"},
    {PLAN_FILE, "etc/hosts", 0644,
     "127.0.0.1\tlocalhost\n"
     "::1\tlocalhost ip6-localhost ip6-loopback\n"},

    /* While nothing listens there, a look-up is refused at once rather than timing out. */
    {PLAN_FILE, "etc/resolv.conf", 0644, "nameserver 127.0.0.1\n"},
    {PLAN_FILE, "etc/nsswitch.conf", 0644,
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

    {PLAN_FILE, "etc/profile", 0644,
     "for script in /etc/profile.d/*.sh; do\n"
     "    if [ -r \"$script\" ]; then . \"$script\"; fi\n"
     "done\n"
     "unset script\n"},
    {PLAN_FILE, "etc/sudoers", 0440,
     "Defaults !fqdn\n"
     "Defaults secure_path=\"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\"\n"
     "root ALL=(ALL:ALL) ALL\n"
     "@includedir /etc/sudoers.d\n"},

    /* pip reads this as well as /etc/pip.conf, which is the host's. */
    {PLAN_FOLDER, "etc/xdg", 0755, ""},
    {PLAN_FOLDER, "etc/xdg/pip", 0755, ""},
    {PLAN_FILE, "etc/xdg/pip/pip.conf", 0644,
     "[global]\n"
     "break-system-packages = true\n"
     "root-user-action = ignore\n"},
    {0},
};

static const struct fixture with_dpkg[] = {
    {PLAN_FOLDER, "etc/dpkg", 0755, ""},
    {PLAN_FOLDER, "etc/dpkg/dpkg.cfg.d", 0755, ""},
    {PLAN_FOLDER, "var/cache/apt", 0755, ""},
    {PLAN_FOLDER, "var/cache/apt/archives", 0755, ""},
    {PLAN_FOLDER, "var/cache/apt/archives/partial", 0700, ""},
    {PLAN_FOLDER, "var/cache/debconf", 0755, ""},
    {PLAN_FOLDER, "var/lib/apt", 0755, ""},
    {PLAN_FOLDER, "var/lib/apt/lists", 0755, ""},
    {PLAN_FOLDER, "var/lib/apt/lists/partial", 0700, ""},
    {PLAN_FOLDER, "var/lib/dpkg", 0755, ""},
    {PLAN_FOLDER, "var/lib/dpkg/parts", 0755, ""},
    {PLAN_FOLDER, "var/lib/dpkg/updates", 0755, ""},
    {PLAN_FOLDER, "var/log/apt", 0755, ""},
    {PLAN_FILE, "var/lib/dpkg/available", 0644, ""},

    /* dpkg refuses to run if this names an account that is missing. */
    {PLAN_FILE, "var/lib/dpkg/statoverride", 0644, ""},

    /* Most packages' files in /etc are missing or scrubbed, and an upgrade would ask about each. */
    {PLAN_FILE, "etc/dpkg/dpkg.cfg.d/paddock", 0644,
     "force-confdef\n"
     "force-confold\n"},

    /* Installing a package starts no service. */
    {PLAN_FOLDER, "usr/sbin", 0755, ""},
    {PLAN_FILE, "usr/sbin/policy-rc.d", 0755,
     "#!/bin/sh\n"
     "exit 101\n"},
    {0},
};

static void add_fixtures(struct plan *plan, const struct fixture *table)
{
    for (; table->path; table++)
        plan_add(plan, table->kind, table->path, table->mode, span_of_string(table->data));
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
        add_fixtures(plan, with_dpkg);
    return add_usr_links(host_fd, plan, err);
}
