/* When a call has to wait for the shared place, and what it gets while that is down. */
#include "runtime/base/clock.h"
#include "runtime/cluster/catalog_state.h"
#include "runtime/cluster/shared.h"
#include "runtime/oci/default.h"
#include "runtime/template/template.h"

/* What is everyone's is polled far more often. */
#define TEMPLATE_FRESH_MS 10000

/* While it is down, just enough to find that it is back. */
static int64_t patience_ms(struct runtime *runtime, bool has_copy)
{
    const struct view *polled = view_of(runtime, TEMPLATE_OWNER);
    if (shared_is_down(runtime) || (polled && view_is_failing(polled)))
        return has_copy ? 250 : 1000;
    return has_copy ? 5000 : 20000;
}

static int look(struct runtime *runtime, const char *owner, bool at_all, bool has_copy,
                struct err *err)
{
    struct view *own = view_of(runtime, owner);
    struct view *other = at_all ? view_of(runtime, TEMPLATE_OWNER) : own;
    if (!own || !other)
        return err_no_memory(err);
    int64_t deadline_ms = clock_monotonic_ms() + patience_ms(runtime, has_copy);
    uint64_t first = view_want(own);
    uint64_t second = view_want(other);
    return view_await(own, first, deadline_ms, err) ?: view_await(other, second, deadline_ms, err);
}

int catalog_look(struct runtime *runtime, const char *owner, struct err *err)
{
    return catalog_is_shared(runtime) ? look(runtime, owner, false, false, err) : 0;
}

int catalog_look_at_all(struct runtime *runtime, const char *owner, struct err *err)
{
    return catalog_is_shared(runtime) ? look(runtime, owner, true, false, err) : 0;
}

static int warn(json_t *warnings, const char *kind, const char *name, struct err *err)
{
    json_t *warning = json_sprintf("The cluster's catalog is out of reach, so this is the runner's "
                                   "copy of the %s %s. It may no longer be the latest.",
                                   kind, name);
    return json_array_append_new(warnings, warning) < 0 ? err_no_memory(err) : 0;
}

int catalog_look_for(struct runtime *runtime, enum entry_kind kind, const char *owner,
                     const char *name, json_t *warnings, struct err *err)
{
    if (!catalog_is_shared(runtime))
        return 0;
    const struct view *view = view_of(runtime, owner);
    const struct catalog_entry *entry = catalog_find_latest(runtime, kind, owner, name);
    if (kind == ENTRY_TEMPLATE && entry && view && view->succeeded > view->failed &&
        clock_monotonic_ms() - view->read_ms < TEMPLATE_FRESH_MS)
        return 0;
    if (look(runtime, owner, false, warnings && entry && !entry->is_absent, err) == 0)
        return 0;

    entry = catalog_find_latest(runtime, kind, owner, name);
    if (!warnings || !entry || entry->is_absent)
        return -1;
    return warn(warnings, entry_kind_name(kind), entry_label(entry).text, err);
}

/* Without a look, a registry's image of that name could be taken for one that was built. */
int catalog_look_for_image(struct runtime *runtime, const char *owner, const char *name,
                           json_t *warnings, struct err *err)
{
    if (!catalog_is_shared(runtime))
        return 0;
    OWNED_JSON *pin = images_find(runtime, owner, name);
    if (view_of(runtime, owner) && !catalog_find_image(runtime, owner, name) &&
        (json_has(pin, "origin") || default_image_is_named(runtime, name)))
        return 0;
    if (look(runtime, owner, true, warnings && pin, err) == 0)
        return 0;

    OWNED_JSON *copy = warnings ? images_find(runtime, owner, name) : NULL;
    return copy ? warn(warnings, "image", json_get_string(copy, "name"), err) : -1;
}
