/*
 * paddock-gateway: the only way out of a sandbox. See protocol.h for how it is started.
 *
 * A look-up goes from intake.c to dns.c, which hands out a stand-in. A connection goes from
 * intake.c to connection.c, which checks it; upstream.c resolves and dials; screening.c looks at
 * its first bytes; and raw_relay.c or inspect/ carries the rest. record/ keeps what passes
 * inspect/, and in a playback it answers in place of all that follows connection.c.
 */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sysexits.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/sealed.h"
#include "runtime/dialer/proxy.h"
#include "runtime/dialer/resolve.h"
#include "runtime/gateway/confine.h"
#include "runtime/gateway/connection.h"
#include "runtime/gateway/control.h"
#include "runtime/gateway/egress_ring.h"
#include "runtime/gateway/inspect/inspect.h"
#include "runtime/gateway/protocol.h"
#include "runtime/gateway/traffic.h"
#include "runtime/seccomp/filter.h"

#define CONFIG_MAX_BYTES (32 * MIB)

static bool is_given[GATEWAY_FD_COUNT];

/* Before anything is opened, which could take a closed one's number. Those get a dummy. */
static int take_stock(struct err *err)
{
    for (int fd = 0; fd < GATEWAY_FD_COUNT; fd++) {
        is_given[fd] = fcntl(fd, F_GETFD) >= 0;
        if (!is_given[fd] && open("/dev/null", O_RDWR | O_CLOEXEC) != fd)
            return err_from_errno(err, "open /dev/null");
    }
    if (!is_given[GATEWAY_FD_CONTROL] || !is_given[GATEWAY_FD_ADMIN] ||
        !is_given[GATEWAY_FD_CONFIG])
        return err_set(err, ERR_INVALID_ARGUMENT, "Only paddock-launcher can start the gateway.");
    return 0;
}

/* By offset, since the descriptor's position is shared with whoever else holds it. */
static int read_config(json_t **out_config, struct err *err)
{
    OWNED_FD fd = GATEWAY_FD_CONFIG;
    OWNED_BUF text = {0};
    if (sealed_read(fd, CONFIG_MAX_BYTES, &text) < 0)
        return err_from_errno(err, "read the gateway's settings");
    if (json_parse(buf_span(&text), out_config, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The gateway's settings are not valid JSON.");
    return 0;
}

static int open_egress(struct err *err)
{
    if (!is_given[GATEWAY_FD_MAP])
        return 0;
    if (egress_map_open(GATEWAY_FD_MAP, GATEWAY_FD_CGROUPS, err) < 0)
        return -1;
    return egress_ring_open(GATEWAY_FD_RING, err);
}

/* Nobody is heard before the loop runs, and by then we are confined. */
static int start(struct err *err)
{
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return err_from_errno(err, "refuse debuggers");
    prctl(PR_SET_NAME, GATEWAY_PROGRAM);
    signal(SIGPIPE, SIG_IGN);
    /* Each of the resolver's threads would get a heap of its own. */
    mallopt(M_ARENA_MAX, 2);

    OWNED_JSON *config = NULL;
    if (seccomp_filter_before_loop(err) < 0 || take_stock(err) < 0 ||
        read_config(&config, err) < 0 || connection_open(err) < 0 || resolve_open(err) < 0 ||
        stand_ins_open(err) < 0 || recordings_open(traffic_report_eviction, err) < 0 ||
        open_egress(err) < 0)
        return -1;
    if (proxy_open(json_get_string(config, "proxy"), json_get_string(config, "no_proxy"), err) <
            0 ||
        inspect_open(json_get_span(config, "trust"), err) < 0 ||
        secrets_open(GATEWAY_FD_ADMIN, control_announce_secrets, err) < 0 ||
        (is_given[GATEWAY_FD_SECRETS] && secrets_take_over(GATEWAY_FD_SECRETS, err) < 0) ||
        control_open(GATEWAY_FD_CONTROL, err) < 0)
        return -1;
    return confine(err);
}

int main(void)
{
    struct err err;
    if (start(&err) < 0) {
        log_line("%s", err.message);
        return EX_CONFIG;
    }
    fiber_run_loop();
    return EXIT_FAILURE;
}
