#include "integrations/cli/clients/document.h"

json_t *document_find(json_t *root, const struct key_path *path)
{
    for (size_t i = 0; i < path->length; i++)
        root = json_object_get(root, path->keys[i]);
    return root;
}

/* Cuts `path` after its first key that is missing, and gives `value` the objects that were cut. */
static int reach(json_t *root, struct key_path *path, json_t **value, struct err *err)
{
    size_t depth = 0;
    for (json_t *inner; depth + 1 < path->length; depth++, root = inner) {
        if (!(inner = json_object_get(root, path->keys[depth])))
            break;
        if (!json_is_object(inner))
            return err_set(err, ERR_INVALID_ARGUMENT, "\"%s\" should hold keys and their values",
                           path->keys[depth]);
    }
    while (path->length > depth + 1)
        if (!(*value = json_pack("{so}", path->keys[--path->length], *value)))
            return err_no_memory(err);
    return 0;
}

/* In TOML, a table that has no header of its own goes with its last key. */
static void drop_empty_parents(json_t *root, struct key_path path)
{
    while (--path.length > 0) {
        const json_t *parent = document_find(root, &path);
        struct key_path above = path;
        above.length--;
        if (json_is_object(parent) && json_object_size(parent) == 0)
            json_object_del(document_find(root, &above), path.keys[above.length]);
    }
}

static int check_edit(const struct format *format, struct span edited, json_t *expected,
                      const struct key_path *path, json_t *value, struct err *err)
{
    struct key_path above = *path;
    const char *key = above.keys[--above.length];
    json_t *parent = document_find(expected, &above);
    if ((value ? json_object_set(parent, key, value) : json_object_del(parent, key)) < 0)
        return err_no_memory(err);

    OWNED_JSON *found = NULL;
    if (format->parse(edited, &found, err) < 0 && err->code == ERR_LIMIT)
        return -1;
    if (found && !value) {
        drop_empty_parents(expected, *path);
        drop_empty_parents(found, *path);
    }
    if (!json_equal(found, expected))
        return err_set(err, ERR_INTERNAL, "\"%s\" can't be changed without changing more", key);
    return 0;
}

int document_set(const struct format *format, struct buf *text, const struct key_path *path,
                 json_t *value, struct err *err)
{
    OWNED_JSON *root = NULL;
    if (format->parse(buf_span(text), &root, err) < 0)
        return -1;
    const json_t *old = document_find(root, path);
    if (value ? json_equal(old, value) : !old)
        return 0;

    struct key_path reached = *path;
    OWNED_JSON *nested = json_incref(value);
    if (value && reach(root, &reached, &nested, err) < 0)
        return -1;

    OWNED_BUF edited = {0};
    buf_append_span(&edited, buf_span(text));
    if (!edited.failed && format->edit(&edited, &reached, nested, err) < 0)
        return -1;
    if (edited.failed)
        return err_no_memory(err);
    if (check_edit(format, buf_span(&edited), root, &reached, nested, err) < 0)
        return -1;

    struct buf before = *text;
    *text = edited;
    edited = before;
    return 0;
}
