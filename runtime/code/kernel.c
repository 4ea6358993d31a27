#include "runtime/code/kernel.h"

#include "runtime/base/clock.h"
#include "runtime/base/embedded.h"

/* Kernels outlive upgrades of the daemon, so a change of the protocol takes another name. */
#define JOB_KIND "kernel 2"
/* A kernel's program begins with this and its context, so that init's list of jobs has both. */
#define LABEL "'code_run "
/* For the kernel's own start, and for an answer that it gives when the wait is over. */
#define GRACE_MS 4000
#define EXIT_NOT_FOUND 127
/* As the interpreters' `start` has it. */
#define EXIT_TOO_OLD 99
#define HOLD_MAX_BYTES 100
#define CONTEXT_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

extern const struct embedded kernel_files[];

struct interpreter {
    const char *language;
    const char *program;
    const char *package;
    const char *oldest; /* version, which `start` checks in words that any version knows */
    const char *option; /* before a program that is an argument */
    const char *start;
    const char *hold;
    const char *files[3][2]; /* they travel in the environment, which `ps` doesn't show */
};

static const struct interpreter python = {
    "python",
    "python3",
    "python3",
    "3.8",
    "-c",
    "import os, sys; sys.version_info < (3, 8) and sys.exit(99); "
    "sys.path = [p for p in sys.path if p]; "
    "exec(os.environ.pop('PADDOCK_SUPERVISOR'))",
    "import os, sys; sys.path = [p for p in sys.path if p]; import select, socket; "
    "s = socket.socket(socket.AF_UNIX); "
    "s.connect_ex('\\0' + sys.argv[1]) or select.select([s], [], [])",
    {{"PADDOCK_SUPERVISOR", "supervisor.py"},
     {"PADDOCK_RUNNER", "runner.py"},
     {"PADDOCK_MAGICS", "magics.py"}},
};

static const struct interpreter node = {
    "javascript",
    "node",
    "nodejs",
    "18",
    "-e",
    "parseInt(process.versions.node) < 18 ? process.exit(99) : "
    "eval(process.env.PADDOCK_SUPERVISOR)",
    "require('net').connect('\\0' + process.argv[1]).on('error', () => {}).resume()",
    {{"PADDOCK_SUPERVISOR", "supervisor.js"},
     {"PADDOCK_RUNNER", "runner.js"},
     {"PADDOCK_COMPILER", "compiler.js"}},
};

void kernel_reply_free(struct kernel_reply *reply)
{
    json_decref(reply->result);
    buf_free(&reply->last_words);
}

/* JavaScript and TypeScript share their contexts. */
static const struct interpreter *interpreter_of(const struct kernel_request *request)
{
    return strcmp(request->language, "python") == 0 ? &python : &node;
}

static void pack_argv(struct buf *argv, const struct interpreter *interpreter, const char *program,
                      const char *argument)
{
    init_strings_add(argv, interpreter->program);
    init_strings_add(argv, interpreter->option);
    init_strings_add(argv, program);
    init_strings_add(argv, argument);
}

static int open_kernel(struct talk *talk, struct sandbox *sandbox,
                       const struct interpreter *interpreter, const char *context, struct err *err)
{
    OWNED_BUF name = {0};
    OWNED_BUF program = {0};
    OWNED_BUF argv = {0};
    OWNED_BUF env = {0};
    buf_printf(&name, "code_run:%s:%s", interpreter->program, context);
    buf_printf(&program, LABEL "%s'; %s", context, interpreter->start);
    pack_argv(&argv, interpreter, buf_string(&program), buf_string(&name));
    for (size_t i = 0; i < ARRAY_LENGTH(interpreter->files) && interpreter->files[i][0]; i++) {
        buf_printf(&env, "%s=", interpreter->files[i][0]);
        buf_append_span(&env, embedded_find(kernel_files, interpreter->files[i][1]));
        buf_append_byte(&env, '\0');
    }
    if (name.failed || program.failed || argv.failed || env.failed)
        return err_no_memory(err);
    struct init_start start = {.argv.packed = buf_span(&argv), .overrides.packed = buf_span(&env)};
    return talk_open(talk, sandbox, JOB_KIND, buf_string(&name), start, err);
}

/* The interpreter of the kernel that has this command, or NULL if it is another job's. */
static const struct interpreter *parse_label(const char *command, struct kernel_name *out_name)
{
    const struct interpreter *interpreter = command[0] == python.program[0] ? &python : &node;
    char start[32];
    snprintf(start, sizeof(start), "%s %s " LABEL, interpreter->program, interpreter->option);
    if (!span_starts_with(span_of_string(command), start))
        return NULL;
    const char *context = command + strlen(start);
    size_t length = strspn(context, CONTEXT_CHARACTERS);
    if (length == 0 || length > KERNEL_CONTEXT_MAX_BYTES || context[length] != '\'')
        return NULL;
    out_name->language = interpreter->language;
    snprintf(out_name->context, sizeof(out_name->context), "%.*s", (int)length, context);
    return interpreter;
}

/* One that doesn't answer in time is short of CPU, which most likely its cell has. */
static int ask_claim(struct talk *talk, const struct request_id *call, int64_t deadline_ms,
                     struct err *err)
{
    struct request_id request = request_id_new();
    struct talk_id id = talk_id_of(&request);
    bool is_repeat;
    if (talk_seek(talk, talk_id_of(call).text, TALK_RECENT_BYTES, &is_repeat, err) < 0)
        return -1;
    if (is_repeat)
        return KERNEL_HAS_CALL;
    if (talk_send(talk, &request,
                  json_pack("{s:s, s:{s:b}}", "id", id.text, "params", "look", true), err) < 0)
        return err->code == ERR_CONFLICT ? KERNEL_ENDED : -1;

    OWNED_JSON *answer = NULL;
    int news = talk_await(talk, id.text, deadline_ms, NULL, NULL, &answer, err);
    if (news != TALK_ANSWERED)
        return news < 0 ? -1 : news == TALK_LATE ? KERNEL_RUNNING : KERNEL_ENDED;
    const char *status = json_get_string(json_object_get(answer, "result"), "status") ?: "";
    if (strcmp(status, "running") == 0)
        return KERNEL_RUNNING;
    return strcmp(status, "unread") == 0 ? KERNEL_UNREAD : KERNEL_IDLE;
}

int kernel_choose(struct sandbox *sandbox, const struct request_id *id, const char *context,
                  struct kernel_choice *out_choice, struct err *err)
{
    OWNED_BUF reply = {0};
    struct init_status status;
    if (job_status(sandbox->init, true, &reply, &status, err) < 0)
        return -1;

    int strongest = KERNEL_IDLE;
    out_choice->count = 0;
    int64_t deadline_ms = clock_monotonic_ms() + GRACE_MS;
    for (uint32_t i = 0; i < status.job_count; i++) {
        struct kernel_name name;
        const struct interpreter *interpreter = parse_label(status.jobs[i].command, &name);
        if (!interpreter || (context && strcmp(context, name.context) != 0))
            continue;
        OWNED_TALK talk = {0};
        int claim = open_kernel(&talk, sandbox, interpreter, name.context, err)
                        ?: ask_claim(&talk, id, deadline_ms, err);
        if (claim < 0 && err->code != ERR_NOT_FOUND) /* which is a reset meanwhile */
            return -1;
        if (claim > strongest) {
            strongest = claim;
            out_choice->count = 0;
        }
        if (claim == strongest)
            out_choice->names[out_choice->count++] = name;
    }
    return strongest;
}

static int send_request(struct talk *talk, const struct kernel_request *request, struct err *err)
{
    // clang-format off
    return talk_send(talk, &request->id, json_pack("{s:s, s:{s:O*, s:s, s:b, s:I, s:I, s:I}}",
        "id", talk_id_of(&request->id).text,
        "params",
            "code", request->code,
            "language", request->language,
            "interrupt", request->interrupts,
            "wait_ms", (json_int_t)request->wait_ms,
            "timeout_ms", (json_int_t)request->timeout_ms,
            "max_bytes", (json_int_t)request->max_bytes), err);
    // clang-format on
}

static void note_end(struct talk *talk, struct kernel_reply *reply)
{
    OWNED_BUF bytes = {0};
    struct err why;
    struct init_read read = {.flags = INIT_READ_PEEK, .wait_ms = GRACE_MS};
    reply->has_ended = true;
    buf_truncate(&reply->last_words, 0);
    /* After a stop, init may be gone before it has told how the kernel ended. */
    if (job_read(&talk->job, read, &bytes, &reply->end, &why) < 0) {
        reply->end = (struct init_output){0};
        buf_printf(&reply->last_words, " %s", why.message);
    }
    reply->end.out = reply->end.err = (struct init_stream_output){0};
    talk_describe_noise(talk, &reply->last_words);
}

/* ERR_CONFLICT if even a new kernel has ended before it could be asked. */
static int deliver(struct talk *talk, struct sandbox *sandbox, const struct kernel_request *request,
                   struct kernel_reply *reply, struct err *err)
{
    const struct interpreter *interpreter = interpreter_of(request);
    struct talk_id id = talk_id_of(&request->id);
    bool is_repeat;
    if (open_kernel(talk, sandbox, interpreter, request->context, err) < 0 ||
        talk_seek(talk, id.text, TALK_RECENT_BYTES, &is_repeat, err) < 0)
        return -1;
    if (is_repeat)
        return 0;
    if (!request->resets) {
        if (send_request(talk, request, err) == 0)
            return 0;
        if (err->code != ERR_CONFLICT)
            return -1;
        note_end(talk, reply);
    }
    talk_end(talk);
    return open_kernel(talk, sandbox, interpreter, request->context, err)
               ?: send_request(talk, request, err);
}

/* For a kernel that has ended without an answer. */
static int explain_silence(struct talk *talk, const struct kernel_request *request,
                           struct kernel_reply *reply, struct err *err)
{
    const struct interpreter *interpreter = interpreter_of(request);
    note_end(talk, reply);
    if (reply->end.exit_code != EXIT_NOT_FOUND && reply->end.exit_code != EXIT_TOO_OLD) {
        reply->result = json_pack("{s:s}", "status", "died");
        return reply->result ? 0 : err_no_memory(err);
    }
    talk_end(talk);
    if (reply->end.exit_code == EXIT_TOO_OLD)
        return err_set(err, ERR_UNSUPPORTED,
                       "The %s on this sandbox's PATH is older than %s, which code_run needs. "
                       "Install a newer one, use another image, or run the code with exec.",
                       interpreter->program, interpreter->oldest);
    return err_set(err, ERR_UNSUPPORTED,
                   "This sandbox has no %s on its PATH, which %s needs. Install it with exec (the "
                   "package is %s), or use an image that has it.",
                   interpreter->program, request->language, interpreter->package);
}

static int keep_awake(struct sandbox *sandbox, const struct kernel_request *request,
                      const char *hold, struct err *err)
{
    const struct interpreter *interpreter = interpreter_of(request);
    OWNED_BUF argv = {0};
    OWNED_JOB job = {0};
    pack_argv(&argv, interpreter, interpreter->hold, hold);
    struct init_start start = {.request = job_request_named("cell", hold),
                               .kind = INIT_JOB_COMMAND,
                               .flags = INIT_START_CLOSE_INPUT,
                               .argv.packed = buf_span(&argv)};
    return argv.failed ? err_no_memory(err) : job_start(sandbox, start, &job, err);
}

int kernel_run(struct sandbox *sandbox, const struct kernel_request *request,
               struct kernel_reply *reply, struct err *err)
{
    struct talk_id id = talk_id_of(&request->id);
    OWNED_TALK talk = {0};
    if (deliver(&talk, sandbox, request, reply, err) < 0)
        return err->code == ERR_CONFLICT && talk.job.init
                   ? explain_silence(&talk, request, reply, err)
                   : -1;

    OWNED_JSON *answer = NULL;
    int64_t deadline_ms = clock_monotonic_ms() + request->wait_ms + GRACE_MS;
    int news = talk_await(&talk, id.text, deadline_ms, NULL, NULL, &answer, err);
    if (fiber_is_cancelled()) {
        talk_cancel(&talk, id.text);
        return err_set(err, ERR_UNAVAILABLE, "The call was cancelled, and its cell interrupted.");
    }
    if (news < 0 && err->code == ERR_NOT_FOUND)
        return err_set(err, ERR_CONFLICT, "Context \"%s\" was reset meanwhile.", request->context);
    if (news < 0)
        return -1;
    if (news == TALK_ENDED)
        return explain_silence(&talk, request, reply, err);

    /* A kernel that is starved, or paused, has the request and will get to it. */
    reply->result = news == TALK_LATE ? json_pack("{s:s}", "status", "running")
                                      : json_incref(json_object_get(answer, "result"));
    if (json_member_is(reply->result, "status", "died"))
        note_end(&talk, reply);

    /* A sandbox that has no room for one more process is hardly idle. */
    struct err ignored;
    const char *hold = json_get_string(reply->result, "hold");
    if (hold && strlen(hold) <= HOLD_MAX_BYTES)
        keep_awake(sandbox, request, hold, &ignored);
    return 0;
}
