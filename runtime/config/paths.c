#include "runtime/config/paths.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int join(char out[PATH_MAX], const char *folder, const char *rest, struct err *err)
{
    if (snprintf(out, PATH_MAX, "%s%s", folder, rest) >= PATH_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT, "The path %.60s... is too long.", folder);
    return 0;
}

const char *paths_from_environment(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] == '/' ? value : NULL;
}

const char *paths_home_folder(void)
{
    const char *home = paths_from_environment("HOME");
    if (home)
        return home;
    const struct passwd *account = getpwuid(geteuid());
    return account ? account->pw_dir : NULL;
}

static int in_home_folder(char out[PATH_MAX], const char *rest, struct err *err)
{
    const char *home = paths_home_folder();
    if (!home)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "This user has no home folder. Set HOME or PADDOCK_HOME.");
    return join(out, home, rest, err);
}

static int xdg_path(char out[PATH_MAX], const char *variable, const char *fallback, struct err *err)
{
    const char *folder = paths_from_environment(variable);
    return folder ? join(out, folder, "/paddock", err) : in_home_folder(out, fallback, err);
}

static int paths_in_home(const char *home, struct paths *out_paths, struct err *err)
{
    /* In an MCP client's config, no shell has expanded it. */
    char base[PATH_MAX] = "";
    if (strncmp(home, "~/", 2) == 0) {
        if (in_home_folder(base, "", err) < 0)
            return -1;
        home++;
    } else if (home[0] != '/') {
        char current[PATH_MAX];
        if (!getcwd(current, sizeof(current)))
            return err_from_errno(err, "PADDOCK_HOME is relative, and the current folder is lost");
        if (join(base, current, "/", err) < 0)
            return -1;
    }

    out_paths->kind = PATHS_HOME;
    if (join(out_paths->state, base, home, err) < 0)
        return -1;
    memcpy(out_paths->config, out_paths->state, PATH_MAX);
    memcpy(out_paths->run, out_paths->state, PATH_MAX);
    return 0;
}

int paths_own(struct paths *out_paths, struct err *err)
{
    const char *home = getenv("PADDOCK_HOME");
    if (home && home[0] != '\0')
        return paths_in_home(home, out_paths, err);

    if (geteuid() == 0) {
        paths_system(out_paths);
        return 0;
    }

    out_paths->kind = PATHS_USER;
    if (xdg_path(out_paths->config, "XDG_CONFIG_HOME", "/.config/paddock", err) < 0 ||
        xdg_path(out_paths->state, "XDG_STATE_HOME", "/.local/state/paddock", err) < 0)
        return -1;
    /* Not XDG_RUNTIME_DIR: editors start their servers without it, and must find the same socket
     * as the user's shell does. */
    memcpy(out_paths->run, out_paths->state, PATH_MAX);
    return 0;
}

void paths_system(struct paths *out_paths)
{
    *out_paths = (struct paths){
        .kind = PATHS_SYSTEM,
        .config = "/etc/paddock",
        .state = "/var/lib/paddock",
        .run = "/run/paddock",
    };
}

int paths_program(const char *name, char out_path[PATH_MAX], struct err *err)
{
    char folder[PATH_MAX] = "";
    if (readlink("/proc/self/exe", folder, sizeof(folder) - 1) < 0)
        return err_from_errno(err, "find this program through /proc/self/exe");
    char *slash = strrchr(folder, '/');
    if (slash)
        *slash = '\0';

    static const char *const places[] = {"", "/../" PADDOCK_LIBEXEC};
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++)
        if (snprintf(out_path, PATH_MAX, "%s%s/%s", folder, places[i], name) < PATH_MAX &&
            access(out_path, X_OK) == 0)
            return 0;
    return err_set(err, ERR_NOT_FOUND, "%s is in neither %s nor %s%s. Install Paddock again.", name,
                   folder, folder, places[1]);
}

int paths_check_own(int folder_fd, const char *path, bool rootless, struct err *err)
{
    struct stat info;
    if (fstat(folder_fd, &info) < 0)
        return err_from_errno(err, "look at %s", path);

    /* A user's group is usually its own. */
    mode_t others = rootless ? S_IWOTH : S_IWGRP | S_IWOTH;
    if (info.st_uid != geteuid() || (info.st_mode & others))
        return err_set(err, ERR_DENIED,
                       "%s must belong to the user who runs Paddock (uid %u), and no one else may "
                       "write to it. Change that, or set PADDOCK_HOME to another folder.",
                       path, geteuid());
    return 0;
}
