/*
 * A toolchain's copy. A throwaway sandbox with no network unpacks it into a volume, and writes a
 * seal there once all is on the disk. Only the seal says that a copy is whole. If we die, the
 * daemon deletes that sandbox, and the next copy starts afresh.
 */
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "integrations/cli/frames.h"
#include "integrations/cli/tool.h"
#include "integrations/cli/workspace/project.h"
#include "integrations/cli/workspace/toolchain.h"
#include "runtime/base/wire.h"

/* The number is the version of the copy's format. */
#define SEAL TOOLCHAIN_OWN_PREFIX "1"
#define HASH_PATTERN "????????????????"
/* No name of a person's choosing looks so. */
#define VOLUME_PATTERN TOOLCHAIN_VOLUME_PREFIX "*-" HASH_PATTERN "-" HASH_PATTERN
#define MOUNTS "/mnt/"
#define OTHERS_KEPT_MAX 8
#define SPARE_MB 16
#define SCRIPT_TIMEOUT_SECONDS 3600

static const char find_script[] =
    "cd " MOUNTS " && for n in *; do [ ! -e $n/" SEAL " ] || printf %s $n; done";

/*
 * Whoever waited for the lock may find the work done. tar doesn't notice input that was cut between
 * two files, so the seal is made of the last one.
 */
static const char copy_script[] = "set -e; cd " MOUNTS "0; exec 9<.; flock 9\n"
                                  "[ ! -e " SEAL " ] || exit 0\n"
                                  "find . -mindepth 1 -delete\n"
                                  "tar -x -f - --no-same-owner ||\n"
                                  "    { find . -mindepth 1 -delete; exit 1; }\n"
                                  "sync -f .; mv " TOOLCHAIN_LAST_FILE " " SEAL;

struct script {
    struct connection connection;
    struct frames frames;
    struct buf output;
    struct buf complaint;
    json_t *end;
};

static void script_free(struct script *script)
{
    connection_close(&script->connection);
    frames_free(&script->frames);
    buf_free(&script->output);
    buf_free(&script->complaint);
    json_decref(script->end);
}

static int script_start(struct script *script, const struct link_target *target, const char *text,
                        json_t *volumes, struct err *err)
{
    OWNED_JSON *hello = NULL;
    if (daemon_hello("process", target->policy, &hello, err) < 0)
        return -1;
    json_t *keys = json_pack("{s{s[sss] si} s{ss s[] sb sO}}", "exec", "argv", "sh", "-c", text,
                             "timeout_seconds", SCRIPT_TIMEOUT_SECONDS, "create", "image", "host",
                             "allow", "undo", false, "volumes", volumes);
    if (json_object_update_new(hello, keys) < 0)
        return err_no_memory(err);
    return daemon_open(target->daemon, hello, DAEMON_SLOW_ANSWER, &script->connection, err);
}

static int script_take_frames(struct script *script, struct err *err)
{
    while (!script->end) {
        uint8_t type;
        struct span content;
        int found = frames_next(&script->frames, &type, &content, err);
        if (found <= 0)
            return found;
        if (type == FRAME_END)
            return json_parse(content, &script->end, err);
        struct buf *kept = type == FRAME_STDOUT ? &script->output : &script->complaint;
        buf_append_span(kept, span_slice(content, 0, ERR_MESSAGE_MAX / 4 - kept->length));
    }
    return 0;
}

/* Waits until something has come, or for `other_events`. */
static int script_await(struct script *script, short other_events, struct err *err)
{
    struct pollfd wanted = {script->connection.fd, .events = (short)(POLLIN | other_events)};
    if (TEMP_FAILURE_RETRY(poll(&wanted, 1, -1)) < 0)
        return err_from_errno(err, "wait for the copy");
    return frames_receive(&script->frames, wanted.fd, err) ?: script_take_frames(script, err);
}

/* A link_sink. It also fails once the script has ended, for better or worse. */
static int script_send(void *context, struct span input, struct err *err)
{
    struct script *script = context;
    OWNED_BUF frame = {0};
    frame_put(&frame, FRAME_INPUT, input);
    if (frame.failed)
        return err_no_memory(err);
    for (struct span rest = buf_span(&frame); rest.length > 0;) {
        if (script->end)
            return err_set(err, ERR_CONFLICT, "The copy ended early.");
        ssize_t length = send(script->connection.fd, rest.data, rest.length, MSG_NOSIGNAL);
        if (length >= 0)
            rest = span_slice(rest, (size_t)length, SIZE_MAX);
        else if (script_await(script, errno == EAGAIN ? POLLOUT : 0, err) < 0)
            return -1;
    }
    return 0;
}

static int script_finish(struct script *script, struct err *err)
{
    if (script_send(script, span_of("", 0), err) < 0 && !script->end)
        return -1;
    while (!script->end)
        if (script_await(script, 0, err) < 0)
            return -1;
    if (json_has(script->end, "error"))
        return daemon_error(json_object_get(script->end, "error"), err);
    if (!json_has(script->end, "exit_code") || json_get_integer(script->end, "exit_code") != 0)
        return err_set(err, ERR_INTERNAL, "Unpacking it failed. %s%s",
                       buf_string(&script->complaint), json_get_string(script->end, "note") ?: "");
    return 0;
}

/* A volume keeps the policy that it was made under, so each policy has copies of its own. */
int toolchain_name_volume(struct toolchain *toolchain, const struct link_target *target,
                          struct err *err)
{
    char key[33];
    uint64_t fingerprint;
    OWNED_BUF family = {0};
    if (project_key_of(toolchain->path, key, err) < 0 ||
        toolchain_fingerprint(toolchain->path, &fingerprint, err) < 0)
        return -1;
    buf_printf(&family, "%s %s", key, target->policy ?: "");
    if (family.failed)
        return err_no_memory(err);

    struct sync_version version = sync_version_of(SYNC_FILE, buf_span(&family));
    struct wire hash = wire_of(span_of(&version.hash, sizeof(version.hash)));
    snprintf(toolchain->volume, sizeof(toolchain->volume),
             TOOLCHAIN_VOLUME_PREFIX "%s-%016" PRIx64 "-%016" PRIx64,
             toolchain->language ?: "named", wire_get_u64(&hash), fingerprint);
    return 0;
}

unsigned toolchain_find_copies(const struct toolchain *list, size_t count,
                               const struct link_target *target)
{
    struct err ignored;
    OWNED_JSON *volumes = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(volumes, json_pack("{ss so sb}", "name", list[i].volume, "path",
                                                 json_sprintf(MOUNTS "%zu", i), "read_only", true));

    CLEANUP(script_free) struct script script = {.connection.fd = -1};
    if (script_start(&script, target, find_script, volumes, &ignored) < 0 ||
        script_finish(&script, &ignored) < 0)
        return 0;
    unsigned whole = 0;
    for (unsigned i = 0; i < count; i++)
        if (strchr(buf_string(&script.output), (int)('0' + i)))
            whole |= 1U << i;
    return whole;
}

int toolchain_copy(const struct toolchain *toolchain, const struct link_target *target,
                   struct err *err)
{
    uint64_t bytes;
    if (toolchain_measure(toolchain->path, &bytes, err) < 0)
        return -1;
    uint64_t disk_mb = (bytes + bytes / 8) / MIB + SPARE_MB;
    OWNED_JSON *volumes = json_pack("[{ss ss sI}]", "name", toolchain->volume, "path", MOUNTS "0",
                                    "disk_mb", (json_int_t)disk_mb);

    CLEANUP(script_free) struct script script = {.connection.fd = -1};
    if (script_start(&script, target, copy_script, volumes, err) < 0)
        return -1;
    if (toolchain_pack(toolchain->path, script_send, &script, err) < 0 && !script.end)
        return -1;
    return script_finish(&script, err);
}

enum kinship {
    KIN_NONE,
    KIN_OTHER,
    KIN_OUTDATED
};

static enum kinship find_kinship(const json_t *volume, const struct toolchain *list, size_t count)
{
    const char *name = json_get_string(volume, "name") ?: "";
    enum kinship kinship = KIN_OTHER;
    if (fnmatch(VOLUME_PATTERN, name, 0) != 0 ||
        json_array_size(json_object_get(volume, "sandboxes")) > 0)
        return KIN_NONE;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(name, list[i].volume) == 0)
            return KIN_NONE;
        if (strncmp(name, list[i].volume, (size_t)(strrchr(name, '-') - name)) == 0)
            kinship = KIN_OUTDATED;
    }
    return kinship;
}

static size_t count_newer(const json_t *volumes, const json_t *volume)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(volumes); i++)
        count += strcmp(json_get_string(json_array_get(volumes, i), "created") ?: "",
                        json_get_string(volume, "created") ?: "") > 0;
    return count;
}

/* The daemon refuses if a sandbox has got it meanwhile. */
static void delete_volume(const json_t *volume, const struct link_target *target)
{
    struct err ignored;
    OWNED_JSON *result = NULL;
    OWNED_JSON *arguments =
        json_pack("{ss ss}", "kind", "volume", "name", json_get_string(volume, "name"));
    tool_call(target->daemon, target->policy, "catalog_delete", arguments, -1, &result, &ignored);
}

void toolchain_prune(const struct toolchain *list, size_t count, const struct link_target *target)
{
    struct err ignored;
    OWNED_JSON *arguments = json_object();
    OWNED_JSON *catalog = NULL;
    OWNED_JSON *others = json_array();
    if (tool_call(target->daemon, target->policy, "catalog", arguments, -1, &catalog, &ignored) < 0)
        return;

    size_t index;
    json_t *volume;
    json_array_foreach(json_object_get(catalog, "volumes"), index, volume) {
        enum kinship kinship = find_kinship(volume, list, count);
        if (kinship == KIN_OUTDATED)
            delete_volume(volume, target);
        else if (kinship == KIN_OTHER)
            json_array_append(others, volume);
    }
    json_array_foreach(others, index, volume)
        if (count_newer(others, volume) >= OTHERS_KEPT_MAX)
            delete_volume(volume, target);
}
