#include "runtime/sandbox/news.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#define PATHS_MAX 1000
#define WARNINGS_MAX 8
#define UNLISTED_MAX 64

void news_free(struct news *news)
{
    json_decref(news->paths);
    json_decref(news->warnings);
    json_decref(news->unlisted);
}

/* Returns the value of the oldest, if that had to go; or 0. */
static int64_t put_last(json_t **object, const char *key, int64_t value, size_t max)
{
    *object = *object ?: json_object();
    json_object_del(*object, key);
    json_object_set_new(*object, key, json_integer(value));
    if (json_object_size(*object) <= max)
        return 0;
    void *oldest = json_object_iter(*object);
    value = json_integer_value(json_object_iter_value(oldest));
    json_object_del(*object, json_object_iter_key(oldest));
    return value;
}

static void count_unlisted(struct news *news, int64_t pull, int64_t count)
{
    char key[24];
    snprintf(key, sizeof(key), "%" PRId64, pull);
    if (pull > 0 && count > 0)
        put_last(&news->unlisted, key, json_get_integer(news->unlisted, key) + count, UNLISTED_MAX);
}

static const char *short_string(const json_t *value)
{
    return json_string_length(value) < PATH_MAX ? json_string_value(value) : NULL;
}

void news_add(struct news *news, const json_t *paths, int64_t count, bool has_moved_head,
              const json_t *warnings)
{
    int64_t pull = ++news->last_pull;
    count = MIN(MAX(count, 0), INT32_MAX);
    for (size_t i = 0; i < MIN(json_array_size(paths), PATHS_MAX); i++) {
        const char *path = short_string(json_array_get(paths, i));
        if (path) {
            count_unlisted(news, put_last(&news->paths, path, pull, PATHS_MAX), 1);
            count--;
        }
    }
    count_unlisted(news, pull, count);

    for (size_t i = 0; i < MIN(json_array_size(warnings), WARNINGS_MAX); i++) {
        const char *warning = short_string(json_array_get(warnings, i));
        if (warning)
            put_last(&news->warnings, warning, pull, WARNINGS_MAX);
    }
    if (has_moved_head)
        news->moved_pull = pull;
}

static json_t *list_since(json_t *object, int64_t heard, size_t max, uint64_t *count)
{
    json_t *list = json_array();
    const char *key;
    const json_t *pull;
    json_object_foreach(object, key, pull) {
        if (json_integer_value(pull) > heard && ++*count <= max)
            json_array_append_new(list, json_string(key));
    }
    return list;
}

static uint64_t unlisted_since(const struct news *news, int64_t heard)
{
    uint64_t sum = 0;
    const char *pull;
    const json_t *count;
    json_object_foreach(news->unlisted, pull, count) {
        if (strtoll(pull, NULL, 10) > heard)
            sum += (uint64_t)json_integer_value(count);
    }
    return sum;
}

json_t *news_paths(const struct news *news, int64_t heard, size_t max, uint64_t *out_count)
{
    *out_count = 0;
    json_t *list = list_since(news->paths, heard, max, out_count);
    *out_count += unlisted_since(news, heard);
    return list;
}

json_t *news_warnings(const struct news *news, int64_t heard)
{
    return list_since(news->warnings, heard, WARNINGS_MAX, &(uint64_t){0});
}

bool news_may_have_changed(const struct news *news, int64_t heard, const char *path)
{
    return json_get_integer(news->paths, path) > heard || unlisted_since(news, heard) > 0;
}
