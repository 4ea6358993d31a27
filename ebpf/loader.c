#include "ebpf/loader.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "runtime/base/embedded.h"
#include "runtime/base/fd.h"

#define MAPS_MAX 8

extern const struct embedded egress_objects[];

static const enum bpf_attach_type hooks[] = {BPF_CGROUP_INET4_CONNECT, BPF_CGROUP_INET6_CONNECT,
                                             BPF_CGROUP_UDP4_SENDMSG, BPF_CGROUP_UDP6_SENDMSG};

static void object_close(struct bpf_object **object)
{
    bpf_object__close(*object);
}

/* A map whose contents change their meaning must therefore change its name. */
static void adopt_map(struct bpf_object *object, uint32_t id)
{
    struct bpf_map_info old = {0};
    OWNED_FD fd = bpf_map_get_fd_by_id(id);
    if (fd < 0 || bpf_obj_get_info_by_fd(fd, &old, &(uint32_t){sizeof(old)}) < 0)
        return;
    struct bpf_map *map = bpf_object__find_map_by_name(object, old.name);
    if (map && !bpf_map__is_internal(map) && bpf_map__type(map) == old.type &&
        bpf_map__key_size(map) == old.key_size && bpf_map__value_size(map) == old.value_size &&
        bpf_map__max_entries(map) == old.max_entries)
        bpf_map__reuse_fd(map, fd);
}

/* With an empty map, running sandboxes would be refused until the gateway had filled it again. */
static void adopt_maps(struct bpf_object *object, int cgroup_fd)
{
    uint32_t program_id;
    uint32_t count = 1;
    if (bpf_prog_query(cgroup_fd, hooks[0], 0, NULL, &program_id, &count) < 0 || count == 0)
        return;

    uint32_t map_ids[MAPS_MAX] = {0};
    struct bpf_prog_info old = {.nr_map_ids = MAPS_MAX, .map_ids = (uintptr_t)map_ids};
    OWNED_FD fd = bpf_prog_get_fd_by_id(program_id);
    if (fd < 0 || bpf_obj_get_info_by_fd(fd, &old, &(uint32_t){sizeof(old)}) < 0)
        return;
    for (uint32_t i = 0; i < MIN(old.nr_map_ids, MAPS_MAX); i++)
        adopt_map(object, map_ids[i]);
}

static int set_parent_cgroup(struct bpf_object *object, int cgroup_fd, struct err *err)
{
    struct stat folder;
    if (fstat(cgroup_fd, &folder) < 0)
        return err_from_errno(err, "look at the sandboxes' cgroup");

    uint64_t id = folder.st_ino;
    struct bpf_map *constants = bpf_object__find_map_by_name(object, ".rodata");
    if (!constants || bpf_map__set_initial_value(constants, &id, sizeof(id)) < 0)
        return err_set(err, ERR_INTERNAL, "the eBPF programs don't fit their loader");
    return 0;
}

static int copy_map_fd(const struct bpf_object *object, const char *name)
{
    return fcntl(bpf_object__find_map_fd_by_name(object, name), F_DUPFD_CLOEXEC, 0);
}

static int load_and_attach(int cgroup_fd, int *out_map_fd, int *out_ring_fd, struct err *err)
{
    struct span file = embedded_span(&egress_objects[0]);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "egress");
    CLEANUP(object_close)
    struct bpf_object *object = bpf_object__open_mem(file.data, file.length, &options);
    if (!object)
        return err_from_errno(err, "open the eBPF programs");
    if (set_parent_cgroup(object, cgroup_fd, err) < 0)
        return -1;
    adopt_maps(object, cgroup_fd);
    if (bpf_object__load(object) < 0)
        return err_from_errno(err, "load the eBPF programs");

    /* Not by a link, which would end with us. With no flags, a hook holds one program at most. */
    struct bpf_program *program;
    bpf_object__for_each_program(program, object)
    {
        if (bpf_prog_attach(bpf_program__fd(program), cgroup_fd,
                            bpf_program__expected_attach_type(program), 0) < 0)
            return err_from_errno(err, "attach %s", bpf_program__name(program));
    }

    OWNED_FD map_fd = copy_map_fd(object, "allowed");
    OWNED_FD ring_fd = copy_map_fd(object, "denials");
    if (map_fd < 0 || ring_fd < 0)
        return err_from_errno(err, "open the eBPF maps");
    *out_map_fd = fd_take(&map_fd);
    *out_ring_fd = fd_take(&ring_fd);
    return 0;
}

int egress_load(int cgroup_fd, int *out_map_fd, int *out_ring_fd, struct err *err)
{
    if (load_and_attach(cgroup_fd, out_map_fd, out_ring_fd, err) == 0)
        return 0;
    for (size_t i = 0; i < ARRAY_LENGTH(hooks); i++)
        bpf_prog_detach(cgroup_fd, hooks[i]);
    return -1;
}
