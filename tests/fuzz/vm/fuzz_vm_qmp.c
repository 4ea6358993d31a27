/* What a qemu says that its guest has taken over. */
#include "runtime/vm/monitor/qmp.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/peer.h"
#include "tests/fuzz/support/shapes.h"

static const char good[] =
    "[{'QMP': {'version': {'qemu': {'major': 7, 'minor': 2, 'micro': 0}, 'package': 'p'}}},"
    " {'return': {}}, {'event': 'STOP'}, {'error': {'desc': 'd'}}, {'event': 'RESUME'}]";

static void run(void *said)
{
    CLEANUP(qmp_close) struct qmp qmp = {.fd = peer_saying(buf_span(said))};
    char version[32];
    struct err err;
    if (qmp_greet(&qmp, version, sizeof(version), &err) == 0 &&
        (qmp_execute(&qmp, "cont", NULL, &err) == 0 || err.code == ERR_INTERNAL))
        qmp_await_event(&qmp, "RESUME", &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    OWNED_JSON *lines = shape_like(good, &input);
    OWNED_BUF said = {0};
    for (size_t i = 0; i < json_array_size(lines); i++) {
        json_append(&said, json_array_get(lines, i));
        buf_append_span(&said, shape_bytes(&input));
        buf_append_byte(&said, '\n');
    }
    peer_run(run, &said);
    return 0;
}
