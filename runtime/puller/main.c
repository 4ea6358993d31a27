/*
 * paddock-puller: reads one image from a registry or an archive, and hands its layers on without
 * looking inside them. It alone reads the operator's registry credentials. See protocol.h.
 */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/packet.h"
#include "runtime/base/sealed.h"
#include "runtime/puller/archive.h"
#include "runtime/puller/auth.h"
#include "runtime/puller/protocol.h"
#include "runtime/puller/registry.h"
#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"

#define NETWORK_MAX_BYTES (32 * MIB)
#define PIPE_BYTES (1 << 20)

static struct {
    struct oci_manifest manifest;
    int (*fetch)(const struct blob *blob, struct delivery *delivery, struct err *err);

    json_t *request;
    json_t *network;
    struct oci_reference reference;
    struct login login;
    struct reach reach;
} puller;

struct fetch {
    struct blob blob;
    struct delivery delivery;
};

/* `out_fd` is NULL where no descriptor may come. */
static int receive(uint8_t *out_kind, struct span *out_body, int *out_fd, struct err *err)
{
    static uint8_t packet[PULLER_PACKET_MAX];
    return packet_receive(PULLER_FD_CONNECTION, packet, sizeof(packet), out_kind, out_body, out_fd,
                          err);
}

static int malformed(struct err *err)
{
    return err_set(err, ERR_INTERNAL, PULLER_PROGRAM " got a malformed request.");
}

static int confine(bool needs_network, struct err *err)
{
    const struct landlock_rules rules = {.may_resolve = needs_network,
                                         .may_use_tcp = needs_network};
    if (landlock_confine(&rules, err) < 0)
        return -1;
    return seccomp_filter_load(needs_network ? SECCOMP_FILTER_PULLER : SECCOMP_FILTER_LOADER, err);
}

static void wipe_and_free(void *memory)
{
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

/* Only this registry's entry is left in memory by the time that any server is heard. */
static int read_operators_login(struct err *err)
{
    OWNED_BUF text = {0};
    buf_reserve(&text, 2 * CREDENTIALS_FILE_MAX_BYTES); /* so that it never moves */
    int result = fd_read_all(PULLER_FD_CREDENTIALS, CREDENTIALS_FILE_MAX_BYTES, &text) < 0
                     ? err_from_errno(err, "read it")
                     : login_find(buf_span(&text), &puller.reference.registry, &puller.login, err);
    if (text.data)
        explicit_bzero(text.data, text.length);
    return result < 0 ? err_wrap(err, "The operator's file of registry credentials") : 0;
}

static int resolve_registry(struct span body, struct err *err)
{
    OWNED_BUF network = {0};
    if (sealed_read(PULLER_FD_NETWORK, NETWORK_MAX_BYTES, &network) < 0 ||
        json_parse(buf_span(&network), &puller.network, err) < 0 ||
        json_parse(body, &puller.request, err) < 0 ||
        oci_reference_parse(json_get_string(puller.request, "reference") ?: "", &puller.reference,
                            err) < 0)
        return malformed(err);
    puller.login.credentials = json_object_get(puller.request, "credentials");
    bool is_operators = !puller.login.credentials;
    if (is_operators && read_operators_login(err) < 0)
        return -1;
    close_range(PULLER_FD_NETWORK, PULLER_FD_COUNT - 1, 0);

    puller.reach = (struct reach){
        .private = json_object_get(puller.request, "private"),
        .pins = json_object_get(puller.request, "pins"),
        .plain = json_object_get(puller.request, "plain"),
        .proxy = json_get_string(puller.network, "proxy"),
        .no_proxy = json_get_string(puller.network, "no_proxy") ?: "",
    };
    auth_open(&puller.reference, &puller.login, is_operators);
    if (web_open(&puller.reach, json_get_span(puller.network, "trust"), err) < 0 ||
        confine(true, err) < 0)
        return -1;
    puller.fetch = registry_fetch;
    return registry_resolve(&puller.reference, &puller.manifest, err);
}

static int read_archive(struct span *out_piece, struct err *err)
{
    uint8_t kind;
    if (receive(&kind, out_piece, NULL, err) < 0)
        return -1;
    return kind == (out_piece->length > 0 ? PULLER_DATA : PULLER_END) ? 0 : malformed(err);
}

static int resolve_archive(struct span body, struct err *err)
{
    struct wire wire = wire_of(body);
    uint64_t max_bytes = wire_get_u64(&wire);
    close(PULLER_FD_NETWORK);
    close(PULLER_FD_CREDENTIALS);
    if (confine(false, err) < 0)
        return -1;
    puller.fetch = image_archive_fetch;
    return image_archive_resolve(read_archive, PULLER_FD_SPOOL, max_bytes, &puller.manifest, err);
}

static int resolve(struct err *err)
{
    uint8_t kind;
    struct span body;
    if (receive(&kind, &body, NULL, err) < 0)
        return -1;
    if (kind != PULLER_REGISTRY && kind != PULLER_ARCHIVE)
        return malformed(err);
    if ((kind == PULLER_REGISTRY ? resolve_registry : resolve_archive)(body, err) < 0)
        return -1;

    OWNED_BUF text = {0};
    OWNED_JSON *manifest = oci_manifest_to_json(&puller.manifest);
    json_append(&text, manifest);
    if (!manifest || text.failed)
        return err_no_memory(err);
    return packet_send(PULLER_FD_CONNECTION, PULLER_MANIFEST, buf_span(&text), -1, err);
}

static void *fetch_main(void *context)
{
    OWNED struct fetch *fetch = context;
    OWNED_FD channel_fd = fetch->delivery.channel_fd;
    struct err err;
    int result = puller.fetch(&fetch->blob, &fetch->delivery, &err);
    /* Before the layer's reader finds it cut short, and blames that. */
    if (result < 0)
        packet_send_error(channel_fd, PULLER_ERROR, &err);
    fd_close(&fetch->delivery.fd);
    if (result == 0)
        packet_send(channel_fd, PULLER_END, span_of("", 0), -1, &err);
    return NULL;
}

static int serve_fetch(struct err *err)
{
    uint8_t kind;
    struct span body;
    OWNED_FD fd = -1;
    if (receive(&kind, &body, &fd, err) < 0)
        return -1;
    struct wire wire = wire_of(body);
    uint32_t index = wire_get_u32(&wire);
    if (kind != PULLER_FETCH || !wire_ok(&wire) || index >= puller.manifest.layer_count || fd < 0)
        return malformed(err);

    int pair[2];
    fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES); /* only faster, and only if it is a pipe */
    if (fd_set_nonblocking(fd) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return err_from_errno(err, "begin a layer");
    OWNED_FD their_fd = pair[1];
    struct fetch *fetch = malloc(sizeof(*fetch));
    if (!fetch)
        return err_no_memory(err);
    const struct oci_layer *layer = &puller.manifest.layers[index];
    *fetch = (struct fetch){{layer->digest, layer->size_bytes},
                            {.fd = fd_take(&fd), .channel_fd = pair[0]}};

    pthread_t thread;
    if (pthread_create(&thread, NULL, fetch_main, fetch) != 0) {
        free(fetch);
        return err_set(err, ERR_LIMIT, "The host has no room for another thread.");
    }
    pthread_detach(thread);
    return packet_send(PULLER_FD_CONNECTION, PULLER_END, span_of("", 0), their_fd, err);
}

int main(void)
{
    struct err err;
    prctl(PR_SET_NAME, PULLER_PROGRAM);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    json_set_alloc_funcs(json_allocate, wipe_and_free);

    int result =
        prctl(PR_SET_DUMPABLE, 0) < 0 ? err_from_errno(&err, "refuse debuggers") : resolve(&err);
    while (result == 0)
        result = serve_fetch(&err);
    packet_send_error(PULLER_FD_CONNECTION, PULLER_ERROR, &err);
    /* Threads may still be inside libraries that exit() would take apart. */
    _exit(EXIT_SUCCESS);
}
