/* The table of requests: all that the daemon can make the launcher do. */
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/launcher/exchange.h"
#include "runtime/launcher/instance.h"
#include "runtime/launcher/overlays.h"
#include "runtime/launcher/vm.h"
#include "runtime/launcher/volumes.h"

/* Above any limit that the schemas allow, and far from overflowing. */
#define LIMIT_MAX ((uint64_t)1 << 52)
#define MILLICPUS_MAX ((uint64_t)1 << 32)

int exchange_reply_with_file(struct exchange *x, const struct buf *content, struct err *err)
{
    if (content->failed)
        return err_no_memory(err);
    x->reply_fd = memfd_create("reply", MFD_CLOEXEC);
    if (x->reply_fd < 0 || fd_write_all(x->reply_fd, buf_span(content)) < 0)
        return err_from_errno(err, "write a list");
    return 0;
}

int exchange_reply_with_child(struct exchange *x, unsigned long flags, child_main *run,
                              void *context, struct err *err)
{
    OWNED_CHILD child = CHILD_NONE;
    if (child_start(CLONE_PARENT | flags, run, context, &child, err) < 0)
        return -1;
    x->reply_fd = fd_take(&child.socket_fd);
    return 0;
}

static int do_facts(struct exchange *x, struct err *err UNUSED)
{
    x->reply.facts = x->launcher->facts;
    return 0;
}

static void append_id(const struct sandbox_id *id, void *list)
{
    buf_append(list, id, sizeof(*id));
}

static int do_list(struct exchange *x, struct err *err)
{
    OWNED_BUF list = {0};
    if (storage_list(x->storage, append_id, &list, err) < 0)
        return -1;

    /* A crash of the host can lose a new folder, and keep its socket. */
    OWNED_DIR *instances = folder_list(x->launcher->instances_fd);
    struct sandbox_id id;
    for (const struct dirent *entry; instances && (entry = folder_next(instances));)
        if (sandbox_id_parse(entry->d_name, &id) == 0 &&
            faccessat(x->storage->sandboxes_fd, id.text, F_OK, AT_EACCESS) < 0)
            append_id(&id, &list);
    return exchange_reply_with_file(x, &list, err);
}

static int do_image_refresh(struct exchange *x, struct err *err)
{
    bool is_thorough = x->request.flag == LAUNCHER_LOOK_THOROUGH_UNLESS_RECENT
                           ? !host_image_is_recent(x->launcher->images_fd)
                           : x->request.flag != LAUNCHER_LOOK_QUICK;
    return host_image_refresh(x->launcher->gateway.service.program.folder_fd,
                              x->launcher->images_fd, x->launcher->facts.rootless, is_thorough,
                              &x->reply.image, err);
}

static int do_image_prune(struct exchange *x, struct err *err)
{
    return host_image_prune(x->launcher->images_fd, x->request.images, x->request.image_count, err);
}

static int do_flush(struct exchange *x, struct err *err)
{
    return storage_flush(x->storage, err);
}

static int do_tidy(struct exchange *x, struct err *err)
{
    return x->storage->backend->tidy(x->storage, err);
}

static int do_space(struct exchange *x, struct err *err)
{
    struct storage_space space;
    if (storage_space(x->storage, &space, err) < 0)
        return -1;
    x->reply.space.pool_free_bytes = space.pool_free_bytes;
    x->reply.space.host_free_bytes = space.host_free_bytes;

    struct err ignored;
    x->reply.space.memory_used_bytes = 0;
    if (x->request.flag)
        cgroup_memory_used(&x->launcher->cgroups, &(struct sandbox_id){"."},
                           &x->reply.space.memory_used_bytes, &ignored);
    return 0;
}

static int do_gateway(struct exchange *x, struct err *err)
{
    return gateway_connect(&x->launcher->gateway, &x->reply_fd, err);
}

static int do_attach(struct exchange *x, struct err *err)
{
    return instance_connect(x->launcher, &x->request.sandbox, &x->reply_fd, err);
}

static int do_vm_check(struct exchange *x, struct err *err)
{
    return vm_check(x->launcher, x->request.flag, err);
}

static int do_vm_attach(struct exchange *x, struct err *err)
{
    return instance_connect_vm(x->launcher, &x->request.sandbox, &x->reply_fd, err);
}

static int do_stop(struct exchange *x, struct err *err)
{
    /* On btrfs a thaw puts another folder in its place, and elsewhere it reuses the files. */
    bool is_replaced =
        x->request.op == LAUNCHER_STOP && x->request.flag && x->launcher->facts.btrfs;
    return instance_stop(x->launcher, &x->request.sandbox, !is_replaced, err);
}

static int do_start(struct exchange *x, struct err *err)
{
    /* Two instances on one folder would corrupt it. */
    if (do_stop(x, err) < 0)
        return -1;
    if (instance_start(x->launcher, &x->request.sandbox, &x->request.images[0], &x->request.limits,
                       &x->request.volumes, x->request.flag, &x->reply.usr_access, err) == 0 &&
        do_attach(x, err) == 0)
        return 0;

    struct err ignored;
    do_stop(x, &ignored);
    return -1;
}

static int do_set_limits(struct exchange *x, struct err *err)
{
    const struct launcher_request *request = &x->request;
    if (cgroup_set_limits(&x->launcher->cgroups, &request->sandbox, &request->limits, err) < 0)
        return -1;
    return x->storage->backend->set_limit(x->storage, &request->sandbox, request->limits.disk_bytes,
                                          err);
}

static int do_freeze(struct exchange *x, struct err *err)
{
    return cgroup_freeze(&x->launcher->cgroups, &x->request.sandbox, x->request.flag != 0, err);
}

static int do_memory(struct exchange *x, struct err *err)
{
    return cgroup_memory_used(&x->launcher->cgroups, &x->request.sandbox, &x->reply.bytes, err);
}

static int do_disk(struct exchange *x, struct err *err)
{
    return x->storage->backend->usage(x->storage, &x->request.sandbox, &x->reply.bytes, err);
}

static int do_measure(struct exchange *x, struct err *err)
{
    return x->storage->backend->measure(x->storage, &x->request.sandbox, &x->reply.bytes, err);
}

static int do_set_disk(struct exchange *x, struct err *err)
{
    const struct launcher_request *request = &x->request;
    if (request->flag && (x->storage->backend->create(x->storage, &request->sandbox, err) < 0 ||
                          volume_make(x->storage, &request->sandbox, err) < 0))
        return -1;
    return x->storage->backend->set_limit(x->storage, &request->sandbox, request->limits.disk_bytes,
                                          err);
}

static struct frozen_id tree_of(const struct exchange *x)
{
    return (struct frozen_id){x->request.sandbox, x->request.serial};
}

static int do_tree_list(struct exchange *x, struct err *err)
{
    OWNED_BUF serials = {0};
    if (storage_list_frozen(x->storage, &x->request.sandbox, &serials, err) < 0)
        return -1;
    return exchange_reply_with_file(x, &serials, err);
}

static int do_tree_reclaim(struct exchange *x, struct err *err)
{
    return x->storage->backend->reclaim(x->storage, &x->request.sandbox, err);
}

static int do_tree_freeze(struct exchange *x, struct err *err)
{
    struct frozen_id tree = tree_of(x);
    return x->storage->backend->freeze(x->storage, &tree, x->request.other.serial, &x->reply.made,
                                       err);
}

static int do_tree_share(struct exchange *x, struct err *err)
{
    struct frozen_id tree = tree_of(x);
    return x->storage->backend->share(x->storage, &x->request.other, &tree, err);
}

static int do_tree_thaw(struct exchange *x, struct err *err)
{
    struct frozen_id tree = tree_of(x);
    return do_stop(x, err) < 0 ? -1 : x->storage->backend->thaw(x->storage, &tree, err);
}

static int do_tree_drop(struct exchange *x, struct err *err)
{
    struct frozen_id tree = tree_of(x);
    return x->storage->backend->drop(x->storage, &tree, err);
}

static bool has_files(struct storage *storage, const struct sandbox_id *id)
{
    OWNED_BUF serials = {0};
    struct err ignored;
    return !overlays_are_untouched(storage, id) || volume_exists(storage, id) ||
           storage_list_frozen(storage, id, &serials, &ignored) < 0 || serials.length > 0;
}

static int do_remove(struct exchange *x, struct err *err)
{
    if (do_stop(x, err) < 0)
        return -1;
    if (x->request.flag && has_files(x->storage, &x->request.sandbox))
        return err_set(err, ERR_CONFLICT, "no record names it, but it has files, so they are kept");
    return x->storage->backend->remove(x->storage, &x->request.sandbox, err);
}

enum needs {
    NEEDS_HOST = 1 << 0, /* one that can make sandboxes */
    NEEDS_SANDBOX = 1 << 1 | NEEDS_HOST,
    NEEDS_LIMITS = 1 << 2,
    NEEDS_IMAGE = 1 << 3,
    NEEDS_DISK = 1 << 4,
    NEEDS_TREE = 1 << 5 | NEEDS_SANDBOX, /* one that is not empty */
    NEEDS_OTHER = 1 << 6,
    NEEDS_VOLUMES = 1 << 7,
    NEEDS_LAYERS = 1 << 8 | NEEDS_HOST,
};

static const struct operation {
    unsigned needs;
    exchange_handler *run;
} operations[LAUNCHER_OP_COUNT] = {
    [LAUNCHER_FACTS] = {0, do_facts},
    [LAUNCHER_LIST] = {NEEDS_HOST, do_list},
    [LAUNCHER_IMAGE_REFRESH] = {NEEDS_HOST, do_image_refresh},
    [LAUNCHER_IMAGE_PRUNE] = {NEEDS_HOST | NEEDS_IMAGE, do_image_prune},
    [LAUNCHER_FLUSH] = {NEEDS_HOST, do_flush},
    [LAUNCHER_TIDY] = {NEEDS_HOST, do_tidy},
    [LAUNCHER_SPACE] = {NEEDS_HOST, do_space},
    [LAUNCHER_GATEWAY] = {NEEDS_HOST, do_gateway},
    [LAUNCHER_ARCHIVER] = {NEEDS_HOST, archiver_serve},
    [LAUNCHER_PULLER] = {NEEDS_HOST, puller_serve},
    [LAUNCHER_FETCHER] = {NEEDS_HOST, fetcher_serve},
    [LAUNCHER_TRACE_LIST] = {0, traces_serve_list},
    [LAUNCHER_TRUST_DATE] = {NEEDS_HOST, images_serve_trust_date},
    [LAUNCHER_MEMORY_LIST] = {NEEDS_HOST, memories_serve_list},
    [LAUNCHER_MEMORY_MAKE] = {NEEDS_HOST, memories_serve_make},
    [LAUNCHER_MEMORY_OPEN] = {NEEDS_HOST, memories_serve_open},
    [LAUNCHER_MEMORY_RENAME] = {NEEDS_HOST, memories_serve_rename},
    [LAUNCHER_MEMORY_REMOVE] = {NEEDS_HOST, memories_serve_remove},
    [LAUNCHER_VM_CHECK] = {NEEDS_HOST, do_vm_check},
    [LAUNCHER_OCI_LIST] = {NEEDS_HOST, images_serve},
    [LAUNCHER_OCI_UNPACK] = {NEEDS_HOST | NEEDS_IMAGE, images_serve},
    [LAUNCHER_OCI_PUBLISH] = {NEEDS_IMAGE | NEEDS_LAYERS, images_serve},
    [LAUNCHER_OCI_STACK] = {NEEDS_IMAGE | NEEDS_LAYERS, images_serve},
    [LAUNCHER_OCI_REMOVE_LAYER] = {NEEDS_LAYERS, images_serve},
    [LAUNCHER_OCI_REMOVE_DRAFT] = {NEEDS_HOST | NEEDS_IMAGE, images_serve},
    [LAUNCHER_OCI_FLUSH] = {NEEDS_HOST, images_serve},
    [LAUNCHER_START] = {NEEDS_SANDBOX | NEEDS_LIMITS | NEEDS_IMAGE | NEEDS_VOLUMES, do_start},
    [LAUNCHER_ATTACH] = {NEEDS_SANDBOX, do_attach},
    [LAUNCHER_VM_ATTACH] = {NEEDS_SANDBOX, do_vm_attach},
    [LAUNCHER_SET_LIMITS] = {NEEDS_SANDBOX | NEEDS_LIMITS, do_set_limits},
    [LAUNCHER_FREEZE] = {NEEDS_SANDBOX, do_freeze},
    [LAUNCHER_MEMORY] = {NEEDS_SANDBOX, do_memory},
    [LAUNCHER_DISK] = {NEEDS_SANDBOX, do_disk},
    [LAUNCHER_MEASURE] = {NEEDS_SANDBOX, do_measure},
    [LAUNCHER_SET_DISK] = {NEEDS_SANDBOX | NEEDS_DISK, do_set_disk},
    [LAUNCHER_STOP] = {NEEDS_SANDBOX, do_stop},
    [LAUNCHER_REMOVE] = {NEEDS_SANDBOX, do_remove},
    [LAUNCHER_TRACE_OPEN] = {NEEDS_SANDBOX, traces_serve_open},
    [LAUNCHER_TRACE_REMOVE] = {NEEDS_SANDBOX, traces_serve_remove},
    [LAUNCHER_TREE_LIST] = {NEEDS_SANDBOX, do_tree_list},
    [LAUNCHER_TREE_RECLAIM] = {NEEDS_SANDBOX, do_tree_reclaim},
    [LAUNCHER_TREE_FREEZE] = {NEEDS_TREE, do_tree_freeze},
    [LAUNCHER_TREE_SHARE] = {NEEDS_TREE | NEEDS_OTHER, do_tree_share},
    [LAUNCHER_TREE_THAW] = {NEEDS_SANDBOX, do_tree_thaw},
    [LAUNCHER_TREE_DROP] = {NEEDS_TREE, do_tree_drop},
    [LAUNCHER_LAYERS] = {NEEDS_SANDBOX | NEEDS_OTHER | NEEDS_IMAGE, layers_serve},
};

static bool needs(const struct operation *operation, enum needs what)
{
    return (operation->needs & what) == what;
}

static bool in_range(uint64_t value, uint64_t maximum)
{
    return value > 0 && value <= maximum;
}

static bool is_id(const struct sandbox_id *id)
{
    struct sandbox_id parsed;
    return id->text[SANDBOX_ID_LENGTH] == '\0' && sandbox_id_parse(id->text, &parsed) == 0;
}

static bool is_well_formed(const struct operation *operation,
                           const struct launcher_request *request)
{
    if ((needs(operation, NEEDS_SANDBOX) && !is_id(&request->sandbox)) ||
        (needs(operation, NEEDS_OTHER) && !is_id(&request->other.holder)) ||
        (needs(operation, NEEDS_TREE) && request->serial == FROZEN_EMPTY) ||
        (needs(operation, NEEDS_VOLUMES) && !volumes_are_well_formed(&request->volumes)) ||
        (needs(operation, NEEDS_LAYERS) && !in_range(request->layers.count, IMAGE_LAYERS_MAX)) ||
        (needs(operation, NEEDS_DISK) && !in_range(request->limits.disk_bytes, LIMIT_MAX)))
        return false;

    const struct launcher_limits *limits = &request->limits;
    if (needs(operation, NEEDS_LIMITS) &&
        !(in_range(limits->millicpus, MILLICPUS_MAX) && in_range(limits->memory_bytes, LIMIT_MAX) &&
          in_range(limits->disk_bytes, LIMIT_MAX) && in_range(limits->pids, LIMIT_MAX)))
        return false;

    if (!needs(operation, NEEDS_IMAGE))
        return true;
    if (!in_range(request->image_count, LAUNCHER_IMAGES_MAX))
        return false;
    for (uint32_t i = 0; i < request->image_count; i++) {
        struct image_id image;
        const char *text = request->images[i].text;
        if (!memchr(text, '\0', sizeof(image.text)) || image_id_parse(text, &image) < 0)
            return false;
    }
    return true;
}

static int serve(struct exchange *x, struct err *err)
{
    const struct launcher_request *request = &x->request;
    if (request->op >= LAUNCHER_OP_COUNT || !is_well_formed(&operations[request->op], request))
        return err_set(err, ERR_INTERNAL, "The launcher got a malformed request.");

    const struct operation *operation = &operations[request->op];
    if (needs(operation, NEEDS_HOST) && x->launcher->facts.blocker[0] != '\0')
        return err_set(err, ERR_UNSUPPORTED, "%s", x->launcher->facts.blocker);
    return operation->run(x, err);
}

void worker_serve(struct launcher *launcher, int socket_fd)
{
    for (;;) {
        /* Cleared whole, padding too, so that nothing of ours leaks into a reply. */
        struct exchange x;
        struct err err;
        memset(&x, 0, sizeof(x));
        memset(&err, 0, sizeof(err));
        x.launcher = launcher;
        x.storage = launcher->storage;
        x.reply_fd = -1;
        if (fd_receive(socket_fd, &x.request, sizeof(x.request), NULL, 0) != sizeof(x.request))
            return;

        x.reply.failed = serve(&x, &err) < 0;
        if (x.reply.failed) {
            x.reply.err = err;
            fd_close(&x.reply_fd);
        }
        int result =
            fd_send(socket_fd, span_of(&x.reply, sizeof(x.reply)), &x.reply_fd, x.reply_fd >= 0);
        fd_close(&x.reply_fd);
        if (result < 0)
            return;
    }
}
