#include "runtime/base/packet.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/wire.h"

int packet_send(int socket_fd, uint8_t kind, struct span body, int fd, struct err *err)
{
    OWNED_BUF packet = {0};
    wire_put_u8(&packet, kind);
    buf_append_span(&packet, body);
    if (packet.failed)
        return err_no_memory(err);
    /* The filters of paddock-layers have no sendmsg(). */
    if ((fd >= 0
             ? fd_send(socket_fd, buf_span(&packet), &fd, 1)
             : TEMP_FAILURE_RETRY(send(socket_fd, packet.data, packet.length, MSG_NOSIGNAL))) < 0)
        return err_from_errno(err, "answer the daemon");
    return 0;
}

void packet_send_error(int socket_fd, uint8_t kind, const struct err *err)
{
    struct err ignored;
    OWNED_BUF body = {0};
    wire_put_err(&body, err);
    packet_send(socket_fd, kind, buf_span(&body), -1, &ignored);
}

int packet_receive(int socket_fd, uint8_t *room, size_t size, uint8_t *out_kind,
                   struct span *out_body, int *out_fd, struct err *err)
{
    ssize_t length = fd_receive(socket_fd, room, size, out_fd, out_fd != NULL);
    if (length <= 0)
        return err_set(err, ERR_UNAVAILABLE, "The daemon has hung up.");
    *out_kind = room[0];
    *out_body = span_of(room + 1, (size_t)length - 1);
    return 0;
}
