#include "runtime/launcher/service.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/base/retry.h"

/* One that lives shorter than this is crashing, and each next one waits twice as long. */
#define HEALTHY_MS 1000
#define DELAY_MIN_MS 10
#define DELAY_MAX_MS 2000

static void put_off(struct service *service)
{
    int64_t now_ms = clock_monotonic_ms();
    bool crashing = now_ms - service->started_ms < HEALTHY_MS;
    service->delay_ms = crashing ? retry_next_ms(service->delay_ms, DELAY_MIN_MS, DELAY_MAX_MS) : 0;
    service->due_ms = now_ms + service->delay_ms;
    service->pid = 0;
}

int64_t service_tend(struct service *service, const int *fds, size_t fd_count)
{
    if (service->pid > 0)
        return INT64_MAX;
    if (clock_monotonic_ms() < service->due_ms)
        return service->due_ms;

    service->started_ms = clock_monotonic_ms();
    service->pid = program_start(&service->program, fds, fd_count);
    if (service->pid > 0)
        return INT64_MAX;
    log_line("start %s: %s", service->title, strerror(errno));
    put_off(service);
    return service->due_ms;
}

int service_reap(struct service *service, pid_t pid, int wait_status)
{
    if (pid != service->pid)
        return 0;
    put_off(service);
    if (program_exited_with(wait_status, PROGRAM_EXIT_CANT_START))
        return -1;
    log_line("%s ended (wait status %#x); starting it again", service->title, wait_status);
    return 0;
}

void service_stop(struct service *service)
{
    if (service->pid > 0 && kill(service->pid, SIGKILL) == 0)
        waitpid(service->pid, NULL, 0);
    service->pid = 0;
}
