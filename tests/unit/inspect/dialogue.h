/* A client and a server that follow one script, with the gateway between them. */
#pragma once

#include "tests/unit/inspect/fixture.h"
#include "tests/unit/unit.h"

enum side {
    CLIENT,
    SERVER,
};

enum act {
    ACT_SENDS = 1,
    ACT_GETS,     /* exactly these bytes, next */
    ACT_GETS_END, /* the end, after anything that holds these bytes; if they are none, at once */
    ACT_FINISHES,
};

struct step {
    enum side side;
    enum act act;
    struct span bytes;
};

// clang-format off
#define LITERAL(text) {(const uint8_t *)"" text, sizeof(text) - 1}
#define SENDS(side, text) {side, ACT_SENDS, LITERAL(text)}
#define GETS(side, text) {side, ACT_GETS, LITERAL(text)}
#define GETS_END(side, text) {side, ACT_GETS_END, LITERAL(text)}
#define FINISHES(side) {side, ACT_FINISHES, LITERAL("")}
// clang-format on
/* Text that arrives as it was sent. */
#define UP(text) SENDS(CLIENT, text), GETS(SERVER, text)
#define DOWN(text) SENDS(SERVER, text), GETS(CLIENT, text)

struct dialogue {
    bool uses_tls;
    const char *server_name; /* on its certificate, if not the right one */
    const char *denial;      /* the reason of the one that is expected, if any */
    const char *proxy_fields;
    const struct step *steps;
};
#define STEPS(...) .steps = ((const struct step[]){__VA_ARGS__, {0}})

/* Fails the test at the first step that goes otherwise, or if the gateway outlasts both peers. */
void dialogue_check(const struct dialogue *dialogue);
#define CHECK(...) dialogue_check(&(struct dialogue){__VA_ARGS__})
