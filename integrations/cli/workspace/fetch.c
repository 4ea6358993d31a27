/*
 * paddock fetch. The sandbox's own git packs the commits, since the host's must never run in a git
 * folder that the agent could write. The pack is all that comes over.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/tool.h"
#include "integrations/cli/workspace/apply_report.h"
#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/repository_copy.h"
#include "integrations/cli/workspace/repository_receive.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#define DEFAULT_MAX_MB 1024
#define PACK_SECONDS 600
#define QUOTE_MAX_BYTES 400
#define OTHERS_MAX 10
#define EXIT_NO_COMMIT 3

/* Its input is commits that the host has. It prints the one wanted, and then the other branches. */
static const char pack_script[] =
    "set -e; export GIT_DIR=.git GIT_NO_REPLACE_OBJECTS=1\n"
    "[ -d \"./$3/.git\" ] || exit 3; cd \"./$3\"\n"
    "git rev-parse --git-dir >/dev/null\n"
    "tip=$(git rev-parse --quiet --verify \"$1^{commit}\") || exit 3\n"
    "rm -f .git/paddock-fetch-*.pack\n"
    "{ echo $tip; echo --not; git cat-file --batch-check='%(objectname)' | grep -v ' '; } |\n"
    "    git pack-objects --quiet --revs --delta-base-offset --stdout >\".git/$2\"\n"
    "echo $tip\n"
    "git for-each-ref --no-merged=$tip --format='%(objectname) %(refname:short)' refs/heads\n";

struct fetch {
    const struct place *place;
    const struct repository *repository;
    bool is_inner; /* it comes along with the one around it, and only if it has something */
    const char *from;
    uint64_t max_bytes;
    struct buf sandbox_id;
    struct buf sandbox_name;
    struct buf other_sandboxes;
    struct buf branch;
    struct buf known; /* OIDs that need not come */
    char pack_name[48];
    struct buf pack_path;
    struct buf listing; /* what the script has printed */
    char oid[OID_SIZE];
};

static void fetch_free(struct fetch *fetch)
{
    buf_free(&fetch->sandbox_id);
    buf_free(&fetch->sandbox_name);
    buf_free(&fetch->other_sandboxes);
    buf_free(&fetch->branch);
    buf_free(&fetch->known);
    buf_free(&fetch->pack_path);
    buf_free(&fetch->listing);
}

static int read_flags(struct fetch *fetch, const struct arguments *arguments, struct err *err)
{
    uint64_t max_mb = DEFAULT_MAX_MB;
    const char *text = arguments_value(arguments, "max-mb");
    if (text && (text_parse_u64(text, &max_mb) < 0 || max_mb == 0 || max_mb > UINT32_MAX))
        return err_set(err, ERR_INVALID_ARGUMENT, "--max-mb takes a number, such as 4096.");
    fetch->max_bytes = max_mb * MIB;
    fetch->from = fetch->is_inner ? "HEAD" : arguments_value(arguments, "from") ?: "HEAD";
    if (fetch->from[0] == '-' || fetch->from[0] == '^' || fetch->from[0] == '\0')
        return err_set(err, ERR_INVALID_ARGUMENT, "--from takes a branch or a commit.");
    return 0;
}

static int meet_sandbox(struct fetch *fetch, const char *branch, struct err *err)
{
    OWNED_LINK *link = NULL;
    if (link_open(&fetch->place->target, fetch->place->sandbox, &link, err) < 0)
        return -1;
    OWNED_COPY copy = {.repository = fetch->repository, .link = link};
    if (copy_list_sent(&copy, &fetch->known, err) < 0)
        return -1;
    repository_list_tips(fetch->repository, &fetch->known);

    const char *name = link_sandbox_name(link);
    buf_append_string(&fetch->sandbox_id, link_sandbox_id(link));
    text_append_printable(&fetch->sandbox_name,
                          span_of_string(name && *name ? name : link_sandbox_id(link)));
    buf_printf(&fetch->branch, "%s%s", branch ? "" : "paddock/",
               branch ?: buf_string(&fetch->sandbox_name));
    for (size_t i = 0; i < MIN(json_array_size(link_others(link)), OTHERS_MAX); i++) {
        buf_append_string(&fetch->other_sandboxes, i > 0 ? ", " : "");
        text_append_printable(&fetch->other_sandboxes, span_of_string(json_string_value(
                                                           json_array_get(link_others(link), i))));
    }

    uint64_t number;
    id_random_bytes(&number, sizeof(number));
    snprintf(fetch->pack_name, sizeof(fetch->pack_name), "paddock-fetch-%016" PRIx64 ".pack",
             number);
    buf_append_string(&fetch->pack_path, copy_path(&copy, fetch->pack_name));
    if (fetch->known.failed || fetch->sandbox_id.failed || fetch->branch.failed ||
        fetch->pack_path.failed)
        return err_no_memory(err);
    return link_finish(link, "", NULL, err);
}

static int make_pack(struct fetch *fetch, struct err *err)
{
    OWNED_JSON *result = NULL;
    OWNED_JSON *arguments = json_pack(
        "{ss s[ssssoso] ss si si}", "sandbox", buf_string(&fetch->sandbox_id), "argv", "sh", "-c",
        pack_script, "paddock-fetch", json_from_bytes(span_of_string(fetch->from)),
        fetch->pack_name, json_from_bytes(span_of_string(repository_folder(fetch->repository))),
        "stdin", buf_string(&fetch->known), "timeout_seconds", PACK_SECONDS, "wait_seconds",
        2 * PACK_SECONDS);
    if (!arguments)
        return err_no_memory(err);
    if (tool_call(&fetch->place->daemon, fetch->place->target.policy, "exec", arguments, -1,
                  &result, err) < 0)
        return -1;

    buf_append_span(&fetch->listing, json_get_span(result, "stdout"));
    const char *text = buf_string(&fetch->listing);
    int64_t code = json_has(result, "exit_code") ? json_get_integer(result, "exit_code") : -1;
    if (code == 0 && oid_parse(span_of(text, strcspn(text, "\n")), fetch->oid))
        return 0;
    if (code == EXIT_NO_COMMIT)
        return err_set(err, ERR_NOT_FOUND,
                       "The sandbox %s has no commit at %s. `paddock apply` takes changes that are "
                       "not committed.",
                       buf_string(&fetch->sandbox_name), fetch->from);
    OWNED_BUF quote = {0};
    text_append_printable(&quote, span_slice(json_get_span(result, "stderr"), 0, QUOTE_MAX_BYTES));
    return err_set(err, ERR_UNAVAILABLE, "git in the sandbox %s could not pack its commits: %s",
                   buf_string(&fetch->sandbox_name), buf_string(&quote));
}

static int write_piece(void *fd, struct span piece, struct err *err)
{
    return fd_write_all(*(int *)fd, piece) < 0 ? err_from_errno(err, "store the pack") : 0;
}

static int finish_with(struct link *link, const struct link_put *put, struct err *err)
{
    size_t count;
    const struct sync_change *refused;
    if (link_put(link, put, err) < 0 || link_commit(link, &refused, &count, err) < 0)
        return -1;
    return link_finish(link, "", NULL, err);
}

static int download(const struct fetch *fetch, int fd, struct err *err)
{
    OWNED_LINK *link = NULL;
    struct sync_version version = {0};
    const char *path = buf_string(&fetch->pack_path);
    if (link_open(&fetch->place->target, buf_string(&fetch->sandbox_id), &link, err) < 0)
        return -1;
    int result =
        link_read(link, path, LINK_SANDBOX, fetch->max_bytes, write_piece, &fd, &version, err);
    bool is_too_large = result < 0 && err->code == ERR_LIMIT && err->errnum == 0;
    if (result < 0 && !is_too_large)
        return -1;

    struct link_put removal = {path, LINK_WRITES, SYNC_GITS, .content_fd = -1};
    if (finish_with(link, &removal, err) < 0)
        return -1;
    if (is_too_large)
        return err_set(err, ERR_LIMIT,
                       "The commits take over %" PRIu64 " MB. To fetch them, raise --max-mb.",
                       fetch->max_bytes / MIB);
    return 0;
}

/* A commit that some base names is no unapplied work. This base has no file. */
static int mark_fetched(const struct fetch *fetch, struct err *err)
{
    char name[OID_SIZE + 32];
    char line[OID_SIZE + 1];
    snprintf(name, sizeof(name), "paddock-fetched/%s", fetch->oid);
    snprintf(line, sizeof(line), "%s\n", fetch->oid);
    OWNED_COPY copy = {.repository = fetch->repository};
    struct link_put put = {
        copy_path(&copy, name),          LINK_SETS_BASE,  SYNC_GITS, .kind = SYNC_FILE,
        .content = span_of_string(line), .content_fd = -1};
    OWNED_LINK *link = NULL;
    if (link_open(&fetch->place->target, buf_string(&fetch->sandbox_id), &link, err) < 0)
        return -1;
    return finish_with(link, &put, err);
}

/* Those with commits that the host lacks, a line each. */
static void list_other_branches(const struct fetch *fetch, struct buf *out)
{
    size_t count = 0;
    for (const char *line = strchr(buf_string(&fetch->listing), '\n'); line && count < OTHERS_MAX;
         line = strchr(line, '\n')) {
        char oid[OID_SIZE];
        size_t length = strcspn(++line, " \n");
        if (line[length] != ' ' || !oid_parse(span_of(line, length), oid) ||
            strstr(buf_string(&fetch->known), oid))
            continue;
        const char *name = line + length + 1;
        buf_append_string(out, "  ");
        text_append_printable(out, span_of(name, MIN(strcspn(name, "\n"), QUOTE_MAX_BYTES)));
        buf_append_byte(out, '\n');
        count++;
    }
}

static void report(const struct fetch *fetch, uint64_t count, bool has_moved)
{
    OWNED_BUF others = {0};
    list_other_branches(fetch, &others);
    if (fetch->is_inner && count == 0 && others.length == 0)
        return;

    const char *sandbox = buf_string(&fetch->sandbox_name);
    const char *branch = buf_string(&fetch->branch);
    OWNED_BUF folder = {0};
    report_append_path(&folder, "", repository_folder(fetch->repository));
    if (folder.length > 0)
        printf("\nIn %s:\n", buf_string(&folder));
    if (count > 0)
        printf("Fetched %" PRIu64 " commit%s from %s to the branch %s.\n"
               "Unlike `paddock apply`, a checkout holds nothing back, so review first:\n"
               "  git log -p HEAD..%s\n",
               count, count == 1 ? "" : "s", sandbox, branch, branch);
    else if (has_moved)
        printf("The branch %s is now at %.12s, which the repository had already.\n", branch,
               fetch->oid);
    else
        printf(
            "%s has no new commits at %s. `paddock diff` shows changes that are not committed.\n",
            sandbox, fetch->from);
    if (others.length > 0)
        printf("Its other branches, for --from NAME --branch NAME:\n%s", buf_string(&others));
    if (count == 0 && fetch->other_sandboxes.length > 0)
        printf("The project's other sandboxes, for --sandbox NAME: %s\n",
               buf_string(&fetch->other_sandboxes));
}

static int fetch_one(const struct place *place, const struct repository *repository, bool is_inner,
                     const struct arguments *arguments, struct err *err)
{
    CLEANUP(fetch_free) struct fetch fetch = {place, repository, .is_inner = is_inner};
    OWNED_SCRATCH scratch = {.fd = -1};
    const char *named = arguments_value(arguments, "branch");
    if (repository_problem(repository))
        return err_set(err, ERR_UNAVAILABLE, "read %s: %s", repository->path,
                       repository_problem(repository));
    if (read_flags(&fetch, arguments, err) < 0 || meet_sandbox(&fetch, named, err) < 0 ||
        (!is_inner && receive_check_branch(repository, buf_string(&fetch.branch), err) < 0) ||
        scratch_make(&scratch, repository, err) < 0)
        return -1;

    uint64_t count;
    OWNED_FD pack_fd = openat(scratch.fd, "received", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (pack_fd < 0)
        return err_from_errno(err, "write in %s", scratch.path);
    if (make_pack(&fetch, err) < 0)
        return is_inner && err->code == ERR_NOT_FOUND ? 0 : -1;
    if (download(&fetch, pack_fd, err) < 0 ||
        receive_objects(repository, &scratch, pack_fd, fetch.oid, fetch.max_bytes, &count, err) < 0)
        return -1;

    int has_moved = 0;
    if (count > 0 || (named && !is_inner))
        has_moved = receive_branch(repository, buf_string(&fetch.branch), fetch.oid, err);
    if (has_moved < 0)
        return -1;
    report(&fetch, count, has_moved);
    return mark_fetched(&fetch, err);
}

/* As with git, the repository that the current folder is in. Outside the project, its top. */
static const char *choose_folder(const struct project *project)
{
    size_t count;
    char current[PATH_MAX];
    struct repository *const *repositories = project_repositories(project, &count);
    while (count-- > 0 && getcwd(current, sizeof(current)))
        if (place_contains(repositories[count]->path, current))
            return repository_folder(repositories[count]);
    return "";
}

/* A commit of a superproject is of no use without those of its submodules, so they come too. */
static int run_fetch(const struct arguments *arguments, struct err *err)
{
    OWNED_PLACE place = {0};
    if (place_find(arguments, &place, err) < 0 || project_refresh(place.project, err) < 0)
        return -1;

    size_t count;
    size_t fetched = 0;
    const char *chosen = choose_folder(place.project);
    struct repository *const *repositories = project_repositories(place.project, &count);
    for (size_t i = 0; i < count; i++) {
        const char *folder = repository_folder(repositories[i]);
        bool is_inner = fetched > 0;
        if (!place_contains(chosen, folder) || (is_inner && repository_problem(repositories[i])))
            continue;
        if (fetch_one(&place, repositories[i], is_inner, arguments, err) < 0)
            return *folder ? err_wrap(err, "In %s", folder) : -1;
        fetched++;
    }
    if (fetched == 0)
        return err_set(err, ERR_NOT_FOUND,
                       "%s is not the top of a git repository, so there is none to fetch into. "
                       "`paddock apply` takes the changed files.",
                       project_path(place.project));
    return 0;
}

static const struct flag flags[] = {
    {"branch", 'b', "NAME", "The branch to make or move forward. Default: paddock/SANDBOX"},
    {"from", 0, "NAME", "The sandbox's branch or commit. Default: its HEAD"},
    {"max-mb", 0, "N", "Refuse commits that are larger. Default: 1024"},
    PLACE_FLAGS,
    {0},
};

const struct command fetch_command = {
    .name = "fetch",
    .summary = "Bring a sandbox's commits into your repository, as a branch",
    .details = "Your files, your index and any branch that is checked out stay as they are. "
               "A branch only ever moves forward. Submodules and other repositories below get a "
               "branch of the same name, if they have new commits.",
    .syntax = {.flags = flags},
    .run = run_fetch,
};
