/* Uploads and downloads, which outlast the calls that wait for them. */
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/cluster/catalog_state.h"

#define PROGRESS_MS 250
#define RETRY_AFTER_SECONDS 1

static void release(struct errand *errand)
{
    if (--errand->holders > 0)
        return;
    entry_release(&errand->entry);
    image_release(&errand->image);
    json_decref(errand->note);
    free(errand);
}

static void errand_main(void *context)
{
    struct errand *errand = context;
    errand->result = errand->run(errand, &errand->failure);
    errand->has_ended = true;
    list_remove(&errand->link);
    fiber_wake_all(&errand->ended);
    release(errand);
}

struct errand *errand_find(struct runtime *runtime, const char *key)
{
    list_for_each(struct errand, errand, &runtime->catalog->cache->errands, link)
        if (strcmp(errand->key, key) == 0)
            return errand;
    return NULL;
}

struct errand *errand_begin(struct runtime *runtime, const char *key,
                            int (*run)(struct errand *, struct err *), struct err *err)
{
    OWNED struct errand *errand = calloc(1, sizeof(*errand));
    if ((errand ? fiber_start(errand_main, errand, NULL, err) : err_no_memory(err)) < 0)
        return NULL;
    errand->runtime = runtime;
    snprintf(errand->key, sizeof(errand->key), "%s", key);
    errand->run = run;
    errand->progress = progress_into(errand->line);
    progress_report(&errand->progress, "Waiting for the shared place", 0, 0);
    errand->holders = 1;
    fiber_queue_init(&errand->ended);
    list_append(&runtime->catalog->cache->errands, &errand->link);
    return TAKE(errand);
}

static int take_result(const struct errand *errand, struct image **out_image, struct err *err)
{
    if (!errand->has_ended)
        return err_set_retry(err, ERR_UNAVAILABLE, RETRY_AFTER_SECONDS,
                             "%s. That goes on: repeat the call to wait for it.", errand->line);
    if (errand->result < 0) {
        *err = errand->failure;
        return -1;
    }
    if (out_image) {
        *out_image = errand->image;
        errand->image->holders++;
    }
    return 0;
}

int errand_await(struct errand *errand, const struct catalog_wait *wait, struct image **out_image,
                 struct err *err)
{
    char shown[PROGRESS_TEXT_MAX] = "";
    errand->holders++;
    while (!errand->has_ended && !fiber_is_cancelled() &&
           clock_monotonic_ms() < wait->deadline_ms) {
        if (strcmp(shown, errand->line) != 0)
            progress_report(wait->progress, errand->line, 0, 0);
        memcpy(shown, errand->line, sizeof(shown));
        fiber_wait_cancellable(&errand->ended,
                               MIN(wait->deadline_ms, clock_monotonic_ms() + PROGRESS_MS));
    }
    int result = take_result(errand, out_image, err);
    release(errand);
    return result;
}
