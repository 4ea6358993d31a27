#include "integrations/cli/workspace/sidecar_flags.h"

#include <limits.h>

#include "integrations/cli/workspace/project.h"
#include "integrations/cli/workspace/toolchains.h"

void sidecar_flags_free(struct sidecar_flags *flags)
{
    buf_free(&flags->includes);
    buf_free(&flags->toolchains);
}

static void add_string(struct buf *list, const char *string)
{
    buf_append(list, (const void *)&string, sizeof(string));
}

static int read_lists(struct sidecar_flags *flags, const struct arguments *arguments,
                      struct err *err)
{
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct given_flag *flag = &arguments->flags[i];
        bool is_toolchain = strcmp(flag->name, "toolchain") == 0;
        if (is_toolchain && strcmp(flag->value, "none") == 0)
            flags->options.finds_toolchains = false;
        else if (is_toolchain)
            add_string(&flags->toolchains, flag->value);
        else if (strcmp(flag->name, "include") == 0)
            add_string(&flags->includes, flag->value);
    }
    add_string(&flags->includes, NULL);
    add_string(&flags->toolchains, NULL);
    flags->options.includes = (const char *const *)flags->includes.data;
    flags->options.toolchains = (const char *const *)flags->toolchains.data;
    return flags->includes.failed || flags->toolchains.failed ? err_no_memory(err) : 0;
}

static int refuse_strays(const struct arguments *arguments, struct err *err)
{
    static const char *const names[] = {"include", "toolchain", "allow-apply"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (arguments_has(arguments, names[i]))
            return err_set(err, ERR_INVALID_ARGUMENT, "--%s needs --workspace DIR.", names[i]);
    return 0;
}

int sidecar_flags_read(struct sidecar_flags *flags, const char *folder,
                       const struct arguments *arguments, const struct daemon *daemon,
                       json_t *hello, struct err *err)
{
    if (!folder)
        return refuse_strays(arguments, err);

    flags->options = (struct sidecar_options){
        .target = {daemon, arguments_value(arguments, "policy"), flags->key},
        .folder = folder,
        .finds_toolchains = true,
        .allows_apply = arguments_has(arguments, "allow-apply"),
    };
    if (read_lists(flags, arguments, err) < 0 || project_key_of(folder, flags->key, err) < 0)
        return -1;

    char real[PATH_MAX];
    json_t *path = json_from_bytes(span_of_string(realpath(folder, real) ? real : folder));
    if (json_object_set_new(hello, "workspace",
                            json_pack("{ss so}", "key", flags->key, "path", path)) < 0)
        return err_no_memory(err);
    return 0;
}

int sidecar_flags_check(const struct sidecar_flags *flags, struct err *err)
{
    const struct sidecar_options *options = &flags->options;
    OWNED_PROJECT *project = NULL;
    CLEANUP(toolchains_free) struct toolchains *toolchains = NULL;
    if (project_open(&(struct project_options){options->folder, options->includes, false}, &project,
                     err) < 0)
        return -1;
    return toolchains_find(project_path(project), options->toolchains, false, &toolchains, err);
}
