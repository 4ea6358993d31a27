#include "integrations/cli/build.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/context.h"
#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/oci/build_context.h"

/* As for Docker, a bare NAME passes on that variable, if it is set. */
static int add_arg(json_t *args, const char *given, struct err *err)
{
    OWNED char *name = strndup(given, strcspn(given, "="));
    if (!name)
        return err_no_memory(err);
    const char *value = given[strlen(name)] == '=' ? given + strlen(name) + 1 : getenv(name);
    if (name[0] == '\0' || (value && json_object_set_new(args, name, json_string(value)) < 0))
        return err_set(err, ERR_INVALID_ARGUMENT, "--build-arg takes NAME=VALUE, in UTF-8.");
    return 0;
}

/* It is read twice, so stdin is kept in `out_fd`. */
static int find_dockerfile(const char *given, const char *folder, struct buf *out_path, int *out_fd,
                           struct err *err)
{
    if (given && strcmp(given, "-") == 0) {
        OWNED_BUF text = {0};
        if (fd_read_all(STDIN_FILENO, BUILD_DOCKERFILE_MAX_BYTES, &text) < 0 ||
            (*out_fd = sealed_make("Dockerfile", buf_span(&text))) < 0)
            return err_from_errno(err, "read the Dockerfile from stdin");
        buf_printf(out_path, "/proc/self/fd/%d", *out_fd);
    } else if (given) {
        buf_append_string(out_path, given);
    } else {
        OWNED_BUF other = {0};
        buf_printf(out_path, "%s/Dockerfile", folder);
        buf_printf(&other, "%s/Containerfile", folder);
        if (access(buf_string(out_path), F_OK) < 0 && access(buf_string(&other), F_OK) == 0) {
            buf_truncate(out_path, 0);
            buf_append_span(out_path, buf_span(&other));
        }
    }
    return out_path->failed ? err_no_memory(err) : 0;
}

int build_prepare(const struct arguments *arguments, json_t *hello, int *out_context_fd,
                  struct err *err)
{
    const char *folder = arguments->operands[1] ?: ".";
    const char *target = arguments_value(arguments, "target");
    OWNED_JSON *args = json_object();
    OWNED_JSON *options = json_pack("{s:O, s:o*}", "args", args, "target",
                                    target ? json_from_bytes(span_of_string(target)) : NULL);
    if (json_object_set(hello, "build", options) < 0)
        return err_no_memory(err);
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (strcmp(arguments->flags[i].name, "build-arg") == 0 &&
            add_arg(args, arguments->flags[i].value, err) < 0)
            return -1;

    OWNED_BUF dockerfile = {0};
    OWNED_FD kept_fd = -1;
    if (find_dockerfile(arguments_value(arguments, "file"), folder, &dockerfile, &kept_fd, err) <
            0 ||
        context_pack(folder, buf_string(&dockerfile), out_context_fd, err) < 0)
        return -1;
    build_add_logins(options, buf_string(&dockerfile));
    return 0;
}
