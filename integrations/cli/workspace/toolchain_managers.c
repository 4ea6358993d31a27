/*
 * Which version nvm and its kind would choose in a project. We read their files and run none of
 * them. What a project asks for is only ever compared with the installed versions' names, so a
 * repository can't point at another folder.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/workspace/toolchain.h"
#include "runtime/base/fd.h"
#include "runtime/sync/version.h"

#define FILE_MAX_BYTES (64 * KIB)
#define ALIAS_DEPTH_MAX 8
#define VERSION_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._+-/*"

/* A version as someone asks for it. It is empty if nobody does. */
struct wish {
    char text[96];
    bool is_linked; /* so it may be an ignored file's secret, which no model may be told */
};

static const struct manager {
    const char *name;
    const char *language;
    const char *variable;         /* names its root, in place of the next */
    const char *roots[2];         /* below HOME */
    const char *versions;         /* this and the next two are below the root */
    const char *default_file;     /* names the user's default */
    const char *aliases;          /* may be NULL */
    const char *project_files[2]; /* in the project, or above it */
} managers[] = {
    {"nvm",
     "node",
     "NVM_DIR",
     {".nvm", ".config/nvm"},
     "versions/node",
     "alias/default",
     "alias",
     {".nvmrc", ".node-version"}},
    {"nodenv", "node", "NODENV_ROOT", {".nodenv"}, "versions", "version", NULL, {".node-version"}},
    {"pyenv", "python", "PYENV_ROOT", {".pyenv"}, "versions", "version", NULL, {".python-version"}},
    {"rustup",
     "rust",
     "RUSTUP_HOME",
     {".rustup"},
     "toolchains",
     "settings.toml",
     NULL,
     {"rust-toolchain", "rust-toolchain.toml"}},
    {"rbenv", "ruby", "RBENV_ROOT", {".rbenv"}, "versions", "version", NULL, {".ruby-version"}},
    {"goenv", "go", "GOENV_ROOT", {".goenv"}, "versions", "version", NULL, {".go-version"}},
};

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t\r");
}

/* A line that is one word, or in rustup's TOML sets one of these keys. */
static bool read_line(const char *line, struct wish *out)
{
    static const char *const keys[] = {"channel", "toolchain.channel", "default_toolchain"};
    const char *word = skip_blanks(line);
    struct span first = span_of(word, strspn(word, VERSION_LETTERS));
    const char *rest = skip_blanks(word + first.length);
    bool is_wanted = *rest != '=';
    for (size_t i = 0; i < ARRAY_LENGTH(keys) && !is_wanted; i++) {
        is_wanted = span_equal(first, span_of_string(keys[i]));
        word = rest + strspn(rest, "= \t\"'");
    }

    size_t length = strspn(word, VERSION_LETTERS);
    if (!is_wanted || length == 0 || length >= sizeof(out->text) ||
        (*rest != '=' && *rest && !strchr(VERSION_LETTERS "#", *rest)))
        return false;
    snprintf(out->text, sizeof(out->text), "%.*s", (int)length, word);
    return true;
}

/* No link may lead out of `folder`. */
static bool read_wish(const char *folder, const char *name, struct wish *out)
{
    char real_folder[PATH_MAX];
    char real[PATH_MAX];
    OWNED_BUF path = {0};
    OWNED_BUF text = {0};
    buf_printf(&path, "%s/%s", folder, name);
    if (!realpath(buf_string(&path), real) || !realpath(folder, real_folder) ||
        strncmp(real, real_folder, strlen(real_folder)) != 0 || real[strlen(real_folder)] != '/')
        return false;

    OWNED_FD fd = open(real, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fd_read_all(fd, FILE_MAX_BYTES, &text) < 0)
        return false;
    out->is_linked = strcmp(real + strlen(real_folder) + 1, name) != 0;
    for (char *rest = (char *)text.data; rest;)
        if (read_line(strsep(&rest, "\n"), out))
            return true;
    return false;
}

/* Returns the name of the file that has it, or NULL. */
static const char *read_projects_wish(const struct manager *manager, const char *project_path,
                                      struct wish *out)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof(folder), "%s", project_path);
    for (char *end; (end = strrchr(folder, '/')); *end = '\0')
        for (size_t i = 0; i < ARRAY_LENGTH(manager->project_files); i++)
            if (manager->project_files[i] && read_wish(folder, manager->project_files[i], out))
                return manager->project_files[i];
    return NULL;
}

static const char *skip_v(const char *version)
{
    return version + (version[0] == 'v' && version[1] >= '0' && version[1] <= '9');
}

/* "20" is granted by v20.1.0, and "stable" by stable-x86_64-unknown-linux-gnu. */
static bool grants(const struct manager *manager, const char *installed, const char *wish)
{
    if (manager->aliases && (strcmp(wish, "node") == 0 || strcmp(wish, "stable") == 0))
        return true;
    size_t length = strlen(skip_v(wish));
    return strncmp(skip_v(installed), skip_v(wish), length) == 0 &&
           strchr(".-", skip_v(installed)[length]);
}

static void follow_aliases(const struct manager *manager, const char *root, struct wish *wish)
{
    OWNED_BUF aliases = {0};
    if (!manager->aliases)
        return;
    buf_printf(&aliases, "%s/%s", root, manager->aliases);
    for (int i = 0; i < ALIAS_DEPTH_MAX && read_wish(buf_string(&aliases), wish->text, wish); i++)
        continue;
}

/* Scripts there name it as its manager does, so the links above it stay in its path. */
static bool locate(const char *versions, struct toolchain *toolchain)
{
    char real[PATH_MAX];
    struct stat status;
    OWNED_BUF given = {0};
    buf_printf(&given, "%s/%s", versions, toolchain->version);
    const char *path = buf_string(&given);
    if (lstat(path, &status) < 0 || !realpath(path, real))
        return false;
    if (S_ISLNK(status.st_mode) || !sync_path_is_plain(path + 1))
        path = real;
    if (snprintf(toolchain->bin, sizeof(toolchain->bin), "%s/bin", path) >= TOOLCHAIN_PATH_SIZE)
        return false;

    /* One of pyenv's virtual environments needs the version that it lies in. */
    const char *envs = path == real ? strstr(path, "/envs/") : NULL;
    bool is_nested = envs && strncmp(path, versions, strlen(versions)) == 0;
    snprintf(toolchain->path, sizeof(toolchain->path), "%.*s",
             (int)(is_nested ? (size_t)(envs - path) : strlen(path)), path);
    return stat(toolchain->bin, &status) == 0;
}

/* The very version, or else the newest that grants the wish. */
static bool choose(const struct manager *manager, const char *root, struct wish wish,
                   struct toolchain *out)
{
    OWNED_BUF versions = {0};
    buf_printf(&versions, "%s/%s", root, manager->versions);
    follow_aliases(manager, root, &wish);
    *out = (struct toolchain){.language = manager->language};

    OWNED_DIR *listing = opendir(buf_string(&versions));
    for (struct dirent *entry; listing && (entry = folder_next(listing));) {
        bool is_exact = strcmp(entry->d_name, wish.text) == 0;
        if (is_exact || (entry->d_name[0] != '.' && grants(manager, entry->d_name, wish.text) &&
                         strverscmp(entry->d_name, out->version) > 0))
            snprintf(out->version, sizeof(out->version), "%s", entry->d_name);
        if (is_exact)
            break;
    }
    return out->version[0] && locate(buf_string(&versions), out);
}

static bool find_root(const struct manager *manager, const char *home, struct buf *out)
{
    const char *named = getenv(manager->variable);
    if (named && named[0] == '/') {
        buf_append_string(out, named);
        return access(named, X_OK) == 0;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(manager->roots) && manager->roots[i]; i++) {
        buf_truncate(out, 0);
        buf_printf(out, "%s/%s", home, manager->roots[i]);
        if (access(buf_string(out), X_OK) == 0)
            return true;
    }
    return false;
}

static bool search(const struct manager *manager, const char *project_path, const char *home,
                   struct toolchain *out, json_t *warnings)
{
    OWNED_BUF root = {0};
    struct wish projects;
    struct wish users;
    if (!find_root(manager, home, &root))
        return false;

    const char *file = read_projects_wish(manager, project_path, &projects);
    if (file && strcmp(projects.text, "system") == 0)
        return false;
    if (file && choose(manager, buf_string(&root), projects, out))
        return true;

    bool has_default = read_wish(buf_string(&root), manager->default_file, &users) &&
                       choose(manager, buf_string(&root), users, out);
    if (file)
        json_array_append_new(
            warnings,
            json_sprintf("%s asks for %s %s, which the user has not installed with %s.%s", file,
                         manager->language, projects.is_linked ? "in a version" : projects.text,
                         manager->name,
                         has_default ? " The sandbox has their default version." : ""));
    return has_default;
}

size_t toolchain_search(const char *project_path, const char *home, struct toolchain *out,
                        size_t max, json_t *warnings)
{
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(managers) && count < max; i++)
        if (count == 0 || strcmp(out[count - 1].language, managers[i].language) != 0)
            count += search(&managers[i], project_path, home, &out[count], warnings);
    return count;
}
