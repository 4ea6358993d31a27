/* A runner is asked anything on a front's link. Each answer is a line that has its question's id.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "mcp-server/access/credentials.h"
#include "mcp-server/local/local.h"
#include "mcp-server/request_keys.h"
#include "runtime/base/fd.h"
#include "runtime/catalog/catalog.h"
#include "runtime/cluster/cluster.h"
#include "runtime/oci/state.h"
#include "runtime/trace/state.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/peer.h"
#include "tests/fuzz/support/shapes.h"

#define HASH "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define CALLER                                                                            \
    "'credential': {'id': 'ba9876543210', 'hash': '" HASH "', 'owner': 'token:a',"        \
    " 'expires_ms': 9999999999999, 'standing': {'bound': 'standard', 'operator': true}}," \
    " 'hello': {'key': '0123456789abcdef0123456789abcdef', 'policy': 'offline',"          \
    " 'policy_text': '{}'}"

static const char *const questions[] = {
    "{'id': 1, 'ask': 'state', 'gather': true}",
    "{'id': 1, 'ask': 'prove', 'hash': '" HASH "', 'token': 'a.b.c'}",
    "{'id': 1, 'ask': 'find', 'owner': 'token:a', 'sandbox': 'web', 'traces': true}",
    "{'id': 1, 'ask': 'names', 'owner': 'token:a'}",
    "{'id': 1, 'ask': 'project', " CALLER "}",
    "{'id': 1, 'ask': 'offer', " CALLER ", 'key': 'k', 'ticket': 'AAAAAAAAAAAAAAAAAAAAAA==',"
    " 'arguments': {'snapshot': 'a:1', 'template': 'web', 'image': 'debian:12', 'memory': true,"
    " 'isolation': 'vm', 'docker': true, 'volumes': [{'name': 'v'}]}}",
};

static struct server server;

/* The store is another thread's. This one is empty. */
typeof(store_each) __wrap_store_each;
typeof(store_get) __wrap_store_get;

int __wrap_store_each(struct store *store UNUSED, enum store_table table UNUSED,
                      store_visit *visit UNUSED, void *context UNUSED, struct err *err UNUSED)
{
    return 0;
}

int __wrap_store_get(struct store *store UNUSED, enum store_table table UNUSED,
                     struct span key UNUSED, struct buf *out_value UNUSED, struct err *err)
{
    return err_set(err, ERR_NOT_FOUND, "There is no such entry.");
}

static void open_server(void)
{
    static struct catalog catalog;
    static struct images images;
    static struct traces traces = {.is_loaded = true};
    struct runtime *runtime = &server.runtime;
    struct err err;
    *runtime = (struct runtime){.catalog = &catalog, .images = &images, .traces = &traces};
    list_init(&catalog.entries);
    list_init(&images.all);
    list_init(&traces.owners);
    list_init(&runtime->sandboxes);

    FUZZ_REQUIRE(config_load(-1, "", &runtime->config, &err) == 0);
    runtime->config.cluster.is_joined = true;
    runtime->config.cluster.max_running = 1;
    runtime->config.files = json_pack("{s:{s:{s:s, s:s, s:b}}}", "tokens", HASH, "owner", "a",
                                      "policy", "", "admin", false);
    FUZZ_REQUIRE(cluster_open(runtime, &err) == 0 &&
                 request_keys_new(runtime, &server.request_keys, &err) == 0 &&
                 credentials_new(runtime, local_review, &server.credentials, &err) == 0);
}

static void converse(struct span said, struct buf *out_heard)
{
    int fds[2];
    OWNED_JSON *proof = json_pack("{s:{}}", "front");
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) == 0);
    OWNED_FD front_fd = fds[0];
    if (send(front_fd, said.data, said.length, 0) >= 0)
        shutdown(front_fd, SHUT_WR);
    local_serve_connection(&server, fds[1], proof);
    fd_read_all(front_fd, MIB, out_heard);
}

static void run(void *context)
{
    struct wire *input = context;
    if (!server.credentials)
        open_server();

    size_t choice = wire_get_u8(input) % (ARRAY_LENGTH(questions) + 1);
    bool is_unedited = input->rest.length == 0;
    OWNED_BUF said = {0};
    OWNED_BUF heard = {0};
    if (choice == ARRAY_LENGTH(questions)) {
        converse(shape_bytes(input), &heard);
        return;
    }
    OWNED_JSON *question = shape_like(questions[choice], input);
    json_object_set_new(question, "id", json_integer(1));
    json_append(&said, question);
    buf_append_byte(&said, '\n');

    /* A front sends none that would be refused unread. All else must fit into the socket. */
    struct err err;
    OWNED_JSON *parsed = NULL;
    OWNED_JSON *answer = NULL;
    if (said.length > 32 * KIB || json_parse(buf_span(&said), &parsed, &err) < 0)
        return;
    converse(buf_span(&said), &heard);
    FUZZ_REQUIRE(json_parse(buf_span(&heard), &answer, &err) == 0);
    FUZZ_REQUIRE(json_get_integer(answer, "id") == 1);
    FUZZ_REQUIRE(!is_unedited || !json_has(answer, "error"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    peer_run(run, &input);
    return 0;
}
