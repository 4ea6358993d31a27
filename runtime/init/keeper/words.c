#include "runtime/init/keeper/words.h"

#define FIRST_CAPACITY 16

void words_free(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (struct words){0};
}

static bool make_room(struct words *words)
{
    if (words->count + 2 <= words->capacity)
        return true;

    size_t capacity = MAX(FIRST_CAPACITY, 2 * words->capacity);
    char **items = reallocarray(words->items, capacity, sizeof(*items));
    if (!items)
        return false;
    words->items = items;
    words->capacity = capacity;
    return true;
}

/* Takes `word`, which is NULL if it couldn't be allocated. A `place` past the last adds it. */
static void store(struct words *words, size_t place, char *word)
{
    if (!word || !make_room(words)) {
        free(word);
        words->failed = true;
        return;
    }
    if (place < words->count)
        free(words->items[place]);
    else
        words->items[++words->count] = NULL;
    words->items[place] = word;
}

void words_add(struct words *words, const char *word)
{
    store(words, words->count, strdup(word));
}

/* `name` ends at "=" or NUL. Returns `count` if there is no such variable. */
static size_t find(const struct words *words, const char *name)
{
    size_t length = strcspn(name, "=");
    size_t place = 0;
    while (place < words->count &&
           (strncmp(words->items[place], name, length) != 0 || words->items[place][length] != '='))
        place++;
    return place;
}

const char *words_get(const struct words *words, const char *name)
{
    size_t place = find(words, name);
    return place < words->count ? words->items[place] + strlen(name) + 1 : NULL;
}

void words_put(struct words *words, const char *variable)
{
    store(words, find(words, variable), strdup(variable));
}

void words_set(struct words *words, const char *name, const char *value)
{
    char *variable = malloc(strlen(name) + strlen(value) + 2);
    if (variable)
        stpcpy(stpcpy(stpcpy(variable, name), "="), value);
    store(words, find(words, name), variable);
}

void words_set_default(struct words *words, const char *name, const char *value)
{
    if (!words_get(words, name))
        words_set(words, name, value);
}
