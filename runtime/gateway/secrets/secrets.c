/* All secrets: their file, the operator's requests, and who is granted which. */
#include "runtime/gateway/secrets/secrets.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/handover.h"
#include "runtime/base/log.h"
#include "runtime/base/text.h"
#include "runtime/gateway/secrets/secret.h"
#include "runtime/gateway/service.h"

/* {"version": 1, "secrets": [...]}, each in the form of a "set" request. */
#define FILE_NAME "secrets.json"
#define FILE_VERSION 1
#define FILE_BYTES_MAX (16 * MIB)
#define SECRETS_MAX 1000 /* on each shelf */

struct shelf {
    struct secret *all[SECRETS_MAX];
    size_t count;
};

static struct shelf stored;
static struct shelf filed; /* from the config's secrets_file */
static int handover_fd = -1;
static void (*announce)(void);

/* Its place, or the shelf's count. */
static size_t find(const struct shelf *shelf, const char *name, const char *owner)
{
    size_t i = 0;
    for (; i < shelf->count; i++) {
        const struct secret *secret = shelf->all[i];
        if (strcmp(secret->name, name) == 0 &&
            (owner ? secret->owner && strcmp(secret->owner, owner) == 0 : !secret->owner))
            break;
    }
    return i;
}

static const struct secret *get(const struct shelf *shelf, const char *name, const char *owner)
{
    size_t place = find(shelf, name, owner);
    return place < shelf->count ? shelf->all[place] : NULL;
}

/* Goes through those that apply. Start with 0. */
static const struct secret *next_in_force(size_t *place)
{
    if (*place < filed.count)
        return filed.all[(*place)++];
    while (*place - filed.count < stored.count) {
        const struct secret *secret = stored.all[(*place)++ - filed.count];
        if (!get(&filed, secret->name, secret->owner))
            return secret;
    }
    return NULL;
}

const struct secret *secrets_granted(const struct secret_grants *grants, size_t index)
{
    const char *name = json_string_value(json_array_get(grants->names, index));
    if (!name)
        return NULL;
    const struct secret *own =
        get(&filed, name, grants->owner) ?: get(&stored, name, grants->owner);
    return own ?: get(&filed, name, NULL) ?: get(&stored, name, NULL);
}

bool secrets_cover(const struct secret_grants *grants, const struct host_name *name, uint16_t port)
{
    for (size_t i = 0; i < json_array_size(grants->names); i++) {
        const struct secret *secret = secrets_granted(grants, i);
        if (secret && secret_goes_to(secret, name, port))
            return true;
    }
    return false;
}

json_t *secrets_describe(void)
{
    OWNED_JSON *list = json_array();
    size_t place = 0;
    for (const struct secret *secret; (secret = next_in_force(&place));) {
        json_t *item =
            json_pack("{ss ss* sO sb ss}", "name", secret->name, "owner", secret->owner, "hosts",
                      json_object_get(secret->record, "hosts"), "exposed", secret->exposed, "value",
                      secret->exposed ? buf_string(&secret->value) : secret->placeholder);
        if (json_array_append_new(list, item) < 0)
            return NULL;
    }
    return TAKE(list);
}

static int append_stored(json_t *list, const struct secret *secret)
{
    OWNED_BUF value = {0};
    text_encode_base64(&value, buf_span(&secret->value));
    OWNED_JSON *item = json_copy(secret->record);
    if (value.failed || json_object_set_new(item, "value", json_string(buf_string(&value))) < 0)
        return -1;
    return json_array_append(list, item);
}

static int save(struct secret *const *all, size_t count, struct err *err)
{
    OWNED_JSON *file = json_pack("{si s[]}", "version", FILE_VERSION, "secrets");
    for (size_t i = 0; i < count; i++)
        if (append_stored(json_object_get(file, "secrets"), all[i]) < 0)
            return err_no_memory(err);

    OWNED_BUF text = {0};
    if (file)
        json_append(&text, file);
    if (!file || text.failed)
        return err_no_memory(err);
    if (text.length > FILE_BYTES_MAX)
        return err_set(err, ERR_LIMIT, "The secrets take too much room. Remove some first.");
    return file_replace_at(AT_FDCWD, FILE_NAME, buf_span(&text), 0600, err);
}

/*
 * Puts `secret`, or nothing, in place of the one at `place`, which may be the end. It takes effect,
 * and takes `secret`, only once it is saved.
 */
static int replace(size_t place, struct secret *secret, struct err *err)
{
    struct secret *next[SECRETS_MAX];
    size_t count = 0;
    for (size_t i = 0; i <= stored.count; i++) {
        struct secret *kept = i == place ? secret : i < stored.count ? stored.all[i] : NULL;
        if (kept && count == SECRETS_MAX)
            return err_set(err, ERR_LIMIT, "There are %d secrets already.", SECRETS_MAX);
        if (kept)
            next[count++] = kept;
    }
    if (save(next, count, err) < 0)
        return -1;

    if (place < stored.count)
        secret_free(&stored.all[place]);
    for (size_t i = 0; i < count; i++)
        stored.all[i] = next[i];
    stored.count = count;
    return 0;
}

static int check_not_filed(const char *name, const char *owner, struct err *err)
{
    if (get(&filed, name, owner))
        return err_set(err, ERR_CONFLICT, "%s is in the config's secrets_file. Change it there.",
                       name);
    return 0;
}

static int op_set(const json_t *request, json_t *answer, struct err *err)
{
    OWNED_SECRET *secret = NULL;
    if (secret_new(request, &secret, err) < 0 || secret_check_for_slips(secret, err) < 0 ||
        check_not_filed(secret->name, secret->owner, err) < 0 ||
        replace(find(&stored, secret->name, secret->owner), secret, err) < 0)
        return -1;

    const struct secret *kept = TAKE(secret);
    json_object_set(answer, "secret", kept->record);
    log_line("The secret %s was set.", kept->name);
    announce();
    return 0;
}

static int op_remove(const json_t *request, json_t *answer UNUSED, struct err *err)
{
    const char *name = json_get_string(request, "name");
    const char *owner = json_get_string(request, "owner");
    if (!name || (!owner && json_has(request, "owner")))
        return err_set(err, ERR_INVALID_ARGUMENT, "The name and the owner must be text.");

    size_t place = find(&stored, name, owner);
    if (place == stored.count && check_not_filed(name, owner, err) < 0)
        return -1;
    if (place == stored.count)
        return err_set(err, ERR_NOT_FOUND,
                       "There is no secret %s that is %s%s. See: paddock secret list", name,
                       owner ? "only for " : "shared", owner ? owner : "");
    if (replace(place, NULL, err) < 0)
        return -1;
    log_line("The secret %s was removed.", name);
    announce();
    return 0;
}

static int op_list(const json_t *request UNUSED, json_t *answer, struct err *err)
{
    json_t *list = json_array();
    if (json_object_set_new(answer, "secrets", list) < 0)
        return err_no_memory(err);
    size_t place = 0;
    for (const struct secret *secret; (secret = next_in_force(&place));)
        if (json_array_append(list, secret->record) < 0)
            return err_no_memory(err);
    return 0;
}

static void shelf_clear(struct shelf *shelf)
{
    while (shelf->count > 0)
        secret_free(&shelf->all[--shelf->count]);
}

/* From a "follow" request. After a failure, the count is the index of the one that is wrong. */
static int shelf_fill(struct shelf *shelf, const json_t *request, struct err *err)
{
    const json_t *list = json_object_get(request, "secrets");
    while (shelf->count < json_array_size(list)) {
        OWNED_SECRET *secret = NULL;
        if (shelf->count == SECRETS_MAX)
            return err_set(err, ERR_LIMIT, "There are %d secrets already.", SECRETS_MAX);
        if (secret_new(json_array_get(list, shelf->count), &secret, err) < 0 ||
            secret_check_for_slips(secret, err) < 0)
            return -1;
        if (get(shelf, secret->name, secret->owner))
            return err_set(err, ERR_INVALID_ARGUMENT, "An earlier entry has that name and owner.");
        if (json_object_set(secret->record, "in_file", json_true()) < 0)
            return err_no_memory(err);
        shelf->all[shelf->count++] = TAKE(secret);
    }
    return 0;
}

static int op_follow(const json_t *request, json_t *answer, struct err *err)
{
    CLEANUP(shelf_clear) struct shelf next = {0};
    if (shelf_fill(&next, request, err) < 0) {
        json_t *refusal = json_pack("{s:I, s:o}", "refused", (json_int_t)next.count, "why",
                                    json_from_bytes(span_of_string(err->message)));
        return json_object_update_new(answer, refusal) < 0 ? -1 : 0;
    }
    if (next.count == 0 && filed.count == 0)
        return 0;

    OWNED_BUF text = {0};
    json_append(&text, request);
    if (text.failed)
        return err_no_memory(err);
    if (handover_replace(handover_fd, buf_span(&text)) < 0)
        return err_from_errno(err, "keep the secrets for the next gateway");
    shelf_clear(&filed);
    filed = next;
    next.count = 0;
    announce();
    return 0;
}

int secrets_take_over(int fd, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_JSON *request = NULL;
    handover_fd = fd;
    if (handover_read(fd, &text) < 0)
        return err_from_errno(err, "take the secrets over");
    if (json_parse(buf_span(&text), &request, err) < 0)
        return err_set(err, ERR_INTERNAL, "The secrets that were handed over are damaged.");
    /* The reload that follows each start says what is wrong, and in which line. */
    if (shelf_fill(&filed, request, err) < 0)
        shelf_clear(&filed);
    return 0;
}

static int load(struct err *err)
{
    if (access(FILE_NAME, F_OK) < 0 && errno == ENOENT)
        return 0;

    OWNED_BUF text = {0};
    OWNED_JSON *file = NULL;
    if (file_read_at(AT_FDCWD, FILE_NAME, FILE_BYTES_MAX, &text, err) < 0)
        return -1;
    /* The parser's own message would quote the file. */
    if (json_parse(buf_span(&text), &file, err) < 0)
        return err_set(err, ERR_INTERNAL, "It is damaged. Remove it, and set the secrets again.");

    const json_t *list = json_object_get(file, "secrets");
    if (json_get_integer(file, "version") != FILE_VERSION || json_array_size(list) > SECRETS_MAX)
        return err_set(err, ERR_UNSUPPORTED, "A newer Paddock wrote it. Upgrade Paddock.");
    for (; stored.count < json_array_size(list); stored.count++)
        if (secret_new(json_array_get(list, stored.count), &stored.all[stored.count], err) < 0)
            return -1;
    return 0;
}

int secrets_open(int admin_fd, void (*changed)(void), struct err *err)
{
    static const struct service_op ops[] = {
        {"set", op_set},       {"remove", op_remove}, {"list", op_list},
        {"follow", op_follow}, {NULL, NULL},
    };
    static const struct service_options options = {
        .ops = ops,
        .request_max_bytes = FILE_BYTES_MAX,
    };

    announce = changed;
    if (load(err) < 0)
        return err_wrap(err, "the gateway's %s", FILE_NAME);
    return service_open(admin_fd, &options, NULL, err);
}
