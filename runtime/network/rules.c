/* One rule: [SCHEME://] TARGET [/BITS] [:PORTS], cut up in a copy of its text. */
#include "runtime/network/rules.h"

#include <ctype.h>

#include "runtime/base/text.h"

#define RULE_BYTES 300

#define refuse(err, ...) err_set(err, ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* What is absent is NULL. */
struct parts {
    char *scheme;
    char *target;
    char *bits;
    char *ports;
};

/* Ends `text` at the first `separator`, and returns what follows it, or NULL. */
static char *cut(char *text, char separator)
{
    char *found = strchr(text, separator);
    if (!found)
        return NULL;
    *found = '\0';
    return found + 1;
}

static int refuse_path(struct err *err)
{
    return refuse(err, "A rule is for a whole host, since paths are hidden inside TLS. Leave the "
                       "path out.");
}

/* "[TARGET/BITS]:PORTS" or "[TARGET]/BITS:PORTS". */
static int split_bracketed(char *text, struct parts *parts, struct err *err)
{
    char *rest = cut(text, ']');
    if (!rest || !strchr(text, ':'))
        return refuse(err, "Brackets go around an IPv6 address, as in [2001:db8::1]:443.");
    parts->target = text + 1;
    parts->bits = cut(parts->target, '/');
    parts->ports = cut(rest, ':');
    if (rest[0] == '/' && !parts->bits && !parts->scheme)
        parts->bits = rest + 1;
    else if (strchr(rest, '/'))
        return refuse_path(err);
    else if (rest[0] != '\0')
        return refuse(err, "Only a port may follow the brackets, as in [2001:db8::1]:443.");
    return 0;
}

static int split(char *text, struct parts *parts, struct err *err)
{
    char *scheme_end = strstr(text, "://");
    if (scheme_end) {
        *scheme_end = '\0';
        parts->scheme = text;
        text = scheme_end + strlen("://");
    }
    size_t length = strlen(text);
    if (length > 0 && text[length - 1] == '/')
        text[length - 1] = '\0';
    if (strpbrk(text, "?#"))
        return refuse_path(err);
    if (text[0] == '[')
        return split_bracketed(text, parts, err);

    struct address address;
    parts->target = text;
    parts->bits = cut(text, '/');
    if (parts->bits) {
        parts->ports = cut(parts->bits, ':');
        return parts->scheme || address_parse(text, &address) < 0 ? refuse_path(err) : 0;
    }
    if (strchr(text, ':') == strrchr(text, ':'))
        parts->ports = cut(text, ':');
    return 0;
}

static int parse_port(const char *text, uint16_t *out_port)
{
    uint64_t port;
    if (text_parse_u64(text, &port) < 0 || port == 0 || port > UINT16_MAX)
        return -1;
    *out_port = (uint16_t)port;
    return 0;
}

static int parse_ports(char *text, struct rule *rule, struct err *err)
{
    if (strchr(text, '/'))
        return refuse_path(err);
    if (strcmp(text, "*") == 0) {
        rule->first_port = 1;
        rule->last_port = UINT16_MAX;
        return 0;
    }

    const char *last = cut(text, '-') ?: text;
    if (parse_port(text, &rule->first_port) < 0 || parse_port(last, &rule->last_port) < 0 ||
        rule->first_port > rule->last_port)
        return refuse(err, "Ports go from 1 to 65535, and are written :443, :8000-8100 or :*.");
    return 0;
}

static int apply_scheme(const char *scheme, struct rule *rule, struct err *err)
{
    static const struct {
        const char *name;
        uint16_t port;
    } known[] = {{"http", 0}, {"https", 0}, {"ws", 0}, {"wss", 0}, {"ssh", 22}, {"git", 9418}};

    for (size_t i = 0; i < ARRAY_LENGTH(known); i++) {
        if (strcasecmp(scheme, known[i].name) == 0) {
            rule->first_port = rule->last_port = known[i].port;
            return 0;
        }
    }
    return refuse(err, "The port of this scheme is not known. Write HOST:PORT.");
}

static int parse_bits(const struct parts *parts, struct subnet *subnet, struct err *err)
{
    unsigned skipped = strchr(parts->target, ':') ? 0 : ADDRESS_V4_BITS;
    uint64_t bits;
    if (text_parse_u64(parts->bits, &bits) < 0 || bits > ADDRESS_BITS - skipped)
        return refuse(err, "After the slash comes the subnet's length, from 0 to %u, and no path.",
                      ADDRESS_BITS - skipped);
    subnet->bits = skipped + (unsigned)bits;

    /* Either the address or the subnet may have been meant, and they are far apart. */
    struct address first = subnet->first;
    for (unsigned bit = subnet->bits; bit < ADDRESS_BITS; bit++)
        first.bytes[bit / 8] &= (uint8_t) ~(0x80U >> bit % 8);
    if (!address_equal(&first, &subnet->first))
        return refuse(err, "Write %s for the one address, or %s/%s for its whole subnet.",
                      parts->target, address_format(&first).text, parts->bits);
    return 0;
}

/* Top-level names under which nobody on the internet can have a host. */
static bool is_for_private_use(const char *name)
{
    static const char *const names[] = {"corp", "example", "home",      "internal",
                                        "lan",  "local",   "localhost", "test"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static int parse_name(const char *text, struct rule *rule, struct err *err)
{
    if (strcmp(text, "*") == 0)
        return refuse(err, "To allow every public host, use the policy \"public\", or set "
                           "\"public\": true in a policy's network.");
    if (text[0] == '.' && text[1] != '\0')
        return refuse(err, "For the names below a domain, write *%s.", text);

    rule->kind = strncmp(text, "*.", 2) == 0 ? RULE_WILDCARD : RULE_NAME;
    text += rule->kind == RULE_WILDCARD ? 2 : 0;
    if (strchr(text, '*'))
        return refuse(err, "A wildcard stands only for the whole start of a name, as in "
                           "*.example.org. For addresses, write a subnet such as 192.0.2.0/24.");
    if (host_name_parse(span_of_string(text), &rule->name, err) < 0)
        return -1;
    if (rule->kind == RULE_WILDCARD && !strchr(rule->name.text, '.') &&
        !is_for_private_use(rule->name.text))
        return refuse(err,
                      "Anyone can have a name under .%s. Name a domain, as in *.example.%s, or use "
                      "the policy \"public\".",
                      rule->name.text, rule->name.text);
    return 0;
}

static int parse(char *text, struct rule *rule, struct err *err)
{
    struct parts parts = {0};
    if (split(text, &parts, err) < 0)
        return -1;
    if (parts.ports ? parse_ports(parts.ports, rule, err) < 0
                    : parts.scheme && apply_scheme(parts.scheme, rule, err) < 0)
        return -1;

    if (address_parse(parts.target, &rule->subnet.first) == 0) {
        rule->kind = RULE_SUBNET;
        rule->subnet.bits = ADDRESS_BITS;
        return parts.bits ? parse_bits(&parts, &rule->subnet, err) : 0;
    }
    if (strchr(parts.target, ':'))
        return refuse(err, "It is neither HOST:PORT nor an IPv6 address without a zone, such as "
                           "[2001:db8::1]:443.");
    return parse_name(parts.target, rule, err);
}

int rule_parse(const char *text, struct rule *out_rule, struct err *err)
{
    /* Not quoted, since it may hold a password. */
    if (strchr(text, '@'))
        return refuse(err, "A rule can't hold a user or a password. Write only the host, which "
                           "follows the \"@\". For credentials, see: paddock secret --help");

    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (length > 0 && isspace((uint8_t)text[length - 1]))
        length--;

    struct rule rule = {0};
    char copy[RULE_BYTES + 1] = "";
    memcpy(copy, text, MIN(length, RULE_BYTES));
    if (length > RULE_BYTES) {
        refuse(err, "It is too long.");
    } else if (parse(copy, &rule, err) == 0) {
        *out_rule = rule;
        return 0;
    }

    OWNED_BUF shown = {0};
    text_append_printable(&shown, span_of(text, MIN(length, 100)));
    return refuse(err, "\"%s\" is not a rule. %s", buf_string(&shown), err->message);
}

void rule_format(struct buf *out, const struct rule *rule)
{
    if (rule->kind == RULE_SUBNET) {
        const struct subnet *subnet = &rule->subnet;
        bool is_v4 = address_is_v4(&subnet->first);
        bool has_brackets = !is_v4 && rule->first_port != 0;
        buf_printf(out, "%s%s", has_brackets ? "[" : "", address_format(&subnet->first).text);
        if (subnet->bits < ADDRESS_BITS)
            buf_printf(out, "/%u", subnet->bits - (is_v4 ? ADDRESS_V4_BITS : 0));
        buf_append_string(out, has_brackets ? "]" : "");
    } else {
        buf_printf(out, "%s%s", rule->kind == RULE_WILDCARD ? "*." : "", rule->name.text);
    }

    if (rule->first_port == 1 && rule->last_port == UINT16_MAX)
        buf_append_string(out, ":*");
    else if (rule->first_port != rule->last_port)
        buf_printf(out, ":%u-%u", rule->first_port, rule->last_port);
    else if (rule->first_port != 0)
        buf_printf(out, ":%u", rule->first_port);
}

int rule_parse_json(const json_t *value, struct rule *out_rule, struct err *err)
{
    const char *text = json_string_value(value);
    if (!text || strlen(text) != json_string_length(value))
        return refuse(err, "A rule must be a string, without NULs.");
    return rule_parse(text, out_rule, err);
}

json_t *rule_to_json(const struct rule *rule)
{
    OWNED_BUF text = {0};
    rule_format(&text, rule);
    return json_string(buf_string(&text));
}

bool rule_allows_port(const struct rule *rule, uint16_t port)
{
    if (rule->first_port == 0)
        return port == 80 || port == 443;
    return port >= rule->first_port && port <= rule->last_port;
}

bool rule_names(const struct rule *rule, const struct host_name *name)
{
    if (rule->kind != RULE_WILDCARD)
        return rule->kind == RULE_NAME && strcmp(rule->name.text, name->text) == 0;

    size_t length = strlen(name->text);
    size_t suffix = strlen(rule->name.text);
    return length > suffix && name->text[length - suffix - 1] == '.' &&
           strcmp(name->text + length - suffix, rule->name.text) == 0;
}

bool rule_matches_name(const struct rule *rule, const struct host_name *name, uint16_t port)
{
    return (port == 0 || rule_allows_port(rule, port)) && rule_names(rule, name);
}

int pin_parse(const char *name, const json_t *address, struct host_pin *out_pin, struct err *err)
{
    struct host_pin pin;
    const char *text = json_string_value(address);
    if (host_name_parse(span_of_string(name), &pin.name, err) < 0)
        return -1;
    if (!text || strlen(text) != json_string_length(address) ||
        address_parse(text, &pin.address) < 0 || address_is_unspecified(&pin.address))
        return refuse(err, "%s must be pinned to one address without a port, such as 127.0.0.1.",
                      pin.name.text);
    *out_pin = pin;
    return 0;
}
