#include <stdio.h>
#include <unistd.h>

#include "runtime/gateway/stand_ins.h"
#include "runtime/network/plan.h"
#include "tests/unit/unit.h"

#define OWNED_TABLE CLEANUP(stand_ins_free) struct stand_ins

static char folder[] = "/tmp/paddock-stand-ins-XXXXXX";

static struct host_name name_of(size_t number)
{
    struct host_name name;
    snprintf(name.text, sizeof(name.text), "n%zu.test", number);
    return name;
}

static struct stand_in *add(struct stand_ins *table, const struct sandbox_id *id, size_t number,
                            uint32_t expected_given_up)
{
    uint32_t given_up;
    struct host_name name = name_of(number);
    struct stand_in *item = stand_ins_add(table, id, &name, &given_up);
    assert_non_null(item);
    assert_int_equal(given_up, expected_given_up);
    return item;
}

static void test_full_table_gives_up_the_longest_idle_and_survives(void **state UNUSED)
{
    struct sandbox_id id = sandbox_id_new();
    OWNED_TABLE table = {0};
    for (size_t i = 0; i < STAND_INS_MAX; i++)
        assert_in_range(add(&table, &id, i, 0)->v4, PLAN_STAND_IN_FIRST, PLAN_STAND_IN_LAST);
    table.items[0]->connections = 1;
    stand_ins_find_address(&table, table.items[1]->v4);
    add(&table, &id, STAND_INS_MAX, table.items[2]->v4);

    OWNED_TABLE loaded = {0};
    stand_ins_load(&loaded, &id);
    assert_int_equal(loaded.count, STAND_INS_MAX);
    for (size_t i = 0; i < table.count; i++)
        assert_string_equal(stand_ins_find_address(&loaded, table.items[i]->v4)->name.text,
                            table.items[i]->name.text);
    struct host_name gone = name_of(2);
    assert_null(stand_ins_find_name(&loaded, &gone));

    for (size_t i = 0; i < table.count; i++)
        table.items[i]->connections = 1;
    assert_null(stand_ins_add(&table, &id, &gone, &(uint32_t){0}));
}

static void test_address_follows_from_the_name(void **state UNUSED)
{
    struct sandbox_id ids[] = {sandbox_id_new(), sandbox_id_new()};
    OWNED_TABLE first = {0};
    OWNED_TABLE second = {0};
    add(&first, &ids[0], 1, 0);
    uint32_t v4 = add(&first, &ids[0], 2, 0)->v4;
    assert_int_equal(add(&second, &ids[1], 2, 0)->v4, v4);

    uint32_t parsed;
    struct address twin = stand_in_twin(v4);
    assert_true(stand_in_parse(&twin, &parsed) && parsed == v4);
    twin.bytes[0] ^= 1;
    assert_false(stand_in_parse(&twin, &parsed));
}

static int set_up(void **state UNUSED)
{
    struct err err;
    return mkdtemp(folder) && chdir(folder) == 0 ? stand_ins_open(&err) : -1;
}

static bool none(const char *sandbox UNUSED, const void *context UNUSED)
{
    return false;
}

static int tear_down(void **state UNUSED)
{
    stand_ins_sweep(none, NULL);
    return rmdir("stand-ins") < 0 ? -1 : rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_full_table_gives_up_the_longest_idle_and_survives),
        cmocka_unit_test(test_address_follows_from_the_name),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
