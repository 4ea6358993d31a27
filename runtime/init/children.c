#include "runtime/init/children.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/init/jobs.h"

static struct {
    struct watch signals;
    bool ending;
    struct timer grace;
} children;

/* Any process may signal init, so which signal came means nothing. */
static void on_signal(struct watch *watch)
{
    struct signalfd_siginfo signals[8];
    if (read(watch->fd, signals, sizeof(signals)) < 0)
        return;

    /* A dead keeper comes before the children that it leaves, as it has been ours for longer. */
    int wait_status;
    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG | WUNTRACED | __WALL)) > 0;)
        if (!keepers_on_child(pid, wait_status))
            jobs_on_child(pid, wait_status);
}

/* From PID 1, this reaches the whole namespace at once: no fork gets past it. */
static void kill_all(UNUSED struct timer *timer)
{
    kill(-1, SIGKILL);
}

int children_watch(struct err *err)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);

    timer_init(&children.grace, kill_all);
    children.signals = watch_of(signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC), on_signal);
    if (children.signals.fd < 0 || watch_set(&children.signals, EPOLLIN) < 0)
        return err_from_errno(err, "watch for signals");
    return 0;
}

void children_end_all(const struct init_end_all *end_all)
{
    list_for_each(struct job, job, jobs_all(), link)
        if (!job->exited && job->imposed_state == INIT_JOB_RUNNING)
            job->imposed_state = end_all->state;

    /* A process that is stopped can't act on SIGTERM. */
    if (!children.ending && end_all->grace_ms > 0) {
        kill(-1, SIGTERM);
        kill(-1, SIGCONT);
    }
    if (!children.ending || end_all->grace_ms < timer_remaining_ms(&children.grace))
        timer_start(&children.grace, end_all->grace_ms);
    children.ending = true;
}

bool children_are_ending(void)
{
    if (!children.ending)
        return false;

    keepers_dismiss_idle();
    siginfo_t info;
    children.ending = waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
    if (!children.ending)
        timer_stop(&children.grace);
    return children.ending;
}
