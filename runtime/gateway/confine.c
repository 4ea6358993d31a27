#include "runtime/gateway/confine.h"

#include <libgen.h>
#include <limits.h>
#include <string.h>

#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"

/* Whole folders, since a rule is tied to an inode and these files are replaced by renaming. */
static const char *const resolver_folders[] = {
    "/etc",
    "/run/NetworkManager",
    "/run/resolvconf",
    "/run/systemd/resolve",
    /* The modules that nsswitch.conf names */
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/nix/store",
};
/* Each may be a link to another folder. */
static const char *const resolver_files[] = {"/etc/hosts", "/etc/nsswitch.conf",
                                             "/etc/resolv.conf"};

int confine(struct err *err)
{
    struct landlock_folder
        folders[1 + ARRAY_LENGTH(resolver_folders) + ARRAY_LENGTH(resolver_files)] = {
            {.path = ".", .is_writable = true},
        };
    struct landlock_rules rules = {.folders = folders, .folder_count = 1, .may_use_tcp = true};
    for (size_t i = 0; i < ARRAY_LENGTH(resolver_folders); i++)
        folders[rules.folder_count++].path = resolver_folders[i];

    char targets[ARRAY_LENGTH(resolver_files)][PATH_MAX];
    for (size_t i = 0; i < ARRAY_LENGTH(resolver_files); i++) {
        const char *folder = realpath(resolver_files[i], targets[i]) ? dirname(targets[i]) : "/";
        if (strcmp(folder, "/") != 0)
            folders[rules.folder_count++].path = folder;
    }

    if (landlock_confine(&rules, err) < 0)
        return -1;
    return seccomp_filter_load(SECCOMP_FILTER_GATEWAY, err);
}
