/* A gateway's folder with some secrets in it. All of this aborts if it fails. */
#pragma once

#include "runtime/gateway/inspect/inspect.h"

/* TOKEN goes to api.test; NARROW too, with GET under /v1; FOREIGN goes to other.test. */
#define TOKEN_PLACEHOLDER "paddock_f98103e9217f099208569d295c1b276f"
#define TOKEN_VALUE "s3cr3t/t0k+n"
#define TOKEN_MASKED "************"
#define NARROW_PLACEHOLDER "paddock_ff65cceeaef201d2f3125ac70c779c96"
#define NARROW_VALUE "narrow-value"
#define FOREIGN_PLACEHOLDER "paddock_9526997829b5c2266753bc8baa0ee51d"
#define FOREIGN_VALUE "remote-value"

extern const struct host_name fixture_host;
extern struct secret_grants fixture_grants;
extern unsigned fixture_changes; /* how often the secrets have changed */

/* Moves into a new folder, which is removed at exit. The gateway trusts only its own authority. */
void fixture_open(void);

void fixture_socket_pair(struct socket **out_one, struct socket **out_other);
/* Runs the loop until `function` stops it. */
void fixture_run(fiber_main *function, void *context);
void fixture_start(fiber_main *function, void *context);
