/* paddock front: reads the config and the keys, and becomes paddock-front. */
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/edge_config.h"
#include "integrations/cli/launch.h"
#include "integrations/cli/program.h"
#include "mcp-server/front/start.h"
#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/config/site.h"

#define DEFAULT_ACCOUNT_FOLDER "/var/run/secrets/kubernetes.io/serviceaccount"

static int check_cluster(const json_t *cluster, const struct paths *paths, struct err *err)
{
    if (json_has(cluster, "kubernetes") || json_array_size(json_object_get(cluster, "runners")) > 0)
        return 0;
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "A front must know its runners. In %s/%s, set \"cluster\" to its \"key_file\", "
                   "and \"runners\" or \"kubernetes\".",
                   paths->config, PATHS_CONFIG_NAME);
}

/* The router has no environment, and no current folder. */
static int locate_kubernetes(json_t *settings, const struct paths *paths, struct err *err)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST") ?: "";
    const char *port = getenv("KUBERNETES_SERVICE_PORT") ?: "";
    OWNED_BUF api = {0};
    struct site_origin origin;
    buf_printf(&api, strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port);
    if (site_origin_parse(buf_span(&api), &origin) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"cluster.kubernetes\" in config.json needs KUBERNETES_SERVICE_HOST and "
                       "KUBERNETES_SERVICE_PORT, which each pod has. Outside Kubernetes, list the "
                       "runners in \"cluster.runners\".");

    const char *given = json_get_string(settings, "account_folder") ?: DEFAULT_ACCOUNT_FOLDER;
    json_t *folder =
        given[0] == '/' ? json_string(given) : json_sprintf("%s/%s", paths->config, given);
    if (json_object_set_new(settings, "account_folder", folder) < 0 ||
        json_object_set_new(settings, "api", json_string(buf_string(&api))) < 0)
        return err_no_memory(err);
    return 0;
}

static int export_settings(json_t *cluster, const struct site *site, int *out_fd, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_JSON *settings =
        json_pack("{s:s, s:i, s:O}", "address", address_format(&site->address).text, "port",
                  (int)site->port, "cluster", cluster);
    if (settings)
        json_append(&text, settings);
    if (!settings || text.failed)
        return err_no_memory(err);
    *out_fd = sealed_make("paddock-front-settings", buf_span(&text));
    return *out_fd < 0 ? err_from_errno(err, "hand the front its settings") : 0;
}

static int export_all(const struct config *config, const struct paths *paths,
                      int fds[FRONT_FD_COUNT], struct err *err)
{
    json_t *cluster = json_object_get(config->document, "cluster");
    json_t *kubernetes = json_object_get(cluster, "kubernetes");
    if (check_cluster(cluster, paths, err) < 0 ||
        (kubernetes && locate_kubernetes(kubernetes, paths, err) < 0))
        return -1;

    /* With "cluster", the edge would be a runner's. A front's is as a single machine's. */
    OWNED_JSON *document = json_copy(config->document);
    CLEANUP(site_free) struct site site = {0};
    if (json_object_del(document, "cluster") < 0)
        return err_no_memory(err);
    if (site_from_config(document, &site, err) < 0)
        return err_wrap(err, "%s/%s", paths->config, PATHS_CONFIG_NAME);
    if (export_settings(cluster, &site, &fds[FRONT_FD_SETTINGS], err) < 0 ||
        edge_config_export_cluster_key(config, paths, &fds[FRONT_FD_CLUSTER_KEY], err) < 0 ||
        site_export(document, &fds[FRONT_FD_SITE], err) < 0)
        return -1;
    return edge_config_export_tls(config, paths, &fds[FRONT_FD_CERTIFICATE], &fds[FRONT_FD_KEY],
                                  err);
}

static int front(const struct arguments *arguments UNUSED, struct err *err)
{
    struct paths paths;
    char program[PATH_MAX];
    CLEANUP(config_free) struct config config = {0};
    int fds[FRONT_FD_COUNT] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
    fds[FRONT_FD_CERTIFICATE] = fds[FRONT_FD_KEY] = fds[FRONT_FD_DOOR] = -1;
    if (paths_own(&paths, err) < 0 || paths_program(FRONT_PROGRAM, program, err) < 0 ||
        launch_load_config(&paths, &config, err) < 0 || export_all(&config, &paths, fds, err) < 0)
        return -1;
    if (fd_arrange(fds, ARRAY_LENGTH(fds)) < 0)
        return err_from_errno(err, "pass on descriptors");
    return program_exec(program, ARGV(program), err);
}

const struct command front_command = {
    .name = "front",
    .summary = "Run a cluster's front in the foreground",
    .details =
        "It serves clients as a single machine does, and passes each call to one of the "
        "runners that \"cluster\" in config.json names. It needs no privilege, and writes no "
        "file. It logs to stderr. At SIGTERM or Ctrl-C it takes no new connection, and gives "
        "the requests under way 25 seconds to finish.",
    .run = front,
};
