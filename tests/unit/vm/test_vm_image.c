/* Memory images: their label, and the RAM as a process has changed it. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/vm/monitor/image.h"
#include "tests/unit/unit.h"

#define RAM_BYTES (64 * MIB)

static const struct image_label sample = {
    .origin = {"7.2.0 (one)", "6.1.0-1", "Some CPU under emulation"},
    .shape = {512, 2},
    .ram_bytes = RAM_BYTES,
    .boot_digest = 7,
    .devices = {RAM_BYTES, 100},
    .files = {RAM_BYTES + 100, 30},
};

static int make_image(void)
{
    struct err err;
    int fd = memfd_create("image", MFD_CLOEXEC);
    assert_ok(image_write_label(fd, &sample, &err), err);
    return fd;
}

static void test_a_label_comes_back(UNUSED void **state)
{
    OWNED_FD fd = make_image();
    struct image_label label;
    struct err err;
    assert_ok(image_read_label(fd, &label, &err), err);
    assert_ok(image_check_origin(&label.origin, &sample.origin, &err), err);
    assert_int_equal(label.shape.memory_mb, 512);
    assert_int_equal(label.shape.cpus, 2);
    assert_int_equal(label.boot_digest, 7);
    assert_memory_equal(&label.devices, &sample.devices, sizeof(label.devices));
    assert_memory_equal(&label.files, &sample.files, sizeof(label.files));
}

static void expect_refusal(int fd, const char *words)
{
    struct image_label label;
    struct err err;
    assert_int_equal(image_read_label(fd, &label, &err), -1);
    assert_int_equal(err.code, ERR_CONFLICT);
    assert_contains(err.message, words);
}

static void test_a_cut_image_is_damaged(UNUSED void **state)
{
    OWNED_FD fd = make_image();
    off_t lengths[] = {lseek(fd, 0, SEEK_END) - 1, RAM_BYTES, 10, 0};
    for (size_t i = 0; i < ARRAY_LENGTH(lengths); i++) {
        assert_int_equal(ftruncate(fd, lengths[i]), 0);
        expect_refusal(fd, "damaged");
    }
}

static void test_a_later_format_is_refused(UNUSED void **state)
{
    OWNED_FD fd = make_image();
    off_t version_at = (off_t)(sample.files.offset + sample.files.length);
    assert_int_equal(pwrite(fd, (uint8_t[]){0, 0, 0, IMAGE_VERSION + 1}, 4, version_at), 4);
    expect_refusal(fd, "newer Paddock");
}

static void test_another_qemu_kernel_or_cpu_is_named(UNUSED void **state)
{
    static const struct {
        size_t offset;
        const char *words;
    } cases[] = {
        {offsetof(struct image_origin, qemu), "the qemu \"7.2.0 (one)\""},
        {offsetof(struct image_origin, kernel), "the kernel \"6.1.0-1\""},
        {offsetof(struct image_origin, cpu), "the CPU \"Some CPU under emulation\""},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct image_origin here = sample.origin;
        struct err err;
        snprintf((char *)&here + cases[i].offset, IMAGE_NAME_MAX, "another");
        assert_int_equal(image_check_origin(&sample.origin, &here, &err), -1);
        assert_int_equal(err.code, ERR_CONFLICT);
        assert_contains(err.message, cases[i].words);
        assert_contains(err.message, "this host has \"another\"");
    }
}

static void test_the_ram_is_saved_whole_and_sparse(UNUSED void **state)
{
    OWNED_FD base_fd = memfd_create("base", MFD_CLOEXEC);
    OWNED_FD image_fd = memfd_create("image", MFD_CLOEXEC);
    assert_int_equal(ftruncate(base_fd, RAM_BYTES), 0);
    assert_int_equal(ftruncate(image_fd, RAM_BYTES), 0);
    const off_t in_base[] = {0, 70000, 2 * MIB - 2, 9 * MIB, 40 * MIB, RAM_BYTES - 4};
    for (size_t i = 0; i < ARRAY_LENGTH(in_base); i++)
        assert_int_equal(pwrite(base_fd, "base", 4, in_base[i]), 4);

    uint8_t *ram = mmap(NULL, RAM_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE, base_fd, 0);
    ram[70001] = 'X';
    memset(ram + 9 * MIB, 0, 4);
    memset(ram + 20 * MIB - 1, 'n', 2 * MIB + 2);

    struct err err;
    struct stat info;
    assert_ok(ram_save(getpid(), base_fd, RAM_BYTES, image_fd, &err), err);
    assert_int_equal(fstat(image_fd, &info), 0);
    assert_in_range(info.st_blocks * S_BLKSIZE, 2 * MIB, RAM_BYTES / 4);
    uint8_t *saved = mmap(NULL, RAM_BYTES, PROT_READ, MAP_PRIVATE, image_fd, 0);
    assert_int_equal(memcmp(saved, ram, RAM_BYTES), 0);
    munmap(saved, RAM_BYTES);
    munmap(ram, RAM_BYTES);
}

static void test_a_shape_has_at_most_64_cpus(void **state UNUSED)
{
    assert_int_equal(vm_shape_for(&(struct vm_limits){.millicpus = 63000}).cpus, 63);
    assert_int_equal(vm_shape_for(&(struct vm_limits){.millicpus = 63001}).cpus, 64);
    assert_int_equal(vm_shape_for(&(struct vm_limits){.millicpus = 65000}).cpus, 64);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_label_comes_back),
        cmocka_unit_test(test_a_cut_image_is_damaged),
        cmocka_unit_test(test_a_later_format_is_refused),
        cmocka_unit_test(test_another_qemu_kernel_or_cpu_is_named),
        cmocka_unit_test(test_the_ram_is_saved_whole_and_sparse),
        cmocka_unit_test(test_a_shape_has_at_most_64_cpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
