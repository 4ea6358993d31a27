#include "runtime/puller/auth.h"

#include <pthread.h>

#include "runtime/base/text.h"

#define TOKEN_ANSWER_MAX_BYTES (256 * KIB)

static struct {
    const struct oci_reference *reference;
    const struct login *login;
    bool is_operators;
    pthread_mutex_t lock; /* held while a token is fetched, so that all wait for the one */
    struct buf value;
    unsigned generation;
} auth = {.lock = PTHREAD_MUTEX_INITIALIZER};

void auth_open(const struct oci_reference *reference, const struct login *login, bool is_operators)
{
    auth.reference = reference;
    auth.login = login;
    auth.is_operators = is_operators;
}

unsigned auth_current(struct buf *out)
{
    pthread_mutex_lock(&auth.lock);
    buf_append_span(out, buf_span(&auth.value));
    unsigned generation = auth.generation;
    pthread_mutex_unlock(&auth.lock);
    return generation;
}

static const char *credential(const char *key)
{
    return json_get_string(auth.login->credentials, key);
}

static void append_basic(struct buf *out)
{
    if (!credential("username") || !credential("password"))
        return;
    OWNED_BUF pair = {0};
    buf_printf(&pair, "%s:%s", credential("username"), credential("password"));
    buf_append_string(out, "Basic ");
    text_encode_base64(out, buf_span(&pair));
    out->failed |= pair.failed;
}

static int bad_token(struct err *err)
{
    return err_set(err, ERR_DENIED, "The token for %s is missing or malformed.",
                   auth.reference->registry.text);
}

static int keep(void *context, const struct web_answer *answer UNUSED, struct span bytes,
                struct err *err)
{
    struct buf *text = context;
    buf_append_span(text, bytes);
    if (text->failed || text->length > TOKEN_ANSWER_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "The registry's token is too large.");
    return 0;
}

/* The scope is ours to choose: a challenge could ask for a token that may push. */
static int fetch_token(struct web_answer *answer, int channel_fd, struct buf *out, struct err *err)
{
    const struct challenge challenge = answer->challenge;
    OWNED_BUF scope = {0};
    OWNED_BUF fields = {0};
    OWNED_BUF url = {0};
    OWNED_BUF basic = {0};
    OWNED_BUF text = {0};
    buf_printf(&scope, "repository:%s:pull", auth.reference->repository);
    text_append_parameter(&fields, "scope", buf_string(&scope));
    if (challenge.service[0])
        text_append_parameter(&fields, "service", challenge.service);
    buf_append_string(&url, challenge.realm);

    struct web_request request = {.channel_fd = channel_fd, .write = keep, .context = &text};
    if (credential("identity_token")) {
        text_append_parameter(&fields, "grant_type", "refresh_token");
        text_append_parameter(&fields, "client_id", "paddock");
        text_append_parameter(&fields, "refresh_token", credential("identity_token"));
        request.form = buf_string(&fields);
    } else {
        buf_printf(&url, "%c%s", strchr(challenge.realm, '?') ? '&' : '?', buf_string(&fields));
        append_basic(&basic);
        request.authorization = basic.length > 0 ? buf_string(&basic) : NULL;
    }
    request.url = buf_string(&url);
    if (scope.failed || fields.failed || url.failed || basic.failed)
        return err_no_memory(err);
    if (web_send(&request, answer, err) < 0)
        return err_wrap(err, "get a token");
    if (answer->status == 200 && answer_append_token(out, buf_span(&text)) < 0)
        return bad_token(err);
    return 0;
}

static int renew(struct web_answer *answer, int channel_fd, struct err *err)
{
    OWNED_BUF value = {0};
    int result = 0;
    if (credential("registry_token"))
        result =
            answer_append_bearer(&value, credential("registry_token")) < 0 ? bad_token(err) : 0;
    else if (answer->challenge.scheme == CHALLENGE_BEARER)
        result = fetch_token(answer, channel_fd, &value, err);
    else if (answer->challenge.scheme == CHALLENGE_BASIC)
        append_basic(&value);
    if (result < 0 || value.length == 0)
        return result;
    if (value.failed)
        return err_no_memory(err);

    buf_free(&auth.value);
    auth.value = value;
    value = (struct buf){0};
    auth.generation++;
    return 1;
}

int auth_renew(unsigned used, struct web_answer *answer, int channel_fd, struct err *err)
{
    pthread_mutex_lock(&auth.lock);
    int result = used == auth.generation ? renew(answer, channel_fd, err) : 1;
    pthread_mutex_unlock(&auth.lock);
    return result;
}

void auth_explain(struct buf *out)
{
    const char *registry = auth.reference->registry.text;
    if (auth.login->credentials)
        buf_printf(out, "%s credentials were used. Check them, and what they may read.",
                   auth.is_operators ? "The operator's" : "Your");
    else if (auth.login->helper[0])
        buf_printf(out,
                   "The operator's credentials are kept by docker-credential-%s, which only "
                   "`paddock image pull` runs.",
                   auth.login->helper);
    else
        buf_append_string(out, "No credentials were used.");
    buf_printf(out, " To log in, run `docker login %s` and then `paddock image pull %s`.", registry,
               oci_reference_format_short(auth.reference).text);
}
