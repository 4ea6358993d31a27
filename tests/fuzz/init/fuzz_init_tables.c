/* The text that init and keepers read inside a sandbox: user tables, and files in /proc. */
#include "runtime/init/keeper/user.h"
#include "runtime/init/processes.h"
#include "runtime/init/protocol.h"
#include "runtime/pid1/ports.h"
#include "tests/fuzz/fuzz.h"

/* The wanted user, a NUL, and then what serves as both tables. */
static void fuzz_user(const struct buf *text)
{
    const char *wanted = buf_string(text);
    struct span table = span_slice(buf_span(text), strlen(wanted) + 1, SIZE_MAX);
    struct user user;
    struct err err;
    if (user_resolve(wanted, table, table, &user, &err) < 0)
        return;
    FUZZ_REQUIRE(user.uid != (uid_t)-1 && user.gid != (gid_t)-1);
    FUZZ_REQUIRE(user.group_count <= USER_GROUPS_MAX);
    FUZZ_REQUIRE(strlen(user.name) < sizeof(user.name) && strlen(user.home) < sizeof(user.home));
}

static void fuzz_ports(const struct buf *text)
{
    FILE *table = text->length > 0 ? fmemopen(text->data, text->length, "r") : NULL;
    if (!table)
        return;
    struct init_status status = {0};
    ports_add_listening(table, status.ports, &status.port_count, INIT_STATUS_PORTS_MAX);
    fclose(table);

    OWNED_BUF payload = {0};
    init_status_put(&payload, &status);
    FUZZ_REQUIRE(init_status_get(buf_span(&payload), &status) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF text = {0};
    buf_append(&text, data, size);
    fuzz_user(&text);
    fuzz_ports(&text);

    struct process process;
    process_parse(buf_string(&text), &process);
    return 0;
}
