/* The files that an operator writes. A refusal says which file it is about. */
#include <fcntl.h>
#include <sys/stat.h>

#include "integrations/cli/entries_file.h"
#include "integrations/cli/tokens_file.h"
#include "runtime/base/text.h"
#include "runtime/config/site.h"
#include "runtime/gateway/secrets/secret.h"
#include "runtime/json/schema.h"
#include "runtime/template/template.h"
#include "runtime/template/variables.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"
#include "tests/fuzz/support/shapes.h"

static void require_named(const struct err *err, const char *name)
{
    FUZZ_REQUIRE(err->code != ERR_INTERNAL && strstr(err->message, name));
}

/* What the command line takes, the daemon and the edge take too. */
static void load_config(void)
{
    struct config config = {0};
    struct config again = {0};
    struct site site = {0};
    struct err err;
    if (config_load(AT_FDCWD, "folder", &config, &err) < 0) {
        require_named(&err, ".json");
        return;
    }
    OWNED_JSON *whole = config_to_json(&config);
    FUZZ_REQUIRE(config_from_json(whole, &again, &err) == 0);
    FUZZ_REQUIRE(site_from_config(again.document, &site, &err) == 0);
    site_free(&site);
    config_free(&again);
    config_free(&config);
}

static void read_config(struct span text)
{
    scratch_write("config.json", text);
    load_config();
}

static void read_policy(struct span text)
{
    OWNED_JSON *document = NULL;
    struct policy policy, other;
    struct err err;
    if (policy_parse(text, "policy.json", &document, &err) < 0) {
        require_named(&err, "policy.json");
        return;
    }
    FUZZ_REQUIRE(policy_check(document, "policy", &err) == 0);
    policy_init(&policy, "policy", document);
    policy_init(&other, "other", document);
    FUZZ_REQUIRE(policy_narrow(&policy, &other, &err) == 0);
    FUZZ_REQUIRE(policy_check_limits(&other, &policy.limits, &err) == 0);
    policy_free(&other);
    policy_free(&policy);
}

static void read_template(struct span text)
{
    OWNED_JSON *definition = NULL;
    struct err err;
    if (schema_load_file(schema_find("template.json"), text, "template.json", &definition, &err) <
        0)
        require_named(&err, "template.json");
    else if (template_check(&definition, json_has(definition, "dockerfile"), &err) == 0)
        json_decref(template_plain_env(json_object_get(definition, "env")));
}

static void read_tokens(struct span text)
{
    OWNED_JSON *tokens = NULL;
    struct err err;
    scratch_write("tokens.json", text);
    if (tokens_file_read("tokens.json", &tokens, &err) < 0)
        require_named(&err, "tokens.json");
}

static void read_secrets(struct span text)
{
    OWNED_ENTRIES_FILE file = {0};
    struct err err;
    scratch_write("secrets.json", text);
    if (entries_file_read(&file, "secrets.json", "secrets", &err) < 0) {
        require_named(&err, "secrets.json");
        return;
    }
    size_t index;
    json_t *entry;
    json_array_foreach(file.entries, index, entry) {
        OWNED_SECRET *secret = NULL;
        OWNED_BUF value = {0};
        text_encode_base64(&value, json_get_span(entry, "value"));
        json_object_set_new(entry, "value", json_string(buf_string(&value)));
        if (secret_new(entry, &secret, &err) == 0 && secret_check_for_slips(secret, &err) == 0)
            secret_check_request(secret, "GET", span_slice(text, text.length / 2, 40), &err);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct {
        const char *schema;
        void (*read)(struct span text);
    } kinds[] = {{"config.json", read_config},
                 {"policy.json", read_policy},
                 {"template.json", read_template},
                 {"tokens.json", read_tokens},
                 {"secrets.json", read_secrets}};
    struct wire input = wire_of(span_of(data, size));
    size_t choice = wire_get_u8(&input);
    size_t kind = choice % ARRAY_LENGTH(kinds);
    OWNED_BUF text = {0};
    if (choice < 4 * ARRAY_LENGTH(kinds)) {
        buf_append_span(&text, input.rest);
    } else {
        OWNED_JSON *document = shape_for(schema_find(kinds[kind].schema), &input);
        OWNED char *lines = json_dumps(document, JSON_INDENT(1) | JSON_ENCODE_ANY);
        buf_append_string(&text, lines);
    }
    scratch_enter();
    kinds[kind].read(buf_span(&text));
    return 0;
}
