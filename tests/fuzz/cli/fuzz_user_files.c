/* A byte that chooses one of the command line's small readers, and any bytes for it. */
#include <fcntl.h>
#include <stdio.h>

#include "integrations/cli/archive_config.h"
#include "integrations/cli/build.h"
#include "integrations/cli/gateway_config.h"
#include "integrations/cli/image_login.h"
#include "integrations/cli/ssh/include.h"
#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/gateway/inspect/trust.h"
#include "runtime/gateway/protocol.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----\n"
#define INPUT "input"

/* So no key's block gets through. */
static void check_only_certificates(const char *pem)
{
    while (*pem != '\0') {
        FUZZ_REQUIRE(span_starts_with(span_of_string(pem), PEM_BEGIN));
        pem = strstr(pem + strlen(PEM_BEGIN), "-----");
        FUZZ_REQUIRE(span_starts_with(span_of_string(pem), PEM_END));
        pem += strlen(PEM_END);
    }
}

static void read_ca_file(struct span input)
{
    scratch_enter();
    scratch_write(INPUT, input);
    /* In place of the host's, which is long. */
    scratch_write("host.pem", span_of_string(PEM_BEGIN "\n" PEM_END));
    FUZZ_REQUIRE(setenv("SSL_CERT_FILE", "host.pem", true) == 0 && unsetenv("SSL_CERT_DIR") == 0);

    struct err err;
    OWNED_FD fd = -1;
    OWNED_JSON *document = json_pack("{s:s}", "ca_file", INPUT);
    if (gateway_config_export(&(struct config){.document = document}, &fd, &err) < 0)
        return;
    OWNED_BUF text = {0};
    OWNED_JSON *settings = NULL;
    FUZZ_REQUIRE(sealed_read(fd, 64 * MIB, &text) == 0 &&
                 json_parse(buf_span(&text), &settings, &err) == 0);
    check_only_certificates(json_get_string(settings, "trust"));
}

static void write_bundle(struct span pem, struct buf *out_bundle)
{
    struct err err;
    FUZZ_REQUIRE(trust_write_files(pem, span_of("", 0), &err) == 0);
    FUZZ_REQUIRE(file_read_at(AT_FDCWD, GATEWAY_TRUST_BUNDLE, 64 * MIB, out_bundle, &err) == 0);
}

/* The gateway's reader of the same. */
static void read_trust(struct span input)
{
    OWNED_BUF bundle = {0};
    OWNED_BUF again = {0};
    scratch_enter();
    write_bundle(input, &bundle);
    check_only_certificates(buf_string(&bundle));
    write_bundle(buf_span(&bundle), &again);
    FUZZ_REQUIRE(span_equal(buf_span(&bundle), buf_span(&again)));
}

/* The URL, and perhaps a newline and the endpoint. They are joined without escaping. */
static void read_archive(struct span input)
{
    struct span url = span_split(&input, '\n');
    OWNED_JSON *document =
        json_pack("{s:o, s:o*}", "archive", json_from_bytes(url), "archive_endpoint",
                  input.length ? json_from_bytes(input) : NULL);
    static const struct paths paths = {.config = "/config", .state = "/state"};
    CLEANUP(archive_config_free) struct archive_config archive = {0};
    struct err err;
    if (archive_config_load(&(struct config){.document = document}, &paths, &archive, &err) < 0)
        return;
    if (archive.folder.length > 0) {
        FUZZ_REQUIRE(archive.folder.data[0] == '/' && !json_has(archive.settings, "bucket"));
        return;
    }

    OWNED_BUF joined = {0};
    const char *bucket = json_get_string(archive.settings, "bucket");
    buf_printf(&joined, "%s/%s/%s", json_get_string(archive.settings, "endpoint"), bucket,
               json_get_string(archive.settings, "prefix"));
    FUZZ_REQUIRE(span_starts_with(buf_span(&joined), "http") && !strchr(bucket, '/'));
    const char *host = strstr(buf_string(&joined), "://") + strlen("://");
    const char *path = strchr(host, '/');
    FUZZ_REQUIRE(path > host && !strpbrk(host, "@?#%\\ \t\r\n"));
    FUZZ_REQUIRE(!strstr(path, "//") && !strstr(path, "/./") && !strstr(path, "/../"));
}

static size_t look_ups;

/* In place of the one that runs Docker's credential helpers. */
void image_login_add(json_t *hello, const char *name)
{
    look_ups++;
    json_object_set_new(hello, "credentials", json_string(name));
}

/* Each registry is asked about once, and for an image that the file names. */
static void read_dockerfile(struct span input)
{
    char path[32];
    OWNED_FD fd = scratch_fd_of(input);
    OWNED_JSON *options = json_object();
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    look_ups = 0;
    build_add_logins(options, path);

    json_t *logins = json_object_get(options, "logins");
    FUZZ_REQUIRE(json_object_size(logins) == look_ups);
    for (void *item = json_object_iter(logins); item; item = json_object_iter_next(logins, item)) {
        struct span name = json_get_span(logins, json_object_iter_key(item));
        FUZZ_REQUIRE(memmem(input.data, input.length, name.data, name.length));
    }
}

/* Installing twice is installing once, and removing gives back a file that lacked the line. */
static void read_ssh_config(struct span input)
{
    OWNED_BUF config = {0};
    OWNED_BUF without = {0};
    OWNED_BUF with = {0};
    OWNED_BUF restored = {0};
    buf_append_span(&config, input);
    bool had_line = include_set(&config, false, &without);
    FUZZ_REQUIRE(!had_line || without.length + strlen(INCLUDE_LINE) <= config.length);
    if (!include_set(&config, true, &with)) {
        FUZZ_REQUIRE(had_line);
        return;
    }
    FUZZ_REQUIRE(!include_set(&with, true, &restored) && include_set(&with, false, &restored));
    FUZZ_REQUIRE(span_equal(buf_span(&restored), had_line ? buf_span(&without) : input));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const readers[])(struct span) = {read_ca_file, read_trust, read_archive,
                                                   read_dockerfile, read_ssh_config};
    if (size > 0)
        readers[data[0] % ARRAY_LENGTH(readers)](span_of(data + 1, size - 1));
    return 0;
}
