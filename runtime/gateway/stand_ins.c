/*
 * A file is a header and then one record of fixed size for each place in the table, so that a new
 * stand-in takes one small write. Nothing is synced: no process that knows an address outlives the
 * host's crash.
 */
#include "runtime/gateway/stand_ins.h"

#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/network/plan.h"

#define FOLDER_NAME "stand-ins"
#define FILE_HEADER "paddock stand-ins 1\n"
#define HEADER_BYTES (sizeof(FILE_HEADER) - 1)
#define NETWORK_MASK 0xFFFE0000U

struct record {
    uint32_t v4; /* big-endian */
    char name[256];
};

static int folder_fd = -1;

int stand_ins_open(struct err *err)
{
    return folder_make_at(AT_FDCWD, FOLDER_NAME, 0700, &folder_fd, err);
}

void stand_ins_sweep(bool (*is_wanted)(const char *sandbox, const void *context),
                     const void *context)
{
    OWNED_DIR *listing = folder_list(folder_fd);
    for (struct dirent *entry; listing && (entry = folder_next(listing));)
        if (!is_wanted(entry->d_name, context))
            unlinkat(folder_fd, entry->d_name, 0);
}

void stand_ins_remove_file(const struct sandbox_id *sandbox)
{
    unlinkat(folder_fd, sandbox->text, 0);
}

/* FNV-1a. A sandbox that makes its names collide slows only a scan of its own table. */
static uint32_t hash_name(const struct host_name *name)
{
    uint32_t hash = 2166136261U;
    for (const char *next = name->text; *next; next++)
        hash = (hash ^ (uint8_t)*next) * 16777619U;
    return hash;
}

static struct stand_in *use(struct stand_ins *table, struct stand_in *item)
{
    item->last_use = ++table->uses;
    return item;
}

struct stand_in *stand_ins_find_name(struct stand_ins *table, const struct host_name *name)
{
    uint32_t hash = hash_name(name);
    for (size_t i = 0; i < table->count; i++)
        if (table->items[i]->hash == hash && strcmp(table->items[i]->name.text, name->text) == 0)
            return use(table, table->items[i]);
    return NULL;
}

struct stand_in *stand_ins_find_address(struct stand_ins *table, uint32_t v4)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->items[i]->v4 == v4)
            return use(table, table->items[i]);
    return NULL;
}

/* Some programs take an address that ends in 0 or 255 for a network's or a broadcast. */
static bool is_usable(uint32_t v4)
{
    return v4 >= PLAN_STAND_IN_FIRST && v4 <= PLAN_STAND_IN_LAST && (v4 & 0xFF) != 0 &&
           (v4 & 0xFF) != 0xFF;
}

static uint32_t choose_address(const struct stand_ins *table, uint32_t hash)
{
    /* One pass marks what is taken, so that a long run of neighbours is no slower than none. */
    enum {
        RANGE = PLAN_STAND_IN_LAST - PLAN_STAND_IN_FIRST + 1,
        WINDOW = 2 * STAND_INS_MAX
    };
    bool taken[WINDOW] = {false};
    uint32_t start = hash % RANGE;
    for (size_t i = 0; i < table->count; i++) {
        uint32_t distance = (table->items[i]->v4 - PLAN_STAND_IN_FIRST + RANGE - start) % RANGE;
        if (distance < WINDOW)
            taken[distance] = true;
    }
    for (uint32_t distance = 0;; distance++) {
        uint32_t v4 = PLAN_STAND_IN_FIRST + (start + distance) % RANGE;
        if (!taken[distance] && is_usable(v4))
            return v4;
    }
}

/* These two return a place in the table, or -1. */

static ssize_t grow(struct stand_ins *table)
{
    struct stand_in **items = reallocarray(table->items, table->count + 1, sizeof(void *));
    if (!items)
        return -1;
    table->items = items;
    items[table->count] = calloc(1, sizeof(struct stand_in));
    return items[table->count] ? (ssize_t)table->count++ : -1;
}

static ssize_t find_longest_idle(const struct stand_ins *table)
{
    ssize_t found = -1;
    for (size_t i = 0; i < table->count; i++)
        if (table->items[i]->connections == 0 &&
            (found < 0 || table->items[i]->last_use < table->items[found]->last_use))
            found = (ssize_t)i;
    return found;
}

static void save(const struct sandbox_id *sandbox, size_t place, const struct stand_in *item)
{
    struct record record = {.v4 = htonl(item->v4)};
    memcpy(record.name, item->name.text, strlen(item->name.text));
    off_t offset = (off_t)(HEADER_BYTES + place * sizeof(record));

    /* Without the file all still works, until the gateway restarts. A full disk is logged once. */
    static bool failing;
    OWNED_FD fd = openat(folder_fd, sandbox->text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool failed = fd < 0 || (place == 0 && fd_write_all(fd, span_of_string(FILE_HEADER)) < 0) ||
                  pwrite(fd, &record, sizeof(record), offset) != sizeof(record);
    if (failed && !failing)
        log_line("save the stand-ins of %s: %m", sandbox->text);
    failing = failed;
}

struct stand_in *stand_ins_add(struct stand_ins *table, const struct sandbox_id *sandbox,
                               const struct host_name *name, uint32_t *out_given_up)
{
    uint32_t hash = hash_name(name);
    uint32_t v4 = choose_address(table, hash);
    ssize_t place = table->count < STAND_INS_MAX ? grow(table) : find_longest_idle(table);
    if (place < 0)
        return NULL;

    struct stand_in *item = table->items[place];
    *out_given_up = item->v4;
    *item = (struct stand_in){.v4 = v4, .hash = hash, .name = *name};
    save(sandbox, (size_t)place, item);
    return use(table, item);
}

static int restore(struct stand_ins *table, const struct record *record)
{
    struct err err;
    struct stand_in item = {.v4 = ntohl(record->v4)};
    struct span text = span_of(record->name, strnlen(record->name, sizeof(record->name)));
    if (!is_usable(item.v4) || host_name_parse(text, &item.name, &err) < 0 ||
        stand_ins_find_address(table, item.v4))
        return -1;
    ssize_t place = grow(table);
    if (place < 0)
        return -1;
    item.hash = hash_name(&item.name);
    *table->items[place] = item;
    return 0;
}

void stand_ins_load(struct stand_ins *table, const struct sandbox_id *sandbox)
{
    struct err err;
    OWNED_BUF file = {0};
    size_t max_bytes = HEADER_BYTES + STAND_INS_MAX * sizeof(struct record);
    if (file_read_at(folder_fd, sandbox->text, max_bytes, &file, &err) < 0)
        return;
    if (!span_starts_with(buf_span(&file), FILE_HEADER)) {
        stand_ins_remove_file(sandbox);
        return;
    }

    struct record record;
    for (size_t at = HEADER_BYTES; at + sizeof(record) <= file.length; at += sizeof(record)) {
        memcpy(&record, file.data + at, sizeof(record));
        if (restore(table, &record) < 0)
            return;
    }
}

void stand_ins_free(struct stand_ins *table)
{
    for (size_t i = 0; i < table->count; i++)
        free(table->items[i]);
    free(table->items);
    *table = (struct stand_ins){0};
}

static struct address with_last_bytes(struct address address, uint32_t v4)
{
    uint32_t big_endian = htonl(v4);
    memcpy(address.bytes + sizeof(address.bytes) - sizeof(v4), &big_endian, sizeof(v4));
    return address;
}

struct address stand_in_address(uint32_t v4)
{
    return with_last_bytes((struct address){{[10] = 0xFF, 0xFF}}, v4);
}

struct address stand_in_twin(uint32_t v4)
{
    return with_last_bytes((struct address){{PLAN_V6_PREFIX}}, v4);
}

bool stand_in_parse(const struct address *address, uint32_t *out_v4)
{
    uint32_t v4;
    memcpy(&v4, address->bytes + sizeof(address->bytes) - sizeof(v4), sizeof(v4));
    v4 = ntohl(v4);
    struct address twin = stand_in_twin(v4);
    if ((v4 & NETWORK_MASK) != (PLAN_RESOLVER_V4 & NETWORK_MASK) ||
        !(address_is_v4(address) || address_equal(address, &twin)))
        return false;
    *out_v4 = v4;
    return true;
}
