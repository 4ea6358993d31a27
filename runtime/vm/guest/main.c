/*
 * paddock-guest: PID 1 of a VM. It is to init what the launcher is on the host, and its end of the
 * link (runtime/vm/link.h) is the guest's only connection.
 *
 * It boots before it belongs to any sandbox, on a root that is empty, and is then saved. What makes
 * it one sandbox's comes with LINK_WAKE. It never touches the sandbox's files from its loop, but to
 * flush them.
 */
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/pid1/dial.h"
#include "runtime/pid1/events.h"
#include "runtime/vm/channels.h"
#include "runtime/vm/guest/guest.h"
#include "runtime/vm/initramfs.h"

static int connect_inward(struct wire *target, int *out_fd, struct err *err)
{
    enum link_target kind = wire_get_u8(target);
    if (kind == LINK_TO_INIT)
        return inside_connect(out_fd, err);
    if (kind == LINK_TO_PORT)
        return dial_port((uint16_t)wire_get_u32(target), out_fd, err);
    return err_set(err, ERR_UNSUPPORTED, GUEST_IS_OLDER);
}

static int on_frame(const struct init_frame *frame)
{
    if (frame->type == LINK_DNS)
        resolver_on_answer(frame->payload);
    else if (frame->type >= LINK_HOLD)
        orders_obey(frame);
    else
        return channels_handle(frame);
    return 0;
}

static void on_lost(void)
{
    boot_give_up("lost the link to the host");
}

static int start(struct err *err)
{
    static const struct link_handlers handlers = {on_frame, on_lost};

    OWNED_FD link_fd = -1;
    OWNED_FD files_fd = -1;
    channels_init(CHANNEL_SIDE_GUEST, connect_inward);
    if (boot_machine(err) < 0 || events_open(err) < 0 ||
        boot_open_port(LINK_PORT, &link_fd, err) < 0 ||
        boot_open_port(LINK_FILES_PORT, &files_fd, err) < 0 || outbound_start(err) < 0 ||
        limits_open(err) < 0 || mount_start(fd_take(&files_fd), err) < 0 || inside_start(err) < 0 ||
        link_open(fd_take(&link_fd), &handlers, err) < 0)
        return -1;

    OWNED_BUF hello = {0};
    wire_put_u32(&hello, LINK_VERSION);
    link_send_buf(LINK_HELLO, 0, &hello);
    return 0;
}

int main(void)
{
    /* Anywhere else, it would mount over the user's folders and reset their machine. */
    if (getpid() != 1 || access("/" INITRAMFS_STEERING, F_OK) < 0) {
        log_line("This program runs only inside a VM.");
        return EXIT_FAILURE;
    }
    struct err err;
    if (start(&err) < 0)
        boot_give_up(err.message);
    for (;;) {
        link_flush();
        events_turn();
    }
}
