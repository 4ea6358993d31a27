#include "runtime/image/plan.h"

#define FNV_OFFSET 0xcbf29ce484222325U
#define FNV_PRIME 0x100000001b3U

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        free(plan->entries[i].path);
    free(plan->entries);
    *plan = (struct plan){0};
}

static bool make_room(struct plan *plan)
{
    if (plan->count < plan->capacity)
        return true;
    size_t capacity = MAX(plan->capacity * 2, 256);
    struct plan_entry *entries = reallocarray(plan->entries, capacity, sizeof(*entries));
    if (!entries)
        return false;
    plan->entries = entries;
    plan->capacity = capacity;
    return true;
}

void plan_add(struct plan *plan, enum plan_kind kind, const char *path, mode_t mode,
              struct span data)
{
    /* The path and the data share one allocation. */
    size_t path_size = strlen(path) + 1;
    char *memory = make_room(plan) ? calloc(1, path_size + data.length + 1) : NULL;
    if (!memory) {
        plan->failed = true;
        return;
    }
    memcpy(memory, path, path_size);
    memcpy(memory + path_size, data.data, data.length);

    plan->entries[plan->count] = (struct plan_entry){
        .path = memory,
        .kind = kind,
        .mode = mode,
        .data = span_of(memory + path_size, data.length),
        .sequence = plan->count,
    };
    plan->count++;
}

void plan_add_folder(struct plan *plan, const char *path, mode_t mode)
{
    plan_add(plan, PLAN_FOLDER, path, mode, span_of_string(""));
}

void plan_add_file(struct plan *plan, const char *path, mode_t mode, const struct buf *content)
{
    plan->failed |= content->failed;
    plan_add(plan, PLAN_FILE, path, mode, buf_span(content));
}

const struct plan_entry *plan_find(const struct plan *plan, const char *path)
{
    for (size_t i = plan->count; i > 0; i--)
        if (strcmp(plan->entries[i - 1].path, path) == 0)
            return &plan->entries[i - 1];
    return NULL;
}

bool plan_has(const struct plan *plan, const char *path, enum plan_kind kind)
{
    const struct plan_entry *entry = plan_find(plan, path);
    return entry && entry->kind == kind;
}

/* By path, and the latest first. */
static int compare_entries(const void *left, const void *right)
{
    const struct plan_entry *a = left;
    const struct plan_entry *b = right;
    int order = strcmp(a->path, b->path);
    return order != 0 ? order : (a->sequence < b->sequence) - (a->sequence > b->sequence);
}

int plan_finish(struct plan *plan, struct err *err)
{
    if (plan->failed)
        return err_no_memory(err);
    if (plan->count > 0)
        qsort(plan->entries, plan->count, sizeof(*plan->entries), compare_entries);

    size_t kept = 0;
    for (size_t i = 0; i < plan->count; i++) {
        if (kept > 0 && strcmp(plan->entries[i].path, plan->entries[kept - 1].path) == 0)
            free(plan->entries[i].path);
        else
            plan->entries[kept++] = plan->entries[i];
    }
    plan->count = kept;
    return 0;
}

static uint64_t hash_step(uint64_t hash, uint64_t value)
{
    return (hash ^ value) * FNV_PRIME;
}

/* FNV-1a, then the length, so that neighbouring fields can't run together. */
uint64_t plan_hash_bytes(uint64_t hash, struct span bytes)
{
    hash ^= FNV_OFFSET;
    for (size_t i = 0; i < bytes.length; i++)
        hash = hash_step(hash, bytes.data[i]);
    return hash_step(hash, bytes.length);
}

uint64_t plan_hash_date(uint64_t hash, int dir_fd, const char *path, int flags)
{
    struct stat status;
    if (fstatat(dir_fd, path, &status, flags) < 0)
        return hash;
    int64_t date[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    return plan_hash_bytes(hash, span_of(date, sizeof(date)));
}

uint64_t plan_hash(const struct plan *plan, uint64_t seed)
{
    uint64_t hash = seed;
    for (size_t i = 0; i < plan->count; i++) {
        const struct plan_entry *entry = &plan->entries[i];
        hash = plan_hash_bytes(hash, span_of_string(entry->path));
        hash = hash_step(hash_step(hash, entry->kind), entry->mode);
        hash = plan_hash_bytes(hash, entry->data);
    }
    return hash;
}
