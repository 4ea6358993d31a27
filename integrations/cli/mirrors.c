#include "integrations/cli/mirrors.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "integrations/cli/managers.h"
#include "integrations/cli/print.h"
#include "integrations/cli/program.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"

/* By manager: {"key", "allow", "env"}. */
#define CACHE_NAME "mirrors.json"
#define ANSWER_WAIT_MS 10000
#define ARGUMENTS_MAX 16

/* One manager, while it is being asked. */
struct inquiry {
    const struct manager *manager;
    char program[PATH_MAX];
    char key[17]; /* a hash of all that can change the answer */
    pid_t pid;    /* 0 unless it runs */
    int output_fd;
};

static void append_file(struct buf *inputs, const char *path)
{
    struct err ignored;
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
        file_read_at(AT_FDCWD, path, MIB, inputs, &ignored) == 0)
        buf_append_byte(inputs, '\n');
}

static void append_files(struct buf *inputs, const char *pattern, const char *program)
{
    OWNED_BUF path = {0};
    const char *config_home = getenv("XDG_CONFIG_HOME");
    if (pattern[0] == '@')
        buf_printf(&path, "%.*s%s", (int)(strrchr(program, '/') - program), program, pattern + 1);
    else if (config_home && span_starts_with(span_of_string(pattern), "~/.config/"))
        buf_printf(&path, "%s%s", config_home, pattern + strlen("~/.config"));
    else
        buf_append_string(&path, pattern);

    glob_t found = {0};
    if (glob(buf_string(&path), GLOB_TILDE, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            append_file(inputs, found.gl_pathv[i]);
    globfree(&found);
}

/* The text of the manager's files and variables, and of the files that those variables name. */
static void gather_inputs(const struct inquiry *inquiry, struct buf *inputs)
{
    for (const char *const *pattern = inquiry->manager->files; *pattern; pattern++)
        append_files(inputs, *pattern, inquiry->program);

    for (const char *const *pattern = inquiry->manager->variables; *pattern; pattern++) {
        for (char *const *entry = environ; *entry; entry++) {
            OWNED char *name = strndup(*entry, strcspn(*entry, "="));
            if (!name || !strchr(*entry, '=') || fnmatch(*pattern, name, FNM_CASEFOLD) != 0)
                continue;
            buf_printf(inputs, "%s\n", *entry);
            append_file(inputs, strchr(*entry, '=') + 1);
        }
    }
}

static void make_key(struct inquiry *inquiry, struct span inputs)
{
    struct stat status = {0};
    stat(inquiry->program, &status);
    OWNED_BUF all = {0};
    buf_printf(&all, PADDOCK_VERSION " %s %jd %jd ", inquiry->program, (intmax_t)status.st_size,
               (intmax_t)status.st_ctime);
    buf_append_span(&all, inputs);

    uint64_t hash = 0xCBF29CE484222325; /* FNV-1a */
    for (size_t i = 0; i < buf_span(&all).length; i++)
        hash = (hash ^ all.data[i]) * 0x100000001B3;
    snprintf(inquiry->key, sizeof(inquiry->key), "%016" PRIx64, hash);
}

static void start_program(struct inquiry *inquiry)
{
    const char *argv[ARGUMENTS_MAX + 2] = {inquiry->program};
    for (size_t i = 0; i < ARGUMENTS_MAX && inquiry->manager->arguments[i]; i++)
        argv[i + 1] = inquiry->manager->arguments[i];

    OWNED_FD null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    OWNED_FD output_fd = memfd_create("answer", MFD_CLOEXEC);
    pid_t pid = null_fd < 0 || output_fd < 0 ? -1 : fork();
    if (pid == 0) {
        /* In our own folder, a project's settings would get to choose what sandboxes reach. */
        struct err ignored;
        if (chdir("/") == 0 && setsid() >= 0 &&
            fd_arrange((int[]){null_fd, output_fd, null_fd}, 3) == 0)
            program_exec(inquiry->program, argv, &ignored);
        _exit(EXIT_FAILURE);
    }
    if (pid > 0) {
        inquiry->pid = pid;
        inquiry->output_fd = fd_take(&output_fd);
    }
}

static void record(json_t *cache, const struct inquiry *inquiry, struct span answer)
{
    json_t *entry = manager_read_answer(inquiry->manager, answer);
    json_object_set_new(entry, "key", json_string(inquiry->key));
    json_object_set_new(cache, inquiry->manager->name, entry);
}

/* Brings the manager's entry in `cache` up to date, or else starts its program. */
static void begin(struct inquiry *inquiry, json_t *cache)
{
    const struct manager *manager = inquiry->manager;
    const char *const *name = manager->programs;
    while (*name && !program_find_anywhere(*name, inquiry->program))
        name++;
    if (!*name) {
        json_object_del(cache, manager->name);
        return;
    }

    OWNED_BUF inputs = {0};
    gather_inputs(inquiry, &inputs);
    make_key(inquiry, buf_span(&inputs));
    const char *known = json_get_string(json_object_get(cache, manager->name), "key");
    if (known && strcmp(known, inquiry->key) == 0)
        return;

    if (!manager->arguments)
        record(cache, inquiry, buf_span(&inputs));
    else if (manager->defaults && !strstr(buf_string(&inputs), "://"))
        record(cache, inquiry, span_of_string(""));
    else
        start_program(inquiry);
}

/* Without an answer the old entry stays, and the manager is asked again next time. */
static void finish(struct inquiry *inquiry, int64_t deadline_ms, json_t *cache)
{
    OWNED_FD output_fd = inquiry->output_fd;
    OWNED_FD pid_fd = pidfd_open(inquiry->pid, 0);
    struct pollfd ended = {.fd = pid_fd, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&ended, 1, (int)MAX(deadline_ms - clock_monotonic_ms(), 0))) <= 0) {
        kill(inquiry->pid, SIGKILL);
        kill(-inquiry->pid, SIGKILL);
    }

    int status = 0;
    OWNED_BUF answer = {0};
    if (TEMP_FAILURE_RETRY(waitpid(inquiry->pid, &status, 0)) > 0 && status == 0 &&
        lseek(output_fd, 0, SEEK_SET) == 0 && fd_read_all(output_fd, 16 * MIB, &answer) == 0)
        record(cache, inquiry, buf_span(&answer));
    else
        print_error("%s did not say where its mirrors are. To ask again: paddock policy reload",
                    inquiry->program);
}

static void refresh(json_t *cache)
{
    struct inquiry inquiries[MANAGER_COUNT] = {0};
    int64_t deadline_ms = clock_monotonic_ms() + ANSWER_WAIT_MS;
    for (size_t i = 0; i < MANAGER_COUNT; i++) {
        inquiries[i].manager = &managers[i];
        begin(&inquiries[i], cache);
    }
    for (size_t i = 0; i < MANAGER_COUNT; i++)
        if (inquiries[i].pid > 0)
            finish(&inquiries[i], deadline_ms, cache);
}

static int merge(json_t *mirrors, const json_t *entry)
{
    json_t *allow = json_object_get(mirrors, "allow");
    size_t index;
    json_t *rule;
    json_array_foreach(json_object_get(entry, "allow"), index, rule) {
        if (json_find_element(allow, rule) < 0 && json_array_append(allow, rule) < 0)
            return -1;
    }
    json_t *env = json_object_get(entry, "env");
    return json_is_object(env) ? json_object_update_missing(json_object_get(mirrors, "env"), env)
                               : 0;
}

static bool wants_mirrors(const struct config *config)
{
    const char *name;
    const json_t *policy;
    json_object_foreach(config->policies, name, policy) {
        if (json_get_bool(json_object_get(policy, "network"), "package_mirrors"))
            return true;
    }
    return false;
}

int mirrors_find(struct config *config, const struct paths *paths, struct err *err)
{
    if (!wants_mirrors(config))
        return 0;

    /* The cache only saves time, so one that can't be read or written is no failure. */
    struct err ignored;
    OWNED_BUF text = {0};
    OWNED_JSON *old = NULL;
    OWNED_FD state_fd = open(paths->state, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (file_read_at(state_fd, CACHE_NAME, MIB, &text, &ignored) == 0)
        json_parse(buf_span(&text), &old, &ignored);

    OWNED_JSON *cache = json_is_object(old) ? json_copy(old) : json_object();
    if (!cache)
        return err_no_memory(err);
    refresh(cache);

    buf_truncate(&text, 0);
    json_append(&text, cache);
    if (!text.failed && !json_equal(old, cache))
        file_replace_at(state_fd, CACHE_NAME, buf_span(&text), 0600, &ignored);

    for (size_t i = 0; i < MANAGER_COUNT; i++)
        if (merge(config->mirrors, json_object_get(cache, managers[i].name)) < 0)
            return err_no_memory(err);
    return 0;
}
