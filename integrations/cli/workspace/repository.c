/* Reading a repository on the host. git reads all of it but the files that say where it is. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/workspace/git.h"
#include "integrations/cli/workspace/project.h"
#include "integrations/cli/workspace/repository_state.h"
#include "runtime/base/fd.h"

#define FILE_MAX_BYTES (1024 * MIB)
#define ARGUMENTS_MAX 32
#define REF_DEPTH_MAX 32
#define SUBMODULE_MODE "160000"

void repository_free(struct repository **repository)
{
    struct repository *self = TAKE(*repository);
    if (!self)
        return;
    free(self->folder);
    free(self->path);
    settings_free(&self->settings);
    buf_free(&self->excludes);
    free(self->refs.problem);
    buf_free(&self->refs.text);
    buf_free(&self->refs.list);
    buf_free(&self->refs.head);
    buf_free(&self->refs.shallow);
    free(self->index.problem);
    buf_free(&self->index.text);
    buf_free(&self->index.paths);
    free(self);
}

static const char *join(char out[static PATH_MAX], const char *folder, const char *name)
{
    if (snprintf(out, PATH_MAX, "%s/%s", name[0] == '/' ? "" : folder, name) >= PATH_MAX)
        out[0] = '\0';
    return out;
}

int repository_read_file(const char *folder, const char *name, struct buf *out, struct err *err)
{
    char path[PATH_MAX];
    struct stat status;
    if (stat(join(path, folder, name), &status) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : err_from_errno(err, "read %s", path);
    return S_ISREG(status.st_mode) ? file_read_at(AT_FDCWD, path, FILE_MAX_BYTES, out, err) : 0;
}

/* Where the file `name` points with its line that starts with `prefix`. */
static bool follow(const char *folder, const char *name, const char *prefix,
                   char out[static PATH_MAX])
{
    struct err ignored;
    char path[PATH_MAX];
    OWNED_BUF text = {0};
    if (repository_read_file(folder, name, &text, &ignored) < 0 || text.length == 0 ||
        !span_starts_with(buf_span(&text), prefix))
        return false;
    while (text.length > strlen(prefix) && strchr("\r\n", text.data[text.length - 1]))
        buf_truncate(&text, text.length - 1);
    return realpath(join(path, folder, buf_string(&text) + strlen(prefix)), out) != NULL;
}

static int locate(struct repository *self, struct err *err)
{
    char path[PATH_MAX];
    if (!follow(self->path, ".git", "gitdir: ", self->git_path) &&
        !realpath(join(path, self->path, ".git"), self->git_path))
        join(self->git_path, self->path, ".git");
    if (!follow(self->git_path, "commondir", "", self->common_path))
        memcpy(self->common_path, self->git_path, PATH_MAX);
    if (access(join(path, self->git_path, "HEAD"), R_OK) < 0 ||
        access(join(path, self->common_path, "objects"), X_OK) < 0 ||
        access(join(path, self->common_path, "refs"), X_OK) < 0)
        return err_set(err, ERR_NOT_FOUND, "%s is not a git repository.", self->path);
    return 0;
}

int repository_open(const char *root, const char *folder, struct repository **out_repository,
                    struct err *err)
{
    char path[PATH_MAX];
    CLEANUP(repository_free) struct repository *self = calloc(1, sizeof(*self));
    if (!self || !(self->folder = strdup(folder)) ||
        !(self->path = strdup(*folder ? join(path, root, folder) : root)))
        return err_no_memory(err);
    if (locate(self, err) < 0)
        return -1;
    *out_repository = TAKE(self);
    return 0;
}

const char *repository_folder(const struct repository *repository)
{
    return repository->folder;
}

bool repository_is_stored_at(const struct repository *repository, const char *root,
                             const char *folder)
{
    char path[PATH_MAX];
    join(path, root, folder);
    return strcmp(path, repository->git_path) == 0 || strcmp(path, repository->common_path) == 0;
}

int repository_git(const struct repository *repository, const char *const *arguments,
                   struct span input, int code_max, struct buf *out_output, struct err *err)
{
    const char *all[ARGUMENTS_MAX + 1] = {"--git-dir=.git"};
    for (size_t count = 1; *arguments && count < ARGUMENTS_MAX; count++)
        all[count] = *arguments++;
    return git_run(repository->path, all, input, code_max, out_output, err);
}

static int ask_git(const struct repository *self, const char *const *arguments, int code_max,
                   struct buf *out, struct err *err)
{
    buf_free(out);
    return repository_git(self, arguments, span_of_string(""), code_max, out, err);
}

/* Takes the stamps of the files that a part is read from, and watches them. */
struct survey {
    struct watch *watch;
    struct watch_set *set;
    uint64_t stamp;
    bool is_racy;
};

static void survey_file(struct survey *survey, const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status = {0};
    watch_add_path(survey->watch, survey->set, join(path, folder, name));
    if (stat(path, &status) == 0)
        survey->is_racy |= project_stamp_is_racy(&status);
    uint64_t parts[] = {survey->stamp, project_stamp(&status)};
    survey->stamp = project_stamp_of(span_of(parts, sizeof(parts)));
}

/* git replaces a ref by renaming, which changes its folder's stamp. */
static void survey_folders(struct survey *survey, const char *parent, const char *name, int depth)
{
    char path[PATH_MAX];
    survey_file(survey, parent, name);
    OWNED_DIR *listing = depth < REF_DEPTH_MAX ? opendir(join(path, parent, name)) : NULL;
    for (const struct dirent *entry; listing && (entry = folder_next(listing));)
        if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
            survey_folders(survey, path, entry->d_name, depth + 1);
}

/* Returns whether the part must be read again, and starts the next survey. */
static bool survey_differs(struct survey *survey, uint64_t *sources)
{
    bool differs = survey->stamp != *sources;
    *sources = survey->is_racy ? 0 : survey->stamp;
    *survey = (struct survey){survey->watch, survey->set, 0, false};
    return differs;
}

static bool settings_are_stale(struct repository *self, struct survey *survey)
{
    const struct buf *files = &self->settings.files;
    survey_file(survey, self->common_path, "config");
    survey_file(survey, self->git_path, "config.worktree");
    for (size_t i = 0; i < files->length; i += strlen(buf_string(files) + i) + 1)
        survey_file(survey, "", buf_string(files) + i);
    return survey_differs(survey, &self->settings.sources);
}

/* Without them, files that the user has git ignore would go out, so here a failure counts. */
static int read_settings(struct repository *self, struct err *err)
{
    OWNED_BUF listing = {0};
    if (ask_git(self, ARGV("config", "--list", "--null", "--show-origin", "--show-scope"), 0,
                &listing, err) < 0 &&
        err->code != ERR_UNSUPPORTED)
        return err_wrap(err, "read the git settings of %s", self->path);
    settings_free(&self->settings);
    self->settings = (struct settings){.sources = self->settings.sources};
    return settings_parse(buf_span(&listing), self->path, &self->settings, err);
}

static int read_excludes(struct repository *self, struct survey *survey, struct err *err)
{
    char path[PATH_MAX];
    const char *global = buf_string(&self->settings.excludes_path);
    watch_add_path(survey->watch, survey->set, global);
    watch_add_path(survey->watch, survey->set, join(path, self->common_path, "info"));
    buf_free(&self->excludes);

    /* As under sudo, with another's HOME. git goes on too. */
    if (*global && repository_read_file("", global, &self->excludes, err) < 0 &&
        err->errnum != EACCES)
        return -1;
    buf_append_string(&self->excludes, self->excludes.length > 0 ? "\n" : "");
    return repository_read_file(self->common_path, "info/exclude", &self->excludes, err);
}

static int read_head(struct repository *self, struct err *err)
{
    OWNED_BUF text = {0};
    if (ask_git(self, ARGV("rev-parse", "--quiet", "--verify", "HEAD"), 1, &text, err) < 0)
        return -1;
    snprintf(self->refs.head_oid, OID_SIZE, "%.*s", (int)strcspn(buf_string(&text), "\n"),
             buf_string(&text));

    int is_detached = ask_git(self, ARGV("symbolic-ref", "--quiet", "HEAD"), 1, &text, err);
    buf_free(&self->refs.head);
    if (is_detached)
        buf_printf(&self->refs.head, "%s\n", self->refs.head_oid);
    else
        buf_printf(&self->refs.head, SYMBOLIC_PREFIX "%s", buf_string(&text));
    return self->refs.head.failed ? err_no_memory(err) : MIN(is_detached, 0);
}

static int read_refs(struct repository *self, struct err *err)
{
    buf_free(&self->refs.list);
    buf_free(&self->refs.shallow);
    if (read_head(self, err) < 0 ||
        ask_git(self,
                ARGV("for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads",
                     "refs/remotes", "refs/tags"),
                0, &self->refs.text, err) < 0)
        return -1;
    for (char *rest = (char *)self->refs.text.data; rest && *rest;) {
        struct ref ref;
        ref.name = strsep(&rest, " ");
        ref.oid = strsep(&rest, " ");
        ref.target = strsep(&rest, "\n");
        if (ref.target)
            buf_append(&self->refs.list, &ref, sizeof(ref));
    }
    if (self->refs.list.failed)
        return err_no_memory(err);
    return repository_read_file(self->common_path, "shallow", &self->refs.shallow, err);
}

/* Each record is "TAG MODE OID STAGE\tPATH". */
static int read_index(struct repository *self, struct err *err)
{
    struct buf *text = &self->index.text;
    buf_free(&self->index.paths);
    self->index.paths_stamp = 0;
    if (ask_git(self, ARGV("ls-files", "-z", "--stage", "-v"), 0, text, err) < 0)
        return -1;
    for (size_t i = 0; i < text->length; i += strlen(buf_string(text) + i) + 1) {
        const char *record = buf_string(text) + i;
        const char *tab = strchr(record, '\t');
        if (!tab)
            continue;
        buf_append(&self->index.paths, (const void *)&record, sizeof(record));
        self->index.paths_stamp += project_stamp_of(span_of_string(tab));
    }
    self->index.stamp = project_stamp_of(buf_span(text));
    return self->index.paths.failed ? err_no_memory(err) : 0;
}

/* A broken repository's files are still worth having. It is tried again at each refresh. */
static int read_part(struct repository *self, int (*read)(struct repository *, struct err *),
                     uint64_t *sources, char **problem, struct err *err)
{
    free(TAKE(*problem));
    if (read(self, err) == 0)
        return 0;
    *sources = 0;
    *problem = strdup(err->message);
    return *problem ? 0 : err_no_memory(err);
}

static void take_digest(struct repository *self)
{
    const uint64_t parts[] = {
        project_stamp_of(span_of_string(self->folder)),
        project_stamp_of(buf_span(&self->settings.config)),
        project_stamp_of(buf_span(&self->excludes)),
        project_stamp_of(buf_span(&self->refs.text)),
        project_stamp_of(buf_span(&self->refs.head)),
        project_stamp_of(buf_span(&self->refs.shallow)),
        self->index.stamp,
        repository_problem(self) != NULL,
    };
    self->digest = sync_version_of(SYNC_FILE, span_of(parts, sizeof(parts))).hash;
}

int repository_refresh(struct repository *repository, struct watch *watch, struct watch_set *set,
                       struct err *err)
{
    struct repository *self = repository;
    struct survey survey = {watch, set, 0, false};
    if (locate(self, err) < 0)
        return -1;
    watch_add_path(watch, set, self->git_path);
    watch_add_path(watch, set, self->common_path);

    if (settings_are_stale(self, &survey)) {
        int result = read_settings(self, err);
        /* Reading them tells which files they come from, and those need watching too. */
        if (settings_are_stale(self, &survey) || result < 0)
            self->settings.sources = 0;
        if (result < 0)
            return -1;
    }
    if (read_excludes(self, &survey, err) < 0)
        return -1;

    survey_file(&survey, self->git_path, "HEAD");
    survey_file(&survey, self->git_path, "reftable");
    survey_file(&survey, self->common_path, "reftable");
    survey_file(&survey, self->common_path, "packed-refs");
    survey_file(&survey, self->common_path, "shallow");
    survey_folders(&survey, self->common_path, "refs", 0);
    if (survey_differs(&survey, &self->refs.sources) &&
        read_part(self, read_refs, &self->refs.sources, &self->refs.problem, err) < 0)
        return -1;

    survey_file(&survey, self->git_path, "index");
    if (survey_differs(&survey, &self->index.sources) &&
        read_part(self, read_index, &self->index.sources, &self->index.problem, err) < 0)
        return -1;
    take_digest(self);
    return 0;
}

struct sync_hash repository_digest(const struct repository *repository)
{
    return repository->digest;
}

const char *repository_problem(const struct repository *repository)
{
    return repository->refs.problem ?: repository->index.problem;
}

const struct ref *repository_refs(const struct repository *repository, size_t *out_count)
{
    *out_count = repository->refs.list.length / sizeof(struct ref);
    return (const struct ref *)repository->refs.list.data;
}

static int compare_to_ref(const void *name, const void *ref)
{
    return strcmp(name, ((const struct ref *)ref)->name);
}

const struct ref *repository_find_ref(const struct repository *repository, const char *name)
{
    size_t count;
    const struct ref *refs = repository_refs(repository, &count);
    return count > 0 ? bsearch(name, refs, count, sizeof(*refs), compare_to_ref) : NULL;
}

static const char *path_of_record(const char *record)
{
    return strchr(record, '\t') + 1;
}

/* The first record whose path starts with `start`, or NULL. */
static const char *find_record(const struct repository *self, const char *start)
{
    const char *const *records = (const char *const *)self->index.paths.data;
    size_t count = self->index.paths.length / sizeof(*records);
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(path_of_record(records[middle]), start) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && span_starts_with(span_of_string(path_of_record(records[low])), start)
               ? records[low]
               : NULL;
}

enum tracking repository_tracks(const struct repository *repository, const char *path)
{
    const char *record = find_record(repository, path);
    if (record && strcmp(path_of_record(record), path) == 0)
        return span_starts_with(span_of_string(record + strlen("H ")), SUBMODULE_MODE)
                   ? TRACKS_SUBMODULE
                   : TRACKS_FILE;
    char below[PATH_MAX];
    return record && *join(below, path, "") && find_record(repository, below) ? TRACKS_BELOW
                                                                              : TRACKS_NONE;
}

struct span repository_excludes(const struct repository *repository)
{
    return buf_span(&repository->excludes);
}

uint64_t repository_rules_stamp(const struct repository *repository)
{
    return (project_stamp_of(buf_span(&repository->excludes)) + repository->index.paths_stamp) ?: 1;
}
