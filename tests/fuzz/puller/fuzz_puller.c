/* Names and patterns keep their meaning in their plain forms, and a registry may say anything. */
#include "runtime/base/wire.h"
#include "runtime/puller/answer.h"
#include "runtime/puller/challenge.h"
#include "runtime/puller/credentials.h"
#include "runtime/puller/manifest.h"
#include "runtime/puller/reach.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/splice.h"

#define DIGEST "\"sha256:0000000000000000000000000000000000000000000000000000000000000000\""

static const char good_login[] =
    "{\"auths\": {\"https://a.b/v1/\": {\"registrytoken\": \"\", \"identitytoken\": \"\", \"auth\":"
    " \"YTpi\", \"username\": \"u\", \"password\": \"p\"}}, \"credHelpers\": {\"a.b\": \"h\"},"
    " \"credsStore\": \"s\", \"Username\": \"<token>\", \"Secret\": \"s\"}";
static const char good_description[] =
    "{\"digest\": " DIGEST ", \"name\": \"a\", \"layers\": [{\"size\": 1, \"digest\": " DIGEST
    ", \"diff_id\": " DIGEST "}], \"config\": {\"env\": {\"A\": \"\"}, \"workdir\": \"\","
    " \"user\": \"\"}}";

static void check_name(const struct oci_reference *reference)
{
    struct err err;
    struct oci_reference again;
    struct oci_name full = oci_reference_format(reference);
    FUZZ_REQUIRE(!strpbrk(full.text, "?#%*\\ \r\n") && !strstr(full.text, "/."));
    FUZZ_REQUIRE(oci_reference_parse(full.text, &again, &err) == 0);
    FUZZ_REQUIRE(strcmp(full.text, oci_reference_format(&again).text) == 0);
    FUZZ_REQUIRE(oci_reference_parse(oci_reference_format_short(reference).text, &again, &err) ==
                 0);
    FUZZ_REQUIRE(strcmp(full.text, oci_reference_format(&again).text) == 0);
    FUZZ_REQUIRE(oci_pattern_matches(oci_pattern_of(reference).text, reference));
}

static void check_patterns(const char *one, const char *other,
                           const struct oci_reference *reference)
{
    struct err err;
    struct oci_name a;
    struct oci_name b;
    struct oci_name both;
    if (oci_pattern_parse(one, &a, &err) < 0 || oci_pattern_parse(other, &b, &err) < 0)
        return;
    FUZZ_REQUIRE(oci_pattern_parse(a.text, &both, &err) == 0 && strcmp(a.text, both.text) == 0);
    FUZZ_REQUIRE(
        (oci_pattern_matches(a.text, reference) && oci_pattern_matches(b.text, reference)) ==
        (oci_pattern_intersect(a.text, b.text, &both) &&
         oci_pattern_matches(both.text, reference)));
}

static void check_answer(const struct buf *text)
{
    struct challenge challenge = {0};
    challenge_offer(&challenge, buf_string(text));
    FUZZ_REQUIRE(!strpbrk(challenge.realm, "\r\n") && !strpbrk(challenge.service, "\r\n"));
    answer_range_start(buf_string(text));

    /* Also as the values in an answer, whose keys a fuzzer would not find. */
    OWNED_BUF body = {0};
    OWNED_BUF header = {0};
    buf_printf(&body, "{\"token\": %1$s, \"errors\": [{\"code\": %1$s}]}", buf_string(text));
    FUZZ_REQUIRE(!strpbrk(answer_error_code(buf_span(&body)).text, " \n\x1b"));
    answer_error_code(buf_span(text));
    answer_append_token(&header, buf_span(&body));
    answer_append_token(&header, buf_span(text));
    FUZZ_REQUIRE(!strpbrk(buf_string(&header), "\r\n"));
}

static void check_login(struct span file)
{
    struct err err;
    CLEANUP(login_free) struct login login = {0};
    login_find(file, &(struct oci_registry){"a.b"}, &login, &err);
    FUZZ_REQUIRE(!strchr(login.helper, '/'));
    json_decref(login_parse_helper_answer(file));
}

/* The daemon's reading of what a puller says. */
static void check_description(struct span text)
{
    static struct oci_manifest manifest;
    struct err err;
    struct wire wire = wire_of(text);
    wire_get_err(&wire, &err);
    FUZZ_REQUIRE(err.code < ERR_CODE_COUNT);

    OWNED_JSON *described = NULL;
    json_parse(text, &described, &err);
    FUZZ_REQUIRE(oci_manifest_from_json(described, &manifest) < 0 ||
                 (manifest.layer_count <= OCI_LAYERS_MAX && !strchr(manifest.digest.text, '/')));
}

static void check_spliced(void (*check)(struct span), const char *good, struct span input)
{
    OWNED_BUF text = {0};
    splice_into(&text, span_of_string(good), input);
    check(buf_span(&text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct err err;
    OWNED_BUF text = {0};
    buf_append(&text, data, size);
    check_answer(&text);
    origin_parse("https", buf_string(&text), "443", &(struct origin){0}, &err);
    check_login(buf_span(&text));
    check_spliced(check_login, good_login, buf_span(&text));
    check_description(buf_span(&text));
    check_spliced(check_description, good_description, buf_span(&text));

    OWNED char *words = strdup(buf_string(&text));
    char *rest = words;
    struct oci_reference reference;
    if (oci_reference_parse(strsep(&rest, " "), &reference, &err) < 0)
        return 0;
    check_name(&reference);
    const char *one = strsep(&rest, " ");
    if (rest)
        check_patterns(one, rest, &reference);
    return 0;
}
