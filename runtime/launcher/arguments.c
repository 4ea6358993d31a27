#include "runtime/launcher/arguments.h"

#include <limits.h>

#include "runtime/base/text.h"

static int take_storage(const char *value, enum storage_kind *out_kind)
{
    if (strcmp(value, "btrfs") == 0)
        *out_kind = STORAGE_BTRFS;
    else if (strcmp(value, "folders") == 0)
        *out_kind = STORAGE_FOLDERS;
    else if (strcmp(value, "auto") != 0)
        return -1;
    return 0;
}

static int take_descriptor(const char *name, uint64_t number, struct arguments *out)
{
    const struct {
        const char *name;
        int *fd;
    } known[] = {
        {"--config-fd", &out->config_fd},
        {"--ready-fd", &out->ready_fd},
        {"--gateway-config-fd", &out->gateway_config_fd},
        {"--secrets-fd", &out->secrets_fd},
        {"--archiver-config-fd", &out->archiver_config_fd},
        {"--site-fd", &out->edge.site_fd},
        {"--certificate-fd", &out->edge.certificate_fd},
        {"--key-fd", &out->edge.key_fd},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(known); i++) {
        if (strcmp(name, known[i].name) == 0 && number <= INT_MAX) {
            *known[i].fd = (int)number;
            return 0;
        }
    }
    return -1;
}

static int take_number(const char *name, uint64_t number, struct arguments *out)
{
    if (strcmp(name, "--pool-mb") == 0)
        out->pool_mb = number;
    else if (strcmp(name, "--total-memory-mb") == 0)
        out->total_memory_mb = number;
    else if (strcmp(name, "--socket-gid") == 0 && number <= UINT32_MAX)
        out->socket_gid = (gid_t)number;
    else if (strcmp(name, "--port") == 0 && number <= UINT16_MAX)
        out->edge.listeners.port = (uint16_t)number;
    else if (strcmp(name, "--may-move") == 0)
        out->edge.listeners.may_move = number != 0;
    else
        return take_descriptor(name, number, out);
    return 0;
}

static int take(const char *name, const char *value, struct arguments *out)
{
    if (strcmp(name, "--storage") == 0)
        return take_storage(value, &out->storage);
    if (strcmp(name, "--address") == 0)
        return address_parse(value, &out->edge.listeners.address);
    if (strcmp(name, "--reload-with") == 0) {
        out->reload_with = value;
        return 0;
    }
    if (strcmp(name, "--archive-folder") == 0) {
        out->archive_folder = value;
        return 0;
    }
    if (strcmp(name, "--registry-credentials") == 0) {
        out->registry_credentials = value;
        return 0;
    }
    uint64_t number;
    return text_parse_u64(value, &number) < 0 ? -1 : take_number(name, number, out);
}

int arguments_parse(int argc, char **argv, struct arguments *out, struct err *err)
{
    *out = (struct arguments){
        .socket_gid = (gid_t)-1,
        .config_fd = -1,
        .ready_fd = -1,
        .gateway_config_fd = -1,
        .secrets_fd = -1,
        .archiver_config_fd = -1,
        .edge = {.site_fd = -1, .certificate_fd = -1, .key_fd = -1},
    };
    /* Left at zero, it would be every address. */
    address_parse("127.0.0.1", &out->edge.listeners.address);

    int next = 1;
    while (next + 1 < argc && take(argv[next], argv[next + 1], out) == 0)
        next += 2;
    if (next != argc || out->config_fd < 0 || out->edge.site_fd < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "This program is started by `paddock serve`.");
    return 0;
}
