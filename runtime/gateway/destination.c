#include "runtime/gateway/destination.h"

#include <stdio.h>

struct destination destination_of(struct tenant *tenant, const struct address *dialled,
                                  uint16_t port)
{
    struct destination destination = {.dialled = *dialled, .port = port};
    uint32_t v4;
    if (stand_in_parse(dialled, &v4))
        destination.stand_in = stand_ins_find_address(&tenant->stand_ins, v4);
    if (destination.stand_in)
        destination.host = destination.stand_in->name;
    else
        snprintf(destination.host.text, sizeof(destination.host.text), "%s",
                 address_format(dialled).text);
    return destination;
}

enum verdict destination_check(const struct tenant *tenant, const struct destination *destination)
{
    uint32_t v4;
    /* To the rules, port 0 would mean any. */
    if (destination->port == 0)
        return VERDICT_UNLISTED;
    if (destination->stand_in)
        return access_check_name(tenant->access, &destination->host, destination->port);
    if (stand_in_parse(&destination->dialled, &v4))
        return VERDICT_UNLISTED;
    return destination_check_address(tenant, destination, &destination->dialled);
}

enum verdict destination_check_address(const struct tenant *tenant,
                                       const struct destination *destination,
                                       const struct address *address)
{
    bool is_own = address_is_public(address) && address_is_own(address);
    return access_check_address(tenant->access, destination->stand_in ? &destination->host : NULL,
                                address, destination->port, is_own);
}

bool destination_is_exact(const struct tenant *tenant, const struct destination *destination)
{
    /* No real host has this address, so no rule is about it. */
    struct address nowhere = stand_in_address(PLAN_STAND_IN_LAST);
    return destination_check_address(tenant, destination, &nowhere) == VERDICT_ALLOWED;
}
