/* What the workspace job stores, and the changes that it finds. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/init/files/sync/changes.h"
#include "runtime/init/files/sync/put.h"
#include "tests/unit/files/support.h"

/* One job, on the folders "project" and "state". */
struct job {
    struct bases bases;
    struct putter putter;
};

static void job_begin(struct job *job)
{
    struct err err;
    mkdir("project", 0755);
    *job = (struct job){BASES_NONE,
                        {open("project", O_PATH | O_CLOEXEC), &job->bases, .room_bytes = UINT64_MAX,
                         .parent_fd = -1}};
    assert_ok(bases_load(&job->bases, "state", true, &err), err);
}

static void job_end(struct job *job)
{
    struct err err;
    putter_prune(&job->putter);
    assert_ok(bases_save(&job->bases, &err), err);
    close(job->putter.root_fd);
    putter_free(&job->putter);
    bases_free(&job->bases);
}

static void pull(struct job *job, const char *path, enum sync_kind kind, struct span content)
{
    struct err err;
    const struct sync_put put = {path, SYNC_WRITES | SYNC_SETS_BASE, .kind = kind,
                                 .content = content};
    assert_ok(putter_put(&job->putter, &put, NULL, NULL, &err), err);
}

static void assert_changes(struct job *job, const char *expected)
{
    struct err err;
    OWNED_CHANGES changes = {0};
    OWNED_BUF found = {0};
    assert_ok(changes_find(job->putter.root_fd, &job->bases, INT64_MAX, &changes, &err), err);
    for (size_t i = 0; i < changes_count(&changes); i++)
        buf_printf(&found, "%s ", changes_at(&changes, i)->path);
    assert_string_equal(buf_string(&found), expected);
}

static void test_an_edit_that_keeps_size_and_time_is_found(void **state UNUSED)
{
    struct job job;
    struct stat status;
    job_begin(&job);
    pull(&job, "a", SYNC_FILE, BYTES("one"));
    pull(&job, "b", SYNC_FILE, BYTES("one"));
    put_file("project/a", BYTES("two"));
    assert_changes(&job, "a ");

    usleep(20000);
    assert_int_equal(stat("project/b", &status), 0);
    put_file("project/b", BYTES("two"));
    const struct timespec times[] = {status.st_atim, status.st_mtim};
    assert_int_equal(utimensat(AT_FDCWD, "project/b", times, 0), 0);
    assert_changes(&job, "a b ");
    job_end(&job);
}

static void test_only_what_has_no_base_can_be_ignored(void **state UNUSED)
{
    struct job job;
    job_begin(&job);
    pull(&job, ".gitignore", SYNC_FILE, BYTES("out/\n*.log\n"));
    pull(&job, "out/tracked", SYNC_FILE, BYTES("a"));
    pull(&job, "gone/file", SYNC_FILE, BYTES("a"));
    static const char *const written[] = {
        "out/tracked",           "out/built",           "src/a.log", "src/a.c",
        ".git/hooks/pre-commit", ".git/hooks/a.sample", ".git/HEAD", "sub/.GIT/config"};
    for (size_t i = 0; i < ARRAY_LENGTH(written); i++) {
        OWNED_BUF path = {0};
        buf_printf(&path, "project/%s", written[i]);
        put_file(buf_string(&path), BYTES("b"));
    }
    assert_int_equal(rename("project/gone", "elsewhere"), 0);
    assert_int_equal(symlink("../elsewhere", "project/gone"), 0);
    assert_changes(&job, ".git/hooks/pre-commit gone gone/file out/tracked src/a.c ");
    job_end(&job);
}

static void test_a_folder_that_is_refilled_stays_the_same_one(void **state UNUSED)
{
    struct job job;
    struct stat status;
    job_begin(&job);
    pull(&job, "kept/old", SYNC_FILE, BYTES("a"));
    pull(&job, "emptied/deep/old", SYNC_FILE, BYTES("a"));
    OWNED_FD kept_fd = open("project/kept", O_PATH | O_CLOEXEC);
    pull(&job, "kept/old", SYNC_NONE, BYTES(""));
    pull(&job, "emptied/deep/old", SYNC_NONE, BYTES(""));
    pull(&job, "kept/new", SYNC_FILE, BYTES("a"));
    job_end(&job);
    assert_int_equal(count_entries("project"), 1);
    assert_int_equal(fstatat(kept_fd, "new", &status, 0), 0);
}

static void test_texts_that_are_replaced_give_their_room_back(void **state UNUSED)
{
    static char text[SYNC_MERGE_MAX_BYTES];
    struct job job;
    struct err err;
    memset(text, 'x', sizeof(text));
    for (int round = 0; round < 3; round++) {
        job_begin(&job);
        if (round == 0)
            pull(&job, "lasting", SYNC_FILE, BYTES("still here"));
        for (char name[] = "a"; name[0] < 'g'; name[0]++)
            pull(&job, name, SYNC_FILE, span_of(text, sizeof(text) - (size_t)round));
        job_end(&job);
    }
    assert_int_equal(count_entries("state"), 2); /* the table, and the last pack */

    OWNED_BUF kept = {0};
    job_begin(&job);
    const struct base *base = bases_find(&job.bases, "lasting");
    assert_ok(texts_read(&job.bases.texts, base->base_text, &base->entry.base, &kept, &err), err);
    assert_bytes(buf_span(&kept), BYTES("still here"));
    job_end(&job);
}

static void test_a_damaged_table_is_empty_and_a_newer_one_is_refused(void **state UNUSED)
{
    struct job job;
    struct err err;
    OWNED_BUF table = {0};
    job_begin(&job);
    pull(&job, "a", SYNC_FILE, BYTES("a"));
    job_end(&job);
    assert_ok(file_read_at(AT_FDCWD, "state/bases", MIB, &table, &err), err);
    for (size_t length = 0; length <= table.length; length++) {
        put_file("state/bases", span_slice(buf_span(&table), 0, length));
        job_begin(&job);
        assert_changes(&job, length < table.length ? "a " : "");
        job_end(&job);
    }

    CLEANUP(bases_free) struct bases newer = BASES_NONE;
    table.data[sizeof(uint32_t) - 1]++;
    put_file("state/bases", buf_span(&table));
    assert_int_equal(bases_load(&newer, "state", true, &err), -1);
    assert_int_equal(err.code, ERR_UNSUPPORTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_an_edit_that_keeps_size_and_time_is_found),
        scratch_test(test_only_what_has_no_base_can_be_ignored),
        scratch_test(test_a_folder_that_is_refilled_stays_the_same_one),
        scratch_test(test_texts_that_are_replaced_give_their_room_back),
        scratch_test(test_a_damaged_table_is_empty_and_a_newer_one_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
