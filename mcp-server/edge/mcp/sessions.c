/* An id is its owner's tag and 16 random bytes, in hex. */
#include "mcp-server/edge/mcp/sessions.h"

#include "runtime/base/id.h"
#include "runtime/base/text.h"

#define TAG_LENGTH 16

/* Beyond these, the least recently used are forgotten, unless they have a request open. */
#define GROUP_SESSIONS_MAX 512
#define ALL_SESSIONS_MAX 16384

/* One owner's. */
struct session_group {
    struct list link;
    char tag[TAG_LENGTH];
    struct list sessions; /* the least recently used first */
    size_t count;
};

static struct list groups = {&groups, &groups};
static size_t all_count;

/* FNV-1a. It only tells owners apart: one who forges a tag gets a session of their own. */
static void put_tag(char *out, struct span owner)
{
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < owner.length; i++)
        hash = (hash ^ owner.data[i]) * 0x100000001B3;
    text_encode_hex(out, span_of(&hash, sizeof(hash)));
}

struct session_id session_id_new(struct span owner)
{
    struct session_id id;
    uint8_t random[(SESSION_ID_LENGTH - TAG_LENGTH) / 2];
    id_random_bytes(random, sizeof(random));
    put_tag(id.text, owner);
    text_encode_hex(id.text + TAG_LENGTH, span_of(random, sizeof(random)));
    return id;
}

bool session_id_is_of(struct span id, struct span owner)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < id.length; i++)
        if (!memchr(digits, id.data[i], sizeof(digits) - 1))
            return false;
    char tag[TAG_LENGTH + 1];
    put_tag(tag, owner);
    return id.length == SESSION_ID_LENGTH && span_starts_with(id, tag);
}

static struct session_group *find_group(struct span id)
{
    list_for_each(struct session_group, group, &groups, link)
        if (span_equal(span_slice(id, 0, TAG_LENGTH), span_of(group->tag, TAG_LENGTH)))
            return group;
    return NULL;
}

static struct http_session *find(struct session_group *group, struct span id)
{
    if (!group)
        return NULL;
    list_for_each(struct http_session, session, &group->sessions, link)
        if (span_equal(id, span_of(session->id.text, SESSION_ID_LENGTH)))
            return session;
    return NULL;
}

struct span sessions_state(struct span id, struct span owner)
{
    const struct http_session *session =
        session_id_is_of(id, owner) ? find(find_group(id), id) : NULL;
    return session ? buf_span(&session->state) : span_of_string("");
}

static void forget(struct http_session *session)
{
    struct session_group *group = session->group;
    list_remove(&session->link);
    buf_free(&session->state);
    free(session);
    all_count--;
    if (--group->count == 0) {
        list_remove(&group->link);
        free(group);
    }
}

/* From the owner who has the most, so that none can push out another's few. */
static void make_room(struct session_group *group)
{
    if (all_count > ALL_SESSIONS_MAX) {
        list_for_each(struct session_group, other, &groups, link)
            if (other->count > group->count)
                group = other;
    } else if (group->count <= GROUP_SESSIONS_MAX) {
        return;
    }
    list_for_each(struct http_session, session, &group->sessions, link) {
        if (session->holders == 0) {
            forget(session);
            return;
        }
    }
}

static struct http_session *add(struct session_group *group, struct span id)
{
    OWNED struct http_session *session = calloc(1, sizeof(*session));
    if (!session)
        return NULL;
    if (!group) {
        group = calloc(1, sizeof(*group));
        if (!group)
            return NULL;
        memcpy(group->tag, id.data, TAG_LENGTH);
        list_init(&group->sessions);
        list_append(&groups, &group->link);
    }
    memcpy(session->id.text, id.data, SESSION_ID_LENGTH);
    session->group = group;
    list_init(&session->posts);
    list_init(&session->link);
    group->count++;
    all_count++;
    return TAKE(session);
}

int sessions_hold(struct span id, struct http_session **out_session, struct err *err)
{
    struct session_group *group = find_group(id);
    struct http_session *session = find(group, id) ?: add(group, id);
    if (!session)
        return err_no_memory(err);
    list_remove(&session->link);
    list_append(&session->group->sessions, &session->link);
    session->holders++;
    *out_session = session;
    return 0;
}

void sessions_release(struct http_session **held)
{
    struct http_session *session = TAKE(*held);
    if (!session || --session->holders > 0)
        return;
    if (session->has_ended || session->state.length > 0)
        make_room(session->group);
    else
        forget(session);
}
