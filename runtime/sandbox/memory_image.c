#include "runtime/sandbox/memory_image.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "runtime/base/fd.h"
#include "runtime/sandbox/memory_files.h"

/* For the devices' and the file server's state, beside the RAM. */
#define STATE_MAX_BYTES (256 * MIB)
/* What must stay free, so that other sandboxes can still write. */
#define DISK_RESERVE_BYTES (256 * MIB)
#define SLOWEST_BYTES_PER_MS (10 * KIB)

static struct memory_image *image_new(struct runtime *runtime, const char *owner)
{
    struct memory_image *image = calloc(1, sizeof(*image));
    if (!image)
        return NULL;
    snprintf(image->owner, sizeof(image->owner), "%s", owner);
    image->runtime = runtime;
    image->holders = 1;
    list_append(&runtime->memory_images, &image->link);
    return image;
}

struct memory_image *memory_image_hold(struct memory_image *image)
{
    if (image)
        image->holders++;
    return image;
}

void memory_image_release(struct memory_image **image)
{
    struct memory_image *released = TAKE(*image);
    if (!released || --released->holders > 0)
        return;
    memory_file_discard(released->runtime, &released->name);
    list_remove(&released->link);
    free(released);
}

static struct memory_image *find(struct runtime *runtime, const char *name)
{
    list_for_each(struct memory_image, image, &runtime->memory_images, link)
        if (strcmp(image->name.text, name) == 0)
            return image;
    return NULL;
}

bool memory_image_is_held(struct runtime *runtime, const struct memory_name *name)
{
    return find(runtime, name->text) != NULL;
}

json_t *memory_image_encode(const struct memory_image *image)
{
    if (!image)
        return NULL;
    // clang-format off
    return json_pack("{s:s, s:s, s:I, s:I, s:I}",
        "name", image->name.text,
        "owner", image->owner,
        "memory_mb", (json_int_t)image->shape.memory_mb,
        "cpus", (json_int_t)image->shape.cpus,
        "size_bytes", (json_int_t)image->size_bytes);
    // clang-format on
}

int memory_image_decode(struct runtime *runtime, const json_t *record,
                        struct memory_image **out_image)
{
    const char *name = json_get_string(record, "name");
    *out_image = name ? memory_image_hold(find(runtime, name)) : NULL;
    if (!record || *out_image)
        return 0;

    struct memory_image *image =
        name ? image_new(runtime, json_get_string(record, "owner") ?: "") : NULL;
    if (!image)
        return -1;
    snprintf(image->name.text, sizeof(image->name.text), "%s", name);
    image->shape.memory_mb = (uint64_t)json_get_integer(record, "memory_mb");
    image->shape.cpus = (uint32_t)json_get_integer(record, "cpus");
    image->size_bytes = (uint64_t)json_get_integer(record, "size_bytes");
    *out_image = image;
    return 0;
}

bool memory_image_fits(const struct memory_image *image, const struct limits *limits)
{
    struct vm_limits inside = vm_limits_of(limits);
    return vm_shape_fits(&image->shape, &inside);
}

int64_t memory_save_wait_ms(const struct vm_shape *shape)
{
    return VM_GUEST_WAIT_MS + (int64_t)(vm_shape_ram_bytes(shape) / SLOWEST_BYTES_PER_MS);
}

static int check_quota(const struct memory_image *image, const struct policy *policy,
                       struct err *err)
{
    uint64_t bytes = 0;
    list_for_each(struct memory_image, other, &image->runtime->memory_images, link)
        if (strcmp(other->owner, image->owner) == 0)
            bytes += other->size_bytes;
    if (bytes <= policy->quota_images_mb * MIB)
        return 0;
    return err_set(err, ERR_LIMIT,
                   "Your saved memory would take %" PRIu64 " MB, and policy \"%s\" allows %" PRIu64
                   " (quota.images_mb). Delete snapshots that have memory, or stop sandboxes that "
                   "are paused to disk.",
                   bytes / MIB, policy->name, policy->quota_images_mb);
}

/* For all of the RAM, since only the guest knows how much of it is in use. */
static int check_space(struct runtime *runtime, struct err *err)
{
    struct launcher_reply reply;
    if (launcher_call(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_SPACE}, &reply,
                      NULL, err) < 0)
        return -1;
    uint64_t needed_bytes = runtime->saving_bytes + DISK_RESERVE_BYTES;
    if (reply.space.host_free_bytes >= needed_bytes)
        return 0;
    return err_set(err, ERR_LIMIT,
                   "The host's disk has %" PRIu64 " MB free, and this may need %" PRIu64
                   ". Delete sandboxes or snapshots, or have the operator free some space.",
                   reply.space.host_free_bytes / MIB, needed_bytes / MIB);
}

static int write_file(struct memory_save *save, struct sandbox *sandbox, bool is_lasting,
                      struct err *err)
{
    struct memory_image *image = save->image;
    OWNED_FD fd = -1;
    struct stat status;
    wire_put_u8(&save->call.request, is_lasting);
    if (memory_file_make(image->runtime, &image->name, &fd, err) < 0 ||
        vm_call_run(&save->call, sandbox, fd, memory_save_wait_ms(&image->shape), err) < 0)
        return -1;
    if (fstat(fd, &status) < 0)
        return err_from_errno(err, "measure the memory image");
    image->size_bytes = (uint64_t)status.st_blocks * 512;
    return image->size_bytes > vm_shape_ram_bytes(&image->shape) + STATE_MAX_BYTES
               ? init_link_garbled(err)
               : 0;
}

/* The launcher puts a new name on the disk. */
static int make_lasting(struct memory_image *image, struct err *err)
{
    struct memory_name name = memory_name_new("saved");
    if (memory_file_rename(image->runtime, &image->name, &name, err) < 0)
        return -1;
    image->name = name;
    return 0;
}

int memory_save_begin(struct memory_save *save, struct sandbox *sandbox,
                      const struct policy *policy, bool is_lasting, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    struct memory_image *image = save->image = image_new(runtime, sandbox->owner);
    if (!image)
        return err_no_memory(err);
    image->name = memory_name_new("draft");
    image->shape = sandbox->vm.shape;
    vm_call_init(&save->call, VM_SAVE);

    save->init = init_link_hold(sandbox->init);
    init_link_excuse(save->init, true);

    uint64_t ram_bytes = vm_shape_ram_bytes(&image->shape);
    runtime->saving_bytes += ram_bytes;
    int result = check_space(runtime, err) ?: write_file(save, sandbox, is_lasting, err);
    runtime->saving_bytes -= ram_bytes;
    if (result < 0 ||
        (is_lasting && (check_quota(image, policy, err) < 0 || make_lasting(image, err) < 0)))
        return err_wrap(err, "Can't save the memory of sandbox \"%s\"", sandbox->name);
    return 0;
}

void memory_save_end(struct memory_save *save)
{
    if (!save->image)
        return;
    vm_call_free(&save->call);
    init_link_excuse(save->init, false);
    init_link_release(&save->init);
    memory_image_release(&save->image);
}
