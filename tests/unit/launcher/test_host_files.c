#include "runtime/launcher/host_files.h"
#include "tests/unit/unit.h"

static void test_a_mounts_root_is_spelled_as_the_cgroup_is(void **state UNUSED)
{
    char mounts[] = "29 20 0:26 / /sys/fs/cgroup rw - cgroup2 none rw\n"
                    "30 29 0:26 /machine-a\\134x2db\\040c /sys/fs/cgroup rw - cgroup2 none rw\n"
                    "31 20 0:27 /other /sys/fs/cgroup2 rw - cgroup2 none rw\n";
    char cgroups[] = "4:cpu,cpuacct:/v1\n0::/machine-a\\x2db c\n";
    assert_string_equal(host_mount_root(mounts, "/sys/fs/cgroup"), host_own_cgroup(cgroups, ""));
}

static void test_a_range_ends_before_the_last_id(void **state UNUSED)
{
    char ranges[] = "other:1:1\n1000:4294967290:65536\n";
    struct id_span span;
    assert_true(host_subordinates(ranges, "user", 1000, &span));
    assert_int_equal(span.count, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_mounts_root_is_spelled_as_the_cgroup_is),
        cmocka_unit_test(test_a_range_ends_before_the_last_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
