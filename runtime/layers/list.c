/* LAYERS_LIST: the first changes, their count, and a digest of them all. */
#include <nettle/sha2.h>

#include "runtime/layers/compare.h"
#include "runtime/layers/reply.h"

/* Digests are stored. Whoever changes what goes into one changes this too. */
#define DIGEST_VERSION "paddock changes 1"

struct lister {
    const struct layers_request *request;
    struct reply *reply;
    struct sha256_ctx digest;
    uint64_t hashed_bytes;
};

static int hash_piece(void *hash, struct span piece, struct err *err UNUSED)
{
    sha256_update(hash, piece.length, piece.data);
    return 0;
}

static int hash_content(struct lister *lister, const struct entry *entry, struct change *change,
                        struct err *err)
{
    if (entry_size(entry) > lister->request->max_bytes - lister->hashed_bytes) {
        lister->reply->end.has_digest = false;
        return 0;
    }
    lister->hashed_bytes += entry_size(entry);

    struct sha256_ctx hash;
    sha256_init(&hash);
    if (entry_read(entry, hash_piece, &hash, err) < 0)
        return -1;
    sha256_digest(&hash, sizeof(change->hash), change->hash);
    change->has_hash = true;
    return 0;
}

static int add_to_digest(struct lister *lister, const struct change *change,
                         const struct entry *after, struct err *err)
{
    OWNED_BUF attributes = {0};
    OWNED_BUF record = {0};
    if (entry_exists(after) && entry_put_attributes(after, &attributes, err) < 0)
        return -1;
    wire_put_string(&record, change->path);
    wire_put_u8(&record, (uint8_t)change->kind);
    wire_put_bytes(&record, buf_span(&attributes));
    buf_append(&record, change->hash, sizeof(change->hash));
    return record.failed ? err_no_memory(err) : hash_piece(&lister->digest, buf_span(&record), err);
}

static int add(const struct difference *difference, void *context, struct err *err)
{
    struct lister *lister = context;
    const struct entry *after = &difference->after;
    const struct entry *latest = entry_exists(after) ? after : &difference->before;
    struct change change = {
        .path = (char *)difference->path,
        .kind = !entry_exists(after)                ? CHANGE_DELETED
                : entry_exists(&difference->before) ? CHANGE_MODIFIED
                                                    : CHANGE_ADDED,
        .type = entry_type(latest),
        .mode = latest->info.st_mode & 07777,
        .size = entry_size(latest),
    };
    struct layers_end *end = &lister->reply->end;
    bool is_listed = end->total++ < lister->request->max_changes;
    end->is_partial |= difference->is_too_deep;
    end->has_digest &= !difference->is_too_deep;

    bool shows_hash = is_listed && (lister->request->flags & LAYERS_HASHES);
    if ((end->has_digest || shows_hash) && entry_has_content(after) &&
        hash_content(lister, after, &change, err) < 0)
        return -1;
    if (end->has_digest && add_to_digest(lister, &change, after, err) < 0)
        return -1;
    change.has_hash &= shows_hash;
    return is_listed ? reply_add_change(lister->reply, &change, err) : 0;
}

int list_serve(const struct layers_request *request, struct reply *reply, struct err *err)
{
    struct lister lister = {.request = request, .reply = reply};
    reply->end.has_digest = request->flags & LAYERS_DIGEST;
    sha256_init(&lister.digest);
    hash_piece(&lister.digest, span_of_string(DIGEST_VERSION), err);
    if (compare_trees(request, add, &lister, err) < 0)
        return -1;
    if (reply->end.has_digest && reply->end.total > 0)
        sha256_digest(&lister.digest, sizeof(reply->end.digest), reply->end.digest);
    return 0;
}
