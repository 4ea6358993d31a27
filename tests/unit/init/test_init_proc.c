/* Reading /proc: processes, their trees, and listening ports. */
#include "runtime/init/processes.h"
#include "runtime/init/protocol.h"
#include "runtime/pid1/ports.h"
#include "tests/unit/unit.h"

#define STAT_TAIL " 34 56 78 0 -1 4194304 100 0 0 0 5 6 7 8 20 0 "

static void test_a_name_cannot_pose_as_fields(UNUSED void **state)
{
    struct process process;
    assert_int_equal(process_parse("12 (a) Z 1 1\n) S" STAT_TAIL "1 0 99 4096 250 9\n", &process),
                     0);
    assert_int_equal(process.pid, 12);
    assert_int_equal(process.parent, 34);
    assert_int_equal(process.group, 56);
    assert_int_equal(process.session, 78);
    assert_int_equal(process.own_ticks, 11);
    assert_int_equal(process.reaped_ticks, 15);
    assert_int_equal(process.resident_pages, 250);
    assert_false(process.dead);

    assert_int_equal(process_parse("12 (cut) S 34 56", &process), -1);
    assert_int_equal(process_parse("12 (cut)", &process), -1);
}

static void test_a_zombie_with_threads_is_alive(UNUSED void **state)
{
    struct process process;
    assert_int_equal(process_parse("12 (a) Z" STAT_TAIL "1 0 99 0 0\n", &process), 0);
    assert_true(process.dead);
    assert_int_equal(process_parse("12 (a) Z" STAT_TAIL "3 0 99 0 0\n", &process), 0);
    assert_false(process.dead);
}

static void assert_tree(struct process_tree tree, const char *members, uint32_t alive)
{
    struct process items[] = {
        {.pid = 2, .parent = 1, .session = 1}, /* a keeper */
        {.pid = 3, .parent = 8, .session = 3}, /* pids have wrapped, and it called setsid */
        {.pid = 4, .parent = 1, .session = 1}, /* another keeper */
        {.pid = 5, .parent = 4, .session = 5}, /* its job */
        {.pid = 6, .parent = 1, .session = 6}, /* a job whose keeper was killed */
        {.pid = 7, .parent = 6, .session = 7}, /* its child */
        {.pid = 8, .parent = 2, .session = 8}, /* the first keeper's job */
        {.pid = 9, .parent = 3, .session = 3, .dead = true},
    };
    struct process_table table = {.items = items, .count = ARRAY_LENGTH(items)};
    assert_int_equal(process_table_mark(&table, tree), alive);
    for (size_t i = 0; i < table.count; i++)
        assert_int_equal(items[i].in_tree, strchr(members, '0' + items[i].pid) != NULL);
}

static void test_a_tree_is_one_job_and_no_keeper(UNUSED void **state)
{
    assert_tree((struct process_tree){.keeper = 2}, "389", 2);
    assert_tree((struct process_tree){.session = 6}, "67", 2);
    assert_tree((struct process_tree){.session = 5}, "", 0);
    assert_tree((struct process_tree){0}, "", 0);
}

static void add_ports(struct buf *text, struct init_status *status)
{
    FILE *table = fmemopen(text->data, text->length, "r");
    ports_add_listening(table, status->ports, &status->port_count, INIT_STATUS_PORTS_MAX);
    fclose(table);
}

static void test_listening_ports_are_sorted_and_distinct(UNUSED void **state)
{
    OWNED_BUF text = {0};
    buf_append_string(&text, "  sl  local_address rem_address   st tx_queue\n"
                             "   0: 0100007F:1F90 00000000:0000 0A 00000000:00000000\n"
                             "   1: 00000000000000000000000001000000:0016 "
                             "00000000000000000000000000000000:0000 0A 00000000:00000000\n"
                             "   2: 00000000:1F90 00000000:0000 0A 00000000:00000000\n"
                             "   3: 0100007F:9C40 0100007F:1F90 01 00000000:00000000\n");
    struct init_status status = {0};
    add_ports(&text, &status);
    assert_int_equal(status.port_count, 2);
    assert_int_equal(status.ports[0], 22);
    assert_int_equal(status.ports[1], 8080);
}

static void test_the_gateways_listeners_are_left_out(UNUSED void **state)
{
    OWNED_BUF text = {0};
    buf_append_string(&text, "   0: 010012C6:0004 00000000:0000 0A 00000000:00000000\n"
                             "   1: 646170FD00006B6400000000010012C6:0004 "
                             "00000000000000000000000000000000:0000 0A 00000000:00000000\n"
                             "   2: 020012C6:0050 00000000:0000 0A 00000000:00000000\n");
    struct init_status status = {0};
    add_ports(&text, &status);
    assert_int_equal(status.port_count, 1);
    assert_int_equal(status.ports[0], 80);
}

static void test_of_too_many_ports_the_lowest_stay(UNUSED void **state)
{
    OWNED_BUF text = {0};
    for (unsigned i = 0; i < 200; i++)
        buf_printf(&text, "%4u: 00000000:%04X 00000000:0000 0A\n", i, 1 + i * 77 % 200);
    struct init_status status = {0};
    add_ports(&text, &status);
    assert_int_equal(status.port_count, INIT_STATUS_PORTS_MAX);
    for (unsigned i = 0; i < INIT_STATUS_PORTS_MAX; i++)
        assert_int_equal(status.ports[i], i + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_name_cannot_pose_as_fields),
        cmocka_unit_test(test_a_zombie_with_threads_is_alive),
        cmocka_unit_test(test_a_tree_is_one_job_and_no_keeper),
        cmocka_unit_test(test_listening_ports_are_sorted_and_distinct),
        cmocka_unit_test(test_the_gateways_listeners_are_left_out),
        cmocka_unit_test(test_of_too_many_ports_the_lowest_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
