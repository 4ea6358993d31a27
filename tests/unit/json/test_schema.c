#include "runtime/json/schema.h"
#include "tests/unit/unit.h"

/* What exec's arguments come out as, or the error. Single quotes stand for double ones. */
static void assert_checked(const char *given, const char *wanted)
{
    OWNED_BUF text = {0};
    OWNED_JSON *value = NULL;
    struct err err;
    for (; *given != '\0'; given++)
        buf_append_byte(&text, *given == '\'' ? '"' : (uint8_t)*given);
    assert_ok(json_parse(buf_span(&text), &value, &err), err);

    buf_truncate(&text, 0);
    const json_t *schema = json_object_get(schema_find("tools/exec.json"), "inputSchema");
    if (schema_check(schema, &value, SCHEMA_LENIENT, NULL, &err) < 0)
        buf_append_string(&text, err.message);
    else
        json_append(&text, value);
    for (char *quote = (char *)text.data; (quote = strchr(quote, '"'));)
        *quote = '\'';
    assert_contains(buf_string(&text), wanted);
}

static void values_are_taken_as_models_send_them(void **state UNUSED)
{
    assert_checked("{'max_bytes':'70'}", "{'max_bytes':70}");
    assert_checked("{'max_bytes':50.0,'cwd':null}", "{'max_bytes':50}");
    assert_checked("{'sandbox':'','stdin':''}", "{'stdin':''}");
    assert_checked("{'tty':'True','user':1000}", "{'tty':true,'user':'1000'}");
    assert_checked("{'argv':'[\\'ls\\',1]'}", "{'argv':['ls','1']}");
    assert_checked("'{\\'env\\':{\\'A\\':true}}'", "{'env':{'A':'true'}}");
    assert_checked("{'stdin':'a\\u0000'}", "{'stdin':'a\\u0000'}");
}

static void errors_name_the_key_and_the_fix(void **state UNUSED)
{
    assert_checked("{'max_bytes':50.5}", "'max_bytes' must be a whole number, not 50.5.");
    assert_checked("{'max_bytes':1}", "'max_bytes' must be at least 16, not 1.");
    assert_checked("{'tty':'yes'}", "'tty' must be true or false, not 'yes'.");
    assert_checked("{'comand':'ls'}", "'comand' is unknown. Did you mean 'command'?");
    assert_checked("{'command':'a\\u0000'}", "'command' can't hold a NUL character.");
    assert_checked("{'argv':['a',{}]}", "Item 2 of 'argv' must be a string, not {}.");
    assert_checked("{'env':{'A=B':''}}", "The key 'env.A=B' must be a name without '='");
    assert_checked("{'cmd':'ls'}", "'cmd' is unknown. Did you mean 'command'? (Run by bash -c.)");
    assert_checked("{'command':['ls']}", "a list of words goes in 'argv'");
    assert_checked("[]", "It must be an object, not [].");
}

static void any_number_of_patterns_is_checked(void **state UNUSED)
{
    for (int i = 0; i < 100; i++) {
        struct err err;
        OWNED_JSON *schema =
            json_pack("{s:s, s:o}", "type", "string", "pattern", json_sprintf("^%d$", i));
        OWNED_JSON *right = json_sprintf("%d", i);
        OWNED_JSON *wrong = json_sprintf("%d", i + 1);
        assert_ok(schema_check(schema, &right, 0, NULL, &err), err);
        assert_int_equal(schema_check(schema, &wrong, 0, NULL, &err), -1);
    }
}

/* A keyword that the checker doesn't know would be ignored without a word. */
static void assert_known_keywords(json_t *schema)
{
    static const char known[] =
        " title description type enum default minimum maximum minLength maxLength pattern items "
        "minItems maxItems properties required additionalProperties propertyNames maxProperties "
        "x-binary x-expected x-mistaken-for x-elsewhere ";
    const char *key;
    json_t *value;
    json_object_foreach(schema, key, value) {
        OWNED_BUF word = {0};
        buf_printf(&word, " %s ", key);
        assert_contains(known, buf_string(&word));
    }
    if (span_equal(json_get_span(schema, "type"), span_of_string("array")))
        assert_true(json_has(schema, "items"));

    const char *nested[] = {"items", "additionalProperties", "propertyNames"};
    for (size_t i = 0; i < ARRAY_LENGTH(nested); i++)
        if (json_has(schema, nested[i]))
            assert_known_keywords(json_object_get(schema, nested[i]));
    json_object_foreach(json_object_get(schema, "properties"), key, value) {
        assert_true(json_has(value, "type"));
        assert_known_keywords(value);
    }
}

static void the_schemas_keep_to_what_is_checked(void **state UNUSED)
{
    assert_non_null(schema_files[0].name);
    for (const struct embedded *file = schema_files; file->name; file++) {
        json_t *schema = schema_find(file->name);
        assert_non_null(schema);
        assert_known_keywords(json_object_get(schema, "inputSchema") ?: schema);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_taken_as_models_send_them),
        cmocka_unit_test(errors_name_the_key_and_the_fix),
        cmocka_unit_test(any_number_of_patterns_is_checked),
        cmocka_unit_test(the_schemas_keep_to_what_is_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
