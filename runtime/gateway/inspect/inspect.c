#include "runtime/gateway/inspect/inspect.h"

#include "runtime/gateway/inspect/authority.h"
#include "runtime/gateway/inspect/relay.h"
#include "runtime/gateway/inspect/tls.h"
#include "runtime/gateway/inspect/trust.h"
#include "runtime/gateway/protocol.h"
#include "runtime/http/crypto.h"

int inspect_open(struct span trust, struct err *err)
{
    /* Whatever OpenSSL reads from files, it has to read now. */
    if (!OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_LOAD_SSL_STRINGS, NULL))
        return crypto_fail(err, "start OpenSSL");

    OWNED_BUF authority = {0};
    if (authority_open(&authority, err) < 0 ||
        trust_write_files(trust, buf_span(&authority), err) < 0)
        return -1;
    return tls_open(trust, err);
}

void inspect_plain(const struct inspection *inspection)
{
    struct channel client = {.socket = inspection->client, .early = inspection->early};
    struct channel upstream = {.socket = inspection->upstream};
    relay_run(inspection, &client, &upstream, false);
}

void inspect_tls(const struct inspection *inspection)
{
    OWNED_CHANNEL client = {.socket = inspection->client, .early = inspection->early};
    OWNED_CHANNEL upstream = {.socket = inspection->upstream};
    const struct host_name *name = inspection->name;
    OWNED_BUF message = {0};
    struct err err;

    /* A recording alone changes no request. */
    bool injects =
        !inspection->recording || secrets_cover(inspection->grants, name, inspection->port);

    if (tls_accept(&client, name, &err) < 0) {
        if (inspection->recording)
            inspection->skip(inspection, UNRECORDED_HANDSHAKE);
        if (err.code == ERR_UNAVAILABLE)
            return;
        buf_printf(&message,
                   "%s %s, so a client must speak HTTP/1.1 and trust the sandbox's own "
                   "certificate store. Here %s.",
                   name->text, injects ? "gets a secret" : "is being recorded", err.message);
        inspection->deny(inspection, DENIAL_PROTOCOL, buf_string(&message));
        return;
    }

    if (tls_connect(&upstream, name, &err) < 0) {
        buf_printf(&message, "Nothing was sent to %s:%u, because %s.", name->text, inspection->port,
                   err.message);
        if (err.code == ERR_DENIED)
            buf_append_string(&message, " If it has a private CA, the operator can add that to the "
                                        "host's trust store or the daemon's SSL_CERT_FILE.");
        inspection->deny(inspection, DENIAL_UPSTREAM, buf_string(&message));
        relay_refuse(&client, buf_string(&message));
        return;
    }
    relay_run(inspection, &client, &upstream, injects);
}
