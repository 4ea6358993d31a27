/* One service's life: waiting its turn, starting, becoming ready, ending, and starting again. */
#include "runtime/base/clock.h"
#include "runtime/base/retry.h"
#include "runtime/services/state.h"

#define READY_TIMEOUT_SECONDS 60
/* The wait between two probes is this share of the time so far. */
#define PROBE_SHARE 8
#define PROBE_MIN_MS 5
#define PROBE_MAX_MS 2000
#define PROBE_TIMEOUT_MS 10000
#define BACKOFF_MIN_MS 100
#define BACKOFF_MAX_MS 30000
/* One that has run this long before it ends was not failing to start. */
#define STEADY_MS 10000
/* It has had its chance after this many tries. */
#define TRIES 3
/* Where nothing else tells that it is ready, and it is in doubt, it must last this long. */
#define PROBATION_MS 1000
#define LONG_WAIT_MS (3600 * 1000)
#define PAUSE_POLL_MS 100
#define EXIT_NOT_FOUND 127

static bool is_docker(const struct service *service)
{
    return strcmp(service->name, DOCKER_SERVICE) == 0;
}

static void set_state(struct service *service, enum service_state state, bool settles)
{
    service->state = state;
    service->has_settled |= settles;
    service->is_missing &= state != SERVICE_READY;
    if (state == SERVICE_READY)
        buf_free(&service->trouble);
    fiber_wake_all(&service->all->changed);
}

/* Also waits out a pause, in which nothing may start. Returns whether to go on. */
static bool rest(struct service *service, int64_t duration_ms)
{
    struct services *all = service->all;
    int64_t until_ms = clock_monotonic_ms() + duration_ms;
    while (!all->has_ended && !service->is_due && clock_monotonic_ms() < until_ms)
        fiber_wait(&all->changed, until_ms);
    while (!all->has_ended && all->sandbox->state == SANDBOX_PAUSED)
        fiber_wait(&all->changed, clock_monotonic_ms() + PAUSE_POLL_MS);
    return !all->has_ended;
}

static const struct service *find_awaited(const struct service *service)
{
    const json_t *after = json_object_get(service->definition, "after");
    for (size_t i = 0; i < service->all->count; i++) {
        const struct service *other = &service->all->items[i];
        if (other == service || other->state == SERVICE_READY)
            continue;
        OWNED_JSON *name = json_string(other->name);
        if (is_docker(other) || json_find_element(after, name) >= 0)
            return other;
    }
    return NULL;
}

static void await_turn(struct service *service)
{
    for (const struct service *other;
         !service->all->has_ended && (other = find_awaited(service));) {
        if (other->has_settled && !service->has_settled) {
            buf_printf(&service->trouble, "waits for \"%s\".", other->name);
            set_state(service, SERVICE_WAITING, true);
        }
        fiber_wait(&service->all->changed, FIBER_FOREVER);
    }
    buf_free(&service->trouble);
}

static struct init_start start_of(const struct service *service, const char *command)
{
    return (struct init_start){.kind = INIT_JOB_COMMAND,
                               .flags = INIT_START_CLOSE_INPUT | INIT_START_RESIDENT,
                               .user = json_get_string(service->definition, "user"),
                               .cwd = json_get_string(service->definition, "cwd"),
                               .command = command};
}

static bool listens(const struct job *job, int64_t port)
{
    OWNED_BUF reply = {0};
    struct init_status status;
    struct err ignored;
    if (job_status(job->init, true, &reply, &status, &ignored) < 0)
        return false;
    for (uint32_t i = 0; i < status.port_count; i++)
        if (status.ports[i] == port)
            return true;
    return false;
}

static bool succeeds(const struct service *service, const char *command)
{
    struct init_start start = start_of(service, command);
    struct init_read read = {.flags = INIT_READ_PEEK, .wait_ms = PROBE_TIMEOUT_MS};
    OWNED_JOB job = {0};
    OWNED_BUF reply = {0};
    struct init_output output;
    struct err ignored;
    start.request = request_id_new();
    if (service->all->has_ended ||
        job_start_for_machine(service->all->sandbox, start, &job, &ignored) < 0)
        return false;
    bool is_good = job_read(&job, read, &reply, &output, &ignored) == 0 && job_succeeded(&output);
    job_forget(&job);
    return is_good;
}

static bool is_on_probation(const struct service *service, const json_t *ready, int64_t spent_ms)
{
    return !json_has(ready, "log") && !json_has(ready, "port") && !json_has(ready, "command") &&
           (service->restarts > 0 || service->all->sandbox->doubts_services) &&
           spent_ms < PROBATION_MS;
}

/* What is still missing, or NULL. */
static const char *probe(const struct service *service, const struct job *job, bool has_printed,
                         int64_t spent_ms)
{
    const json_t *ready = json_object_get(service->definition, "ready");
    if (json_get_bool(service->definition, "once"))
        return "it has not exited";
    if (json_has(ready, "log") && !has_printed)
        return "it has not printed what ready.log names";
    if (json_has(ready, "port") && !listens(job, json_get_integer(ready, "port")))
        return "nothing listens on its ready.port";
    if (json_has(ready, "command") && !succeeds(service, json_get_string(ready, "command")))
        return "its ready.command fails";
    return is_on_probation(service, ready, spent_ms) ? "it has only just started" : NULL;
}

/* `missing` is NULL for one that has ended. */
static void note_trouble(struct service *service, const struct job *job, const char *missing,
                         bool has_succeeded)
{
    OWNED_BUF trouble = {0};
    if (missing)
        buf_printf(&trouble, "is not ready: %s. ", missing);
    else if (service->is_missing)
        buf_append_string(&trouble, "can't start. ");
    else if (has_succeeded)
        buf_append_string(&trouble,
                          "has ended. It must stay in the foreground, or have \"once\". ");
    else
        buf_append_string(&trouble, "has ended. ");
    job_describe_end(&trouble, job,
                     is_docker(service) ? "dockerd"
                                        : json_get_string(service->definition, "command"));
    buf_free(&service->trouble);
    service->trouble = trouble;
    trouble = (struct buf){0};
}

/* Returns once the job has ended, and whether it did so with 0. */
static bool watch(struct service *service, const struct job *job)
{
    const json_t *ready = json_object_get(service->definition, "ready");
    double timeout_seconds = json_get_number(ready, "timeout_seconds");
    int64_t timeout_ms =
        (int64_t)(1000 * (timeout_seconds > 0 ? timeout_seconds : READY_TIMEOUT_SECONDS));
    int64_t began_ms = clock_monotonic_ms();
    bool is_late = false;
    struct init_read read = {.flags = INIT_READ_PEEK, .wait_for = json_get_span(ready, "log")};
    for (;;) {
        OWNED_BUF reply = {0};
        struct init_output output;
        struct err err;
        bool has_failed = job_read(job, read, &reply, &output, &err) < 0;
        if (service->all->has_ended ||
            (has_failed && (err.code == ERR_NOT_FOUND || !init_link_is_open(job->init))))
            return false;
        /* That init is busy says nothing about the service. */
        if (has_failed) {
            fiber_sleep(PROBE_MAX_MS);
            continue;
        }
        if (output.state != INIT_JOB_RUNNING) {
            service->is_missing = output.exit_code == EXIT_NOT_FOUND && is_docker(service);
            return job_succeeded(&output);
        }
        if (service->state == SERVICE_READY || !rest(service, 0))
            continue;

        if (output.matched)
            read.wait_for.length = 0;
        const char *missing =
            probe(service, job, read.wait_for.length == 0, clock_monotonic_ms() - began_ms);
        int64_t spent_ms = clock_monotonic_ms() - began_ms;
        read.wait_ms = missing
                           ? (uint32_t)MIN(MAX(spent_ms / PROBE_SHARE, PROBE_MIN_MS), PROBE_MAX_MS)
                           : LONG_WAIT_MS;
        if (!missing) {
            set_state(service, SERVICE_READY, true);
        } else if (spent_ms >= timeout_ms && !is_late) {
            is_late = true;
            service->is_missing = false;
            note_trouble(service, job, missing, false);
            set_state(service, SERVICE_STARTING, true);
        }
    }
}

/* Returns whether it has done its work for good. */
static bool run(struct service *service)
{
    struct init_start start = start_of(service, json_get_string(service->definition, "command"));
    OWNED_JOB job = {0};
    struct err err;
    start.request = job_request_named("service", service->name);
    service->is_due = false;
    set_state(service, SERVICE_STARTING, false);
    if (job_start_for_machine(service->all->sandbox, start, &job, &err) < 0) {
        service->is_missing = false;
        buf_free(&service->trouble);
        buf_printf(&service->trouble, "can't start: %s", err.message);
        return false;
    }

    service->job = job.number;
    bool has_succeeded = watch(service, &job);
    if (has_succeeded && json_get_bool(service->definition, "once"))
        return true;
    /* At a stop, it is still within its time to end by itself. */
    if (service->all->has_ended)
        return false;
    note_trouble(service, &job, NULL, has_succeeded);
    job_forget(&job);
    service->job = 0;
    return false;
}

void service_supervise(struct service *service)
{
    await_turn(service);
    for (int64_t backoff_ms = 0;
         rest(service, service->is_missing ? BACKOFF_MAX_MS : backoff_ms);) {
        int64_t began_ms = clock_monotonic_ms();
        if (run(service)) {
            set_state(service, SERVICE_READY, true);
            return;
        }
        service->restarts += !service->is_missing;
        /* A call that came during this try may follow the one that installed it. */
        set_state(service, SERVICE_FAILED,
                  !service->is_due && (service->is_missing || service->restarts >= TRIES));
        backoff_ms = service->is_missing || clock_monotonic_ms() - began_ms >= STEADY_MS
                         ? BACKOFF_MIN_MS
                         : retry_next_ms(backoff_ms, BACKOFF_MIN_MS, BACKOFF_MAX_MS);
    }
}
