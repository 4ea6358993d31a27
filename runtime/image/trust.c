/* Makes the host image trust what the gateway does, and the gateway's own CA. */
#include "runtime/image/trust.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/gateway/protocol.h"
#include "runtime/image/host_files.h"
#include "runtime/image/host_plan.h"

#define FILE_MAX_BYTES (8 * MIB)

#define BUNDLE_PATH "etc/ssl/certs/ca-certificates.crt"
#define JAVA_PATH "etc/ssl/certs/java/cacerts"

static const char *const names[] = {GATEWAY_TRUST_CA, GATEWAY_TRUST_BUNDLE, GATEWAY_TRUST_JAVA};

/* Where other distributions keep those two. The real files come before the links to them. */
static const char *const other_bundles[] = {
    "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "etc/ca-certificates/extracted/tls-ca-bundle.pem",
    "etc/pki/tls/certs/ca-bundle.crt",
    "etc/pki/tls/cert.pem",
    "etc/ssl/cert.pem",
    NULL,
};
static const char *const other_key_stores[] = {
    "etc/pki/ca-trust/extracted/java/cacerts",
    "etc/pki/java/cacerts",
    NULL,
};

static void add_link(struct plan *plan, const char *path, const char *target)
{
    OWNED_BUF absolute = {0};
    buf_printf(&absolute, "/%s", target);
    plan->failed |= absolute.failed;
    plan_add(plan, PLAN_LINK, path, 0, buf_span(&absolute));
}

static void redirect(struct plan *plan, const char *const *paths, const char *target)
{
    for (; *paths; paths++)
        if (plan_find(plan, *paths))
            add_link(plan, *paths, target);
}

/* On Red Hat's distributions the folder is a link, to one that has ca-bundle.crt. */
static void add_certs_folder(struct plan *plan)
{
    if (plan_has(plan, "etc/ssl/certs", PLAN_LINK))
        add_link(plan, "etc/ssl/certs/ca-bundle.crt", BUNDLE_PATH);
    plan_add_folder(plan, "etc/ssl/certs", 0755);
}

static void link_hosts_bundle(struct plan *plan)
{
    for (const char *const *path = other_bundles; *path && !plan_find(plan, BUNDLE_PATH); path++) {
        if (plan_has(plan, *path, PLAN_FILE)) {
            add_certs_folder(plan);
            add_link(plan, BUNDLE_PATH, *path);
        }
    }
}

/* So that the CA survives update-ca-certificates and update-ca-trust, which packages run. */
static void add_anchors(int host_fd, struct plan *plan, const struct buf *ca)
{
    if (host_plan_usr_folder(host_fd, plan, "usr/local") &&
        host_plan_usr_folder(host_fd, plan, "usr/local/share") &&
        host_plan_usr_folder(host_fd, plan, "usr/local/share/ca-certificates"))
        plan_add_file(plan, "usr/local/share/ca-certificates/paddock.crt", 0644, ca);
    if (plan_has(plan, "etc/pki/ca-trust/source/anchors", PLAN_FOLDER))
        plan_add_file(plan, "etc/pki/ca-trust/source/anchors/paddock.crt", 0644, ca);
    if (plan_has(plan, "etc/ca-certificates/trust-source/anchors", PLAN_FOLDER))
        plan_add_file(plan, "etc/ca-certificates/trust-source/anchors/paddock.crt", 0644, ca);
}

/* A missing file reads as empty. Another owner would mean a hard link to someone else's file. */
static int read_file(int trust_fd, const char *name, struct buf *out, struct err *err)
{
    struct stat folder;
    struct stat file;
    OWNED_FD fd = openat(trust_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || fstat(fd, &file) < 0 || fstat(trust_fd, &folder) < 0)
        return err_from_errno(err, "open the gateway's %s", name);
    if (!S_ISREG(file.st_mode) || file.st_uid != folder.st_uid)
        return err_set(err, ERR_DENIED,
                       "The gateway's %s is not a plain file of its own. Remove it, and restart "
                       "Paddock.",
                       name);
    if (fd_read_all(fd, FILE_MAX_BYTES, out) < 0)
        return err_from_errno(err, "read the gateway's %s", name);
    return 0;
}

void trust_free(struct trust *trust)
{
    buf_free(&trust->ca);
    buf_free(&trust->bundle);
    buf_free(&trust->java);
}

int trust_read(int trust_fd, struct trust *out_trust, struct err *err)
{
    if (trust_fd >= 0 && (read_file(trust_fd, GATEWAY_TRUST_CA, &out_trust->ca, err) < 0 ||
                          read_file(trust_fd, GATEWAY_TRUST_BUNDLE, &out_trust->bundle, err) < 0 ||
                          read_file(trust_fd, GATEWAY_TRUST_JAVA, &out_trust->java, err) < 0))
        return -1;
    return 0;
}

int host_plan_trust(int host_fd, int trust_fd, struct plan *plan, struct err *err)
{
    OWNED_TRUST trust = {0};
    if (trust_read(trust_fd, &trust, err) < 0)
        return -1;
    if (trust.bundle.length == 0) {
        link_hosts_bundle(plan);
        return 0;
    }

    add_certs_folder(plan);
    plan_add_file(plan, BUNDLE_PATH, 0644, &trust.bundle);
    redirect(plan, other_bundles, BUNDLE_PATH);
    if (trust.java.length > 0) {
        plan_add_folder(plan, "etc/ssl/certs/java", 0755);
        plan_add_file(plan, JAVA_PATH, 0644, &trust.java);
        redirect(plan, other_key_stores, JAVA_PATH);
    }
    if (trust.ca.length > 0)
        add_anchors(host_fd, plan, &trust.ca);
    return 0;
}

uint64_t trust_date(int trust_fd, uint64_t hash)
{
    for (size_t i = 0; trust_fd >= 0 && i < ARRAY_LENGTH(names); i++)
        hash = plan_hash_date(hash, trust_fd, names[i], AT_SYMLINK_NOFOLLOW);
    return hash;
}
