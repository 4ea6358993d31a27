/*
 * What each step did to the files. Equal digests settle a step. Otherwise each listed change waits
 * for its like from the other run: in the same step, or in a later one if processes were at work in
 * the background, since their writes fall on either side of a checkpoint. What is left differs,
 * and so does a path whose last change is not the same on both sides.
 */
#include "integrations/cli/replay/compare.h"

#define PATHS_SHOWN 10
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

enum side {
    RECORDED,
    REPLAYED
};

struct ledger {
    struct run *recorded;
    const struct run *replayed;
    size_t next[2];     /* in each run's listings */
    json_t *waiting[2]; /* by a change's text: [the index of its action, its path] */
    json_t *last[2];    /* by a path: [the index of its last change's action, the path, its text] */
    json_t *paths;      /* by the index of an action: the set of those that differ, or null */
    int64_t busy_until_us;
    bool has_failed;
};

/* The listings of one step, on one side. */
struct share {
    const json_t *last;
    size_t count;
    bool is_lost;
    bool is_partial; /* the paths and their hashes don't tell all */
    bool is_stray;   /* one is of a step that no call made */
};

static void note_path(struct ledger *ledger, const json_t *entry)
{
    size_t index = (size_t)json_integer_value(json_array_get(entry, 0));
    if (!json_is_object(json_array_get(ledger->paths, index)))
        json_array_set_new(ledger->paths, index, json_object());
    const char *path = json_string_value(json_array_get(entry, 1)) ?: "?";
    ledger->has_failed |=
        json_object_set(json_array_get(ledger->paths, index), path, json_true()) < 0;
}

/* Whether a file was added or modified depends on which checkpoint first saw it. */
static void describe_change(struct buf *out, const json_t *change)
{
    static const char *const keys[] = {"path", "type", "mode", "size", "sha256"};
    size_t count = json_member_is(change, "change", "deleted") ? 1 : ARRAY_LENGTH(keys);
    for (size_t i = 0; i < count; i++)
        json_append(out, json_object_get(change, keys[i]) ?: json_null());
}

/* A checkpoint may catch a file that a background process has opened, and not yet written. */
static void forget_empty_state(json_t *waiting, json_t *change)
{
    OWNED_JSON *empty = json_pack("{s:i, s:s}", "size", 0, "sha256", EMPTY_SHA256);
    OWNED_BUF key = {0};
    if (json_get_integer(change, "size") <= 0 || json_member_is(change, "change", "deleted") ||
        json_object_update_missing(empty, change) < 0)
        return;
    describe_change(&key, empty);
    json_object_del(waiting, buf_string(&key));
}

static void enter(struct ledger *ledger, enum side side, size_t index, const json_t *listing)
{
    size_t at;
    json_t *change;
    json_array_foreach(json_object_get(listing, "changes"), at, change) {
        forget_empty_state(ledger->waiting[side], change);
        OWNED_BUF key = {0};
        describe_change(&key, change);
        ledger->has_failed |= key.failed;
        if (json_object_del(ledger->waiting[!side], buf_string(&key)) == 0)
            continue;
        const json_t *earlier = json_object_get(ledger->waiting[side], buf_string(&key));
        if (earlier)
            note_path(ledger, earlier);
        json_t *entry = json_pack("[I, O?]", (json_int_t)index, json_object_get(change, "path"));
        ledger->has_failed |=
            json_object_set_new(ledger->waiting[side], buf_string(&key), entry) < 0;
    }
}

static void note_last_changes(struct ledger *ledger, enum side side, size_t index,
                              const json_t *listing)
{
    size_t at;
    const json_t *change;
    json_array_foreach(json_object_get(listing, "changes"), at, change) {
        OWNED_BUF text = {0};
        describe_change(&text, change);
        const char *path = json_get_string(change, "path") ?: "?";
        json_t *entry = json_pack("[I, s, s]", (json_int_t)index, path, buf_string(&text));
        ledger->has_failed |=
            json_object_set_new(ledger->last[side], path, entry) < 0 || text.failed;
    }
}

static void forget_last_changes(struct ledger *ledger)
{
    json_object_clear(ledger->last[RECORDED]);
    json_object_clear(ledger->last[REPLAYED]);
}

/* The same changes in another order cancel out, and leave other files. */
static void compare_last_changes(struct ledger *ledger)
{
    const char *path;
    const json_t *before;
    json_object_foreach(ledger->last[RECORDED], path, before) {
        const json_t *after = json_object_get(ledger->last[REPLAYED], path);
        if (!after || json_equal(json_array_get(before, 2), json_array_get(after, 2)))
            continue;
        bool is_later = json_integer_value(json_array_get(after, 0)) >
                        json_integer_value(json_array_get(before, 0));
        note_path(ledger, is_later ? after : before);
    }
    forget_last_changes(ledger);
}

static void close_books(struct ledger *ledger)
{
    compare_last_changes(ledger);
    for (size_t side = 0; side < ARRAY_LENGTH(ledger->waiting); side++) {
        const char *key;
        const json_t *entry;
        json_object_foreach(ledger->waiting[side], key, entry) {
            note_path(ledger, entry);
        }
        json_object_clear(ledger->waiting[side]);
    }
}

static const json_t *listing_at(const struct ledger *ledger, enum side side, size_t index)
{
    return json_array_get((side == RECORDED ? ledger->recorded : ledger->replayed)->listings,
                          index);
}

static struct share take_share(struct ledger *ledger, enum side side, int64_t step)
{
    struct share share = {0};
    for (const json_t *listing; (listing = listing_at(ledger, side, ledger->next[side])) &&
                                json_get_integer(listing, "step") <= step;
         ledger->next[side]++) {
        share.last = listing;
        share.count++;
        share.is_lost |= !json_member_is(listing, "kind", "changes");
        share.is_stray |= json_get_integer(listing, "step") < step;
        share.is_partial |= !json_get_string(listing, "digest") || json_has(listing, "cut") ||
                            json_get_integer(listing, "total") !=
                                (int64_t)json_array_size(json_object_get(listing, "changes"));
    }
    return share;
}

static size_t count_waiting(const struct ledger *ledger)
{
    return json_object_size(ledger->waiting[RECORDED]) +
           json_object_size(ledger->waiting[REPLAYED]);
}

/* A step's checkpoint comes after its reply, and gets no listing if undo is off by then. */
static bool precedes_end_of_undo(const struct run *run, size_t index)
{
    while (++index < run->count && run->actions[index].kind == ACTION_OTHER)
        if (json_is_false(json_object_get(action_arguments(&run->actions[index]), "undo")))
            return true;
    return false;
}

static void compare_step(struct ledger *ledger, size_t index)
{
    struct action *action = &ledger->recorded->actions[index];
    const struct share shares[] = {take_share(ledger, RECORDED, action->step),
                                   take_share(ledger, REPLAYED, action->replay_step)};
    bool is_racing = ledger->busy_until_us > action->began_us || shares[REPLAYED].is_stray ||
                     action->kind == ACTION_CHECKPOINT;
    if (!is_racing)
        close_books(ledger);

    /* A step's listing comes after its call, so a trace that breaks off may lack the last ones. */
    bool may_be_lost = shares[RECORDED].count < shares[REPLAYED].count &&
                       precedes_end_of_undo(ledger->recorded, index);
    for (enum side side = RECORDED; side <= REPLAYED; side++)
        may_be_lost |= shares[side].is_lost ||
                       ((side == RECORDED ? ledger->recorded : ledger->replayed)->gap &&
                        shares[side].count == 0 && !listing_at(ledger, side, ledger->next[side]));
    if (may_be_lost) {
        action_doubt(action, "The list of its changes is missing.");
        forget_last_changes(ledger);
        return;
    }
    for (enum side side = RECORDED; side <= REPLAYED; side++)
        for (size_t i = ledger->next[side] - shares[side].count; i < ledger->next[side]; i++)
            note_last_changes(ledger, side, index, listing_at(ledger, side, i));

    const char *digest = json_get_string(shares[RECORDED].last, "digest");
    bool has_digests = shares[RECORDED].count == 1 && shares[REPLAYED].count == 1 && digest &&
                       json_get_string(shares[REPLAYED].last, "digest");
    if (has_digests && json_member_is(shares[REPLAYED].last, "digest", digest))
        return;

    size_t waited = count_waiting(ledger);
    for (enum side side = RECORDED; side <= REPLAYED; side++)
        for (size_t i = ledger->next[side] - shares[side].count; i < ledger->next[side]; i++)
            enter(ledger, side, index, listing_at(ledger, side, i));

    if (has_digests && waited == 0 && count_waiting(ledger) == 0)
        action_differs(action, json_pack("{s:s, s:[], s:s}", "what", "files", "paths", "note",
                                         "Owners or extended attributes differ, or files beyond "
                                         "those that the trace lists."));
    else if (shares[RECORDED].is_partial || shares[REPLAYED].is_partial)
        action_doubt(action, "It changed more files or bytes than the trace has hashes for.");
}

/* Steps whose changes were listed together are as sure as the last of them, which has the list. */
static void spread_findings(struct run *recorded, size_t index, int64_t first_step)
{
    const struct action *last = &recorded->actions[index];
    if (!last->doubt && !last->differences && last->replay_step != RUN_NO_STEP)
        return;
    while (index-- > 0 && recorded->actions[index].step >= first_step)
        action_doubt(&recorded->actions[index],
                     "Its changes are listed with a later step's, which didn't match.");
}

static void report_paths(struct action *action, json_t *set)
{
    json_t *paths = json_array();
    const char *path;
    const json_t *value;
    json_object_foreach(set, path, value) {
        if (json_array_size(paths) < PATHS_SHOWN)
            json_array_append_new(paths, json_string(path));
    }
    action_differs(action, json_pack("{s:s, s:o, s:I}", "what", "files", "paths", paths, "total",
                                     (json_int_t)json_object_size(set)));
}

static void report(struct ledger *ledger)
{
    struct run *recorded = ledger->recorded;
    ledger->next[RECORDED] = 0;
    for (size_t i = 0; i < recorded->count; i++) {
        struct action *action = &recorded->actions[i];
        if (action->kind == ACTION_OTHER)
            continue;
        if (json_is_object(json_array_get(ledger->paths, i)))
            report_paths(action, json_array_get(ledger->paths, i));
        const json_t *listing = take_share(ledger, RECORDED, action->step).last;
        if (listing)
            spread_findings(recorded, i, listing_first_step(listing));
    }
}

static void ledger_free(struct ledger *ledger)
{
    json_decref(ledger->waiting[RECORDED]);
    json_decref(ledger->waiting[REPLAYED]);
    json_decref(ledger->last[RECORDED]);
    json_decref(ledger->last[REPLAYED]);
    json_decref(ledger->paths);
}

int compare_files(struct run *recorded, const struct run *replayed, struct err *err)
{
    CLEANUP(ledger_free)
    struct ledger ledger = {.recorded = recorded,
                            .replayed = replayed,
                            .waiting = {json_object(), json_object()},
                            .last = {json_object(), json_object()},
                            .paths = json_array()};
    bool has_undo = json_get_bool(recorded->created, "undo");
    for (size_t i = 0; i < recorded->count; i++) {
        struct action *action = &recorded->actions[i];
        ledger.has_failed |= json_array_append(ledger.paths, json_null()) < 0;
        if (text_is(action->tool, "sandbox_update") && json_has(action_arguments(action), "undo"))
            has_undo = json_get_bool(action_arguments(action), "undo");
        if (action->replay_step == RUN_NO_STEP)
            continue;

        const json_t *coming = listing_at(&ledger, RECORDED, ledger.next[RECORDED]);
        bool is_merged = coming && listing_first_step(coming) <= action->step &&
                         action->step < json_get_integer(coming, "step");
        if (!has_undo)
            action_doubt(action, "The run had undo off, so the trace lists none of its changes.");
        else if (!is_merged)
            compare_step(&ledger, i);

        const char *process = action_process(action);
        const json_t *end = process ? json_object_get(recorded->exits, process) : NULL;
        if (process && !json_member_is(action_result(action), "status", "exited"))
            ledger.busy_until_us = MAX(ledger.busy_until_us, end ? event_time_us(end) : INT64_MAX);
        ledger.busy_until_us = MAX(ledger.busy_until_us, action->ended_us - RUN_SLACK_US);
    }
    close_books(&ledger);
    report(&ledger);
    return ledger.has_failed ? err_no_memory(err) : 0;
}
