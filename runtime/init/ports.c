#include "runtime/init/ports.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

static void insert(struct init_status *status, uint16_t port)
{
    uint32_t place = 0;
    while (place < status->port_count && status->ports[place] < port)
        place++;
    if (place == INIT_STATUS_PORTS_MAX ||
        (place < status->port_count && status->ports[place] == port))
        return;

    status->port_count = MIN(status->port_count + 1, INIT_STATUS_PORTS_MAX);
    memmove(&status->ports[place + 1], &status->ports[place],
            (status->port_count - 1 - place) * sizeof(port));
    status->ports[place] = port;
}

/* The kernel prints an address as words in the network's byte order. The last tells both twins. */
static bool is_gateways(const char *address_text, uint16_t port)
{
    size_t length = strlen(address_text);
    return port == PLAN_LISTENER_PORT && length >= 8 &&
           strtoul(address_text + length - 8, NULL, 16) == htonl(PLAN_RESOLVER_V4);
}

void ports_add_listening(FILE *table, struct init_status *status)
{
    /* "   0: 0100007F:1F90 00000000:0000 0A ...", in hexadecimal, after a line of titles. */
    char line[256];
    while (fgets(line, sizeof(line), table)) {
        char address_text[33];
        char port_text[5];
        char state_text[3];
        if (sscanf(line, "%*s %32[0-9A-F]:%4[0-9A-F] %*s %2s", address_text, port_text,
                   state_text) != 3)
            continue;
        /* Listeners come first, and there is no bound on the connections after them. */
        if (strtoul(state_text, NULL, 16) != TCP_LISTEN)
            return;
        uint16_t port = (uint16_t)strtoul(port_text, NULL, 16);
        if (port > 0 && !is_gateways(address_text, port))
            insert(status, port);
    }
}
