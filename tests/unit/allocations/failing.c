#include "tests/unit/allocations/failing.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"

static bool is_counting;
static size_t made;
static size_t doomed; /* counts from 1 */

static bool next_fails(void)
{
    if (!is_counting || ++made != doomed)
        return false;
    errno = ENOMEM;
    return true;
}

/* The linker's --wrap gives these their names. */
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)
#define WRAP(name, parameters, arguments)                     \
    void *__real_##name parameters;                           \
    void *__wrap_##name parameters;                           \
    void *__wrap_##name parameters                            \
    {                                                         \
        return next_fails() ? NULL : __real_##name arguments; \
    }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t size), (old, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(strdup, (const char *text), (text))
WRAP(strndup, (const char *text, size_t length), (text, length))
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)

void failing_suspend(void)
{
    is_counting = false;
}

void failing_resume(void)
{
    is_counting = true;
}

int failing_describe(struct buf *out, const json_t *value)
{
    failing_suspend();
    json_append(out, value);
    return 0;
}

static int run(failing_job *job, size_t nth, struct buf *out, struct err *err)
{
    made = 0;
    doomed = nth;
    failing_resume();
    int result = job(out, err);
    failing_suspend();
    return result == 0 && out->failed ? err_no_memory(err) : result;
}

/* In the child. What it says on stderr is the verdict. */
static void attempt(failing_job *job, size_t nth, struct span whole)
{
    OWNED_BUF out = {0};
    struct err err = {0};
    if (run(job, nth, &out, &err) == 0) {
        if (!span_equal(buf_span(&out), whole))
            dprintf(STDERR_FILENO, "it succeeded with %s", buf_string(&out));
    } else if (!strcasestr(err.message, "memory")) {
        dprintf(STDERR_FILENO, "it failed with \"%s\"", err.message);
    }
}

static bool survives(failing_job *job, size_t nth, struct span whole)
{
    OWNED_FD said_fd = memfd_create("said", MFD_CLOEXEC);
    assert_true(said_fd >= 0);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        /* Or cmocka would go on to the next test in here. */
        setenv("CMOCKA_TEST_ABORT", "1", true);
        signal(SIGSEGV, SIG_DFL);
        dup2(said_fd, STDERR_FILENO);
        attempt(job, nth, whole);
        exit(EXIT_SUCCESS);
    }

    int status;
    OWNED_BUF said = {0};
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(lseek(said_fd, 0, SEEK_SET) == 0 && fd_read_all(said_fd, MIB, &said) == 0);
    bool gave_up = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE &&
                   strstr(buf_string(&said), ": Out of memory");
    if (gave_up || (status == 0 && said.length == 0))
        return true;
    print_error("Without allocation %zu (wait status %#x): %.900s\n", nth, (unsigned)status,
                buf_string(&said));
    return false;
}

void failing_check(failing_job *job, const char *expected)
{
    OWNED_BUF whole = {0};
    struct err err;
    /* Twice, since the first run may fill caches. */
    for (int i = 0; i < 2; i++) {
        buf_free(&whole);
        assert_ok(run(job, 0, &whole, &err), err);
    }
    assert_contains(buf_string(&whole), expected);

    size_t count = made;
    size_t faults = 0;
    assert_true(count > 0);
    for (size_t nth = 1; nth <= count; nth++)
        faults += !survives(job, nth, buf_span(&whole));
    print_message("%zu allocations\n", count);
    assert_int_equal(faults, 0);
}
