#include "runtime/init/job.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/init/channels.h"
#include "runtime/init/processes.h"

#define SIGNAL_EXIT_BASE 128
#define SWEEP_FIRST_DELAY_MS 8
#define SWEEP_LAST_DELAY_MS 1024
#define HANG_UP_GRACE_MS 60000
/* Small enough to stay in the spool's memory, so that what a transfer moves touches no disk. */
#define TRANSFER_WINDOW_BYTES (512 * KIB)

static uint64_t count_oom_kills(const struct job *job)
{
    char text[512];
    int fd = job->context->oom_fd;
    ssize_t length = fd < 0 ? 0 : pread(fd, text, sizeof(text) - 1, 0);
    text[MAX(length, 0)] = '\0';

    uint64_t count = 0;
    text_find_u64(text, "oom_kill", &count);
    return count;
}

bool job_is_running(const struct job *job)
{
    return job->state == INIT_JOB_RUNNING;
}

bool job_is_finished(const struct job *job)
{
    return !job_is_running(job) && !job->lease.keeper && !timer_is_running(&job->sweep);
}

uint64_t job_duration_us(const struct job *job)
{
    int64_t until_us = job_is_running(job) ? clock_read_us(CLOCK_MONOTONIC) : job->ended_us;
    return job->is_unrun ? 0 : (uint64_t)(until_us - job->started_us);
}

static enum init_job_state state_after_exit(const struct job *job)
{
    if (job->imposed_state != INIT_JOB_RUNNING)
        return job->imposed_state;
    /* A shell passes its child's death on as an exit code. */
    if (job->saw_oom_kill && job->exit_code == SIGNAL_EXIT_BASE + SIGKILL)
        return INIT_JOB_OUT_OF_MEMORY;
    return job->signal ? INIT_JOB_KILLED : INIT_JOB_EXITED;
}

static void end(struct job *job)
{
    job->ended_us = clock_read_us(CLOCK_MONOTONIC);
    job->saw_oom_kill = job->exit_code != 0 && count_oom_kills(job) > job->oom_kills_before;
    job->state = state_after_exit(job);
    timer_stop(&job->timeout);
    job->timeout_ms = 0;

    input_end(&job->input);
    fd_close(&job->terminal_fd);
    capture_drain(&job->output);
}

/* A job that is being killed ends with its last process, so that its ports are free by then. */
static void settle(struct job *job)
{
    bool gives_up = job->sweep_delay_ms >= SWEEP_LAST_DELAY_MS;
    if (job_is_running(job) && job->exited && (!timer_is_running(&job->sweep) || gives_up))
        end(job);
    if (!job_is_running(job))
        job->context->on_change(job);
}

static void fail(struct job *job, const struct err *err)
{
    /* Without memory for the error, the waiting request finds a job that is released. */
    job->failure = malloc(sizeof(*err));
    if (job->failure)
        *job->failure = *err;
    job->released = true;
    job->exited = true;
}

static void fail_killed(struct job *job)
{
    struct err err;
    if (count_oom_kills(job) > job->oom_kills_before) {
        err_set(&err, ERR_LIMIT,
                "The sandbox has too little free memory to start a command. End a process with "
                "process_kill, or raise memory_mb with sandbox_update.");
    } else {
        err_record_retry(&err, ERR_UNAVAILABLE, 1,
                         "The command was killed before it could start. Try again.");
    }
    fail(job, &err);
}

static void record_exit(struct job *job, int wait_status)
{
    if (job->exited)
        return;
    if (job->number == 0)
        fail_killed(job);
    job->exited = true;
    job->signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    job->exit_code = job->signal ? SIGNAL_EXIT_BASE + job->signal : WEXITSTATUS(wait_status);
}

/* Only a job that runs gets a number, so that users see no gaps. */
static void record_start(struct job *job, pid_t pid)
{
    struct job_context *context = job->context;
    job->pid = pid;
    job->number = job->kind == INIT_JOB_COMMAND ? ++context->last_command
                                                : JOB_FILES_BASE | ++context->last_file_job;
    job_update_clock(job);
}

static void on_report(struct lease *lease, const struct keeper_report *report)
{
    struct job *job = CONTAINER_OF(lease, struct job, lease);
    bool starting = job->number == 0 && !job->exited;
    job->is_unrun |= report->is_unrun && starting;
    if ((report->news == KEEPER_STARTED || report->is_unrun) && starting)
        record_start(job, report->pid);
    if (report->news == KEEPER_FAILED && starting)
        fail(job, &report->err);
    else if (report->news == KEEPER_EXITED)
        record_exit(job, report->wait_status);

    if (report->idle)
        timer_stop(&job->sweep);
    settle(job);
}

static void on_keeper_lost(struct lease *lease)
{
    struct job *job = CONTAINER_OF(lease, struct job, lease);
    job->orphaned = true;

    /* If the first process is not init's child now, its status has died with the keeper. */
    siginfo_t info;
    if (job->pid == 0 || waitid(P_PID, (id_t)job->pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0)
        record_exit(job, W_EXITCODE(0, SIGKILL));
    settle(job);
}

bool job_on_child(struct job *job, pid_t pid, int wait_status)
{
    if (!job->orphaned || job->exited || job->pid != pid)
        return false;
    record_exit(job, wait_status);
    settle(job);
    return true;
}

static struct process_tree tree_of(const struct job *job)
{
    return (struct process_tree){lease_pid(&job->lease), job->orphaned ? job->pid : 0};
}

/* A keeper says when its last child is gone. Without one, an empty sweep has to do. */
static uint32_t sweep(struct job *job)
{
    uint32_t count = process_tree_signal(tree_of(job), SIGKILL);
    if (count > 0 || job->lease.keeper)
        timer_start(&job->sweep, job->sweep_delay_ms);
    return count;
}

static void on_sweep_due(struct timer *timer)
{
    struct job *job = CONTAINER_OF(timer, struct job, sweep);
    job->sweep_delay_ms = MIN(2 * job->sweep_delay_ms, SWEEP_LAST_DELAY_MS);
    sweep(job);
    settle(job);
}

uint32_t job_signal(struct job *job, int signal)
{
    if (signal != SIGKILL)
        return process_tree_signal(tree_of(job), signal);
    job->sweep_delay_ms = SWEEP_FIRST_DELAY_MS;
    return sweep(job);
}

static void on_timeout(struct timer *timer)
{
    struct job *job = CONTAINER_OF(timer, struct job, timeout);
    job->timeout_ms = 0;
    if (!job->exited && job->imposed_state == INIT_JOB_RUNNING)
        job->imposed_state = INIT_JOB_TIMED_OUT;
    job_signal(job, SIGKILL);
}

void job_update_clock(struct job *job)
{
    bool should_run = job->timeout_ms > 0 && job->number > 0 && !job->context->clocks_paused;
    if (should_run == timer_is_running(&job->timeout))
        return;
    if (should_run) {
        timer_start(&job->timeout, job->timeout_ms);
    } else {
        uint64_t remaining_ms = timer_remaining_ms(&job->timeout);
        job->timeout_ms = MAX(remaining_ms, 1);
        timer_stop(&job->timeout);
    }
}

void job_hang_up(struct job *job)
{
    input_end(&job->input);
    capture_close(&job->output);
    if (job_is_running(job)) {
        job->timeout_ms = HANG_UP_GRACE_MS;
        job_update_clock(job);
    }
}

int job_resize(struct job *job, uint32_t rows, uint32_t columns, struct err *err)
{
    if (!job_is_running(job))
        return err_set(err, ERR_CONFLICT, "The command has ended, so it can't be resized.");
    if (job->terminal_fd < 0)
        return err_set(err, ERR_CONFLICT,
                       "The command has no terminal to resize. Start it with tty to give it one.");
    if (channels_resize(job->terminal_fd, rows, columns) < 0)
        return err_from_errno(err, "resize the terminal");
    return 0;
}

/* The command, or its quoted arguments. A server's are bare, since the daemon finds it by them. */
static size_t summarise(const struct init_start *start, char out[INIT_SUMMARY_MAX])
{
    OWNED_BUF words = {0};
    struct init_strings argv = start->argv;
    for (const char *word; words.length < INIT_SUMMARY_MAX && (word = init_strings_next(&argv));) {
        buf_append_string(&words, words.length > 0 ? " " : "");
        if (start->flags & INIT_START_RESIDENT)
            buf_append_string(&words, word);
        else
            text_append_quoted(&words, word);
    }
    struct span text = span_of_string(words.length > 0 ? buf_string(&words) : start->command);
    text = span_slice(text, 0, INIT_SUMMARY_MAX);
    size_t length = text.length - text_cut_tail(text);
    for (size_t i = 0; i < length; i++)
        out[i] = (char)text.data[i];
    return length;
}

static struct job *job_new(struct job_context *context, const struct init_start *start)
{
    char summary[INIT_SUMMARY_MAX];
    size_t length = summarise(start, summary);
    struct job *job = calloc(1, sizeof(*job) + length + 1);
    if (!job)
        return NULL;

    list_init(&job->link);
    job->context = context;
    job->request = start->request;
    job->kind = start->kind;
    job->is_resident = start->flags & INIT_START_RESIDENT;
    job->is_transfer = start->kind == INIT_JOB_FILES && (start->flags & INIT_START_LOSSLESS);
    job->started_us = clock_read_us(CLOCK_MONOTONIC);
    job->lease = (struct lease){.on_report = on_report, .on_lost = on_keeper_lost};
    job->oom_kills_before = count_oom_kills(job);
    job->timeout_ms = start->timeout_ms;
    timer_init(&job->timeout, on_timeout);
    timer_init(&job->sweep, on_sweep_due);
    job->terminal_fd = -1;
    memcpy(job->summary, summary, length);
    return job;
}

static int take_first_input(struct job *job, const struct init_start *start, struct err *err)
{
    const struct init_write write = {.request = start->request,
                                     .close = start->flags & INIT_START_CLOSE_INPUT,
                                     .data = start->input};
    if (job->input.refusal || (write.data.length == 0 && !write.close))
        return 0;

    size_t taken_bytes;
    if (input_write(&job->input, &write, &taken_bytes, err) < 0)
        return -1;
    if (taken_bytes < write.data.length)
        return err_set(err, ERR_LIMIT,
                       "There is no room to queue the command's input. Too much is waiting for "
                       "commands that don't read it, or the host's disk is full.");
    return 0;
}

static int connect_and_lend(struct job *job, const struct init_start *start,
                            struct channels *channels, struct err *err)
{
    struct spool *spool = &job->context->spool;
    bool terminal = start->flags & INIT_START_TTY;
    input_open(&job->input, spool, fd_take(&channels->input_fd), terminal);
    if (capture_open(&job->output, spool, channels->output_fds,
                     start->flags & INIT_START_LOSSLESS) < 0)
        return err_from_errno(err, "watch the command's output");
    if (job->is_transfer) {
        job->input.queue_max = 0;
        job->output.window_bytes = TRANSFER_WINDOW_BYTES;
    }
    if (take_first_input(job, start, err) < 0 ||
        keepers_lend(&job->lease, start, channels->job_fds, err) < 0)
        return -1;

    /* While init holds this end too, a job can close the terminal and open it again. */
    if (terminal)
        job->terminal_fd = fd_take(&channels->job_fds[STDIN_FILENO]);
    return 0;
}

int job_start(struct job_context *context, const struct init_start *start, struct job **out_job,
              struct err *err)
{
    CLEANUP(channels_close) struct channels channels;
    if (channels_open(start, &channels, err) < 0)
        return -1;

    struct job *job = job_new(context, start);
    if (!job)
        return err_no_memory(err);
    if (connect_and_lend(job, start, &channels, err) < 0) {
        job_free(job);
        return -1;
    }
    *out_job = job;
    return 0;
}

void job_free(struct job *job)
{
    list_remove(&job->link);
    input_free(&job->input);
    capture_free(&job->output);
    free(job->failure);
    free(job);
}
