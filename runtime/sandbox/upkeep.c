/* What the daemon does for the host as a whole, every so often. */
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/volumes.h"
#include "runtime/oci/images.h"
#include "runtime/pool/pool.h"

/* A btrfs pool whose sparse file can't grow turns read-only, so writing stops well before that. */
#define DISK_RESERVE_BYTES (256 * MIB)
#define POOL_RESERVE_BYTES (32 * MIB)
#define TIDY_AFTER_REMOVAL_MS 600000

uint64_t runtime_disk_limit_bytes(const struct runtime *runtime, const struct limits *limits)
{
    return runtime->disk_low ? MIB : limits->disk_mb * MIB;
}

static bool any_running(struct runtime *runtime)
{
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (sandbox_is_running(sandbox))
            return true;
    return false;
}

static int prune_images(struct runtime *runtime, struct err *err)
{
    struct launcher_request request = {
        .op = LAUNCHER_IMAGE_PRUNE, .image_count = 1, .images = {runtime->image}};
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link) {
        bool listed = !sandbox_is_running(sandbox) || sandbox->image.text[0] == '\0' ||
                      !machine_is_host(sandbox->machine);
        for (uint32_t i = 0; i < request.image_count; i++)
            listed |= strcmp(request.images[i].text, sandbox->image.text) == 0;
        if (listed)
            continue;
        if (request.image_count == LAUNCHER_IMAGES_MAX)
            return 0;
        request.images[request.image_count++] = sandbox->image;
    }
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

/* The caller holds the image's lock. */
static int refresh_image(struct runtime *runtime, enum launcher_look look, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_IMAGE_REFRESH, .flag = look};
    struct launcher_reply reply;
    if (launcher_call(runtime->launcher, &request, &reply, NULL, err) < 0)
        return err_wrap(err, "build the host image");
    runtime->image = reply.image;
    return 0;
}

int runtime_image(struct runtime *runtime, struct image_id *out_image, struct err *err)
{
    /* After a crash, every start would wait for a walk of /usr. */
    enum launcher_look look =
        runtime->has_taken_over ? LAUNCHER_LOOK_THOROUGH_UNLESS_RECENT : LAUNCHER_LOOK_THOROUGH;
    int result = 0;
    if (runtime->image.text[0] == '\0') {
        fiber_lock(&runtime->image_lock, FIBER_FOREVER);
        if (runtime->image.text[0] == '\0')
            result = refresh_image(runtime, look, err);
        fiber_unlock(&runtime->image_lock);
    }
    *out_image = runtime->image;
    return result;
}

static int check_image(struct runtime *runtime, enum launcher_look look, struct err *err)
{
    fiber_lock(&runtime->image_lock, FIBER_FOREVER);
    int result = runtime->image.text[0] != '\0' ? refresh_image(runtime, look, err) : 0;
    fiber_unlock(&runtime->image_lock);

    /* Also without a host image: this is when the pool finds those that have died. */
    pool_review(runtime);
    return result;
}

static int glance_at_image(struct runtime *runtime, struct err *err)
{
    return check_image(runtime, LAUNCHER_LOOK_QUICK, err);
}

static int examine_image(struct runtime *runtime, struct err *err)
{
    /* The walk of /usr is skipped while nobody starts sandboxes. */
    bool used = runtime->image_used;
    runtime->image_used = false;
    if (check_image(runtime, used ? LAUNCHER_LOOK_THOROUGH : LAUNCHER_LOOK_QUICK, err) < 0)
        return -1;

    fiber_lock(&runtime->image_lock, FIBER_FOREVER);
    int result = runtime->image.text[0] != '\0' ? prune_images(runtime, err) : 0;
    fiber_unlock(&runtime->image_lock);
    return result;
}

/*
 * btrfs frees a sandbox's space some commits after its removal, so we come back for a while. Each
 * time looks at every sandbox, and so the waits double.
 */
static int tidy(struct runtime *runtime, struct err *err)
{
    int64_t now_ms = clock_monotonic_ms();
    int64_t last_age_ms = runtime->tidied_ms - runtime->removed_ms;
    if (last_age_ms > TIDY_AFTER_REMOVAL_MS || now_ms - runtime->tidied_ms < last_age_ms)
        return 0;
    runtime->tidied_ms = now_ms;
    return launcher_call(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_TIDY}, NULL,
                         NULL, err);
}

/* fsync does nothing on a volatile overlay, so this bounds what a crash of the host can lose. */
static int flush(struct runtime *runtime, struct err *err)
{
    return any_running(runtime) || runtime->tombstones.length > 0 ? runtime_flush(runtime, err) : 0;
}

static int keep_settings(struct sandbox_settings *settings UNUSED, void *context UNUSED,
                         struct err *err UNUSED)
{
    return 0;
}

static int check_space(struct runtime *runtime, struct err *err)
{
    struct launcher_reply reply;
    struct launcher_request request = {.op = LAUNCHER_SPACE,
                                       .flag = runtime->config.cluster.is_joined};
    if (launcher_call(runtime->launcher, &request, &reply, NULL, err) < 0)
        return -1;
    uint64_t total_mb =
        runtime->config.total_memory_mb ?: runtime->host_memory_mb * LAUNCHER_MEMORY_PERCENT / 100;
    runtime->memory_share = (double)reply.space.memory_used_bytes / (double)(total_mb * MIB);

    bool low = reply.space.host_free_bytes < DISK_RESERVE_BYTES ||
               reply.space.pool_free_bytes < POOL_RESERVE_BYTES;
    if (low == runtime->disk_low)
        return 0;

    log_line(low ? "the disk is almost full: sandboxes can't write" : "the disk has room again");
    runtime->disk_low = low;
    pool_review(runtime);

    /* An update applies the limits anew, even if it then can't be recorded. */
    OWNED_SANDBOX_LIST all = {0};
    if (registry_snapshot(runtime, &all, err) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++) {
        if (!sandbox_is_running(all.items[i]))
            continue;
        sandbox_update(all.items[i], keep_settings, NULL, err);
        volumes_prepare(all.items[i], err);
    }
    return 0;
}

/* Each has a fiber, so that a slow one doesn't hold up the others. */
static struct task {
    const char *name;
    int64_t interval_ms;
    int (*run)(struct runtime *runtime, struct err *err);
    struct runtime *runtime;
} tasks[] = {
    {"check the disk's free space", 1000, check_space, NULL},
    {"flush the sandboxes' files", 5000, flush, NULL},
    {"check the host image", 5000, glance_at_image, NULL},
    {"examine the host image", 300000, examine_image, NULL},
    {"tend the images", 1000, images_tend, NULL},
    {"prune the workspaces' bases", 10000, bases_prune, NULL},
    {"tidy the storage", 10000, tidy, NULL},
};

static void task_main(void *context)
{
    const struct task *task = context;
    bool failing = false;
    for (fiber_sleep(task->interval_ms); !task->runtime->closing; fiber_sleep(task->interval_ms)) {
        struct err err;
        bool failed = task->run(task->runtime, &err) < 0;
        if (failed && !failing)
            log_line("%s: %s", task->name, err.message);
        failing = failed;
    }
}

int upkeep_start(struct runtime *runtime, struct err *err)
{
    runtime_note_removal(runtime);
    if (check_space(runtime, err) < 0)
        log_line("%s: %s", tasks[0].name, err->message);
    for (size_t i = 0; i < ARRAY_LENGTH(tasks); i++) {
        tasks[i].runtime = runtime;
        if (fiber_start(task_main, &tasks[i], NULL, err) < 0)
            return -1;
    }
    return 0;
}
