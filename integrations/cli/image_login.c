#include "integrations/cli/image_login.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "integrations/cli/print.h"
#include "integrations/cli/program.h"
#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/base/sealed.h"
#include "runtime/puller/credentials.h"

#define HELPER_PREFIX "docker-credential-"

static void append_own_path(struct buf *out)
{
    const char *folder = getenv("DOCKER_CONFIG");
    OWNED char *absolute = folder && *folder && *folder != '/' ? realpath(folder, NULL) : NULL;
    if (absolute || (folder && *folder == '/'))
        buf_printf(out, "%s/config.json", absolute ?: folder);
    else if (!(folder && *folder) && paths_home_folder())
        buf_printf(out, "%s/.docker/config.json", paths_home_folder());
}

int image_login_find_operators(const struct config *config, const struct paths *paths,
                               struct buf *out_path, struct err *err)
{
    const char *given = json_get_string(config->document, "registry_credentials");
    /* A daemon of root's serves others, who must not get root's logins unasked. */
    if (!given && geteuid() != 0)
        append_own_path(out_path);
    else if (given && given[0])
        path_join(out_path, paths->config, given);
    return out_path->failed ? err_no_memory(err) : 0;
}

/* It keeps our stderr, since it may ask for a passphrase. Its stdout is never shown. */
static int ask_helper(const char *name, const struct oci_registry *registry, struct login *login,
                      struct err *err)
{
    char path[PATH_MAX];
    if (!program_find_anywhere(name, path))
        return err_set(err, ERR_NOT_FOUND, "It names %s, which is not on PATH.", name);

    OWNED_FD input_fd = sealed_make("server", span_of_string(login_server_name(registry)));
    OWNED_FD output_fd = memfd_create("answer", MFD_CLOEXEC);
    pid_t pid = input_fd < 0 || output_fd < 0 ? -1 : fork();
    if (pid == 0) {
        if (fd_arrange((int[]){input_fd, output_fd, STDERR_FILENO}, 3) == 0)
            program_exec(path, ARGV(name, "get"), err);
        _exit(EXIT_FAILURE);
    }

    int status = 0;
    OWNED_BUF answer = {0};
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 ||
        sealed_read(output_fd, CREDENTIALS_FILE_MAX_BYTES, &answer) < 0)
        return err_from_errno(err, "run %s", path);
    if (status != 0 && strstr(buf_string(&answer), "credentials not found"))
        return 0;
    json_t *credentials = status == 0 ? login_parse_helper_answer(buf_span(&answer)) : NULL;
    if (!credentials)
        return err_set(err, ERR_UNAVAILABLE, "`%s get` gave no credentials.", name);
    json_decref(login->credentials);
    login->credentials = credentials;
    return 0;
}

static int find_own(const char *path, const struct oci_registry *registry, struct login *login,
                    struct err *err)
{
    OWNED_BUF text = {0};
    if (file_read_at(AT_FDCWD, path, CREDENTIALS_FILE_MAX_BYTES, &text, err) < 0)
        return err->errnum == ENOENT || err->errnum == ENOTDIR ? 0 : -1;
    if (login_find(buf_span(&text), registry, login, err) < 0)
        return -1;

    OWNED_BUF helper = {0};
    buf_printf(&helper, HELPER_PREFIX "%s", login->helper);
    return login->helper[0] ? ask_helper(buf_string(&helper), registry, login, err) : 0;
}

void image_login_add(json_t *hello, const char *name)
{
    struct err err;
    struct oci_reference reference;
    OWNED_BUF path = {0};
    CLEANUP(login_free) struct login login = {0};
    append_own_path(&path);
    if (path.length == 0 || oci_reference_parse(name, &reference, &err) < 0)
        return;
    if (find_own(buf_string(&path), &reference.registry, &login, &err) < 0)
        print_error("Warning: %s: %s", buf_string(&path), err.message);
    if (login.credentials)
        json_object_set(hello, "credentials", login.credentials);
}
