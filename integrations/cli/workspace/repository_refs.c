/*
 * A ref follows the host's unless it has commits of the agent's that the user's lacks. Then it
 * stays, and the user's branch shows as host/NAME. HEAD and the index follow only as a pair, and
 * only while the agent has neither switched nor committed.
 */
#include "integrations/cli/workspace/git.h"
#include "integrations/cli/workspace/repository_copy.h"

#define HEADS "refs/heads/"
#define HOSTS "refs/host/"
#define USERS_HEAD_NAME "paddock-head"
#define PACKED_MAX_BYTES (64 * MIB)
#define NOT_AN_OBJECT 128

/* What the sandbox has for a ref. */
struct value {
    struct buf text; /* as a file would have it; empty if there is none */
    struct sync_version file;
};

static void value_free(struct value *value)
{
    buf_free(&value->text);
}
#define OWNED_VALUE CLEANUP(value_free) struct value

/* The agent may have run `git pack-refs`. */
static int read_packed(struct copy *copy, const char *name, struct buf *out, struct err *err)
{
    if (!copy->has_packed_refs &&
        copy_read(copy, "packed-refs", PACKED_MAX_BYTES, &copy->packed_refs, err) < 0)
        return -1;
    copy->has_packed_refs = true;

    OWNED_BUF ending = {0};
    buf_printf(&ending, " %s\n", name);
    const char *text = buf_string(&copy->packed_refs);
    const char *end = strstr(text, buf_string(&ending));
    const char *start = end;
    while (end && start > text && start[-1] != '\n' && end - start < OID_SIZE)
        start--;
    if (end)
        buf_printf(out, "%.*s\n", (int)(end - start), start);
    return ending.failed || out->failed ? err_no_memory(err) : 0;
}

static int read_value(struct copy *copy, const char *name, struct value *out, struct err *err)
{
    if (copy_read(copy, name, REF_MAX_BYTES, &out->text, err) < 0)
        return -1;
    out->file = copy_version_of(buf_span(&out->text));
    return out->text.length > 0 ? 0 : read_packed(copy, name, &out->text, err);
}

static void append_value(struct buf *out, const struct ref *ref)
{
    if (ref && ref->target[0])
        buf_printf(out, SYMBOLIC_PREFIX "%s\n", ref->target);
    else if (ref)
        buf_printf(out, "%s\n", ref->oid);
}

/* The branch that a HEAD names, or else "". */
static void append_branch(struct buf *out, const struct buf *head)
{
    const char *name = buf_string(head) + MIN(head->length, strlen(SYMBOLIC_PREFIX));
    if (span_starts_with(buf_span(head), SYMBOLIC_PREFIX HEADS))
        buf_append(out, name, strcspn(name, "\n"));
    if (!sync_path_is_plain(buf_string(out)) || out->length > NAME_MAX * 4)
        buf_truncate(out, 0);
}

static const char *name_hosts(struct buf *out, const char *name)
{
    if (span_starts_with(span_of_string(name), HEADS))
        buf_printf(out, HOSTS "%s", name + strlen(HEADS));
    return out->length > 0 && !out->failed ? buf_string(out) : NULL;
}

/* Returns 1 if nothing of the agent's is lost when `name` goes from `value` to `oid`. */
static int may_leave(struct copy *copy, const char *name, struct span value, const char *oid,
                     struct err *err)
{
    char old[OID_SIZE];
    OWNED_BUF text = {0};
    const char *hosts = name_hosts(&text, name);
    if (value.length == 0 || copy_has_base(copy, name, value) ||
        (hosts && copy_has_base(copy, hosts, value)))
        return 1;
    if (!oid_parse(value, old) || !oid[0])
        return 0;
    if (strcmp(old, oid) == 0)
        return 1;
    int code = repository_git(copy->repository, ARGV("merge-base", "--is-ancestor", old, oid),
                              span_of_string(""), NOT_AN_OBJECT, NULL, err);
    return code < 0 ? -1 : code == 0;
}

/* `ref` is the host's, or NULL if that is deleted. A branch that `is_held` must not move. */
static int update_ref(struct copy *copy, const char *name, const struct ref *ref, bool is_held,
                      struct err *err)
{
    OWNED_BUF wanted = {0};
    append_value(&wanted, ref);
    if (wanted.failed)
        return err_no_memory(err);
    if (copy->is_ours)
        return copy_write(copy, name, buf_span(&wanted), NULL, 0, err);
    if (copy_has_base(copy, name, buf_span(&wanted)))
        return 0;

    OWNED_VALUE value = {0};
    if (read_value(copy, name, &value, err) < 0)
        return -1;
    int follows = span_equal(buf_span(&value.text), buf_span(&wanted));
    if (!follows && !is_held)
        follows = may_leave(copy, name, buf_span(&value.text), ref ? ref->oid : "", err);
    if (follows < 0 ||
        (follows && copy_write(copy, name, buf_span(&wanted), &value.file, 0, err) < 0))
        return -1;

    OWNED_BUF text = {0};
    const char *hosts = name_hosts(&text, name);
    struct span shown = follows ? span_of_string("") : buf_span(&wanted);
    if (!hosts || copy_has_base(copy, hosts, shown))
        return 0;
    return copy_write(copy, hosts, shown, NULL, 0, err);
}

static bool is_mirrored(const char *name)
{
    struct span span = span_of_string(name);
    return span_starts_with(span, HEADS) || span_starts_with(span, "refs/remotes/") ||
           span_starts_with(span, "refs/tags/");
}

/* Deletions go first, since "a" may make room for "a/b". */
static int update_refs(struct copy *copy, const char *held, struct err *err)
{
    size_t count;
    OWNED char *prefix = strdup(copy_path(copy, ""));
    if (!prefix)
        return err_no_memory(err);
    const struct sync_entry *entries = link_entries(copy->link, &count);
    for (size_t i = 0; i < count; i++) {
        if (!(entries[i].flags & SYNC_GITS) ||
            !span_starts_with(span_of_string(entries[i].path), prefix))
            continue;
        const char *name = entries[i].path + strlen(prefix);
        if (is_mirrored(name) && !repository_find_ref(copy->repository, name) &&
            update_ref(copy, name, NULL, strcmp(name, held) == 0, err) < 0)
            return -1;
    }

    const struct ref *refs = repository_refs(copy->repository, &count);
    for (size_t i = 0; i < count; i++)
        if (update_ref(copy, refs[i].name, &refs[i], strcmp(refs[i].name, held) == 0, err) < 0)
            return -1;
    return 0;
}

struct head {
    struct buf text;
    struct buf branch;  /* "" if it is detached */
    struct value value; /* of its commit */
};

static void head_free(struct head *head)
{
    buf_free(&head->text);
    buf_free(&head->branch);
    value_free(&head->value);
}

/* With `text` set. */
static int resolve(struct copy *copy, struct head *head, struct err *err)
{
    append_branch(&head->branch, &head->text);
    if (head->branch.length > 0)
        return read_value(copy, buf_string(&head->branch), &head->value, err);
    buf_append_span(&head->value.text, buf_span(&head->text));
    return 0;
}

static bool is_at(const struct head *head, const char *oid)
{
    char own[OID_SIZE];
    return oid_parse(buf_span(&head->value.text), own) ? strcmp(own, oid) == 0
                                                       : head->value.text.length == 0 && !oid[0];
}

/* Returns 1 if the sandbox can go from `old` to the host's HEAD, whose branch there is `new`. */
static int may_follow(struct copy *copy, const struct head *old, const struct head *new,
                      struct err *err)
{
    const char *oid = copy->repository->refs.head_oid;
    if (!copy_has_base(copy, "HEAD", buf_span(&old->text)) &&
        !span_equal(buf_span(&old->text), buf_span(&new->text)))
        return 0;
    int is_merging = copy_has(copy, "MERGE_HEAD", err);
    if (is_merging != 0)
        return is_merging < 0 ? -1 : 0;

    const char *name = old->branch.length > 0 ? buf_string(&old->branch) : "HEAD";
    int result = may_leave(copy, name, buf_span(&old->value.text), oid, err);
    if (result <= 0 || is_at(new, oid))
        return result;

    /* If the user hasn't moved that branch, it is the agent who has. */
    OWNED_BUF wanted = {0};
    name = buf_string(&new->branch);
    append_value(&wanted, repository_find_ref(copy->repository, name));
    if (copy_has_base(copy, name, buf_span(&wanted)))
        return 0;
    return may_leave(copy, name, buf_span(&new->value.text), oid, err);
}

static int write_head(struct copy *copy, const struct sync_version *expected, struct span index,
                      bool has_moved, struct err *err)
{
    if (copy_follow_index(copy, index, has_moved, err) < 0)
        return -1;
    return copy_write(copy, "HEAD", buf_span(&copy->repository->refs.head), expected, 0, err);
}

/* Returns 1 if the user's HEAD is another than at the last pull. */
static int note_users_head(struct copy *copy, struct err *err)
{
    OWNED_BUF text = {0};
    buf_printf(&text, "%s %s", copy->repository->refs.head_oid,
               buf_string(&copy->repository->refs.head));
    if (copy_has_base(copy, USERS_HEAD_NAME, buf_span(&text)))
        return 0;
    return copy_write(copy, USERS_HEAD_NAME, buf_span(&text), NULL, 0, err) ?: 1;
}

static void warn_of_parting(struct copy *copy, const struct head *users)
{
    const char *oid = copy->repository->refs.head_oid;
    OWNED_BUF text = {0};
    buf_printf(&text,
               "The user is now at %.12s (%.200s). HEAD here stays, since it has your own work. "
               "Their changes are in the files, where git shows them as uncommitted. To join them, "
               "commit all and run `git merge %.12s`; or run `git reset %.12s`, which keeps the "
               "files and drops your commits.",
               oid,
               users->branch.length > 0 ? buf_string(&users->branch) + strlen(HEADS) : "detached",
               oid, oid);
    copy_warn(copy, buf_string(&text));
}

int copy_follow(struct copy *copy, struct span index, bool *out_has_moved, struct err *err)
{
    int has_user_moved = note_users_head(copy, err);
    if (has_user_moved < 0)
        return -1;
    if (copy->is_ours)
        return update_refs(copy, "", err) < 0 ? -1 : write_head(copy, NULL, index, true, err);

    const char *oid = copy->repository->refs.head_oid;
    CLEANUP(head_free) struct head old = {0};
    CLEANUP(head_free) struct head new = {0};
    buf_append_span(&new.text, buf_span(&copy->repository->refs.head));
    if (copy_read(copy, "HEAD", REF_MAX_BYTES, &old.text, err) < 0 ||
        resolve(copy, &old, err) < 0 || resolve(copy, &new, err) < 0)
        return -1;
    int follows = may_follow(copy, &old, &new, err);
    if (follows < 0 || update_refs(copy, follows ? "" : buf_string(&old.branch), err) < 0)
        return -1;
    if (!follows && has_user_moved && oid[0] && !is_at(&old, oid))
        warn_of_parting(copy, &new);
    if (!follows)
        return 0;

    /* A process there may have committed meanwhile. */
    if (new.branch.length > 0 && read_value(copy, buf_string(&new.branch), &new.value, err) < 0)
        return -1;
    if (!is_at(&new, oid))
        return 0;
    bool has_moved = !is_at(&old, oid) || !span_equal(buf_span(&old.text), buf_span(&new.text));
    struct sync_version expected = copy_version_of(buf_span(&old.text));
    *out_has_moved |= has_moved;
    return write_head(copy, &expected, index, has_moved, err);
}
