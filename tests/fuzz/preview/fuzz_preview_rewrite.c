#include "mcp-server/edge/preview/fields.h"
#include "mcp-server/edge/preview/rewrite.h"
#include "tests/fuzz/fuzz.h"

#define ORIGIN "http://preview.test"
#define TOKEN "pdl_1"

static bool has(const struct buf *text, const char *part)
{
    return memmem(buf_string(text), text->length, part, strlen(part)) != NULL;
}

static bool has_our_cookie(struct span cookies)
{
    struct span again = cookies, value;
    return rewrite_next_cookie(&cookies, PREVIEW_COOKIE, &value) ||
           rewrite_next_cookie(&again, PREVIEW_SECURE_COOKIE, &value);
}

static void check_values(struct span input)
{
    struct span item;
    OWNED_BUF query = {0};
    rewrite_query(&query, input);
    struct span left = span_slice(buf_span(&query), 1, SIZE_MAX);
    FUZZ_REQUIRE(!rewrite_find_token(left, &item));
    FUZZ_REQUIRE(rewrite_find_token(input, &item) || span_equal(left, input));

    OWNED_BUF cookies = {0};
    rewrite_cookie(&cookies, input);
    FUZZ_REQUIRE(!has_our_cookie(buf_span(&cookies)));

    OWNED_BUF setting = {0};
    rewrite_set_cookie(&setting, input);
    struct span rest = buf_span(&setting);
    FUZZ_REQUIRE(!rewrite_next_item(&rest, ';', &item) || !has_our_cookie(item));
    while (rewrite_next_item(&rest, ';', &item))
        FUZZ_REQUIRE(!http_starts_with(item, "domain"));

    /* It stays as it is, or its host is exactly the preview's. */
    OWNED_BUF location = {0};
    rewrite_location(&location, input, span_of_string(ORIGIN), 80);
    FUZZ_REQUIRE(span_equal(buf_span(&location), input) ||
                 (span_starts_with(buf_span(&location), ORIGIN) &&
                  strchr("/?#", location.data[strlen(ORIGIN)])));
}

/* Each line of the input is a field. */
static void check_fields(struct span input)
{
    if (memchr(input.data, '\r', input.length))
        return; /* the reader refuses that */
    struct http_head head = {.status = HTTP_STATUS_OK};
    for (struct span line, name; rewrite_next_item(&input, '\n', &line);)
        if (rewrite_next_item(&line, ':', &name)) {
            wire_put_bytes(&head.fields, name);
            wire_put_bytes(&head.fields, line);
        }
    struct crossing crossing = {
        .origin = &(struct site_origin){.authority = {.host = "preview.test", .port = 80}},
        .port = 80,
        .token = span_of_string(TOKEN),
    };
    OWNED_BUF request = {0};
    OWNED_BUF answer = {0};
    buf_append_byte(&request, '\n');
    buf_append_byte(&answer, '\n');
    fields_put_request(&request, &head, &crossing);
    fields_put_trailers(&request, &head.fields, &crossing);
    fields_put_answer(&answer, &head, &crossing);
    buf_free(&head.fields);

    FUZZ_REQUIRE(!has(&request, TOKEN) && !has(&request, "\nHost:"));
    const char *const forbidden[] = {"\n\r\n", "\nContent-Length:", "\nTransfer-Encoding:"};
    for (size_t i = 0; i < ARRAY_LENGTH(forbidden); i++)
        FUZZ_REQUIRE(!has(&request, forbidden[i]) && !has(&answer, forbidden[i]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_values(span_of(data, size));
    check_fields(span_of(data, size));
    return 0;
}
