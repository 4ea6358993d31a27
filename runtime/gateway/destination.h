/* What a sandbox means by the address that it dialled, and whether it may go there. */
#pragma once

#include "runtime/gateway/tenant.h"

struct destination {
    struct address dialled;
    uint16_t port;
    struct stand_in *stand_in; /* NULL if it dialled an address of its own choice */
    struct host_name host;     /* the stand-in's name, or else the address as text */
};

struct destination destination_of(struct tenant *tenant, const struct address *dialled,
                                  uint16_t port);

/* All that can be said before a name is resolved. */
enum verdict destination_check(const struct tenant *tenant, const struct destination *destination);
/* For an address that it leads to. */
enum verdict destination_check_address(const struct tenant *tenant,
                                       const struct destination *destination,
                                       const struct address *address);
/* For a name: whether it is allowed even if it leads to a private address that no rule names. */
bool destination_is_exact(const struct tenant *tenant, const struct destination *destination);
