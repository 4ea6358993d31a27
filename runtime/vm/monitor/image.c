#include "runtime/vm/monitor/image.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/vm/kernel.h"
#include "runtime/vm/monitor/cpu.h"
#include "runtime/vm/start.h"

#define END_BYTES (sizeof(uint32_t) + sizeof(IMAGE_MAGIC))
#define LABEL_MAX (4 * KIB)

#define damaged(err) err_set(err, ERR_CONFLICT, "Its saved memory is damaged.")

int image_write_label(int fd, const struct image_label *label, struct err *err)
{
    OWNED_BUF out = {0};
    wire_put_u32(&out, IMAGE_VERSION);
    wire_put_string(&out, label->origin.qemu);
    wire_put_string(&out, label->origin.kernel);
    wire_put_string(&out, label->origin.cpu);
    vm_shape_put(&out, &label->shape);
    wire_put_u64(&out, label->ram_bytes);
    wire_put_u64(&out, label->jobs_bytes);
    wire_put_u64(&out, label->boot_digest);
    wire_put_u64(&out, label->devices.length);
    wire_put_u64(&out, label->files.length);
    wire_put_u32(&out, (uint32_t)out.length);
    buf_append(&out, IMAGE_MAGIC, sizeof(IMAGE_MAGIC));
    if (out.failed)
        return err_no_memory(err);
    if (lseek(fd, (off_t)(label->files.offset + label->files.length), SEEK_SET) < 0 ||
        fd_write_all(fd, buf_span(&out)) < 0)
        return err_from_errno(err, "write the VM's memory");
    return 0;
}

static void get_name(struct wire *wire, char out[IMAGE_NAME_MAX])
{
    snprintf(out, IMAGE_NAME_MAX, "%s", wire_get_string(wire));
}

static int parse_label(struct span bytes, uint64_t room, struct image_label *label, struct err *err)
{
    struct wire wire = wire_of(bytes);
    uint32_t version = wire_get_u32(&wire);
    if (version > IMAGE_VERSION)
        return err_set(err, ERR_CONFLICT, "Its memory was saved by a newer Paddock (format %u).",
                       version);
    get_name(&wire, label->origin.qemu);
    get_name(&wire, label->origin.kernel);
    get_name(&wire, label->origin.cpu);
    label->shape = vm_shape_get(&wire);
    label->ram_bytes = wire_get_u64(&wire);
    label->jobs_bytes = wire_get_u64(&wire);
    label->boot_digest = wire_get_u64(&wire);
    label->devices = (struct extent){label->ram_bytes, wire_get_u64(&wire)};
    label->files = (struct extent){label->ram_bytes + label->devices.length, wire_get_u64(&wire)};
    if (!wire_ok(&wire) || label->ram_bytes == 0 || label->ram_bytes % (2 * MIB) != 0 ||
        label->ram_bytes > room || label->devices.length > room - label->ram_bytes ||
        label->files.length != room - label->files.offset)
        return damaged(err);
    return 0;
}

int image_read_label(int fd, struct image_label *out_label, struct err *err)
{
    uint8_t tail[LABEL_MAX];
    struct stat info;
    if (fstat(fd, &info) < 0)
        return err_from_errno(err, "look at the VM's image");
    if (info.st_size < (off_t)sizeof(tail))
        return damaged(err);
    if (pread(fd, tail, sizeof(tail), info.st_size - (off_t)sizeof(tail)) != sizeof(tail))
        return err_from_errno(err, "read the VM's image");

    size_t end_at = sizeof(tail) - END_BYTES;
    struct wire end = wire_of(span_of(tail + end_at, END_BYTES));
    size_t length = wire_get_u32(&end);
    if (!span_equal(end.rest, span_of(IMAGE_MAGIC, sizeof(IMAGE_MAGIC))) || length > end_at)
        return damaged(err);
    return parse_label(span_of(tail + end_at - length, length),
                       (uint64_t)info.st_size - END_BYTES - length, out_label, err);
}

int image_find_origin(bool has_kvm, struct image_origin *out_origin, struct err *err)
{
    OWNED_BUF text = {0};
    if (file_read_at(AT_FDCWD, VM_ROOT_KERNEL "/" VM_KERNEL_RELEASE, KIB, &text, err) < 0)
        return -1;
    char *rest = (char *)text.data;
    const char *format = strsep(&rest, "\n");
    const char *release = strsep(&rest, "\n");
    uint64_t version;
    if (!release || text_parse_u64(format, &version) < 0 || version != VM_KERNEL_FORMAT)
        return err_set(err, ERR_UNSUPPORTED,
                       "The kernel for VMs is damaged, or another Paddock's. The operator can run: "
                       "paddock setup --vm");

    *out_origin = (struct image_origin){0};
    snprintf(out_origin->kernel, IMAGE_NAME_MAX, "%s", release);
    cpu_describe(has_kvm, out_origin->cpu, IMAGE_NAME_MAX);
    return 0;
}

int image_check_origin(const struct image_origin *saved, const struct image_origin *here,
                       struct err *err)
{
    const char *const parts[][3] = {{"kernel", saved->kernel, here->kernel},
                                    {"CPU", saved->cpu, here->cpu},
                                    {"qemu", saved->qemu, here->qemu}};
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++)
        if (parts[i][2][0] != '\0' && strcmp(parts[i][1], parts[i][2]) != 0)
            return err_set(err, ERR_CONFLICT,
                           "Its memory was saved with the %s \"%s\", and this host has \"%s\".",
                           parts[i][0], parts[i][1], parts[i][2]);
    return 0;
}
