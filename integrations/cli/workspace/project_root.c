#include "integrations/cli/workspace/project_root.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/workspace/place.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/config/paths.h"

#define ADVICE "Name one project's folder with --workspace DIR."

/* These are patterns. What is below them may be a project. */
static const char *const system_folders[] = {
    "/",         "/bin",   "/boot",    "/dev",     "/dev/shm", "/etc",         "/home",
    "/lib",      "/lib64", "/media",   "/mnt",     "/mnt/?",   "/opt",         "/run",
    "/sbin",     "/srv",   "/tmp",     "/usr",     "/usr/bin", "/usr/lib",     "/usr/local",
    "/usr/sbin", "/var",   "/var/lib", "/var/tmp", "/Users",   "/mnt/?/Users",
};
/* The last two are a Mac's as Lima shows them, and Windows's as WSL2 does. */
static const char *const home_folders[] = {"/root", "/Users/*", "/mnt/?/Users/*"};
static const char *const key_folders[] = {".aws", ".config", ".gnupg", ".kube", ".local", ".ssh"};

static const char *home_of(uid_t uid)
{
    const struct passwd *user = getpwuid(uid);
    return user ? user->pw_dir : NULL;
}

/* No shell has expanded a "~" that stands in a client's config. */
static int expand(const char *folder, char out[static PATH_MAX], struct err *err)
{
    bool has_tilde = folder[0] == '~' && (folder[1] == '\0' || folder[1] == '/');
    const char *home = has_tilde ? getenv("HOME") ?: home_of(getuid()) : "";
    if (folder[0] == '\0')
        return err_set(err, ERR_INVALID_ARGUMENT, "The workspace's name is empty. " ADVICE);
    if (!home)
        return err_set(err, ERR_INVALID_ARGUMENT, "HOME is not set. Write %s in full.", folder);
    if (snprintf(out, PATH_MAX, "%s%s", home, folder + has_tilde) >= PATH_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT, "The workspace's path is too long.");
    return 0;
}

int project_key_of(const char *folder, char out_key[static 33], struct err *err)
{
    char expanded[PATH_MAX];
    char real[PATH_MAX];
    if (expand(folder, expanded, err) < 0)
        return -1;

    struct err ignored;
    OWNED_BUF text = {0};
    char host[HOST_NAME_MAX + 1] = "";
    if (file_read_at(AT_FDCWD, "/etc/machine-id", KIB, &text, &ignored) < 0 || text.length == 0)
        gethostname(host, sizeof(host) - 1);
    buf_printf(&text, "%s\npaddock workspace 1\n%s", host,
               realpath(expanded, real) ? real : expanded);
    if (text.failed)
        return err_no_memory(err);
    struct sync_hash hash = sync_version_of(SYNC_FILE, buf_span(&text)).hash;
    text_encode_hex(out_key, span_of(hash.bytes, sizeof(hash.bytes)));
    return 0;
}

static bool matches_any(const char *const *patterns, size_t count, const char *path)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], path, FNM_PATHNAME) == 0)
            return true;
    return false;
}

static const char *object_for_home(const char *path, const char *home)
{
    char real[PATH_MAX];
    if (!home || !realpath(home, real))
        return NULL;
    if (place_contains(path, real))
        return strcmp(path, real) == 0 ? "is a home folder" : "contains a home folder";
    if (place_contains(real, path) &&
        matches_any(key_folders, ARRAY_LENGTH(key_folders), path + strlen(real) + 1))
        return "holds a user's keys and settings";
    return NULL;
}

static void add_real(struct buf *paths, const char *path)
{
    char real[PATH_MAX];
    path = realpath(path, real) ?: path;
    buf_append(paths, path, strlen(path) + 1);
}

void project_root_list_paddocks(struct buf *out_paths)
{
    struct err ignored;
    struct paths paths;
    paths_system(&paths);
    add_real(out_paths, paths.state);
    add_real(out_paths, paths.config);
    if (paths_own(&paths, &ignored) == 0) {
        add_real(out_paths, paths.state);
        add_real(out_paths, paths.config);
    }
}

/* Returns why not, or NULL. */
static const char *object(const char *path)
{
    if (matches_any(system_folders, ARRAY_LENGTH(system_folders), path) ||
        place_contains("/proc", path) || place_contains("/sys", path))
        return "is a folder of the system";
    if (matches_any(home_folders, ARRAY_LENGTH(home_folders), path))
        return "is a home folder";
    if (sync_path_is_gits(path + 1))
        return "is git's own folder";

    OWNED_BUF paddocks = {0};
    project_root_list_paddocks(&paddocks);
    for_each_path(folder, paddocks)
        if (strcmp(folder, path) == 0)
            return "holds Paddock's own state or config";

    const char *reason =
        object_for_home(path, getenv("HOME")) ?: object_for_home(path, home_of(getuid()));

    /* Only in /home, since a service's account may well have its project for a home. */
    struct stat status;
    if (!reason && place_contains("/home", path) && stat(path, &status) == 0)
        reason = object_for_home(path, home_of(status.st_uid));
    return reason;
}

int project_root_open(const char *folder, char out_path[static PATH_MAX], int *out_fd,
                      struct err *err)
{
    char expanded[PATH_MAX];
    if (expand(folder, expanded, err) < 0)
        return -1;

    bool exists = realpath(expanded, out_path) != NULL;
    const char *reason = exists ? object(out_path) : NULL;
    if (reason)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s %s, so it can't be a workspace: a sandbox would get all that is in "
                       "it. " ADVICE,
                       out_path, reason);

    int fd = exists ? open(out_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return err_set(err, ERR_INVALID_ARGUMENT, "The workspace %s %s. " ADVICE, folder,
                       errno == ENOENT ? "does not exist" : "is not a folder");
    if (fd < 0)
        return err_from_errno(err, "open the workspace %s", folder);
    *out_fd = fd;
    return 0;
}
