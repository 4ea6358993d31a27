/* Layers of rules. Every question about many ports is asked once for each run of like ports. */
#include "runtime/network/rules.h"

#define PORT_END (UINT16_MAX + 1U)

struct rules {
    struct rule *first;
    struct rule *end;
};

struct layer {
    struct rules allow;
    struct rules deny;
    bool is_public;
};

struct access {
    struct host_pin *pins;
    size_t pin_count;
    size_t layer_count; /* at least 1 */
    struct layer layers[];
};

static const struct layer *end_of(const struct access *access)
{
    return access->layers + access->layer_count;
}

static int read_rules(const json_t *list, struct rules *rules, struct err *err)
{
    if (list && !json_is_array(list))
        return err_set(err, ERR_INVALID_ARGUMENT, "Rules must come as an array.");
    rules->first = rules->end = calloc(json_array_size(list) + 1, sizeof(struct rule));
    if (!rules->first)
        return err_no_memory(err);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (rule_parse_json(json_array_get(list, i), rules->end++, err) < 0)
            return -1;
    return 0;
}

static int read_layers(struct access *access, const json_t *layers, struct err *err)
{
    size_t index;
    const json_t *given;
    json_array_foreach(layers, index, given) {
        struct layer *layer = &access->layers[index];
        layer->is_public = json_get_bool(given, "public");
        if (read_rules(json_object_get(given, "allow"), &layer->allow, err) < 0 ||
            read_rules(json_object_get(given, "deny"), &layer->deny, err) < 0)
            return -1;
    }

    json_t *hosts = json_object_get(json_array_get(layers, 0), "hosts");
    access->pins = calloc(json_object_size(hosts) + 1, sizeof(*access->pins));
    if (!access->pins)
        return err_no_memory(err);
    const char *name;
    json_object_foreach(hosts, name, given) {
        if (pin_parse(name, given, &access->pins[access->pin_count++], err) < 0)
            return -1;
    }
    return 0;
}

int access_new(const json_t *layers, struct access **out_access, struct err *err)
{
    size_t count = MAX(json_array_size(layers), 1);
    struct access *access = calloc(1, sizeof(*access) + count * sizeof(struct layer));
    if (!access)
        return err_no_memory(err);
    access->layer_count = count;
    if (read_layers(access, layers, err) < 0) {
        access_free(access);
        return -1;
    }
    *out_access = access;
    return 0;
}

void access_free(struct access *access)
{
    if (!access)
        return;
    for (size_t i = 0; i < access->layer_count; i++) {
        free(access->layers[i].allow.first);
        free(access->layers[i].deny.first);
    }
    free(access->pins);
    free(access);
}

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {
        [VERDICT_ALLOWED] = "allowed", [VERDICT_UNLISTED] = "unlisted",
        [VERDICT_DENIED] = "denied",   [VERDICT_NARROWED] = "narrowed",
        [VERDICT_PRIVATE] = "private",
    };
    return names[verdict];
}

/* Lowers `next` to where the range starts or ends, if that is after `port`. */
static unsigned nearer_edge(unsigned next, unsigned port, unsigned first, unsigned last)
{
    if (first > port)
        return MIN(next, first);
    return last >= port ? MIN(next, last + 1) : next;
}

/* The first port after `port` that any rule treats differently, or PORT_END. */
static unsigned next_edge(const struct access *access, unsigned port)
{
    unsigned next = nearer_edge(nearer_edge(PORT_END, port, 80, 80), port, 443, 443);
    for (const struct layer *layer = access->layers; layer < end_of(access); layer++) {
        for (const struct rule *rule = layer->allow.first; rule < layer->allow.end; rule++)
            next = nearer_edge(next, port, rule->first_port, rule->last_port);
        for (const struct rule *rule = layer->deny.first; rule < layer->deny.end; rule++)
            next = nearer_edge(next, port, rule->first_port, rule->last_port);
    }
    return next;
}

static bool denies_port(const struct rule *rule, uint16_t port)
{
    return rule->first_port == 0 || rule_allows_port(rule, port);
}

static bool layer_allows_name(const struct layer *layer, const struct host_name *name,
                              uint16_t port)
{
    for (const struct rule *rule = layer->allow.first; rule < layer->allow.end; rule++)
        if (rule_matches_name(rule, name, port))
            return true;
    return layer->is_public;
}

static enum verdict check_name_at(const struct access *access, const struct host_name *name,
                                  uint16_t port)
{
    for (const struct layer *layer = access->layers; layer < end_of(access); layer++)
        for (const struct rule *rule = layer->deny.first; rule < layer->deny.end; rule++)
            if (denies_port(rule, port) && rule_names(rule, name))
                return VERDICT_DENIED;

    for (const struct layer *layer = access->layers; layer < end_of(access); layer++)
        if (!layer_allows_name(layer, name, port))
            return layer == access->layers ? VERDICT_UNLISTED : VERDICT_NARROWED;
    return VERDICT_ALLOWED;
}

enum verdict access_check_name(const struct access *access, const struct host_name *name,
                               uint16_t port)
{
    enum verdict verdict = check_name_at(access, name, port ?: 443);
    if (port != 0 || verdict == VERDICT_ALLOWED || !layer_allows_name(access->layers, name, 0))
        return verdict;

    /* If no port will do, the reason is that of one which the operator lists. */
    for (unsigned at = 1; at < PORT_END && verdict != VERDICT_ALLOWED; at = next_edge(access, at))
        if (layer_allows_name(access->layers, name, (uint16_t)at))
            verdict = check_name_at(access, name, (uint16_t)at);
    return verdict;
}

bool access_find_pin(const struct access *access, const struct host_name *name,
                     struct address *out_address)
{
    for (size_t i = 0; i < access->pin_count; i++) {
        if (strcmp(access->pins[i].name.text, name->text) == 0) {
            *out_address = access->pins[i].address;
            return true;
        }
    }
    return false;
}

/* An IPv6 rule holds no IPv4 address, though in our form one may lie inside it. */
static bool rule_holds(const struct rule *rule, const struct subnet *subnet)
{
    return rule->kind == RULE_SUBNET && subnet_includes(&rule->subnet, subnet) &&
           address_is_v4(&rule->subnet.first) == address_is_v4(&subnet->first);
}

/* 0.0.0.0/0 or ::/0. People mean the internet by those, so they open nothing private. */
static bool is_whole_family(const struct subnet *subnet)
{
    return subnet->bits == (address_is_v4(&subnet->first) ? ADDRESS_V4_BITS : 0);
}

static bool layer_allows_subnet(const struct layer *layer, const struct subnet *subnet,
                                uint16_t port, bool is_public)
{
    for (const struct rule *rule = layer->allow.first; rule < layer->allow.end; rule++)
        if (rule_allows_port(rule, port) && rule_holds(rule, subnet) &&
            (is_public || !is_whole_family(&rule->subnet)))
            return true;
    return layer->is_public && is_public;
}

static bool is_address_denied(const struct access *access, const struct address *address,
                              uint16_t port)
{
    const struct subnet single = {*address, ADDRESS_BITS};
    for (const struct layer *layer = access->layers; layer < end_of(access); layer++)
        for (const struct rule *rule = layer->deny.first; rule < layer->deny.end; rule++)
            if (denies_port(rule, port) && rule_holds(rule, &single))
                return true;

    struct address inner;
    return address_find_tunnelled(address, &inner) && is_address_denied(access, &inner, port);
}

/* Whether the operator has vouched for where this very name leads. */
static bool is_vouched_for(const struct access *access, const struct host_name *name,
                           const struct address *address, uint16_t port)
{
    const struct rules *listed = &access->layers[0].allow;
    for (const struct rule *rule = listed->first; rule < listed->end; rule++)
        if (rule->kind == RULE_NAME && rule_matches_name(rule, name, port))
            return true;

    struct address pinned;
    return access_find_pin(access, name, &pinned) && address_equal(&pinned, address);
}

enum verdict access_check_address(const struct access *access, const struct host_name *name,
                                  const struct address *address, uint16_t port, bool is_own)
{
    if (is_address_denied(access, address, port))
        return VERDICT_DENIED;
    /* Filtering resolvers answer with it to mean "nowhere", but the kernel would dial loopback. */
    if (address_is_unspecified(address))
        return VERDICT_PRIVATE;

    const struct subnet single = {*address, ADDRESS_BITS};
    bool is_public = !is_own && address_is_public(address);
    bool is_listed = layer_allows_subnet(access->layers, &single, port, is_public);
    if (name) {
        enum verdict verdict = check_name_at(access, name, port);
        if (verdict != VERDICT_ALLOWED || is_public || is_listed)
            return verdict;
        return is_vouched_for(access, name, address, port) ? VERDICT_ALLOWED : VERDICT_PRIVATE;
    }

    if (!is_listed)
        return layer_allows_subnet(access->layers, &single, port, true) ? VERDICT_PRIVATE
                                                                        : VERDICT_UNLISTED;
    for (size_t i = 1; i < access->layer_count; i++)
        if (!layer_allows_subnet(&access->layers[i], &single, port, is_public))
            return VERDICT_NARROWED;
    return VERDICT_ALLOWED;
}

static bool layer_covers(const struct layer *layer, const struct rule *wanted, uint16_t port)
{
    if (wanted->kind == RULE_NAME)
        return layer_allows_name(layer, &wanted->name, port);
    if (wanted->kind == RULE_SUBNET)
        return layer_allows_subnet(layer, &wanted->subnet, port,
                                   is_whole_family(&wanted->subnet) ||
                                       subnet_is_public(&wanted->subnet));

    for (const struct rule *rule = layer->allow.first; rule < layer->allow.end; rule++)
        if (rule->kind == RULE_WILDCARD && rule_allows_port(rule, port) &&
            (strcmp(rule->name.text, wanted->name.text) == 0 || rule_names(rule, &wanted->name)))
            return true;
    return layer->is_public;
}

bool access_covers(const struct access *access, const struct rule *rule)
{
    for (unsigned at = rule->first_port ?: 80; at < PORT_END; at = next_edge(access, at))
        for (size_t i = 0; i < access->layer_count && rule_allows_port(rule, (uint16_t)at); i++)
            if (!layer_covers(&access->layers[i], rule, (uint16_t)at))
                return false;
    return true;
}

/* Whether each layer allows at least some of it. */
static bool may_be_reached(const struct access *access, const struct subnet *subnet)
{
    for (const struct layer *layer = access->layers; layer < end_of(access); layer++) {
        bool found = layer->is_public;
        for (const struct rule *rule = layer->allow.first; rule < layer->allow.end; rule++)
            found |= rule->kind == RULE_SUBNET && subnet_overlaps(&rule->subnet, subnet);
        if (!found)
            return false;
    }
    return true;
}

void access_each_subnet(const struct access *access, access_visit *visit, void *context)
{
    /* Any one layer holds all that is allowed. The first that isn't public says the most. */
    const struct layer *layer = access->layers;
    while (layer->is_public) {
        if (++layer == end_of(access)) {
            visit(&(struct subnet){0}, 1, UINT16_MAX, context);
            return;
        }
    }

    for (const struct rule *rule = layer->allow.first; rule < layer->allow.end; rule++) {
        if (rule->kind != RULE_SUBNET || !may_be_reached(access, &rule->subnet))
            continue;
        visit(&rule->subnet, rule->first_port ?: 80, rule->last_port ?: 80, context);
        if (rule->first_port == 0)
            visit(&rule->subnet, 443, 443, context);
    }
}

void access_each_port(const struct access *access, const struct host_name *name,
                      access_visit *visit, void *context)
{
    for (unsigned at = 1; at < PORT_END; at = next_edge(access, at)) {
        unsigned first = at;
        while (at < PORT_END && check_name_at(access, name, (uint16_t)at) == VERDICT_ALLOWED)
            at = next_edge(access, at);
        if (at > first)
            visit(NULL, (uint16_t)first, (uint16_t)(at - 1), context);
    }
}
