#include "tests/unit/inspect/dialogue.h"

#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/gateway/inspect/tls.h"

#define PATIENCE_MS 20000

struct play {
    const struct dialogue *dialogue;
    struct inspection inspection;
    struct channel sides[2];
    unsigned running;
    bool server_is_ready;
    struct fiber_queue changed;
    struct buf denials;
    struct buf failure;
};

static void record_denial(const struct inspection *inspection, const char *reason,
                          const char *detail UNUSED)
{
    buf_append_string(&CONTAINER_OF(inspection, struct play, inspection)->denials, reason);
}

static void leave(struct play *play)
{
    play->running--;
    fiber_wake_all(&play->changed);
}

static void run_gateway(void *context)
{
    struct play *play = context;
    (play->dialogue->uses_tls ? inspect_tls : inspect_plain)(&play->inspection);
    socket_close(&play->inspection.client);
    socket_close(&play->inspection.upstream);
    leave(play);
}

static void accept_tls(void *context)
{
    struct play *play = context;
    struct host_name name = fixture_host;
    struct err err;
    if (play->dialogue->server_name)
        host_name_parse(span_of_string(play->dialogue->server_name), &name, &err);
    tls_accept(&play->sides[SERVER], &name, &err);
    play->server_is_ready = true;
    leave(play);
}

static void receive(struct channel *channel, size_t length, struct buf *out)
{
    uint8_t piece[4096];
    ssize_t got;
    while (out->length < length &&
           (got = channel_read(channel, piece, MIN(sizeof(piece), length - out->length))) > 0)
        buf_append(out, piece, (size_t)got);
}

static bool take_step(struct channel *channel, const struct step *step, struct buf *got)
{
    switch (step->act) {
    case ACT_SENDS:
        return channel_write(channel, step->bytes) == 0;
    case ACT_GETS:
        receive(channel, step->bytes.length, got);
        return span_equal(buf_span(got), step->bytes);
    case ACT_GETS_END:
        receive(channel, SIZE_MAX, got);
        if (step->bytes.length == 0)
            return got->length == 0;
        return memmem(buf_string(got), got->length, step->bytes.data, step->bytes.length);
    case ACT_FINISHES:
        channel_finish(channel);
    }
    return true;
}

static void run_script(void *context)
{
    struct play *play = context;
    struct err err;
    if (play->dialogue->uses_tls) {
        play->running++;
        fixture_start(accept_tls, play);
        if (tls_connect(&play->sides[CLIENT], &fixture_host, &err) < 0)
            buf_append_string(&play->failure, err.message);
        while (!play->server_is_ready)
            fiber_wait(&play->changed, FIBER_FOREVER);
    }

    const struct step *steps = play->dialogue->steps;
    for (size_t i = 0; steps[i].act && play->failure.length == 0; i++) {
        OWNED_BUF got = {0};
        if (take_step(&play->sides[steps[i].side], &steps[i], &got))
            continue;
        buf_printf(&play->failure, "step %zu has\n", i + 1);
        text_append_printable(&play->failure, span_slice(steps[i].bytes, 0, 1000));
        buf_append_string(&play->failure, "\nbut got\n");
        text_append_printable(&play->failure, span_slice(buf_span(&got), 0, 1000));
    }
    for (size_t i = 0; i < ARRAY_LENGTH(play->sides); i++) {
        channel_free(&play->sides[i]);
        socket_close(&play->sides[i].socket);
    }
    leave(play);
}

static void await_all(struct play *play)
{
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
    while (play->running > 0 && fiber_wait(&play->changed, deadline_ms))
        continue;
}

static void direct(void *context)
{
    struct play *play = context;
    play->running = 2;
    fixture_start(run_gateway, play);
    fixture_start(run_script, play);
    await_all(play);

    if (play->running > 0) {
        buf_append_string(&play->failure, play->sides[CLIENT].socket ? "" : "the gateway hangs");
        for (size_t i = 0; i < ARRAY_LENGTH(play->sides); i++)
            if (play->sides[i].socket)
                socket_abort(play->sides[i].socket);
        await_all(play);
        buf_append_string(&play->failure, " (timed out)");
    }
    fiber_stop_loop();
}

void dialogue_check(const struct dialogue *dialogue)
{
    struct play play = {
        .dialogue = dialogue,
        .inspection = {.name = &fixture_host,
                       .port = dialogue->uses_tls ? 443 : 80,
                       .proxy_fields = dialogue->proxy_fields,
                       .grants = &fixture_grants,
                       .deny = record_denial},
    };
    fiber_queue_init(&play.changed);
    fixture_socket_pair(&play.sides[CLIENT].socket, &play.inspection.client);
    fixture_socket_pair(&play.sides[SERVER].socket, &play.inspection.upstream);
    fixture_run(direct, &play);

    if (play.failure.length > 0)
        fail_msg("%s", buf_string(&play.failure));
    assert_string_equal(buf_string(&play.denials), dialogue->denial ? dialogue->denial : "");
    buf_free(&play.denials);
}
