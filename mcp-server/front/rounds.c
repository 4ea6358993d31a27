#include "mcp-server/front/rounds.h"

static void note_absent(struct round *round, const char *name)
{
    buf_printf(&round->absent, "%s%s", round->absent.length > 0 ? ", " : "", name);
}

static void part_main(void *context)
{
    struct round_part *part = context;
    struct round *round = part->round;
    if (round->task(part, &part->failure) < 0)
        note_absent(round, part->runner->member.name);
    round->open_count--;
    fiber_wake_all(&round->done);
}

int round_run(struct round *round, struct err *err)
{
    size_t most = 0;
    list_for_each(struct runner, runner, &runners, link)
        most++;
    round->parts = calloc(most + 1, sizeof(*round->parts));
    if (!round->parts)
        return err_no_memory(err);
    fiber_queue_init(&round->done);

    list_for_each(struct runner, runner, &runners, link) {
        struct round_part *part = &round->parts[round->count];
        if (!runner->is_up || fiber_start(part_main, part, NULL, err) < 0) {
            note_absent(round, runner->member.name);
            continue;
        }
        *part = (struct round_part){.round = round, .runner = runner_hold(runner)};
        round->count++;
        round->open_count++;
    }
    if (round->absent.length == 0 && runners_absent())
        note_absent(round, runners_absent());
    while (round->open_count > 0)
        fiber_wait(&round->done, FIBER_FOREVER);

    for (size_t i = 0; i < round->count; i++)
        if (round->parts[i].answer)
            return 0;
    if (round->count == 0)
        return runners_explain_none(err);
    *err = round->parts[0].failure;
    return -1;
}

void round_free(struct round *round)
{
    for (size_t i = 0; i < round->count; i++) {
        runner_release(&round->parts[i].runner);
        json_decref(round->parts[i].answer);
        json_decref(round->parts[i].note);
    }
    free(round->parts);
    buf_free(&round->absent);
}
