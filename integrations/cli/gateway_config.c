#include "integrations/cli/gateway_config.h"

#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/sealed.h"

#define PEM_MAX_BYTES (16 * MIB)
#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"

static const char *const bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt", /* Debian, Arch, Alpine */
    "/etc/pki/tls/certs/ca-bundle.crt",   /* Fedora */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem", /* openSUSE */
    "/etc/ssl/cert.pem",
};

static const char *const proxy_variables[] = {"https_proxy", "HTTPS_PROXY", "http_proxy",
                                              "HTTP_PROXY", NULL};
static const char *const no_proxy_variables[] = {"no_proxy", "NO_PROXY", NULL};

/*
 * Adds the file's certificates to `set`, as its keys. Nothing else in the file is taken: sandboxes
 * get to read these, and a PEM file may hold a private key too.
 */
static int add_file(json_t *set, int dir_fd, const char *name, struct err *err)
{
    OWNED_BUF text = {0};
    if (file_read_at(dir_fd, name, PEM_MAX_BYTES, &text, err) < 0)
        return -1;

    bool found = false;
    for (const char *at = buf_string(&text); (at = strstr(at, PEM_BEGIN)); at++) {
        const char *end = strstr(at + strlen(PEM_BEGIN), "-----");
        if (end && strncmp(end, PEM_END, strlen(PEM_END)) == 0)
            found |= json_object_setn_new(set, at, (size_t)(end - at), json_true()) == 0;
    }
    return found ? 0 : err_set(err, ERR_INVALID_ARGUMENT, "%s holds no PEM certificate.", name);
}

static void add_folder(json_t *set, const char *path)
{
    struct err ignored;
    OWNED_FD fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
    for (const struct dirent *entry; listing && (entry = folder_next(listing));)
        if (entry->d_type == DT_REG || entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            add_file(set, fd, entry->d_name, &ignored);
}

/* A stale variable is common, and no reason to have no sandboxes. */
static void add_host_store(json_t *set)
{
    struct err err;
    const char *file = getenv("SSL_CERT_FILE");
    if (file && *file && add_file(set, AT_FDCWD, file, &err) < 0)
        log_line("going on without SSL_CERT_FILE: %s", err.message);

    OWNED char *folders = strdup(getenv("SSL_CERT_DIR") ?: "");
    if (!folders)
        out_of_memory();
    for (char *rest = folders; rest;)
        add_folder(set, strsep(&rest, ":"));

    for (size_t i = 0; i < ARRAY_LENGTH(bundles) && json_object_size(set) == 0; i++)
        add_file(set, AT_FDCWD, bundles[i], &err);
}

static int gather_trust(const struct config *config, struct buf *out, struct err *err)
{
    OWNED_JSON *set = json_object();
    if (!set)
        return err_no_memory(err);
    add_host_store(set);

    const char *ca_file = json_get_string(config->document, "ca_file");
    if (ca_file && add_file(set, AT_FDCWD, ca_file, err) < 0)
        return err_wrap(err, "\"ca_file\" in config.json");

    for (void *item = json_object_iter(set); item; item = json_object_iter_next(set, item))
        buf_printf(out, "%s" PEM_END "\n", json_object_iter_key(item));
    /* From 8.19 on, libcurl refuses an empty list, also for a request without TLS. */
    if (out->length == 0)
        buf_append_byte(out, '\n');
    return out->failed ? err_no_memory(err) : 0;
}

/* Sets `key` from the config, or else from the first of `variables` that has a value. */
static int take_setting(json_t *settings, const struct config *config, const char *key,
                        const char *const *variables, struct err *err)
{
    const char *value = json_get_string(config->document, key);
    for (const char *const *name = variables; *name && !value; name++) {
        const char *given = getenv(*name);
        value = given && *given ? given : NULL;
    }
    if (value && *value && json_object_set_new(settings, key, json_string(value)) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The value of %s is not UTF-8.", variables[1]);

    for (const char *const *name = variables; *name; name++)
        unsetenv(*name);
    return 0;
}

int gateway_config_export(const struct config *config, int *out_fd, struct err *err)
{
    OWNED_BUF trust = {0};
    if (gather_trust(config, &trust, err) < 0)
        return -1;
    OWNED_JSON *settings = json_pack("{ss}", "trust", buf_string(&trust));
    if (!settings)
        return err_no_memory(err);
    if (take_setting(settings, config, "proxy", proxy_variables, err) < 0 ||
        take_setting(settings, config, "no_proxy", no_proxy_variables, err) < 0)
        return -1;

    OWNED_BUF text = {0};
    json_append(&text, settings);
    if (text.failed)
        return err_no_memory(err);
    int fd = sealed_make("paddock-gateway-config", buf_span(&text));
    if (fd < 0)
        return err_from_errno(err, "hand the gateway its config");
    *out_fd = fd;
    return 0;
}
