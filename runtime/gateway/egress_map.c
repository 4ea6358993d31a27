/*
 * The map is the coarser of the two locks. Where exact entries would be too many it gets wider
 * ones, and the gateway's own check does the rest.
 */
#include "runtime/gateway/egress_map.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/stat.h>

#include "ebpf/egress.h"

#define PORTS_PER_NAME_MAX 4
#define PORTS_PER_RANGE_MAX 16
#define SUBNET_ENTRIES_MAX 1024

static struct {
    int fd;
    int cgroups_fd;
    struct buf inherited;
} map = {.fd = -1};

static struct egress_key *keys_of(const struct buf *keys)
{
    return (struct egress_key *)keys->data;
}

static size_t count_of(const struct buf *keys)
{
    return keys->length / sizeof(struct egress_key);
}

static void take_out(struct buf *keys, size_t index)
{
    keys_of(keys)[index] = keys_of(keys)[count_of(keys) - 1];
    buf_truncate(keys, keys->length - sizeof(struct egress_key));
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct egress_key));
}

static void sort(struct buf *keys)
{
    if (keys->length > 0)
        qsort(keys->data, count_of(keys), sizeof(struct egress_key), compare_keys);
}

static bool sorted_has(const struct buf *keys, const struct egress_key *key)
{
    return keys->length > 0 && bsearch(key, keys->data, count_of(keys), sizeof(*key), compare_keys);
}

static void delete_all(struct buf *keys)
{
    for (size_t i = 0; i < count_of(keys); i++)
        bpf_map_delete_elem(map.fd, &keys_of(keys)[i]);
    buf_free(keys);
}

/* It is recorded first, so that the map never holds what nobody would remove. */
static int insert(struct egress_entries *entries, const struct egress_key *key, struct err *err)
{
    buf_append(&entries->keys, key, sizeof(*key));
    if (entries->keys.failed)
        return err_no_memory(err);
    if (bpf_map_update_elem(map.fd, key, &(uint8_t){1}, BPF_ANY) == 0)
        return 0;
    take_out(&entries->keys, count_of(&entries->keys) - 1);
    return err_from_errno(err, "add to the kernel's allowlist");
}

int egress_map_open(int map_fd, int cgroups_fd, struct err *err)
{
    map.fd = map_fd;
    map.cgroups_fd = cgroups_fd;
    struct egress_key key;
    for (const void *last = NULL; bpf_map_get_next_key(map_fd, last, &key) == 0; last = &key)
        buf_append(&map.inherited, &key, sizeof(key));
    if (errno != ENOENT)
        return err_from_errno(err, "read the kernel's allowlist");
    return map.inherited.failed ? err_no_memory(err) : 0;
}

/* Moves what an earlier gateway left for that cgroup to `out`. */
static void take_inherited(uint64_t cgroup, struct buf *out)
{
    for (size_t i = count_of(&map.inherited); i-- > 0;) {
        if (keys_of(&map.inherited)[i].cgroup == cgroup) {
            buf_append(out, &keys_of(&map.inherited)[i], sizeof(struct egress_key));
            take_out(&map.inherited, i);
        }
    }
}

void egress_map_sweep(const json_t *sandboxes)
{
    struct buf kept = {0};
    for (size_t i = 0; i < json_array_size(sandboxes) && map.inherited.length > 0; i++) {
        struct stat status;
        const char *id = json_string_value(json_array_get(sandboxes, i));
        if (id && fstatat(map.cgroups_fd, id, &status, 0) == 0)
            take_inherited(status.st_ino, &kept);
    }
    delete_all(&map.inherited);
    map.inherited = kept;
}

void egress_map_clear(struct egress_entries *entries)
{
    delete_all(&entries->keys);
    entries->cgroup = 0;
}

struct collector {
    struct buf *keys;
    uint64_t cgroup;
    struct subnet stand_in;
    unsigned range_max; /* a range of more ports becomes any port */
};

static void collect(const struct subnet *subnet, uint16_t first_port, uint16_t last_port,
                    void *context)
{
    const struct collector *collector = context;
    if (!subnet)
        subnet = &collector->stand_in;
    if (last_port - first_port + 1U > collector->range_max)
        first_port = last_port = EGRESS_ANY_PORT;

    struct egress_key key = {.prefix_bits = EGRESS_KEY_FIXED_BITS + subnet->bits,
                             .cgroup = collector->cgroup};
    memcpy(key.address, subnet->first.bytes, sizeof(key.address));
    for (unsigned port = first_port; port <= last_port; port++) {
        key.port = (uint16_t)port;
        buf_append(collector->keys, &key, sizeof(key));
    }
}

/* `keys` is empty. */
static void collect_subnets(struct buf *keys, uint64_t cgroup, const struct access *access)
{
    struct collector collector = {keys, cgroup, .range_max = PORTS_PER_RANGE_MAX};
    access_each_subnet(access, collect, &collector);
    if (count_of(keys) <= SUBNET_ENTRIES_MAX)
        return;

    buf_truncate(keys, 0);
    collector.range_max = 0;
    access_each_subnet(access, collect, &collector);
    if (count_of(keys) <= SUBNET_ENTRIES_MAX)
        return;

    buf_truncate(keys, 0);
    collect(&(struct subnet){.bits = 0}, 1, UINT16_MAX, &collector);
}

static void collect_stand_in(struct buf *keys, uint64_t cgroup, const struct access *access,
                             const struct stand_in *stand_in)
{
    if (access_check_name(access, &stand_in->name, 0) != VERDICT_ALLOWED)
        return;
    OWNED_BUF ports = {0};
    struct collector collector = {
        &ports, cgroup, {stand_in_address(stand_in->v4), ADDRESS_BITS}, PORTS_PER_RANGE_MAX};
    access_each_port(access, &stand_in->name, collect, &collector);

    /* Several rules may name the same port. */
    sort(&ports);
    for (size_t i = count_of(&ports); i-- > 1;)
        if (compare_keys(&keys_of(&ports)[i], &keys_of(&ports)[i - 1]) == 0)
            take_out(&ports, i);

    collector.keys = keys;
    if (ports.failed || count_of(&ports) > PORTS_PER_NAME_MAX)
        collect(NULL, 1, UINT16_MAX, &collector);
    else
        buf_append_span(keys, buf_span(&ports));
}

/* Each instance may have a new cgroup. */
static int follow_cgroup(struct egress_entries *entries, const struct sandbox_id *sandbox,
                         struct err *err)
{
    struct stat status;
    if (fstatat(map.cgroups_fd, sandbox->text, &status, 0) < 0) {
        egress_map_clear(entries);
        return err_from_errno(err, "find the cgroup of %s", sandbox->text);
    }
    if (status.st_ino == entries->cgroup)
        return 0;

    egress_map_clear(entries);
    entries->cgroup = status.st_ino;
    take_inherited(entries->cgroup, &entries->keys);
    return 0;
}

int egress_map_sync(struct egress_entries *entries, const struct sandbox_id *sandbox,
                    const struct access *access, const struct stand_ins *stand_ins, struct err *err)
{
    if (map.fd < 0)
        return 0;
    if (follow_cgroup(entries, sandbox, err) < 0)
        return -1;

    OWNED_BUF wanted = {0};
    collect_subnets(&wanted, entries->cgroup, access);
    for (size_t i = 0; i < stand_ins->count; i++)
        collect_stand_in(&wanted, entries->cgroup, access, stand_ins->items[i]);
    if (wanted.failed)
        return err_no_memory(err);
    sort(&wanted);

    /* Adding comes first, so that what stays allowed is never refused in between. */
    OWNED_BUF old = entries->keys;
    entries->keys = (struct buf){0};
    sort(&old);
    int result = 0;
    for (size_t i = 0; i < count_of(&wanted); i++) {
        const struct egress_key *key = &keys_of(&wanted)[i];
        if (sorted_has(&old, key))
            buf_append(&entries->keys, key, sizeof(*key));
        else if (insert(entries, key, err) < 0)
            result = -1;
    }
    for (size_t i = 0; i < count_of(&old); i++)
        if (!sorted_has(&wanted, &keys_of(&old)[i]))
            bpf_map_delete_elem(map.fd, &keys_of(&old)[i]);
    return result;
}

int egress_map_add_stand_in(struct egress_entries *entries, const struct access *access,
                            const struct stand_in *stand_in, struct err *err)
{
    if (entries->cgroup == 0)
        return 0;
    OWNED_BUF wanted = {0};
    collect_stand_in(&wanted, entries->cgroup, access, stand_in);
    if (wanted.failed)
        return err_no_memory(err);

    for (size_t i = 0; i < count_of(&wanted); i++) {
        const struct egress_key *key = &keys_of(&wanted)[i];
        size_t place = 0;
        while (place < count_of(&entries->keys) &&
               compare_keys(&keys_of(&entries->keys)[place], key) != 0)
            place++;
        if (place == count_of(&entries->keys) && insert(entries, key, err) < 0)
            return -1;
    }
    return 0;
}

void egress_map_remove_stand_in(struct egress_entries *entries, uint32_t v4)
{
    struct address address = stand_in_address(v4);
    for (size_t i = count_of(&entries->keys); i-- > 0;) {
        const struct egress_key *key = &keys_of(&entries->keys)[i];
        if (key->prefix_bits == EGRESS_KEY_FIXED_BITS + ADDRESS_BITS &&
            memcmp(key->address, address.bytes, sizeof(key->address)) == 0) {
            bpf_map_delete_elem(map.fd, key);
            take_out(&entries->keys, i);
        }
    }
}
