#include "integrations/cli/workspace/apply_git_config.h"

#include <fcntl.h>

#include "integrations/cli/workspace/git.h"
#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/repository_state.h"
#include "runtime/base/fd.h"

#define CONFIG_MAX_BYTES (256 * KIB)

/* Each is "KEY\nVALUE", with a NUL. */
static int list_settings(struct span text, struct buf *out, struct err *err)
{
    return git_run("/", ARGV("config", "--no-includes", "--file", "-", "--list", "-z"), text, 0,
                   out, err);
}

static bool has_setting(const struct buf *list, const char *wanted)
{
    for_each_path(setting, buf_span(list))
        if (strcmp(setting, wanted) == 0)
            return true;
    return false;
}

static int add_settings(struct buf *config, struct span given, struct span changed, struct err *err)
{
    OWNED_BUF known = {0};
    OWNED_BUF wanted = {0};
    OWNED_BUF section = {0};
    if (list_settings(buf_span(config), &known, err) < 0 || list_settings(given, &known, err) < 0 ||
        list_settings(changed, &wanted, err) < 0)
        return -1;

    for_each_path(setting, buf_span(&wanted)) {
        size_t length = strcspn(setting, "\n");
        OWNED char *key = strndup(setting, length);
        if (!key)
            return err_no_memory(err);
        if (!strchr(key, '.') || has_setting(&known, setting))
            continue;
        if (config->length > 0 && config->data[config->length - 1] != '\n')
            buf_append_byte(config, '\n');
        settings_append(config, &section, key,
                        span_of_string(setting[length] ? setting + length + 1 : "true"));
    }
    return config->failed ? err_no_memory(err) : 0;
}

int git_config_plan(struct plan_item *item, struct project *project, struct link *link,
                    struct err *err)
{
    size_t count;
    struct repository *const *repositories = project_repositories(project, &count);
    OWNED_BUF config = {0};
    OWNED_BUF changed = {0};
    OWNED_FD fd = sync_path_open(project_fd(project), item->path, O_RDONLY | O_NONBLOCK, 0);
    if (!sync_kind_is_file(item->to.kind) || item->to.size > CONFIG_MAX_BYTES || count == 0 ||
        repository_folder(repositories[0])[0] != '\0' || fd < 0 ||
        sync_version_of_fd(fd, &item->from) < 0 || fd_read_all(fd, 16 * MIB, &config) < 0) {
        plan_refuse(item, PLAN_SKIPPED, "only settings can be added to git's config");
        return 0;
    }
    int result = plan_read(item, link, link_sink_buf, &changed, err);
    if (result <= 0)
        return result;

    struct err why;
    item->from = sync_version_of(item->from.kind, buf_span(&config));
    if (add_settings(&config, buf_span(&repositories[0]->settings.config), buf_span(&changed),
                     &why) < 0) {
        plan_refuse(item, PLAN_SKIPPED, "%s", why.message);
        return 0;
    }
    item->to = sync_version_of(item->from.kind, buf_span(&config));
    item->content = (char *)TAKE(config.data);
    return 0;
}
