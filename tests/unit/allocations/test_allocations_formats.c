/* Without memory, what we parse or build is whole, or an error: above all, nothing secret shows. */
#include "integrations/cli/clients/document.h"
#include "integrations/cli/templates/devcontainer.h"
#include "mcp-server/edge/preview/rewrite.h"
#include "runtime/gateway/record/format.h"
#include "runtime/image/scrub.h"
#include "runtime/init/files/tar.h"
#include "runtime/json/lines.h"
#include "runtime/oidc/jwks.h"
#include "runtime/puller/credentials.h"
#include "runtime/puller/documents.h"
#include "runtime/trace/format.h"
#include "runtime/trace/redact.h"
#include "tests/unit/allocations/failing.h"

/* Longer than a buffer's first room. */
#define TEN "0123456789"
#define HUNDRED TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN
#define LONG HUNDRED HUNDRED HUNDRED
#ifdef __aarch64__
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "amd64"
#endif
#define SECRET "a-secret-value"

#define failing_test(name, job, expected) \
    static void name(UNUSED void **state) \
    {                                     \
        failing_check(job, expected);     \
    }

static int parse_json(struct buf *out, struct err *err)
{
    OWNED_JSON *value = NULL;
    struct span text = span_of_string("{\"a\": [1.5, \"" LONG "\\ud800\"], \"b\": {\"c\": null}}");
    if (json_parse(text, &value, err) < 0)
        return -1;
    json_append(out, value);
    return 0;
}
failing_test(test_json, parse_json, "789\xEF\xBF\xBD\"],\"b\":{\"c\":null}}");

static int split_lines(struct buf *out, struct err *err)
{
    CLEANUP(json_lines_free) struct json_lines lines = {.max_bytes = MIB};
    struct span pieces[] = {span_of_string("{\"a\": \"" HUNDRED), span_of_string(LONG "\"}\n")};
    json_lines_feed(&lines, &pieces[0]);
    if (json_lines_feed(&lines, &pieces[1]) != JSON_LINE_READY)
        return err_no_memory(err);
    buf_append_span(out, buf_span(&lines.line));
    return 0;
}
failing_test(test_a_message_in_pieces, split_lines, HUNDRED LONG "\"}");

static int trace_event(struct buf *out, struct err *err)
{
    CLEANUP(mask_free) struct mask mask = {0};
    redact_learn(&mask, span_of_string(SECRET));
    OWNED_JSON *members = json_pack("{s:[s, s], s:s}", "argv", "echo " SECRET,
                                    "YS1zZWNyZXQtdmFsdWU=", "stdin", LONG LONG);
    OWNED_JSON *kept = redact_members(members, &(struct redaction){&mask, .member_bytes = 400});
    if (!kept)
        return err_no_memory(err);
    trace_line_append(out, 1, "call", trace_time_format(0), kept);
    return 0;
}
failing_test(test_a_trace_event, trace_event, "echo **************");

static int mask_output(struct buf *out, struct err *err)
{
    CLEANUP(mask_free) struct mask mask = {0};
    mask_add(&mask, span_of_string(SECRET));
    if (mask.values.failed)
        return err_no_memory(err);
    mask_feed(&mask, span_of_string(LONG "a-sec"), false, out);
    mask_feed(&mask, span_of_string("ret-value" LONG LONG), true, out);
    return 0;
}
failing_test(test_masked_output, mask_output, "9**************0");

static int scrub(struct buf *out, UNUSED struct err *err)
{
    const char *text = "registry=https://me:" SECRET "@a.test/" LONG "\n_authToken=" SECRET "\n";
    scrub_config(out, "npmrc", span_of_string(text));
    scrub_config(out, "sources.list", span_of_string(text));
    return 0;
}
failing_test(test_a_scrubbed_file, scrub, "https://a.test/0");

static int rewrite_fields(struct buf *out, UNUSED struct err *err)
{
    struct span origin = span_of_string("https://a.test");
    rewrite_cookie(out, span_of_string("a=" LONG "; paddock_preview=t; b=2"));
    rewrite_referer(out, span_of_string("https://a.test/?paddock_token=t&" LONG), origin, 80);
    rewrite_set_cookie(out, span_of_string("a=" LONG "; Domain=a.test; Secure"));
    return 0;
}
failing_test(test_a_previews_fields, rewrite_fields, "9; b=2");

static int build_frames(struct buf *out, UNUSED struct err *err)
{
    tar_put_header(out, &(struct tar_entry){TAR_SYMLINK, "a/" LONG, .link = LONG});
    recording_put_response(out, &(struct kept_response){.head = span_of_string(LONG)});
    return 0;
}
failing_test(test_frames_to_store, build_frames, "");

static int parse_keys(struct buf *out, struct err *err)
{
    OWNED_JSON *set = NULL;
    const char *text = "{\"keys\": [{\"kty\": \"EC\", \"crv\": \"P-256\", \"x\": \"AA\", \"y\": "
                       "\"AA\", \"alg\": \"ES256\"}, {\"kty\": \"RSA\", \"kid\": \"r\", \"e\": "
                       "\"AQAB\", \"n\": \"" LONG HUNDRED "\"}]}";
    return jwks_parse(span_of_string(text), &set, err) ?: failing_describe(out, set);
}
failing_test(test_an_issuers_keys, parse_keys, "\"kid\":\"r\"");

static int find_login(struct buf *out, struct err *err)
{
    CLEANUP(login_free) struct login login = {0};
    struct oci_reference reference;
    const char *text = "{\"auths\": {\"https://a.test/v1/\": {\"auth\": \"bWU6cHc=\"}}}";
    if (oci_reference_parse("a.test/b", &reference, err) < 0 ||
        login_find(span_of_string(text), &reference.registry, &login, err) < 0)
        return -1;
    return failing_describe(out, login.credentials ?: json_null());
}
failing_test(test_a_registrys_login, find_login, "\"password\":\"pw\"");

static int read_image_config(struct buf *out, struct err *err)
{
    struct oci_manifest manifest = {0};
    const char *text = "{\"os\": \"linux\", \"architecture\": \"" ARCHITECTURE "\","
                       " \"rootfs\": {\"type\": \"layers\", \"diff_ids\": []},"
                       " \"config\": {\"Env\": [\"A=" LONG "\", \"B=c\"], \"User\": \"nobody\"}}";
    int result = documents_read_config(span_of_string(text), &manifest, err);
    OWNED_JSON *config = manifest.config;
    return result ?: failing_describe(out, config);
}
failing_test(test_an_images_config, read_image_config, "\"B\":\"c\"");

static int convert_devcontainer(struct buf *out, struct err *err)
{
    OWNED_JSON *host_env = json_pack("{s:s}", "A", "given");
    OWNED_JSON *warnings = json_array();
    OWNED_JSON *definition = NULL;
    struct devcontainer_project project = {"f", "n", "top", "", "https://h/r", NULL, host_env};
    const char *text = "{\"image\": \"i\", // why\n\"containerEnv\": {\"B\": \"${localEnv:A}\"},"
                       " \"postCreateCommand\": {\"a\": [\"make\", \"it's\"], \"b\": \"true\"}}";
    return devcontainer_convert(span_of_string(text), &project, warnings, &definition, err)
               ?: failing_describe(out, definition);
}
failing_test(test_a_devcontainer, convert_devcontainer, "\"B\":\"given\"");

static int add_server(const struct format *format, const char *text, struct buf *out,
                      struct err *err)
{
    failing_suspend();
    OWNED_JSON *server = json_pack("{s:s, s:[s]}", "command", "paddock", "args", "mcp");
    buf_append_string(out, text);
    failing_resume();
    if (document_set(format, out, &(struct key_path){{"servers", "new"}, 2}, server, err) == 0)
        return 0;
    assert_string_equal(buf_string(out), text);
    return -1;
}

static int edit_jsonc(struct buf *out, struct err *err)
{
    return add_server(&jsonc_format, "{ // " LONG "\n  \"servers\": {\"old\": {}}\n}\n", out, err);
}
failing_test(test_a_clients_json, edit_jsonc, "\"paddock\"");

static int edit_toml(struct buf *out, struct err *err)
{
    return add_server(&toml_format, "# " LONG "\n[servers.old]\ncommand = \"x\"\n", out, err);
}
failing_test(test_a_clients_toml, edit_toml, "[servers.new]");

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_json),
        cmocka_unit_test(test_a_message_in_pieces),
        cmocka_unit_test(test_a_trace_event),
        cmocka_unit_test(test_masked_output),
        cmocka_unit_test(test_a_scrubbed_file),
        cmocka_unit_test(test_a_previews_fields),
        cmocka_unit_test(test_frames_to_store),
        cmocka_unit_test(test_an_issuers_keys),
        cmocka_unit_test(test_a_registrys_login),
        cmocka_unit_test(test_an_images_config),
        cmocka_unit_test(test_a_devcontainer),
        cmocka_unit_test(test_a_clients_json),
        cmocka_unit_test(test_a_clients_toml),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
