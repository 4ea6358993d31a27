/*
 * The file: u32 format | the version of the rest | u32 next pack | excludes | rows, in order.
 * A row: an entry | u64 own stamp | two places of u32 pack and u64 offset.
 */
#include "runtime/init/files/sync/bases.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/init/files/path.h"

#define FORMAT_VERSION 1
#define TABLE_NAME "bases"
#define DRAFT_NAME "bases.new"

void bases_free(struct bases *bases)
{
    tdestroy(bases->added, free);
    free((void *)bases->items);
    free(bases->loaded);
    buf_free(&bases->file);
    buf_free(&bases->excludes);
    texts_free(&bases->texts);
    fd_close(&bases->state_fd);
}

static void put_place(struct buf *out, struct text_place place)
{
    wire_put_u32(out, place.pack);
    wire_put_u64(out, place.offset);
}

static struct text_place get_place(struct wire *wire)
{
    struct text_place place = {.pack = wire_get_u32(wire)};
    place.offset = wire_get_u64(wire);
    return place;
}

static int parse_rows(struct bases *bases, struct wire *wire, struct err *err)
{
    OWNED_BUF rows = {0};
    for (const char *previous = ""; wire->rest.length > 0;) {
        struct base base = {.entry = sync_entry_get(wire)};
        base.own_stamp = wire_get_u64(wire);
        base.base_text = get_place(wire);
        base.theirs_text = get_place(wire);
        if (!wire_ok(wire) || strcmp(previous, base.entry.path) >= 0)
            return 0;
        buf_append(&rows, &base, sizeof(base));
        previous = base.entry.path;
    }

    size_t count = rows.length / sizeof(struct base);
    bases->items = (struct base **)calloc(count + 1, sizeof(void *));
    if (rows.failed || !bases->items)
        return err_no_memory(err);
    bases->loaded = (struct base *)TAKE(rows.data);
    bases->count = bases->loaded_count = bases->capacity = count;
    for (size_t i = 0; i < count; i++)
        bases->items[i] = &bases->loaded[i];
    return 0;
}

static int parse(struct bases *bases, struct err *err)
{
    struct wire wire = wire_of(buf_span(&bases->file));
    uint32_t format = wire_get_u32(&wire);
    struct sync_version stated = sync_version_get(&wire);
    struct sync_version actual = sync_version_of(SYNC_FILE, wire.rest);
    if (!wire_ok(&wire) || !sync_version_equal(&stated, &actual))
        return 0;
    if (format != FORMAT_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "A newer Paddock has worked in this sandbox. Upgrade, then stop the sandbox "
                       "and start it again.");

    bases->texts.pack = wire_get_u32(&wire) ?: 1;
    buf_append_span(&bases->excludes, wire_get_bytes(&wire));
    return bases->excludes.failed ? err_no_memory(err) : parse_rows(bases, &wire, err);
}

int bases_load(struct bases *bases, const char *folder, bool to_change, struct err *err)
{
    bases->texts.pack = 1;
    bases->state_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (bases->state_fd < 0 && !to_change)
        return 0;
    if (bases->state_fd < 0 && folder_make_path(folder, 0755, &bases->state_fd, err) < 0)
        return -1;
    bases->texts.state_fd = bases->state_fd;

    OWNED_FD fd = sync_path_open(bases->state_fd, TABLE_NAME, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (fd >= 0 && fd_read_all(fd, SYNC_ROWS_MAX_BYTES, &bases->file) == 0)
        return parse(bases, err);
    return errno == ENOMEM || errno == EMFILE || errno == ENFILE
               ? err_from_errno(err, "read %s/" TABLE_NAME, folder)
               : 0;
}

static int compare_bases(const void *a, const void *b)
{
    return strcmp(((const struct base *)a)->entry.path, ((const struct base *)b)->entry.path);
}

static int compare_pointers(const void *a, const void *b)
{
    return compare_bases(*(const void *const *)a, *(const void *const *)b);
}

static struct base *find_any(const struct bases *bases, const char *path)
{
    const struct base key = {.entry.path = path};
    struct base *const *added = (struct base *const *)tfind(&key, &bases->added, compare_bases);
    if (added || bases->loaded_count == 0)
        return added ? *added : NULL;
    return bsearch(&key, bases->loaded, bases->loaded_count, sizeof(key), compare_bases);
}

struct base *bases_find(const struct bases *bases, const char *path)
{
    struct base *base = find_any(bases, path);
    return base && !base_has_ended(base) ? base : NULL;
}

int bases_get(struct bases *bases, const char *path, struct base **out_base, struct err *err)
{
    *out_base = find_any(bases, path);
    if (*out_base)
        return 0;
    if (bases->count == SYNC_ENTRIES_MAX)
        return err_set(err, ERR_LIMIT, "A workspace can have at most %d files.", SYNC_ENTRIES_MAX);
    if (bases->count == bases->capacity) {
        size_t capacity = 2 * bases->capacity + 64;
        void *items = reallocarray((void *)bases->items, capacity, sizeof(void *));
        if (!items)
            return err_no_memory(err);
        bases->items = (struct base **)items;
        bases->capacity = capacity;
    }

    size_t path_size = strlen(path) + 1;
    OWNED struct base *base = calloc(1, sizeof(*base) + path_size);
    if (!base)
        return err_no_memory(err);
    base->entry.path = memcpy(base + 1, path, path_size);
    if (!tsearch(base, &bases->added, compare_bases))
        return err_no_memory(err);
    *out_base = bases->items[bases->count++] = TAKE(base);
    return 0;
}

int bases_list(const struct bases *bases, struct buf *out_pointers, struct err *err)
{
    for (size_t i = 0; i < bases->count; i++)
        if (!base_has_ended(bases->items[i]))
            buf_append(out_pointers, (const void *)&bases->items[i], sizeof(void *));
    if (out_pointers->failed)
        return err_no_memory(err);
    if (bases->count > bases->loaded_count && out_pointers->length > 0)
        qsort(out_pointers->data, out_pointers->length / sizeof(void *), sizeof(void *),
              compare_pointers);
    return 0;
}

static int compare_uses(const void *a, const void *b)
{
    uint64_t packs[] = {((const struct pack_use *)a)->pack, ((const struct pack_use *)b)->pack};
    return compare_u64(&packs[0], &packs[1]);
}

/* Neighbours mostly share a pack, which keeps the array short until it is sorted. */
static void add_use(struct buf *uses, struct pack_use use)
{
    struct pack_use *last =
        uses->length > 0 ? (struct pack_use *)(uses->data + uses->length) - 1 : NULL;
    if (last && last->pack == use.pack)
        last->used_bytes += use.used_bytes;
    else if (use.pack != 0)
        buf_append(uses, &use, sizeof(use));
}

static int count_uses(const struct bases *bases, struct buf *out_uses, struct err *err)
{
    OWNED_BUF runs = {0};
    for (size_t i = 0; i < bases->count; i++) {
        const struct base *base = bases->items[i];
        add_use(&runs, (struct pack_use){base->base_text.pack, base->entry.base.size});
        add_use(&runs, (struct pack_use){base->theirs_text.pack, base->entry.theirs.size});
    }
    size_t count = runs.length / sizeof(struct pack_use);
    if (count > 0)
        qsort(runs.data, count, sizeof(struct pack_use), compare_uses);
    for (size_t i = 0; i < count; i++)
        add_use(out_uses, ((const struct pack_use *)runs.data)[i]);
    return runs.failed || out_uses->failed ? err_no_memory(err) : 0;
}

/* Conflicts are few and brief, so their texts stay, and keep the pack for that long. */
static int vacate(struct bases *bases, uint32_t pack, struct err *err)
{
    OWNED_BUF text = {0};
    for (size_t i = 0; i < bases->count; i++) {
        struct base *base = bases->items[i];
        buf_truncate(&text, 0);
        if (base->base_text.pack != pack)
            continue;
        if (texts_read(&bases->texts, base->base_text, &base->entry.base, &text, err) < 0)
            base->base_text.pack = 0;
        else if (texts_add(&bases->texts, buf_span(&text), &base->base_text, err) < 0)
            return -1;
    }
    return 0;
}

static int write_table(const struct bases *bases, struct err *err)
{
    OWNED_BUF pointers = {0};
    OWNED_BUF head = {0};
    OWNED_BUF body = {0};
    if (bases_list(bases, &pointers, err) < 0)
        return -1;
    wire_put_u32(&body, bases->texts.pack + 1);
    wire_put_bytes(&body, buf_span(&bases->excludes));
    for (size_t i = 0; i < pointers.length / sizeof(void *); i++) {
        const struct base *base = ((struct base **)pointers.data)[i];
        sync_entry_put(&body, &base->entry);
        wire_put_u64(&body, base->own_stamp);
        put_place(&body, base->base_text);
        put_place(&body, base->theirs_text);
    }
    struct sync_version version = sync_version_of(SYNC_FILE, buf_span(&body));
    wire_put_u32(&head, FORMAT_VERSION);
    sync_version_put(&head, &version);
    if (head.failed || body.failed)
        return err_no_memory(err);

    /* An exchange, since a rename onto a file makes ext4 and btrfs start writing it to the disk. */
    int folder_fd = bases->state_fd;
    unlinkat(folder_fd, DRAFT_NAME, 0);
    OWNED_FD fd = sync_path_open(folder_fd, DRAFT_NAME, O_WRONLY | O_CREAT | O_EXCL, 0600);
    bool is_done = fd >= 0 && fd_write_all(fd, buf_span(&head)) == 0 &&
                   fd_write_all(fd, buf_span(&body)) == 0 &&
                   (renameat2(folder_fd, DRAFT_NAME, folder_fd, TABLE_NAME, RENAME_EXCHANGE) == 0 ||
                    renameat(folder_fd, DRAFT_NAME, folder_fd, TABLE_NAME) == 0);
    int errnum = errno;
    unlinkat(folder_fd, DRAFT_NAME, 0);
    return is_done ? 0 : path_explain(SYNC_STATE_FOLDER, "write", errnum, err);
}

int bases_save(struct bases *bases, struct err *err)
{
    OWNED_BUF uses = {0};
    if (count_uses(bases, &uses, err) < 0)
        return -1;
    const struct pack_use *use = (const struct pack_use *)uses.data;
    for (size_t i = 0; i < uses.length / sizeof(*use); i++)
        if (texts_is_wasteful(&bases->texts, &use[i]) && vacate(bases, use[i].pack, err) < 0)
            return -1;

    buf_truncate(&uses, 0);
    if (texts_flush(&bases->texts, err) < 0 || write_table(bases, err) < 0 ||
        count_uses(bases, &uses, err) < 0)
        return -1;
    texts_sweep(&bases->texts, (const struct pack_use *)uses.data, uses.length / sizeof(*use));
    bases->is_changed = false;
    return 0;
}
