#include <ifaddrs.h>
#include <pthread.h>

#include "runtime/base/clock.h"
#include "runtime/network/address.h"

/* Listing the host's addresses takes longer than all the rest of a connection. */
#define LIST_KEPT_MS 1000

static bool is_listed(const struct address *address)
{
    static struct ifaddrs *all;
    static int64_t listed_at_ms;
    int64_t now_ms = clock_monotonic_ms();
    if (!all || now_ms - listed_at_ms > LIST_KEPT_MS) {
        freeifaddrs(TAKE(all));
        if (getifaddrs(&all) < 0)
            return true;
        listed_at_ms = now_ms;
    }

    struct address own;
    struct address inner = *address;
    address_find_tunnelled(address, &inner);
    for (const struct ifaddrs *item = all; item; item = item->ifa_next)
        if (item->ifa_addr && address_from_socket(item->ifa_addr, &own, NULL) == 0 &&
            (address_equal(&own, address) || address_equal(&own, &inner)))
            return true;
    return false;
}

bool address_is_own(const struct address *address)
{
    /* The puller has a thread for each layer. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool is_own = is_listed(address);
    pthread_mutex_unlock(&lock);
    return is_own;
}
