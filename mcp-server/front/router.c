#include "mcp-server/front/router.h"

#include <errno.h>

#include "mcp-server/edge/protocol.h"
#include "runtime/base/fd.h"
#include "runtime/loop/socket.h"

static void refuse_all(void *door)
{
    static const char refusal[] =
        "{\"error\":{\"code\":\"unavailable\",\"message\":\"This front routes nothing.\"}}\n";
    for (;;) {
        char packet[EDGE_PACKET_MAX];
        OWNED_FD fd = -1;
        ssize_t length = fd_receive(socket_fd(door), packet, sizeof(packet), &fd, 1);
        if (length > 0)
            fd_write_all(fd, span_of_string(refusal));
        else if (length == 0 || errno != EAGAIN || socket_await_readable(door, FIBER_FOREVER) < 0)
            return;
    }
}

int router_start(int door_fd, struct err *err)
{
    struct socket *door;
    if (fd_set_nonblocking(door_fd) < 0)
        return err_from_errno(err, "set up the door");
    if (socket_new(door_fd, &door, err) < 0)
        return -1;
    return fiber_start(refuse_all, door, NULL, err);
}

void router_follow_members(const struct member *members UNUSED, size_t count UNUSED,
                           bool is_complete UNUSED, const char *trouble UNUSED)
{
}
