/* The ends of commands: how each went, the two ends of its output, and digests of all of that. */
#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "runtime/base/text.h"
#include "runtime/sandbox/job.h"
#include "runtime/trace/redact.h"
#include "runtime/trace/state.h"

#define END_BYTES (2 * KIB)
/* A token that either cut would split is still seen whole. */
#define KEPT_BYTES (END_BYTES + REDACT_TOKEN_BYTES)
/* More output than this isn't fetched only for its digest. */
#define FETCH_MAX (16 * MIB)
#define FETCH_CHUNK (256 * KIB)
#define WAIT_MS 3600000
#define BUSY_RETRY_MS 1000
/* Each is a fiber, and takes one of the requests that an init may have open. */
#define SANDBOX_FOLLOWERS_MAX 128
#define FOLLOWERS_MAX 4096

struct gathered {
    struct mask mask;
    EVP_MD_CTX *digest;
    uint64_t bytes;
    struct buf head;
    struct buf tail; /* the last of what came after `head` */
    bool has_failed;
};

struct trace_output {
    struct gathered streams[2];
};

struct follower {
    struct list link;
    struct sandbox *sandbox;
    struct job job;
    uint64_t step;
    bool is_ending;
};

struct trace_output *trace_output_new(struct sandbox *sandbox)
{
    static EVP_MD *sha256;
    sha256 = sha256 ?: EVP_MD_fetch(NULL, "SHA256", NULL);
    struct trace *trace = trace_of(sandbox);
    struct trace_output *output = trace ? calloc(1, sizeof(*output)) : NULL;
    for (size_t i = 0; output && i < ARRAY_LENGTH(output->streams); i++) {
        struct gathered *stream = &output->streams[i];
        trace_fill_mask(trace, &stream->mask);
        stream->digest = EVP_MD_CTX_new();
        stream->has_failed = !stream->digest || !EVP_DigestInit_ex(stream->digest, sha256, NULL);
    }
    return output;
}

/* The digest too is of the masked bytes, or it would confirm a guess at a secret. */
static void gather(struct gathered *stream, struct span bytes, bool is_last)
{
    OWNED_BUF shown = {0};
    if (stream->mask.values.length > 0 || stream->mask.values.failed) {
        mask_feed(&stream->mask, bytes, is_last, &shown);
        bytes = buf_span(&shown);
    }
    stream->has_failed |= shown.failed;
    if (stream->has_failed || bytes.length == 0)
        return;
    stream->has_failed = !EVP_DigestUpdate(stream->digest, bytes.data, bytes.length);
    stream->bytes += bytes.length;

    struct span first = span_slice(bytes, 0, KEPT_BYTES - stream->head.length);
    size_t rest = MIN(bytes.length - first.length, KEPT_BYTES);
    buf_append_span(&stream->head, first);
    buf_append_span(&stream->tail, span_slice(bytes, bytes.length - rest, rest));
    if (stream->tail.length > KEPT_BYTES)
        buf_consume(&stream->tail, stream->tail.length - KEPT_BYTES);
}

void trace_output_feed(struct trace_output *output, struct span out, struct span errors)
{
    if (!output)
        return;
    gather(&output->streams[0], out, false);
    gather(&output->streams[1], errors, false);
}

static json_t *excerpt_of(struct gathered *stream)
{
    struct buf *head = &stream->head;
    struct buf *tail = &stream->tail;
    if (stream->bytes <= 2 * KEPT_BYTES) {
        buf_append_span(head, buf_span(tail));
    } else if (!head->failed && !tail->failed) {
        redact_tokens(head->data, head->length);
        redact_tokens(tail->data, tail->length);
        buf_truncate(head, END_BYTES);
        buf_printf(head, "\n[... %" PRIu64 " bytes left out ...]\n", stream->bytes - 2 * END_BYTES);
        buf_append_span(head, span_slice(buf_span(tail), REDACT_TOKEN_BYTES, END_BYTES));
    }
    return head->failed || tail->failed ? NULL : json_from_bytes(buf_span(head));
}

/* Frees what the stream holds. */
static json_t *describe_stream(struct gathered *stream, bool is_whole)
{
    uint8_t hash[SHA256_DIGEST_LENGTH];
    char digits[2 * sizeof(hash) + 1];
    /* What is held back of an output that broke off may be most of a secret. */
    gather(stream, span_of("", 0), is_whole);
    is_whole = is_whole && !stream->has_failed && EVP_DigestFinal_ex(stream->digest, hash, NULL);
    if (is_whole)
        text_encode_hex(digits, span_of(hash, sizeof(hash)));
    json_t *members = json_pack("{s:o, s:I, s:s*}", "text", excerpt_of(stream), "bytes",
                                (json_int_t)stream->bytes, "sha256", is_whole ? digits : NULL);
    EVP_MD_CTX_free(stream->digest);
    mask_free(&stream->mask);
    buf_free(&stream->head);
    buf_free(&stream->tail);
    return members;
}

json_t *trace_output_finish(struct trace_output *output, const char *process, const char *status,
                            int64_t exit_code, bool is_whole)
{
    OWNED struct trace_output *owned = output;
    // clang-format off
    return json_pack("{s:s, s:s, s:o*, s:o*, s:o*}",
        "process", process,
        "status", status,
        "exit_code", exit_code >= 0 ? json_integer(exit_code) : NULL,
        "stdout", output ? describe_stream(&output->streams[0], is_whole) : NULL,
        "stderr", output ? describe_stream(&output->streams[1], is_whole) : NULL);
    // clang-format on
}

static int await_end(const struct job *job, struct init_output *out_end)
{
    for (;;) {
        OWNED_BUF reply = {0};
        struct err err;
        struct init_read read = {.flags = INIT_READ_PEEK, .wait_ms = WAIT_MS};
        int result = job_read(job, read, &reply, out_end, &err);
        if (result < 0 ? err.code != ERR_LIMIT : out_end->state != INIT_JOB_RUNNING)
            return result;
        fiber_sleep(BUSY_RETRY_MS);
    }
}

/* Returns whether it got all up to `end_bytes`. */
static bool fetch(const struct job *job, uint64_t end_bytes, struct trace_output *gathered)
{
    struct init_read read = {.flags = INIT_READ_PEEK};
    for (uint64_t stop = MIN(end_bytes, FETCH_MAX); read.cursor < stop;) {
        OWNED_BUF reply = {0};
        struct init_output output;
        struct err ignored;
        read.max_bytes = (uint32_t)MIN(stop - read.cursor, FETCH_CHUNK);
        if (job_read(job, read, &reply, &output, &ignored) < 0 || output.dropped_bytes > 0 ||
            output.cursor <= read.cursor)
            return false;
        trace_output_feed(gathered, output.out.head, output.err.head);
        read.cursor = output.cursor;
    }
    return read.cursor >= end_bytes;
}

static void follow_main(void *context)
{
    OWNED struct follower *follower = context;
    OWNED_SANDBOX *sandbox = follower->sandbox;
    OWNED_JOB job = follower->job;
    struct job_name name = job_name(sandbox, job.instance, job.number);
    struct init_output end;
    json_t *members = NULL;
    if (await_end(&job, &end) == 0) {
        follower->is_ending = true;
        struct trace_output *output = trace_output_new(sandbox);
        bool is_whole = fetch(&job, end.total_bytes, output);
        members = trace_output_finish(output, name.text, command_status(end.state), end.exit_code,
                                      is_whole);
    } else if (!init_link_is_parked(job.init)) {
        members = trace_output_finish(NULL, name.text, "lost", -1, false);
    }
    /* One that is paused to disk is followed again when it resumes. */
    if (members || !init_link_is_parked(job.init))
        trace_add(sandbox, follower->step, "exit", members);

    list_remove(&follower->link);
    sandbox->trace->all->follower_count--;
    fiber_wake_all(&sandbox->trace->progressed);
}

bool trace_is_following(struct sandbox *sandbox, const struct job *job)
{
    if (sandbox->trace)
        list_for_each(struct follower, follower, &sandbox->trace->followers, link)
            if (follower->job.instance == job->instance && follower->job.number == job->number)
                return true;
    return false;
}

void trace_follow(struct sandbox *sandbox, uint64_t step, const struct job *job)
{
    struct trace *trace = trace_of(sandbox);
    if (!trace || trace_is_following(sandbox, job))
        return;
    size_t count = 0;
    list_for_each(struct follower, other, &trace->followers, link)
        count++;

    struct err ignored;
    bool has_room = count < SANDBOX_FOLLOWERS_MAX && trace->all->follower_count < FOLLOWERS_MAX;
    struct follower *follower = has_room ? malloc(sizeof(*follower)) : NULL;
    if (!follower || fiber_start(follow_main, follower, NULL, &ignored) < 0) {
        free(follower);
        trace_add(sandbox, step, "dropped",
                  json_pack("{s:s, s:s, s:i}", "reason", "too_many", "of", "exit", "count", 1));
        return;
    }
    *follower = (struct follower){.sandbox = sandbox_hold(sandbox), .job = *job, .step = step};
    init_link_hold(job->init);
    list_append(&trace->followers, &follower->link);
    trace->all->follower_count++;
}

bool commands_are_ending(const struct trace *trace)
{
    list_for_each(struct follower, follower, &trace->followers, link)
        if (follower->is_ending)
            return true;
    return false;
}

/* Their own steps aren't known any more, so their ends get the latest. */
static void adopt_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    OWNED_JOB job = {init_link_hold(sandbox->init), sandbox->instance, 0};
    OWNED_BUF reply = {0};
    struct init_status status;
    struct err ignored;
    if (job_status(job.init, true, &reply, &status, &ignored) < 0)
        return;
    for (uint32_t i = 0; i < status.job_count; i++) {
        job.number = status.jobs[i].job;
        if (status.jobs[i].state == INIT_JOB_RUNNING)
            trace_follow(sandbox, history_last_step(sandbox), &job);
    }
}

void commands_adopt(struct sandbox *sandbox)
{
    struct err ignored;
    sandbox_start_fiber(sandbox, adopt_main, &ignored);
}
