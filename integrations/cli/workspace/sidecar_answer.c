#include "integrations/cli/workspace/sidecar_answer.h"

#include <errno.h>
#include <unistd.h>

#include "integrations/cli/workspace/apply.h"
#include "integrations/cli/workspace/pull.h"
#include "integrations/cli/workspace/toolchains.h"
#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/json/lines.h"

#define LISTED_MAX 100
#define BLOCKED_MAX 5
/* Of an answer's 1 MiB, for each list. JSON may take six bytes for one. */
#define LIST_MAX_BYTES (64 * KIB)

struct answerer {
    const struct sidecar_options *options;
    struct project *project;
    struct toolchains *toolchains;
    json_t *missing; /* for each sandbox, the toolchains that it was last found to lack */
};

static void answerer_free(struct answerer *self)
{
    project_free(&self->project);
    toolchains_free(&self->toolchains);
    json_decref(self->missing);
}

/* A failure may pass, as when the folder is put back, so the next ask starts afresh. */
static int refresh(struct answerer *self, struct err *err)
{
    struct project_options options = {self->options->folder, self->options->includes, true};
    if (self->project && project_refresh(self->project, err) == 0)
        return 0;
    project_free(&self->project);
    if (project_open(&options, &self->project, err) == 0 &&
        project_refresh(self->project, err) == 0)
        return 0;
    project_free(&self->project);
    return -1;
}

static int open_link(const struct answerer *self, const json_t *ask, struct link **out_link,
                     struct err *err)
{
    return link_open(&self->options->target, json_get_string(ask, "sandbox"), out_link, err);
}

/* Takes `list`, which has the first of `count` strings. */
static void add_list(json_t *answer, const char *name, const char *count_name, json_t *list,
                     size_t max, size_t count)
{
    size_t kept = 0;
    for (size_t bytes = 0; kept < MIN(json_array_size(list), max) && bytes < LIST_MAX_BYTES; kept++)
        bytes += json_string_length(json_array_get(list, kept));
    while (json_array_size(list) > kept)
        json_array_remove(list, json_array_size(list) - 1);
    json_object_set_new(answer, name, list);
    json_object_set_new(answer, count_name, json_integer((json_int_t)count));
}

static void add_paths(json_t *answer, const char *name, const char *count_name,
                      const struct buf *paths, size_t max)
{
    size_t count;
    json_t *list = pull_list(paths, max, &count);
    add_list(answer, name, count_name, list, max, count);
}

/* The project may ask for other versions by now. */
static int find_toolchains(struct answerer *self, struct err *err)
{
    toolchains_free(&self->toolchains);
    return toolchains_find(project_path(self->project), self->options->toolchains,
                           self->options->finds_toolchains, &self->toolchains, err);
}

/* What of the project a volume at `folder` would hide or be in the way of, or NULL. */
static const char *find_hidden(const struct project *project, const char *folder)
{
    const char *end = strrchr(folder, '/');
    if (path_is_within(folder, ".git") || strstr(folder, "/.git/") ||
        (end && strcmp(end, "/.git") == 0))
        return "git folder";
    size_t count;
    const struct project_file *files = project_files(project, &count);
    for (size_t i = 0; i < count; i++)
        if (path_is_within(files[i].path, folder) || path_is_within(folder, files[i].path))
            return files[i].path;
    return NULL;
}

static int check_covered(const struct project *project, const json_t *covered, struct err *err)
{
    size_t index;
    const json_t *item;
    json_array_foreach(covered, index, item) {
        const char *folder = json_string_value(item) ?: "";
        const char *hidden = find_hidden(project, folder);
        if (hidden)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "A volume at /workspace/%.200s would hide the user's %.200s. Put it "
                           "outside /workspace, or at a folder that git ignores.",
                           folder, hidden);
    }
    return 0;
}

static int answer_prepare(struct answerer *self, const json_t *ask, json_t *answer, struct err *err)
{
    const struct sidecar_options *options = self->options;
    int64_t disk_mb = MIN(json_get_integer(ask, "disk_mb"), INT32_MAX);
    if (disk_mb > 0 && project_check_size(self->project, (uint64_t)disk_mb * MIB, err) < 0)
        return -1;
    if (check_covered(self->project, json_object_get(ask, "covered"), err) < 0)
        return -1;

    json_t *left_out = project_left_out(self->project);
    add_list(answer, "left_out", "left_out_count", left_out, LISTED_MAX, json_array_size(left_out));
    json_object_set_new(answer, "warnings", project_warnings(self->project));

    /* The host's toolchains are built for the host's libraries. */
    if (json_get_bool(ask, "has_own_programs"))
        return 0;
    if (find_toolchains(self, err) < 0)
        return -1;
    return toolchains_offer(self->toolchains, &options->target, answer, err);
}

static json_t *warn_of_blocked(const struct pull *pull)
{
    size_t count;
    OWNED_JSON *paths = pull_list(&pull->blocked, BLOCKED_MAX, &count);
    json_t *warnings = json_array();
    for (size_t i = 0; i < json_array_size(paths); i++)
        json_array_append_new(
            warnings, json_sprintf("The user's %s can't be pulled, since the sandbox has a folder "
                                   "there, or a file where its folder should be. Move that away.",
                                   json_string_value(json_array_get(paths, i))));
    return warnings;
}

/* Volumes are fixed when a sandbox is made, while flags and an .nvmrc can change. */
static void warn_of_toolchains(struct answerer *self, const json_t *ask, json_t *answer)
{
    struct err ignored;
    const char *sandbox = json_get_string(ask, "sandbox") ?: "";
    if (json_get_bool(ask, "has_own_programs") || find_toolchains(self, &ignored) < 0)
        return;
    OWNED_JSON *missing =
        toolchains_list_missing(self->toolchains, json_object_get(ask, "toolchains"));
    if (json_equal(missing, json_object_get(self->missing, sandbox)))
        return;
    json_object_set(self->missing, sandbox, missing);
    if (!json_has(answer, "warnings"))
        json_object_set_new(answer, "warnings", json_array());
    for (size_t i = 0; i < json_array_size(missing); i++)
        json_array_append_new(
            json_object_get(answer, "warnings"),
            json_sprintf("This sandbox was made without the user's %s. A new one gets it: call "
                         "sandbox_create, or delete this one once its work is applied.",
                         json_string_value(json_array_get(missing, i))));
}

static int answer_pull(struct answerer *self, const json_t *ask, json_t *answer, struct err *err)
{
    char digest[PULL_DIGEST_SIZE];
    pull_digest(self->project, NULL, digest);
    if (json_member_is(ask, "digest", digest)) {
        if (!json_has(self->missing, json_get_string(ask, "sandbox") ?: ""))
            warn_of_toolchains(self, ask, answer);
        return 0;
    }

    OWNED_LINK *link = NULL;
    OWNED_PULL pull = {0};
    if (open_link(self, ask, &link, err) < 0 || refresh(self, err) < 0 ||
        pull_run(self->project, link, &pull, err) < 0)
        return -1;

    add_paths(answer, "conflicts", "conflict_count", &pull.conflicts, LISTED_MAX);
    json_object_set_new(answer, "warnings", warn_of_blocked(&pull));
    warn_of_toolchains(self, ask, answer);
    pull_digest(self->project, &pull, digest);
    return link_finish(link, digest, NULL, err);
}

static int answer_apply(struct answerer *self, const json_t *ask, json_t *answer, struct err *err)
{
    const char *sandbox = json_get_string(ask, "sandbox");
    if (!self->options->allows_apply)
        return err_set(err, ERR_DENIED,
                       "Only the user can apply changes, since this server was started without "
                       "--allow-apply. Ask them to run, in %s:\n  paddock diff --sandbox %s\n  "
                       "paddock apply --sandbox %s",
                       project_path(self->project), sandbox ? sandbox : "NAME",
                       sandbox ? sandbox : "NAME");

    OWNED_LINK *link = NULL;
    OWNED_JSON *result = NULL;
    const json_t *paths = json_object_get(ask, "paths");
    if (open_link(self, ask, &link, err) < 0 ||
        apply_for_tool(self->project, link, json_is_array(paths) ? paths : NULL, &result, err) < 0)
        return -1;
    return json_object_update(answer, result) < 0 ? err_no_memory(err) : 0;
}

static const struct {
    const char *name;
    int (*answer)(struct answerer *self, const json_t *ask, json_t *answer, struct err *err);
} asks[] = {
    {"prepare", answer_prepare},
    {"pull", answer_pull},
    {"apply", answer_apply},
};

static int dispatch(struct answerer *self, const json_t *ask, json_t *answer, struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(asks); i++)
        if (json_member_is(ask, "do", asks[i].name))
            return refresh(self, err) < 0 ? -1 : asks[i].answer(self, ask, answer, err);
    return err_set(err, ERR_UNSUPPORTED,
                   "The daemon asks for more than this `paddock mcp` can do. The user can restart "
                   "or upgrade it.");
}

static int answer_line(struct answerer *self, struct span line, int fd, struct err *err)
{
    struct err why;
    OWNED_JSON *ask = NULL;
    OWNED_JSON *answer = json_object();
    OWNED_BUF text = {0};
    if (!answer)
        return err_no_memory(err);
    if (json_parse(line, &ask, &why) < 0 || dispatch(self, ask, answer, &why) < 0) {
        sidecar_append_error(&text, line, &why);
    } else {
        json_object_set(answer, "ask", json_object_get(ask, "ask"));
        json_append(&text, answer);
    }
    buf_append_byte(&text, '\n');
    if (text.failed)
        return err_no_memory(err);
    return fd_write_all(fd, buf_span(&text)) < 0 ? err_from_errno(err, "answer the bridge") : 0;
}

int answer_asks(const struct sidecar_options *options, int fd, struct err *err)
{
    CLEANUP(answerer_free) struct answerer self = {.options = options, .missing = json_object()};
    CLEANUP(json_lines_free) struct json_lines lines = {.max_bytes = JSON_MESSAGE_MAX};

    /* The first scan is done by the time that a model has thought of its first call. */
    struct err ignored;
    refresh(&self, &ignored);

    for (;;) {
        uint8_t chunk[4 * KIB];
        ssize_t length = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));
        if (length <= 0)
            return 0;
        for (struct span input = span_of(chunk, (size_t)length); input.length > 0;) {
            enum json_line line = json_lines_feed(&lines, &input);
            if (line == JSON_LINE_TOO_LONG)
                return err_set(err, ERR_LIMIT, "The daemon's ask is too long.");
            if (line == JSON_LINE_READY && answer_line(&self, buf_span(&lines.line), fd, err) < 0)
                return -1;
        }
    }
}
