/* A record's name is 16 hex digits that rise with time. What is exported from it starts with those.
 */
#include "integrations/cli/workspace/apply_journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "integrations/cli/workspace/place.h"
#include "runtime/base/fd.h"
#include "runtime/config/paths.h"

#define NAME_LENGTH 16
#define DRAFT_NAME "draft"
#define LOCK_WAIT_MS 120000
#define LOCK_POLL_MS 10

struct journal {
    struct buf path;
    int root_fd;
    int folder_fd;
    int lock_fd;
    int spool_fd;
    char newest[NAME_LENGTH + 1];
};

void journal_close(struct journal **journal)
{
    struct journal *self = TAKE(*journal);
    if (!self)
        return;
    buf_free(&self->path);
    fd_close(&self->spool_fd);
    fd_close(&self->root_fd);
    fd_close(&self->lock_fd);
    fd_close(&self->folder_fd);
    free(self);
}

/* PADDOCK_HOME may be that of a service, which the user only talks to. */
static int find_state_folder(const char *root, struct buf *out, struct err *err)
{
    struct paths paths;
    struct stat status;
    if (paths_own(&paths, err) == 0 && paths.kind == PATHS_HOME &&
        stat(paths.state, &status) == 0 && status.st_uid == geteuid() &&
        !place_contains(root, paths.state)) {
        buf_append_string(out, paths.state);
        return 0;
    }

    const char *state = paths_from_environment("XDG_STATE_HOME");
    const char *home = paths_home_folder();
    if (state)
        buf_printf(out, "%s/paddock", state);
    else if (home)
        buf_printf(out, "%s/.local/state/paddock", home);
    if (out->length == 0 || place_contains(root, buf_string(out)))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The journal for --undo needs a folder outside the project. Set "
                       "XDG_STATE_HOME to one.");
    return 0;
}

bool journal_exists(const char *folder)
{
    char key[33];
    struct err ignored;
    OWNED_BUF path = {0};
    if (find_state_folder(folder, &path, &ignored) < 0 || project_key_of(folder, key, &ignored) < 0)
        return false;
    buf_printf(&path, "/applied/%s", key);
    return access(buf_string(&path), F_OK) == 0;
}

static int open_folder(struct journal *self, const struct project *project, struct err *err)
{
    OWNED_FD state_fd = -1;
    OWNED_FD all_fd = -1;
    if (find_state_folder(project_path(project), &self->path, err) < 0)
        return -1;
    if (folder_make_path(buf_string(&self->path), 0700, &state_fd, err) < 0 ||
        folder_make_at(state_fd, "applied", 0700, &all_fd, err) < 0 ||
        folder_make_at(all_fd, project_key(project), 0700, &self->folder_fd, err) < 0)
        return err_wrap(err, "The journal for --undo can't be kept in %s (see XDG_STATE_HOME)",
                        buf_string(&self->path));
    buf_printf(&self->path, "/applied/%s", project_key(project));
    return self->path.failed ? err_no_memory(err) : 0;
}

static int wait_for_lock(int fd)
{
    for (int waited_ms = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; waited_ms += LOCK_POLL_MS) {
        if (errno != EWOULDBLOCK || waited_ms >= LOCK_WAIT_MS)
            return -1;
        usleep(LOCK_POLL_MS * 1000);
    }
    return 0;
}

/* The project's own folder is locked too where it can be, for clients with another state folder. */
static int lock(struct journal *self, const struct project *project, struct err *err)
{
    self->root_fd = sync_path_open(project_fd(project), ".", O_RDONLY | O_DIRECTORY, 0);
    if (self->root_fd < 0)
        return err_from_errno(err, "open %s", project_path(project));
    self->lock_fd = sync_path_open(self->folder_fd, "lock", O_RDWR | O_CREAT, 0600);
    if (self->lock_fd >= 0 && wait_for_lock(self->lock_fd) == 0 &&
        (wait_for_lock(self->root_fd) == 0 || errno != EWOULDBLOCK))
        return 0;
    if (errno != EWOULDBLOCK)
        return err_from_errno(err, "lock %s/lock", buf_string(&self->path));
    return err_set(err, ERR_UNAVAILABLE, "Another apply to %s is still running. Try again later.",
                   project_path(project));
}

static int create(const struct journal *self, const char *name, struct err *err)
{
    int fd = sync_path_open(self->folder_fd, name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    return fd < 0 ? err_from_errno(err, "create %s/%s", buf_string(&self->path), name) : fd;
}

static int is_dated(const struct dirent *entry)
{
    return strspn(entry->d_name, "0123456789abcdef") == NAME_LENGTH;
}

static int newest_first(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*b)->d_name, (*a)->d_name);
}

/* Finds the newest record, and drops what is beyond the bounds if it `trims`. */
static int survey(struct journal *self, bool trims, struct err *err)
{
    OWNED struct dirent **entries = NULL;
    int count = scandirat(self->folder_fd, ".", &entries, is_dated, newest_first);
    if (count < 0)
        return err_from_errno(err, "list %s", buf_string(&self->path));

    uint64_t bytes = 0;
    size_t records = 0;
    self->newest[0] = '\0';
    for (int i = 0; i < count; i++) {
        OWNED struct dirent *entry = entries[i];
        struct stat status;
        if (fstatat(self->folder_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            bytes += (uint64_t)status.st_size;
        if (trims && records > 0 && (records >= JOURNAL_RECORDS_MAX || bytes > JOURNAL_MAX_BYTES))
            unlinkat(self->folder_fd, entry->d_name, 0);
        else if (entry->d_name[NAME_LENGTH] == '\0' && records++ == 0)
            memcpy(self->newest, entry->d_name, sizeof(self->newest));
    }
    return 0;
}

int journal_load_newest(struct journal *journal, struct record *record, struct err *err)
{
    if (journal->newest[0] == '\0')
        return err_set(err, ERR_NOT_FOUND, "There is no apply to undo.");
    const char *path = buf_string(&journal->path);
    record->fd = sync_path_open(journal->folder_fd, journal->newest, O_RDWR, 0);
    if (record->fd < 0)
        return err_from_errno(err, "open %s/%s", path, journal->newest);
    if (record_load(record, err) < 0)
        return err_wrap(err, "The last apply can't be undone. To go further back, delete %s/%s",
                        path, journal->newest);
    return 0;
}

int journal_finish(struct journal *journal, struct record *record, struct err *err)
{
    if (record_set_open(record, false, err) < 0)
        return -1;
    if (record_is_void(record) && unlinkat(journal->folder_fd, journal->newest, 0) < 0)
        return err_from_errno(err, "delete %s/%s", buf_string(&journal->path), journal->newest);
    return survey(journal, true, err);
}

/* A record that can't be read stops an undo, but no new apply. */
static int recover(struct journal *self, struct err *err)
{
    OWNED_RECORD record = {.fd = -1};
    if (journal_load_newest(self, &record, err) < 0 || !record.is_open)
        return 0;

    for (struct record_step *step = record.steps; step < record.steps + record.count; step++) {
        struct sync_version found;
        struct swap swap = record_swap(&record, step);
        if (swap_recover(self->root_fd, &swap, err) < 0)
            return err_wrap(err, "tidy up after an interrupted apply of %s", step->path);
        if (sync_version_at(self->root_fd, step->path, &found) == 0 &&
            sync_version_equal(&found, &step->from))
            record_void(&record, step);
    }
    return journal_finish(self, &record, err);
}

int journal_open(const struct project *project, struct journal **out_journal, struct err *err)
{
    OWNED_JOURNAL *self = malloc(sizeof(*self));
    if (!self)
        return err_no_memory(err);
    *self = (struct journal){.root_fd = -1, .folder_fd = -1, .lock_fd = -1, .spool_fd = -1};
    if (open_folder(self, project, err) < 0 || lock(self, project, err) < 0 ||
        survey(self, false, err) < 0 || recover(self, err) < 0)
        return -1;

    /* Under this name, it also does away with a draft that was left behind. */
    self->spool_fd = create(self, DRAFT_NAME, err);
    if (self->spool_fd < 0)
        return -1;
    if (unlinkat(self->folder_fd, DRAFT_NAME, 0) < 0)
        return err_from_errno(err, "delete %s/" DRAFT_NAME, buf_string(&self->path));
    *out_journal = TAKE(self);
    return 0;
}

int journal_spool_fd(const struct journal *journal)
{
    return journal->spool_fd;
}

int journal_begin(struct journal *journal, const char *sandbox, struct record *record,
                  struct err *err)
{
    record->fd = create(journal, DRAFT_NAME, err);
    return record->fd < 0 ? -1 : record_begin(record, sandbox, err);
}

int journal_seal(struct journal *journal, struct record *record, struct err *err)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t now_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    uint64_t number = MAX(now_ns, (uint64_t)strtoull(journal->newest, NULL, 16) + 1);
    if (record_seal(record, err) < 0) {
        unlinkat(journal->folder_fd, DRAFT_NAME, 0);
        return err_wrap(err, "Nothing was applied: %s", buf_string(&journal->path));
    }

    snprintf(journal->newest, sizeof(journal->newest), "%016" PRIx64, number);
    if (renameat(journal->folder_fd, DRAFT_NAME, journal->folder_fd, journal->newest) < 0 ||
        (fsync(journal->folder_fd) < 0 && errno != EINVAL))
        return err_from_errno(err, "write the journal in %s", buf_string(&journal->path));
    return 0;
}

int journal_export(struct journal *journal, const struct record *record,
                   const struct record_step *step, struct buf *out_path, struct err *err)
{
    char name[NAME_MAX + 1];
    const char *slash = strrchr(step->path, '/');
    snprintf(name, sizeof(name), "%s-%td-%.200s", journal->newest, step - record->steps,
             slash ? slash + 1 : step->path);
    OWNED_FD fd = create(journal, name, err);
    if (fd < 0 || record_extract(record, step, fd, err) < 0)
        return -1;
    buf_printf(out_path, "%s/%s", buf_string(&journal->path), name);
    return 0;
}
