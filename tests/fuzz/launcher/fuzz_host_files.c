/*
 * Any text as the host's tables, and as a name in the traces' folder. A mount's root comes back as
 * it was before the kernel escaped it.
 */
#include "runtime/launcher/host_files.h"
#include "runtime/launcher/trace_name.h"
#include "tests/fuzz/fuzz.h"

static void check_escapes(const char *root)
{
    OWNED_BUF line = {0};
    buf_append_string(&line, "30 20 0:26 ");
    for (const char *at = root; *at != '\0'; at++)
        buf_printf(&line, strchr(" \t\n\\", *at) ? "\\%03o" : "%c", *at);
    buf_append_string(&line, " /sys/fs/cgroup rw - cgroup2 none rw\n");
    FUZZ_REQUIRE(strcmp(host_mount_root((char *)line.data, "/sys/fs/cgroup"), root) == 0);
}

/* No two names stand for one file, and each that we make is taken. */
static void check_trace_name(const char *text, uint32_t serial)
{
    struct trace_file file;
    if (!trace_name_parse(text, &file))
        return;
    FUZZ_REQUIRE(!strchr(text, '/'));
    FUZZ_REQUIRE(strcmp(trace_name_of(&file.sandbox, file.serial).text, text) == 0);
    struct trace_name other = trace_name_of(&file.sandbox, serial);
    FUZZ_REQUIRE(trace_name_parse(other.text, &file) && file.serial == serial);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED char *text = strndup((const char *)data, size);
    OWNED char *mounts = strdup(text);
    OWNED char *cgroups = strdup(text);
    OWNED char *ranges = strdup(text);
    check_escapes(text);
    OWNED char *names = strdup(text);
    for (char *rest = names; rest;)
        check_trace_name(strsep(&rest, "\n"), UINT32_MAX >> size % 32);
    FUZZ_REQUIRE(!host_list_has(text, "cpu") || strstr(text, "cpu"));
    FUZZ_REQUIRE(strlen(host_mount_root(mounts, "/sys/fs/cgroup")) <= MAX(size, 1));

    const char *own = host_own_cgroup(cgroups, size % 2 ? "cpu" : "");
    FUZZ_REQUIRE(!own || (strstr(text, own) && !strchr(own, '\n')));

    struct id_span span;
    if (host_subordinates(ranges, size % 2 ? "user" : NULL, 1000, &span))
        FUZZ_REQUIRE(span.count > 0 && span.count < IDS_PER_SANDBOX &&
                     (uint64_t)span.first + span.count <= UINT32_MAX);
    return 0;
}
