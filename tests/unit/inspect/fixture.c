#include "tests/unit/inspect/fixture.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/base/unix_socket.h"
#include "runtime/gateway/inspect/authority.h"
#include "runtime/gateway/inspect/tls.h"
#include "runtime/gateway/protocol.h"

const struct host_name fixture_host = {"api.test"};
struct secret_grants fixture_grants = {.owner = "uid:1000"};
unsigned fixture_changes;

static char folder[] = "/tmp/paddock-inspect-XXXXXX";
static struct err err;

static void require(int result)
{
    if (result >= 0)
        return;
    fprintf(stderr, "fixture: %s (%m)\n", err.message);
    abort();
}

static void remove_folder(void)
{
    OWNED_FD fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    OWNED_DIR *listing = folder_list(fd);
    for (struct dirent *entry; listing && (entry = folder_next(listing));)
        unlinkat(fd, entry->d_name, 0);
    rmdir(folder);
}

static void put_secret(struct buf *out, const char *name, const char *value, const char *rest)
{
    buf_printf(out, "{\"name\": \"%s\", \"value\": \"", name);
    text_encode_base64(out, span_of_string(value));
    buf_printf(out, "\", %s", rest);
}

static void count_change(void)
{
    fixture_changes++;
}

void fixture_open(void)
{
    require(mkdtemp(folder) ? chdir(folder) : -1);
    atexit(remove_folder);

    OWNED_BUF file = {0};
    buf_append_string(&file, "{\"version\": 1, \"secrets\": [");
    put_secret(&file, "TOKEN", TOKEN_VALUE, "\"hosts\": [\"api.test\"]},");
    put_secret(&file, "NARROW", NARROW_VALUE,
               "\"hosts\": [\"api.test\"], \"methods\": [\"GET\"], \"paths\": [\"/v1\"]},");
    put_secret(&file, "FOREIGN", FOREIGN_VALUE, "\"hosts\": [\"other.test\"]}]}");
    require(file_replace_at(AT_FDCWD, "secrets.json", buf_span(&file), 0600, &err));
    fixture_grants.names = json_pack("[sss]", "TOKEN", "NARROW", "FOREIGN");

    int admin_fd = -1;
    OWNED_FD dir_fd = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    require(unix_socket_bind(dir_fd, GATEWAY_ADMIN_SOCKET_NAME, 0600, &admin_fd, &err));
    require(listen(admin_fd, 1));
    require(secrets_open(admin_fd, count_change, &err));

    OWNED_BUF authority = {0};
    require(authority_open(&authority, &err));
    require(tls_open(buf_span(&authority), &err));
}

void fixture_socket_pair(struct socket **out_one, struct socket **out_other)
{
    int fds[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds));
    require(socket_new(fds[0], out_one, &err));
    require(socket_new(fds[1], out_other, &err));
}

void fixture_start(fiber_main *function, void *context)
{
    require(fiber_start(function, context, NULL, &err));
}

void fixture_run(fiber_main *function, void *context)
{
    fixture_start(function, context);
    fiber_run_loop();
}
