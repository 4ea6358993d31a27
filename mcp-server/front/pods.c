#include "mcp-server/front/pods.h"

#include <stdio.h>

/* One that is terminating or not ready may hold sandboxes. One that has finished is no more. */
static void note_pod(struct pods *pods, const json_t *pod, bool is_deleted)
{
    struct buf *members = &pods->members;
    struct member member;
    memset(&member, 0, sizeof(member));
    const json_t *status = json_object_get(pod, "status");
    const char *phase = json_get_string(status, "phase") ?: "";
    snprintf(member.name, sizeof(member.name), "%s",
             json_get_string(json_object_get(pod, "metadata"), "name") ?: "");
    member.has_address =
        address_parse(json_get_string(status, "podIP") ?: "", &member.address) == 0;
    member.port = pods->port;

    struct member *known = members_find(members, member.name);
    bool is_gone = is_deleted || strcmp(phase, "Succeeded") == 0 || strcmp(phase, "Failed") == 0;
    if (known && is_gone) {
        memmove(known, members_at(members, members_count(members) - 1), sizeof(member));
        buf_truncate(members, members->length - sizeof(member));
    } else if (known) {
        memcpy(known, &member, sizeof(member));
    } else if (!is_gone && member.name[0] != '\0') {
        buf_append(members, &member, sizeof(member));
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct member *)a)->name, ((const struct member *)b)->name);
}

static void sort(struct buf *members)
{
    if (members->length > 0)
        qsort(members->data, members_count(members), sizeof(struct member), compare_names);
}

int pods_take_page(struct pods *pods, struct span text, struct buf *out_next,
                   struct buf *out_version)
{
    struct err ignored;
    OWNED_JSON *page = NULL;
    if (json_parse(text, &page, &ignored) < 0 || !json_has(page, "items"))
        return -1;

    const json_t *items = json_object_get(page, "items");
    for (size_t i = 0; i < json_array_size(items); i++)
        note_pod(pods, json_array_get(items, i), false);
    sort(&pods->members);

    const json_t *metadata = json_object_get(page, "metadata");
    buf_append_string(out_next, json_get_string(metadata, "continue") ?: "");
    if (out_next->length == 0)
        buf_append_span(out_version, json_get_span(metadata, "resourceVersion"));
    return out_next->failed ? -1 : 0;
}

int pods_take_event(struct pods *pods, struct span line)
{
    struct err ignored;
    OWNED_JSON *event = NULL;
    if (json_parse(line, &event, &ignored) < 0)
        return -1;
    const char *type = json_get_string(event, "type") ?: "";
    bool is_deleted = strcmp(type, "DELETED") == 0;
    if (!is_deleted && strcmp(type, "ADDED") != 0 && strcmp(type, "MODIFIED") != 0)
        return -1;
    note_pod(pods, json_object_get(event, "object"), is_deleted);
    sort(&pods->members);
    return 0;
}
