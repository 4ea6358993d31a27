/*
 * paddock-layers: reads frozen trees and unpacks layers, whose content is hostile, so that nothing
 * privileged has to.
 *
 * It starts as root of a user namespace like a sandbox's (runtime/launcher/layers.c). Before it
 * looks at a tree it has the request, the libraries for that, and nothing else of the host.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/packet.h"
#include "runtime/layers/blob.h"
#include "runtime/layers/hunks.h"
#include "runtime/layers/tar.h"
#include "runtime/seccomp/filter.h"

struct rights {
    uint32_t capabilities;
    enum seccomp_filter filter;
};

static const struct rights reading = {1 << CAP_DAC_READ_SEARCH, SECCOMP_FILTER_LAYERS};
static const struct rights writing = {1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
                                          1U << CAP_FSETID | 1U << CAP_SETFCAP,
                                      SECCOMP_FILTER_UNPACK};

static int prepare_extract(struct err *err)
{
    umask(0);
    return tar_load(err) < 0 ? -1 : blob_load(err);
}

/* All that the daemon can ask. */
static const struct operation {
    int (*prepare)(struct err *err); /* optional: before the confinement */
    request_handler *serve;
    const struct rights *rights;
} operations[LAYERS_OPERATION_COUNT] = {
    [LAYERS_LIST] = {NULL, list_serve, &reading},
    [LAYERS_PATCH] = {hunks_load, patch_serve, &reading},
    [LAYERS_PACK] = {tar_load, pack_serve, &reading},
    [LAYERS_UNPACK] = {tar_load, unpack_serve, &writing},
    [LAYERS_EXTRACT] = {prepare_extract, extract_serve, &writing},
    [LAYERS_FURNISH] = {NULL, furnish_serve, &writing},
};

static void exit_if_unwanted(int signal UNUSED)
{
    int saved_errno = errno;
    struct pollfd connection = {.fd = LAYERS_FD_CONNECTION};
    if (poll(&connection, 1, 0) > 0)
        _exit(EXIT_FAILURE);
    errno = saved_errno;
}

/* It may compute for long without writing, so a hang-up must interrupt it. */
static int end_with_connection(struct err *err)
{
    struct sigaction action = {.sa_handler = exit_if_unwanted, .sa_flags = SA_RESTART};
    if (sigaction(SIGIO, &action, NULL) < 0 ||
        fcntl(LAYERS_FD_CONNECTION, F_SETOWN, getpid()) < 0 ||
        fcntl(LAYERS_FD_CONNECTION, F_SETFL, O_ASYNC) < 0)
        return err_from_errno(err, "watch the connection");
    exit_if_unwanted(SIGIO);
    return 0;
}

static int confine(const struct rights *rights, struct err *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = rights->capabilities, .permitted = rights->capabilities}};
    if (chroot(".") < 0 || chdir("/") < 0 || syscall(SYS_capset, &header, kept) < 0 ||
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return err_from_errno(err, "confine " LAYERS_PROGRAM);
    return seccomp_filter_load(rights->filter, err);
}

static int run(struct err *err)
{
    static uint8_t packet[LAYERS_PACKET_MAX];
    int input_fd;
    ssize_t length = fd_receive(LAYERS_FD_CONNECTION, packet, sizeof(packet), &input_fd, 1);
    if (length < 0)
        return err_from_errno(err, "read the request");

    struct layers_request request;
    if (layers_request_get(span_of(packet, (size_t)length), &request, err) < 0)
        return -1;
    request.input_fd = input_fd;
    const struct operation *operation = &operations[request.operation];
    if (end_with_connection(err) < 0 || (operation->prepare && operation->prepare(err) < 0) ||
        confine(operation->rights, err) < 0)
        return -1;

    static struct reply reply;
    return operation->serve(&request, &reply, err) < 0 ? -1 : reply_finish(&reply, err);
}

int main(void)
{
    struct err err;
    if (run(&err) == 0)
        return EXIT_SUCCESS;
    packet_send_error(LAYERS_FD_CONNECTION, LAYERS_ERROR, &err);
    return EXIT_FAILURE;
}
