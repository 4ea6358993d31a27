#include "integrations/cli/workspace/sidecar.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "integrations/cli/print.h"
#include "integrations/cli/workspace/sidecar_answer.h"
#include "runtime/base/fd.h"

#define READ_BYTES (64 * KIB)
#define CHILD_SOCKET_FD 3

/* Its stdin and stdout must not be MCP's, or a program that it runs could get in between. */
_Noreturn static void become_sidecar(const struct sidecar_options *options, int fd, pid_t parent)
{
    struct err err;
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null_fd < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
        fd_arrange((int[]){null_fd, null_fd, STDERR_FILENO, fd}, CHILD_SOCKET_FD + 1) < 0 ||
        fcntl(CHILD_SOCKET_FD, F_SETFD, FD_CLOEXEC) < 0)
        _exit(EXIT_FAILURE);
    if (answer_asks(options, CHILD_SOCKET_FD, &err) == 0)
        _exit(EXIT_SUCCESS);
    print_error("%s", err.message);
    _exit(EXIT_FAILURE);
}

int sidecar_start(struct sidecar *sidecar, struct err *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return err_from_errno(err, "start watching the workspace");
    OWNED_FD ours = pair[0];
    OWNED_FD theirs = pair[1];

    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid < 0)
        return err_from_errno(err, "start watching the workspace");
    if (pid == 0)
        become_sidecar(sidecar->options, theirs, parent);
    sidecar->fd = fd_take(&ours);
    sidecar->pid = pid;
    return 0;
}

/* All that it does may be cut at any point. */
static void stop(struct sidecar *sidecar)
{
    fd_close(&sidecar->fd);
    buf_truncate(&sidecar->answer, 0);
    if (sidecar->pid > 0) {
        kill(sidecar->pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(sidecar->pid, NULL, 0));
    }
    sidecar->pid = 0;
}

void sidecar_free(struct sidecar *sidecar)
{
    stop(sidecar);
    buf_free(&sidecar->ask);
    buf_free(&sidecar->answer);
}

struct pollfd sidecar_poll(const struct sidecar *sidecar)
{
    return (struct pollfd){.fd = sidecar->fd, .events = POLLIN};
}

void sidecar_append_error(struct buf *out, struct span ask, const struct err *why)
{
    struct err ignored;
    OWNED_JSON *parsed = NULL;
    json_parse(ask, &parsed, &ignored);
    OWNED_JSON *answer =
        json_pack("{sO? so}", "ask", json_object_get(parsed, "ask"), "error", json_from_err(why));
    if (answer)
        json_append(out, answer);
    else
        out->failed = true;
}

/* An answer is only for the connection that asked. */
static int finish_ask(struct sidecar *sidecar, struct relay *relay, struct span answer,
                      struct err *err)
{
    bool is_wanted = sidecar->ask.length > 0 && sidecar->loss_count == relay->loss_count;
    buf_truncate(&sidecar->ask, 0);
    return is_wanted ? relay_answer(relay, answer, err) : 0;
}

static int fail_ask(struct sidecar *sidecar, struct relay *relay, const struct err *why,
                    struct err *err)
{
    OWNED_BUF answer = {0};
    stop(sidecar);
    sidecar_append_error(&answer, buf_span(&sidecar->ask), why);
    return answer.failed ? err_no_memory(err) : finish_ask(sidecar, relay, buf_span(&answer), err);
}

static int receive(struct sidecar *sidecar, struct relay *relay, struct err *err)
{
    struct buf *answer = &sidecar->answer;
    uint8_t *room = buf_reserve(answer, READ_BYTES);
    if (!room)
        return err_no_memory(err);
    ssize_t length = TEMP_FAILURE_RETRY(read(sidecar->fd, room, READ_BYTES));
    if (length <= 0) {
        struct err why;
        err_record(&why, ERR_UNAVAILABLE,
                   "The process that watches the user's folder has ended. Call again.");
        return fail_ask(sidecar, relay, &why, err);
    }

    buf_commit(answer, (size_t)length);
    if (room[length - 1] != '\n')
        return 0;
    int result = finish_ask(sidecar, relay, span_of(answer->data, answer->length - 1), err);
    buf_truncate(answer, 0);
    return result;
}

/* The write may block, but only until the first scan is done. */
static int hand_over(struct sidecar *sidecar, struct err *err)
{
    if (sidecar->fd < 0 && sidecar_start(sidecar, err) < 0)
        return -1;
    if (fd_write_all(sidecar->fd, buf_span(&sidecar->ask)) < 0)
        return err_from_errno(err, "reach the process that watches the user's folder");
    return 0;
}

int sidecar_step(struct sidecar *sidecar, struct relay *relay, short revents, struct err *err)
{
    if (revents && receive(sidecar, relay, err) < 0)
        return -1;
    while (sidecar->ask.length == 0 && relay_take_ask(relay, &sidecar->ask)) {
        struct err why;
        sidecar->loss_count = relay->loss_count;
        if (hand_over(sidecar, &why) < 0 && fail_ask(sidecar, relay, &why, err) < 0)
            return -1;
    }
    return sidecar->ask.failed ? err_no_memory(err) : 0;
}
