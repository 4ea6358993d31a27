/* Joins what the sources' threads report, and tells the loop. */
#include <pthread.h>
#include <stdio.h>
#include <uv.h>

#include "mcp-server/front/members_source.h"
#include "runtime/base/log.h"

struct source {
    const char *key; /* in "cluster" */
    int (*open)(const json_t *settings, struct err *err);
    void (*follow)(struct source *source);

    /* Under the lock. */
    bool is_awaited; /* it has yet to be tried */
    bool is_unknown; /* it has yet to answer */
    struct buf members;
    char trouble[ERR_MESSAGE_MAX];
};

static struct source sources[] = {
    {.key = "runners", .open = listed_open, .follow = listed_follow},
    {.key = "kubernetes", .open = kubernetes_open, .follow = kubernetes_follow},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uv_async_t news;
static members_changed *tell;

/* `members` is NULL to keep them. */
static void update(struct source *source, const struct span *members, const char *trouble)
{
    OWNED_BUF copy = {0};
    if (members)
        buf_append_span(&copy, *members);
    if (copy.failed)
        trouble = "Out of memory.";

    pthread_mutex_lock(&lock);
    bool has_changed = source->is_awaited || strcmp(source->trouble, trouble) != 0;
    if (members && !copy.failed) {
        has_changed |= source->is_unknown || !span_equal(*members, buf_span(&source->members));
        struct buf old = source->members;
        source->members = copy;
        copy = old;
        source->is_unknown = false;
    }
    source->is_awaited = false;
    snprintf(source->trouble, sizeof(source->trouble), "%s", trouble);
    pthread_mutex_unlock(&lock);
    if (has_changed)
        uv_async_send(&news);
}

void source_report(struct source *source, struct span members, const char *trouble)
{
    update(source, &members, trouble ?: "");
}

void source_fail(struct source *source, const char *trouble)
{
    update(source, NULL, trouble);
}

static void log_members(const struct buf *all, const struct buf *trouble)
{
    OWNED_BUF text = {0};
    for (size_t i = 0; i < members_count(all); i++) {
        const struct member *member = members_at(all, i);
        buf_printf(&text, "%s%s (%s)", i > 0 ? ", " : "", member->name,
                   member->has_address ? address_format(&member->address).text : "no address");
    }
    if (trouble->length > 0)
        log_line("%s", buf_string(trouble));
    log_line("runners: %s", text.length > 0 ? buf_string(&text) : "none");
}

static void on_news(uv_async_t *handle)
{
    OWNED_BUF all = {0};
    OWNED_BUF trouble = {0};
    bool is_awaited = false;
    bool is_complete = true;
    pthread_mutex_lock(&lock);
    for (const struct source *source = sources; source < sources + ARRAY_LENGTH(sources);
         source++) {
        is_awaited |= source->is_awaited;
        is_complete &= !source->is_unknown;
        buf_append_span(&all, buf_span(&source->members));
        if (source->trouble[0] != '\0')
            buf_printf(&trouble, "%s%s", trouble.length > 0 ? " " : "", source->trouble);
    }
    pthread_mutex_unlock(&lock);

    if (all.failed) {
        uv_async_send(handle);
    } else if (!is_awaited) {
        log_members(&all, &trouble);
        tell((const void *)all.data, members_count(&all), is_complete,
             trouble.length > 0 ? buf_string(&trouble) : NULL);
    }
}

static void *source_main(void *context)
{
    struct source *source = context;
    source->follow(source);
    return NULL;
}

int members_start(const json_t *cluster, members_changed *changed, struct err *err)
{
    for (struct source *source = sources; source < sources + ARRAY_LENGTH(sources); source++) {
        const json_t *settings = json_object_get(cluster, source->key);
        if (settings && source->open(settings, err) < 0)
            return err_wrap(err, "\"cluster.%s\" in config.json", source->key);
        source->is_awaited = source->is_unknown = settings != NULL;
    }
    tell = changed;
    int result = uv_async_init(uv_default_loop(), &news, on_news);
    if (result < 0)
        return err_set(err, ERR_LIMIT, "watch the runners: %s", uv_strerror(result));

    for (struct source *source = sources; source < sources + ARRAY_LENGTH(sources); source++) {
        pthread_t thread;
        if (json_has(cluster, source->key) &&
            (pthread_create(&thread, NULL, source_main, source) != 0 ||
             pthread_detach(thread) != 0))
            return err_set(err, ERR_LIMIT, "The host has no room for another thread.");
    }
    return 0;
}
