/* The new sandbox, in the state that the recorded one began in. */
#include <poll.h>

#include "integrations/cli/replay/replay.h"

#define CREATION_POLL_MS 500
#define SECONDS_LENGTH (sizeof("2026-01-31T12:00:00") - 1)

/* Exits with 3 if the ref has moved on. A reset keeps the branch that the run was on. */
static const char checkout_script[] =
    "[ \"$(git rev-parse HEAD)\" != \"$1\" ] || exit 0\n"
    "git cat-file -e \"$1\" 2>/dev/null || git fetch --quiet origin \"$1\" || exit 1\n"
    "git reset --quiet --hard \"$1\" -- && exit 3\n";
#define REF_HAS_MOVED 3

json_t *replay_pick(const json_t *object, const char *const *keys)
{
    OWNED_JSON *picked = json_object();
    for (; *keys; keys++)
        if (json_has(object, *keys) &&
            json_object_set(picked, *keys, json_object_get(object, *keys)) < 0)
            return NULL;
    return TAKE(picked);
}

int replay_find_snapshot(struct replay *replay, const char *name, const json_t *event,
                         json_t **out_label, struct err *err)
{
    OWNED_JSON *catalog = NULL;
    if (replay_call(replay, "catalog", json_object(), &catalog, err) < 0)
        return -1;

    size_t index;
    const json_t *entry;
    const json_t *found = NULL;
    json_array_foreach(json_object_get(catalog, "snapshots"), index, entry) {
        bool is_later = strncmp(json_get_string(entry, "created") ?: "",
                                json_get_string(event, "time") ?: "", SECONDS_LENGTH) > 0;
        if (json_member_is(entry, "snapshot", name) && is_later)
            replay_warn(replay, "Snapshot %s is newer than the run, so it may have other files.",
                        name);
        if (json_member_is(entry, "snapshot", name) ||
            (json_member_is(entry, "name", name) && !is_later &&
             json_get_integer(entry, "version") > json_get_integer(found, "version")))
            found = entry;
    }
    if (!found)
        return err_set(err, ERR_NOT_FOUND, "It needs snapshot %.200s, which is gone.", name);
    *out_label = json_incref(json_object_get(found, "snapshot"));
    return 0;
}

static bool has_volume(const json_t *catalog, const char *name)
{
    size_t index;
    const json_t *entry;
    json_array_foreach(json_object_get(catalog, "volumes"), index, entry) {
        if (json_member_is(entry, "name", name))
            return true;
    }
    return false;
}

/* Naming a volume that is gone would make it, and a `disk_mb` would change the quota of any. */
static int choose_volumes(struct replay *replay, json_t *volumes, struct err *err)
{
    const json_t *recorded = json_object_get(replay->recorded.created, "volumes");
    OWNED_JSON *catalog = NULL;
    if (json_array_size(recorded) > 0 &&
        replay_call(replay, "catalog", json_object(), &catalog, err) < 0)
        return -1;

    size_t index;
    const json_t *volume;
    json_array_foreach(recorded, index, volume) {
        const char *name = json_get_string(volume, "name") ?: "";
        bool is_read_only = json_get_bool(volume, "read_only");
        if (is_read_only && !has_volume(catalog, name))
            return err_set(err, ERR_NOT_FOUND, "It needs volume %.200s, which is gone.", name);

        OWNED_JSON *chosen =
            is_read_only
                ? json_string(name)
                : json_sprintf("replay-%s", sandbox_id_new().text + strlen(SANDBOX_ID_PREFIX));
        json_t *entry = json_pack("{s:O, s:O*, s:b}", "name", chosen, "path",
                                  json_object_get(volume, "path"), "read_only", is_read_only);
        if (json_array_append_new(volumes, entry) < 0 ||
            (!is_read_only && json_array_append(replay->scratch_volumes, chosen) < 0))
            return err_no_memory(err);
        replay_warn(replay,
                    is_read_only ? "Volume %s is read as it is now, not as it was."
                                 : "An empty volume stands in for %s. Its files are not compared.",
                    name);
    }
    return 0;
}

static const char *choose_network(struct replay *replay, json_t *arguments)
{
    const json_t *created = replay->recorded.created;
    const json_t *allow = json_object_get(created, "allow");
    json_t *recording = json_get_bool(created, "record") ? json_object_get(created, "sandbox")
                                                         : json_object_get(created, "playback");
    if (!replay->options.is_live && (recording || json_get_bool(created, "record")))
        return json_object_set(arguments, "playback", recording) < 0 ? NULL : "playback";

    for (size_t i = 0; i < replay->recorded.count; i++)
        if (json_has(action_arguments(&replay->recorded.actions[i]), "allow"))
            return "live";
    return json_is_array(allow) && json_array_size(allow) == 0 ? "none" : "live";
}

/* Its name, labels and timers stay behind: they are how the user's other tools find a sandbox. */
static json_t *describe_sandbox(const json_t *created)
{
    static const char *const keys[] = {"env",  "cpus",  "memory_mb", "disk_mb", "pids",
                                       "undo", "allow", "secrets",   "docker",  NULL};
    OWNED_JSON *arguments = replay_pick(created, keys);
    OWNED_JSON *others =
        json_pack("{s:{s:o}, s:[], s:[], s:b, s:b, s:i}", "labels", "replay_of",
                  json_from_bytes(span_slice(json_get_span(created, "sandbox"), 0, 64)), "secrets",
                  "volumes", "record", false, "docker", false, "ttl_minutes", 0);
    /* A trace can ask for a VM, but can't take away one that the policy's defaults give. */
    if (json_member_is(created, "isolation", "vm") &&
        json_object_set_new(arguments, "isolation", json_string("vm")) < 0)
        return NULL;
    return json_object_update_missing(arguments, others) < 0 ? NULL : TAKE(arguments);
}

/* Takes `origin` over. It isn't cancelled, since nobody would know what to delete. */
static int create(struct replay *replay, const json_t *arguments, json_t *origin, struct err *err)
{
    OWNED_JSON *all = origin;
    OWNED_JSON *result = NULL;
    struct replay patient = {.options = replay->options, .cancel_fd = -1};
    if (json_object_update(all, (json_t *)arguments) < 0)
        return err_no_memory(err);
    if (replay_call(&patient, "sandbox_create", TAKE(all), &result, err) < 0)
        return -1;
    if (sandbox_id_parse(json_get_string(result, "sandbox") ?: "", &replay->sandbox) < 0)
        return err_set(err, ERR_INTERNAL, "The daemon gave no sandbox.");

    while (json_member_is(result, "state", "creating")) {
        poll(NULL, 0, CREATION_POLL_MS);
        json_decref(TAKE(result));
        if (replay_call_inside(replay, "sandbox_info", json_object(), &result, err) < 0)
            return -1;
    }
    if (json_member_is(result, "state", "error"))
        return err_set(err, ERR_UNAVAILABLE, "Sandbox %s failed to start. Its trace says why.",
                       replay->sandbox.text);
    return 0;
}

static int create_from_step_0(struct replay *replay, const json_t *arguments, struct err *err)
{
    json_t *sandbox = json_object_get(replay->recorded.created, "sandbox");
    return create(replay, arguments, json_pack("{s:O, s:i}", "source", sandbox, "source_step", 0),
                  err);
}

static int create_with_project(struct replay *replay, const json_t *arguments, struct err *err)
{
    if (create_from_step_0(replay, arguments, err) < 0)
        return err_wrap(err, "It needs the project as its sandbox first had it");
    replay_warn(replay, "The user's later edits are not pulled again, so a step that brought some "
                        "differs.");
    return 0;
}

/* Only a fork's own step 0 is exact: the source's step may have gone on after the fork. */
static int create_as_fork(struct replay *replay, const json_t *arguments, struct err *err)
{
    static const char *const keys[] = {"source", "source_step", NULL};
    const json_t *created = replay->recorded.created;
    if (json_get_bool(created, "memory"))
        replay_warn(replay, "It was forked with its source's processes, and the replay has only "
                            "the files.");
    if (create_from_step_0(replay, arguments, err) == 0)
        return 0;
    if (replay->sandbox.text[0])
        return -1;

    if (create(replay, arguments, replay_pick(created, keys), err) < 0)
        return err_wrap(err, "It needs the files that it was forked from");
    replay_warn(replay,
                "The fork's own first files are gone, so it starts from step %lld of its source. "
                "If the source was at work during the fork, those files may differ.",
                (long long)json_get_integer(created, "source_step"));
    return 0;
}

static int create_from_origin(struct replay *replay, const json_t *arguments, struct err *err)
{
    static const char *const keys[] = {"image", "repo", "ref", NULL};
    static const char *const template_keys[] = {"template", "repo", "ref", NULL};
    const json_t *created = replay->recorded.created;
    const char *snapshot = json_get_string(created, "snapshot");
    if (json_has(created, "source"))
        return create_as_fork(replay, arguments, err);
    if (json_has(created, "workspace"))
        return create_with_project(replay, arguments, err);
    if (json_has(created, "template"))
        return create(replay, arguments, replay_pick(created, template_keys), err);
    if (!snapshot)
        return create(replay, arguments, replay_pick(created, keys), err);

    json_t *label;
    if (replay_find_snapshot(replay, snapshot, created, &label, err) < 0)
        return -1;
    return create(
        replay, arguments,
        json_pack("{s:o, s:O*}", "snapshot", label, "memory", json_object_get(created, "memory")),
        err);
}

static int check_out(struct replay *replay, struct err *err)
{
    const char *commit = json_get_string(replay->recorded.cloned, "commit");
    if (!commit || commit[strspn(commit, "0123456789abcdef")] != '\0') {
        replay_warn(replay, "The trace names no commit, so the repository is as its ref is now.");
        return 0;
    }
    if (json_member_is(replay->replayed.cloned, "commit", commit))
        return 0;

    OWNED_JSON *result = NULL;
    json_t *arguments = json_pack("{s:[s, s, s, s, s], s:i}", "argv", "sh", "-c", checkout_script,
                                  "checkout", commit, "wait_seconds", 1800);
    if (replay_call_inside(replay, "exec", arguments, &result, err) < 0)
        return -1;
    if (json_get_integer(result, "exit_code") != REF_HAS_MOVED)
        return err_set(err, ERR_NOT_FOUND, "It needs commit %.64s of its repository: %.500s",
                       commit, json_get_string(result, "stderr") ?: "");
    replay_warn(replay, "The repository's ref has moved, and was reset to %.12s.", commit);
    replay->first_step = json_get_integer(result, "step");
    if (replay_read_own_trace(replay, err) < 0)
        return -1;
    json_array_clear(replay->replayed.listings);
    return 0;
}

static void compare_beginnings(struct replay *replay)
{
    const json_t *before = replay->recorded.created;
    const json_t *after = replay->replayed.created;
    if (!json_equal(json_object_get(before, "image_fingerprint"),
                    json_object_get(after, "image_fingerprint")))
        replay_warn(replay, "The image differs from the run's, so its programs may too.");
    /* It could name a file of this machine, so it is never taken from the trace. */
    if (json_get_string(before, "policy") && !replay->options.policy)
        replay_warn(replay, "The run had --policy %s, and the replay has none.",
                    json_get_string(before, "policy"));
}

/* A member that isn't known here may say that the run began with other files than the image's. */
static int check_origin(const json_t *created, struct err *err)
{
    static const char *const keys[] = {"step",
                                       "kind",
                                       "time",
                                       "version",
                                       "masked",
                                       "cut",
                                       "sandbox",
                                       "name",
                                       "labels",
                                       "image",
                                       "image_fingerprint",
                                       "isolation",
                                       "memory",
                                       "policy",
                                       "repo",
                                       "ref",
                                       "snapshot",
                                       "template",
                                       "docker",
                                       "source",
                                       "source_step",
                                       "workspace",
                                       "volumes",
                                       "env",
                                       "cpus",
                                       "memory_mb",
                                       "disk_mb",
                                       "pids",
                                       "undo",
                                       "record",
                                       "playback",
                                       "allow",
                                       "secrets"};
    if (json_has(created, "archive"))
        return err_set(err, ERR_NOT_FOUND,
                       "It began with the files of archive %.64s, which a replay can't start from.",
                       json_get_string(created, "archive") ?: "?");

    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)created, key, value) {
        bool is_known = false;
        for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
            is_known |= text_is(key, keys[i]);
        if (!is_known)
            return err_set(
                err, ERR_NOT_FOUND,
                "It began with \"%.64s\", which this version doesn't know. Upgrade Paddock.", key);
    }
    return 0;
}

int replay_start(struct replay *replay, struct err *err)
{
    const json_t *created = replay->recorded.created;
    if (check_origin(created, err) < 0)
        return -1;
    if (json_has(created, "cut") || event_has_lost(created, "env"))
        return err_set(err, ERR_NOT_FOUND,
                       "Its starting state is not whole in the trace: a part was too long, or held "
                       "a secret.");

    OWNED_JSON *arguments = describe_sandbox(created);
    const char *network = arguments ? choose_network(replay, arguments) : NULL;
    if (!network)
        return err_no_memory(err);
    if (choose_volumes(replay, json_object_get(arguments, "volumes"), err) < 0)
        return -1;
    if (create_from_origin(replay, arguments, err) < 0) {
        if (json_has(arguments, "playback") && strstr(err->message, "recording"))
            return err_reword(err, "%s To use the network instead, add --live.", err->message);
        return -1;
    }

    replay->network = network;
    if (replay_read_own_trace(replay, err) < 0)
        return -1;
    compare_beginnings(replay);
    return json_has(created, "repo") ? check_out(replay, err) : 0;
}

int replay_clean_up(struct replay *replay, struct err *err)
{
    replay->cancel_fd = -1;
    if (replay->sandbox.text[0] &&
        replay_call_inside(replay, "sandbox_delete", json_object(), NULL, err) < 0)
        return err_wrap(err, "Sandbox %s is left", replay->sandbox.text);

    size_t index;
    json_t *name;
    json_array_foreach(replay->scratch_volumes, index, name) {
        if (replay_call(replay, "catalog_delete",
                        json_pack("{s:s, s:O}", "kind", "volume", "name", name), NULL, err) < 0)
            return err_wrap(err, "Volume %s is left", json_string_value(name));
    }
    return 0;
}
