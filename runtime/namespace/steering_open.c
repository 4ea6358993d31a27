/* Puts the messages together, and finds whether the kernel takes them. */
#include <sched.h>
#include <sys/wait.h>

#include "runtime/namespace/child.h"
#include "runtime/namespace/steering.h"
#include "runtime/namespace/steering_messages.h"

static int run_probe(int socket_fd, void *steering, struct err *err)
{
    struct steering_sockets sockets;
    if (steering_raise_loopback(err) < 0 || steering_apply(steering, false, &sockets, err) < 0)
        return -1;
    child_signal(socket_fd, 0);
    return 0;
}

static int probe(struct steering *steering, bool with_ipv6, struct err *err)
{
    steering->has_ipv6 = with_ipv6;
    steering_free(steering);
    steering_put_routes(&steering->routes, with_ipv6);
    steering_put_rules(&steering->rules, with_ipv6, false);
    steering_put_rules(&steering->nest_rules, with_ipv6, true);
    if (steering->routes.failed || steering->rules.failed || steering->nest_rules.failed)
        return err_no_memory(err);

    OWNED_CHILD child = CHILD_NONE;
    if (child_start(CLONE_NEWNET, run_probe, steering, &child, err) < 0)
        return -1;
    int result = child_await(child.socket_fd, err);
    waitpid(child.pid, NULL, 0);
    return result;
}

int steering_open(struct steering *steering, struct err *err)
{
    return probe(steering, true, err) == 0 ? 0 : probe(steering, false, err);
}
