#include "runtime/sandbox/job.h"

#include <netinet/in.h>
#include <nettle/sha2.h>
#include <stdio.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/history/history.h"
#include "runtime/sandbox/egress.h"

/* Input up to this size travels with the start, which saves a round trip. */
#define INLINE_INPUT_MAX (64 * KIB)
#define SHELL_STATE_BYTES (256 * KIB)
#define TAG_LENGTH 4
/* Together they fit an error's message. */
#define SHOWN_COMMAND_BYTES 160
#define LAST_WORDS_BYTES 1200U

/* A job's environment is built from nothing: none of the host's reaches it. */
static const char *const base_env[][2] = {
    {"LANG", "C.UTF-8"},
    {"DEBIAN_FRONTEND", "noninteractive"},
    {"PYTHONUNBUFFERED", "1"}, /* or a server's first line would wait in its buffer */
};

void job_release(struct job *job)
{
    init_link_release(&job->init);
}

static const char *tag_of(const struct sandbox *sandbox)
{
    return sandbox->id.text + SANDBOX_ID_LENGTH - TAG_LENGTH;
}

struct job_name job_name(const struct sandbox *sandbox, uint32_t instance, uint32_t number)
{
    struct job_name name;
    snprintf(name.text, sizeof(name.text), "p%u.%u-%s", instance, number, tag_of(sandbox));
    return name;
}

const char *command_status(uint8_t state)
{
    static const char *const names[INIT_JOB_STATE_COUNT] = {
        [INIT_JOB_RUNNING] = "running",
        [INIT_JOB_EXITED] = "exited",
        [INIT_JOB_TIMED_OUT] = "timed_out",
        [INIT_JOB_KILLED] = "killed",
        [INIT_JOB_OUT_OF_MEMORY] = "out_of_memory",
        [INIT_JOB_DISK_FULL] = "killed",
    };
    return names[state];
}

static int refuse_name(const struct sandbox *sandbox, const char *name, const char *tag,
                       struct err *err)
{
    list_for_each(struct sandbox, other, &sandbox->runtime->sandboxes, link)
        if (tag && other != sandbox && strcmp(other->owner, sandbox->owner) == 0 &&
            strcmp(tag_of(other), tag) == 0)
            return err_set(err, ERR_NOT_FOUND, "Process %s is not in \"%s\". Pass sandbox: \"%s\".",
                           name, sandbox->name, other->name);
    return err_set(err, ERR_NOT_FOUND,
                   "Sandbox \"%s\" has no process \"%s\". Use the whole id that exec gave, and not "
                   "a pid. sandbox_info lists them.",
                   sandbox->name, name);
}

int job_find(const struct sandbox *sandbox, const char *name, struct job *out_job, struct err *err)
{
    struct job_name copy;
    snprintf(copy.text, sizeof(copy.text), "%s", name);
    char *tag = copy.text;
    const char *first = strsep(&tag, ".");
    const char *second = strsep(&tag, "-");
    uint64_t instance, number;
    if (!tag || strcmp(tag, tag_of(sandbox)) != 0 || first[0] != 'p' ||
        text_parse_u64(first + 1, &instance) < 0 || text_parse_u64(second, &number) < 0 ||
        number > INT32_MAX || instance > sandbox->instance)
        return refuse_name(sandbox, name, tag, err);
    if (instance < sandbox->instance)
        return err_set(err, ERR_NOT_FOUND,
                       "Process %s ended when sandbox \"%s\" stopped, and its output is gone. The "
                       "files are kept: run it again with exec.",
                       name, sandbox->name);

    *out_job = (struct job){init_link_hold(sandbox->init), sandbox->instance, (uint32_t)number};
    return 0;
}

static void pack_variable(struct buf *packed, const char *name, const char *value)
{
    buf_append_string(packed, name);
    buf_append_byte(packed, '=');
    init_strings_add(packed, value ?: "");
}

void job_pack_env(struct buf *packed, json_t *env)
{
    const char *name;
    json_t *value;
    json_object_foreach(env, name, value) {
        pack_variable(packed, name, json_string_value(value));
    }
}

/* Of two variables with one name, init keeps the later. */
static void pack_sandbox_env(struct buf *packed, const struct sandbox *sandbox, bool with_owners)
{
    for (size_t i = 0; i < ARRAY_LENGTH(base_env); i++)
        pack_variable(packed, base_env[i][0], base_env[i][1]);
    if (sandbox->runtime->facts.ids == IDS_SINGLE)
        pack_variable(packed, "TAR_OPTIONS", "--no-same-owner");

    OWNED_JSON *network_env = with_owners ? egress_env(sandbox) : egress_trust_env();
    packed->failed |= !network_env;
    job_pack_env(packed, json_object_get(json_object_get(sandbox->machine, "image"), "env"));
    job_pack_env(packed, network_env);
    job_pack_env(packed, machine_template(sandbox->machine, "env"));
    job_pack_env(packed, with_owners ? sandbox->env : NULL);
}

/* Where the host has no cgroup or quota for a limit, an rlimit does what it can. */
static struct init_job_limits limits_of(const struct runtime *runtime, const json_t *machine,
                                        const struct limits *limits)
{
    const struct launcher_facts *facts = &runtime->facts;
    struct cgroup_help cgroups = isolation_cgroups(machine_isolation(machine), facts);
    uint32_t whole_cpus = (uint32_t)limits->cpus;
    return (struct init_job_limits){
        .cpu_count = whole_cpus + (limits->cpus > whole_cpus),
        .processes = cgroups.limits_pids ? 0 : (uint32_t)limits->pids,
        .data_bytes = cgroups.limits_memory ? 0 : limits->memory_mb * MIB,
        .file_bytes = facts->limits_disk ? 0 : limits->disk_mb * MIB,
    };
}

bool job_limits_equal(const struct runtime *runtime, const json_t *machine, const struct limits *a,
                      const struct limits *b)
{
    struct init_job_limits first = limits_of(runtime, machine, a);
    struct init_job_limits second = limits_of(runtime, machine, b);
    return memcmp(&first, &second, sizeof(first)) == 0;
}

static int call_for_number(struct init_link *init, enum init_type type, const struct buf *payload,
                           uint32_t wait_ms, uint32_t *out_number, struct err *err)
{
    OWNED_BUF reply = {0};
    if (init_link_call(init, type, payload, wait_ms, &reply, err) < 0)
        return -1;
    struct wire wire = wire_of(buf_span(&reply));
    uint32_t number = wire_get_u32(&wire);
    if (out_number)
        *out_number = number;
    return wire_ok(&wire) ? 0 : init_link_garbled(err);
}

static int write_whole_input(const struct job *job, struct init_write write, struct err *err)
{
    /* A job may end without reading its input, which is no fault. */
    size_t taken = 0;
    if (job_write(job, write, &taken, err) < 0)
        return err->code == ERR_CONFLICT ? 0 : -1;
    if (taken < write.data.length)
        return err_set(err, ERR_LIMIT, "The sandbox has no room for so much input now.");
    return 0;
}

static int start_job(struct sandbox *sandbox, struct init_start start, bool with_owners_env,
                     struct job *out_job, struct err *err)
{
    OWNED_JOB job = {init_link_hold(sandbox->init), sandbox->instance, 0};
    OWNED_BUF env = {0};
    pack_sandbox_env(&env, sandbox, with_owners_env);
    start.env.packed = buf_span(&env);
    start.workdir = (with_owners_env ? machine_workdir : machine_service_workdir)(sandbox->machine);
    if (!start.user || start.user[0] == '\0')
        start.user = machine_user(sandbox->machine);
    if (start.flags & INIT_START_RESIDENT)
        sandbox->watch.has_residents = true;
    if (start.kind == INIT_JOB_COMMAND)
        history_note_process(sandbox);
    watch_wake(sandbox);
    start.limits = limits_of(sandbox->runtime, sandbox->machine, &sandbox->settings.limits);
    /* Nothing would stop a short job in time. It can still delete, and save a named shell. */
    if (watch_is_over_disk(sandbox))
        start.limits.file_bytes = start.shell ? SHELL_STATE_BYTES : 1;

    struct init_write later = {.request = start.request, .wait_ms = RUNTIME_CALL_WAIT_MS};
    if (start.input.length > INLINE_INPUT_MAX) {
        later.data = start.input;
        later.close = start.flags & INIT_START_CLOSE_INPUT;
        start.input = span_of("", 0);
        start.flags &= ~(uint32_t)INIT_START_CLOSE_INPUT;
    }

    OWNED_BUF payload = {0};
    init_start_put(&payload, &start);
    payload.failed |= env.failed;
    if (call_for_number(job.init, INIT_START, &payload, 0, &job.number, err) < 0)
        return -1;

    if (later.data.length > 0 && write_whole_input(&job, later, err) < 0) {
        job_forget(&job);
        return -1;
    }

    *out_job = job;
    job.init = NULL;
    return 0;
}

int job_start(struct sandbox *sandbox, struct init_start start, struct job *out_job,
              struct err *err)
{
    return start_job(sandbox, start, true, out_job, err);
}

int job_start_for_machine(struct sandbox *sandbox, struct init_start start, struct job *out_job,
                          struct err *err)
{
    return start_job(sandbox, start, false, out_job, err);
}

struct request_id job_request_named(const char *kind, const char *name)
{
    struct request_id id;
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, strlen(kind) + 1, (const uint8_t *)kind);
    sha256_update(&hash, strlen(name), (const uint8_t *)name);
    sha256_digest(&hash, sizeof(id.bytes), id.bytes);
    return id;
}

static void describe_state(struct buf *out, const struct init_output *output)
{
    if (output->state == INIT_JOB_OUT_OF_MEMORY || output->saw_oom_kill)
        buf_append_string(out, "ran out of memory: raise memory_mb");
    else if (output->state == INIT_JOB_DISK_FULL)
        buf_append_string(out, "filled the disk: raise disk_mb");
    else if (output->state == INIT_JOB_TIMED_OUT)
        buf_append_string(out, "took too long");
    else if (output->state == INIT_JOB_RUNNING)
        buf_append_string(out, "is running");
    else if (output->signal != 0)
        buf_printf(out, "was killed by signal %u", output->signal);
    else
        buf_printf(out, "exited with %u", output->exit_code);
}

void job_describe_end(struct buf *out, const struct job *job, const char *command)
{
    struct init_read read = {.flags = INIT_READ_PEEK};
    OWNED_BUF reply = {0};
    struct init_output output;
    struct err err;
    int result = job_read(job, read, &reply, &output, &err);
    if (result == 0) {
        read.flags |= INIT_READ_TEXT;
        read.cursor = output.total_bytes - MIN(output.total_bytes, LAST_WORDS_BYTES);
        read.max_bytes = LAST_WORDS_BYTES;
        buf_truncate(&reply, 0);
        result = job_read(job, read, &reply, &output, &err);
    }

    buf_append_byte(out, '`');
    text_append_printable(out, span_slice(span_of_string(command), 0, SHOWN_COMMAND_BYTES));
    buf_append_string(out, strlen(command) > SHOWN_COMMAND_BYTES ? "...` " : "` ");
    if (result < 0) {
        buf_printf(out, "can't be looked at: %s", err.message);
        return;
    }
    describe_state(out, &output);
    buf_append_string(out, output.total_bytes > 0 ? ". Its output ends:\n"
                                                  : ", and has printed nothing.");
    text_append_valid(out, output.out.head);
    text_append_valid(out, output.err.head);
    while (out->length > 0 && out->data[out->length - 1] == '\n')
        buf_truncate(out, out->length - 1);
}

int job_write(const struct job *job, struct init_write write, size_t *out_taken, struct err *err)
{
    size_t done = 0;
    for (bool flowing = true; flowing;) {
        struct init_write piece = write;
        piece.job = job->number;
        piece.offset = write.offset + done;
        piece.data = span_slice(write.data, done, INIT_CHUNK_MAX);
        bool is_last = done + piece.data.length == write.data.length;
        piece.close = write.close && is_last;

        OWNED_BUF payload = {0};
        uint32_t taken;
        init_write_put(&payload, &piece);
        if (call_for_number(job->init, INIT_WRITE, &payload, write.wait_ms, &taken, err) < 0)
            return -1;
        if (taken > piece.data.length)
            return init_link_garbled(err);
        done += taken;
        flowing = !is_last && taken == piece.data.length;
    }
    *out_taken = done;
    return 0;
}

int job_read(const struct job *job, struct init_read read, struct buf *reply,
             struct init_output *out_output, struct err *err)
{
    OWNED_BUF payload = {0};
    read.job = job->number;
    init_read_put(&payload, &read);
    if (init_link_call(job->init, INIT_READ, &payload, read.wait_ms, reply, err) < 0)
        return -1;
    return init_output_get(buf_span(reply), out_output) < 0 ? init_link_garbled(err) : 0;
}

int job_kill(const struct job *job, int signal, uint32_t *out_count, struct err *err)
{
    OWNED_BUF payload = {0};
    init_kill_put(&payload, &(struct init_kill){job->number, (uint32_t)signal});
    return call_for_number(job->init, INIT_KILL, &payload, 0, out_count, err);
}

void job_forget(const struct job *job)
{
    init_link_tell(job->init, INIT_RELEASE, job->number);
}

int job_status(struct init_link *init, bool with_lists, struct buf *reply,
               struct init_status *out_status, struct err *err)
{
    OWNED_BUF payload = {0};
    wire_put_u8(&payload, with_lists);
    if (init_link_call(init, INIT_STATUS, &payload, 0, reply, err) < 0)
        return -1;
    return init_status_get(buf_span(reply), out_status) < 0 ? init_link_garbled(err) : 0;
}

int job_dial(struct sandbox *sandbox, uint16_t port, int *out_fd, struct err *err)
{
    OWNED_FD fd = -1;
    if (sandbox->isolation->dial(sandbox, port, &fd, err) < 0)
        return -1;

    /* A unix socket, say, could carry further descriptors. */
    int protocol = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)}) < 0 ||
        protocol != IPPROTO_TCP)
        return init_link_garbled(err);
    *out_fd = fd_take(&fd);
    return 0;
}

int job_pause_all(struct init_link *init, enum init_pause how, struct err *err)
{
    OWNED_BUF payload = {0};
    wire_put_u8(&payload, (uint8_t)how);
    return init_link_call(init, INIT_PAUSE, &payload, 0, NULL, err);
}

int job_end_all(struct init_link *init, uint32_t grace_ms, enum init_job_state state,
                struct err *err)
{
    OWNED_BUF payload = {0};
    init_end_all_put(&payload, &(struct init_end_all){grace_ms, (uint8_t)state});
    uint32_t wait_ms = grace_ms > JOB_SHORT_GRACE_MS ? grace_ms : 0;
    return init_link_call(init, INIT_END_ALL, &payload, wait_ms, NULL, err);
}
