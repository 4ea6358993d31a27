/* What a sandbox may reach. Nothing here does any I/O. */
#pragma once

#include "runtime/json/json.h"
#include "runtime/network/address.h"

enum rule_kind {
    RULE_NAME,
    RULE_WILDCARD, /* "*.example.org": any name below it, and not itself */
    RULE_SUBNET,   /* or one address */
};

struct rule {
    enum rule_kind kind;
    struct host_name name; /* for a wildcard, what follows "*." */
    struct subnet subnet;
    /* Both 0 if it names none. That means 80 and 443 where it allows, and all where it denies. */
    uint16_t first_port;
    uint16_t last_port;
};

/* Takes a rule as people type it, or says why not. */
int rule_parse(const char *text, struct rule *out_rule, struct err *err);
/* Appends its plain form. */
void rule_format(struct buf *out, const struct rule *rule);
/* The same two, for a JSON string. */
int rule_parse_json(const json_t *value, struct rule *out_rule, struct err *err);
json_t *rule_to_json(const struct rule *rule);

/* Whatever the port. */
bool rule_names(const struct rule *rule, const struct host_name *name);
bool rule_allows_port(const struct rule *rule, uint16_t port);
/* As a rule that allows. Port 0 stands for any. */
bool rule_matches_name(const struct rule *rule, const struct host_name *name, uint16_t port);

/* One member of a policy's `hosts`. */
struct host_pin {
    struct host_name name;
    struct address address;
};

int pin_parse(const char *name, const json_t *address, struct host_pin *out_pin, struct err *err);

/*
 * Layers of rules, all of which must agree. Each is an object with a policy's `allow`, `deny`,
 * `hosts` and `public`. The first is the operator's: only its `hosts` count, and only its exact
 * names and subnets lead to addresses that aren't public. No layers at all allow nothing.
 */
struct access;

int access_new(const json_t *layers, struct access **out_access, struct err *err);
/* Accepts NULL. */
void access_free(struct access *access);

enum verdict {
    VERDICT_ALLOWED,
    VERDICT_UNLISTED, /* by the operator's layer */
    VERDICT_DENIED,   /* by a `deny` rule */
    VERDICT_NARROWED, /* the operator allows it, and a later layer doesn't */
    VERDICT_PRIVATE,  /* it is, or leads to, an address that needs an exact rule */
};

/* "unlisted" and so on. */
const char *verdict_name(enum verdict verdict);

/* With port 0: whether it is allowed on any port, which is what a look-up needs. */
enum verdict access_check_name(const struct access *access, const struct host_name *name,
                               uint16_t port);
/* Whether `hosts` pins the name. */
bool access_find_pin(const struct access *access, const struct host_name *name,
                     struct address *out_address);

/*
 * The last word before dialling. `name` is what led to the address, or NULL if the sandbox dialled
 * that itself. `is_own` says that it is one of the host's own, which then counts as not public.
 */
enum verdict access_check_address(const struct access *access, const struct host_name *name,
                                  const struct address *address, uint16_t port, bool is_own);

/* Whether all that `rule` would allow is allowed already, leaving `deny` aside. */
bool access_covers(const struct access *access, const struct rule *rule);

/* For a coarser filter: together, what these visit holds all that the checks above allow. */
typedef void access_visit(const struct subnet *subnet, uint16_t first_port, uint16_t last_port,
                          void *context);
/* For addresses that are dialled directly. */
void access_each_subnet(const struct access *access, access_visit *visit, void *context);
/* For one name. `subnet` is NULL. */
void access_each_port(const struct access *access, const struct host_name *name,
                      access_visit *visit, void *context);
