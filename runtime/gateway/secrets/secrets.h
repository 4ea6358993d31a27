/* The operator's secrets. Only the gateway ever holds their values. */
#pragma once

#include "runtime/json/json.h"
#include "runtime/network/address.h"

/* Which secrets one sandbox may use. One of its owner's goes before a shared one of that name. */
struct secret_grants {
    const char *owner;
    json_t *names; /* an array of strings */
};

/*
 * Once, before the gateway confines itself: loads them from the working folder, and serves the
 * operator on `admin_fd`. `changed` is called after each change, before the operator is answered.
 */
int secrets_open(int admin_fd, void (*changed)(void), struct err *err);

/* After that: those of the config's secrets_file, from GATEWAY_FD_SECRETS. It keeps `fd`. */
int secrets_take_over(int fd, struct err *err);

/* A new array, for the "secrets" event. */
json_t *secrets_describe(void);

/* Whether one of these secrets goes to that host, so that TLS to it has to be opened. */
bool secrets_cover(const struct secret_grants *grants, const struct host_name *name, uint16_t port);
