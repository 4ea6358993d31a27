#include "runtime/init/status.h"

#include <sys/resource.h>
#include <unistd.h>

#include "runtime/init/jobs.h"
#include "runtime/init/processes.h"
#include "runtime/pid1/ports.h"

#define US_PER_SECOND 1000000

static uint64_t us_of(struct timeval time)
{
    return (uint64_t)time.tv_sec * US_PER_SECOND + (uint64_t)time.tv_usec;
}

/* A dead process's time moves to whoever reaps it: another process, a keeper, or at last init. */
static int measure_processes(struct init_status *status, struct err *err)
{
    CLEANUP(process_table_free) struct process_table table;
    if (process_table_read(&table) < 0)
        return err_from_errno(err, "list the sandbox's processes");

    uint64_t ticks = 0;
    bool has_any = table.is_partial;
    for (size_t i = 0; i < table.count; i++) {
        const struct process *process = &table.items[i];
        ticks += process->reaped_ticks;
        if (process->parent == 1 && keepers_have(process->pid))
            continue;
        has_any = true;
        ticks += process->own_ticks;
        status->processes += !process->dead;
        status->resident_bytes += process->resident_pages * (uint64_t)getpagesize();
    }
    /* One that has ended since the listing may have forked first, and the daemon relies on a 0. */
    status->processes = MAX(status->processes, (uint32_t)has_any);

    struct rusage reaped = {0};
    getrusage(RUSAGE_CHILDREN, &reaped);
    uint64_t cpu_us = ticks * US_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK) +
                      us_of(reaped.ru_utime) + us_of(reaped.ru_stime);

    /* The table misses time that is on the move, which must not show as a fall and then a rise. */
    static uint64_t highest_cpu_us;
    highest_cpu_us = MAX(highest_cpu_us, cpu_us);
    status->cpu_us = highest_cpu_us;
    return 0;
}

static void list_jobs(struct init_status *status, bool running)
{
    const struct list *all = jobs_all();
    for (const struct list *link = all->previous;
         link != all && status->job_count < INIT_STATUS_JOBS_MAX; link = link->previous) {
        const struct job *job = CONTAINER_OF(link, struct job, link);
        if (job->kind != INIT_JOB_COMMAND || job->number == 0 || job->released ||
            job_is_running(job) != running)
            continue;
        status->jobs[status->job_count++] = (struct init_job_summary){
            .job = job->number,
            .state = (uint8_t)job->state,
            .exit_code = running ? 0 : job->exit_code,
            .duration_us = job_duration_us(job),
            .command = job->summary,
        };
    }
}

int status_read(bool with_lists, struct init_status *out_status, struct err *err)
{
    *out_status = (struct init_status){0};
    list_for_each(struct job, job, jobs_all(), link)
        out_status->running_jobs +=
            job->kind == INIT_JOB_COMMAND && !job->is_resident && job_is_running(job);
    if (measure_processes(out_status, err) < 0)
        return -1;
    if (!with_lists)
        return 0;

    list_jobs(out_status, true);
    list_jobs(out_status, false);
    if (out_status->processes > 0)
        ports_list(out_status->ports, &out_status->port_count, INIT_STATUS_PORTS_MAX);
    return 0;
}
