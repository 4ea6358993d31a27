#include "mcp-server/front/errand.h"

#include "mcp-server/front/whereabouts.h"

#define ATTEMPTS_MAX 12
#define LOSSES_MAX 3
#define WAITS_MAX 2 /* for a sandbox that is most likely on a runner that is down */
#define PAUSE_MS 100
#define NAME_BYTES_MAX 200
#define USUAL_DEFAULT "default"

/* Where an errand has got to. */
struct trip {
    struct errand *errand;
    struct placement place;
    json_t *usual;     /* the client's default sandbox, as it was known at the start */
    json_t *missing;   /* the sandbox that the latest runner lacked */
    json_t *unheard;   /* the name of a runner that took no part in the latest search */
    json_t *asked_for; /* further terms, that a runner has wanted */
    json_t *arguments; /* the wish's, if a runner has added to those */
    bool is_unclaimed; /* no runner that is up has the sandbox */
    bool has_looked;   /* so a guess is no longer good enough */
    unsigned waits;
};

static void trip_free(struct trip *trip)
{
    runner_release(&trip->place.runner);
    json_decref(trip->usual);
    json_decref(trip->unheard);
    json_decref(trip->asked_for);
    json_decref(trip->arguments);
    json_decref(trip->missing);
}

const char *errand_name_in(const json_t *object, const char *key)
{
    const char *name = json_get_string(object, key);
    return name && strlen(name) <= NAME_BYTES_MAX ? name : NULL;
}

void errand_aim_at_creation(struct errand *errand, const json_t *arguments)
{
    errand->aim = AIM_NEW;
    errand->name = errand_name_in(arguments, "source") ?: errand_name_in(arguments, "playback");
    errand->wish.arguments = arguments;
}

static const char *sought(const struct trip *trip)
{
    const struct errand *errand = trip->errand;
    if (trip->missing || errand->name)
        return json_string_value(trip->missing) ?: errand->name;
    return json_string_value(trip->usual) ?: USUAL_DEFAULT;
}

static int go_to_sandbox(struct trip *trip, struct err *err)
{
    struct errand *errand = trip->errand;
    const char *owner = pass_owner(errand->client->pass);
    OWNED_RUNNER *runner =
        trip->has_looked ? NULL : runner_hold(whereabouts_recall(owner, sought(trip)));
    if (runner && !runner_await(runner))
        runner_release(&runner);

    json_decref(TAKE(trip->unheard));
    int found = runner ? 1
                       : whereabouts_find(owner, sought(trip), errand->aim != AIM_SANDBOX, &runner,
                                          &trip->unheard, err);
    trip->is_unclaimed = found == 0;
    if (found < 0)
        return -1;
    /* Whichever takes it from the shared place, or makes the default one, should have room. */
    if (!runner || errand->aim == AIM_NEW)
        return placement_choose(errand->client, &errand->wish, runner, true, &trip->place, err);
    trip->place.runner = TAKE(runner);
    return 0;
}

static int go_home(struct trip *trip, struct err *err)
{
    struct pass *pass = trip->errand->client->pass;
    if ((trip->has_looked || !pass->home->is_up) && pass_check(pass, err) < 0) {
        OWNED_RUNNER *home = runner_hold(pass->home);
        if (err->code == ERR_DENIED || home->is_up || !runner_await(home))
            return -1;
    }
    trip->place.runner = runner_hold(pass->home);
    return 0;
}

static int choose_runner(struct trip *trip, struct err *err)
{
    struct errand *errand = trip->errand;
    OWNED_RUNNER *former = trip->place.runner;
    trip->place = (struct placement){0};
    if (errand->aim == AIM_RUNNER) {
        trip->place.runner = runner_hold(errand->runner);
        return runner_await(errand->runner) ? 0 : runner_explain_absence(errand->runner, err);
    }
    if (pass_is_bound(errand->client->pass))
        return go_home(trip, err);
    if (errand->aim == AIM_NEW && !errand->name && !trip->missing)
        return placement_choose(errand->client, &errand->wish, NULL, false, &trip->place, err);
    if (errand->aim != AIM_ANY || trip->missing)
        return go_to_sandbox(trip, err);
    trip->place.runner =
        runner_hold(runners_pick(errand->name ?: pass_owner(errand->client->pass), former));
    return trip->place.runner ? 0 : runners_explain_none(err);
}

static json_t *make_terms(const struct trip *trip)
{
    const struct client *client = trip->errand->client;
    const struct placement *place = &trip->place;
    // clang-format off
    return json_pack("{s:o*, s:O*, s:s*, s:s*, s:o*, s:o*}",
        "has_created", client->has_created ? json_true() : NULL,
        "default", client->default_sandbox,
        "unclaimed", trip->is_unclaimed ? sought(trip) : NULL,
        "absent", json_string_value(trip->unheard),
        "running", place->running ? json_integer(place->running) : NULL,
        "stored", place->stored ? json_integer(place->stored) : NULL);
    // clang-format on
}

/* A daemon that has started again recognises the repeat, and no other runner would. */
static enum attempt try_runner(struct trip *trip, json_t **out_note, struct err *err)
{
    struct errand *errand = trip->errand;
    struct runner *runner = trip->place.runner;
    OWNED_JSON *terms = make_terms(trip);
    if (!terms || (trip->asked_for && json_object_update(terms, trip->asked_for) < 0)) {
        (void)err_no_memory(err);
        return ATTEMPT_REFUSED;
    }

    runner->placing += errand->aim == AIM_NEW;
    enum attempt outcome = errand->attempt(errand, runner, terms, out_note, err);
    if (outcome == ATTEMPT_LOST && errand->is_harmless)
        outcome = ATTEMPT_UNSENT;
    for (int losses = 1; outcome == ATTEMPT_LOST && errand->is_repeatable && losses < LOSSES_MAX;
         losses++) {
        fiber_sleep(PAUSE_MS); /* for its keeper to notice */
        if (!runner_await(runner))
            break;
        json_decref(TAKE(*out_note));
        outcome = errand->attempt(errand, runner, terms, out_note, err);
        /* The sandbox may have left only since the call ran, and would run it again. */
        if (outcome != ATTEMPT_ANSWERED || json_has(*out_note, "missing")) {
            runner_explain_absence(runner, err);
            outcome = ATTEMPT_LOST;
        }
    }
    runner->placing -= errand->aim == AIM_NEW;
    return outcome;
}

/* Returns whether there is a use in looking further. */
static bool follow_miss(struct trip *trip, const json_t *note)
{
    json_t *missing = json_object_get(note, "missing");
    struct client *client = trip->errand->client;
    bool is_same = span_equal(json_span(missing), span_of_string(sought(trip)));
    if (is_same)
        whereabouts_note(pass_owner(client->pass), sought(trip), NULL);
    json_decref(trip->missing);
    trip->missing = json_incref(missing);
    trip->has_looked = is_same;
    if (!is_same && json_get_bool(note, "is_default")) {
        json_decref(client->default_sandbox);
        client->default_sandbox = json_incref(missing);
    }

    /* The shared place says that a runner has it. That one is down, or has only just got it. */
    if (is_same && trip->is_unclaimed) {
        if (runners_absent() && ++trip->waits > WAITS_MAX)
            return false;
        fiber_sleep(PAUSE_MS);
    }
    return true;
}

static bool add_terms(struct trip *trip, json_t *terms)
{
    trip->asked_for = trip->asked_for ?: json_object();
    return json_object_update_new(trip->asked_for, terms) == 0;
}

static bool follow_volumes(struct trip *trip, json_t *volumes)
{
    const json_t *given = trip->errand->wish.arguments;
    json_t *arguments = json_is_object(given) ? json_copy((json_t *)given) : json_object();
    json_decref(trip->arguments);
    trip->errand->wish.arguments = trip->arguments = arguments;
    return json_object_set(arguments, "volumes", volumes) == 0 &&
           add_terms(trip, json_pack("{s:b}", "knows_volumes", true));
}

/* Returns whether the runner has wanted something that makes another attempt worth while. */
static bool follow_note(struct trip *trip, const json_t *note, int attempts)
{
    struct errand *errand = trip->errand;
    if (errand->aim == AIM_RUNNER)
        return false;
    if (json_get_string(note, "missing"))
        return follow_miss(trip, note);
    if (json_has(note, "volumes"))
        return follow_volumes(trip, json_object_get(note, "volumes"));
    if (json_get_bool(note, "wants_names"))
        return add_terms(trip, whereabouts_list(pass_owner(errand->client->pass)));
    return json_get_bool(note, "is_full") && attempts < LOSSES_MAX;
}

static void remember(const struct trip *trip, const json_t *note)
{
    const char *owner = pass_owner(trip->errand->client->pass);
    size_t index;
    const json_t *name;
    json_array_foreach(json_object_get(note, "made"), index, name) {
        whereabouts_note(owner, json_string_value(name) ?: "", trip->place.runner);
    }
}

int errand_run(struct errand *errand, struct err *err)
{
    CLEANUP(trip_free)
    struct trip trip = {.errand = errand, .usual = json_incref(errand->client->default_sandbox)};
    for (int attempts = 1;; attempts++) {
        OWNED_JSON *note = NULL;
        if (choose_runner(&trip, err) < 0)
            return -1;
        enum attempt outcome = try_runner(&trip, &note, err);
        bool is_last = attempts == ATTEMPTS_MAX;
        if (outcome == ATTEMPT_UNSENT && attempts < LOSSES_MAX) {
            fiber_sleep(PAUSE_MS);
            continue;
        }
        /* A runner forgets the tokens and links of a sandbox that has left it. */
        if (outcome == ATTEMPT_REFUSED && err->code == ERR_DENIED && attempts < LOSSES_MAX &&
            pass_is_bound(errand->client->pass)) {
            trip.has_looked = true;
            continue;
        }
        if (outcome != ATTEMPT_ANSWERED)
            return -1;

        if (is_last || !follow_note(&trip, note, attempts)) {
            remember(&trip, note);
            return 0;
        }
    }
}
