#include "runtime/init/keeper/named_shell.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/keeper/plain_file.h"
#include "runtime/init/keeper/shell_script.h"

#define NAME_MAX_BYTES 128
#define STATE_MAX_BYTES (8 * MIB)

/* The commands in a state, or NULL unless it is whole. */
static const char *commands_of(const struct buf *state)
{
    size_t start = strlen(buf_string(state)) + 1;
    if (start >= state->length)
        return NULL;
    const char *commands = (const char *)state->data + start;
    return start + strlen(commands) + 1 == state->length ? commands : NULL;
}

static int write_draft(const struct named_shell *shell, const struct buf *contents, struct err *err)
{
    if (contents->failed)
        return err_no_memory(err);

    const char *path = buf_string(&shell->draft_path);
    unlink(path);
    OWNED_FD fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    /* An id that is not mapped fails here, and gets its own error when the job starts. */
    if (fd < 0 || fd_write_all(fd, buf_span(contents)) < 0 ||
        (fchown(fd, shell->user->uid, (gid_t)-1) < 0 && errno != EINVAL))
        return err_from_errno(err, "write the state of the shell \"%s\" to %s", shell->start->shell,
                              path);
    return 0;
}

int named_shell_open(struct named_shell *shell, const char *folder, const struct init_start *start,
                     const struct user *user, struct err *err)
{
    if (strlen(start->shell) > NAME_MAX_BYTES || strchr(start->shell, '/'))
        return err_set(err, ERR_INVALID_ARGUMENT, "A shell's name is short, and has no \"/\".");
    if (mkdir(folder, 0711) < 0 && errno != EEXIST)
        return err_from_errno(err, "create %s", folder);

    shell->start = start;
    shell->user = user;
    buf_printf(&shell->state_path, "%s/%u.%s", folder, user->uid, start->shell);
    buf_printf(&shell->draft_path, "%s/draft-%d", folder, getpid());
    if (shell->state_path.failed || shell->draft_path.failed)
        return err_no_memory(err);
    unlink(buf_string(&shell->draft_path)); /* of a keeper that had this pid, and was killed */
    if (plain_file_read(buf_string(&shell->state_path), STATE_MAX_BYTES, &shell->state, err) < 0)
        return err_wrap(err, "Can't restore the shell \"%s\"", start->shell);

    const char *line = buf_string(&shell->state);
    if (!commands_of(&shell->state) || line[0] != '/' || start->cwd[0] == '/')
        return 0;
    shell->cwd = strndup(line, strlen(line) - 1);
    if (!shell->cwd)
        return err_no_memory(err);
    if (access(shell->cwd, F_OK) < 0) {
        buf_printf(&shell->notice,
                   "The shell's folder %.1024s no longer exists. It is now in %s.\n", shell->cwd,
                   start->workdir);
        free(TAKE(shell->cwd));
    }
    return 0;
}

int named_shell_wrap(struct named_shell *shell, bool is_bash, struct buf *command,
                     struct words *environment, struct err *err)
{
    const struct shell_script script = {
        .is_bash = is_bash,
        .path = buf_string(&shell->draft_path),
        .saved = commands_of(&shell->state),
        .overrides = shell->start->overrides,
    };
    OWNED_BUF text = {0};
    shell_script_write(&script, environment, &text);
    shell_script_attach(&script, command, environment);

    /* So that a folder that was entered by a link keeps that name. */
    if (shell->cwd)
        words_set(environment, "PWD", shell->cwd);
    return write_draft(shell, &text, err);
}

/* A server that ends an hour later must not undo what other commands have done meanwhile. */
static bool should_keep_draft(const struct named_shell *shell)
{
    struct err ignored;
    OWNED_BUF draft = {0};
    OWNED_BUF current = {0};
    if (plain_file_read(buf_string(&shell->draft_path), STATE_MAX_BYTES, &draft, &ignored) < 0 ||
        plain_file_read(buf_string(&shell->state_path), STATE_MAX_BYTES, &current, &ignored) < 0)
        return false;
    return commands_of(&draft) && span_equal(buf_span(&current), buf_span(&shell->state));
}

void named_shell_close(struct named_shell *shell)
{
    const char *draft_path = buf_string(&shell->draft_path);
    if (shell->draft_path.length > 0 &&
        (!should_keep_draft(shell) || rename(draft_path, buf_string(&shell->state_path)) < 0))
        unlink(draft_path);

    buf_free(&shell->state_path);
    buf_free(&shell->draft_path);
    buf_free(&shell->state);
    buf_free(&shell->notice);
    free(TAKE(shell->cwd));
}
