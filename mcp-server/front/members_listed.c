/* The runners that config.json lists. Names are looked up again and again, since hosts move. */
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "mcp-server/front/members_source.h"
#include "runtime/config/site.h"

#define INTERVAL_SECONDS 5

static struct buf members;

int listed_open(const json_t *runners, struct err *err)
{
    size_t index;
    const json_t *item;
    json_array_foreach(runners, index, item) {
        struct site_authority authority;
        if (site_authority_parse(json_span(item), &authority) < 0 || authority.port == 0)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "\"%.100s\" is not a host and a port. Write one such as "
                           "\"runner1.example.org:7433\" or \"[fd00::1]:7433\".",
                           json_string_value(item));

        struct member member;
        memset(&member, 0, sizeof(member));
        snprintf(member.name, sizeof(member.name), "%s", json_string_value(item));
        member.port = authority.port;
        if (!members_find(&members, member.name))
            buf_append(&members, &member, sizeof(member));
    }
    return members.failed ? err_no_memory(err) : 0;
}

/* Of several, the one that it has stays. Else IPv4 comes first, as a runner's default does. */
static void choose_address(struct member *member, const struct addrinfo *found)
{
    struct address best = {0};
    bool has_best = false;
    for (struct address address; found; found = found->ai_next) {
        if (address_from_socket(found->ai_addr, &address, NULL) < 0)
            continue;
        if (member->has_address && address_equal(&address, &member->address))
            return;
        if (!has_best || (address_is_v4(&address) && !address_is_v4(&best)))
            best = address;
        has_best = true;
    }
    member->address = best;
    member->has_address = has_best;
}

/* Returns whether it has a name. Where the resolver can't tell, the old address stands. */
static bool resolve(struct member *member, struct buf *trouble)
{
    struct site_authority authority = {0};
    site_authority_parse(span_of_string(member->name), &authority);
    if (authority.is_address) {
        member->has_address = address_parse(authority.host, &member->address) == 0;
        return false;
    }

    struct addrinfo *found = NULL;
    int result =
        getaddrinfo(authority.host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (result == 0 || result == EAI_NONAME || result == EAI_NODATA)
        choose_address(member, found);
    if (result == 0)
        freeaddrinfo(found);
    else if (trouble->length == 0)
        buf_printf(trouble, "The runner %s can't be looked up: %s.", authority.host,
                   gai_strerror(result));
    return true;
}

void listed_follow(struct source *source)
{
    for (;; sleep(INTERVAL_SECONDS)) {
        OWNED_BUF trouble = {0};
        bool has_names = false;
        for (size_t i = 0; i < members_count(&members); i++)
            has_names |= resolve(members_at(&members, i), &trouble);
        source_report(source, buf_span(&members), buf_string(&trouble));
        if (!has_names)
            return;
    }
}
