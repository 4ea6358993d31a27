#include "runtime/config/policy_network.h"

#include "runtime/json/scan.h"
#include "runtime/network/oci_reference.h"
#include "runtime/network/rules.h"

struct source {
    struct span text;
    const char *file_name;
};

/* The first line, from `first_line` on, that spells `string` as we would; or else that one. */
static unsigned line_of_string(struct span text, unsigned first_line, const json_t *string)
{
    OWNED_BUF quoted = {0};
    json_append(&quoted, string);

    unsigned line = 1;
    for (size_t at = 0; at < text.length; line += text.data[at++] == '\n')
        if (line >= first_line &&
            span_starts_with(span_slice(text, at, SIZE_MAX), buf_string(&quoted)))
            return line;
    return first_line;
}

/* Puts the file, the line and the key in front. `culprit` is a string under `section`.`key`, or
 * under `section` if `key` is NULL. */
static int blame(const struct source *source, const char *section, const char *key,
                 const json_t *culprit, struct err *err)
{
    OWNED_BUF utf8 = {0};
    OWNED_JSON *parsed = NULL;
    struct err ignored;
    json_parse_file(source->text, &utf8, &parsed, &ignored);

    unsigned line =
        json_scan_line_of(buf_span(&utf8), (const char *const[]){section, key}, key ? 2 : 1);
    return err_wrap(err, "%s, line %u: \"%s%s%s\"", source->file_name,
                    line_of_string(buf_span(&utf8), line, culprit), section, key ? "." : "",
                    key ? key : "");
}

int policy_blame(struct span text, const char *file_name, const char *section, const char *key,
                 const json_t *culprit, struct err *err)
{
    return blame(&(struct source){text, file_name}, section, key, culprit, err);
}

static int settle_rules(json_t *document, const char *section, const char *key,
                        const struct source *source, struct err *err)
{
    json_t *rules = json_object_get(json_object_get(document, section), key);
    size_t index;
    const json_t *given;
    json_array_foreach(rules, index, given) {
        struct rule rule;
        if (rule_parse_json(given, &rule, err) < 0)
            return blame(source, section, key, given, err);
        if (json_array_set_new(rules, index, rule_to_json(&rule)) < 0)
            return err_no_memory(err);
    }
    return 0;
}

static int add_pin(json_t *plain, const char *name, const json_t *address, struct err *err)
{
    struct host_pin pin;
    if (pin_parse(name, address, &pin, err) < 0)
        return -1;
    if (json_has(plain, pin.name.text))
        return err_set(err, ERR_INVALID_ARGUMENT, "%s is pinned twice.", pin.name.text);
    if (json_object_set_new(plain, pin.name.text, json_string(address_format(&pin.address).text)))
        return err_no_memory(err);
    return 0;
}

static int settle_pins(json_t *network, const struct source *source, struct err *err)
{
    if (!json_has(network, "hosts"))
        return 0;

    OWNED_JSON *plain = json_object();
    const char *name;
    const json_t *address;
    json_object_foreach(json_object_get(network, "hosts"), name, address) {
        if (add_pin(plain, name, address, err) < 0) {
            OWNED_JSON *culprit = json_string(name);
            return blame(source, "network", "hosts", culprit, err);
        }
    }
    return json_object_set(network, "hosts", plain) < 0 ? err_no_memory(err) : 0;
}

static int settle_images(json_t *patterns, const struct source *source, struct err *err)
{
    size_t index;
    const json_t *given;
    json_array_foreach(patterns, index, given) {
        struct oci_name pattern;
        if (oci_pattern_parse(json_string_value(given), &pattern, err) < 0)
            return blame(source, "images", NULL, given, err);
        if (json_array_set_new(patterns, index, json_string(pattern.text)) < 0)
            return err_no_memory(err);
    }
    return 0;
}

int policy_network_settle(json_t *document, struct span text, const char *file_name,
                          struct err *err)
{
    const struct source source = {text, file_name};
    if (settle_rules(document, "network", "allow", &source, err) < 0 ||
        settle_rules(document, "network", "deny", &source, err) < 0 ||
        settle_rules(document, "defaults", "allow", &source, err) < 0 ||
        settle_images(json_object_get(document, "images"), &source, err) < 0)
        return -1;
    return settle_pins(json_object_get(document, "network"), &source, err);
}
