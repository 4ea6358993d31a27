#include "runtime/pid1/ports.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/macros.h"
#include "runtime/network/plan.h"

#define WORD_DIGITS ((size_t)8)

static const char *const table_paths[] = {"/proc/net/tcp", "/proc/net/tcp6"};

static void insert(uint16_t *ports, uint32_t *count, uint32_t max, uint16_t port)
{
    uint32_t place = 0;
    while (place < *count && ports[place] < port)
        place++;
    if (place == max || (place < *count && ports[place] == port))
        return;

    *count = MIN(*count + 1, max);
    memmove(&ports[place + 1], &ports[place], (*count - 1 - place) * sizeof(port));
    ports[place] = port;
}

/* The kernel prints an address as words in the network's byte order. */
static void parse_words(const char *text, uint32_t *out_words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char digits[WORD_DIGITS + 1] = "";
        memcpy(digits, text + i * WORD_DIGITS, WORD_DIGITS);
        out_words[i] = (uint32_t)strtoul(digits, NULL, 16);
    }
}

/* Reads the next listener from a table such as /proc/net/tcp. Returns whether there is one. */
static bool next_listener(FILE *table, union ports_address *out_address)
{
    /* "   0: 0100007F:1F90 00000000:0000 0A ...", in hexadecimal, after a line of titles. */
    char line[256];
    while (fgets(line, sizeof(line), table)) {
        char address_text[4 * WORD_DIGITS + 1] = "";
        char port_text[5];
        char state_text[3];
        if (sscanf(line, "%*s %32[0-9A-F]:%4[0-9A-F] %*s %2s", address_text, port_text,
                   state_text) != 3)
            continue;
        /* Listeners come first, and there is no bound on the connections after them. */
        if (strtoul(state_text, NULL, 16) != TCP_LISTEN)
            return false;

        uint16_t port = (uint16_t)strtoul(port_text, NULL, 16);
        bool is_v4 = strlen(address_text) <= WORD_DIGITS;
        uint32_t words[4];
        parse_words(address_text, words, ARRAY_LENGTH(words));
        /* The last word tells the gateway's listener, and its IPv6 twin too. */
        if (port == 0 ||
            (port == PLAN_LISTENER_PORT && words[is_v4 ? 0 : 3] == htonl(PLAN_RESOLVER_V4)))
            continue;

        if (is_v4) {
            out_address->v4 = (struct sockaddr_in){AF_INET, htons(port), {words[0]}, {0}};
        } else {
            out_address->v6 =
                (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
            memcpy(&out_address->v6.sin6_addr, words, sizeof(words));
        }
        return true;
    }
    return false;
}

void ports_add_listening(FILE *table, uint16_t *ports, uint32_t *count, uint32_t max)
{
    for (union ports_address address; next_listener(table, &address);)
        insert(ports, count, max, ntohs(address.v4.sin_port));
}

static void close_table(FILE **table)
{
    if (*table)
        fclose(*table);
}

void ports_list(uint16_t *ports, uint32_t *count, uint32_t max)
{
    for (size_t i = 0; i < ARRAY_LENGTH(table_paths); i++) {
        CLEANUP(close_table) FILE *table = fopen(table_paths[i], "re");
        if (table)
            ports_add_listening(table, ports, count, max);
    }
}

bool ports_find(uint16_t port, union ports_address *out_address)
{
    for (size_t i = 0; i < ARRAY_LENGTH(table_paths); i++) {
        CLEANUP(close_table) FILE *table = fopen(table_paths[i], "re");
        while (table && next_listener(table, out_address))
            if (out_address->v4.sin_port == htons(port))
                return true;
    }
    return false;
}
