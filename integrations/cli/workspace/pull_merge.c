/*
 * A base may only become the host's version once the sandbox's file has taken that in, or the agent
 * has said so. Otherwise an apply would undo the user's edit. Hence each such put names the file
 * that it expects.
 */
#include "integrations/cli/workspace/pull_merge.h"

#include "integrations/cli/workspace/git.h"

struct sides {
    struct link *link;
    const struct source *host;
    struct sync_version base;
    struct sync_version sandbox;
    bool has_conflict;
};

static bool same_content(const struct sync_version *a, const struct sync_version *b)
{
    return a->size == b->size && memcmp(&a->hash, &b->hash, sizeof(a->hash)) == 0;
}

static int put_host(const struct sides *sides, unsigned effects,
                    const struct sync_version *expected, struct err *err)
{
    struct link_put put = source_put(sides->host, effects, expected);
    return link_put(sides->link, &put, err);
}

/* Returns 1 if `out` has that very version, and 0 if it can't be had. */
static int read_text(const struct sides *sides, enum link_side side,
                     const struct sync_version *wanted, struct buf *out, struct err *err)
{
    struct sync_version version;
    if (link_read(sides->link, sides->host->path, side, SYNC_MERGE_MAX_BYTES, link_sink_buf, out,
                  &version, err) < 0)
        return err->code == ERR_NOT_FOUND || err->code == ERR_LIMIT ? 0 : -1;
    return same_content(&version, wanted);
}

/* Returns 1 if `out` has the changes of both sides, and 0 if they clash. */
static int merge_content(const struct sides *sides, struct buf *out, struct err *err)
{
    const struct source *host = sides->host;
    if (same_content(&sides->sandbox, &sides->base) ||
        same_content(&sides->sandbox, &host->version)) {
        buf_append_span(out, buf_span(&host->content));
        return out->failed ? err_no_memory(err) : 1;
    }
    if (same_content(&host->version, &sides->base))
        return read_text(sides, LINK_SANDBOX, &sides->sandbox, out, err);

    OWNED_BUF base = {0};
    OWNED_BUF ours = {0};
    int result = read_text(sides, LINK_BASE, &sides->base, &base, err);
    if (result > 0)
        result = read_text(sides, LINK_SANDBOX, &sides->sandbox, &ours, err);
    if (result <= 0 || memchr(buf_string(&ours), 0, ours.length) ||
        memchr(buf_string(&host->content), 0, host->content.length))
        return MIN(result, 0);

    bool is_clean;
    if (git_merge(buf_span(&base), buf_span(&ours), buf_span(&host->content), out, &is_clean, err) <
        0)
        return -1;
    return is_clean;
}

/* Returns 1 if it has merged them. */
static int merge_files(const struct sides *sides, enum merge_outcome *out_outcome, struct err *err)
{
    const struct source *host = sides->host;
    if (!sync_kind_is_file(sides->base.kind) || !sync_kind_is_file(sides->sandbox.kind) ||
        !sync_kind_is_file(host->version.kind) || host->fd >= 0)
        return 0;

    OWNED_BUF content = {0};
    int result = merge_content(sides, &content, err);
    if (result <= 0)
        return result;

    struct link_put put = source_put(host, LINK_WRITES, &sides->sandbox);
    put.content = buf_span(&content);
    if (host->version.kind == sides->base.kind)
        put.kind = sides->sandbox.kind;
    struct sync_version merged = sync_version_of(put.kind, put.content);
    *out_outcome = sync_version_equal(&merged, &sides->sandbox) ? MERGE_AGREED : MERGE_WRITTEN;
    if ((*out_outcome == MERGE_WRITTEN && link_put(sides->link, &put, err) < 0) ||
        put_host(sides, LINK_SETS_BASE, &merged, err) < 0)
        return -1;
    return 1;
}

/* The agent ends a conflict by deleting its copy of the user's version. */
static int take_resolution(struct sides *sides, const struct sync_entry *entry, struct err *err)
{
    struct sync_version copy;
    if (link_look(sides->link, sides->host->path, LINK_THEIRS, &copy, err) < 0)
        return -1;
    sides->has_conflict = copy.kind != SYNC_NONE;
    if (sides->has_conflict)
        return 0;
    sides->base = entry->theirs;
    return link_resolve(sides->link, entry->path, err);
}

static bool holds_no_file(const struct sync_version *version)
{
    return version->kind == SYNC_NONE || version->kind == SYNC_FOLDER ||
           version->kind == SYNC_OTHER;
}

/* Whether the user has changed nothing that the sandbox lacks. */
static bool has_nothing_new(const struct sides *sides)
{
    const struct sync_version *host = &sides->host->version;
    return sync_version_equal(host, &sides->base) || sync_version_equal(host, &sides->sandbox) ||
           (host->kind == SYNC_NONE &&
            (holds_no_file(&sides->sandbox) || holds_no_file(&sides->base)));
}

int merge_settle(struct link *link, const struct source *host, enum merge_outcome *out_outcome,
                 struct err *err)
{
    const struct sync_entry *entry = link_find(link, host->path);
    struct sides sides = {.link = link, .host = host};
    if (entry)
        sides.base = entry->base;
    if ((entry && entry->has_conflict && take_resolution(&sides, entry, err) < 0) ||
        link_look(link, host->path, LINK_SANDBOX, &sides.sandbox, err) < 0)
        return -1;

    if (has_nothing_new(&sides)) {
        *out_outcome = MERGE_AGREED;
        return put_host(&sides, LINK_SETS_BASE, &sides.sandbox, err);
    }
    if (sides.sandbox.kind == SYNC_FOLDER || sides.sandbox.kind == SYNC_OTHER) {
        *out_outcome = MERGE_BLOCKED;
        return 0;
    }

    /*
     * The agent may be about to write its resolution, which would wipe out what is merged now. And
     * its copy stays as it is, or deleting that would vouch for edits never seen.
     */
    *out_outcome = MERGE_CONFLICT;
    if (sides.has_conflict)
        return 0;

    if (sync_version_equal(&sides.sandbox, &sides.base)) {
        *out_outcome = MERGE_WRITTEN;
        return put_host(&sides, LINK_WRITES | LINK_SETS_BASE, &sides.sandbox, err);
    }
    int merged = merge_files(&sides, out_outcome, err);
    return merged != 0 ? MIN(merged, 0) : put_host(&sides, LINK_SETS_THEIRS, NULL, err);
}
