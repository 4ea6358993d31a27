#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/vm/initramfs.h"
#include "runtime/vm/monitor/image.h"
#include "runtime/vm/monitor/qemu.h"
#include "runtime/vm/start.h"

static struct {
    bool has_guest;
    struct image_label label;
    int base_fd; /* what qemu has mapped */
} machine = {.base_fd = -1};

bool machine_has_guest(void)
{
    return machine.has_guest;
}

struct vm_shape machine_shape(void)
{
    return machine.label.shape;
}

static void become_idle(void)
{
    guest_disconnect();
    qemu_stop();
    files_stop();
    fd_close(&machine.base_fd);
}

/* To boot, or else to go on from the base. The file server loads while qemu starts. */
static int start_processes(int initramfs_fd, struct image_origin *here, struct err *err)
{
    int link_fd;
    OWNED_FD far_link_fd = -1;
    OWNED_FD files_fd = -1;
    OWNED_FD far_files_fd = -1;
    if (qemu_open_pair(&link_fd, &far_link_fd, err) < 0 || guest_connect(link_fd, err) < 0 ||
        qemu_open_pair(&files_fd, &far_files_fd, err) < 0)
        return -1;

    const struct image_label *label = &machine.label;
    struct qemu_plan plan = {label->ram_bytes, label->shape.cpus, machine.base_fd,
                             initramfs_fd,     far_link_fd,       far_files_fd};
    bool boots = initramfs_fd >= 0;
    if (qemu_start(&plan, err) < 0 ||
        files_start(boots ? VM_ROOT_BLANK : VM_ROOT_FILES, files_fd, machine.base_fd,
                    boots ? NULL : &label->files, err) < 0)
        return -1;
    return qemu_greet(here->qemu, sizeof(here->qemu), err) < 0 ? qemu_explain(err) : 0;
}

static int save(int image_fd, uint64_t boot_digest, struct err *err)
{
    struct image_label label = machine.label;
    label.boot_digest = boot_digest;
    label.devices.offset = label.ram_bytes;
    if (guest_order(LINK_HOLD, NULL, &label.jobs_bytes, err) < 0 || qemu_run(false, err) < 0 ||
        qemu_save_devices(image_fd, &label.devices, err) < 0 ||
        ram_save(qemu_pid(), machine.base_fd, label.ram_bytes, image_fd, err) < 0)
        return -1;
    label.files.offset = label.devices.offset + label.devices.length;
    return files_save(image_fd, &label.files, err) ?: image_write_label(image_fd, &label, err);
}

int machine_save(int image_fd, struct err *err)
{
    return save(image_fd, 0, err);
}

/* A guest that has missed its turn finds this order after the hold. */
void machine_go_on(void)
{
    OWNED_BUF fields = {0};
    struct err ignored;
    if (qemu_run(true, &ignored) < 0) {
        guest_disconnect();
        return;
    }
    link_uncork(false);
    wire_put_u64(&fields, (uint64_t)clock_read_us(CLOCK_REALTIME));
    guest_order(LINK_GO_ON, &fields, NULL, &ignored);
}

static int boot(const struct vm_shape *shape, int image_fd, struct err *err)
{
    struct image_label *label = &machine.label;
    OWNED_FD initramfs_fd = -1;
    uint64_t digest;
    *label = (struct image_label){.shape = *shape, .ram_bytes = vm_shape_ram_bytes(shape)};
    machine.base_fd = memfd_create("ram", MFD_CLOEXEC);
    if (machine.base_fd < 0 || ftruncate(machine.base_fd, (off_t)label->ram_bytes) < 0)
        return err_from_errno(err, "create the VM's memory");

    if (image_find_origin(qemu_has_kvm(), &label->origin, err) < 0 ||
        initramfs_digest(&digest, err) < 0 || initramfs_make(&initramfs_fd, err) < 0 ||
        start_processes(initramfs_fd, &label->origin, err) < 0)
        return -1;
    if (qemu_run(true, err) < 0 || guest_await_hello(err) < 0) {
        err_set(err, ERR_UNAVAILABLE, "The guest's kernel %s didn't boot.", label->origin.kernel);
        return qemu_explain(err);
    }
    return save(image_fd, digest, err);
}

int machine_boot(const struct vm_shape *shape, int image_fd, struct err *err)
{
    int result = boot(shape, image_fd, err);
    become_idle();
    return result;
}

static int check_shape(const struct vm_limits *limits, struct err *err)
{
    const struct vm_shape *shape = &machine.label.shape;
    if (vm_shape_fits(shape, limits))
        return 0;
    return err_set(err, ERR_CONFLICT,
                   "The VM was booted with memory_mb %" PRIu64 " and cpus %u, and can't grow "
                   "beyond that while it keeps its processes.",
                   shape->memory_mb, shape->cpus);
}

/* The guest's kernel would kill something to make them fit. */
static int check_use(const struct vm_limits *limits, struct err *err)
{
    if (machine.label.jobs_bytes <= limits->memory_mb * MIB)
        return 0;
    return err_set(err, ERR_CONFLICT,
                   "Its processes use %" PRIu64 " MB, which is more than memory_mb %" PRIu64 ".",
                   machine.label.jobs_bytes / MIB, limits->memory_mb);
}

static int check_boot(struct err *err)
{
    uint64_t digest;
    if (machine.label.boot_digest == 0)
        return 0;
    if (initramfs_digest(&digest, err) < 0)
        return -1;
    return digest == machine.label.boot_digest
               ? 0
               : err_set(err, ERR_CONFLICT, "It was booted by another Paddock, or kernel.");
}

static int wake(const char *name, const struct vm_limits *limits, struct err *err)
{
    OWNED_BUF fields = {0};
    uint8_t entropy[GUEST_ENTROPY_BYTES];
    id_random_bytes(entropy, sizeof(entropy));
    wire_put_u64(&fields, (uint64_t)clock_read_us(CLOCK_REALTIME));
    wire_put_string(&fields, name);
    wire_put_bytes(&fields, span_of(entropy, sizeof(entropy)));
    vm_limits_put(&fields, limits);
    /* The first order is slow to arrive, since none of the guest's pages is mapped yet. */
    return guest_order(LINK_WAKE, &fields, NULL, err) ?: guest_keep_time(err);
}

static int load(const char *name, const struct vm_limits *limits, int image_fd, struct err *err)
{
    struct image_label *label = &machine.label;
    struct image_origin here;
    machine.base_fd = fcntl(image_fd, F_DUPFD_CLOEXEC, 0);
    if (machine.base_fd < 0)
        return err_from_errno(err, "keep the VM's image");
    if (image_read_label(image_fd, label, err) < 0 ||
        image_find_origin(qemu_has_kvm(), &here, err) < 0 ||
        image_check_origin(&label->origin, &here, err) < 0 || check_shape(limits, err) < 0 ||
        check_use(limits, err) < 0 || check_boot(err) < 0)
        return -1;

    /* qemu tells its version only once it runs. */
    if (start_processes(-1, &here, err) < 0 || image_check_origin(&label->origin, &here, err) < 0 ||
        qemu_load_devices(image_fd, &label->devices, err) < 0)
        return -1;
    return wake(name, limits, err) < 0 ? qemu_explain(err) : 0;
}

int machine_load(const char *name, const struct vm_limits *limits, int image_fd, struct err *err)
{
    machine.has_guest = load(name, limits, image_fd, err) == 0;
    if (!machine.has_guest)
        become_idle();
    return machine.has_guest ? 0 : -1;
}

int machine_limit(const struct vm_limits *limits, struct err *err)
{
    OWNED_BUF fields = {0};
    vm_limits_put(&fields, limits);
    return check_shape(limits, err) ?: guest_order(LINK_LIMIT, &fields, NULL, err);
}
