/* desktop. The work is done inside the sandbox, by runtime/desktop/driver.py. */
#include <inttypes.h>
#include <signal.h>

#include "mcp-server/tools/code.h"
#include "mcp-server/tools/command.h"
#include "mcp-server/tools/picture.h"
#include "runtime/base/embedded.h"
#include "runtime/base/text.h"
#include "runtime/sandbox/egress.h"

/* Beside "wait_seconds". */
#define DRIVER_TIMEOUT_MS 40000
#define DRIVER_GRACE_MS 4000
/* The largest picture that a result holds, in base64, and some more. */
#define REPLY_MAX_BYTES (4 * MIB + 64 * KIB)
#define COMPLAINT_MAX_BYTES 300
#define TITLE_MAX_BYTES 1000
/* Of base64, up to the end of its size. */
#define PNG_HEAD_LETTERS 32
#define EXIT_NOT_FOUND 127
#define HOW_TO_GET_ONE                                                                      \
    "Create one with sandbox_create and \"template\": \"desktop\". If catalog lacks that "  \
    "template, the operator can add it: paddock template add desktop.json, from Paddock's " \
    "examples/templates."

/* The modules travel in the environment, which `ps` doesn't show. The last one is the program. */
#define LOADER                                                 \
    "'desktop'; import posix, sys\n"                           \
    "for n in 'x11', 'keyboard', 'screen', 'driver':\n"        \
    " m = sys.modules[n] = type(sys)(n)\n"                     \
    " exec(posix.environ[f'PADDOCK_{n}'.encode()], vars(m))\n" \
    "m.main()"

extern const struct embedded desktop_files[];

/* The names have a space on both sides. */
static const struct action {
    const char *name;
    const char *needs;
    const char *takes;
} actions[] = {
    {"screenshot", "", ""},
    {"click", "", " x y button count keys "},
    {"type", " text ", ""},
    {"key", " keys ", " count "},
    {"scroll", "", " x y direction count keys "},
    {"move", " x y ", ""},
    {"drag", " to_x to_y ", " x y button keys "},
};

static const struct parameter {
    const char *name;
    const char *hint; /* for an action that doesn't take it. Without one, it is passed over. */
} parameters[] = {
    {"text", "Use \"type\" for text, and \"key\" with \"keys\" for keys."},
    {"keys", "Use \"key\" to press keys."},
    {"x", "To choose where the keys go, click there first."},
    {"y", "To choose where the keys go, click there first."},
    {"to_x", "Use \"x\" and \"y\", or \"drag\"."},
    {"to_y", "Use \"x\" and \"y\", or \"drag\"."},
    {"button", NULL},
    {"direction", NULL},
    {"count", NULL},
};

static bool is_among(const char *names, const char *name)
{
    char word[16];
    snprintf(word, sizeof(word), " %s ", name);
    return strstr(names, word) != NULL;
}

static int pack_parameter(struct buf *argv, const struct action *action,
                          const struct parameter *parameter, const json_t *value, struct err *err)
{
    const char *name = parameter->name;
    bool is_given = json_is_integer(value) || json_string_length(value) > 0;
    if (is_among(action->needs, name) && !is_given)
        return err_set(err, ERR_INVALID_ARGUMENT, "The action \"%s\" needs \"%s\".", action->name,
                       name);
    if (!is_among(action->needs, name) && !is_among(action->takes, name)) {
        /* Models fill in what they were told to leave out, with "" or 0. */
        if (parameter->hint && (json_integer_value(value) > 0 || json_string_length(value) > 0))
            return err_set(err, ERR_INVALID_ARGUMENT, "The action \"%s\" takes no \"%s\". %s",
                           action->name, name, parameter->hint);
        return 0;
    }

    /* The text is the driver's input, since any process may read its arguments. */
    if (!is_given || strcmp(name, "text") == 0)
        return 0;
    if (json_is_integer(value))
        buf_printf(argv, "%s=%" PRId64, name, (int64_t)json_integer_value(value));
    else
        buf_printf(argv, "%s=%s", name, json_string_value(value));
    buf_append_byte(argv, '\0');
    return 0;
}

static int pack_argv(struct buf *argv, const json_t *arguments, struct err *err)
{
    const struct action *action = actions;
    while (strcmp(action->name, json_get_string(arguments, "action")) != 0)
        if (++action == actions + ARRAY_LENGTH(actions))
            return err_set(err, ERR_INTERNAL, "The schema has an action that the tool lacks.");

    /* Nothing of the working folder, PYTHONPATH or site-packages gets into it. */
    static const char *const words[] = {"python3", "-ISBc", LOADER};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        init_strings_add(argv, words[i]);
    init_strings_add(argv, action->name);
    for (size_t i = 0; i < ARRAY_LENGTH(parameters); i++)
        if (pack_parameter(argv, action, &parameters[i],
                           json_object_get(arguments, parameters[i].name), err) < 0)
            return -1;
    buf_printf(argv, "wait_seconds=%.3f", json_get_number(arguments, "wait_seconds"));
    buf_append_byte(argv, '\0');
    return 0;
}

static int start_driver(struct call *call, uint32_t timeout_ms, struct job *out_job,
                        struct err *err)
{
    OWNED_BUF argv = {0};
    OWNED_BUF env = {0};
    if (pack_argv(&argv, call->arguments, err) < 0)
        return -1;
    for (const struct embedded *file = desktop_files; file->name; file++) {
        buf_printf(&env, "PADDOCK_%.*s=", (int)strcspn(file->name, "."), file->name);
        buf_append_span(&env, embedded_span(file));
        buf_append_byte(&env, '\0');
    }
    if (argv.failed || env.failed)
        return err_no_memory(err);

    /* Init remembers the job, so that a repeat of the call clicks no second time. */
    struct init_start start = {.request = call->id,
                               .kind = INIT_JOB_COMMAND,
                               .flags = INIT_START_CLOSE_INPUT,
                               .timeout_ms = timeout_ms,
                               .cwd = "/",
                               .argv.packed = buf_span(&argv),
                               .overrides.packed = buf_span(&env),
                               .input = json_get_span(call->arguments, "text")};
    return job_start(call->sandbox, start, out_job, err);
}

static int refuse_without_desktop(const struct call *call, const char *why, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Sandbox \"%s\" has no desktop: %.200s. " HOW_TO_GET_ONE,
                   call->sandbox->name, why);
}

static int refuse_nonsense(struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE,
                   "The sandbox's python3 gave no screenshot, or too large a one. Check that it "
                   "works, with exec.");
}

static int explain_end(struct call *call, const struct init_output *output, struct span errors,
                       struct err *err)
{
    if (output->state == INIT_JOB_EXITED && output->exit_code == EXIT_NOT_FOUND) {
        call->has_run = false;
        return refuse_without_desktop(call, "it has no python3", err);
    }
    if (output->state == INIT_JOB_TIMED_OUT || output->state == INIT_JOB_RUNNING)
        return err_set(err, ERR_UNAVAILABLE,
                       "The desktop has not answered in %d s, and the action may be partly done. "
                       "If it stays so, stop the sandbox with sandbox_control, and call again.",
                       DRIVER_TIMEOUT_MS / 1000);

    OWNED_BUF cause = {0};
    command_explain(&cause, call->sandbox, output);
    if (cause.length == 0)
        text_append_valid(
            &cause, span_slice(errors, errors.length - MIN(errors.length, COMPLAINT_MAX_BYTES),
                               COMPLAINT_MAX_BYTES));
    return err_set(err, output->state == INIT_JOB_OUT_OF_MEMORY ? ERR_LIMIT : ERR_UNAVAILABLE,
                   "The action broke off with exit code %u, and may be partly done. %s",
                   output->exit_code, buf_string(&cause));
}

static int collect(struct call *call, const struct job *job, uint32_t timeout_ms,
                   struct buf *out_reply, struct err *err)
{
    struct init_read read = {.max_bytes = INIT_CHUNK_MAX, .wait_ms = timeout_ms + DRIVER_GRACE_MS};
    OWNED_BUF errors = {0};
    for (;;) {
        OWNED_BUF frame = {0};
        struct init_output output;
        if (job_read(job, read, &frame, &output, err) < 0)
            return -1;
        size_t length = output.out.head.length + output.err.head.length;
        if (out_reply->length + errors.length + length > REPLY_MAX_BYTES)
            return refuse_nonsense(err);
        buf_append_span(out_reply, output.out.head);
        buf_append_span(&errors, output.err.head);
        if (out_reply->failed || errors.failed)
            return err_no_memory(err);

        bool is_all = output.state != INIT_JOB_RUNNING && output.cursor >= output.total_bytes;
        if (is_all && job_succeeded(&output))
            return 0;
        if (is_all || length == 0)
            return explain_end(call, &output, buf_span(&errors), err);
        read.cursor = output.cursor;
    }
}

static int run_driver(struct call *call, json_t **out_reply, struct err *err)
{
    uint32_t timeout_ms =
        DRIVER_TIMEOUT_MS + (uint32_t)(json_get_number(call->arguments, "wait_seconds") * 1000);
    OWNED_JOB job = {0};
    OWNED_BUF reply = {0};
    if (start_driver(call, timeout_ms, &job, err) < 0)
        return -1;
    call->has_run = true;
    if (collect(call, &job, timeout_ms, &reply, err) < 0) {
        /* At this signal, it lets go of the keys and buttons that it holds. */
        struct err ignored;
        job_kill(&job, SIGINT, NULL, &ignored);
        return -1;
    }
    return json_parse(buf_span(&reply), out_reply, err) < 0 ? refuse_nonsense(err) : 0;
}

static int check_refusal(struct call *call, const json_t *reply, struct err *err)
{
    const char *missing = json_get_string(reply, "missing");
    const char *invalid = json_get_string(reply, "invalid");
    const char *failed = json_get_string(reply, "failed");
    call->has_run = !missing && !invalid;
    if (missing)
        return refuse_without_desktop(call, missing, err);
    if (invalid || failed)
        return err_set(err, invalid ? ERR_INVALID_ARGUMENT : ERR_UNAVAILABLE, "%.600s",
                       invalid ?: failed);
    return 0;
}

/* Zeroes for anything but a PNG. */
static struct picture_size measure_png(struct span base64)
{
    OWNED_BUF head = {0};
    text_decode_base64(&head, span_slice(base64, 0, PNG_HEAD_LETTERS));
    return span_starts_with(buf_span(&head), "\x89PNG") ? picture_measure(buf_span(&head))
                                                        : (struct picture_size){0};
}

static int coordinate_of(const json_t *reply, const char *key, int size)
{
    return (int)MIN(MAX(json_get_integer(reply, key), 0), size - 1);
}

static int report(struct call *call, const json_t *reply, struct err *err)
{
    struct span picture = json_get_span(reply, "image");
    struct picture_size size = measure_png(picture);
    if (MIN(size.width, size.height) == 0 || !call_add_picture(call, picture))
        return refuse_nonsense(err);
    int width = (int)size.width;
    int height = (int)size.height;

    OWNED_BUF note = {0};
    OWNED_BUF title = {0};
    bool is_settled = json_get_bool(reply, "settled");
    if (!is_settled)
        buf_append_string(&note, "The screen was still changing.");
    OWNED_JSON *blocked = denials_report(call->sandbox, call->began_ms, &note);
    text_append_bounded(&title, json_get_span(reply, "window"), TITLE_MAX_BYTES);

    int x = coordinate_of(reply, "x", width);
    int y = coordinate_of(reply, "y", height);
    if (title.length > 0)
        buf_printf(&call->text, "Active window: %s\n", buf_string(&title));
    buf_printf(&call->text, "[screen %dx%d, pointer at %d,%d, in %s%s%s]", width, height, x, y,
               call->sandbox->name, note.length > 0 ? ". " : "", buf_string(&note));
    // clang-format off
    return call_report_pictures(call, 0, &note, err)
        ?: call_set(call, err, "{s:i, s:i, s:i, s:i, s:s, s:b, s:O, s:o*}",
            "width", width,
            "height", height,
            "x", x,
            "y", y,
            "window", buf_string(&title),
            "settled", is_settled,
            "blocked", blocked,
            "note", note.length > 0 ? json_from_bytes(buf_span(&note)) : NULL);
    // clang-format on
}

int tool_desktop(struct call *call, struct err *err)
{
    OWNED_JSON *reply = NULL;
    if (run_driver(call, &reply, err) < 0 || check_refusal(call, reply, err) < 0)
        return -1;
    return report(call, reply, err);
}
