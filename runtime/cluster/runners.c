/*
 * Which state folder is behind each runner's name. A note that names the runner with another life
 * is of one that is lost, so whoever wants that name may take it away. Nobody has to sweep.
 */
#include <stdio.h>

#include "runtime/cluster/state.h"

static struct shared_path runner_path(const char *name)
{
    struct shared_path path;
    snprintf(path.text, sizeof(path.text), "runners/%s", shared_part(name).text);
    return path;
}

const char *runner_life(const struct runtime *runtime)
{
    return json_get_string(json_object_get(runtime->cluster->self, "life"), "life") ?: "?";
}

static int put_life(struct runtime *runtime, const char *name, const char *life, struct err *err)
{
    OWNED_JSON *note =
        json_pack("{s:i, s:s, s:s}", "version", CLUSTER_NOTE_VERSION, "runner", name, "life", life);
    return shared_put(runtime, runner_path(name).text, note, err);
}

int runner_register(struct runtime *runtime, bool again, struct err *err)
{
    struct cluster *cluster = runtime->cluster;
    OWNED_JSON *note = NULL;
    if (cluster->is_registered && !again)
        return 0;
    if (shared_get(runtime, runner_path(cluster->runner).text, &note, err) < 0)
        return -1;
    if (!json_member_is(note, "life", runner_life(runtime))) {
        cluster->doubts_names |= json_object_size(cluster->names) > 0;
        if (put_life(runtime, cluster->runner, runner_life(runtime), err) < 0)
            return -1;
    }
    cluster->is_registered = true;
    return 0;
}

int runner_is_lost(struct runtime *runtime, const json_t *note, bool *out_is_lost, struct err *err)
{
    OWNED_JSON *present = NULL;
    const char *name = json_get_string(note, "runner") ?: "";
    if (shared_get(runtime, runner_path(name).text, &present, err) < 0)
        return -1;
    *out_is_lost = present && !json_member_is(present, "life", json_get_string(note, "life"));
    return 0;
}

int cluster_forget_runner(struct runtime *runtime, const char *name, struct err *err)
{
    OWNED_JSON *note = NULL;
    if (strcmp(name, runtime->cluster->runner) == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"%s\" is this runner. Only one that is gone for good can be forgotten.",
                       name);
    if (shared_get(runtime, runner_path(name).text, &note, err) < 0)
        return -1;
    if (!note)
        return err_set(err, ERR_NOT_FOUND,
                       "No runner was ever named \"%.100s\". Give its cluster.name, as errors "
                       "about its sandboxes do.",
                       name);
    return put_life(runtime, name, "", err);
}
